"""A trained run, ready to forecast from any record."""

import numpy as np
import torch

from models.interface import Batch
from pipeline.conf.settings import Settings
from pipeline.data import memory
from pipeline.data.calibration import stretched
from pipeline.data.cutter import Cutter, cut_ahead, on_device
from pipeline.data.discharge import without_gauges
from pipeline.data.forcing_cache import ForcingCache, Record
from pipeline.data.ready_model import build_ready, choose_kernels, forward
from pipeline.data.scaler import Scaler
from pipeline.errors import InputError
from pipeline.inference.distribution import Forecasts, joined
from pipeline.inference.runs import TrainedRun
from pipeline.terrain.graph import BasinGraph

# Larger passes are no faster.
MOST_ISSUE_TIMES_PER_PASS = 256


class Forecaster:
    def __init__(self, run: TrainedRun, graph: BasinGraph, device: torch.device, command: Settings) -> None:
        checkpoint = run.checkpoint
        choose_kernels(command.speed, device)
        self.run = run
        self.scaler = Scaler.from_state(checkpoint.scalers)
        self.ready = build_ready(
            checkpoint.model_settings, checkpoint.basin, graph, self.scaler, checkpoint.fitted, device
        )
        self.model = self.ready.model.eval()
        checkpoint.load_weights(self.model)
        self.layout = self.ready.layout
        self.device = device
        self._samples_per_pass = command.train.micro_batch

    def reads_ahead(self, channel: str) -> bool:
        return channel in self.ready.spec.ahead

    def cutter(self, record: Record, discharge: np.ndarray) -> Cutter:
        """`discharge` spans the record. The gauges that the run never saw stay hidden."""
        discharge = without_gauges(discharge, self.ready.graph.gauges.id, self.run.withheld, "train.withhold")
        # Forecasts go forward in time, so only the latest sample's forcing is worth keeping.
        forcing = ForcingCache(record, self.ready.channels, most_bytes=0)
        return Cutter(self.ready, forcing, record, discharge, scored=None)

    def passes(self, cutter: Cutter, issue_steps: np.ndarray) -> list[np.ndarray]:
        """The ascending issue times, in groups that are computed together."""
        samples, first_of_sample = np.unique(self.layout.sample_of(issue_steps), return_index=True)
        if len(samples) == 1:
            return [issue_steps]
        if self._samples_per_pass is None:
            self._samples_per_pass = self._fitting_samples(on_device(cutter.cut(samples[:1]), self.device))
        return np.split(issue_steps, first_of_sample[self._samples_per_pass :: self._samples_per_pass])

    def forecast(self, cutter: Cutter, issue_steps: np.ndarray) -> Forecasts:
        passes = self.passes(cutter, issue_steps)
        batches = cut_ahead(lambda steps: cutter.cut(np.unique(self.layout.sample_of(steps))), passes, self.device)
        return joined([self._in_m3s(batch, steps) for batch, steps in zip(batches, passes, strict=True)])

    @torch.no_grad()
    def _in_m3s(self, batch: Batch, issue_steps: np.ndarray) -> Forecasts:
        forecast = forward(self.model, batch)
        sample = np.unique(self.layout.sample_of(issue_steps), return_inverse=True)[1]
        wanted = (sample, issue_steps % self.layout.issues)
        point = self._unscaled(forecast.point.cpu().numpy()[wanted])
        if forecast.quantiles is None:
            return Forecasts(point, None)
        quantiles = forecast.quantiles.cpu().numpy()[wanted]
        if self.run.checkpoint.band_stretch is not None:
            quantiles = stretched(quantiles, self.run.checkpoint.band_stretch)
        return Forecasts(point, self._unscaled(quantiles))

    def _unscaled(self, scaled: np.ndarray) -> np.ndarray:
        """`scaled` is (issue times, gauges, ...)."""
        flow = self.scaler.discharge.invert(scaled.swapaxes(1, -1)).swapaxes(1, -1).clip(0).astype(np.float32)
        if not np.isfinite(flow).all():
            raise InputError(f"{self.run.path}: its model gives non-finite forecasts")
        return flow

    def _fitting_samples(self, one_sample: Batch) -> int:
        with memory.measuring(self.model, one_sample) as size:
            forward(self.model, one_sample)
        most = max(1, MOST_ISSUE_TIMES_PER_PASS // self.layout.issues)
        return min(most, memory.samples_per_pass(size, self.device))
