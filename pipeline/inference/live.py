"""One forecast from recent raw files and a rain forecast. It reads no shard unless it lacks a warm state."""

import contextlib
import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import numpy as np
import torch

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import in_season, label
from pipeline.conf.runoff import CHANNELS, WEATHER
from pipeline.conf.settings import ForecastSettings
from pipeline.data.climate import usual_values
from pipeline.data.cutter import Cutter
from pipeline.data.discharge import STALE_HOURS, STALE_STEPS, gauge_mask, without_gauges
from pipeline.errors import InputError
from pipeline.forcing.rain_forecast import RainForecasts
from pipeline.forcing.runoff.model import RunoffModel
from pipeline.inference.applied import runs_for
from pipeline.inference.distribution import Forecasts, mixture
from pipeline.inference.feeds import Feed
from pipeline.inference.forecaster import Forecaster, forecasters_of, know_the_river
from pipeline.inference.netcdf import Origin
from pipeline.inference.places import Places, Sites, sites_of, with_no_record
from pipeline.inference.recent import RecentFiles, require_read_alike
from pipeline.inference.runs import require_same_data
from pipeline.inference.scenario import Weather, cutters_under_rain, history_steps, needs_runoff_ahead, under_rain
from pipeline.inference.warm_state import WarmState, given_state, newest_state
from pipeline.sources.gauges import read_flood_levels
from pipeline.sources.simulated import is_simulated
from pipeline.store.graph import read_footprint, read_graph
from pipeline.store.prepared import GRAPH, INDEX, SHARDS, open_prepared
from pipeline.terrain.graph import BasinGraph, Footprint

CATCH_UP_STEPS = 1024
TEMPERATURES = ("temperature", "tmin", "tmax")


@dataclass(frozen=True)
class LiveForecast:
    folder: Path
    issue_step: int
    step_s: int
    graph: BasinGraph
    places: Places
    sites: Sites
    forecasts: Forecasts  # of one issue time, at the sites
    river: np.ndarray | None  # (nodes, leads) in m3/s, if the model knows it
    recent: np.ndarray  # (steps, sites) the discharge up to the issue time
    flood_m3s: np.ndarray  # (sites,) NaN if not stated
    flood_chance: np.ndarray  # (sites, leads)
    warm_state: WarmState | None
    origin: Origin
    notes: list[str]
    members: list[Forecasts]  # one for each run and member of the weather
    feeds: list[Feed]
    provenance: dict[str, str]  # the run and the inputs, as attributes for the files


def issue(settings: ForecastSettings, typed_keys: Sequence[str], device: torch.device) -> LiveForecast:
    """`typed_keys` are those of this command's own arguments."""
    basin = settings.basin
    graph = read_graph(settings.basin_folder / GRAPH)
    footprint = read_footprint(settings.basin_folder / GRAPH)
    runs = runs_for(settings, graph)
    trained_on = runs[0].checkpoint.basin
    require_read_alike(basin, trained_on, typed_keys)
    step = _issue_step(settings, trained_on.months)
    forecasters = forecasters_of(runs, graph, device, settings)
    has_shards = (settings.basin_folder / SHARDS / INDEX).exists()  # a machine that only forecasts may have none
    if has_shards and not settings.accept_changed_data:
        prepared = open_prepared(settings.basin_folder)
        for forecaster in forecasters:
            require_same_data(forecaster.run, forecaster.layout, prepared)

    history = history_steps(forecasters)
    future = trained_on.window.future
    steps = range(step + 1 - history, step + 1 + future)
    channels = {name for run in runs for name in run.channels}
    uses_runoff = CHANNELS[0] in channels
    weather_names = [name for name in trained_on.forcing if uses_runoff and name in WEATHER]
    names = [name for name in basin.channels | trained_on.channels if name in channels or name in weather_names]
    notes = list(runs[0].remarks)
    hidden = graph.gauges.id[gauge_mask(graph.gauges.id, settings.evaluate.hide, "evaluate.hide")].tolist()
    runoff = warm_state = None
    with contextlib.ExitStack() as stack:
        files = RecentFiles(basin, graph, footprint, step, stack)
        values = {name: files.forcing(name, steps, needed_from=steps[0 if uses_runoff else 1]) for name in names}
        for forecaster in forecasters:
            for name in [name for name in names if name in forecaster.run.channels]:
                files.require_whole(name, values[name][:history], step, trained_on.window.past, forecaster.layout)
        recent = files.discharge(steps, hidden, notes)
        discharge = without_gauges(recent, graph.gauges.id, settings.evaluate.hide, "evaluate.hide")
        notes += _fresh_observations(settings, graph.gauges.id, hidden, discharge[1:history])

        rain = _rain_ahead(settings, graph, footprint, forecasters, values["rain"][history:], step, notes)
        for name in names[1:]:
            is_read = any(forecaster.reads_ahead(name) for forecaster in forecasters)
            if is_read or (name in weather_names and needs_runoff_ahead(forecasters)):
                notes += _fill_ahead(name, values[name], steps[history:], basin.step_s, forecasters)
        if uses_runoff:
            runoff = RunoffModel(trained_on.runoff, basin.step_s, graph.lon, graph.lat)
            warm_state = _warmed(settings, graph, runoff, files, weather_names, steps.start - 1)
            so_far = runoff.run(np.array(steps[:history]), {name: values[name][:history] for name in weather_names})[0]
            unknown = np.full((future, len(graph.downstream)), np.nan)
            values |= {name: np.concatenate([own, unknown], dtype=np.float32) for name, own in so_far.items()}

    runoff_ahead = runoff if needs_runoff_ahead(forecasters) else None
    weather = Weather(steps, values)
    members = under_rain(forecasters, weather, discharge, rain, runoff_ahead)
    forecasts = mixture(members)
    places = forecasters[0].places
    sites = sites_of(graph, places)
    river = None
    if know_the_river(forecasters):
        river = _mean_river(cutters_under_rain(forecasters, weather, discharge, rain, runoff_ahead), step, graph)
        river[sites.node] = forecasts.point[0]  # they differ by rounding, and the two files should not
    stated = read_flood_levels(basin.gauges)
    flood_m3s = np.array([stated.get(gauge_id, np.nan) for gauge_id in graph.gauges.id] + places.flood_m3s.tolist())
    chance = np.mean([member.chance_above(flood_m3s[None, :, None])[0] for member in members], 0)
    if members[0].quantiles is None:
        notes.append("This model gives no band, so a flood's chance is the share of members that pass the threshold.")
    elif len(rain) == 1:
        notes.append("With one rain member, the band excludes the rain forecast's error.")
    stamp = label(step * basin.step_s).replace(" ", "T").replace(":", "")
    simulated = is_simulated(basin) or any(run.checkpoint.simulated for run in runs)
    return LiveForecast(
        folder=settings.run_folder / "forecasts" / "-".join(filter(None, [stamp, settings.evaluate.subfolder])),
        issue_step=step,
        step_s=basin.step_s,
        graph=graph,
        places=places,
        sites=sites,
        forecasts=forecasts,
        river=river,
        recent=with_no_record(recent[1:history], places),
        flood_m3s=flood_m3s,
        flood_chance=np.where(np.isnan(flood_m3s)[:, None], np.nan, chance),
        warm_state=warm_state,
        origin=Origin(sites.id, simulated, " ".join(notes), "; ".join(run.label for run in runs), len(places)),
        notes=notes,
        members=members,
        feeds=[],
        provenance={},
    )


def _mean_river(members: Iterable[tuple[Forecaster, Cutter]], issue_step: int, graph: BasinGraph) -> np.ndarray:
    """(nodes, leads). It holds one member at a time, since a large network's would fill the memory."""
    nodes = np.arange(len(graph.downstream))
    total = np.zeros(())
    count = 0
    for forecaster, cutter in members:
        total = total + forecaster.at_nodes(cutter, np.array([issue_step]), nodes)[0]
        count += 1
    return (total / count).astype(np.float32)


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


def _fresh_observations(
    settings: ForecastSettings, ids: np.ndarray, hidden: list[str], discharge: np.ndarray
) -> list[str]:
    source = settings.basin.discharge
    if source is None:
        return ["The basin has no record of discharge, so this forecast rests on the weather alone."]
    step_h = settings.basin.step_s / 3600
    most_h = settings.max_age_hours or max(STALE_HOURS, STALE_STEPS * step_h)
    is_stale = np.isnan(discharge[-1 - int(most_h / step_h) :]).all(0)
    if is_stale.all() and not set(ids) <= {*hidden, *source.no_record}:
        raise InputError(
            f"{source.file}: stale observations: no gauge has a value within {most_h:g} h before the "
            "issue time; to forecast anyway, raise max_age_hours, or add evaluate.hide=all"
        )
    return [f"No observation within {most_h:g} h from {', '.join(ids[is_stale])}."] if is_stale.any() else []


def _rain_ahead(
    settings: ForecastSettings,
    graph: BasinGraph,
    footprint: Footprint | None,
    forecasters: list[Forecaster],
    in_own_files: np.ndarray,
    issue_step: int,
    notes: list[str],
) -> np.ndarray:
    """(members, future, nodes), from the rain forecast or else from the basin's own files."""
    if settings.rain_forecast:
        archive = RainForecasts(settings.rain_forecast, settings.basin.step_s, graph, footprint)
        return archive.read(issue_step, len(in_own_files))
    if not (any(forecaster.reads_ahead("rain") for forecaster in forecasters) or needs_runoff_ahead(forecasters)):
        return np.full_like(in_own_files[None], np.nan)
    missing = np.isnan(in_own_files).any(1)
    if missing.any():
        raise InputError(
            f"too short a rain forecast: the basin's rain files cover {missing.argmax()} of the {len(missing)} steps "
            "after the issue time; give one as rain_forecast.file"
        )
    notes.append("The basin's own rain files stand in for a rain forecast.")
    return in_own_files[None]


def _fill_ahead(name: str, values: np.ndarray, ahead: range, step_s: int, forecasters: list[Forecaster]) -> list[str]:
    """Give a channel's missing steps ahead the climatology, in place. Returns a note if there were any."""
    past, future = np.split(values, [-len(ahead)])
    missing = np.isnan(future)
    if not missing.any():
        return []
    climates = [forecaster.scaler.climate[name] for forecaster in forecasters if name in forecaster.scaler.climate]
    if not climates or np.isnan(past).any(1).all():
        raise InputError(
            f"{name}: the model reads it ahead, but its files lack {missing.any(1).sum()} of the {len(ahead)} steps "
            "after the issue time"
        )
    usual = usual_values(climates[0], np.array(ahead), step_s, past)
    never_negative = name not in TEMPERATURES and min(np.nanmin(past), climates[0].min()) >= 0
    future[missing] = (usual.clip(0) if never_negative else usual)[missing]
    return [f"For {missing.any(1).sum()} of {len(ahead)} steps ahead, {name} is the training period's climatology."]


def _warmed(
    settings: ForecastSettings, graph: BasinGraph, runoff: RunoffModel, files: RecentFiles, names: list[str], step: int
) -> WarmState:
    """Bring `runoff` up to `step`, and return a copy of its state."""
    made_for = runoff.made_for(graph.fingerprint, names)
    if settings.state:
        warm = given_state(settings.state, made_for, step, settings.basin.step_s)
    else:
        warm = newest_state(settings.run_folder / "forecasts", settings.basin_folder, made_for, step)
    runoff.state = warm.state
    since = range(warm.step + 1, step + 1)
    for piece in (since[at : at + CATCH_UP_STEPS] for at in range(0, len(since), CATCH_UP_STEPS)):
        runoff.run(np.array(piece), {name: files.forcing(name, piece, since.start) for name in names})
    return WarmState(step, made_for, copy.deepcopy(runoff.state))
