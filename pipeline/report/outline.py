"""What a map of the basin is drawn from, in degrees. Needs no GIS library."""

from dataclasses import dataclass

import contourpy
import numpy as np
import pandas as pd

from pipeline.store import hdf5
from pipeline.store.prepared import GRAPH, Prepared

MOST_EDGES, MOST_RASTER_SIDE, RIVER_WIDTHS = 6000, 400, (0.5, 1.0, 1.7, 2.6)
LEAST_NODES_FOR_CURVES = 200


@dataclass(frozen=True)
class Outline:
    """Points are (..., 2), as longitude and latitude."""

    gauges: np.ndarray
    dams: np.ndarray
    edge_nodes: np.ndarray  # the upper node of each flow edge that is drawn: of a large graph, the largest rivers
    edges: np.ndarray  # (edges, 2 ends, 2)
    widths: np.ndarray  # of the edges' lines, by drained area
    catchments: list[np.ndarray]  # rings around the land that each gauge is the first to drain

    @property
    def aspect(self) -> float:
        return float(1 / np.cos(np.radians(self.gauges[:, 1].mean())))


def outline(prepared: Prepared) -> Outline:
    graph = prepared.graph

    def points(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return np.column_stack([(lon - graph.lon[0] + 180) % 360 - 180 + graph.lon[0], lat])  # over the date line too

    centres, gauges = points(graph.lon, graph.lat), points(graph.gauges.lon, graph.gauges.lat)
    nodes, area_km2 = centres.copy(), graph.attributes["upstream_area_km2"]
    nodes[graph.gauges.node] = gauges
    upper = np.flatnonzero(graph.downstream >= 0)
    upper = upper[np.argsort(area_km2[upper])[-MOST_EDGES:]]
    widths = np.take(RIVER_WIDTHS, np.digitize(area_km2[upper] / area_km2.max(), (0.01, 0.05, 0.25)))
    edges = np.stack([nodes[upper], nodes[graph.downstream[upper]]], 1)
    return Outline(gauges, points(graph.dams.lon, graph.dams.lat), upper, edges, widths, _rings(prepared, centres))


def _rings(prepared: Prepared, centres: np.ndarray) -> list[np.ndarray]:
    """The nodes' centres are known both on the raster and in degrees, so a fit stands in for the projection."""
    with hdf5.read(prepared.folder / GRAPH) as file:
        stride = max(1, max(file["footprint"].shape) // MOST_RASTER_SIDE)
        node = np.pad(file["footprint"][::stride, ::stride], 1, constant_values=-1)
    row, column = np.nonzero(node >= 0)
    on_raster = pd.DataFrame({"x": column, "y": row}).groupby(node[row, column]).mean()

    def terms(places: np.ndarray) -> np.ndarray:
        x, y = places.T / MOST_RASTER_SIDE
        return np.column_stack([x**0, x, y, *[x * x, x * y, y * y] * (len(on_raster) >= LEAST_NODES_FOR_CURVES)])

    fit, _, rank, _ = np.linalg.lstsq(terms(on_raster.to_numpy()), centres[on_raster.index])
    if rank < len(fit):  # too few nodes, or all in a line
        return []
    owner = np.where(node < 0, -1, prepared.graph.nearest_gauge()[node])
    outlines = (contourpy.contour_generator(z=1.0 * (owner == gauge)).lines(0.5) for gauge in np.unique(owner)[1:])
    return [terms(np.asarray(ring)) @ fit for rings in outlines for ring in rings]
