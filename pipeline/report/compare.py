"""Runs side by side, on the issue times and leads that all of them have."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.conf.clock import period_steps, times
from pipeline.conf.settings import CompareSettings
from pipeline.errors import InputError
from pipeline.metrics import score
from pipeline.report.hydrographs import Hydrographs, hydrographs, shown_leads
from pipeline.report.runs import Run, by_experiment, find_runs
from pipeline.report.scores import headline_leads
from pipeline.store.prepared import Prepared, open_prepared
from pipeline.training.discharge import carried_forward, visible_discharge

LOW_PERCENTILE, FLOOD_PERCENTILE = 10, 95
METRICS = ["nse", "kge", "mae", "rmse", "mape", "pbias", "skill"]
MEDIAN = "(median)"
REFERENCE = "(persistence)"


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # by run, regime, gauge and lead
    issue_times: int
    simulated: bool
    prepared: Prepared
    experiments: dict[str, list[Run]]  # the seeds of each
    series: Hydrographs  # of each one's first seed


def compare(settings: CompareSettings) -> Comparison:
    basin, runs = settings.basin, find_runs(settings)
    prepared = open_prepared(settings.out / basin.name)
    prepared.require_matching(basin)
    index, ids = prepared.index, prepared.graph.gauges.id.tolist()
    if unknown := [gauge for gauge in settings.gauges if gauge not in ids]:
        raise InputError(f"gauges: the basin has no gauge {unknown[0]}")
    for run in runs:
        if sorted(run.forecasts.gauge.values) != sorted(ids) or run.config["step_s"] != index.step_s:
            raise InputError(f"{run.path}: has other gauges or another time step than {prepared.folder}")
    leads, period = min(run.forecasts.sizes["lead"] for run in runs), period_steps(basin, settings.period)
    issued = (run.forecasts.issue_time.values.astype("datetime64[s]").astype(int) // index.step_s for run in runs)
    steps = functools.reduce(np.intersect1d, issued, np.array(period[: len(period) - leads]))
    if not len(steps):
        raise InputError(f"runs: have no issue time of the {settings.period} period in common; evaluate them again")

    discharge, rows = visible_discharge(index, basin, settings.period), steps - index.steps.start
    targets = rows[:, None] + np.arange(1, leads + 1)
    observed = discharge[targets].mT
    low, flood = (
        pd.DataFrame(discharge[np.unique(targets)]).quantile([LOW_PERCENTILE / 100, FLOOD_PERCENTILE / 100]).values
    )
    regimes = {"all": ~np.isnan(observed), "flood": observed > flood[:, None], "low": observed < low[:, None]}

    def by_gauge(forecast: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            {"regime": regime, "gauge": gauge_id, "lead": lead + 1, "count": int(chosen[:, gauge, lead].sum())}
            | score(*(values[chosen[:, gauge, lead], gauge, lead] for values in (observed, forecast)))
            for regime, chosen in regimes.items()
            for gauge, gauge_id in enumerate(ids)
            for lead in range(leads)
        )

    # Before a gauge's first observation, persistence takes the training mean, as in scores.csv.
    held = carried_forward(discharge, runs[0].mean_discharge.sel(gauge=ids).values)[rows]
    reference = by_gauge(np.broadcast_to(held[..., None], observed.shape))

    def with_medians(table: pd.DataFrame) -> pd.DataFrame:
        table = table.assign(skill=1 - (table.rmse / reference.rmse.where(reference.rmse > 0)) ** 2)
        over = table[table.gauge.isin(settings.gauges or ids)].groupby(["regime", "lead"], sort=False)
        median = over[METRICS].median().assign(count=over["count"].sum(), gauge=MEDIAN).reset_index()
        return pd.concat([median, table])

    experiments, shown = by_experiment(runs), dict[str, dict[int, np.ndarray]]()

    def scored(name: str, run: Run) -> pd.DataFrame:
        with run.forecasts as stored:
            forecast = stored.load().sel(issue_time=times(steps, index.step_s), gauge=ids).values[..., :leads]
        shown.setdefault(name, shown_leads(forecast, index.step_s))
        return with_medians(by_gauge(forecast))

    tables = {name: [scored(name, run) for run in group] for name, group in experiments.items()}
    tables[REFERENCE] = [with_medians(reference)]
    table = pd.concat([_over_seeds(name, seeds) for name, seeds in tables.items()], ignore_index=True)
    simulated = index.simulated or any(run.simulated for run in runs)
    series = hydrographs(prepared, steps, discharge[rows[0] + 1 : rows[-1] + leads + 1], held, shown)
    table = table.assign(data="simulated") if simulated else table
    return Comparison(table, len(steps), simulated, prepared, experiments, series)


def _over_seeds(name: str, seeds: list[pd.DataFrame]) -> pd.DataFrame:
    groups = pd.concat(seeds).groupby(["regime", "gauge", "lead"], sort=False)
    table = groups[["count"]].first().join([groups[METRICS].mean(), groups[METRICS].std().add_suffix("_std")])
    table = table.reset_index().assign(run=name, seeds=len(seeds))
    return table[["run", "seeds", *table.columns[:-2]]]


def headline(comparison: Comparison) -> str:
    table = comparison.table[comparison.table.gauge == MEDIAN]
    leads, parts = headline_leads(table.lead.max(), comparison.series.step_s), []
    for regime, metric, title in (
        ("all", "nse", "NSE"),
        ("flood", "mape", f"MAPE in percent, flows above the {FLOOD_PERCENTILE}th percentile"),
        ("low", "mape", f"MAPE in percent, flows below the {LOW_PERCENTILE}th percentile"),
    ):
        own, digits = table[(table.regime == regime) & table.lead.isin(leads)], 3 if metric == "nse" else 1
        cells = [
            f"{mean:.{digits}f}" + f" +-{spread:.{digits}f}" * bool(spread >= 0)
            for mean, spread in zip(own[metric], own[f"{metric}_std"], strict=True)
        ]
        shown = pd.DataFrame(np.reshape(cells, (-1, len(leads))), own.run.unique(), list(leads.values()))
        parts.append(f"{title}\n{shown.assign(seeds=own.seeds.to_numpy()[:: len(leads)]).to_string()}\n")
    return "\n".join(parts) + (
        f"\nMedians over the gauges, as mean +- standard deviation over seeds, on {comparison.issue_times} shared "
        f"issue times{' of SIMULATED data' * comparison.simulated}."
    )
