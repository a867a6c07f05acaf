"""Where a grid's cells lie."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from affine import Affine
from pyproj import CRS


@dataclass(frozen=True)
class Axes:
    """Cell centres, in the units of the CRS."""

    x: np.ndarray
    y: np.ndarray
    crs: CRS

    @classmethod
    def of_raster(cls, shape: tuple[int, int], transform: Affine, crs: CRS) -> Self:
        rows, cols = (np.arange(size) + 0.5 for size in shape)
        return cls(transform.c + transform.a * cols, transform.f + transform.e * rows, crs)

    def cells_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The flat index of the cell under each point, or -1 off the grid."""
        if self.crs.is_geographic:
            west = _edges(self.x).min()
            x = (x - west) % 360 + west
        row, col = np.digitize(y, _edges(self.y)) - 1, np.digitize(x, _edges(self.x)) - 1
        return np.where(
            (row >= 0) & (row < len(self.y)) & (col >= 0) & (col < len(self.x)), row * len(self.x) + col, -1
        )

    def matches(self, other: Self) -> bool:
        pairs = ((self.x, other.x), (self.y, other.y))
        placed = all(a.shape == b.shape and np.abs(a - b).max() <= abs(b[1] - b[0]) / 100 for a, b in pairs)
        return placed and (self.crs is other.crs or self.crs == other.crs)


def _edges(centres: np.ndarray) -> np.ndarray:
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
