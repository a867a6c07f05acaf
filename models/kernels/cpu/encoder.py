"""A whole transformer layer, one tile and step at a time. The backward pass keeps nothing but the input."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.kernels.cpu.attention import attend, attend_backward, dot
from models.kernels.cpu.lanes import LANES, add_to, full, get, if_above, if_kept, put, to_keys
from models.kernels.cpu.tiles import (
    Array,
    add_outer,
    adjacent,
    helper,
    kernel,
    multiply,
    node_jobs,
    outer_blocks,
    read,
    run,
    summed_outer,
    tiled,
    write,
)
from models.kernels.layer import LEVELS, NORM_EPSILON, FeedForward, Layer


class Linear(NamedTuple):
    matrix: Any
    transposed: Any
    bias: Any
    d_matrix: Any
    d_bias: Any


class Norm(NamedTuple):
    gain: Any
    shift: Any
    d_gain: Any
    d_shift: Any
    unit: Any  # (width + 1, LANES): the standardised input, then 1 over its deviation


class Mask(NamedTuple):
    keys: Any
    seed: int
    dropped: int


@helper
def _drop(tile: Array, mask: Mask, first_feature: int) -> None:
    if mask.dropped:
        scale = full(tile, LEVELS / (LEVELS - mask.dropped))
        for feature in range(len(tile)):
            value = get(tile, feature) * scale
            put(tile, feature, if_kept(value, mask.keys, first_feature + feature, mask.dropped))


@helper
def _add_and_norm(out: Array, norm: Norm, residual: Array) -> None:
    width, unit, mean = len(out), norm.unit, full(out, 0)
    for feature in range(width):
        add_to(out, feature, get(residual, feature))
        mean += get(out, feature)
    for feature in range(width):
        put(unit, feature, get(out, feature) - mean * (1 / width))
    scale = 1 / math.sqrt(dot(unit, unit, width) * (1 / width) + NORM_EPSILON)
    put(unit, width, scale)
    for feature in range(width):
        put(unit, feature, get(unit, feature) * scale)
        put(out, feature, get(unit, feature) * get(norm.gain, feature) + get(norm.shift, feature))


@helper
def _norm_backward(d_out: Array, norm: Norm, copy: Array) -> None:
    """Turns `d_out` into the input's gradient, and writes that to `copy` too."""
    width, unit, mean = len(d_out), norm.unit, full(d_out, 0)
    for feature in range(width):
        add_to(norm.d_gain, feature, get(d_out, feature) * get(unit, feature))
        add_to(norm.d_shift, feature, get(d_out, feature))
        put(d_out, feature, get(d_out, feature) * get(norm.gain, feature))
        mean += get(d_out, feature)
    along = dot(d_out, unit, width)
    for feature in range(width):
        d_input = (get(d_out, feature) - (mean + along * get(unit, feature)) * (1 / width)) * get(unit, width)
        put(d_out, feature, d_input)
        put(copy, feature, d_input)


@helper
def _linear_backward(d_input: Array, linear: Linear, d_bias: Array, d_out: Array, given: Array, plus: Array) -> None:
    for feature in range(len(d_out)):
        add_to(d_bias, feature, get(d_out, feature))
    add_outer(linear.d_matrix, d_out, given)
    multiply(d_input, linear.transposed, d_out, plus)


@kernel
def _sweep(
    series: Any,
    tiles: Array,
    sample: int,
    backward: bool,
    mask: Mask,
    linears: Any,
    norms: Any,
    age_bias: Array,
    scratch: Any,
) -> None:
    """`series` is the input, the output or its gradient, and the input's gradient."""
    project, merge, expand, contract = linears
    ring, d_ring, share, d_age_bias, narrow, wide, given = scratch
    mixed, attended, out, d_residual, d_branch = narrow[0], narrow[1], narrow[2], narrow[3], narrow[4]
    hidden, d_hidden, zeros = wide[0, : len(expand.matrix)], wide[1, : len(expand.matrix)], wide[2]
    (_, steps, batch, _), width, window = series[0].shape, len(out), len(ring)
    for nodes in tiles:
        for step in range(steps + (window - 1) * backward):
            if step < steps:
                for lane in range(LANES):
                    mask.keys[lane] = (nodes[lane] * steps + step) * batch + sample
                to_keys(mask.keys, mask.seed)
                read(given, series[0][:, step, sample], nodes)
                multiply(ring[step % window], project.matrix, given, project.bias[step])
                attend(mixed, ring, step, age_bias, share)
                multiply(attended, merge.matrix, mixed, merge.bias[0])
                _drop(attended, mask, np.intp(0))
                _add_and_norm(attended, norms[0], ring[step % window, -width:])
                multiply(hidden, expand.matrix, attended, expand.bias[0])
                for feature in range(len(hidden)):
                    put(hidden, feature, if_above(get(hidden, feature), 0, get(hidden, feature), 0))
                _drop(hidden, mask, width)
                multiply(out, contract.matrix, hidden, contract.bias[0])
                _drop(out, mask, width + len(hidden))
                _add_and_norm(out, norms[1], attended)
            if not backward:
                write(out, series[1][:, step, sample], nodes)
            elif step < steps:
                read(d_residual, series[1][:, step, sample], nodes)
                _norm_backward(d_residual, norms[1], d_branch)
                _drop(d_branch, mask, width + len(hidden))
                _linear_backward(d_hidden, contract, contract.d_bias[0], d_branch, hidden, zeros)
                for feature in range(len(hidden)):
                    d_kept = get(d_hidden, feature) * (LEVELS / (LEVELS - mask.dropped))
                    put(d_hidden, feature, if_above(get(hidden, feature), 0, d_kept, 0))
                _linear_backward(d_residual, expand, expand.d_bias[0], d_hidden, attended, d_residual)
                _norm_backward(d_residual, norms[0], d_branch)
                _drop(d_branch, mask, np.intp(0))
                _linear_backward(out, merge, merge.d_bias[0], d_branch, mixed, zeros)
                attend_backward(d_ring, d_age_bias, out, mixed, ring, step, share)
                d_embedded = d_ring[step % window, -width:]
                for feature in range(width):
                    put(d_embedded, feature, get(d_residual, feature))
            done = step - window + 1
            if backward and done >= 0:
                read(given, series[0][:, done, sample], nodes)
                _linear_backward(given, project, project.d_bias[done], d_ring[done % window], given, zeros)
                write(given, series[2][:, done, sample], nodes)


def _launch(series: tuple[Tensor, ...], layer: Layer, seed: int, dropped: int, backward: bool) -> list[Tensor]:
    """Returns the gradients in the order of the layer's fields."""
    nodes, _, batch, channels = series[0].shape
    jobs, weights, age_bias = node_jobs(nodes, batch), layer.feed_forward, layer.age_bias.contiguous()
    (hidden, width), (heads, window) = weights.expand.shape, age_bias.shape

    def own(*shape: int) -> Tensor:
        return age_bias.new_zeros(len(jobs), *shape, LANES)

    def linear(matrix: Tensor, bias: Tensor) -> tuple[Linear, list[Linear]]:
        bias = torch.atleast_2d(bias)
        whole = Linear(
            matrix.contiguous(),
            matrix.T.contiguous(),
            tiled(bias),
            outer_blocks(matrix, len(jobs)),
            own(*bias.shape),
        )
        return whole, [Linear(*whole[:3], *parts) for parts in zip(*whole[3:], strict=True)]

    def norm(gain: Tensor, shift: Tensor) -> tuple[Norm, list[Norm]]:
        whole = Norm(tiled(gain), tiled(shift), own(width), own(width), own(width + 1))
        return whole, [Norm(*whole[:2], *parts) for parts in zip(*whole[2:], strict=True)]

    linears, own_linears = zip(
        *(linear(*pair) for pair in (layer[:2], weights[:2], weights[4:6], weights[6:8])), strict=True
    )
    norms, own_norms = zip(*(norm(*pair) for pair in (weights[2:4], weights[8:])), strict=True)
    shapes = [(window, len(layer.project))] * 2 + [(heads, window)] * 2
    scratch = [own(*shape) for shape in (*shapes, (5, width), (3, max(hidden, width, channels)), (channels,))]
    masks = [Mask(keys, seed, dropped) for keys in torch.empty(len(jobs), LANES, dtype=torch.int32)]
    parts = zip(jobs, masks, *(zip(*kind, strict=True) for kind in (own_linears, own_norms, scratch)), strict=True)
    run(_sweep, series, [(*job, backward, mask, a, b, age_bias, c) for job, mask, a, b, c in parts])
    if not backward:
        return []
    d_linears = [(summed_outer(one.d_matrix, one.matrix), one.d_bias.sum((0, 3))) for one in linears]
    merge, expand, contract = ((d_matrix, d_bias[0]) for d_matrix, d_bias in d_linears[1:])
    first, second = ((one.d_gain.sum((0, 2)), one.d_shift.sum((0, 2))) for one in norms)
    return [*d_linears[0], scratch[3].sum((0, 3)), *merge, *first, *expand, *contract, *second]


def _layer(project: Tensor, offset: Tensor, age_bias: Tensor, *others: Tensor) -> Layer:
    return Layer(project, offset, age_bias, FeedForward(*others))


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, seed: int, dropped: int, series: Tensor, *weights: Tensor) -> Tensor:
        nodes, steps, batch, _ = series.shape
        out = series.new_empty(batch, steps, nodes, len(weights[-1])).transpose(0, 2)  # as the scan reads it
        _launch((series, out, series), _layer(*weights), seed, dropped, backward=False)
        ctx.mask = seed, dropped
        ctx.save_for_backward(series, *weights)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> Any:
        series, *weights = ctx.saved_tensors
        d_series, (seed, dropped) = torch.empty_like(series), ctx.mask
        return (
            None,
            None,
            d_series,
            *_launch((series, adjacent(d_out), d_series), _layer(*weights), seed, dropped, True),
        )


def encode(series: Tensor, layer: Layer, seed: Tensor, dropped: int) -> Tensor:
    return _Encode.apply(int(seed), dropped, adjacent(series), *layer[:3], *layer.feed_forward)
