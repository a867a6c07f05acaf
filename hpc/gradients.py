"""Summing gradients over the ranks."""

import time
import warnings

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from hpc.group import Group


class GradientSum:
    """Sums a model's gradients, and does not average them, in float64.

    DDP reorders its buckets after the first step. In float32 that would change the rounding, and a resumed run
    would drift from an undisturbed one. A CUDA graph cannot record DDP's host-side bookkeeping: it calls `sum_now`.
    """

    def __init__(self, model: torch.nn.Module, group: Group, with_ddp: bool = True) -> None:
        self.timed = False  # timing waits for the device, so it is off in training
        self.seconds = 0.0
        self.ddp: DistributedDataParallel | None = None
        self._device, self._parameters = group.device, list(model.parameters())
        if not with_ddp:
            for parameter in self._parameters:
                dist.broadcast(parameter.detach(), 0)
            return
        with warnings.catch_warnings():
            # torch 2.13 renames this option, but 2.11 knows only the old name.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            gpus = [group.device] if group.device.type == "cuda" else None
            self.ddp = DistributedDataParallel(model, device_ids=gpus, broadcast_buffers=False)
        self.ddp.register_comm_hook(self, GradientSum._reduce)

    def sum_now(self) -> None:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        parts = self._summed(torch.cat([own.flatten() for own in gradients])).split([g.numel() for g in gradients])
        torch._foreach_copy_(gradients, [part.view_as(own) for part, own in zip(parts, gradients, strict=True)])

    def _summed(self, flat: torch.Tensor) -> torch.Tensor:
        started = clock(self._device) if self.timed else 0
        total = flat.double()
        dist.all_reduce(total)
        if self.timed:
            self.seconds += clock(self._device) - started
        return flat.copy_(total)

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        total = self._summed(bucket.buffer())
        done: torch.futures.Future[torch.Tensor] = torch.futures.Future(
            devices=[total.device] if total.is_cuda else None
        )
        done.set_result(total)
        return done


def clock(device: torch.device) -> float:
    """The time once the device has caught up."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
