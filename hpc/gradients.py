"""Summing gradients over the ranks."""

import time
import warnings

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from hpc.group import Group


class GradientSum:
    """Wraps a model in DDP so that gradients are summed, not averaged, and in float64.

    DDP reorders its buckets after the first step. In float32 that would change the rounding, and a resumed run
    would drift from an undisturbed one.
    """

    def __init__(self, model: torch.nn.Module, group: Group) -> None:
        self.timed = False  # timing waits for the device, so it is off in training
        self.seconds = 0.0
        self._device = group.device
        with warnings.catch_warnings():
            # torch 2.13 renames this option, but 2.11 knows only the old name.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            gpus = [group.device] if group.device.type == "cuda" else None
            self.ddp = DistributedDataParallel(model, device_ids=gpus, broadcast_buffers=False)
        self.ddp.register_comm_hook(self, GradientSum._reduce)

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        started = clock(self._device) if self.timed else 0
        total = bucket.buffer().double()
        dist.all_reduce(total)
        if self.timed:
            self.seconds += clock(self._device) - started
        done: torch.futures.Future[torch.Tensor] = torch.futures.Future(
            devices=[total.device] if total.is_cuda else None
        )
        done.set_result(bucket.buffer().copy_(total))
        return done


def clock(device: torch.device) -> float:
    """The time once the device has caught up."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
