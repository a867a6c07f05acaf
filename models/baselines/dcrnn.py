"""DCRNN (Li et al. 2018): an encoder and an autoregressive decoder of diffusion-convolution GRUs."""

from functools import partial

import torch
from torch import Tensor, nn

from models.baselines.graph_gru import GraphGru
from models.graph_convolution import Diffusion, basin_adjacency
from models.heads import Anchor
from models.interface import Inputs, Network


class Dcrnn(nn.Module):
    """At the gauges, the decoder reads its own last forecast and the forecast rain."""

    gauge_node: Tensor

    def __init__(self, network: Network, channels: int, past: int, future: int, width: int, anchor: bool) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        convolution = partial(Diffusion, basin_adjacency(network))
        self.encoder, self.decoder = GraphGru(convolution, channels + 2, width), GraphGru(convolution, 2, width)
        self.output, self.anchor = nn.Linear(width, 1), Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        state = self.encoder.encode(inputs.node_series(self.gauge_node))
        latest = inputs.discharge[:, -1].T
        nowhere, flows = latest.new_zeros(*state.shape[:2], 2), [latest[..., None]]
        for lead, rain in enumerate(inputs.future_rain.permute(1, 2, 0)):
            at_gauges = torch.cat([flows[-1], rain[..., None]], -1)
            state = self.decoder(nowhere.index_copy(0, self.gauge_node, at_gauges), state)
            with torch.autocast(state.device.type, enabled=False):
                flow = self.output(state[self.gauge_node])
            flows.append(flow if self.anchor is None else self.anchor(flow, latest, lead))
        return torch.cat(flows[1:], -1).transpose(0, 1)
