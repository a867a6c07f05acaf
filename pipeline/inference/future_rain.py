"""A hindcast whose rain after each issue time is not the observed: none, with noise, or from archived forecasts."""

from collections.abc import Callable, Iterator

import numpy as np

from pipeline.conf.runoff import WEATHER
from pipeline.conf.settings import Settings
from pipeline.data.discharge import LatestDischarge
from pipeline.errors import InputError
from pipeline.inference.distribution import Forecasts
from pipeline.inference.forecaster import Forecaster
from pipeline.inference.scenario import Weather, history_steps, needs_runoff_ahead, under_rain
from pipeline.store.graph import read_footprint
from pipeline.store.prepared import GRAPH, Prepared
from pipeline.store.runoff import Replay

# From an issue time and the observed rain after it (future, nodes) to (members, future, nodes).
FutureRain = Callable[[int, np.ndarray], np.ndarray]
# Of each channel, read at a time.
BLOCK_VALUES = 2**20


def future_rain(
    settings: Settings, prepared: Prepared, issue_steps: np.ndarray, future: int
) -> tuple[np.ndarray, FutureRain | None]:
    """The issue times that have it, and the rain itself unless it is the observed."""
    evaluate = settings.evaluate
    archive = None
    if settings.rain_forecast:
        from pipeline.forcing.rain_forecast import RainForecasts  # the one part of evaluate that needs GIS libraries

        footprint = read_footprint(prepared.folder / GRAPH)
        archive = RainForecasts(settings.rain_forecast, prepared.index.step_s, prepared.graph, footprint)
        issue_steps = np.intersect1d(issue_steps, archive.issue_steps(future))
        if not len(issue_steps):
            raise InputError(
                f"{settings.rain_forecast.file}: no forecast of {future} steps starts in the {evaluate.period} period"
            )
    elif evaluate.rain == "observed" and not evaluate.rain_noise_mm:
        return issue_steps, None

    def rain(step: int, observed: np.ndarray) -> np.ndarray:
        if archive:
            members = archive.read(step, future)
        else:
            members = observed[None] if evaluate.rain == "observed" else np.zeros_like(observed[None])
        # HydroGAT, section 4.4.4. Seeded by issue time, so that every model and rank count meets the same noise.
        noise = np.random.default_rng([settings.seed, step % 2**32]).normal(0, evaluate.rain_noise_mm, (future, 1))
        return (members + noise).clip(0)

    return issue_steps, rain


def members_by_issue_time(
    forecasters: list[Forecaster], prepared: Prepared, discharge: np.ndarray, issue_steps: np.ndarray, rain: FutureRain
) -> Iterator[list[Forecasts]]:
    """For each issue time, a forecast by each run under each member of the rain."""
    history = history_steps(forecasters)
    future = forecasters[0].layout.future
    first = prepared.steps.start
    latest = LatestDischarge(discharge, np.full(discharge.shape[1], np.nan))
    names = {name for forecaster in forecasters for name in forecaster.run.channels}
    replay = None
    if needs_runoff_ahead(forecasters):
        replay = Replay(prepared)
        names |= set(WEATHER) & set(prepared.index.shards)

    block_of_step = issue_steps // max(history, BLOCK_VALUES // len(prepared.graph.downstream))
    for number in np.unique(block_of_step):
        block = issue_steps[block_of_step == number]
        read = np.arange(max(first, block[0] + 1 - history), block[-1] + future + 1)
        values = {name: prepared.read_forcing(name, read) for name in names}
        for step in block.tolist():
            span = range(max(first, step + 1 - history), step + future + 1)
            around = {name: series[span.start - read[0] : span.stop - read[0]] for name, series in values.items()}
            flow = discharge[span.start - first : span.stop - first].copy()
            flow[0] = latest.before(span.start - first + 1)
            runoff = replay.after(step) if replay else None
            yield under_rain(forecasters, Weather(span, around), flow, rain(step, around["rain"][-future:]), runoff)
