"""A rank's part of the record, scaled and on its device, and the samples cut from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from models.interface import Inputs, StreamInputs
from pipeline.conf.learning import Model
from pipeline.training.building import trait
from pipeline.training.discharge import carried_forward
from pipeline.training.samples import Batch, Layout, Record
from pipeline.training.scaler import Scaler


@dataclass(frozen=True)
class Feed:
    """How a run's model is fed."""

    model: Model
    layout: Layout
    scaler: Scaler
    device: torch.device

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def cutter(
        self, record: Record, discharge: np.ndarray, samples: np.ndarray, scored: np.ndarray | None = None
    ) -> "Windows | Chunks":
        """Reads the forcing around `samples` and no more. `discharge` spans the record, NaN where unseen.

        To train or validate, give the issue times whose targets count as `scored`.
        """
        if trait(self.model, "streams"):
            return Chunks(self, record, discharge, samples, scored)
        return Windows(self, record, discharge, samples)


class Windows:
    def __init__(self, feed: Feed, record: Record, discharge: np.ndarray, samples: np.ndarray) -> None:
        self._steps, self._feed = feed.layout.covered(samples), feed
        graph, rows, model, scaler = record.graph, self._steps - record.steps.start, feed.model, feed.scaler
        weights, lumped, channels = graph.catchment_weights().T, trait(model, "lumped"), []
        for name, scale in scaler.forcing.items():
            values = record.read_forcing(name, self._steps)
            channels.append(scale.apply(values @ weights if lumped else values))
            if name == "rain":
                at_gauges = values[:, graph.gauges.node] if model.future_rain == "cell" else values @ weights
                self._gauge_rain = feed.tensor(scale.apply(at_gauges * (model.future_rain != "none")))
        self._forcing, self._observed = feed.tensor(np.stack(channels, -1)), feed.tensor(~np.isnan(discharge[rows]))
        self._discharge = feed.tensor(scaler.discharge.apply(carried_forward(discharge, scaler.mean_discharge)[rows]))
        self._span = torch.as_tensor(feed.layout.span, device=feed.device)

    def cut(self, samples: np.ndarray, real: np.ndarray | None = None, seed: int | None = None) -> Batch:
        rows = torch.as_tensor(np.searchsorted(self._steps, samples), device=self._feed.device)[:, None] + self._span
        past, future = rows.tensor_split([self._feed.layout.past], 1)
        weight = self._observed[future].mT
        if real is not None:
            weight = weight * self._feed.tensor(real)[:, None, None]
        inputs = Inputs(self._forcing[past], self._discharge[past], self._observed[past], self._gauge_rain[future])
        return Batch(inputs, self._discharge[future].mT, weight)


class Chunks:
    """A chunk may reach over gaps in the forcing and past the record's ends. The model then reads zeros."""

    def __init__(
        self, feed: Feed, record: Record, discharge: np.ndarray, samples: np.ndarray, scored: np.ndarray | None
    ) -> None:
        self._steps, self._feed, scaler = feed.layout.covered(samples), feed, feed.scaler
        inside = (self._steps >= record.steps.start) & (self._steps < record.steps.stop)
        forcing = np.zeros((len(self._steps), len(record.graph.downstream), len(scaler.forcing)), np.float32)
        for channel, (name, scale) in enumerate(scaler.forcing.items()):
            forcing[inside, :, channel] = np.nan_to_num(scale.apply(record.read_forcing(name, self._steps[inside])))
        flow = np.full((len(self._steps), discharge.shape[1]), np.nan, np.float32)
        flow[inside] = scaler.discharge.apply(discharge[self._steps[inside] - record.steps.start])
        counted = np.isin(self._steps, [] if scored is None else scored)
        self._forcing, self._discharge, self._observed, self._counted = map(
            feed.tensor, (forcing, np.nan_to_num(flow), ~np.isnan(flow), counted)
        )
        self._span = torch.as_tensor(feed.layout.span, device=feed.device)
        self._issued = (
            torch.as_tensor(feed.layout.issue_offsets(scored is not None), device=feed.device) - self._span[0]
        )

    def cut(self, samples: np.ndarray, real: np.ndarray | None = None, seed: int | None = None) -> Batch:
        """With a `seed`, some gauges are hidden from the inputs."""
        feed, future = self._feed, self._feed.layout.future
        rows = torch.as_tensor(np.searchsorted(self._steps, samples), device=feed.device)[:, None] + self._span
        past, issued = rows[:, :-future], rows[:, self._issued]
        targets = issued[..., None] + torch.arange(1, future + 1, device=feed.device)
        observed, weight = self._observed[past], self._observed[targets].mT * self._counted[issued][..., None, None]
        if seed is not None:
            observed = observed * feed.tensor(np.array([self._shown(seed, sample) for sample in samples]))
        if real is not None:
            weight = weight * feed.tensor(real)[:, None, None, None]
        inputs = StreamInputs(
            self._forcing[rows], self._discharge[past] * observed, observed, self._issued.expand(len(samples), -1)
        )
        return Batch(inputs, self._discharge[targets].mT, weight)

    def _shown(self, seed: int, sample: int) -> np.ndarray:
        """(steps, gauges), false in an outage. It follows from the sample, and so not from the number of ranks."""
        rng, gauges = np.random.default_rng([seed, sample % 2**32]), self._observed.shape[1]
        step = np.arange(len(self._span) - self._feed.layout.future)[:, None]
        start, length, chance = (
            rng.integers(len(step), size=gauges),
            len(step) ** rng.random(gauges),
            rng.random(gauges),
        )
        outage = (step >= start) & (step < start + length) | (chance < self._feed.model.outages / 2)
        return ~(outage & (chance < self._feed.model.outages))
