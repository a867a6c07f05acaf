"""Replaying a training step from one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from models.interface import Batch

# Kernels compile, NCCL connects and the optimiser makes its state in these. They are real steps, so none is lost.
EAGER_CALLS = 3


class Captured:
    """A graph reads fixed addresses, so each call's tensors are copied there. The next call overwrites the result."""

    def __init__(self, step: Callable[[Batch, Tensor], Tensor]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self, batch: Batch, numbers: Tensor) -> Tensor:
        if self._calls == 0:
            self._batch = batch.map(Tensor.clone)
            self._numbers = numbers.clone()
        else:
            self._refill(batch, numbers)
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._result = self._step(self._batch, self._numbers)
            torch.cuda.current_stream().wait_stream(self._stream)
            return self._result
        if self._calls == EAGER_CALLS + 1:
            # NCCL's watchdog thread queries events, which the default mode would take for a fault.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._step(self._batch, self._numbers)
        self._graph.replay()
        return self._result

    def _refill(self, batch: Batch, numbers: Tensor) -> None:
        for held, new in zip(self._batch.series().values(), batch.series().values(), strict=True):
            if held.shape != new.shape:
                raise ValueError(f"a step captured for shape {tuple(held.shape)} cannot take {tuple(new.shape)}")
            held.copy_(new)
        self._numbers.copy_(numbers)
