"""A rank's chunk of the record, scaled and on its device, and the windows cut from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from models.interface import Inputs
from pipeline.conf.basin import Window
from pipeline.conf.settings import Model
from pipeline.store.prepared import Prepared
from pipeline.training.building import trait
from pipeline.training.discharge import carried_forward
from pipeline.training.scaler import Scaler


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    target: Tensor  # (batch, gauges, future), scaled
    weight: Tensor  # the same shape: 1 where the target counts

    def split(self, size: int) -> list["Batch"]:
        parts = zip(*(tensor.split(size) for tensor in (self.target, self.weight, *self.inputs)), strict=True)
        return [Batch(Inputs(*inputs), target, weight) for target, weight, *inputs in parts]


def covered_steps(issue_steps: np.ndarray, window: Window) -> np.ndarray:
    """Every step in the window of any of the ascending issue times."""
    runs = np.split(issue_steps, np.flatnonzero(np.diff(issue_steps) >= window.past + window.future) + 1)
    spans = [np.arange(run[0] - window.past + 1, run[-1] + window.future + 1) for run in runs if len(run)]
    return np.concatenate(spans) if spans else issue_steps


class Windows:
    """Reads the forcing around `issue_steps` and no more. `discharge` spans the shards, NaN where unseen."""

    def __init__(
        self,
        prepared: Prepared,
        scaler: Scaler,
        discharge: np.ndarray,
        issue_steps: np.ndarray,
        window: Window,
        model: Model,
        device: torch.device,
    ) -> None:
        self._steps, self._device = covered_steps(issue_steps, window), device
        graph, rows = prepared.graph, self._steps - prepared.index.steps.start
        weights, lumped, channels = graph.catchment_weights().T, trait(model, "lumped"), []
        for name, scale in scaler.forcing.items():
            values = prepared.read_forcing(name, self._steps)
            channels.append(scale.apply(values @ weights if lumped else values))
            if name == "rain":
                at_gauges = values[:, graph.gauges.node] if model.future_rain == "cell" else values @ weights
                gauge_rain = scale.apply(at_gauges * (model.future_rain != "none"))
        self._forcing, self._gauge_rain, self._discharge, self._observed = (
            torch.as_tensor(values, dtype=torch.float32, device=device)
            for values in (
                np.stack(channels, -1),
                gauge_rain,
                scaler.discharge.apply(carried_forward(discharge, scaler.mean_discharge)[rows]),
                ~np.isnan(discharge[rows]),
            )
        )
        self._past = torch.arange(1 - window.past, 1, device=device)
        self._future = torch.arange(1, window.future + 1, device=device)

    def cut(self, issue_steps: np.ndarray, real: np.ndarray | None = None) -> Batch:
        now = torch.as_tensor(np.searchsorted(self._steps, issue_steps), device=self._device)[:, None]
        past, future = now + self._past, now + self._future
        weight = self._observed[future].mT
        if real is not None:
            weight = weight * torch.as_tensor(real, device=self._device)[:, None, None]
        inputs = Inputs(self._forcing[past], self._discharge[past], self._observed[past], self._gauge_rain[future])
        return Batch(inputs, self._discharge[future].mT, weight)
