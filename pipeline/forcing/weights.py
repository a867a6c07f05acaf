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
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Weights:
    shares: sparse.csr_array  # (nodes, columns); a row sums to the share of the node that the source covers
    columns: np.ndarray  # the source's own index of each column


def area_weights(footprint: Footprint, crs: CRS, column_at: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Weights:
    """Carry points spread over every node into `crs`, where `column_at` gives their column, or -1 for none."""
    lattice = Lattice(footprint.node.shape, Affine(*footprint.transform), CRS.from_wkt(footprint.crs_wkt))
    cells = np.flatnonzero(footprint.node >= 0)
    cell_km2 = lattice.cell_area_km2()
    # A golden-ratio pattern: no two points of a cell share a row or a column, so a straight edge cuts it finely.
    count = min(4096, math.ceil(LEAST_POINTS / len(cells)))
    count += count % 2 if count > 1 else 0  # an even count puts no point on the centre, where shifted grids have edges
    down, across = (np.array([np.arange(count), np.argsort(np.arange(count) * GOLDEN_RATIO % 1)]) + 0.5) / count
    pieces = []
    for block in np.array_split(cells, math.ceil(len(cells) * count / BLOCK_POINTS)):
        rows, cols = np.unravel_index(block, lattice.shape)
        column = column_at(*lattice.position((rows[:, None] + down).ravel(), (cols[:, None] + across).ravel(), crs))
        node, area = (np.repeat(values.flat[block], count) for values in (footprint.node, cell_km2))
        pairs, pair = np.unique((column.astype(np.int64) + 1) << 31 | node, return_inverse=True)
        pieces.append((pairs & (2**31 - 1), (pairs >> 31) - 1, np.bincount(pair, area)))
    node, column, area = (np.concatenate(part) for part in zip(*pieces, strict=True))
    share, covered = area / np.bincount(node, area)[node], column >= 0
    columns, column = np.unique(column[covered], return_inverse=True)
    shape = (footprint.node.max() + 1, len(columns))
    return Weights(sparse.csr_array((share[covered], (node[covered], column)), shape), columns)
