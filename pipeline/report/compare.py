"""Runs side by side, on the issue times and leads that all of them have."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.conf.clock import times, with_horizon
from pipeline.conf.periods import PeriodName
from pipeline.conf.settings import CompareSettings
from pipeline.data.discharge import gauge_mask, persistence, visible_discharge
from pipeline.errors import InputError, reading
from pipeline.inference.netcdf import STITCHED
from pipeline.metrics.regimes import FLOOD_PERCENTILE, LOW_PERCENTILE, MEDIAN, RegimeScores, over_seeds
from pipeline.report.hydrographs import Hydrographs, hydrographs, shown_leads
from pipeline.report.leads import headline_leads
from pipeline.report.runs import Run, by_experiment, chosen_period, find_runs
from pipeline.store.prepared import Prepared, open_prepared

REFERENCE = "(persistence)"


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # by run, regime, gauge and lead
    period: PeriodName
    issue_times: int
    simulated: bool
    prepared: Prepared
    experiments: dict[str, list[Run]]  # the seeds of each
    series: Hydrographs  # of each one's first seed


def compare(settings: CompareSettings) -> Comparison:
    basin = settings.basin
    period = chosen_period(settings)
    runs = find_runs(settings, period)
    prepared = open_prepared(settings.out / basin.name)
    prepared.require_matching(basin)
    step_s = prepared.index.step_s
    ids = prepared.graph.gauges.id.tolist()
    gauge_mask(prepared.graph.gauges.id, settings.gauges, "gauges")
    for run in runs:
        if sorted(run.forecasts.gauge.values) != sorted(ids) or run.config["step_s"] != step_s:
            raise InputError(f"{run.path}: has other gauges or another time step than {prepared.folder}")
        _require_current(run, prepared)
    leads = min(run.forecasts.sizes["lead"] for run in runs)
    issued = (run.forecasts.issue_time.values.astype("datetime64[s]").astype(int) // step_s for run in runs)
    steps = functools.reduce(np.intersect1d, issued, with_horizon(basin, period, leads))
    if not len(steps):
        raise InputError(f"runs: have no issue time of the {period} period in common; evaluate them again")

    discharge = visible_discharge(prepared, basin, period)
    rows = steps - prepared.steps.start
    latest = persistence(discharge, step_s)[rows]
    scores = RegimeScores(ids, discharge, rows[:, None] + np.arange(1, leads + 1), latest)
    median_over = list(settings.gauges or ids)
    experiments = by_experiment(runs)
    tables = []
    shown: dict[str, dict[int, np.ndarray]] = {}
    for name, seeds in experiments.items():
        by_seed = []
        for run in seeds:
            with run.forecasts as stored:
                forecast = stored.compute().sel(issue_time=times(steps, step_s), gauge=ids).values[..., :leads]
            shown.setdefault(name, shown_leads(forecast, step_s))
            by_seed.append(scores.of(forecast, median_over))
        tables.append(over_seeds(name, by_seed))
    tables.append(over_seeds(REFERENCE, [scores.of(scores.persistence, median_over)]))

    table = pd.concat(tables, ignore_index=True)
    simulated = prepared.index.simulated or any(run.simulated for run in runs)
    if simulated:
        table = table.assign(data="simulated")
    series = hydrographs(prepared, steps, discharge[rows[0] + 1 : rows[-1] + leads + 1], latest, shown)
    return Comparison(table, period, len(steps), simulated, prepared, experiments, series)


def _require_current(run: Run, prepared: Prepared) -> None:
    """Forecasts that were made from other observations than today's cannot be scored against today's."""
    path = run.path.with_name(STITCHED)
    with reading(path, "a run's results", ValueError, KeyError), xr.open_dataset(path, engine="netcdf4") as stitched:
        then = stitched.observed.sel(gauge=prepared.graph.gauges.id).values
        rows = stitched.time.values.astype("datetime64[s]").astype(int) // prepared.index.step_s - prepared.steps.start
    inside = (rows >= 0) & (rows < len(prepared.steps))
    if not np.allclose(then[inside], prepared.index.discharge[rows[inside]], rtol=1e-5, atol=0, equal_nan=True):
        raise InputError(
            f"{run.path}: the observed discharge has changed since this run was evaluated; evaluate it again"
        )


def headline(comparison: Comparison) -> str:
    table = comparison.table[comparison.table.gauge == MEDIAN]
    if comparison.period == "val":  # settings are chosen here, so the best come first
        mean_nse = table[table.regime == "all"].groupby("run").nse.mean()
        table = table.sort_values("run", key=lambda runs: -runs.map(mean_nse), kind="stable")
    leads, parts = headline_leads(table.lead.max(), comparison.series.step_s), []
    for regime, metric, title in (
        ("all", "nse", "NSE"),
        ("flood", "mape", f"MAPE in percent, flows above the {FLOOD_PERCENTILE}th percentile"),
        ("low", "mape", f"MAPE in percent, flows below the {LOW_PERCENTILE}th percentile"),
    ):
        own, digits = table[(table.regime == regime) & table.lead.isin(leads)], 3 if metric == "nse" else 1
        cells = [
            f"{mean:.{digits}f}" + (f" +-{spread:.{digits}f}" if spread >= 0 else "")
            for mean, spread in zip(own[metric], own[f"{metric}_std"], strict=True)
        ]
        shown = pd.DataFrame(np.reshape(cells, (-1, len(leads))), own.run.unique(), list(leads.values()))
        parts.append(f"{title}\n{shown.assign(seeds=own.seeds.to_numpy()[:: len(leads)]).to_string()}\n")
    return "\n".join(parts) + (
        f"\nMedians over the gauges, as mean +- standard deviation over seeds, on {comparison.issue_times} shared "
        f"issue times of the {comparison.period} period{', on SIMULATED data' if comparison.simulated else ''}."
    )
