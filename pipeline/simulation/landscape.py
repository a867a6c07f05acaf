"""A made-up basin: a leaf-shaped DEM, clipped at its divide, with gauges on its rivers."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.errors import InputError

_NEIGHBOURS = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]


@dataclass(frozen=True)
class Landscape:
    """Arrays of cells are over the flattened raster."""

    elevation_m: np.ndarray  # (rows, columns), NaN outside
    cell_km: float
    downstream: np.ndarray
    order: np.ndarray  # land cells, each after the one it drains to
    upstream_km2: np.ndarray
    to_outlet_km: np.ndarray


def make_landscape(area_km2: float, cell_km: float, rng: np.random.Generator) -> Landscape:
    """Start from a rough slope, then let rivers wear it down: slope falls with the area that drains over it."""
    half_width = np.sqrt(area_km2 / cell_km**2 / (1.8 * np.pi))
    rows, cols = np.mgrid[: int(3.6 * half_width) + 4, : int(2 * half_width) + 4]
    outlet = (len(rows) - 3, cols.shape[1] // 2)
    land = np.hypot((rows - outlet[0]) / 1.8 + half_width - 0.3, cols - outlet[1]) <= half_width
    roughness = np.exp(rng.normal(0, 0.4, land.shape)).ravel()
    height = np.hypot(rows - outlet[0], cols - outlet[1]) * 0.15
    downstream, order = _flood_from(outlet, land, height + _noise(land.shape, rng))
    for _ in range(6):
        area, length_km = _accumulate(downstream, order) * cell_km**2, _lengths(downstream, land.shape) * cell_km
        rise_m = 25 * area.clip(cell_km**2) ** -0.4 * length_km * roughness
        elevation = np.where(land, 200 + _from_outlet(rise_m, downstream, order).reshape(land.shape), np.nan)
        elevation = elevation.astype(np.float32)
        downstream, order = _steepest_descent(elevation), np.argsort(elevation, axis=None)[: land.sum()]
    to_outlet_km = _from_outlet(_lengths(downstream, land.shape) * cell_km, downstream, order)
    return Landscape(elevation, cell_km, downstream, order, _accumulate(downstream, order) * cell_km**2, to_outlet_km)


def place_gauges(landscape: Landscape, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The outlet and well-spread river cells; and which gauge each raster cell first drains to, or -1."""
    area = landscape.upstream_km2
    river = np.flatnonzero(area >= area.max() / (2 * count + 4))
    if len(river) < 4 * count:
        raise InputError(f"basin.simulation: {count} gauges do not fit on the rivers of so small a basin")
    points = np.column_stack(np.unravel_index(river, landscape.elevation_m.shape))
    chosen, apart = [int(area[river].argmax())], np.full(len(river), np.inf)
    while len(chosen) < count:
        apart = np.minimum(apart, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(int(np.argmax(apart * rng.uniform(0.7, 1, len(river)))))
    gauge = np.full(area.size, -1)
    gauge[river[chosen]] = np.arange(count)
    for cell in landscape.order:
        if gauge[cell] < 0:
            gauge[cell] = gauge[landscape.downstream[cell]]
    return river[chosen], gauge


def just_above(landscape: Landscape, cell: int) -> int:
    """The cell up to two steps up the main stream, short of any large confluence."""
    main_stream = landscape.upstream_km2 >= 0.9 * landscape.upstream_km2[cell]
    for _ in range(2):
        feeders = np.setdiff1d(np.flatnonzero((landscape.downstream == cell) & main_stream), cell)
        cell = int(next(iter(feeders), cell))
    return cell


def _noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    layers = [ndimage.gaussian_filter(rng.normal(size=shape), size) for size in (1, 3, 9)]
    return np.sum([layer / layer.std() for layer in layers], 0)


def _flood_from(outlet: tuple[int, int], land: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Grow a tree from the outlet, lowest ground first."""
    width, start = land.shape[1], outlet[0] * land.shape[1] + outlet[1]
    downstream, unseen = np.arange(land.size), land.ravel().copy()
    order, frontier = [], [(0.0, start)]
    unseen[start] = False
    while frontier:
        order.append(cell := heapq.heappop(frontier)[1])
        for neighbour in (cell + down * width + across for down, across in _NEIGHBOURS):
            if unseen[neighbour]:
                unseen[neighbour], downstream[neighbour] = False, cell
                heapq.heappush(frontier, (height.flat[neighbour], neighbour))
    return downstream, np.array(order)


def _steepest_descent(elevation: np.ndarray) -> np.ndarray:
    flat = elevation.ravel().astype(np.float64)
    shifts = np.array([0] + [down * elevation.shape[1] + across for down, across in _NEIGHBOURS])
    lengths = [1] + [np.hypot(*step) for step in _NEIGHBOURS]
    slopes = [
        np.nan_to_num((flat - np.roll(flat, -shift)) / length) for shift, length in zip(shifts, lengths, strict=True)
    ]
    return np.arange(flat.size) + shifts[np.argmax(slopes, 0)]


def _lengths(downstream: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    here, there = np.unravel_index(np.arange(len(downstream)), shape), np.unravel_index(downstream, shape)
    return np.hypot(here[0] - there[0], here[1] - there[1])


def _accumulate(downstream: np.ndarray, order: np.ndarray) -> np.ndarray:
    count = np.zeros(len(downstream))
    count[order] = 1
    for cell in order[:0:-1]:
        count[downstream[cell]] += count[cell]
    return count


def _from_outlet(steps: np.ndarray, downstream: np.ndarray, order: np.ndarray) -> np.ndarray:
    total = np.zeros(len(downstream))
    for cell in order[1:]:
        total[cell] = total[downstream[cell]] + steps[cell]
    return total
