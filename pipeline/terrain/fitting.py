"""Flow directions drawn anew from the gauge table, for a DEM too coarse to show its valleys.

A channel is carved along each stated link. Every gauge's own land then grows from its channels until it has its
stated area, and drains to them along its valleys. Cells are indices into the flattened raster.
"""

import heapq
import math

import numpy as np
import pyflwdir
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from pipeline.errors import InputError
from pipeline.sources.gauges import GaugeTable
from pipeline.sources.raster import Raster
from pipeline.terrain import elevation, routing, snapping
from pipeline.terrain.routing import Drainage

COARSE_KM = 1.5  # cells from this size on; a finer DEM is worth keeping, and is only mended
CELLS_PER_NODE = 4  # along a side: room for gauges that share a cell of the DEM, or drain less than one
REACH = 4  # how far from its gauge a catchment may stretch, over the square root of its area
# A channel keeps low in a window of this many cells, and to the DEM's own rivers of about its size.
VALLEY_CELLS, OFF_RIVER_COST = 13, 3
# The cost of a step, beside 1 for its length: off the DEM's own flow paths, and per typical step downhill.
ASTRAY_COST, DOWNHILL_COST = 10, 30
ROUNDS, CLOSE_MISS = 12, 0.03
BARRED = 1000


def working_raster(raster: Raster, table: GaugeTable, cell_km: float) -> Raster:
    """The part of the DEM that the catchments can reach, at the fit's resolution."""
    reach_km = REACH * np.sqrt(_own_km2(table).clip(0)) + 4 * cell_km
    rows, cols = (
        slice(max(0, int(min(place - reach_km / km))), int(max(place + reach_km / km)) + 1)
        for place, km in zip(
            snapping.positions(table, raster.lattice), raster.lattice.central_spacing_km(), strict=True
        )
    )
    return elevation.resampled(elevation.cropped(raster, rows, cols), cell_km / CELLS_PER_NODE)


def fit(
    natural: Drainage, surface_m: np.ndarray, table: GaugeTable, around: list[snapping.Surroundings]
) -> tuple[Drainage, np.ndarray]:
    """The fitted drainage, and each gauge's cell."""
    cells = _place(natural, table, around)
    owner, downstream = _carve(natural, surface_m, table, cells)
    owner = _catchments(natural, surface_m, table, owner)
    codes = _directions(surface_m, owner, downstream)
    return routing.drainage_of(codes, natural.lattice, natural.elevation_m), cells


def stated_links(table: GaugeTable) -> np.ndarray:
    """The index of the gauge below each gauge, or -1."""
    number = {gauge.id: index for index, gauge in enumerate(table.gauges)}
    return np.array([number.get(gauge.downstream_id or "", -1) for gauge in table.gauges])


def _own_km2(table: GaugeTable) -> np.ndarray:
    """The area that drains to each gauge past no other."""
    below, stated = stated_links(table), np.array([gauge.area_km2 for gauge in table.gauges])
    return stated - np.bincount(below[below >= 0], stated[below >= 0], len(stated))


def _place(natural: Drainage, table: GaugeTable, around: list[snapping.Surroundings]) -> np.ndarray:
    """Each gauge's own cell: near it, and on a river of about its size if the DEM has one."""
    cells = np.full(len(around), -1)
    spacing = natural.lattice.central_spacing_km()
    places = KDTree(np.column_stack(snapping.positions(table, natural.lattice)) * spacing)
    for index in np.argsort([-gauge.area_km2 for gauge in table.gauges], kind="stable"):
        near = around[index]
        flat = np.ravel_multi_index((near.rows, near.cols), natural.lattice.shape)
        miss = np.abs(np.log(natural.upstream_km2.flat[flat] / table.gauges[index].area_km2))
        # No gauge moves nearer to another's place than to its own, or neighbours could swap rivers.
        nearest_km = places.query((np.column_stack([near.rows, near.cols]) + 0.5) * spacing)[0]
        cost = miss + near.distance_km / near.radius_km + BARRED * (near.distance_km - nearest_km)
        best = np.where(np.isin(flat, cells), np.inf, cost).argmin()
        cells[index] = flat[best]
    return cells


def _carve(
    natural: Drainage, surface_m: np.ndarray, table: GaugeTable, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each channel cell, the first gauge that it drains to and its next cell; -1 elsewhere."""
    above_valley = surface_m - ndimage.minimum_filter(np.nan_to_num(surface_m, nan=np.inf), VALLEY_CELLS)
    cost = np.nan_to_num(1 + (2 * above_valley / (np.nanmean(above_valley) or 1)) ** 2, nan=-1).ravel()
    owner, downstream, below = np.full(cost.size, -1), np.full(cost.size, -1), stated_links(table)
    owner[cells], downstream[cells] = np.arange(len(cells)), cells
    for gauge in sorted(np.flatnonzero(below >= 0), key=lambda gauge: -table.gauges[gauge].area_km2):
        # A channel may join those of the gauge below, and touch no other; a negative cost bars the way.
        passable = np.where(owner == -1, cost, np.where(owner == below[gauge], 1, -1))
        passable[(passable > 0) & (natural.upstream_km2.ravel() < table.gauges[gauge].area_km2 / 2)] *= OFF_RIVER_COST
        passable[cells[gauge]] = 1
        start, end = (np.unravel_index(cells[index], surface_m.shape) for index in (gauge, below[gauge]))
        search = MCP_Geometric(passable.reshape(surface_m.shape))
        if not np.isfinite(search.find_costs([start], [end])[0][end]):
            raise InputError(
                f"{table.path}: no channel can run from gauge {table.gauges[gauge].id} to its downstream_id "
                f"{table.gauges[gauge].downstream_id}: nodata or other gauges' rivers lie between; check the link"
            )
        path = np.ravel_multi_index(tuple(np.transpose(search.traceback(end))), surface_m.shape)
        path = path[: np.argmax(owner[path] == below[gauge]) + 1]
        owner[path[1:]], downstream[path[:-1]] = below[gauge], path[1:]
    return owner, downstream


def _catchments(natural: Drainage, surface_m: np.ndarray, table: GaugeTable, channels: np.ndarray) -> np.ndarray:
    """Each cell's gauge, or -1. A gauge that its neighbours box in grows faster in the next round."""
    wanted, stated = _own_km2(table), np.array([gauge.area_km2 for gauge in table.gauges])
    steps, area = _step_costs(natural, surface_m), natural.cell_km2.ravel()
    pace, best, least = np.ones(len(wanted)), channels, np.inf
    for _ in range(ROUNDS):
        owner = _grow(steps, surface_m.shape[1], area, channels, wanted, pace)
        short = (wanted - np.bincount(owner[owner >= 0], area[owner >= 0])).clip(0)
        if (short / stated).sum() < least:
            best, least = owner, (short / stated).sum()
        boxed_in = short > np.maximum(CLOSE_MISS * wanted, area.max())
        if not boxed_in.any():
            break
        pace[boxed_in] *= 2
    return best


def _step_costs(natural: Drainage, surface_m: np.ndarray) -> np.ndarray:
    """(cells, 8): the cost of growing from a cell to each neighbour; NaN off the land."""
    padded, (height, width) = np.pad(surface_m, 1, constant_values=np.nan), surface_m.shape
    cell, costs = np.arange(surface_m.size), []
    typical_m = np.nanmean(np.abs(np.diff(padded, axis=0))) + np.nanmean(np.abs(np.diff(padded, axis=1))) or 1
    for down, across in routing.NEIGHBOURS:
        drop = (surface_m - padded[1 + down : height + 1 + down, 1 + across : width + 1 + across]).ravel()
        astray = natural.flow.idxs_ds.take(cell + down * width + across, mode="clip") != cell
        length = math.hypot(down, across)
        costs.append(length + astray * (ASTRAY_COST * length + DOWNHILL_COST * drop.clip(0) / typical_m))
    return np.column_stack(costs)


def _grow(
    steps: np.ndarray, width: int, area_km2: np.ndarray, channels: np.ndarray, wanted_km2: np.ndarray, pace: np.ndarray
) -> np.ndarray:
    """Dijkstra's search from all channels at once, in which a gauge stops when it has its area."""
    shifts = [down * width + across for down, across in routing.NEIGHBOURS]
    seeds, owner, paces = np.flatnonzero(channels >= 0), channels.tolist(), pace.tolist()
    lacking = (wanted_km2 - np.bincount(channels[seeds], area_km2[seeds])).tolist()
    frontier: list[tuple[float, int, int]] = []

    def spread(cost: float, cell: int, gauge: int) -> None:
        for shift, step in zip(shifts, steps[cell].tolist(), strict=True):
            if not math.isnan(step) and owner[cell + shift] < 0:
                heapq.heappush(frontier, (cost + step / paces[gauge], cell + shift, gauge))

    for cell in seeds.tolist():
        spread(0, cell, owner[cell])
    while frontier:
        cost, cell, gauge = heapq.heappop(frontier)
        if owner[cell] < 0 and lacking[gauge] > area_km2[cell] / 2:
            owner[cell] = gauge
            lacking[gauge] -= area_km2[cell]
            spread(cost, cell, gauge)
    return np.array(owner)


def _directions(surface_m: np.ndarray, owner: np.ndarray, downstream: np.ndarray) -> np.ndarray:
    """D8 codes: along the channels, and to them by flooding each gauge's own land from them."""
    owner, index = owner.reshape(surface_m.shape), np.arange(surface_m.size).reshape(surface_m.shape)
    for gauge, box in enumerate(ndimage.find_objects(owner + 1)):
        own, cells = owner[box] == gauge, index[box]
        channel = own & (downstream[cells] >= 0)
        land = np.where(own, surface_m[box], np.nan)
        codes = pyflwdir.dem.fill_depressions(land, idxs_pit=np.flatnonzero(channel), nodata=np.nan)[1]
        downstream[cells[own & ~channel]] = cells.flat[pyflwdir.core_d8.from_array(codes)[0][(own & ~channel).ravel()]]
    return pyflwdir.core_d8.to_array(downstream, surface_m.shape, -1)
