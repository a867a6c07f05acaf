"""The steps of `thalweg forecast`, for a basin or for each basin of a region."""

from pathlib import Path

from hpc.console import say
from hpc.group import choose_device
from hpc.ranks import Placement
from pipeline.conf.settings import ForecastSettings
from pipeline.data.region import with_own_gauges
from pipeline.errors import InputError
from pipeline.inference.live import issue
from pipeline.report.bulletin import write_bulletin, write_region_bulletin
from pipeline.store.graph import read_graph
from pipeline.store.layout import GRAPH


def forecast(settings: ForecastSettings, typed_keys: list[str]) -> Path:
    """Returns the forecast's folder. In a region, a basin that fails does not hold up the others."""
    settings = settings.with_trained_run()
    device = choose_device(settings.device, Placement())
    if settings.region is None:
        live = issue(settings, typed_keys, device)
        say(write_bulletin(live, settings))
        return live.folder

    ids = [read_graph(own.basin_folder / GRAPH).gauges.id for own in settings.by_basin()]
    issued, faults = {}, []
    for own in with_own_gauges(settings, ids):
        try:
            issued[own.basin.name] = issue(own, typed_keys, device)
        except InputError as error:
            faults.append(f"{own.basin.name} has no forecast: {error}")
        else:
            say(f"{own.basin.name}: {write_bulletin(issued[own.basin.name], own)}\n")
    if faults:
        raise InputError("\n".join(faults))
    folder = settings.run_folder / "forecasts" / next(iter(issued.values())).folder.name
    say(write_region_bulletin(folder, issued))
    return folder
