"""Graph attention and the GRU-GAT cell on a forest, equations 7 to 10.

Tensors are node-major, (nodes, rows, features), so that a node's message is one contiguous row.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

LEAKY_SLOPE = 0.2


class Forest(nn.Module):
    """GAT aggregation over self-loops and at most one outgoing edge per node, with no edge list."""

    receiver: Tensor
    no_edge: Tensor
    edge_weight: Tensor | None

    def __init__(self, downstream: Tensor, edge_weight: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("edge_weight", edge_weight, persistent=False)
        outlet = downstream < 0
        # An outlet sends to itself with weight zero.
        self.register_buffer("receiver", downstream.where(~outlet, torch.arange(len(outlet))), persistent=False)
        self.register_buffer("no_edge", torch.where(outlet, -torch.inf, 0.0)[:, None, None], persistent=False)

    def forward(self, messages: Tensor, as_source: Tensor, as_target: Tensor) -> Tensor:
        """Mix messages (nodes, rows, heads * size) by the softmax of the two scores (nodes, rows, heads)."""
        precise = torch.promote_types(as_source.dtype, torch.float32)
        as_source, as_target = as_source.to(precise), as_target.to(precise)
        stay = nn.functional.leaky_relu(as_source + as_target, LEAKY_SLOPE)
        send = nn.functional.leaky_relu(as_source + as_target.index_select(0, self.receiver), LEAKY_SLOPE)
        send = send + self.no_edge
        with torch.no_grad():
            peak = stay.scatter_reduce(0, self.receiver[:, None, None].expand_as(send), send, "amax")
        stay = (stay - peak).exp()
        send = (send - peak.index_select(0, self.receiver)).exp()
        total = stay.index_add(0, self.receiver, send)
        stay, send = stay / total, send / total.index_select(0, self.receiver)
        if self.edge_weight is not None:
            send = send * self.edge_weight[:, None, None]
        by_head = messages.unflatten(-1, (stay.shape[-1], -1))
        return (by_head * stay[..., None]).index_add_(0, self.receiver, by_head * send[..., None]).flatten(-2)


class GatWeights(nn.Module):
    """The parameters of one graph-attention convolution."""

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, inputs)))
        self.source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.target = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.bias = nn.Parameter(torch.zeros(width))

    def projections(self) -> tuple[Tensor, Tensor, Tensor]:
        """Matrices that take the input to the message, the source score and the target score."""
        by_head = self.weight.unflatten(0, self.source.shape)
        return self.weight.T, (by_head * self.source[..., None]).sum(1).T, (by_head * self.target[..., None]).sum(1).T


class Drive(NamedTuple):
    """The part of one step that does not depend on the state."""

    update: Tensor
    reset: Tensor
    message: Tensor
    as_source: Tensor
    as_target: Tensor


class GruGat(nn.Module):
    """One branch: a GRU whose three linear maps are graph-attention convolutions."""

    def __init__(self, downstream: Tensor, width: int, heads: int, edge_weight: Tensor | None = None) -> None:
        super().__init__()
        self.forest = Forest(downstream, edge_weight)
        self.update = GatWeights(width, width, heads)
        self.reset = GatWeights(width, width, heads)
        self.candidate = GatWeights(2 * width, width, heads)

    def drives(self, encoded: Tensor) -> list[Drive]:
        """Both gates and the candidate's input half for all steps of `encoded` (nodes, steps, batch, width)."""
        rows = encoded.flatten(1, 2)
        gates = [
            self.forest(*(rows @ matrix for matrix in gate.projections())).add(gate.bias).sigmoid_()
            for gate in (self.update, self.reset)
        ]
        input_half = [rows @ matrix[: rows.shape[-1]] for matrix in self.candidate.projections()]
        by_step = (part.unflatten(1, encoded.shape[1:3]).unbind(1) for part in gates + input_half)
        return [Drive(*step) for step in zip(*by_step, strict=True)]

    def state_half(self) -> list[Tensor]:
        """The candidate's projections of the reset state, which every step shares."""
        return [matrix[len(self.candidate.bias) :].contiguous() for matrix in self.candidate.projections()]

    def forward(self, drive: Drive, state: Tensor, state_half: list[Tensor]) -> Tensor:
        """Advance the state (nodes, batch, width) by one step."""
        kept = drive.reset * state
        mixed = self.forest(*(kept @ matrix + part for matrix, part in zip(state_half, drive[2:], strict=True)))
        return state.lerp((mixed + self.candidate.bias).tanh(), drive.update)
