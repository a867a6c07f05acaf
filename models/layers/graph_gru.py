"""The cell that DCRNN and RGCN share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class GraphGru(nn.Module):
    """A GRU on (nodes, batch, features) whose linear maps are made by `convolution(inputs, outputs)`."""

    def __init__(self, convolution: Callable[[int, int], nn.Module], inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.gates = convolution(inputs + width, 2 * width)
        self.candidate = convolution(inputs + width, width)

    def forward(self, x: Tensor, state: Tensor, graph: nn.Module) -> Tensor:
        # The offset starts the cell near keeping its state.
        keep, reset = (self.gates(torch.cat([x, state], -1), graph) + 1).sigmoid().chunk(2, -1)
        candidate = self.candidate(torch.cat([x, reset * state], -1), graph).tanh()
        return keep * state + (1 - keep) * candidate

    def encode(self, series: Tensor, graph: nn.Module) -> Tensor:
        """The state after (nodes, batch, past, features)."""
        state = series.new_zeros(*series.shape[:2], self.width)
        for x in series.unbind(2):
            state = self(x, state, graph)
        return state
