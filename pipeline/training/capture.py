"""Replaying a function of fixed-shape tensors from one CUDA graph."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Kernels compile, NCCL connects and the optimiser makes its state in these. They are real steps, so none is lost.
EAGER_CALLS = 3


def map_tensors(function: Callable[..., Tensor], tree: Any, *others: Any) -> Any:
    """Apply `function` to the tensors in like places of dataclasses, dicts, lists and tuples."""
    if isinstance(tree, Tensor):
        return function(tree, *others)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return dataclasses.replace(tree, **map_tensors(function, vars(tree), *map(vars, others)))
    if isinstance(tree, dict):
        return {key: map_tensors(function, value, *(other[key] for other in others)) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        parts = (map_tensors(function, *alike) for alike in zip(tree, *others, strict=True))
        return getattr(tree, "_make", type(tree))(parts)
    if any(other != tree for other in others):
        raise ValueError(f"a captured step cannot change {tree!r}, which is not a tensor")
    return tree


def _refill(held: Tensor, new: Tensor) -> Tensor:
    if held.shape != new.shape:
        raise ValueError(f"a step captured for shape {tuple(held.shape)} cannot take {tuple(new.shape)}")
    return held.copy_(new)


class Captured:
    """Call it with the same function each time. The next call overwrites the result."""

    def __init__(self) -> None:
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._calls = 0
        self._held: tuple[Any, ...] = ()

    def __call__(self, function: Callable[..., Tensor], *args: Any) -> Tensor:
        self._held = map_tensors(_refill, self._held, args) if self._calls else map_tensors(Tensor.clone, args)
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._result = function(*self._held)
            torch.cuda.current_stream().wait_stream(self._stream)
            return self._result
        if self._calls == EAGER_CALLS + 1:
            # NCCL's watchdog thread queries events, which the default mode would take for a fault.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = function(*self._held)
        self._graph.replay()
        return self._result
