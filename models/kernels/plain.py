"""The kernels' twins, in torch's own operations. They run on any device."""

import torch
from torch import Tensor, nn

from models.kernels.forest import Catchment, Cell, Forest


def banded_attention(query: Tensor, key: Tensor, value: Tensor, age_bias: Tensor, key_bias: Tensor) -> Tensor:
    """Each block of `window` queries meets its own block of keys and the one before."""
    steps, (heads, window) = query.shape[1], age_bias.shape

    def blocks(x: Tensor, span: int, fill: float = 0) -> Tensor:
        """As (nodes, blocks, batch, heads, size, span)."""
        padded = nn.functional.pad(x, (0, 0, 0, 0, span - window, -steps % window), value=fill)
        return padded.unflatten(-1, (heads, -1)).unfold(1, span, window)

    place = torch.arange(2 * window, device=query.device)
    age = place[window:, None] - place
    by_age = age_bias[:, age.clamp(0, window - 1)].masked_fill((age < 0) | (age >= window), -torch.inf)
    scores = blocks(query, window).mT @ blocks(key, 2 * window) * (query.shape[-1] // heads) ** -0.5
    share = (scores + by_age + blocks(key_bias, 2 * window, -1e30)).softmax(-1)
    mixed = share.to(value.dtype) @ blocks(value, 2 * window).mT
    return mixed.movedim(-2, 2).flatten(1, 2).flatten(-2)[:, :steps]


def _convolve(forest: Forest, features: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
    heads = (len(matrix) - len(bias)) // 2
    return forest(*(features @ part.T for part in matrix.split([len(bias), heads, heads]))) + bias


def _advance(forest: Forest, cell: Cell, encoded: Tensor, state: Tensor) -> Tensor:
    update, reset = _convolve(forest, encoded, *cell[:2]).sigmoid().chunk(2, -1)
    return state.lerp(_convolve(forest, torch.cat([encoded, reset * state], -1), *cell[2:]).tanh(), update)


def scan(encoded: Tensor, forest: Forest, cell: Cell, catchment: Catchment | None, last_only: bool) -> Tensor:
    states = [torch.zeros_like(encoded[:, 0], dtype=cell.gates.dtype)]
    for now in encoded.unbind(1):
        state = _advance(forest, cell, now, states[-1])
        if catchment:
            at = catchment.gauge_node
            by_gauge = _advance(catchment.forest, catchment.cell, now[at], states[-1][at])
            state = state.index_copy(0, at, by_gauge.lerp(state[at], catchment.alpha))
        states.append(state)
    return torch.stack(states[-1:] if last_only else states[1:], 1)
