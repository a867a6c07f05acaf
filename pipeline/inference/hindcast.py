"""A forecast at every issue time of a period, with the observed forcing or an archive standing for its forecast."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpc.group import Group
from hpc.ranks import share
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.forcing.runoff.model import WEATHER
from pipeline.inference.distribution import Forecasts, joined, mixture
from pipeline.inference.forecaster import Forecaster, TrainedRun, load_runs
from pipeline.inference.scenario import Weather, history_steps, needs_runoff_ahead, under_rain
from pipeline.store.graph import read_footprint
from pipeline.store.prepared import GRAPH, Prepared, open_prepared
from pipeline.store.runoff import Replay
from pipeline.training.building import trait
from pipeline.training.checkpoint import require_unseen
from pipeline.training.discharge import carried_forward, period_rows, visible_discharge, without_gauges
from pipeline.training.monitor import progress_bar

FutureRain = Callable[[int, np.ndarray], np.ndarray]  # an issue time and the observed rain after it, to members
FLOOD_PERCENTILE = 95


@dataclass(frozen=True)
class FloodThresholds:
    """For each gauge, the gauge table's or else FLOOD_PERCENTILE of its training period; NaN if it has neither."""

    m3s: np.ndarray
    stated: np.ndarray  # whether it is the gauge table's


@dataclass(frozen=True)
class Hindcast:
    """Discharge in m3/s."""

    issue_steps: np.ndarray
    step_s: int
    gauge_ids: np.ndarray
    forecast: np.ndarray  # (issue times, gauges, leads)
    persistence: np.ndarray  # (issue times, gauges): the latest observation
    observed: np.ndarray  # (valid steps, gauges), NaN where missing
    left_out: int
    simulated: bool
    weights: str  # which checkpoint made it
    quantiles: np.ndarray | None = None  # as the forecast, and then models.interface.QUANTILES
    caveat: str = ""  # what it was given that a live forecast would not be, or the reverse
    floods: FloodThresholds | None = None

    @property
    def valid_steps(self) -> np.ndarray:
        """From the first target time to the last, without a break."""
        return np.arange(self.issue_steps[0] + 1, self.issue_steps[-1] + self.forecast.shape[2] + 1)


def checked_runs(settings: Settings) -> tuple[list[TrainedRun], Prepared]:
    """The runs to evaluate, and the files that they must belong to."""
    prepared, evaluate = open_prepared(settings.basin_folder), settings.evaluate
    prepared.require_matching(settings.basin)
    runs = load_runs(settings, prepared.graph)
    if settings.rain_forecast and evaluate.rain != "archived":
        raise InputError("rain_forecast.file: is used only with evaluate.rain=archived")
    for run in runs:
        if absent := set(run.channels) - set(prepared.index.shards):
            raise InputError(f"{run.path}: needs {', '.join(sorted(absent))}, which the basin no longer has")
        if (evaluate.rain_noise_mm or evaluate.rain == "archived") and run.model.future_rain == "none":
            raise InputError(f"{run.path}: reads no forecast rain, so evaluate.rain and its noise would change nothing")
        if evaluate.rain != "observed" and trait(run.model, "streams") and "runoff" in run.channels:
            raise InputError(
                f"{run.path}: reads the forcing runoff ahead, which would give away the rain that "
                f"evaluate.rain={evaluate.rain} replaces; train without it, by model.forcing"
            )
        require_unseen(run.checkpoint, settings.basin.periods, evaluate.period, str(run.path))
    return runs, prepared


def hindcast(settings: Settings, runs: list[TrainedRun], prepared: Prepared, group: Group) -> Hindcast | None:
    """Each rank forecasts one stretch of the period. Rank 0 gets the whole."""
    graph, index, evaluate = prepared.graph, prepared.index, settings.evaluate
    basin = settings.basin.model_copy(update={"window": runs[0].window})
    forecasters = [Forecaster(run, graph, group.device, settings) for run in runs]
    steps, left_out = prepared.issue_steps(basin, evaluate.period, [name for run in runs for name in run.channels])
    discharge = visible_discharge(index, basin, evaluate.period)
    given = without_gauges(discharge, graph.gauges.id, evaluate.hide, "evaluate.hide")
    steps, future_rain = _future_rain(settings, prepared, steps, basin.window.future)

    # Passes are cut alike for any number of ranks, so that rounding is alike too.
    passes = forecasters[0].passes(steps)
    own = np.concatenate([steps[:0], *(passes[number] for number in share(len(passes), group.rank, group.size))])
    one_rain = not future_rain
    with progress_bar(len(own) * len(runs), "forecast", shown=group.rank == 0) as bar:
        if future_rain:
            parts = []
            for members in _scenarios(forecasters, prepared, given, own, future_rain):
                parts.append(mixture(members))
                one_rain |= len(members) == len(runs)
                bar.update(len(runs))
        else:
            parts = (
                [mixture([one.forecast(prepared, given, own, bar.update) for one in forecasters])] if len(own) else []
            )
    one_rain = group.sum([one_rain])[0] > 0
    if not (by_rank := group.to_first(parts)):
        return None

    whole, rows = joined([part for parts in by_rank for part in parts]), steps - index.steps.start
    epochs = [
        f"{len(r.checkpoint.progress['history'])} of at most {r.checkpoint.config['train']['epochs']}" for r in runs
    ]
    return Hindcast(
        steps,
        index.step_s,
        graph.gauges.id,
        whole.point,
        carried_forward(discharge, forecasters[0].scaler.mean_discharge)[rows],
        discharge[rows[0] + 1 : rows[-1] + basin.window.future + 1],
        left_out,
        index.simulated or any(run.checkpoint.simulated for run in runs),
        "; ".join(
            f"{run.path.parent.name}/{run.path.name}, after {n} epochs" for run, n in zip(runs, epochs, strict=True)
        ),
        whole.quantiles,
        _caveat(settings, runs[0], whole.quantiles is not None and one_rain),
        _flood_thresholds(graph.gauges.flood_m3s, discharge[period_rows(index, basin, "train")]),
    )


def _flood_thresholds(stated_m3s: np.ndarray | None, training: np.ndarray) -> FloodThresholds:
    usual = pd.DataFrame(training).quantile(FLOOD_PERCENTILE / 100).to_numpy()
    stated_m3s = np.full(len(usual), np.nan) if stated_m3s is None else stated_m3s
    stated = ~np.isnan(stated_m3s)
    # In the observations' precision, so that one which equals the threshold is not above it.
    return FloodThresholds(np.where(stated, stated_m3s, usual).astype(training.dtype), stated)


def _future_rain(
    settings: Settings, prepared: Prepared, steps: np.ndarray, future: int
) -> tuple[np.ndarray, FutureRain | None]:
    """The issue times that have it, and the rain itself unless it is the observed."""
    evaluate, archive = settings.evaluate, None
    if settings.rain_forecast:
        from pipeline.forcing.rain_forecast import RainForecasts  # the one part of evaluate that needs GIS libraries

        footprint = read_footprint(prepared.folder / GRAPH)
        archive = RainForecasts(settings.rain_forecast, prepared.index.step_s, prepared.graph, footprint)
        if not len(steps := np.intersect1d(steps, archive.issue_steps(future))):
            raise InputError(
                f"{settings.rain_forecast.file}: no forecast of {future} steps starts in the {evaluate.period} period"
            )
    elif evaluate.rain == "observed" and not evaluate.rain_noise_mm:
        return steps, None

    def rain(step: int, observed: np.ndarray) -> np.ndarray:
        members = archive.read(step, future) if archive else observed[None] * (evaluate.rain == "observed")
        # HydroGAT, section 4.4.4. Seeded by issue time, so that every model and rank count meets the same noise.
        noise = np.random.default_rng([settings.seed, step % 2**32]).normal(0, evaluate.rain_noise_mm, (future, 1))
        return (members + noise).clip(0)

    return steps, rain


def _scenarios(
    forecasters: list[Forecaster], prepared: Prepared, discharge: np.ndarray, steps: np.ndarray, future_rain: FutureRain
) -> Iterator[list[Forecasts]]:
    history, future, first = history_steps(forecasters), forecasters[0].layout.future, prepared.steps.start
    replay = Replay(prepared) if needs_runoff_ahead(forecasters) else None
    carried = carried_forward(discharge, np.array(np.nan))
    names = {name for one in forecasters for name in one.run.channels}
    names |= set(WEATHER) & set(prepared.index.shards) if replay else set()
    for block in np.split(steps, np.flatnonzero(np.diff(steps // 1024)) + 1) if len(steps) else []:
        start = max(first, block[0] + 1 - history)
        values = {name: prepared.read_forcing(name, np.arange(start, block[-1] + future + 1)) for name in names}
        for step in block.tolist():
            span = range(max(first, step + 1 - history), step + future + 1)
            cut = {name: series[span.start - start : span.stop - start] for name, series in values.items()}
            flow, rain = (
                discharge[span.start - first : span.stop - first].copy(),
                future_rain(step, cut["rain"][-future:]),
            )
            flow[0] = carried[span.start - first]
            yield under_rain(
                forecasters, Weather(prepared.graph, span, cut), flow, rain, replay.after(step) if replay else None
            )


def _caveat(settings: Settings, run: TrainedRun, one_rain_band: bool) -> str:
    evaluate = settings.evaluate
    rain = {
        "observed": "the observed forcing stands in for its forecast",
        "none": "no rain falls after the issue time, and any other forcing is the observed",
        "archived": "the rain comes from archived forecasts, and any other forcing is the observed",
    }[evaluate.rain]
    hidden = [*run.withheld, *evaluate.hide]
    sentences = {
        f"This is a hindcast: {rain}.": True,
        f"The forecast rain has noise of {evaluate.rain_noise_mm:g} mm a step.": evaluate.rain_noise_mm,
        "With one rain member, the band excludes the rain forecast's error.": one_rain_band,
        f"The model had no observations from {', '.join(hidden)}; persistence had.": hidden,
    }
    return " ".join(sentence for sentence, holds in sentences.items() if holds)
