"""The least time that a training step could take: its arithmetic and its memory traffic at this device's best rates."""

from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from hpc.gradients import clock
from models import kernels
from pipeline.conf.learning import Model
from pipeline.training.engine import Engine
from pipeline.training.samples import Batch

PASSES = 3  # the backward pass has two products for each of the forward pass


def work(settings: Model, engine: Engine, batch: Batch) -> tuple[float, float]:
    """A step's operations in matrix products, with nothing recomputed, and the bytes that it must move."""
    windows, past, nodes, channels = batch.inputs.forcing.shape
    moved = 4 * (batch.inputs.forcing.numel() + 7 * sum(weight.numel() for weight in engine.model.parameters()))
    if (settings.name, settings.encoder, settings.convolution) != ("hydrogat", "transformer", "gat"):
        with kernels.using("plain"), torch.no_grad(), FlopCounterMode(display=False) as counter:
            engine.error(batch.split(1)[0])
        return PASSES * windows * counter.get_total_flops(), moved
    width, rows = settings.width, windows * past * nodes
    keys = sum(min(step + 1, settings.attention_window) for step in range(past)) / past
    encoder = width * (4 * (channels + 2) + 2 * keys + width + 2 * settings.feed_forward)
    routing = width * (4 * width + 8 * settings.heads)
    return PASSES * 2 * rows * (encoder + routing), moved + 2 * 4 * rows * width  # states are written, then read


def best_rates(device: torch.device) -> tuple[float, float]:
    """Operations and bytes per second."""

    def least_seconds(function: Callable[[], object]) -> float:
        seconds = []
        for _ in range(5):
            started = clock(device)
            function()
            seconds.append(clock(device) - started)
        return min(seconds)

    size, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (1024, torch.float32)
    matrix = torch.rand(size, size, dtype=dtype, device=device)
    # The same product as a convolution goes to another library, which on some CPUs is twice as fast.
    image, kernel = matrix.view(1, 8, -1, size).permute(0, 3, 1, 2), matrix[..., None, None]
    product_s = min(least_seconds(lambda: matrix @ matrix), least_seconds(lambda: torch.conv2d(image, kernel)))
    source, copy = torch.ones(2, 2**25, device=device)
    return 2 * size**3 / product_s, 2 * source.nbytes / least_seconds(lambda: copy.copy_(source))
