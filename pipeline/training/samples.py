"""What a sample is for a model, and what it is cut from."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from torch import Tensor

from models.interface import Inputs, StreamInputs
from pipeline.conf.basin import Window
from pipeline.conf.learning import Model
from pipeline.terrain.graph import BasinGraph
from pipeline.training.building import trait

# Neighbouring issue times share most of a long horizon, so training takes about this many per horizon's length.
ISSUES_PER_HORIZON = 8


class Record(Protocol):
    """Forcing on a graph: the shards, or a live forecast's recent weather."""

    @property
    def graph(self) -> BasinGraph: ...

    @property
    def steps(self) -> range: ...

    def read_forcing(self, name: str, steps: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Batch:
    inputs: Inputs | StreamInputs
    target: Tensor  # (batch, gauges, future), or from a stream (batch, issue times, gauges, future); scaled
    weight: Tensor  # the same shape: 1 where the target counts

    def split(self, size: int) -> list["Batch"]:
        parts = zip(*(tensor.split(size) for tensor in (self.target, self.weight, *self.inputs)), strict=True)
        return [Batch(type(self.inputs)(*inputs), target, weight) for target, weight, *inputs in parts]


@dataclass(frozen=True)
class Layout:
    """A sample is `issues` consecutive issue times, one for a window model. It is named by the step in their middle."""

    past: int  # steps read up to the first issue time, which is one of them
    issues: int
    future: int

    @classmethod
    def of(cls, model: Model, window: Window) -> Self:
        if trait(model, "streams"):
            return cls(model.warm_up + 1, model.chunk, window.future)
        return cls(window.past, 1, window.future)

    @property
    def span(self) -> np.ndarray:
        """The steps that a sample reads, counted from its name."""
        return np.arange(1 - self.past, self.issues + self.future) - self.issues // 2

    def issue_offsets(self, training: bool) -> np.ndarray:
        return (
            np.arange(0, self.issues, max(1, self.future // ISSUES_PER_HORIZON) if training else 1) - self.issues // 2
        )

    def anchored(self, issue_steps: np.ndarray) -> np.ndarray:
        """The sample that forecasts each issue time. Tied to the calendar, so it does not matter who computes it."""
        return issue_steps // self.issues * self.issues + self.issues // 2

    def covered(self, samples: np.ndarray) -> np.ndarray:
        """Every step that any of the ascending samples reads."""
        span = self.span
        runs = np.split(samples, np.flatnonzero(np.diff(samples) >= len(span)) + 1)
        spans = [np.arange(run[0] + span[0], run[-1] + span[-1] + 1) for run in runs if len(run)]
        return np.concatenate(spans) if spans else samples
