"""A sequence-to-sequence LSTM with no graph: each gauge is forecast from its own catchment's means."""

import torch
from torch import Tensor, nn

from models.dropout import Dropout
from models.heads import Anchor
from models.interface import Inputs, Network


class SequenceLstm(nn.Module):
    """One LSTM reads the past, and a second goes on from its state over the forecast rain."""

    lumped = True

    def __init__(
        self, network: Network, channels: int, past: int, future: int, width: int, dropout: float, anchor: bool
    ) -> None:
        super().__init__()
        # A learned vector stands for each catchment's static attributes.
        self.gauge = nn.Parameter(0.1 * torch.randn(len(network.gauge_node), 1, 4))
        self.encoder = nn.LSTM(channels + 2 + 4, width, batch_first=True)
        self.decoder = nn.LSTM(1 + 4, width, batch_first=True)
        for lstm in (self.encoder, self.decoder):
            nn.init.constant_(lstm.get_parameter("bias_hh_l0")[width : 2 * width], 3)  # start by remembering
        self.dropout, self.output = Dropout(dropout), nn.Linear(width, 1)
        self.anchor = Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        past, ahead = (
            torch.cat([series, self.gauge.expand(*series.shape[:3], -1)], -1).flatten(0, 1)
            for series in (inputs.gauge_series(), inputs.future_rain.mT[..., None])
        )
        with torch.autocast(past.device.type, enabled=False):
            decoded, _ = self.decoder(ahead, self.encoder(past)[1])
            forecast = self.output(self.dropout(decoded)).view_as(inputs.future_rain.mT)
        return forecast if self.anchor is None else self.anchor(forecast, inputs.discharge[:, -1])
