"""PESTGCN, sections 2.4 to 2.6."""

import torch
from torch import Tensor, nn

from models.dropout import Dropout
from models.heads import Anchor
from models.interface import Inputs, Network
from models.pestgcn.spatial import MultiViewConvolution
from models.pestgcn.temporal import Attention, Cache, ConvolutionOnly, Recurrence
from models.positions import positions


class Layer(nn.Module):
    """Residual, normalised blocks on (batch, gauges, steps, width): temporal, to the encoder's output, and spatial."""

    def __init__(self, network: Network, width: int, heads: int, dropout: float, temporal: str, decodes: bool) -> None:
        super().__init__()
        self.temporal = {
            "attention": lambda: Attention(width, heads, causal=decodes),
            "lstm": lambda: Recurrence(width),
            "convolution": lambda: ConvolutionOnly(width, width),
            "none": lambda: None,
        }[temporal]()
        self.across = Attention(width, heads, causal=False) if decodes and temporal == "attention" else None
        self.spatial = MultiViewConvolution(network.views, len(network.gauge_node), width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for part in (self.temporal, self.across, self.spatial) if part)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, cache: Cache, memory: Tensor | None = None) -> Tensor:
        series = x.flatten(0, 1)
        if self.temporal is not None:
            series = self.norms[0](series + self.dropout(self.temporal(series, cache)))
        if self.across is not None:
            series = self.norms[1](series + self.dropout(self.across(series, cache, memory)))
        x = series.view_as(x)
        return self.norms[-1](x + self.dropout(self.spatial(x)))


class PestGcn(nn.Module):
    """Maps lumped `Inputs` to scaled discharge (batch, gauges, future)."""

    lumped = needs_views = True
    position: Tensor

    def __init__(
        self,
        network: Network,
        channels: int,
        past: int,
        future: int,
        width: int = 32,
        heads: int = 8,
        layers: int = 5,
        dropout: float = 0.1,
        anchor: bool = False,
        temporal: str = "attention",
        teacher_forcing: bool = False,
    ) -> None:
        super().__init__()
        self.past, self.teacher_forcing = past, teacher_forcing
        self.register_buffer("position", positions(past + future, width), persistent=False)
        self.gauge = nn.Parameter(0.1 * torch.randn(len(network.gauge_node), 1, width))
        self.embed_past, self.embed_ahead = nn.Linear(channels + 2, width), nn.Linear(2, width)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(network, width, heads, dropout, temporal, decodes) for _ in range(layers))
            for decodes in (False, True)
        )
        self.output, self.anchor = nn.Linear(width, 1), Anchor(future) if anchor else None

    def forward(self, inputs: Inputs, target: Tensor | None = None) -> Tensor:
        """Each lead reads the forecast for the lead before, or if it is given, its `target`."""
        memory, latest, rain = self.encode(inputs), inputs.discharge[:, -1], inputs.future_rain.mT
        if target is not None:
            return self._decode(memory, latest, torch.cat([latest[..., None], target[..., :-1]], -1), rain, 0, {})
        cache: Cache = {}
        flows = [latest[..., None]]
        for lead, own_rain in enumerate(rain.split(1, -1)):
            flows.append(self._decode(memory, latest, flows[-1], own_rain, lead, cache))
        return torch.cat(flows[1:], -1)

    def encode(self, inputs: Inputs) -> Tensor:
        """The encoder's output (batch * gauges, past, width)."""
        x = self._embedded(self.embed_past, inputs.gauge_series(), 0)
        for layer in self.encoder:
            x = layer(x, {})
        return x.flatten(0, 1)

    def _embedded(self, embed: nn.Linear, series: Tensor, first: int) -> Tensor:
        # As in any transformer, the values are scaled up so that the positions do not drown them.
        return embed(series) * embed.out_features**0.5 + self.gauge + self.position[first : first + series.shape[2]]

    def _decode(self, memory: Tensor, latest: Tensor, before: Tensor, rain: Tensor, first: int, cache: Cache) -> Tensor:
        """The leads from `first`, given the flow before each and its rain, all (batch, gauges, leads)."""
        x = self._embedded(self.embed_ahead, torch.stack([before, rain], -1), self.past + first)
        x = x + memory[:, -1:].unflatten(0, x.shape[:2])
        for layer in self.decoder:
            x = layer(x, cache, memory)
        with torch.autocast(x.device.type, enabled=False):  # bf16 would round a forecast to two digits
            flow = self.output(x)[..., 0]
        return flow if self.anchor is None else self.anchor(flow, latest, first)
