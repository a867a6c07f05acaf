"""RGCN (Sit et al. 2021): a GRU of Chebyshev convolutions over the river network."""

from functools import partial

from torch import Tensor, nn

from models.baselines.graph_gru import GraphGru
from models.graph_convolution import Chebyshev, basin_adjacency
from models.heads import Anchor, Predictor, predict
from models.interface import Inputs, Network


class Rgcn(nn.Module):
    gauge_node: Tensor

    def __init__(self, network: Network, channels: int, past: int, future: int, width: int, anchor: bool) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        self.cell = GraphGru(partial(Chebyshev, basin_adjacency(network)), channels + 2, width)
        self.predictor, self.anchor = Predictor(future, width), Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        state = self.cell.encode(inputs.node_series(self.gauge_node))
        return predict(self.predictor, self.anchor, state[self.gauge_node], inputs)
