"""DCRNN (Li et al. 2018): an encoder and an autoregressive decoder of diffusion-convolution GRUs."""

import torch
from torch import nn

from models.interface import Batch, Forecast, Shape
from models.layers.graph_convolution import Diffusion, random_walks
from models.layers.graph_gru import GraphGru
from models.layers.heads import Anchor
from models.window import PaperModel


class Dcrnn(PaperModel):
    """At the gauges, the decoder reads its own last forecast and the forecast rain."""

    def __init__(self, config: PaperModel.Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.encoder = GraphGru(Diffusion, self.past_channels, config.width)
        self.decoder = GraphGru(Diffusion, 1 + self.ahead_channels, config.width)
        self.output = nn.Linear(config.width, 1)
        self.anchor = Anchor(shape.future, config.anchor)

    def forward(self, batch: Batch) -> Forecast:
        gauge_node = batch.network.gauge_node
        walks = batch.network.derived(random_walks)
        state = self.encoder.encode(batch.node_series(), walks)
        latest = batch.discharge[:, -1].T
        no_input = latest.new_zeros(*state.shape[:2], 1 + self.ahead_channels)
        flows = [latest[..., None]]  # each is (gauges, batch, 1)
        for lead, ahead in enumerate(self.ahead(batch).permute(1, 2, 0, 3)):
            at_gauges = torch.cat([flows[-1], ahead], -1)
            state = self.decoder(no_input.index_copy(0, gauge_node, at_gauges), state, walks)
            with torch.autocast(state.device.type, enabled=False):  # bf16 would round a forecast to two digits
                flow = self.output(state[gauge_node])
            flows.append(self.anchor(flow, latest, lead))
        return Forecast(torch.cat(flows[1:], -1).transpose(0, 1)[:, None])
