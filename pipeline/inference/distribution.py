"""Forecasts with their quantiles: combining several, and the chance of passing a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models import QUANTILES
from pipeline.metrics.chances import chance_above

BISECTIONS = 24


@dataclass(frozen=True)
class Forecasts:
    """In m3/s."""

    point: np.ndarray  # (issue times, gauges, leads)
    quantiles: np.ndarray | None  # the same, and then QUANTILES

    def chance_above(self, flow: np.ndarray) -> np.ndarray:
        if self.quantiles is None:
            return (self.point > flow).astype(float)
        return chance_above(self.quantiles, QUANTILES, flow)

    def row(self, index: int) -> "Forecasts":
        """One place of the first axis, which stays."""
        rows = slice(index, index + 1)
        return Forecasts(self.point[rows], None if self.quantiles is None else self.quantiles[rows])


def joined(parts: Sequence[Forecasts]) -> Forecasts:
    """One after the other in issue time."""
    bands = [part.quantiles for part in parts if part.quantiles is not None]
    return Forecasts(np.concatenate([part.point for part in parts]), np.concatenate(bands) if bands else None)


def mixture(members: Sequence[Forecasts]) -> Forecasts:
    """Equally likely members: the mean of their points, and the quantiles of their pooled distributions."""
    if len(members) == 1:
        return members[0]
    points = np.array([member.point for member in members])
    bands = [member.quantiles for member in members if member.quantiles is not None]
    if len(bands) < len(members):  # the members' spread alone is no estimate of the error
        return Forecasts(points.mean(0), None)
    return Forecasts(points.mean(0), pooled_quantiles(np.array(bands)))


def pooled_quantiles(bands: np.ndarray) -> np.ndarray:
    """From equally likely (members, ..., QUANTILES) to (..., QUANTILES)."""
    if len(bands) == 1:
        return bands[0]
    low, high = bands.min(0), bands.max(0)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        below = chance_above(bands[..., None, :], QUANTILES, middle).mean(0) > 1 - np.array(QUANTILES)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.maximum.accumulate((low + high) / 2, -1)
