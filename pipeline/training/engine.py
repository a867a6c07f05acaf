"""A model on its device: building it, and its forward and optimiser steps. Training and benchmarks share it."""

import contextlib
import inspect
import pkgutil

import torch
from torch import Tensor, nn

from hpc.gradients import GradientSum
from hpc.group import Group
from models import REGISTRY
from models.interface import Inputs, Network
from pipeline.conf.basin import Window
from pipeline.conf.settings import Model, Train
from pipeline.terrain.graph import BasinGraph
from pipeline.training.windows import Batch

# What training keeps for the backward pass, per node, past step and hidden feature, in float32.
ACTIVATION_BYTES = 200
CPU_ACTIVATION_BUDGET = 2.5e9


def network_of(graph: BasinGraph) -> Network:
    return Network(*map(torch.as_tensor, (graph.downstream, graph.gauges.node, graph.gauges.downstream)))


def build_model(settings: Model, network: Network, channels: int, window: Window) -> nn.Module:
    """A model gets those of the `model.*` settings that its constructor names."""
    constructor = pkgutil.resolve_name(REGISTRY[settings.name])
    options = {name: value for name, value in settings if name in inspect.signature(constructor).parameters}
    return constructor(network, channels, window.past, window.future, **options)


def fitting_batch(settings: Model, nodes: int, window: Window, device: torch.device) -> int:
    """How many windows fit in one pass."""
    budget = torch.cuda.mem_get_info(device)[1] / 2 if device.type == "cuda" else CPU_ACTIVATION_BUDGET
    return max(1, int(budget / (ACTIVATION_BYTES * nodes * window.past * settings.width)))


def forward(model: nn.Module, inputs: Inputs) -> Tensor:
    device = inputs.forcing.device.type
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        return model(inputs)


def squared_error(model: nn.Module, batch: Batch) -> Tensor:
    return ((forward(model, batch.inputs) - batch.target).square() * batch.weight).sum()


class Engine:
    def __init__(self, model: nn.Module, train: Train, micro_batch: int, group: Group) -> None:
        self.model, self.micro_batch, self._clip_norm = model.to(group.device), micro_batch, train.clip_norm
        self.gradient_sum = GradientSum(self.model, group) if group.joined else None
        fused = group.device.type == "cuda"
        self.optimiser = torch.optim.AdamW(model.parameters(), train.lr, weight_decay=train.weight_decay, fused=fused)

    def backward(self, batch: Batch, targets: int) -> tuple[Tensor, Tensor]:
        """Gradients of the mean over all ranks' `targets`. Returns this rank's squared error and the gradient norm."""
        self.model.train()
        self.optimiser.zero_grad()
        ddp = self.gradient_sum.ddp if self.gradient_sum else None
        parts, total = batch.split(self.micro_batch), batch.target.new_zeros(())
        for part in parts:
            with ddp.no_sync() if ddp and part is not parts[-1] else contextlib.nullcontext():
                error = squared_error(ddp or self.model, part)
                (error / max(targets, 1)).backward()
            total += error.detach()
        return total, nn.utils.clip_grad_norm_(self.model.parameters(), self._clip_norm or torch.inf)

    def update(self, lr: float) -> None:
        self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.step()
