"""The steps of `thalweg forecast`, for a basin or for each basin of a region."""

import sys
from datetime import UTC, datetime

import torch

from hpc.console import say
from hpc.group import choose_device
from hpc.ranks import Placement
from pipeline.conf.settings import LATEST, ForecastSettings
from pipeline.data.region import with_own_gauges
from pipeline.errors import InputError
from pipeline.inference.feeds import Issued, status_of
from pipeline.inference.gauge_feed import latest_observed_step
from pipeline.inference.issued import folder_of, keeping_earlier
from pipeline.inference.live import LiveForecast, issue
from pipeline.report.bulletin import write_bulletin, write_region_bulletin
from pipeline.store.graph import read_graph
from pipeline.store.layout import GRAPH


def forecast(settings: ForecastSettings, arguments: list[str]) -> Issued:
    """In a region, a basin that fails does not hold up the others."""
    settings = settings.with_trained_run()
    device = choose_device(settings.device, Placement())
    if settings.issue_time == LATEST:
        settings = settings.model_copy(update={"issue_time": _latest_time(settings)})
    if settings.region is None:
        live = _issue_and_write(settings, arguments, device, heading="")
        return Issued(live.folder, status_of(live.feeds))

    ids = [read_graph(own.basin_folder / GRAPH).gauges.id for own in settings.by_basin()]
    issued, faults = {}, []
    for own in with_own_gauges(settings, ids):
        try:
            issued[own.basin.name] = _issue_and_write(own, arguments, device, heading=f"{own.basin.name}: ")
        except InputError as error:
            faults.append(f"{own.basin.name} has no forecast: {error}")
    if faults:
        raise InputError("\n".join(faults))
    folder = folder_of(settings, next(iter(issued.values())).issue_step)
    with keeping_earlier(folder, settings.run_folder):
        say(write_region_bulletin(folder, issued))
    return Issued(folder, status_of(feed for live in issued.values() for feed in live.feeds))


def _issue_and_write(
    settings: ForecastSettings, arguments: list[str], device: torch.device, heading: str
) -> LiveForecast:
    live = issue(settings, arguments, device)
    with keeping_earlier(live.folder, settings.run_folder) as earlier:
        say(heading + write_bulletin(live, settings))
    if earlier:
        say(f"the forecast that it replaces is kept in {earlier}")
    for feed in live.feeds:
        if feed.trouble:  # on stderr, which is what a job mails
            print(f"degraded: {heading}{feed.name}: {feed.trouble}", file=sys.stderr)
    return live


def _latest_time(settings: ForecastSettings) -> datetime:
    """The basins of a region share it. One whose feed cannot be read says so when its turn comes."""
    steps = []
    for own in settings.by_basin():
        try:
            steps.append(latest_observed_step(own.basin, read_graph(own.basin_folder / GRAPH)))
        except InputError:
            if settings.region is None:
                raise
    observed = [step for step in steps if step is not None]
    if not observed:
        raise InputError("issue_time=latest: no gauge has a reading up to now; give the time itself")
    return datetime.fromtimestamp(max(observed) * settings.basin.step_s, UTC)
