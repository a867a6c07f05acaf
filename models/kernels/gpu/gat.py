"""Graph attention on a forest, for messages (steps, nodes, batch, message).

A program takes one head of a block of rows. A message is [values, a source score per head, a target score per head].
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from models.kernels import forest
from models.kernels.gpu.blocks import load, load_one, own_rows, padded, softmax_step, store

BLOCK_ROWS = 64
_SLOPE = constexpr(forest.LEAKY_SLOPE)


class Edges(NamedTuple):
    heard: Tensor  # (nodes, slots): the node itself, then its inflows, padded with -1
    receiver: Tensor  # (nodes,), the node itself at an outlet
    weight: Tensor  # (nodes,) of the outgoing edge


@triton.jit
def _slope(score: tensor) -> tensor:
    return tl.where(score > 0, 1.0, _SLOPE)


@triton.jit
def _slot(
    heard: tensor, weight: tensor, slot: int, row: tensor, node: tensor, live: tensor, batch: int, SLOTS: constexpr
) -> tuple:
    """The sender's row, whether there is one, and its edge's weight."""
    sender = tl.load(heard + node * SLOTS + slot, live, -1)
    return row + (sender - node) * batch, sender >= 0, tl.load(weight + sender, (sender >= 0) & (sender != node), 1.0)


@triton.jit
def _forward(
    messages: tensor, mixed: tensor, log_total: tensor, heard: tensor, weight: tensor, rows: int, nodes: int,
    batch: int,
    HEADS: constexpr, SIZE: constexpr, PAD: constexpr, SLOTS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row, head = own_rows(BLOCK), tl.program_id(1)
    live, node, stride = row < rows, row // batch % nodes, HEADS * (SIZE + 2)
    values, sources = messages + head * SIZE, messages + HEADS * SIZE + head
    target = load_one(sources + HEADS, row, live, stride)
    peak, total, out = tl.full([BLOCK], -1e30, tl.float32), tl.zeros_like(target), tl.zeros([BLOCK, PAD], tl.float32)
    for slot in range(SLOTS):
        other, there, factor = _slot(heard, weight, slot, row, node, live, batch, SLOTS)
        score = load_one(sources, other, there, stride) + target
        value = load(values, other, there, stride, SIZE, PAD) * factor[:, None]
        peak, total, out = softmax_step(peak, total, out, tl.where(there, score * _slope(score), -1e30), value)
    store(mixed + head * SIZE, row, live, HEADS * SIZE, SIZE, out / total[:, None])
    tl.store(log_total + row * HEADS + head, peak + tl.log(total), live)


@triton.jit
def _edge_backward(
    score: tensor, log_total: tensor, there: tensor, factor: tensor, value: tensor, d_mixed: tensor, mixed: tensor
) -> tuple:
    """The gradients of one edge's value and score. All but `value` and `factor` are its receiver's."""
    share = tl.exp(tl.where(there, score * _slope(score) - log_total, -1e30))
    d_score = share * _slope(score) * tl.sum(d_mixed * (factor[:, None] * value - mixed), 1)
    return (share * factor)[:, None] * d_mixed, d_score


@triton.jit
def _backward(
    messages: tensor, mixed: tensor, log_total: tensor, d_mixed: tensor, d_messages: tensor, heard: tensor,
    receiver: tensor, weight: tensor, rows: int, nodes: int, batch: int,
    HEADS: constexpr, SIZE: constexpr, PAD: constexpr, SLOTS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    """Each row gathers what it owes as a sender and as a receiver, so that nothing is scattered."""
    row, head = own_rows(BLOCK), tl.program_id(1)
    live, node, stride = row < rows, row // batch % nodes, HEADS * (SIZE + 2)
    first, score_at = head * SIZE, HEADS * SIZE + head
    below = tl.load(receiver + node)
    other, there = row + (below - node) * batch, live & (below != node)
    d_value, d_source = _edge_backward(
        load_one(messages + score_at, row, live, stride) + load_one(messages + score_at + HEADS, other, there, stride),
        load_one(log_total + head, other, there, HEADS),
        there,
        tl.load(weight + node),
        load(messages + first, row, live, stride, SIZE, PAD),
        load(d_mixed + first, other, there, HEADS * SIZE, SIZE, PAD),
        load(mixed + first, other, there, HEADS * SIZE, SIZE, PAD),
    )
    target, own_total = (
        load_one(messages + score_at + HEADS, row, live, stride),
        load_one(log_total + head, row, live, HEADS),
    )
    own, d_own = (
        load(mixed + first, row, live, HEADS * SIZE, SIZE, PAD),
        load(d_mixed + first, row, live, HEADS * SIZE, SIZE, PAD),
    )
    d_target = tl.zeros_like(target)
    for slot in range(SLOTS):
        other, there, factor = _slot(heard, weight, slot, row, node, live, batch, SLOTS)
        score, value = (
            load_one(messages + score_at, other, there, stride) + target,
            load(messages + first, other, there, stride, SIZE, PAD),
        )
        d_heard, d_score = _edge_backward(score, own_total, there, factor, value, d_own, own)
        d_target += d_score
        if slot == 0:
            d_value += d_heard
            d_source += d_score
    store(d_messages + first, row, live, stride, SIZE, d_value)
    tl.store(d_messages + row * stride + score_at, d_source, live)
    tl.store(d_messages + row * stride + score_at + HEADS, d_target, live)


def _layout(edges: Edges, mixed: Tensor, log_total: Tensor) -> tuple[tuple[int, int], tuple[int, ...]]:
    (nodes, batch, width), heads = mixed.shape[-3:], log_total.shape[-1]
    rows, size = mixed.numel() // width, width // heads
    sizes = rows, nodes, batch, heads, size, padded(size, 2), edges.heard.shape[1], BLOCK_ROWS
    return (triton.cdiv(rows, BLOCK_ROWS), heads), sizes


def mix(edges: Edges, messages: Tensor, mixed: Tensor, log_total: Tensor) -> None:
    """Fills `mixed` and the log of each softmax's total. The steps' dimension is optional."""
    grid, sizes = _layout(edges, mixed, log_total)
    _forward[grid](messages, mixed, log_total, edges.heard, edges.weight, *sizes)


def mix_backward(
    edges: Edges, messages: Tensor, mixed: Tensor, log_total: Tensor, d_mixed: Tensor, d_messages: Tensor
) -> None:
    grid, sizes = _layout(edges, mixed, log_total)
    _backward[grid](messages, mixed, log_total, d_mixed, d_messages, *edges, *sizes)
