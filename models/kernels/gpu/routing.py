"""The GRU-GAT. The gates of all steps take one launch, and a step two: graph attention, then everything else.

Both branches run as one forest, in which each gauge has a second node, its `partner`. Partners end a step with the
same state: the sum of their own results, each times its `share`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from triton.language import constexpr, tensor

from models.kernels import plain
from models.kernels.forest import Catchment, Cell, Forest
from models.kernels.gpu.blocks import load, load_matrix, own_rows, padded, storage_dtype, store
from models.kernels.gpu.gat import Edges, mix, mix_backward

BLOCK_ROWS = 16  # more spill registers
MOST_WIDTH = 64  # a program holds both branches' matrices in registers


@triton.jit
def _activated(
    mixed: tensor, bias: tensor, row: tensor, live: tensor, batch: int, stride: int, steepness: float,
    WIDTH: constexpr, PAD: constexpr,
) -> tensor:  # fmt: skip
    return tl.sigmoid(
        steepness * (load(mixed, row, live, stride, WIDTH, PAD) + load(bias, row // batch, live, 3 * WIDTH, WIDTH, PAD))
    )


@triton.jit
def _proposal(
    gates: tensor, mixed: tensor, bias: tensor, row: tensor, live: tensor, batch: int, WIDTH: constexpr, PAD: constexpr
) -> tuple:
    """The update gate and the candidate, with tanh(x) = 2 sigmoid(2x) - 1."""
    update = _activated(gates, bias, row, live, batch, 2 * WIDTH, 1.0, WIDTH, PAD)
    return update, 2 * _activated(mixed, bias + 2 * WIDTH, row, live, batch, WIDTH, 2.0, WIDTH, PAD) - 1


@triton.jit
def _partner(partner: tensor, row: tensor, live: tensor, batch: int) -> tuple:
    other = tl.load(partner + row // batch, live, -1)
    return other.to(tl.int64) * batch + row % batch, other >= 0


@triton.jit
def _by_branch(x: tensor, first: tensor, second: tensor, in_first: tensor, PRECISION: constexpr) -> tensor:
    """x times its branch's matrix."""
    product = tl.dot(tl.where(in_first[:, None], x, 0.0), first, input_precision=PRECISION)
    return tl.dot(tl.where(in_first[:, None], 0.0, x), second, product, input_precision=PRECISION)


@triton.jit
def _advance(
    before: tensor, after: tensor, gates: tensor, mixed: tensor, next_gates: tensor, next_messages: tensor,
    matrices: tensor, bias: tensor, share: tensor, partner: tensor, rows: int, flow_rows: int, batch: int,
    WIDTH: constexpr, PAD: constexpr, MESSAGE: constexpr, MESSAGE_PAD: constexpr, PRECISION: constexpr,
    BLOCK: constexpr, GOES_ON: constexpr,
) -> None:  # fmt: skip
    """Finish a step, and add the reset state's part to the next step's messages."""
    row = own_rows(BLOCK)
    live = row < rows
    other, paired = _partner(partner, row, live, batch)
    state, own_share = load(before, row, live, WIDTH, WIDTH, PAD), load(share, row // batch, live, WIDTH, WIDTH, PAD)
    update, new = _proposal(gates, mixed, bias, row, live, batch, WIDTH, PAD)
    other_update, other_new = _proposal(gates, mixed, bias, other, paired, batch, WIDTH, PAD)
    state += own_share * update * (new - state) + (1 - own_share) * other_update * (other_new - state)
    store(after, row, live, WIDTH, WIDTH, state)
    if GOES_ON:
        kept = state * _activated(next_gates + WIDTH, bias + WIDTH, row, live, batch, 2 * WIDTH, 1.0, WIDTH, PAD)
        first = tl.trans(load_matrix(matrices, MESSAGE, MESSAGE_PAD, WIDTH, PAD))
        second = tl.trans(load_matrix(matrices + MESSAGE * WIDTH, MESSAGE, MESSAGE_PAD, WIDTH, PAD))
        message = load(next_messages, row, live, MESSAGE, MESSAGE, MESSAGE_PAD)
        message += _by_branch(kept, first, second, row < flow_rows, PRECISION)
        store(next_messages, row, live, MESSAGE, MESSAGE, message)


@triton.jit
def _advance_backward(
    before: tensor, after: tensor, gates: tensor, mixed: tensor, next_gates: tensor, d_next_messages: tensor,
    d_given: tensor, d_carried: tensor, d_before: tensor, d_gates: tensor, d_mixed: tensor, d_next_gates: tensor,
    next_kept: tensor, d_share: tensor, matrices: tensor, bias: tensor, share: tensor, partner: tensor, rows: int,
    flow_rows: int, batch: int,
    WIDTH: constexpr, PAD: constexpr, MESSAGE: constexpr, MESSAGE_PAD: constexpr, PRECISION: constexpr,
    BLOCK: constexpr, GOES_ON: constexpr,
) -> None:  # fmt: skip
    row = own_rows(BLOCK)
    live, d_state = row < rows, tl.zeros([BLOCK, PAD], tl.float32)
    other, paired = _partner(partner, row, live, batch)
    first = load_matrix(matrices, MESSAGE, MESSAGE_PAD, WIDTH, PAD)
    second = load_matrix(matrices + MESSAGE * WIDTH, MESSAGE, MESSAGE_PAD, WIDTH, PAD)
    for side in tl.static_range(2):
        at, there = (row, other)[side], (live, paired)[side]
        d_state += load(d_given, at, there, WIDTH, WIDTH, PAD) + load(d_carried, at, there, WIDTH, WIDTH, PAD)
        if GOES_ON:
            reset = _activated(next_gates + WIDTH, bias + WIDTH, at, there, batch, 2 * WIDTH, 1.0, WIDTH, PAD)
            d_message = load(d_next_messages, at, there, MESSAGE, MESSAGE, MESSAGE_PAD)
            d_kept = _by_branch(d_message, first, second, at < flow_rows, PRECISION)
            d_state += d_kept * reset
            if side == 0:
                kept = reset * load(after, row, live, WIDTH, WIDTH, PAD)
                store(next_kept, row, live, WIDTH, WIDTH, kept)
                store(d_next_gates + WIDTH, row, live, 2 * WIDTH, WIDTH, d_kept * kept * (1 - reset))
    update, new = _proposal(gates, mixed, bias, row, live, batch, WIDTH, PAD)
    change = update * (new - load(before, row, live, WIDTH, WIDTH, PAD))
    store(d_share, row, paired, WIDTH, WIDTH, load(d_share, row, paired, WIDTH, WIDTH, PAD) + d_state * change)
    d_state *= load(share, row // batch, live, WIDTH, WIDTH, PAD)
    store(d_gates, row, live, 2 * WIDTH, WIDTH, d_state * change * (1 - update))
    store(d_mixed, row, live, WIDTH, WIDTH, d_state * update * (1 - new * new))
    store(d_before, row, live, WIDTH, WIDTH, d_state * (1 - update))


class _Scan(torch.autograd.Function):
    """Series are (steps, nodes, batch, features). `messages` starts as the input's part of the candidate's."""

    @staticmethod
    def forward(
        ctx: Any,
        edges: Edges,
        partner: Tensor,
        flow_nodes: int,
        last_only: bool,
        gate_messages: Tensor,
        messages: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        (steps, nodes, batch, message), width, messages = messages.shape, weights[0].shape[2], messages.clone()
        heads, precision = (message - width) // 2, "ieee" if messages.dtype == torch.float32 else "tf32"
        gates, mixed = (messages.new_empty(steps, nodes, batch, size) for size in (2 * width, width))
        gate_totals, totals = (weights[0].new_empty(steps, nodes, batch, size) for size in (2 * heads, heads))
        states = weights[0].new_zeros(steps + 1, nodes, batch, width)
        ctx.edges, ctx.grid = edges, (triton.cdiv(nodes * batch, BLOCK_ROWS),)
        ctx.sizes = nodes * batch, flow_nodes * batch, batch
        ctx.sizes += width, padded(width), message, padded(message), precision, BLOCK_ROWS
        mix(edges, gate_messages, gates, gate_totals)
        for now in range(steps):
            then = min(now + 1, steps - 1)
            mix(edges, messages[now], mixed[now], totals[now])
            _advance[ctx.grid](
                states[now], states[now + 1], gates[now], mixed[now], gates[then], messages[then], *weights, partner,
                *ctx.sizes, then > now,
            )  # fmt: skip
        ctx.save_for_backward(partner, gate_messages, gates, gate_totals, messages, mixed, totals, states, *weights)
        return states[-1:].clone() if last_only else states[1:]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> Any:
        partner, gate_messages, gates, gate_totals, messages, mixed, totals, states, *weights = ctx.saved_tensors
        d_gates, kept = torch.zeros_like(gates), torch.zeros_like(mixed)  # the first step resets nothing
        d_gate_messages, d_messages, d_mixed = map(torch.empty_like, (gate_messages, messages, mixed))
        steps, d_states = len(mixed), d_states.contiguous()
        zeros, d_share, d_carried, d_before = states.new_zeros(4, *states.shape[1:])
        for now in reversed(range(steps)):
            then, d_given = min(now + 1, steps - 1), d_states[now - steps] if steps - now <= len(d_states) else zeros
            _advance_backward[ctx.grid](
                states[now], states[now + 1], gates[now], mixed[now], gates[then], d_messages[then], d_given, d_carried,
                d_before, d_gates[now], d_mixed[now], d_gates[then], kept[then], d_share, *weights, partner, *ctx.sizes,
                then > now,
            )  # fmt: skip
            mix_backward(ctx.edges, messages[now], mixed[now], totals[now], d_mixed[now], d_messages[now])
            d_carried, d_before = d_before, d_carried
        mix_backward(ctx.edges, gate_messages, gates, gate_totals, d_gates, d_gate_messages)
        branches = zip(*(x.flatten(1, 2).tensor_split([ctx.sizes[1]], 1) for x in (d_messages, kept)), strict=True)
        d_matrices = torch.stack([(d_message.mT @ own).sum(0, dtype=torch.float32) for d_message, own in branches])
        d_bias = torch.cat([x.sum((0, 2), dtype=torch.float32) for x in (d_gates, d_mixed)], 1)
        return None, None, None, None, d_gate_messages, d_messages, d_matrices, d_bias, d_share.sum(1)


def _edges(forests: list[Forest]) -> Edges:
    """Side by side."""
    slots, first, parts = max(forest.inflows.shape[1] for forest in forests), 0, []
    for forest in forests:
        own = torch.arange(len(forest.inflows), dtype=torch.int32, device=forest.inflows.device)
        heard = torch.cat(
            [own[:, None], nn.functional.pad(forest.inflows, (0, slots - forest.inflows.shape[1]), value=-1)], 1
        )
        weight = torch.ones_like(own) if forest.edge_weight is None else forest.edge_weight
        parts.append((heard.where(heard < 0, heard + first), forest.receiver + first, weight.float()))
        first += len(own)
    return Edges(*map(torch.cat, zip(*parts, strict=True)))


def scan(encoded: Tensor, forest: Forest, cell: Cell, catchment: Catchment | None, last_only: bool) -> Tensor:
    nodes, _, _, width = encoded.shape
    if width > MOST_WIDTH:
        return plain.scan(encoded, forest, cell, catchment, last_only)
    series = encoded.transpose(0, 1).to(storage_dtype(encoded)).contiguous()
    branches, share = [(series, cell)], torch.ones(nodes, width, device=encoded.device)
    partner = torch.full((nodes,), -1, device=encoded.device)
    if catchment:
        at, alpha = catchment.gauge_node, catchment.alpha.float().expand(len(catchment.gauge_node), -1)
        branches.append((series.index_select(1, at), catchment.cell))
        partner = torch.cat([partner.index_copy(0, at, torch.arange(nodes, nodes + len(at), device=at.device)), at])
        share = torch.cat([share.index_copy(0, at, alpha), 1 - alpha])
    states = _Scan.apply(
        _edges([forest, catchment.forest] if catchment else [forest]),
        partner,
        nodes,
        last_only,
        torch.cat([x @ own.gates.T for x, own in branches], 1),
        torch.cat([x @ own.candidate[:, :width].T for x, own in branches], 1),
        torch.stack([own.candidate[:, width:].float() for _, own in (branches[0], branches[-1])]).contiguous(),
        torch.cat(
            [torch.cat([own.gates_bias, own.candidate_bias]).float().expand(x.shape[1], -1) for x, own in branches]
        ),
        share,
    )
    return states[:, :nodes].transpose(0, 1)
