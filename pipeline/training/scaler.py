"""Scaling inputs and targets. Fitted on the training period alone."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

# Forecasts stop at 20 times the largest training flow: the exponential turns a small error into an absurd flood.
MOST_LOG_EXCESS = 3.0
LEAST_VARIATION = 0.1
# A gauge that was dry in training may flow later. Its scale is at least this share of the basin's usual, per area.
LEAST_SHARE, LEAST_M3S_PER_KM2 = 0.05, 1e-5
SKEWED = ("rain", "runoff", "surface_runoff", "percolation")


@dataclass(frozen=True)
class Scale:
    """Applies along the last axis."""

    low: np.ndarray
    span: np.ndarray
    log: bool

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray, log: bool) -> Self:
        low, high = (np.log1p(np.maximum(bound, 0)) if log else bound for bound in np.array([low, high], np.float64))
        return cls(np.asarray(low), np.where(high - low > 1e-6, high - low, 1), log)

    def centred(self) -> Self:
        return replace(self, low=np.asarray(self.low + self.span / 2), span=np.asarray(self.span / 2))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (((np.log1p(np.maximum(values, 0)) if self.log else values) - self.low) / self.span).astype(np.float32)

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        values = scaled * self.span + self.low
        return np.expm1(values.clip(0, self.low + self.span + MOST_LOG_EXCESS)) if self.log else values

    def state(self) -> dict[str, Any]:
        return {"low": torch.tensor(self.low), "span": torch.tensor(self.span), "log": self.log}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["low"].numpy(), state["span"].numpy(), state["log"])


@dataclass(frozen=True)
class Scaler:
    forcing: dict[str, Scale]  # the model's channels, in order
    discharge: Scale  # per gauge
    mean_discharge: np.ndarray  # m3/s; stands in before a gauge's first observation
    climate: dict[str, np.ndarray] = field(default_factory=dict)  # for a model that reads the weather ahead

    @classmethod
    def fit(cls, summaries: dict[str, np.ndarray], discharge: np.ndarray, area_km2: np.ndarray, scaling: str) -> Self:
        """From the training steps' forcing summaries and discharge (steps, gauges)."""

        def between(low: np.ndarray, high: np.ndarray, skewed: bool) -> Scale:
            return Scale.between(low, high, skewed) if scaling == "log" else Scale.between(low, high, False).centred()

        forcing = {
            name: _standard(summary, name in SKEWED)
            if scaling == "standard"
            else between(np.nanmin(summary["low"]), np.nanmax(summary["high"]), name in SKEWED)
            for name, summary in summaries.items()
        }
        known = ~np.isnan(discharge).all(0)
        statistics = np.empty((4, len(area_km2)))
        statistics[:, known] = [
            f(discharge[:, known].astype(np.float64), 0) for f in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)
        ]
        # A gauge with no record takes the others' flow per unit area.
        statistics[:, ~known] = np.median(statistics[:, known] / area_km2[known], 1)[:, None] * area_km2[~known]
        low, high, mean, spread = statistics

        def floored(span: np.ndarray) -> np.ndarray:
            return np.maximum(span, area_km2 * max(LEAST_SHARE * np.median(span / area_km2), LEAST_M3S_PER_KM2))

        if scaling == "standard":
            return cls(forcing, Scale(mean, floored(np.maximum(spread, LEAST_VARIATION * mean)), False), mean)
        return cls(forcing, between(low, low + floored(high - low), True), mean)

    def state(self) -> dict[str, Any]:
        return {
            "forcing": {name: scale.state() for name, scale in self.forcing.items()},
            "discharge": self.discharge.state(),
            "mean_discharge": torch.tensor(self.mean_discharge),
            "climate": {name: torch.tensor(table) for name, table in self.climate.items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        forcing = {name: Scale.from_state(scale) for name, scale in state["forcing"].items()}
        climate = {name: table.numpy() for name, table in state.get("climate", {}).items()}
        return cls(forcing, Scale.from_state(state["discharge"]), state["mean_discharge"].numpy(), climate)


def _standard(summary: np.ndarray, skewed: bool) -> Scale:
    """From the middle of each step's range over the nodes, which needs no shard. What is mostly zero stays zero."""
    middle = (summary["low"].astype(np.float64) + summary["high"]) / 2
    if skewed:  # the floor is for a channel that is all but empty in training
        return Scale(np.zeros(()), np.asarray(max(np.nanstd(middle), 0.05)), False)
    return Scale(np.asarray(np.nanmean(middle)), np.asarray(max(np.nanstd(middle), 1e-3)), False)
