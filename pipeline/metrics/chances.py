"""The whole distribution that a forecast's quantiles stand for, and its scores.

Between the quantiles and beyond them, the flow is taken as linear in the normal score.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

CRPS_LEVELS = (np.arange(20) + 0.5) / 20
CHANCE_EDGES = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1])  # of a reliability diagram's classes


def chance_above(quantiles: np.ndarray, levels: Sequence[float], flow: np.ndarray) -> np.ndarray:
    """`quantiles` are (..., levels), and `flow` broadcasts against the rest."""
    scores = ndtri(levels)
    piece = (quantiles[..., 1:-1] <= flow[..., None]).sum(-1)
    low, high = (np.take_along_axis(quantiles, (piece + side)[..., None], -1)[..., 0] for side in (0, 1))
    position = np.where(high > low, (flow - low) / (high - low).clip(1e-30), np.where(flow < low, -np.inf, np.inf))
    return ndtr(-scores[piece] - np.diff(scores)[piece] * position)


def crps(observed: np.ndarray, quantiles: np.ndarray, levels: Sequence[float]) -> float:
    """The mean continuous ranked probability score: twice the pinball loss over all levels (Laio and Tamea 2007)."""
    seen = ~np.isnan(observed)
    scores, wanted = ndtri(levels), ndtri(CRPS_LEVELS)
    piece = np.searchsorted(scores[1:-1], wanted)
    low, high = quantiles[seen][:, piece], quantiles[seen][:, piece + 1]
    flow = low + (high - low) * (wanted - scores[piece]) / np.diff(scores)[piece]
    miss = flow.clip(0) - observed[seen, None]
    return 2 * (miss.clip(0) - miss * CRPS_LEVELS).mean() if seen.any() else np.nan


def flood_chances(
    observed: np.ndarray, quantiles: np.ndarray, levels: Sequence[float], flood_m3s: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each observation, the forecast chance of a flood and whether there was one. With no threshold, nothing."""
    seen = ~np.isnan(observed + flood_m3s)
    return chance_above(quantiles[seen], levels, np.array(flood_m3s)), observed[seen] > flood_m3s


def brier(chance: np.ndarray, is_flood: np.ndarray) -> float:
    """The mean squared error of the chances (Brier 1950)."""
    return ((chance - is_flood) ** 2).mean() if len(chance) else np.nan


def reliability_sums(chance: np.ndarray, is_flood: np.ndarray) -> np.ndarray:
    """(3, classes of chance): the number of forecasts, the sum of their chances, and the number of floods."""
    classes = np.digitize(chance, CHANCE_EDGES[1:-1])
    return np.array([np.bincount(classes, weights, len(CHANCE_EDGES) - 1) for weights in (None, chance, is_flood)])
