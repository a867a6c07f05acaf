"""Filling the small holes in a forcing. Large ones stay missing."""

import numpy as np
from scipy.spatial import KDTree

from pipeline.terrain.graph import BasinGraph


def fill_from_neighbours(values: np.ndarray, covered: np.ndarray, graph: BasinGraph, min_coverage: float) -> np.ndarray:
    """Settle nodes that have data on only part of their area. `covered` (steps, nodes) is that part.

    At a step with data on `min_coverage` of the basin, a node without any takes its nearest neighbour's value.
    At other steps, a node with data on less than half its area is missing. Returns where values were borrowed.
    """
    enough = covered @ graph.area_km2 >= (min_coverage - 1e-9) * graph.area_km2.sum()
    values[~enough[:, None] & (covered < 0.5)] = np.nan
    borrowed = enough[:, None] & (covered == 0)
    points = np.column_stack([graph.lon * np.cos(np.radians(graph.lat.mean())), graph.lat])
    steps_by_hole: dict[bytes, list[int]] = {}
    for step in np.flatnonzero(borrowed.any(1)):
        steps_by_hole.setdefault(borrowed[step].tobytes(), []).append(int(step))
    for steps in steps_by_hole.values():
        hole = borrowed[steps[0]]
        donors = np.flatnonzero(~hole)[KDTree(points[~hole]).query(points[hole])[1]]
        values[np.ix_(steps, hole)] = values[np.ix_(steps, donors)]
    return borrowed


def interpolate_short_gaps(values: np.ndarray, longest: int) -> np.ndarray:
    """Fill runs of at most `longest` missing steps in (steps, nodes) linearly. Returns where it did."""
    missing = np.isnan(values)
    if not missing.any() or missing.all():
        return np.zeros_like(missing)
    step = np.arange(len(values), dtype=np.int32)[:, None]
    before = np.maximum.accumulate(np.where(missing, -1, step))
    after = np.minimum.accumulate(np.where(missing, len(values), step)[::-1])[::-1]
    short = missing & (before >= 0) & (after < len(values)) & (after - before <= longest + 1)
    steps, nodes = np.nonzero(short)
    before, after = before[short], after[short]
    values[short] = values[before, nodes] + (values[after, nodes] - values[before, nodes]) * (steps - before) / (
        after - before
    )
    return short
