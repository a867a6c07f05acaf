"""A model on its device: its forward and optimiser steps. Training and benchmarks share it."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hpc.gradients import GradientSum
from hpc.group import Group
from models import kernels
from models.interface import Inputs, Network, StreamInputs
from pipeline.conf.learning import Train
from pipeline.conf.speed import Speed
from pipeline.errors import InputError
from pipeline.terrain.graph import BasinGraph
from pipeline.training.building import statics_of
from pipeline.training.capture import Captured
from pipeline.training.losses import summed_loss
from pipeline.training.samples import Batch
from pipeline.training.scaler import Scaler


class Outcome(NamedTuple):
    errors: list[float]  # each rank's summed loss
    gradient_norm: float
    votes: list[bool]  # which of them any rank cast


def network_of(graph: BasinGraph, views: dict[str, Tensor] | None = None, scaler: Scaler | None = None) -> Network:
    arrays = (graph.downstream, graph.gauges.node, graph.gauges.downstream, graph.attributes["to_outlet_km"])
    downstream, gauge_node, gauge_downstream, to_outlet_km = map(torch.as_tensor, arrays)
    statics = statics_of(graph, scaler) if scaler else None
    return Network(downstream, gauge_node, gauge_downstream, to_outlet_km, views or {}, statics)


def choose_kernels(speed: Speed, device: torch.device) -> None:
    """For every model that this process runs from now on."""
    if speed.kernels == "triton" and device.type != "cuda":
        raise InputError("speed.kernels: triton needs a GPU")
    kernels.use(speed.kernels)


def forward(model: nn.Module, inputs: Inputs | StreamInputs, *target: Tensor) -> Tensor:
    if not inputs.forcing.is_cuda:
        return model(inputs, *target)
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=not torch.cuda.is_current_stream_capturing()):
        return model(inputs, *target).float()


class Engine:
    def __init__(self, model: nn.Module, train: Train, micro_batch: int, group: Group, speed: Speed) -> None:
        gpu = group.device.type == "cuda"
        choose_kernels(speed, group.device)
        if speed.cuda_graph and not gpu:
            raise InputError("speed.cuda_graph: needs a GPU")
        self.model, self.micro_batch, self._train, self._group = model.to(group.device), micro_batch, train, group
        self._parameters = list(model.parameters())  # persistence has none
        summing = group.joined and self._parameters
        self.gradient_sum = GradientSum(self.model, group, with_ddp=not speed.cuda_graph) if summing else None
        self.optimiser = torch.optim.AdamW(
            [{"params": self._parameters}],
            train.lr,
            weight_decay=train.weight_decay,
            fused=gpu,
            capturable=speed.cuda_graph,
        )
        self._captured = Captured() if speed.cuda_graph else None

    def error(self, batch: Batch, wrapped: nn.Module | None = None) -> Tensor:
        """The loss, summed over the batch's targets."""
        taught = self.model.training and getattr(self.model, "teacher_forcing", False)
        return summed_loss(forward(wrapped or self.model, batch.inputs, *[batch.target] * taught), batch, self._train)

    def step(self, batch: Batch, targets: int, lr: float, votes: Sequence[bool] = ()) -> Outcome:
        """One optimiser step on the mean over all ranks' `targets`. The host waits only for its outcome."""
        self.model.train()
        numbers = torch.tensor([max(targets, 1), lr, *votes]).to(self._group.device, non_blocking=True)
        if self._captured and not (self.gradient_sum and self.gradient_sum.timed):
            report = self._captured(self._step, batch, numbers[0], numbers[1], numbers[2:])
        else:
            report = self._step(batch, numbers[0], numbers[1] if self._captured else lr, numbers[2:])
        (norm, *sums), ranks = report.tolist(), self._group.size
        return Outcome(sums[:ranks], norm, [count > 0 for count in sums[ranks:]])

    def _step(self, batch: Batch, targets: Tensor, lr: Tensor | float, votes: Tensor) -> Tensor:
        """Returns the gradient norm, each rank's error, and the counts of votes."""
        errors, norm = votes.new_zeros(self._group.size), votes.new_zeros(())
        if self._parameters:
            errors[self._group.rank] = self._backward(batch, targets)
            norm = nn.utils.clip_grad_norm_(self._parameters, self._train.clip_norm or torch.inf)
            self.optimiser.param_groups[0]["lr"] = lr
            self.optimiser.step()
        else:
            errors[self._group.rank] = self.error(batch)
        return torch.cat([norm[None], self._group.sum_on_device(torch.cat([errors, votes]))])

    def _backward(self, batch: Batch, targets: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        ddp = self.gradient_sum.ddp if self.gradient_sum else None
        parts, total = batch.split(self.micro_batch), batch.target.new_zeros(())
        for part in parts:
            with ddp.no_sync() if ddp and part is not parts[-1] else contextlib.nullcontext():
                error = self.error(part, ddp)
                (error / targets).backward()
            total += error.detach()
        if self.gradient_sum and not ddp:
            self.gradient_sum.sum_now()
        return total
