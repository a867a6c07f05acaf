"""Forecasts with their quantiles: combining several, and the chance of passing a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from models import QUANTILES

_SCORES = ndtri(QUANTILES)
BISECTIONS = 24


@dataclass(frozen=True)
class Forecasts:
    """In m3/s."""

    point: np.ndarray  # (issue times, gauges, leads)
    quantiles: np.ndarray | None  # the same, and then QUANTILES

    def chance_above(self, flow: np.ndarray) -> np.ndarray:
        """Between the quantiles and beyond them, the flow is taken as linear in the normal score."""
        if self.quantiles is None:
            return (self.point > flow).astype(float)
        piece = (self.quantiles[..., 1:-1] <= flow[..., None]).sum(-1)
        low, high = (np.take_along_axis(self.quantiles, (piece + side)[..., None], -1)[..., 0] for side in (0, 1))
        position = np.where(high > low, (flow - low) / (high - low).clip(1e-30), np.where(flow < low, -np.inf, np.inf))
        return ndtr(-_SCORES[piece] - np.diff(_SCORES)[piece] * position)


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
    levels = []
    for level, low, high in zip(
        QUANTILES, np.moveaxis(np.min(bands, 0), -1, 0), np.moveaxis(np.max(bands, 0), -1, 0), strict=True
    ):
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            below = np.mean([member.chance_above(middle) for member in members], 0) > 1 - level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        levels.append((low + high) / 2)
    return Forecasts(points.mean(0), np.maximum.accumulate(np.stack(levels, -1), -1))
