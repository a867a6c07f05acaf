"""Scaling inputs and targets. Fitted on the training period alone."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch

from pipeline.conf.clock import season_steps
from pipeline.conf.settings import Settings
from pipeline.data.climate import fit_climate
from pipeline.store.prepared import Prepared
from pipeline.terrain.graph import BasinGraph

Scaling = Literal["log", "linear", "standard"]

# Forecasts stop at 20 times the largest training flow: the exponential turns a small error into an absurd flood.
MOST_LOG_EXCESS = 3.0
# A gauge's standard deviation counts as at least this share of its mean.
LEAST_VARIATION = 0.1
# A gauge that was dry in training may flow later. Its scale is at least this share of the basin's usual, per area.
LEAST_SHARE = 0.05
LEAST_M3S_PER_KM2 = 1e-5
# Channels that are mostly zero, with rare large values.
SKEWED = ("rain", "runoff", "surface_runoff", "percolation")
# A channel's mean is taken from runs of steps, spread over the training period, with about so many values in all.
MEAN_FROM_VALUES = 2**21
MEAN_RUN_STEPS = 64
MEAN_LEAST_RUNS = 8


@dataclass(frozen=True)
class Scale:
    """scaled = (value - low) / span, or with `log` (log1p(value) - low) / span. It applies along the last axis."""

    low: np.ndarray
    span: np.ndarray
    log: bool = False

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray, log: bool) -> Self:
        """Maps `low` to 0 and `high` to 1."""
        bounds = np.array([low, high], np.float64)
        low, high = np.log1p(bounds.clip(0)) if log else bounds
        return cls(np.asarray(low), np.where(high - low > 1e-6, high - low, 1), log)

    def centred(self) -> Self:
        """Onto -1 to 1, in place of 0 to 1."""
        return replace(self, low=np.asarray(self.low + self.span / 2), span=np.asarray(self.span / 2))

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.log:
            values = np.log1p(np.maximum(values, 0))
        return ((values - self.low) / self.span).astype(np.float32)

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
    attributes: dict[str, Scale]
    mean_discharge: np.ndarray  # m3/s; stands in before a gauge's first observation
    has_record: np.ndarray  # (gauges,)
    mean_forcing: dict[str, np.ndarray]  # by node; stands in where a channel is missing
    climate: dict[str, np.ndarray]  # stands in where a live forecast has no weather ahead

    def state(self) -> dict[str, Any]:
        return {
            "forcing": {name: scale.state() for name, scale in self.forcing.items()},
            "discharge": self.discharge.state(),
            "attributes": {name: scale.state() for name, scale in self.attributes.items()},
            "mean_discharge": torch.tensor(self.mean_discharge),
            "has_record": torch.tensor(self.has_record),
            "mean_forcing": {name: torch.tensor(mean) for name, mean in self.mean_forcing.items()},
            "climate": {name: torch.tensor(table) for name, table in self.climate.items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            forcing={name: Scale.from_state(scale) for name, scale in state["forcing"].items()},
            discharge=Scale.from_state(state["discharge"]),
            attributes={name: Scale.from_state(scale) for name, scale in state["attributes"].items()},
            mean_discharge=state["mean_discharge"].numpy(),
            has_record=state["has_record"].numpy(),
            mean_forcing={name: mean.numpy() for name, mean in state["mean_forcing"].items()},
            climate={name: table.numpy() for name, table in state["climate"].items()},
        )


def fit_scaler(settings: Settings, prepared: Prepared, discharge: np.ndarray) -> Scaler:
    """`discharge` (steps, gauges) is what the run may see of the training period's season."""
    basin, scaling = settings.basin, settings.train.scaling
    steps = season_steps(basin, "train")
    summaries = {name: summary[steps - prepared.steps.start] for name, summary in prepared.index.summaries.items()}
    forcing = {
        name: _channel_scale(summaries[name], scaling, name in SKEWED, name in basin.inflows)
        for name in settings.channel_names
    }
    discharge_scale, mean_discharge = fit_discharge_scale(discharge, prepared.graph.gauges.area_km2, scaling)
    return Scaler(
        forcing=forcing,
        discharge=discharge_scale,
        attributes=_attribute_scales(prepared.graph),
        mean_discharge=mean_discharge,
        has_record=~np.isnan(discharge).all(0),
        mean_forcing={name: _node_means(prepared, name, steps[summaries[name]["complete"]]) for name in forcing},
        climate={
            name: fit_climate(summaries[name], steps, basin.step_s)
            for name in basin.forcing
            if name != "rain" and summaries[name]["complete"].any()
        },
    )


def fit_discharge_scale(discharge: np.ndarray, area_km2: np.ndarray, scaling: Scaling) -> tuple[Scale, np.ndarray]:
    """Each gauge's scale, and its mean flow."""
    has_record = ~np.isnan(discharge).all(0)
    statistics = np.empty((4, len(area_km2)))
    for gauge in np.flatnonzero(has_record):
        flow = discharge[:, gauge].astype(np.float64)
        statistics[:, gauge] = np.nanmin(flow), np.nanmax(flow), np.nanmean(flow), np.nanstd(flow)
    # A gauge with no record takes the others' flow per unit area.
    per_km2 = np.median(statistics[:, has_record] / area_km2[has_record], 1)
    statistics[:, ~has_record] = per_km2[:, None] * area_km2[~has_record]
    low, high, mean, spread = statistics

    def floored(span: np.ndarray) -> np.ndarray:
        return np.maximum(span, area_km2 * max(LEAST_SHARE * np.median(span / area_km2), LEAST_M3S_PER_KM2))

    if scaling == "standard":
        return Scale(mean, floored(np.maximum(spread, LEAST_VARIATION * mean))), mean
    scale = Scale.between(low, low + floored(high - low), log=scaling == "log")
    return scale if scaling == "log" else scale.centred(), mean


def _channel_scale(summary: np.ndarray, scaling: Scaling, skewed: bool, is_inflow: bool) -> Scale:
    """From each step's range over the nodes, which needs no shard."""
    if is_inflow:  # 0 must stay 0, since inflows are summed over catchments
        return Scale(
            np.zeros(()), np.asarray(max(np.nanstd(summary["high"]), np.nanmean(summary["high"]), 1e-3), float)
        )
    if scaling == "standard":
        middle = (summary["low"].astype(np.float64) + summary["high"]) / 2
        if skewed:  # 0 stays 0; the floor is for a channel that is all but empty in training
            return Scale(np.zeros(()), np.asarray(max(np.nanstd(middle), 0.05)))
        return Scale(np.asarray(np.nanmean(middle)), np.asarray(max(np.nanstd(middle), 1e-3)))
    scale = Scale.between(np.nanmin(summary["low"]), np.nanmax(summary["high"]), log=skewed and scaling == "log")
    return scale if scaling == "log" else scale.centred()


def _node_means(prepared: Prepared, name: str, complete_steps: np.ndarray) -> np.ndarray:
    runs = np.split(complete_steps, range(MEAN_RUN_STEPS, len(complete_steps), MEAN_RUN_STEPS))
    wanted = max(MEAN_LEAST_RUNS, MEAN_FROM_VALUES // (MEAN_RUN_STEPS * len(prepared.graph.downstream)))
    chosen = np.unique(np.linspace(0, len(runs) - 1, wanted).astype(int))
    # Many small runs are read together, and large ones one by one.
    groups = np.array_split(chosen, len(chosen) if wanted == MEAN_LEAST_RUNS else 1)
    steps = [np.concatenate([runs[number] for number in group]) for group in groups]
    total = sum(prepared.read_forcing(name, own).sum(0, dtype=np.float64) for own in steps)
    return np.asarray(total / sum(map(len, steps)), np.float32)


def _attribute_scales(graph: BasinGraph) -> dict[str, Scale]:
    """Attributes that are the same everywhere, or missing everywhere, say nothing and are left out."""
    attributes = graph.user_attributes
    scales = {}
    for name, values in zip(attributes.names, np.concatenate([attributes.nodes, attributes.catchments]).T, strict=True):
        values = values[~np.isnan(values)].astype(np.float64)
        if len(values) and np.ptp(values) > 0:
            scales[name] = Scale(np.asarray(values.mean()), np.asarray(values.std()))
    return scales
