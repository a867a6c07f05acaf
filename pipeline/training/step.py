"""One optimiser step, taken together with the other ranks. The training loop and the benchmarks share it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hpc.gradients import GradientSum
from hpc.group import Group
from models.contract import Model
from models.interface import Batch, Error, Network
from pipeline.conf.learning import Train
from pipeline.conf.speed import Speed
from pipeline.data.ready_model import forward
from pipeline.errors import InputError
from pipeline.training.capture import Captured


@dataclass(frozen=True)
class StepResult:
    losses: list[float]  # each rank's, summed over its targets
    gradient_norm: float
    should_stop: bool  # whether any rank asked for it
    should_save: bool


class Objective(nn.Module):
    """From a batch to its summed loss. DDP wraps this, so that it also sees weights which only the loss uses."""

    def __init__(self, model: Model, error_on: Callable[[Network], Error]) -> None:
        super().__init__()
        self.model = model
        self._error_on = error_on

    def forward(self, batch: Batch) -> Tensor:
        return self.model.loss(forward(self.model, batch), batch, self._error_on(batch.network))


class OptimiserStep:
    def __init__(self, objective: Objective, train: Train, micro_batch: int, group: Group, speed: Speed) -> None:
        on_gpu = group.device.type == "cuda"
        if speed.cuda_graph and not on_gpu:
            raise InputError("speed.cuda_graph: needs a GPU")
        self.objective = objective
        self.micro_batch = micro_batch
        self._clip_norm = train.clip_norm or torch.inf
        self._group = group
        self._parameters = list(objective.parameters())
        self._learns = any(parameter.requires_grad for parameter in self._parameters)
        self.gradient_sum = None
        if group.joined and self._learns:
            self.gradient_sum = GradientSum(objective, group, with_ddp=not speed.cuda_graph)
        self._optimiser = torch.optim.AdamW(
            [{"params": self._parameters}],
            train.lr,
            weight_decay=train.weight_decay,
            fused=True,
            capturable=speed.cuda_graph,
        )
        self._captured = Captured(lambda batch, numbers: self._step([batch], (), numbers)) if speed.cuda_graph else None

    def __call__(
        self,
        batches: Sequence[Batch],
        targets: int,
        lr: float,
        should_stop: bool = False,
        should_save: bool = False,
        seeds: Sequence[int] = (),
    ) -> StepResult:
        """Descend on the mean loss over all ranks' `targets`. The host waits for the device once, at the end.

        The batches may lie on different networks. Each one's dropout follows from its seed, if it has one.
        """
        self.objective.train()
        numbers = torch.tensor([max(targets, 1), lr, should_stop, should_save])
        numbers = numbers.to(self._group.device, non_blocking=True)
        if self._captured is None:
            self._optimiser.param_groups[0]["lr"] = lr
        is_timed = self.gradient_sum and self.gradient_sum.timed  # a replay cannot be timed in parts
        if self._captured and not is_timed:
            if seeds:  # a replay cannot seed
                torch.manual_seed(seeds[0])
            report = self._captured(batches[0], numbers)
        else:
            report = self._step(batches, seeds, numbers)
        gradient_norm, *losses, stop_votes, save_votes = report.tolist()
        return StepResult(losses, gradient_norm, stop_votes > 0, save_votes > 0)

    def moments(self) -> dict[str, Any]:
        """The optimiser's state, for a checkpoint."""
        state = self._optimiser.state_dict()["state"]
        return {"state": {index: {name: value.cpu() for name, value in own.items()} for index, own in state.items()}}

    def load_moments(self, stored: dict[str, Any]) -> None:
        """The optimiser keeps its own options, since a run may resume on another kind of device."""
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": stored["state"]})

    def _step(self, batches: Sequence[Batch], seeds: Sequence[int], numbers: Tensor) -> Tensor:
        """Returns the gradient's norm, each rank's loss, and the counts of votes to stop and to save."""
        targets, lr, votes = numbers[0], numbers[1], numbers[2:]
        losses = numbers.new_zeros(self._group.size)
        gradient_norm = numbers.new_zeros(())
        if self._learns:
            losses[self._group.rank] = self._backward(batches, seeds, targets)
            gradient_norm = nn.utils.clip_grad_norm_(self._parameters, self._clip_norm)
            if self._captured:  # a replay can only read the rate from a tensor
                self._optimiser.param_groups[0]["lr"] = lr
            self._optimiser.step()
        else:
            losses[self._group.rank] = sum(map(self.objective, batches), numbers.new_zeros(()))
        return torch.cat([gradient_norm[None], self._group.sum_on_device(torch.cat([losses, votes]))])

    def _backward(self, batches: Sequence[Batch], seeds: Sequence[int], targets: Tensor) -> Tensor:
        self._optimiser.zero_grad()
        ddp = self.gradient_sum.ddp if self.gradient_sum else None
        total = batches[0].target.new_zeros(())
        for number, batch in enumerate(batches):
            if seeds:
                torch.manual_seed(seeds[number])
            micro_batches = batch.split(self.micro_batch)
            for micro_batch in micro_batches:
                # The ranks' gradients are summed once, with the last micro-batch.
                is_last = number == len(batches) - 1 and micro_batch is micro_batches[-1]
                with ddp.no_sync() if ddp and not is_last else contextlib.nullcontext():
                    loss = (ddp or self.objective)(micro_batch)
                    (loss / targets).backward()
                total += loss.detach()
        if self.gradient_sum and not ddp:
            self.gradient_sum.sum_now()
        return total
