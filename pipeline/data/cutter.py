"""Cutting batches from a record. A window is a sample with one issue time, so one cutter serves every model."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from models.interface import Batch
from pipeline.data.discharge import LatestDischarge, carried_forward
from pipeline.data.forcing_cache import ForcingCache, Record, Scaled
from pipeline.data.ready_model import ReadyModel

T = TypeVar("T")
Made = TypeVar("Made")
YEAR_S = 365.2425 * 86_400


class Cutter:
    """`discharge` (steps, gauges) spans the record, in m3/s, with NaN where the model may not see it.

    To train or validate, give the issue times whose targets count as `scored`.
    """

    def __init__(
        self, ready: ReadyModel, forcing: ForcingCache, record: Record, discharge: np.ndarray, scored: np.ndarray | None
    ) -> None:
        self._ready = ready
        self._forcing = forcing
        self._first_step = record.steps.start
        self._discharge = discharge
        self._latest = LatestDischarge(discharge, ready.scaler.mean_discharge)
        self._scored = scored
        self._issue_offsets = ready.layout.issue_offsets(thinned=scored is not None)

    def cut(self, samples: np.ndarray, real: np.ndarray | None = None, outage_seed: int | None = None) -> Batch:
        """A batch in the host's memory. Samples that are not `real` are padding, and have no weight."""
        layout, scaler = self._ready.layout, self._ready.scaler
        first_steps = layout.first_step(samples)
        past, ahead = self._forcing.cut(first_steps, layout.steps, layout.future)

        first_rows = first_steps - self._first_step
        flow = self._flow(first_rows[:, None] + np.arange(layout.steps + layout.future))
        before = np.array([self._latest.before(row) for row in first_rows.tolist()])[:, None]
        carried = scaler.discharge.apply(carried_forward(flow, before))
        given, observed = carried[:, : layout.steps], ~np.isnan(flow[:, : layout.steps])
        if outage_seed is not None and self._ready.spec.outages:
            hidden = np.array([self._outages(outage_seed, sample) for sample in samples.tolist()])
            observed &= ~hidden
            before = np.where(hidden[:, :1], scaler.mean_discharge, before)
            given = scaler.discharge.apply(carried_forward(np.where(observed, flow[:, : layout.steps], np.nan), before))

        issued = self._issue_offsets - layout.first_step(np.array(0))
        targets = issued[:, None] + np.arange(1, layout.future + 1)
        counts = self._counts(samples[:, None] + self._issue_offsets)
        if real is not None:
            counts &= real[:, None]
        weight = ~np.isnan(flow)[:, targets].mT & counts[..., None, None]
        return Batch(
            network=self._ready.network,
            issued=torch.as_tensor(issued),
            time_of_year=_floats(first_steps * self._ready.model.shape.step_s / YEAR_S % 1),
            forcing=torch.from_numpy(past.values),
            forcing_known=_mask(past),
            ahead=torch.from_numpy(ahead.values),
            ahead_known=_mask(ahead),
            discharge=_floats(given),
            observed=_floats(observed),
            target=_floats(carried[:, targets].mT),
            weight=_floats(weight),
        )

    def _flow(self, rows: np.ndarray) -> np.ndarray:
        """A chunk may reach past the record's ends."""
        inside = (rows >= 0) & (rows < len(self._discharge))
        return np.where(inside[..., None], self._discharge.take(rows, 0, mode="clip"), np.nan)

    def _counts(self, issue_steps: np.ndarray) -> np.ndarray:
        if self._scored is None:
            return np.zeros(issue_steps.shape, bool)
        return self._scored.take(np.searchsorted(self._scored, issue_steps), mode="clip") == issue_steps

    def _outages(self, seed: int, sample: int) -> np.ndarray:
        """(steps, gauges), true where a gauge is hidden. It follows from the sample, whichever rank has it."""
        rng = np.random.default_rng([seed, sample % 2**32])
        steps, gauges, chance = self._ready.layout.steps, self._discharge.shape[1], self._ready.spec.outages
        start = rng.integers(steps, size=gauges)
        length = steps ** rng.random(gauges)  # short ones are the commonest
        draw = rng.random(gauges)
        step = np.arange(steps)[:, None]
        for_a_while = (step >= start) & (step < start + length)
        return (draw < chance / 2) | ((draw < chance) & for_a_while)


def _floats(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


def _mask(scaled: Scaled) -> Tensor:
    return torch.tensor(True).expand(scaled.values.shape) if scaled.known is None else torch.from_numpy(scaled.known)


def on_device(batch: Batch, device: torch.device) -> Batch:
    return replace(batch.map(lambda tensor: tensor.to(device)), issued=batch.issued.to(device))


def cut_ahead(cut: Callable[[T], Batch], items: Iterable[T], device: torch.device) -> Iterator[Batch]:
    """Each item's batch, on the device."""
    return (on_device(batch, device) for batch in one_ahead(cut, items))


def one_ahead(make: Callable[[T], Made], items: Iterable[T]) -> Iterator[Made]:
    """A thread makes the next while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = None
        for item in items:
            ready, coming = coming, thread.submit(make, item)
            if ready:
                yield ready.result()
        if coming:
            yield coming.result()
