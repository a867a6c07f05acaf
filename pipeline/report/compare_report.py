"""A comparison's `report.html` and figure."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.conf.settings import CompareSettings
from pipeline.metrics.regimes import FLOOD_PERCENTILE, LOW_PERCENTILE, MEDIAN
from pipeline.report import charts, figures
from pipeline.report.cautions import cautions
from pipeline.report.charts import SKILL, Chart
from pipeline.report.compare import REFERENCE, Comparison
from pipeline.report.hydrograph_section import hydrograph_section
from pipeline.report.hydrographs import largest_floods
from pipeline.report.leads import lead_axis
from pipeline.report.page import (
    REPORT,
    Page,
    Section,
    Table,
    gauge_and_lead,
    gauge_labels,
    number,
    period_line,
    write_page,
)
from pipeline.report.provenance import provenance
from pipeline.report.skill import MEANING
from pipeline.report.verdict import LEAST_SKILL, Verdict, error_against_persistence, listed, spans

FILES = (REPORT, figures.SKILL_FILE)


def write_report(folder: Path, settings: CompareSettings, comparison: Comparison) -> Verdict:
    series, gauges, names = comparison.series, comparison.prepared.graph.gauges, list(comparison.experiments)
    skill, ranked = _values(comparison, "skill")[:-1, 0], series.ranked_gauges(gauges.area_km2)
    ahead, lead_title = lead_axis(skill.shape[1], series.step_s)
    over = listed(list(settings.gauges)) or f"all {len(gauges.id)} gauges"
    median = f", median over {over}" * (len(gauges.id) > 1)
    caption = f"{MEANING} Runs that differ only in their seed are averaged."
    picture = Chart(
        SKILL + median, [charts.skill_grid(ahead, skill)], charts.lead_grid_layout(lead_title, names, ahead), caption
    )
    curves = [
        _against_lead(comparison, ahead, lead_title, *own)
        for own in (
            (SKILL, "all", "skill"),
            ("Nash-Sutcliffe efficiency", "all", "nse"),
            (f"Error in floods, above the {FLOOD_PERCENTILE}th percentile", "flood", "mape"),
            (f"Error in low flows, below the {LOW_PERCENTILE}th percentile", "low", "mape"),
        )
    ]
    spread = f"Shading is one standard deviation over seeds, either way. Each line is a mean over seeds{median}."
    folders = {name: ", ".join(run.name for run in seeds) for name, seeds in comparison.experiments.items()}
    sections = [
        Section("Scores", curves, [_score_table(comparison)], spread),
        *([Section("Gauges", [_by_gauge(comparison)])] if len(gauges.id) > 1 else []),
        hydrograph_section(series, largest_floods(series), intro="Of several seeds, the first is drawn."),
        Section("Origin", tables=[_differences(comparison), provenance({f"Runs of {n}": folders[n] for n in names})]),
    ]
    page = Page(
        f"{settings.basin.name}: river forecasts compared",
        period_line(series, comparison.period, comparison.issue_times),
        comparison.simulated,
        _verdict(comparison),
        picture,
        _caveats(comparison) + cautions(settings.basin, comparison.period, comparison.prepared, series),
        gauge_and_lead(gauge_labels(gauges), ranked, series.leads, series.first_lead),
        sections,
    )
    write_page(folder, page, series, ranked)
    figures.write_skill_grid(folder, page, names, ahead, lead_title, skill, np.zeros(skill.shape, bool))
    return page.verdict


def _values(comparison: Comparison, column: str, regime: str = "all") -> np.ndarray:
    """(experiments and then persistence, the median and then each gauge, leads)"""
    table = comparison.table[comparison.table.regime == regime]
    rows = pd.MultiIndex.from_product(
        [[*comparison.experiments, REFERENCE], [MEDIAN, *comparison.prepared.graph.gauges.id], table.lead.unique()]
    )
    return table.set_index(["run", "gauge", "lead"])[column].loc[rows].to_numpy(float).reshape(rows.levshape)


def _verdict(comparison: Comparison) -> Verdict:
    names, series, lead = list(comparison.experiments), comparison.series, comparison.series.first_lead
    skill, spread = (_values(comparison, column)[:-1, 0] for column in ("skill", "skill_std"))
    if np.isnan(skill[:, lead - 1]).any():
        return Verdict("No verdict: no gauge has a changing flow on record in this period.", [])
    best = np.where(skill.max(0) > LEAST_SKILL, skill.argmax(0), -1)  # -1 is persistence
    winners = sorted(np.unique(best), key=lambda run: -(best == run).sum())
    wins = [f"{[*names, 'persistence'][run]}, {spans(best == run, series.step_s)} ahead" for run in winners]
    first, *others = np.argsort(-skill[:, lead - 1])
    details = [
        f"At {series.leads[lead]} ahead, the squared error of {names[first]} is "
        f"{error_against_persistence(skill[first, lead - 1])}."
    ]
    for second in others[:1]:
        gap, noise = skill[first, lead - 1] - skill[second, lead - 1], np.hypot(*spread[[first, second], lead - 1])
        sure = f"{'more' if gap > 2 * noise else 'no more'} than twice the spread over seeds, {noise:.3f}"
        sure = "though only several seeds of each could rule out chance" if np.isnan(noise) else sure
        details.append(f"Its skill there is {gap:.3f} above that of {names[second]}, {sure}.")
    if never := [name for name, own in zip(names, skill, strict=True) if not (own > LEAST_SKILL).any()]:
        details.append(f"No better than persistence at any lead: {listed(never)}.")
    return Verdict(f"Lowest errors: {'; '.join(wins)}.", details)


def _caveats(comparison: Comparison) -> list[str]:
    """Each sentence once, with the runs that it holds for unless those are all."""
    holders: dict[str, list[str]] = {}
    for name, seeds in comparison.experiments.items():
        for sentence in re.split(r"(?<=\.) ", seeds[0].caveat):
            holders.setdefault(sentence, []).append(name)
    everyone = list(comparison.experiments)
    return [f"{listed(names)}: " * (names != everyone) + sentence for sentence, names in holders.items()]


def _against_lead(
    comparison: Comparison, ahead: np.ndarray, lead_title: str, title: str, regime: str, metric: str
) -> Chart:
    means, spreads = (_values(comparison, column, regime)[:, 0] for column in (metric, f"{metric}_std"))
    traces = [charts.line("Persistence", ahead, means[-1], charts.GREY, "dot")]
    for run, name in enumerate(comparison.experiments):
        mean, spread, colour = means[run], spreads[run], charts.colour(run)
        traces.append(charts.ribbon(ahead, mean - spread, mean + spread, colour, legendgroup=run + 1, showlegend=False))
        traces.append(charts.line(name, ahead, mean, colour, legendgroup=run + 1))
    label = {"skill": "Skill", "nse": "NSE", "mape": "Mean absolute error (%)"}[metric]
    layout = charts.axes(lead_title, label, None if metric == "mape" else means)
    return Chart(title, traces, layout | {"legend": {"traceorder": "normal"}})


def _by_gauge(comparison: Comparison) -> Chart:
    gauges, skill = comparison.prepared.graph.gauges, _values(comparison, "skill")[:-1, 1:]
    order, labels = np.argsort(-gauges.area_km2, kind="stable"), gauge_labels(gauges)
    traces = [
        charts.skill_grid(np.arange(len(skill)), skill[:, order, lead - 1].T, xgap=1, only={"lead": lead})
        for lead in comparison.series.leads
    ]
    layout = charts.grid_layout("", [labels[n] for n in order], **charts.named_ticks(comparison.experiments))
    return Chart(f"{SKILL} at {{lead}}, largest river first", traces, layout)


def _score_table(comparison: Comparison) -> Table:
    table = comparison.table.query("gauge == @MEDIAN and regime == 'all'")
    table = table[table.lead.isin(comparison.series.leads)].sort_values("skill", ascending=False)
    cells = pd.DataFrame({"lead": table.lead, "Run": table.run, "Seeds": table.seeds})
    titles = {"skill": "Skill", "nse": "NSE", "kge": "KGE", "rmse": "RMSE (m³/s)", "pbias": "Bias (%)"}
    for metric, title in titles.items():
        pairs = zip(table[metric], table[f"{metric}_std"], strict=True)
        cells[title] = [number(mean, ".3f") + f" ± {spread:.3f}" * (spread >= 0) for mean, spread in pairs]
    return Table("Scores at {lead}", cells, "compare.csv has every gauge, lead and flow regime.")


def _differences(comparison: Comparison) -> Table:
    configs = pd.DataFrame(
        {
            name: {key: str(own) for key, own in seeds[0].config.items()}
            for name, seeds in comparison.experiments.items()
        }
    ).drop("seed")
    differing = configs[configs.nunique(axis=1, dropna=False) > 1].fillna("")
    # The space keeps a run named `lead` or `gauge` apart from a table's own keys.
    return Table("Settings that differ", differing.add_suffix(" ").reset_index(names="Setting"))
