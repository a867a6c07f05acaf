"""Forecasts whose future rain is not the record's: the runoff model and the forecasting model both meet that rain."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.conf.runoff import CHANNELS, WEATHER
from pipeline.data.cutter import Cutter
from pipeline.forcing.runoff.model import RunoffModel
from pipeline.inference.distribution import Forecasts
from pipeline.inference.forecaster import Forecaster


@dataclass(frozen=True)
class Weather:
    """A record in memory."""

    steps: range
    values: dict[str, np.ndarray]  # (steps, nodes)

    def read_forcing(self, name: str, steps: np.ndarray) -> np.ndarray:
        return self.values[name][steps - self.steps.start]


def history_steps(forecasters: list[Forecaster]) -> int:
    """The most steps, up to and with the issue time, that a forecast reads; and one that holds older discharge."""
    return max(forecaster.layout.steps for forecaster in forecasters) + 1


def needs_runoff_ahead(forecasters: list[Forecaster]) -> bool:
    return any(forecaster.reads_ahead(channel) for forecaster in forecasters for channel in CHANNELS)


def under_rain(
    forecasters: list[Forecaster], weather: Weather, discharge: np.ndarray, rain: np.ndarray, runoff: RunoffModel | None
) -> list[Forecasts]:
    """One forecast for each run and each member of `rain` (members, future, nodes), which ends with `weather`.

    `runoff` is the model as it stands at the issue time.
    """
    issue_steps = np.array([weather.steps[-rain.shape[1] - 1]])
    members = cutters_under_rain(forecasters, weather, discharge, rain, runoff)
    return [forecaster.forecast(cutter, issue_steps) for forecaster, cutter in members]


def cutters_under_rain(
    forecasters: list[Forecaster], weather: Weather, discharge: np.ndarray, rain: np.ndarray, runoff: RunoffModel | None
) -> Iterator[tuple[Forecaster, Cutter]]:
    """Each run with each member's record, one at a time. The arguments are those of `under_rain`."""
    future = rain.shape[1]
    ahead = np.array(weather.steps[-future:])
    for member_rain in rain:
        replaced = {"rain": member_rain}
        if runoff:
            given = {name: weather.values[name][-future:] for name in WEATHER if name in weather.values}
            replaced |= copy.deepcopy(runoff).run(ahead, given | replaced)[0]
        values = {
            name: np.concatenate([weather.values[name][:-future], new], dtype=np.float32)
            for name, new in replaced.items()
            if name in weather.values
        }
        record = Weather(weather.steps, weather.values | values)
        for forecaster in forecasters:
            yield forecaster, forecaster.cutter(record, discharge)
