"""Forecasts whose future rain is not the record's: the runoff model and the forecasting model both meet that rain."""

import copy
from dataclasses import dataclass

import numpy as np

from pipeline.conf.runoff import CHANNELS
from pipeline.forcing.runoff.model import WEATHER, RunoffModel
from pipeline.inference.distribution import Forecasts
from pipeline.inference.forecaster import Forecaster
from pipeline.terrain.graph import BasinGraph


@dataclass(frozen=True)
class Weather:
    """A record in memory."""

    graph: BasinGraph
    steps: range
    values: dict[str, np.ndarray]  # (steps, nodes)

    def read_forcing(self, name: str, steps: np.ndarray) -> np.ndarray:
        return self.values[name][steps - self.steps.start]


def history_steps(forecasters: list[Forecaster]) -> int:
    """The most steps, up to and with the issue time, that a forecast reads; and one that holds older discharge."""
    return max(one.layout.past + one.layout.issues for one in forecasters)


def needs_runoff_ahead(forecasters: list[Forecaster]) -> bool:
    return any(one.streams and CHANNELS[0] in one.run.channels for one in forecasters)


def under_rain(
    forecasters: list[Forecaster], weather: Weather, discharge: np.ndarray, rain: np.ndarray, runoff: RunoffModel | None
) -> list[Forecasts]:
    """One forecast for each run and each member of `rain` (members, future, nodes), which ends with `weather`.

    `runoff` is the model as it stands at the issue time.
    """
    future, members = rain.shape[1], []
    ahead = np.array(weather.steps[-future:])
    for own_rain in rain:
        replaced = {"rain": own_rain}
        if runoff:
            given = {name: weather.values[name][-future:] for name in WEATHER if name in weather.values}
            replaced |= copy.deepcopy(runoff).run(ahead, given | replaced)[0]
        values = {
            name: np.concatenate([weather.values[name][:-future], new], dtype=np.float32)
            for name, new in replaced.items()
        }
        record = Weather(weather.graph, weather.steps, weather.values | values)
        members += [one.forecast(record, discharge, ahead[:1] - 1) for one in forecasters]
    return members
