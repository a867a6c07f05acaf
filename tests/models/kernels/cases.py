"""Random cases for the kernels, and the comparison with their plain twins."""

import numpy as np
import torch

from models import kernels
from models.kernels.forest import Catchment, Cell, Forest
from models.kernels.layer import FeedForward, Layer


def random_forest(rng, nodes, weighted=False):
    """Shuffled, with several outlets, and with 8 inflows into one node if there is room."""
    below, room = [-1], [8]
    for node in range(1, nodes):
        parent = 0 if node <= 8 else -1 if rng.random() < 0.05 else rng.choice(np.flatnonzero(room)[-12:])
        room[parent] -= parent >= 0
        below.append(parent)
        room.append(8)
    name, downstream = rng.permutation(nodes), np.empty(nodes, int)
    downstream[name] = np.where(np.array(below) < 0, -1, name[below])
    return Forest(torch.tensor(downstream), torch.tensor(rng.uniform(0.05, 1, nodes)).float() if weighted else None)


def scan_case(seed, nodes, steps, batch, heads, size, gauges=0, last_only=False, device="cpu"):
    rng, width = np.random.default_rng(seed), heads * size
    forest, gauge_forest = (random_forest(rng, count, seed % 2).to(device) for count in (nodes, gauges or 1))
    gauge_node = torch.tensor(rng.permutation(nodes)[:gauges], device=device)
    cell = [(2 * width + 4 * heads, width), (2 * width,), (width + 2 * heads, 2 * width), (width,)]
    shapes = [(nodes, steps, batch, width), *cell, *([*cell, (width,)] if gauges else [])]

    def function(encoded, *weights):
        weights = [weight * weight.shape[-1] ** -0.5 for weight in weights]
        other = Catchment(gauge_forest, Cell(*weights[4:8]), gauge_node, weights[8].sigmoid()) if gauges else None
        return kernels.scan(encoded, forest, Cell(*weights[:4]), other, last_only)

    return function, [torch.tensor(rng.normal(size=shape), device=device) for shape in shapes]


def attention_case(seed, nodes, steps, batch, heads, size, window, device="cpu"):
    rng = np.random.default_rng(seed)
    shapes = [(nodes, steps, batch, 3 * heads * size), (heads, window), *[(nodes, steps, batch, heads)] * (seed % 2)]

    def function(packed, *biases):
        return kernels.banded_attention(*packed.chunk(3, -1), *biases)

    return function, [torch.tensor(rng.normal(size=shape), device=device) for shape in shapes]


def encoder_case(seed, nodes, steps, batch, heads, size, window, hidden, dropped, device="cpu"):
    rng, width, channels = np.random.default_rng(seed), heads * size, 1 + seed % 5
    merge, expand, contract = (
        [(out, given), (out,)] for out, given in ((width, width), (hidden, width), (width, hidden))
    )
    before = [
        (nodes, steps, batch, channels),
        (4 * width + heads, channels),
        (steps, 4 * width + heads),
        (heads, window),
    ]
    shapes = [*before, *merge, (width,), (width,), *expand, *contract, (width,), (width,)]

    def function(series, *weights):
        return kernels.encode(series, Layer(*weights[:3], FeedForward(*weights[3:])), dropped)

    return function, [torch.tensor(rng.normal(size=shape) * 0.4, device=device) for shape in shapes]


def results(choice, dtype, function, inputs):
    """The output and every gradient."""
    with kernels.using(choice):
        torch.manual_seed(0)
        inputs = [x.detach().to(dtype).requires_grad_() for x in inputs]
        out = function(*inputs)
        weight = torch.tensor(np.random.default_rng(0).normal(size=out.shape)).to(out)
        return [out.detach(), *torch.autograd.grad(out, inputs, weight)]


def assert_near(got, expected, tolerance):
    for number, (one, other) in enumerate(zip(got, expected, strict=True)):
        assert one.shape == other.shape
        assert (one - other).norm() <= tolerance * (other.norm() + 0.1), f"result {number}"


def assert_matches_twin(choice, dtype, case, tolerance):
    assert_near(results(choice, dtype, *case), results("plain", torch.float64, *case), tolerance)
