"""A sequence-to-sequence LSTM with no graph: each gauge is forecast from its own catchment's means."""

import torch
from torch import Tensor, nn

from models.interface import Batch, Forecast, Shape
from models.layers.dropout import Dropout
from models.layers.embedding import AttributeEmbedding
from models.layers.heads import Anchor
from models.window import PaperModel, WithDropout

GAUGE_VECTOR_SIZE = 4
FORGET_BIAS = 3  # starts the cells remembering


class SequenceLstm(PaperModel):
    """One LSTM reads the past, and a second goes on from its state over the forecast rain.

    Both also read a vector that describes the catchment: a learned one, plus a map of the basin's attributes.
    """

    class Config(WithDropout):
        pass

    forcing_at = "catchments"
    tied_weights = ("gauge",)

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        width = config.width
        self.gauge = nn.Parameter(0.1 * torch.randn(shape.gauges, 1, GAUGE_VECTOR_SIZE))
        self.encoder = nn.LSTM(self.past_channels + GAUGE_VECTOR_SIZE, width, batch_first=True)
        self.decoder = nn.LSTM(self.ahead_channels + GAUGE_VECTOR_SIZE, width, batch_first=True)
        for lstm in (self.encoder, self.decoder):
            nn.init.constant_(lstm.get_parameter("bias_hh_l0")[width : 2 * width], FORGET_BIAS)
        self.dropout = Dropout(config.dropout)
        self.output = nn.Linear(width, 1)
        self.anchor = Anchor(shape.future, config.anchor)
        self.attributes = AttributeEmbedding(shape.attributes, GAUGE_VECTOR_SIZE)

    def forward(self, batch: Batch) -> Forecast:
        with torch.autocast(batch.forcing.device.type, enabled=False):  # bf16 would round a forecast to two digits
            catchment = self.gauge + self.attributes(batch.network.gauge_attributes)[:, None]

            def described(series: Tensor) -> Tensor:
                """From (batch, gauges, steps, channels) to one sequence for each sample and gauge."""
                return torch.cat([series, catchment.expand(*series.shape[:3], -1)], -1).flatten(0, 1)

            _, state = self.encoder(described(batch.gauge_series()))
            decoded, _ = self.decoder(described(self.ahead(batch).transpose(1, 2)), state)
            flow = self.output(self.dropout(decoded)).view(len(batch), -1, self.shape.future)
        return self.anchor.forecast(flow, batch.discharge)
