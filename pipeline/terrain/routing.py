"""Step 1: flow directions at the raster's own resolution."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numba
import numpy as np
import pyflwdir
from affine import Affine
from pysheds import _sgrid
from pysheds.grid import Grid
from pysheds.view import Raster as ShedRaster
from pysheds.view import ViewFinder
from scipy import ndimage

from pipeline.errors import InputError
from pipeline.sources.raster import Lattice, Raster

D8_NODATA = 247
EIGHT_NEIGHBOURS = np.ones((3, 3), bool)
NEIGHBOURS = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]
COAST_M = 2
# On a divide, most of the rim stands above the land beside it (half does on a random cut), and walling it in
# floods little: the mean added depth is given here over the standard deviation of the elevations.
LEAST_RIDGE_SHARE, MOST_FLOODING = 0.55, 0.005

Neighbourhood = tuple[np.ndarray, np.ndarray]  # rows and columns

# numba cannot compile pysheds' fill once it finds this generator in its cache. Two first runs at once, or one that is
# interrupted, would leave it there, and every later fill would fail with a KeyError.
_sgrid.count = numba.njit(_sgrid.count.py_func)


@dataclass(frozen=True)
class Drainage:
    flow: pyflwdir.FlwdirRaster
    upstream_km2: np.ndarray  # 0 off the land
    cell_km2: np.ndarray
    lattice: Lattice
    elevation_m: np.ndarray | None


def from_dem(
    raster: Raster, burn_m: np.ndarray | float, edge: str, outlet_gauges: list[Neighbourhood]
) -> Iterator[np.ndarray]:
    """The D8 codes of each way in which a DEM without voids may drain, the likeliest first.

    Nodata around the land is either the cut along a divide, which water must not cross, or the sea or an
    arbitrary border, which it must.
    """
    elevation = raster.values
    land = np.pad(~np.isnan(elevation), 2)
    rim = land & ~ndimage.binary_erosion(land, EIGHT_NEIGHBOURS)
    padded = np.pad(elevation, 2, constant_values=np.nan)
    low, high = np.nanmin(elevation) - 1000, np.nanmax(elevation) + 1000

    def filled(outside: np.ndarray | float) -> np.ndarray:
        return _fill(np.where(land, np.pad(elevation - burn_m, 2), outside))

    surfaces = []
    if edge != "outlet":
        surfaces.append(filled(low))
    if edge == "outlet" or (edge == "auto" and np.isnan(elevation).any()):
        surfaces.append(filled(np.where(_wall(land, _exits(padded, rim, outlet_gauges)), high, low)))
    if len(surfaces) == 2 and _is_divide(padded, rim, (surfaces[1] - surfaces[0])[land].mean()):
        surfaces.reverse()
    del padded
    while surfaces:
        yield _directions(surfaces.pop(0), land, rim, raster)


def _is_divide(elevation: np.ndarray, rim: np.ndarray, flooding_m: float) -> bool:
    land = ~np.isnan(elevation)
    total, share = (ndimage.uniform_filter(values, 7)[rim] for values in (np.nan_to_num(elevation), land.astype(float)))
    ridge_share = np.mean(elevation[rim] > total / share)
    return bool(ridge_share >= LEAST_RIDGE_SHARE and flooding_m <= MOST_FLOODING * np.nanstd(elevation))


def _exits(elevation: np.ndarray, rim: np.ndarray, outlet_gauges: list[Neighbourhood]) -> np.ndarray:
    """The coast, each piece of land's lowest rim cell, and the rim just below a gauge."""
    exits = rim & (np.abs(elevation) <= COAST_M)
    pieces, count = ndimage.label(~np.isnan(elevation), EIGHT_NEIGHBOURS)
    lowest = ndimage.minimum_position(elevation[rim], pieces[rim], np.arange(1, count + 1))
    exits.flat[np.flatnonzero(rim)[np.ravel(lowest)]] = True
    for rows, cols in outlet_gauges:
        heights, on_rim = elevation[rows + 2, cols + 2], rim[rows + 2, cols + 2]
        if on_rim.any() and heights[on_rim].min() <= np.nanquantile(heights, 0.05):
            cell = np.where(on_rim, heights, np.inf).argmin()
            exits[rows[cell] + 2, cols[cell] + 2] = True
    return exits


def _wall(land: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """The ring of cells around the land, with a way out from each exit to the raster's border."""
    wall = ndimage.binary_dilation(land, EIGHT_NEIGHBOURS) & ~land
    # Nodata that the land encloses has no way to the border, however much of the wall is cut.
    waters, _ = ndimage.label(~land, EIGHT_NEIGHBOURS)
    sea = waters == waters[0, 0]
    gates = exits
    # An exit in a narrow inlet needs a longer cut. Each round adds a cell, and no inlet is longer than the wall.
    for _round in range(wall.sum()):
        gates = ndimage.binary_dilation(gates, EIGHT_NEIGHBOURS) & sea
        wall &= ~gates
        waters, _ = ndimage.label(sea & ~wall, EIGHT_NEIGHBOURS)
        gates &= waters != waters[0, 0]
        if not gates.any():
            break
    return wall


def _as_shed(surface: np.ndarray, spacing: tuple[float, float] = (1, 1)) -> tuple[Grid, ShedRaster]:
    view = ViewFinder(Affine.scale(spacing[1], -spacing[0]), surface.shape, nodata=np.float64(np.nan))
    return Grid(view), ShedRaster(surface, view)


def _fill(surface: np.ndarray) -> np.ndarray:
    grid, dem = _as_shed(surface)
    return np.asarray(grid.fill_depressions(dem))


def _directions(surface: np.ndarray, land: np.ndarray, rim: np.ndarray, raster: Raster) -> np.ndarray:
    # Tilting a flat can dam a neighbour that is barely higher, so check and repeat.
    for _ in range(4):
        grid, dem = _as_shed(surface)
        surface = np.asarray(grid.resolve_flats(dem, eps=1e-9, max_iter=20_000))
        # Slopes are compared on the ground, where a geographic cell is not square.
        grid, dem = _as_shed(np.where(land, surface, np.nan), raster.lattice.central_spacing_km())
        codes = np.asarray(grid.flowdir(dem))
        if not (stuck := land & ~rim & (codes <= 0)).any():
            return np.where(land, codes.clip(0), D8_NODATA).astype(np.uint8)[2:-2, 2:-2].copy()
        surface = _fill(surface)
    raise InputError(
        f"{raster.path}: {stuck.sum()} cells do not drain after filling; give flow directions as terrain.d8"
    )


def drainage_of(codes: np.ndarray, lattice: Lattice, elevation_m: np.ndarray | None) -> Drainage:
    flow = pyflwdir.from_array(codes, "d8")
    cell_km2 = np.where(codes == D8_NODATA, 0, lattice.cell_area_km2())
    return Drainage(flow, flow.accuflux(cell_km2), cell_km2, lattice, elevation_m)


def relinked(drainage: Drainage, downstream: np.ndarray) -> Drainage:
    """With another next cell for each cell, which need not be its neighbour. Cells are flat indices."""
    flow = pyflwdir.FlwdirRaster(downstream, drainage.lattice.shape, "nextxy")
    return replace(drainage, flow=flow, upstream_km2=flow.accuflux(drainage.cell_km2))


def subdivided(drainage: Drainage, cells: np.ndarray, parts: int) -> tuple[Drainage, np.ndarray]:
    """With each cell cut into an odd number of `parts` along a side, and where the centres of `cells` then are.

    The parts drain to the centre, and that to the next cell's, so a centre has the catchment that its cell had.
    """
    lattice = drainage.lattice
    whole = lattice.transform
    shape = (lattice.shape[0] * parts, lattice.shape[1] * parts)

    def centres(whole_cells: np.ndarray) -> np.ndarray:
        rows, cols = np.unravel_index(whole_cells, lattice.shape)
        return np.ravel_multi_index((rows * parts + parts // 2, cols * parts + parts // 2), shape)

    def spread(values: np.ndarray) -> np.ndarray:
        return values.repeat(parts, 0).repeat(parts, 1)

    rows, cols = np.indices(shape, np.int32)
    inwards = (rows + np.sign(parts // 2 - rows % parts)) * shape[1] + cols + np.sign(parts // 2 - cols % parts)
    cell_km2 = spread(drainage.cell_km2) / parts**2
    downstream = np.where(cell_km2 > 0, inwards, -1).ravel()
    land = np.flatnonzero(drainage.cell_km2)
    downstream[centres(land)] = centres(drainage.flow.idxs_ds[land])
    finer = replace(
        drainage,
        cell_km2=cell_km2,
        lattice=Lattice(shape, Affine(whole.a / parts, 0, whole.c, 0, whole.e / parts, whole.f), lattice.crs),
        elevation_m=None if drainage.elevation_m is None else spread(drainage.elevation_m),
    )
    return relinked(finer, downstream), centres(cells)
