"""How much of each node lies in each cell or zone of a source."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from affine import Affine
from pyproj import CRS
from scipy import sparse

from pipeline.sources.raster import Lattice
from pipeline.terrain.graph import Footprint

# Terrain cells are split until the basin has this many points, so coarse rasters are weighted finely too.
LEAST_POINTS = 1_500_000
BLOCK_POINTS = 100_000


@dataclass(frozen=True)
class Weights:
    shares: sparse.csr_array  # (nodes, columns); a row sums to the share of the node that the source covers
    columns: np.ndarray  # the source's own index of each column


def area_weights(footprint: Footprint, crs: CRS, column_at: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Weights:
    """Carry points spread over every node into `crs`, where `column_at` gives their column, or -1 for none."""
    lattice = Lattice(footprint.node.shape, Affine(*footprint.transform), CRS.from_wkt(footprint.crs_wkt))
    cells = np.flatnonzero(footprint.node >= 0)
    cell_km2 = lattice.cell_area_km2()
    # An even split puts no point on a cell's centre, where the edge of a shifted grid often runs.
    split = 1 if len(cells) >= LEAST_POINTS else 2 * min(32, math.ceil(math.sqrt(LEAST_POINTS / len(cells)) / 2))
    down, across = (np.mgrid[:split, :split].reshape(2, -1) + 0.5) / split
    pieces = []
    for block in np.array_split(cells, math.ceil(len(cells) * split**2 / BLOCK_POINTS)):
        rows, cols = np.unravel_index(block, lattice.shape)
        column = column_at(*lattice.position((rows[:, None] + down).ravel(), (cols[:, None] + across).ravel(), crs))
        node, area = (np.repeat(values.flat[block], split**2) for values in (footprint.node, cell_km2))
        pairs, pair = np.unique((column.astype(np.int64) + 1) << 31 | node, return_inverse=True)
        pieces.append((pairs & (2**31 - 1), (pairs >> 31) - 1, np.bincount(pair, area)))
    node, column, area = (np.concatenate(part) for part in zip(*pieces, strict=True))
    share, covered = area / np.bincount(node, area)[node], column >= 0
    columns, column = np.unique(column[covered], return_inverse=True)
    shape = (footprint.node.max() + 1, len(columns))
    return Weights(sparse.csr_array((share[covered], (node[covered], column)), shape), columns)
