"""One rank's share of a plan: its data, its model, and the steps that it takes with the other ranks."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from hpc.errors import ClusterError
from hpc.group import Group
from hpc.ranks import share
from hpc.signals import StopRequest
from pipeline.training.building import build_model, fitting_batch, trait
from pipeline.training.calibration import STRETCHES, covered_counts, fit_stretch
from pipeline.training.engine import Engine, forward, network_of
from pipeline.training.losses import summed_loss
from pipeline.training.plan import Plan
from pipeline.training.samples import Batch
from pipeline.training.windows import Feed

WARM_UP_SHARE = 0.03


@dataclass(frozen=True)
class EpochOrder:
    issue_steps: np.ndarray  # (steps, the rank's lanes)
    real: np.ndarray  # the same shape
    targets: np.ndarray  # (steps,) over all ranks
    windows: int  # over all ranks and steps


@dataclass(frozen=True)
class Validation:
    loss: float
    band_stretch: torch.Tensor | None


class Learner:
    def __init__(self, plan: Plan, group: Group, views: dict[str, torch.Tensor] | None = None) -> None:
        self.plan, self.group = plan, group
        self.views = group.from_first(plan.fit_views) if views is None else views
        settings, graph, window = plan.settings, plan.prepared.graph, plan.settings.basin.window
        own = share(len(plan.val_samples), group.rank, group.size)
        self._val_samples, feed = (
            plan.val_samples[own.start : own.stop],
            Feed(settings.model, plan.layout, plan.scaler, group.device),
        )
        chunk = plan.sampler.chunk(group.rank, group.size)
        self._train = feed.cutter(plan.prepared, plan.train_discharge, chunk, plan.train_steps)
        self._val = feed.cutter(plan.prepared, plan.val_discharge, self._val_samples, plan.val_steps)
        torch.manual_seed(settings.seed)
        network = network_of(graph, self.views, plan.scaler)
        model = build_model(settings.model, network, len(plan.scaler.forcing), window)
        fitting = fitting_batch(settings.model, network, window, group.device)
        self.engine = Engine(model, settings.train, settings.train.micro_batch or fitting, group, settings.speed)

    def order(self, epoch: int) -> EpochOrder:
        sampler = self.plan.sampler
        issue_steps, real = sampler.epoch(epoch)
        targets = (self.plan.target_counts(issue_steps) * real).sum(1)
        return EpochOrder(*sampler.epoch(epoch, self.group.rank, self.group.size), targets, int(real.sum()))

    def batch(self, order: EpochOrder, step: int) -> Batch:
        return self._train.cut(order.issue_steps[step], order.real[step], self.plan.settings.seed)

    def learning_rate(self, done_steps: int) -> float:
        train = self.plan.settings.train
        if train.schedule == "constant":
            return train.lr
        total = train.epochs * self.plan.sampler.steps_per_epoch
        return (
            train.lr
            * min(1, (done_steps + 1) / (WARM_UP_SHARE * total))
            * (1 + math.cos(math.pi * done_steps / total))
            / 2
        )

    def step(self, batch: Batch, targets: int, done_steps: int, votes: list[bool]) -> tuple[float, list[bool]]:
        """One optimiser step. Returns all ranks' summed loss, and which `votes` any rank cast."""
        group = self.group
        # Seeding each step leaves no random state to store, and lets a run resume on another rank count.
        torch.manual_seed(
            int(np.random.SeedSequence([self.plan.settings.seed, done_steps, group.rank]).generate_state(1)[0])
        )
        errors, norm, cast = self.engine.step(batch, targets, self.learning_rate(done_steps), votes)
        if not math.isfinite(sum(errors) + norm):
            ranks = ", ".join(str(rank) for rank, value in enumerate(errors) if not math.isfinite(value))
            what = f"loss on rank {ranks}" if ranks else "gradient"
            raise ClusterError(
                f"non-finite {what} at step {done_steps + 1}; checkpoints are intact; try a lower train.lr"
            )
        return sum(errors), cast

    @torch.no_grad()
    def validate(self, stop: StopRequest) -> Validation | None:
        """None if a rank was told to stop."""
        model, settings, size = self.engine.model.eval(), self.plan.settings, self.engine.micro_batch
        shape = (len(self.plan.scaler.mean_discharge), settings.basin.window.future, len(STRETCHES) + 1)
        error, targets, covered = 0.0, 0.0, torch.zeros(shape, device=self.group.device)
        for first in range(0, len(self._val_samples), size):
            if stop.received:
                break
            batch = self._val.cut(self._val_samples[first : first + size])
            output = forward(model, batch.inputs)
            error += summed_loss(output, batch, settings.train).item()
            targets += batch.weight.sum().item()
            if trait(settings.model, "streams"):
                covered += covered_counts(output, batch)
        error, targets, stopped = self.group.sum([error, targets, stop.received])
        if not math.isfinite(error):
            raise ClusterError("non-finite validation loss; checkpoints are intact; try a lower train.lr")
        if stopped:
            return None
        if not trait(settings.model, "streams"):
            return Validation(error / targets, None)
        return Validation(error / targets, fit_stretch(self.group.sum_on_device(covered).cpu().numpy()))
