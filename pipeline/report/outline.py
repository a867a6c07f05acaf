"""What a map of the basin is drawn from, or a diagram where positions are missing. Needs no GIS library."""

from dataclasses import dataclass

import contourpy
import numpy as np
import pandas as pd

from pipeline.store.graph import read_footprint
from pipeline.store.layout import GRAPH
from pipeline.store.prepared import Prepared
from pipeline.terrain.diagram import in_degrees, node_places
from pipeline.terrain.graph import BasinGraph, Footprint

MOST_EDGES = 6000
MOST_RASTER_SIDE = 400
RIVER_WIDTHS = (0.5, 1.0, 1.7, 2.6)
LEAST_NODES_FOR_CURVES = 200


@dataclass(frozen=True)
class Outline:
    """Points are (..., 2), as longitude and latitude, or in a diagram as x and y with no unit."""

    gauges: np.ndarray
    dams: np.ndarray
    edge_nodes: np.ndarray  # the upper node of each flow edge that is drawn: of a large graph, the largest rivers
    edges: np.ndarray  # (edges, 2 ends, 2)
    widths: np.ndarray  # of the edges' lines, by drained area
    catchments: list[np.ndarray]  # rings around the land that each gauge is the first to drain; none without terrain
    is_diagram: bool  # as some gauge has no position
    has_terrain: bool

    @property
    def legend(self) -> str:
        if self.has_terrain:
            return "Rivers are the model's flow edges, and thin lines part the gauges' catchments."
        sentences = ["This is a diagram, as positions are missing."] if self.is_diagram else []
        if not len(self.edges):
            sentences.append("Each mark is a catchment of its own.")
        elif self.is_diagram:
            sentences.append("Water flows down the page, from each gauge to the next.")
        else:
            sentences.append("A straight line joins each gauge to the next one downstream.")
        return " ".join(sentences)

    @property
    def aspect(self) -> float:
        """Of a map: the length of a degree of latitude over that of a degree of longitude."""
        return float(1 / np.cos(np.radians(self.gauges[:, 1].mean())))


def outline(prepared: Prepared) -> Outline:
    graph = prepared.graph
    footprint = read_footprint(prepared.folder / GRAPH)
    centres = node_places(graph)
    nodes = centres.copy()
    if footprint:
        nodes[graph.gauges.node] = in_degrees(graph, graph.gauges.lon, graph.gauges.lat)
    area_km2 = graph.attributes["upstream_area_km2"]
    upper = np.flatnonzero(graph.downstream >= 0)
    upper = upper[np.argsort(area_km2[upper])[-MOST_EDGES:]]
    return Outline(
        gauges=nodes[graph.gauges.node],
        dams=in_degrees(graph, graph.dams.lon, graph.dams.lat),
        edge_nodes=upper,
        edges=np.stack([nodes[upper], nodes[graph.downstream[upper]]], 1),
        widths=np.take(RIVER_WIDTHS, np.digitize(area_km2[upper] / area_km2.max(), (0.01, 0.05, 0.25))),
        catchments=_rings(graph, footprint, centres) if footprint else [],
        is_diagram=not graph.has_positions,
        has_terrain=footprint is not None,
    )


def _rings(graph: BasinGraph, footprint: Footprint, centres: np.ndarray) -> list[np.ndarray]:
    """The nodes' centres are known both on the raster and in degrees, so a fit stands in for the projection."""
    stride = max(1, max(footprint.node.shape) // MOST_RASTER_SIDE)
    node = np.pad(footprint.node[::stride, ::stride], 1, constant_values=-1)
    row, column = np.nonzero(node >= 0)
    on_raster = pd.DataFrame({"x": column, "y": row}).groupby(node[row, column]).mean()

    def terms(places: np.ndarray) -> np.ndarray:
        x, y = places.T / MOST_RASTER_SIDE
        curves = [x * x, x * y, y * y] if len(on_raster) >= LEAST_NODES_FOR_CURVES else []
        return np.column_stack([np.ones_like(x), x, y, *curves])

    fit, _, rank, _ = np.linalg.lstsq(terms(on_raster.to_numpy()), centres[on_raster.index])
    if rank < len(fit):  # too few nodes, or all in a line
        return []
    owner = np.where(node < 0, -1, graph.nearest_gauge()[node])
    outlines = (contourpy.contour_generator(z=1.0 * (owner == gauge)).lines(0.5) for gauge in np.unique(owner)[1:])
    return [terms(np.asarray(ring)) @ fit for rings in outlines for ring in rings]
