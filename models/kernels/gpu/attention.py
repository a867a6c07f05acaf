"""Banded attention. A program takes one head of a block of rows; the row one step back is `batch` rows up."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from models.kernels.gpu.blocks import as_rows, load, load_one, own_rows, padded, softmax_step, store

BLOCK_ROWS = 64


@triton.jit
def _forward(
    query: tensor, key: tensor, value: tensor, key_bias: tensor, age_bias: tensor, out: tensor, log_total: tensor,
    query_stride: int, key_stride: int, value_stride: int, bias_stride: int, rows: int, steps: int, batch: int,
    HEADS: constexpr, SIZE: constexpr, PAD: constexpr, WINDOW: constexpr, SCALE: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row, head = own_rows(BLOCK), tl.program_id(1)
    live, step, first = row < rows, row // batch % steps, head * SIZE
    own = load(query + first, row, live, query_stride, SIZE, PAD) * SCALE
    peak, total, mixed = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32), tl.zeros_like(own)
    for age in range(WINDOW):
        other, seen = row - age * batch, live & (step >= age)
        score = tl.sum(own * load(key + first, other, seen, key_stride, SIZE, PAD), 1)
        score += load_one(key_bias + head, other, seen, bias_stride) + tl.load(age_bias + head * WINDOW + age)
        heard = load(value + first, other, seen, value_stride, SIZE, PAD)
        peak, total, mixed = softmax_step(peak, total, mixed, tl.where(seen, score, -1e30), heard)
    store(out + first, row, live, HEADS * SIZE, SIZE, mixed / total[:, None])
    tl.store(log_total + row * HEADS + head, peak + tl.log(total), live)


@triton.jit
def _backward_as_query(
    query: tensor, key: tensor, value: tensor, key_bias: tensor, age_bias: tensor, out: tensor, log_total: tensor,
    d_out: tensor, mean: tensor, d_query: tensor, d_age_bias: tensor, query_stride: int, key_stride: int,
    value_stride: int, bias_stride: int, rows: int, steps: int, batch: int,
    HEADS: constexpr, SIZE: constexpr, PAD: constexpr, WINDOW: constexpr, SCALE: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row, head = own_rows(BLOCK), tl.program_id(1)
    live, step, first = row < rows, row // batch % steps, head * SIZE
    own = load(query + first, row, live, query_stride, SIZE, PAD) * SCALE
    d_mixed = load(d_out + first, row, live, HEADS * SIZE, SIZE, PAD)
    own_mean = tl.sum(d_mixed * load(out + first, row, live, HEADS * SIZE, SIZE, PAD), 1)
    own_total, d_own = load_one(log_total + head, row, live, HEADS), tl.zeros_like(own)
    for age in range(WINDOW):
        other, seen = row - age * batch, live & (step >= age)
        other_key = load(key + first, other, seen, key_stride, SIZE, PAD)
        score = tl.sum(own * other_key, 1) + load_one(key_bias + head, other, seen, bias_stride)
        share = tl.exp(tl.where(seen, score + tl.load(age_bias + head * WINDOW + age) - own_total, -1e30))
        d_score = share * (tl.sum(d_mixed * load(value + first, other, seen, value_stride, SIZE, PAD), 1) - own_mean)
        d_own += d_score[:, None] * other_key
        tl.store(d_age_bias + (tl.program_id(0) * HEADS + head) * WINDOW + age, tl.sum(d_score))
    store(d_query + first, row, live, HEADS * SIZE, SIZE, d_own * SCALE)
    tl.store(mean + row * HEADS + head, own_mean, live)


@triton.jit
def _backward_as_key(
    query: tensor, key: tensor, value: tensor, key_bias: tensor, age_bias: tensor, log_total: tensor, d_out: tensor,
    mean: tensor, d_key: tensor, d_value: tensor, d_key_bias: tensor, query_stride: int, key_stride: int,
    value_stride: int, bias_stride: int, rows: int, steps: int, batch: int,
    HEADS: constexpr, SIZE: constexpr, PAD: constexpr, WINDOW: constexpr, SCALE: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row, head = own_rows(BLOCK), tl.program_id(1)
    live, step, first = row < rows, row // batch % steps, head * SIZE
    own_key = load(key + first, row, live, key_stride, SIZE, PAD)
    own_value = load(value + first, row, live, value_stride, SIZE, PAD)
    own_bias = load_one(key_bias + head, row, live, bias_stride)
    d_own_key, d_own_value, d_own_bias = tl.zeros_like(own_key), tl.zeros_like(own_key), tl.zeros_like(own_bias)
    for age in range(WINDOW):
        other, seen = row + age * batch, live & (step + age < steps)
        asking = load(query + first, other, seen, query_stride, SIZE, PAD) * SCALE
        d_mixed = load(d_out + first, other, seen, HEADS * SIZE, SIZE, PAD)
        score = tl.sum(asking * own_key, 1) + own_bias + tl.load(age_bias + head * WINDOW + age)
        share = tl.exp(tl.where(seen, score - load_one(log_total + head, other, seen, HEADS), -1e30))
        d_score = share * (tl.sum(d_mixed * own_value, 1) - load_one(mean + head, other, seen, HEADS))
        d_own_key += d_score[:, None] * asking
        d_own_value += share[:, None] * d_mixed
        d_own_bias += d_score
    store(d_key + first, row, live, HEADS * SIZE, SIZE, d_own_key)
    store(d_value + first, row, live, HEADS * SIZE, SIZE, d_own_value)
    tl.store(d_key_bias + row * HEADS + head, d_own_bias, live)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, age_bias: Tensor, *series: Tensor) -> Tensor:
        (_, steps, batch, width), (heads, window), parts = series[0].shape, age_bias.shape, [*map(as_rows, series)]
        rows, size = len(parts[0]), width // heads
        ctx.grid = triton.cdiv(rows, BLOCK_ROWS), heads
        ctx.sizes = *(part.stride(0) for part in parts), rows, steps, batch
        ctx.sizes += heads, size, padded(size, 2), window, size**-0.5, BLOCK_ROWS
        out, log_total = series[2].new_empty(series[2].shape), age_bias.new_empty(rows, heads)
        _forward[ctx.grid](*parts, age_bias, out, log_total, *ctx.sizes)
        ctx.save_for_backward(*parts, age_bias, out, log_total)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> Any:
        *parts, age_bias, out, log_total = ctx.saved_tensors
        d_parts = [part.new_empty(*out.shape[:3], part.shape[1]) for part in parts]
        d_out, mean, d_age_bias = (
            d_out.contiguous(),
            torch.empty_like(log_total),
            age_bias.new_empty(*ctx.grid, age_bias.shape[1]),
        )
        _backward_as_query[ctx.grid](*parts, age_bias, out, log_total, d_out, mean, d_parts[0], d_age_bias, *ctx.sizes)
        _backward_as_key[ctx.grid](*parts, age_bias, log_total, d_out, mean, *d_parts[1:], *ctx.sizes)
        return d_age_bias.sum(0), *d_parts


def banded_attention(query: Tensor, key: Tensor, value: Tensor, age_bias: Tensor, key_bias: Tensor) -> Tensor:
    return _Attention.apply(age_bias.float().contiguous(), query, key, value, key_bias)
