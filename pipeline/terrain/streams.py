"""A raster's streams as a small network that can be rewired, with the gauges on it."""

from dataclasses import dataclass

import numpy as np
import pyflwdir

from pipeline.terrain.routing import Drainage, relinked

NO_GAUGE = -1


class Streams:
    """Each stream cell stands for itself and for the slopes that drain to it. Cells are numbered in raster order."""

    def __init__(self, drainage: Drainage, least_km2: float, sources: np.ndarray) -> None:
        """The cells that drain `least_km2`, and those on the way down from the raster cells `sources`."""
        self._drainage = drainage
        flow = drainage.flow
        is_source = np.zeros(flow.shape)
        is_source.flat[sources] = 1
        is_stream = (drainage.upstream_km2 >= least_km2) | (flow.accuflux(is_source) > 0)
        self.raster_cell = np.flatnonzero(is_stream)
        self.downstream = self.numbers(flow.idxs_ds[self.raster_cell])  # itself at a river's end
        self.raster_km2 = drainage.upstream_km2.flat[self.raster_cell]
        self.cells_to_end = flow.rank.flat[self.raster_cell]
        rows_and_cols = np.column_stack(np.unravel_index(self.raster_cell, flow.shape))
        self.place_km = rows_and_cols * drainage.lattice.central_spacing_km()
        flows_on = self.downstream != np.arange(len(self.downstream))
        inflow_km2 = np.bincount(self.downstream[flows_on], self.raster_km2[flows_on], len(self.downstream))
        self.slopes_km2 = self.raster_km2 - inflow_km2

    def numbers(self, raster_cells: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.raster_cell, raster_cells).astype(np.int32)

    def divide(self, gauge_cells: np.ndarray) -> "Division":
        """Share the land out among gauges on these stream cells. A gauge with the cell -1 gets none."""
        placed = np.flatnonzero(gauge_cells >= 0)
        cut = self.downstream.copy()
        cut[gauge_cells[placed]] = gauge_cells[placed]
        flow = pyflwdir.Flwdir(cut)
        owner = np.full(len(cut), NO_GAUGE)
        owner[gauge_cells[placed]] = placed
        collected_km2 = flow.accuflux(self.slopes_km2)
        own_km2 = np.where(gauge_cells >= 0, collected_km2[gauge_cells], 0)
        return Division(flow, flow.fillnodata(owner, NO_GAUGE, direction="up"), collected_km2, own_km2)

    def drainage(self) -> Drainage:
        """The whole raster, with the streams as they now run."""
        downstream = self._drainage.flow.idxs_ds.copy()
        downstream[self.raster_cell] = self.raster_cell[self.downstream]
        return relinked(self._drainage, downstream)


@dataclass(frozen=True)
class Division:
    """A gauge's own land is what drains to it past no other gauge."""

    flow: pyflwdir.Flwdir  # the streams, cut at the gauges
    owner: np.ndarray  # by stream cell: the gauge whose own land it is, or NO_GAUGE
    collected_km2: np.ndarray  # by stream cell: the land that drains to it past no gauge
    own_km2: np.ndarray  # by gauge
