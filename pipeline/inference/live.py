"""One forecast from recent raw files and a rain forecast. It reads no shard unless it lacks a warm state."""

import contextlib
import copy
import tempfile
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import numpy as np
import torch
from pyproj import CRS

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import in_season, label
from pipeline.conf.runoff import CHANNELS, Runoff
from pipeline.conf.settings import ForecastSettings
from pipeline.errors import InputError
from pipeline.forcing.rain_forecast import RainForecasts
from pipeline.forcing.runoff.model import WEATHER, RunoffModel
from pipeline.inference.distribution import Forecasts, mixture
from pipeline.inference.forecaster import Forecaster, load_runs
from pipeline.inference.recent import RecentFiles, require_read_alike
from pipeline.inference.scenario import Weather, history_steps, needs_runoff_ahead, under_rain
from pipeline.inference.warm_state import WarmState, given_state, newest_state
from pipeline.sources.gauges import read_gauges
from pipeline.sources.simulated import is_simulated
from pipeline.store.graph import read_footprint, read_graph
from pipeline.store.prepared import GRAPH
from pipeline.terrain.graph import BasinGraph, GaugeSites
from pipeline.training.climate import usual_values
from pipeline.training.discharge import without_gauges

STALE_HOURS, STALE_STEPS = 6, 2
CATCH_UP_STEPS = 1024


@dataclass(frozen=True)
class LiveForecast:
    folder: Path
    issue_step: int
    step_s: int
    gauges: GaugeSites
    forecasts: Forecasts  # of one issue time
    recent: np.ndarray  # (steps, gauges) the discharge up to the issue time
    flood_m3s: np.ndarray  # (gauges,) NaN if not stated
    flood_chance: np.ndarray  # (gauges, leads)
    warm_state: WarmState | None
    simulated: bool
    notes: list[str]


def issue(settings: ForecastSettings, device: torch.device) -> LiveForecast:
    basin, graph_file = settings.basin, settings.basin_folder / GRAPH
    graph, footprint = read_graph(graph_file), read_footprint(graph_file)
    runs = load_runs(settings, graph)
    trained = runs[0].checkpoint.config["basin"]
    require_read_alike(basin, trained)
    step = _issue_step(settings, trained["months"])
    forecasters = [Forecaster(run, graph, device, settings) for run in runs]
    history, future, notes = history_steps(forecasters), runs[0].window.future, []
    steps, channels = range(step + 1 - history, step + 1 + future), {name for run in runs for name in run.channels}
    physics = CHANNELS[0] in channels
    names = [name for name in trained["forcing"] if name in channels or (physics and name in WEATHER)]

    with contextlib.ExitStack() as stack:
        files = RecentFiles(basin, graph, footprint, lambda: stack.enter_context(tempfile.TemporaryFile()))
        values = {name: files.forcing(name, steps, steps[0 if physics else 1]) for name in names}
        for name in filter(channels.__contains__, names):
            files.require_whole(name, values[name][:history][-min(runs[0].window.past, history) :], step)
        recent = files.discharge(steps, step)
        discharge = without_gauges(recent, graph.gauges.id, settings.evaluate.hide, "evaluate.hide")
        notes += _fresh_observations(settings, graph.gauges.id, discharge[1:history])
        if gaps := np.isnan(values["rain"][1:history]).any(1).sum():
            notes.append(f"The rain is missing at {gaps} of the earlier steps that the model reads.")
        if settings.rain_forecast:
            rain = RainForecasts(settings.rain_forecast, basin.step_s, graph, footprint).read(step, future)
        elif all(run.model.future_rain == "none" for run in runs):
            rain = np.zeros_like(values["rain"][None, history:])
        else:
            rain = _own_rain(values["rain"][None, history:], notes)
        climate = max((one.scaler.climate for one in forecasters), key=len)
        notes += _fill_weather_ahead(values, steps[history:], basin.step_s, climate)
        runoff, warm = None, None
        if physics:
            runoff = RunoffModel(Runoff(**trained["runoff"]), basin.step_s, graph.lon, graph.lat)
            weather = {name: values[name][:history] for name in names if name in WEATHER}
            warm = _warmed(settings, graph, runoff, files, list(weather), steps.start - 1)
            so_far = runoff.run(np.array(steps[:history]), weather)[0]
            values |= {name: np.pad(own.astype(np.float32), ((0, future), (0, 0))) for name, own in so_far.items()}

    ahead = runoff if needs_runoff_ahead(forecasters) else None
    members = under_rain(forecasters, Weather(graph, steps, values), discharge, rain, ahead)
    stated = {gauge.id: gauge.flood_m3s for gauge in read_gauges(basin.gauges, CRS.from_wkt(footprint.crs_wkt)).gauges}
    flood_m3s = np.array([stated.get(gauge_id, np.nan) for gauge_id in graph.gauges.id])
    chance = np.mean([member.chance_above(flood_m3s[None, :, None])[0] for member in members], 0)
    if members[0].quantiles is None:
        notes.append("This model gives no band, so a flood's chance is the share of members that pass the threshold.")
    elif len(rain) == 1:
        notes.append("With one rain member, the band excludes the rain forecast's error.")
    name = "-".join(
        filter(None, [label(step * basin.step_s).replace(" ", "T").replace(":", ""), settings.evaluate.subfolder])
    )
    return LiveForecast(
        settings.run_folder / "forecasts" / name,
        step,
        basin.step_s,
        graph.gauges,
        mixture(members),
        recent[1:history],
        flood_m3s,
        np.where(np.isnan(flood_m3s)[:, None], np.nan, chance),
        warm,
        is_simulated(basin) or any(run.checkpoint.simulated for run in runs),
        notes,
    )


def _issue_step(settings: ForecastSettings, months: tuple[int, int] | None) -> int:
    time, step_s = settings.issue_time, settings.basin.step_s
    step, rest = divmod(int(time.replace(tzinfo=UTC if step_s == DAY_S else time.tzinfo or UTC).timestamp()), step_s)
    if rest:
        raise InputError(
            f"issue_time={time.isoformat()}: is not on the basin's steps; the one before is {label(step * step_s)}"
        )
    if months and not in_season(np.array(step), step_s, months):
        raise InputError(
            f"issue_time={time.isoformat()}: is out of season; the run was trained on months {months[0]} to {months[1]}"
        )
    return step


def _fresh_observations(settings: ForecastSettings, ids: np.ndarray, discharge: np.ndarray) -> list[str]:
    step_h = settings.basin.step_s / 3600
    most_h = settings.max_age_hours or max(STALE_HOURS, STALE_STEPS * step_h)
    stale = np.isnan(discharge[-1 - int(most_h / step_h) :]).all(0)
    if stale.all() and not set(ids) <= set(settings.evaluate.hide):
        raise InputError(
            f"{settings.basin.discharge.file}: stale observations: no gauge has a value within {most_h:g} h before the "
            "issue time; to forecast anyway, raise max_age_hours, or list all gauges in evaluate.hide"
        )
    return [f"No observation within {most_h:g} h from {', '.join(ids[stale])}."] * bool(stale.any())


def _own_rain(rain: np.ndarray, notes: list[str]) -> np.ndarray:
    if (missing := np.isnan(rain[0]).any(1)).any():
        raise InputError(
            f"too short a rain forecast: the basin's rain files cover {missing.argmax()} of the {len(missing)} steps "
            "after the issue time; give one as rain_forecast.file"
        )
    notes.append("The basin's own rain files stand in for a rain forecast.")
    return rain


def _fill_weather_ahead(
    values: dict[str, np.ndarray], ahead: range, step_s: int, climate: dict[str, np.ndarray]
) -> list[str]:
    notes = []
    for name in filter(values.__contains__, climate):
        past, future = np.split(values[name], [-len(ahead)])
        if (missing := np.isnan(future)).any() and not np.isnan(past).any(1).all():
            usual = usual_values(climate[name], np.array(ahead), step_s, past)
            future[missing] = (usual.clip(0) if name in ("pet", "runoff") else usual)[missing]
            notes.append(
                f"For {missing.any(1).sum()} of {len(ahead)} steps ahead, {name} is the training period's climatology."
            )
    return notes


def _warmed(
    settings: ForecastSettings, graph: BasinGraph, runoff: RunoffModel, files: RecentFiles, names: list[str], step: int
) -> WarmState:
    """Bring `runoff` up to `step`, and return a copy of its state."""
    made_for = runoff.made_for(graph.fingerprint, names)
    if settings.state:
        warm = given_state(settings.state, made_for, step, settings.basin.step_s)
    else:
        warm = newest_state(settings.run_folder / "forecasts", settings.basin_folder, made_for, step)
    runoff.state, since = warm.state, range(warm.step + 1, step + 1)
    for piece in (since[at : at + CATCH_UP_STEPS] for at in range(0, len(since), CATCH_UP_STEPS)):
        runoff.run(np.array(piece), {name: files.forcing(name, piece, since.start) for name in names})
    return WarmState(step, made_for, copy.deepcopy(runoff.state))
