"""A hindcast whose weather after each issue time is not the observed: no rain, noise, or archived forecasts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import with_horizon
from pipeline.conf.runoff import WEATHER
from pipeline.conf.settings import Settings
from pipeline.data.discharge import LatestDischarge
from pipeline.errors import InputError
from pipeline.inference.distribution import Forecasts
from pipeline.inference.forecaster import Forecaster
from pipeline.inference.learned_error import chosen_steps, learn_error
from pipeline.inference.scenario import Weather, history_steps, needs_runoff_ahead
from pipeline.inference.weather_ahead import KnownError, WeatherAhead, WeatherArchive, forecast_members
from pipeline.store.graph import read_footprint
from pipeline.store.prepared import GRAPH, Prepared
from pipeline.store.runoff import Replay

# Of each channel, read at a time.
BLOCK_VALUES = 2**20


def replaces_the_weather(settings: Settings) -> bool:
    return settings.evaluate.rain != "observed" or bool(settings.evaluate.rain_noise_mm)


class FutureWeather:
    """What stands for the weather after each of `issue_steps`: those of the `candidates` that have it."""

    def __init__(self, settings: Settings, prepared: Prepared, forecaster: Forecaster, candidates: np.ndarray) -> None:
        self._settings = settings
        self._future = forecaster.layout.future
        self._archive = None
        self._faults: dict[int, tuple[str, ...]] = {}  # by issue step
        self._forecast_names: set[str] = set()
        self.issue_steps = candidates
        self.error: KnownError | None = None
        self.is_learned = False
        source = settings.rain_forecast if settings.evaluate.rain == "archived" else None
        if source is None:
            return

        footprint = read_footprint(prepared.folder / GRAPH)
        names = list(settings.basin.forcing)
        self._archive = WeatherArchive(source, prepared.index.step_s, prepared.graph, footprint, names, True)
        covered = self._archive.long.issue_steps(self._future)
        self.error = self._archive.error
        if source.error == "auto":
            self._learn(self._archive, covered, prepared, forecaster)
        self.issue_steps = self._readable(self._archive, np.intersect1d(candidates, covered))
        if not len(self.issue_steps):
            raise InputError(
                f"{source.file}: no forecast of {self._future} steps starts in the {settings.evaluate.period} period"
            )

    def after(self, step: int, observed_rain: np.ndarray) -> WeatherAhead:
        """`observed_rain` is (future, nodes)."""
        evaluate = self._settings.evaluate
        if self._archive:
            ahead = self._archive.read(step, self._future)
        else:
            rain = observed_rain if evaluate.rain == "observed" else np.zeros_like(observed_rain)
            ahead = WeatherAhead({"rain": rain[None]})
        # HydroGAT, section 4.4.4. Seeded by issue time, so that every model and rank count meets the same noise.
        rng = np.random.default_rng([self._settings.seed, step % 2**32])
        noisy = (ahead.members["rain"] + rng.normal(0, evaluate.rain_noise_mm, (self._future, 1))).clip(0)
        return replace(ahead, members=ahead.members | {"rain": noisy.astype(np.float32)}, error=self.error)

    def remarks(self) -> list[str]:
        """Sentences on what the archive gave."""
        if self._archive is None:
            return []
        delay_h = self._archive.long.delay_s / 3600
        when = f"{delay_h:g} h after its initial time" if delay_h else "its initial time or issue_time"
        sentences = [f"The archive gives {', '.join(sorted(self._forecast_names))}, and a run counts from {when}."]
        if self._faults:
            first = next(iter(self._faults.values()))[0]
            sentences.append(f"It has faults at {len(self._faults)} issue times. The first: {first}")
        return sentences

    def _readable(self, archive: WeatherArchive, issue_steps: np.ndarray) -> np.ndarray:
        """Only a run's values show whether it is sound, and all ranks must agree on the issue times beforehand."""
        readable, refusal = [], None
        for step in issue_steps.tolist():
            try:
                ahead = archive.read(step, self._future)
            except InputError as error:
                refusal = refusal or error
                self._faults[step] = (f"Left out {error}.",)
                continue
            readable.append(step)
            self._forecast_names |= ahead.members.keys()
            if ahead.faults:
                self._faults[step] = ahead.faults
        if refusal and not readable:
            raise refusal
        return np.array(readable, np.int64)

    def _learn(self, archive: WeatherArchive, covered: np.ndarray, prepared: Prepared, forecaster: Forecaster) -> None:
        """From the forecasts that lie wholly in the training or validation period, unless that is the one scored."""
        basin, scored = self._settings.basin, self._settings.evaluate.period
        allowed = np.concatenate(
            [with_horizon(basin, name, self._future) for name in ("train", "val") if name != scored]
        )
        allowed = allowed[(allowed >= prepared.steps.start) & (allowed + self._future < prepared.steps.stop)]
        steps = chosen_steps(np.intersect1d(covered, allowed), DAY_S // basin.step_s)
        table = learn_error(self._sound(archive, steps), prepared, forecaster.scaler.mean_forcing["rain"])
        if table is not None:
            self.error = KnownError(table, "learned with its bias from the archive outside this period")
            self.is_learned = True

    def _sound(self, archive: WeatherArchive, issue_steps: np.ndarray) -> Iterator[tuple[int, WeatherAhead]]:
        for step in issue_steps.tolist():
            try:
                yield step, archive.read(step, self._future)
            except InputError:
                continue  # the others are enough to learn from


def members_by_issue_time(
    forecasters: list[Forecaster],
    prepared: Prepared,
    discharge: np.ndarray,
    issue_steps: np.ndarray,
    ahead: FutureWeather,
) -> Iterator[list[Forecasts]]:
    """For each issue time, a forecast by each run under each member of the weather."""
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
            coming = ahead.after(step, around["rain"][-future:])
            yield forecast_members(forecasters, Weather(span, around), flow, runoff, coming, is_hindcast=True).members
