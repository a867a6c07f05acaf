"""A trained run, ready to forecast from any record."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pipeline.conf.basin import Window, step_seconds
from pipeline.conf.learning import Model
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.inference.distribution import Forecasts
from pipeline.terrain.graph import BasinGraph
from pipeline.training.building import build_model, fitting_batch, trait
from pipeline.training.calibration import stretched
from pipeline.training.checkpoint import Checkpoint, load_checkpoint
from pipeline.training.discharge import without_gauges
from pipeline.training.engine import choose_kernels, forward, network_of
from pipeline.training.samples import Layout, Record
from pipeline.training.scaler import Scaler
from pipeline.training.windows import Chunks, Feed, Windows

MOST_SAMPLES_PER_PASS = {"streams": 2, "lumped": 256}
MOST_WINDOWS_PER_PASS = 32


@dataclass(frozen=True)
class TrainedRun:
    path: Path
    checkpoint: Checkpoint

    @property
    def window(self) -> Window:
        return Window(**self.checkpoint.config["basin"]["window"])

    @property
    def model(self) -> Model:
        return Model(**self.checkpoint.config["model"])

    @property
    def channels(self) -> list[str]:
        return list(self.checkpoint.scalers["forcing"])

    @property
    def withheld(self) -> tuple[str, ...]:
        return tuple(self.checkpoint.config["train"].get("withhold", ()))


def load_runs(settings: Settings, graph: BasinGraph) -> list[TrainedRun]:
    """The run, then the others of its ensemble. All must belong to this graph and time step."""
    runs, root = [], settings.run_folder.parent
    for name in dict.fromkeys([settings.run_folder.name, *settings.evaluate.ensemble]):
        path = root / name / f"{settings.evaluate.checkpoint}.pt"
        if not path.exists():
            trained = sorted(other.parent.name for other in root.glob("*/best.pt"))
            hint = f"trained runs are {', '.join(trained)}: name one with run=" if trained else "train first"
            raise InputError(f"{path}: no such file; {hint}")
        runs.append(run := TrainedRun(path, load_checkpoint(path)))
        if run.checkpoint.graph_fingerprint != graph.fingerprint:
            raise InputError(f"{path}: was trained on another graph than {settings.basin_folder / 'graph.h5'}")
        if step_seconds(step := run.checkpoint.config["basin"]["step"]) != settings.basin.step_s:
            raise InputError(f"{path}: was trained on steps of {step}, not {settings.basin.step}")
        if run.window != runs[0].window:
            raise InputError(f"{path}: has another window than {runs[0].path}, so they make no ensemble")
    return runs


class Forecaster:
    def __init__(self, run: TrainedRun, graph: BasinGraph, device: torch.device, command: Settings) -> None:
        settings, checkpoint = run.model, run.checkpoint
        choose_kernels(command.speed, device)
        self.run, self.scaler, self.layout = run, Scaler.from_state(checkpoint.scalers), Layout.of(settings, run.window)
        self.streams, self._feed = bool(trait(settings, "streams")), Feed(settings, self.layout, self.scaler, device)
        network = network_of(graph, checkpoint.views, self.scaler)
        self.model = build_model(settings, network, len(run.channels), run.window)
        self.model.load_state_dict(checkpoint.model)
        self.model.to(device).eval()
        most = next(
            (size for name, size in MOST_SAMPLES_PER_PASS.items() if trait(settings, name)), MOST_WINDOWS_PER_PASS
        )
        self._size = command.train.micro_batch or min(most, 2 * fitting_batch(settings, network, run.window, device))

    def passes(self, issue_steps: np.ndarray) -> list[np.ndarray]:
        """The ascending issue times, in groups that are computed together."""
        first_of_sample = np.unique(self.layout.anchored(issue_steps), return_index=True)[1]
        return np.split(issue_steps, first_of_sample[self._size :: self._size])

    def cutter(self, record: Record, discharge: np.ndarray, samples: np.ndarray) -> Windows | Chunks:
        """The source of the samples' inputs, without the gauges that the run never saw."""
        discharge = without_gauges(discharge, record.graph.gauges.id, self.run.withheld, "train.withhold")
        return self._feed.cutter(record, discharge, samples)

    @torch.no_grad()
    def forecast(
        self, record: Record, discharge: np.ndarray, issue_steps: np.ndarray, done: Callable[[int], object] = int
    ) -> Forecasts:
        """`discharge` spans the record. `done` is told of each batch of issue times."""
        cutter, parts = self.cutter(record, discharge, np.unique(self.layout.anchored(issue_steps))), []
        for steps in self.passes(issue_steps):
            samples, sample = np.unique(self.layout.anchored(steps), return_inverse=True)
            scaled = forward(self.model, cutter.cut(samples).inputs).cpu().numpy()
            scaled = scaled[sample, steps % self.layout.issues, :, :, 0] if self.streams else scaled[..., None]
            if self.run.checkpoint.band_stretch is not None:
                scaled[..., 1:] = stretched(scaled[..., 1:], self.run.checkpoint.band_stretch)
            parts.append(self.scaler.discharge.invert(scaled.swapaxes(1, 3)).swapaxes(1, 3).clip(0).astype(np.float32))
            done(len(steps))
        values = np.concatenate(parts)
        if not np.isfinite(values).all():
            raise InputError(f"{self.run.path}: its model gives non-finite forecasts")
        return Forecasts(values[..., 0], values[..., 1:] if self.streams else None)
