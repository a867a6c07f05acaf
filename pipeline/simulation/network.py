"""Carrying runoff down a river network, through its dams, to its gauges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.simulation import water

STORAGE_MM = 120  # of a reservoir, over its catchment


@dataclass(frozen=True)
class Network:
    """Pieces of land that drain into one another: a raster's cells, or a graph's nodes."""

    downstream: np.ndarray  # an outlet drains to itself
    order: np.ndarray  # the land, each piece after the one it drains to
    area_km2: np.ndarray
    to_outlet_km: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    gauges: np.ndarray  # the piece that each one is on
    dams: np.ndarray

    def flows(self, runoff_mm: np.ndarray, rain_cell: np.ndarray) -> list[np.ndarray]:
        """Each gauge's flow in m3/s, from the runoff (hours, rain cells) and each piece's rain cell."""
        released: dict[int, np.ndarray] = {}

        def arriving(site: int) -> np.ndarray:
            if site not in released:
                land, dams = self._sources[site]
                distance_km = self.to_outlet_km - self.to_outlet_km[site]
                flow = water.discharge(runoff_mm, rain_cell[land], distance_km[land], self.area_km2[land])
                flow = flow + sum(water.travelled(arriving(dam), distance_km[dam]) for dam in dams)
                released[site] = water.released(flow, self.storage_m3(site)) if site in self.dams else flow
            return released[site]

        return [arriving(site) for site in self.gauges]

    def upstream_km2(self, site: int) -> float:
        land, dams = self._sources[site]
        return self.area_km2[land].sum() + sum(map(self.upstream_km2, dams))

    def storage_m3(self, dam: int) -> float:
        return round(1e3 * STORAGE_MM * self.upstream_km2(dam))

    @cached_property
    def _sources(self) -> dict[int, tuple[np.ndarray, list[int]]]:
        """For each gauge and dam: the land that reaches it past no dam, and the dams that do."""
        first = np.full(len(self.downstream), -1)
        sites = np.union1d(self.gauges, self.dams)
        first[sites] = sites
        for piece in self.order:
            if first[piece] < 0:
                first[piece] = first[self.downstream[piece]]
        free: dict[int, list[int]] = {site: [site] for site in sites}
        dams: dict[int, list[int]] = {site: [] for site in sites}
        for site in self.order[np.isin(self.order, sites)][::-1]:
            if (below := first[self.downstream[site]]) not in (site, -1):
                free[below] += [] if site in self.dams else free[site]
                dams[below] += [site] if site in self.dams else dams[site]
        return {site: (np.flatnonzero(np.isin(first, free[site])), dams[site]) for site in sites}


def gauges_to_dam(below: np.ndarray, area_km2: np.ndarray, count: int) -> np.ndarray:
    """The gauges to put a dam just above: large ones, with another gauge below, that leave most of the basin free."""
    return np.lexsort((-area_km2, area_km2 > area_km2.max() / 3, below < 0))[:count]
