"""The weather after an issue time: reading its forecast, and forecasting the river under each of its members."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.conf.clock import label
from pipeline.conf.rain_forecast import RainForecast
from pipeline.forcing.runoff.model import RunoffModel
from pipeline.inference.distribution import Forecasts
from pipeline.inference.forecaster import Forecaster, know_the_river
from pipeline.inference.scenario import Weather, cutters_under_rain, needs_runoff_ahead, under_rain
from pipeline.sources.paths import matching_files
from pipeline.terrain.graph import BasinGraph, Footprint


@dataclass(frozen=True)
class WeatherAhead:
    """Equally likely members of the weather after an issue time. `dataclasses.replace` makes a what-if of one."""

    # (members, future, nodes) by forcing, in the basin's units. Rain is always there. Where another forcing is NaN
    # or absent, the recent weather's own values ahead stand.
    members: dict[str, np.ndarray]
    description: str = ""  # the weather model's runs that were used
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()  # sentences for the user that tell of no fault
    faults: tuple[str, ...] = ()  # a sentence for each member that was dropped and each run that was passed over


@dataclass(frozen=True)
class MemberForecasts:
    members: list[Forecasts]  # equally likely: one for each member of the weather, and within that for each run
    river: np.ndarray | None  # their mean (nodes, leads) in m3/s, if every model knows the river
    notes: tuple[str, ...]  # what the band says of the weather forecast's error


def read_weather_ahead(
    source: RainForecast, step_s: int, graph: BasinGraph, footprint: Footprint | None, issue_step: int, future: int
) -> WeatherAhead:
    """The newest whole forecast of the `future` steps after `issue_step`. Raises InputError if there is none."""
    from pipeline.forcing.rain_forecast import RainForecasts  # needs GIS libraries, which evaluate otherwise does not

    rain = RainForecasts(source, step_s, graph, footprint).read(issue_step, future)
    description = f"{source.file}, as of {label(issue_step * step_s)}"
    return WeatherAhead({"rain": rain}, description, tuple(matching_files(source.file)))


def forecast_members(
    forecasters: list[Forecaster],
    weather: Weather,
    discharge: np.ndarray,
    runoff: RunoffModel | None,
    ahead: WeatherAhead,
    with_error: bool = True,
) -> MemberForecasts:
    """The river under each member of `ahead`, which fills the last steps of `weather`.

    `discharge` (steps, gauges) spans `weather`. `runoff` is the runoff model as it stands at the issue time, and is
    left so. `with_error=False` takes the weather as certain, for a what-if.
    """
    rain = ahead.members["rain"]
    runoff = runoff if needs_runoff_ahead(forecasters) else None
    members = under_rain(forecasters, weather, discharge, rain, runoff)
    river = None
    if know_the_river(forecasters):
        issue_steps, nodes = np.array([weather.steps[-rain.shape[1] - 1]]), np.arange(rain.shape[2])
        cutters = cutters_under_rain(forecasters, weather, discharge, rain, runoff)
        total = sum(forecaster.at_nodes(cutter, issue_steps, nodes)[0] for forecaster, cutter in cutters)
        river = np.asarray(total / len(members), np.float32)
    has_no_error = members[0].quantiles is not None and len(rain) == 1
    notes = ("With one rain member, the band excludes the rain forecast's error.",) if has_no_error else ()
    return MemberForecasts(members, river, notes)
