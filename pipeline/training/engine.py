"""The training loop. `train` reads top to bottom, and every rank runs it."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import torch

from hpc.console import say
from hpc.errors import ClusterError
from hpc.group import Group
from hpc.ranks import share
from hpc.signals import StopRequest
from models.interface import Batch
from pipeline.conf.settings import Settings
from pipeline.data import memory
from pipeline.data.calibration import STRETCHES, covered_counts, fit_stretch
from pipeline.data.checkpoint import BEST, Checkpoint
from pipeline.data.cutter import Cutter, cut_ahead, on_device
from pipeline.data.forcing_cache import ForcingCache
from pipeline.data.network import network_of
from pipeline.data.ready_model import choose_kernels, forward
from pipeline.errors import about_model
from pipeline.preparation.edits import require_unedited
from pipeline.training.folder import RunFolder
from pipeline.training.monitor import Monitor
from pipeline.training.plan import Plan
from pipeline.training.progress import Progress, learning_rate
from pipeline.training.run import config_of, plan_run, prepared_for
from pipeline.training.step import Objective, OptimiserStep, StepResult
from pipeline.training.transfer import source_of, take_weights
from pipeline.training.trial import trial_pass

# The manual's Python API takes `network_of` from here.
__all__ = ["Trainer", "network_of", "train", "try_model"]


def train(settings: Settings, period_arguments: list[str], group: Group, stop: StopRequest) -> bool:
    """Train or resume the run. Returns whether it is finished, and not stopped by a signal."""
    prepared = prepared_for(settings)
    group.from_first(lambda: require_unedited(settings.basin, prepared))
    folder = RunFolder(settings.run_folder)
    is_first = group.rank == 0
    with contextlib.ExitStack() as stack:
        if is_first:
            stack.enter_context(folder.claimed())
        earlier = group.from_first(folder.latest_checkpoint)
        plan = plan_run(settings, prepared, group, earlier)
        trainer = Trainer(plan, group, earlier)
        progress = trainer.progress

        def save(is_best: bool = False) -> None:
            if is_first:
                folder.save(trainer.checkpoint(period_arguments), is_best)

        say(trainer.summary())
        monitor = None
        if is_first:
            for remark in prepared.remarks(settings.basin):
                say(remark)
            is_extended = earlier is not None and earlier.train.epochs < settings.train.epochs
            folder.bring_in_line(trainer.checkpoint(period_arguments), is_extended)
            if not progress.is_finished(settings.train):
                monitor = Monitor(folder.path, trainer.done_steps, plan.sampler.steps_per_epoch, settings.train.epochs)
                stack.callback(monitor.close)

        saved_at = time.monotonic()
        while not progress.is_finished(settings.train):
            samples, real = plan.sampler.epoch(len(progress.history))
            target_counts = (plan.target_counts(samples) * real).sum(1).tolist()  # of each step, over all ranks
            started = time.monotonic()
            for batch in trainer.batches(len(progress.history), first_step=progress.step):
                targets = target_counts[progress.step]
                save_is_due = is_first and started - saved_at >= 60 * settings.train.checkpoint_minutes
                lr = trainer.learning_rate
                result = trainer.step(batch, targets, should_stop=stop.received, should_save=save_is_due)
                progress.add_step(sum(result.losses), time.monotonic() - started)
                if monitor:
                    monitor.step(sum(result.losses) / max(targets, 1), lr)
                if result.should_stop or result.should_save:
                    save()
                    saved_at = time.monotonic()
                if result.should_stop:
                    say(f"stopped by a signal; saved at step {trainer.done_steps}")
                    return False
                started = time.monotonic()

            val_loss = trainer.validate(stop)
            if val_loss is None:
                save()
                say(f"stopped by a signal; saved at step {trainer.done_steps}")
                return False
            progress.end_epoch(sum(target_counts), int(real.sum()), val_loss, time.monotonic() - started)
            is_best = progress.best_epoch == len(progress.history)
            save(is_best)
            saved_at = time.monotonic()
            if monitor:
                monitor.epoch(progress.history[-1], is_best)

    early = " early" if len(progress.history) < settings.train.epochs else ""
    say(f"finished{early} after {len(progress.history)} epochs; epoch {progress.best_epoch} is {folder.path / BEST}")
    return True


def try_model(plan: Plan, device: torch.device) -> memory.PassSize:
    """The trial pass, on the training period's first sample."""
    forcing = ForcingCache(plan.prepared, plan.ready.channels, most_bytes=0)
    cutter = Cutter(plan.ready, forcing, plan.prepared, plan.train_discharge, plan.times.train)
    with about_model(plan.settings.model.name):
        return trial_pass(plan.ready.model, plan.error, on_device(cutter.cut(plan.times.train[:1]), device))


class Trainer:
    """One rank's state in the loop: its weights and optimiser, and its share of the samples."""

    def __init__(self, plan: Plan, group: Group, earlier: Checkpoint | None = None) -> None:
        settings, model, device = plan.settings, plan.ready.model, group.device
        self.plan = plan
        self.group = group
        self.progress = Progress(**earlier.progress) if earlier else Progress()
        self._band_stretch = earlier.band_stretch if earlier else None
        if earlier:
            earlier.load_weights(model)
        elif source := source_of(settings, plan.prepared.graph):
            say(take_weights(model, plan.prepared.graph, source))

        choose_kernels(settings.speed, device)
        size = group.from_first(lambda: try_model(plan, device))
        # Another size would round differently, and a resumed run would drift from an undisturbed one.
        self._found_sizes = {device.type: group.from_first(lambda: memory.samples_per_pass(size, device))}
        self._found_sizes |= earlier.micro_batch if earlier else {}
        micro_batch = settings.train.micro_batch or self._found_sizes[device.type]
        self.optimise = OptimiserStep(Objective(model, plan.error), settings.train, micro_batch, group, settings.speed)
        if earlier:
            self.optimise.load_moments(earlier.optimiser)

        at_once = min(micro_batch, plan.sampler.lanes // group.size)
        cache_bytes = memory.cache_bytes(settings.speed, size, at_once, device)
        forcing = ForcingCache(plan.prepared, plan.ready.channels, cache_bytes)
        self._train_cutter = Cutter(plan.ready, forcing, plan.prepared, plan.train_discharge, plan.times.train)
        self._val_cutter = Cutter(plan.ready, forcing, plan.prepared, plan.val_discharge, plan.times.val)

    @property
    def done_steps(self) -> int:
        return self.progress.done_steps(self.plan.sampler.steps_per_epoch)

    @property
    def learning_rate(self) -> float:
        return learning_rate(self.plan.settings.train, self.done_steps, self.plan.sampler.steps_per_epoch)

    def batches(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        """This rank's part of each step's batch."""
        samples, real = self.plan.sampler.epoch(epoch, self.group.rank, self.group.size)

        def cut(step: int) -> Batch:
            return self._train_cutter.cut(samples[step], real[step], outage_seed=self.plan.settings.seed)

        return cut_ahead(cut, range(first_step, len(samples)), self.group.device)

    def step(self, batch: Batch, targets: int, should_stop: bool = False, should_save: bool = False) -> StepResult:
        # Seeding each step leaves no random state to store, and lets a run resume on another number of ranks.
        seeds = np.random.SeedSequence([self.plan.settings.seed, self.done_steps, self.group.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        result = self.optimise(batch, targets, self.learning_rate, should_stop, should_save)
        if not math.isfinite(sum(result.losses) + result.gradient_norm):
            ranks = ", ".join(str(rank) for rank, loss in enumerate(result.losses) if not math.isfinite(loss))
            what = f"loss on rank {ranks}" if ranks else "gradient"
            raise ClusterError(
                f"non-finite {what} at step {self.done_steps + 1}; checkpoints are intact; try a lower train.lr"
            )
        return result

    @torch.no_grad()
    def validate(self, stop: StopRequest) -> float | None:
        """The validation loss, or None if a rank was told to stop. It also fits the band's stretch."""
        plan, group, model = self.plan, self.group, self.plan.ready.model.eval()
        own = share(len(plan.times.val_samples), group.rank, group.size)
        samples = plan.times.val_samples[own.start : own.stop]
        size = self.optimise.micro_batch
        passes = [samples[first : first + size] for first in range(0, len(samples), size)]
        loss = targets = 0.0
        covered = torch.zeros(model.shape.gauges, model.shape.future, len(STRETCHES) + 1, device=group.device)
        for batch in cut_ahead(self._val_cutter.cut, passes, group.device):
            if stop.received:
                break
            forecast = forward(model, batch)
            loss += model.loss(forecast, batch, plan.error).item()
            targets += batch.weight.sum().item()
            if forecast.quantiles is not None:
                covered += covered_counts(forecast.quantiles, batch.target, batch.weight, batch.network.no_flow)
        loss, targets, stop_votes = group.sum([loss, targets, stop.received])
        if not math.isfinite(loss):
            raise ClusterError("non-finite validation loss; checkpoints are intact; try a lower train.lr")
        if stop_votes:
            return None
        if group.sum_on_device(covered).any():
            self._band_stretch = fit_stretch(covered.cpu().numpy())
        return loss / targets

    def checkpoint(self, period_arguments: list[str]) -> Checkpoint:
        plan, model = self.plan, self.plan.ready.model
        return Checkpoint(
            config=config_of(plan.settings),
            period_arguments=period_arguments,
            graph_fingerprint=plan.prepared.graph.fingerprint,
            data_fingerprint=plan.data_fingerprint,
            training_fingerprint=plan.training_fingerprint,
            attributes_fingerprint=plan.attributes_fingerprint,
            simulated=plan.prepared.index.simulated,
            scalers=plan.ready.scaler.state(),
            fitted=model.shape.fitted,
            model={name: value.cpu() for name, value in model.state_dict().items()},
            optimiser=self.optimise.moments(),
            progress=asdict(self.progress),
            micro_batch=self._found_sizes,
            band_stretch=self._band_stretch,
        )

    def summary(self) -> str:
        plan, group = self.plan, self.group
        simulated = " (simulated data)" if plan.prepared.index.simulated else ""
        resuming = f"\nresuming from step {self.done_steps}" if self.done_steps else ""
        return (
            f"{plan.settings.model.name} on {plan.settings.basin.name}{simulated}: {group.size} x {group.device.type}, "
            f"batch {plan.sampler.lanes}, {plan.sampler.steps_per_epoch} steps per epoch, "
            f"{len(plan.sampler.issue_steps)} windows ({plan.times.left_out} skipped for missing weather){resuming}"
        )
