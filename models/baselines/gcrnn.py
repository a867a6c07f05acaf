"""GCRNN (Zanfei et al. 2022): graph convolutions at each step, then an LSTM along each gauge's series."""

import torch
from torch import Tensor, nn

from models.dropout import Dropout
from models.graph_convolution import Propagate, basin_adjacency
from models.heads import Anchor, Predictor, predict
from models.interface import Inputs, Network


class Gcrnn(nn.Module):
    """The LSTM also reads the gauge's own series, which the convolutions blur with those of its neighbours."""

    gauge_node: Tensor

    def __init__(
        self,
        network: Network,
        channels: int,
        past: int,
        future: int,
        width: int,
        layers: int,
        dropout: float,
        anchor: bool,
    ) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        self.propagate = Propagate(basin_adjacency(network), "symmetric", self_loops=True)
        self.layers = nn.ModuleList(nn.Linear(size, width) for size in [channels + 2] + [width] * (layers - 1))
        self.dropout, self.lstm = Dropout(dropout), nn.LSTM(width + channels + 2, width, batch_first=True)
        self.predictor, self.anchor = Predictor(future, width), Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        x = series = inputs.node_series(self.gauge_node)
        for layer in self.layers:
            x = layer(self.propagate(x)).relu()
        at_gauges = torch.cat([self.dropout(x[self.gauge_node]), series[self.gauge_node]], -1)
        with torch.autocast(x.device.type, enabled=False):
            state = self.lstm(at_gauges.flatten(0, 1))[0][:, -1].unflatten(0, at_gauges.shape[:2])
        return predict(self.predictor, self.anchor, state, inputs)
