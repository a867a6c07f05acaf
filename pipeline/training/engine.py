"""A model on its device: its forward and optimiser steps. Training and benchmarks share it."""

import contextlib

import torch
from torch import Tensor, nn

from hpc.gradients import GradientSum
from hpc.group import Group
from models.interface import Inputs
from pipeline.conf.settings import Train
from pipeline.training.losses import summed_loss
from pipeline.training.windows import Batch


def forward(model: nn.Module, inputs: Inputs, *target: Tensor) -> Tensor:
    device = inputs.forcing.device.type
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        return model(inputs, *target)


class Engine:
    def __init__(self, model: nn.Module, train: Train, micro_batch: int, group: Group) -> None:
        self.model, self.micro_batch, self._train = model.to(group.device), micro_batch, train
        self._parameters = list(model.parameters())  # persistence has none
        self.gradient_sum = GradientSum(self.model, group) if group.joined and self._parameters else None
        self.optimiser = torch.optim.AdamW(
            [{"params": self._parameters}], train.lr, weight_decay=train.weight_decay, fused=group.device.type == "cuda"
        )

    def error(self, batch: Batch, wrapped: nn.Module | None = None) -> Tensor:
        """The loss, summed over the batch's targets."""
        taught = self.model.training and getattr(self.model, "teacher_forcing", False)
        return summed_loss(forward(wrapped or self.model, batch.inputs, *[batch.target] * taught), batch, self._train)

    def backward(self, batch: Batch, targets: int) -> tuple[Tensor, Tensor]:
        """Gradients of the mean over all ranks' `targets`. Returns this rank's error and the gradient norm."""
        self.model.train()
        self.optimiser.zero_grad()
        ddp = self.gradient_sum.ddp if self.gradient_sum else None
        parts, total = batch.split(self.micro_batch), batch.target.new_zeros(())
        if not self._parameters:
            return self.error(batch), total
        for part in parts:
            with ddp.no_sync() if ddp and part is not parts[-1] else contextlib.nullcontext():
                error = self.error(part, ddp)
                (error / max(targets, 1)).backward()
            total += error.detach()
        return total, nn.utils.clip_grad_norm_(self._parameters, self._train.clip_norm or torch.inf)

    def update(self, lr: float) -> None:
        self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.step()
