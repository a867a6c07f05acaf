"""A hindcast's largest flood on the main rivers, for the report's map."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.conf.basin import DAY_S
from pipeline.conf.settings import Settings
from pipeline.data.discharge import visible_discharge, without_gauges
from pipeline.inference.forecaster import Forecaster
from pipeline.inference.places import Places, sites_of
from pipeline.metrics.hindcast import Hindcast
from pipeline.store.prepared import Prepared

# With these, the flood takes under 1 MB of the page, however large the network.
MOST_REACHES = 3000
MOST_FRAMES = 120
# So long before and after the peak, whichever is longer.
DAYS_AROUND = 4
STEPS_AROUND = 15


@dataclass(frozen=True)
class Flood:
    places: Places
    gauge: int  # where it was the largest
    peak_step: int
    steps: np.ndarray  # (frames,) evenly spaced, and the peak is one of them
    nodes: np.ndarray  # (reaches,) ascending: the largest rivers, the gauges and the places
    flow_m3s: np.ndarray  # (frames, reaches) as forecast one step before
    travel_hours: np.ndarray  # (reaches, 2) to the outlet, at low flow and in a flood


@torch.no_grad()
def largest_flood(settings: Settings, forecasters: list[Forecaster], prepared: Prepared, cast: Hindcast) -> Flood:
    """With the observed forcing, and as the mean over the runs. `cast` has no places."""
    graph = prepared.graph
    places = forecasters[0].places
    sites = sites_of(graph, places)
    nodes = np.union1d(np.argsort(graph.attributes["upstream_area_km2"])[-MOST_REACHES:], sites.node)
    gauge, peak = _peak(cast, graph.gauges.area_km2)
    issue_steps = _around(cast.issue_steps, peak, max(STEPS_AROUND, DAYS_AROUND * DAY_S // cast.step_s))

    discharge = visible_discharge(prepared, settings.basin, settings.evaluate.period)
    discharge = without_gauges(discharge, graph.gauges.id, settings.evaluate.hide, "evaluate.hide")
    flows = [own.at_nodes(own.cutter(prepared, discharge), issue_steps, nodes, leads=1)[..., 0] for own in forecasters]
    hours = [own.model.travel_hours(own.ready.network).cpu().numpy()[nodes] for own in forecasters]
    peak_step = int(cast.issue_steps[peak]) + 1
    return Flood(places, gauge, peak_step, issue_steps + 1, nodes, np.mean(flows, 0), np.mean(hours, 0))


def _peak(cast: Hindcast, area_km2: np.ndarray) -> tuple[int, int]:
    """The largest river that has observations, and the row of the issue time just before its highest flow."""
    observed = cast.observed[cast.issue_steps - cast.issue_steps[0]]
    has_record = ~np.isnan(observed).all(0)
    gauge = int(np.lexsort([area_km2, has_record])[-1])
    return gauge, int(np.nanargmax(observed[:, gauge] if has_record[gauge] else cast.forecast[:, gauge, 0]))


def _around(issue_steps: np.ndarray, row: int, reach: int) -> np.ndarray:
    """Evenly spaced issue times within `reach` of that in `row`, with no gap in the hindcast between them."""
    offset = issue_steps - issue_steps[row]
    is_unbroken = offset == np.arange(len(issue_steps)) - row
    stride = math.ceil((2 * reach + 1) / MOST_FRAMES)
    return issue_steps[is_unbroken & (np.abs(offset) <= reach) & (offset % stride == 0)]
