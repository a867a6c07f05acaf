"""The pixel path and a few members at the gauges."""

import statistics

import torch
from torch import Tensor, nn

from models.hydrogat_stream.forcing import PixelPath
from models.hydrogat_stream.gauges import Member, Observations
from models.interface import QUANTILES, Network, StreamInputs

FADING_STEPS = 100


class HydroGatStream(nn.Module):
    """Maps `StreamInputs` to scaled discharge. Every part is causal, and no weight's shape depends on the basin."""

    streams = True
    catchments: Tensor
    links: Tensor
    normal: Tensor

    def __init__(
        self,
        network: Network,
        channels: int,
        past: int,
        future: int,
        width: int = 32,
        heads: int = 1,
        attention_window: int = 8,
        dropout: float = 0.1,
        pixel_width: int = 8,
        members: int = 4,
        graph: bool = True,
    ) -> None:
        super().__init__()
        statics, gauges = network.statics, len(network.gauge_node)
        assert statics is not None
        self.pixels = PixelPath(network, statics, pixel_width, heads, attention_window) if graph else None
        features = self.pixels.outputs if self.pixels else 0
        self.members = nn.ModuleList(Member(statics, features, future, width, dropout) for _ in range(members))

        # On a catchment edge, a gauge weighs as the share of the lower one's catchment that the upper one has.
        flows_into = (network.gauge_downstream == torch.arange(gauges)[:, None]) * graph
        upstream = flows_into * (statics.catchments @ (statics.catchments > 0).float().T)
        self.register_buffer("links", torch.stack([upstream, flows_into.T.float()]), persistent=False)
        self.register_buffer("catchments", statics.catchments, persistent=False)
        normal = torch.tensor([statistics.NormalDist().inv_cdf(level) for level in QUANTILES])
        self.register_buffer("normal", normal, persistent=False)

    def forward(self, inputs: StreamInputs) -> Tensor:
        pixels = self.pixels(inputs.forcing).to(inputs.forcing.dtype) if self.pixels else None
        with torch.autocast(inputs.forcing.device.type, enabled=False):  # bf16 would round a forecast to two digits
            means, observed = (self.catchments @ inputs.forcing).transpose(1, 2), inputs.observed.mT
            step = torch.arange(observed.shape[2], device=observed.device)
            latest = (step * (observed > 0)).cummax(2).values
            freshness = observed.gather(2, latest) * ((latest - step).to(observed.dtype) / FADING_STEPS).exp()
            seen = Observations(inputs.discharge.mT, observed, latest, freshness)
            each = torch.stack([member(means, pixels, seen, self.links, inputs.issued[0]) for member in self.members])
            return (each if self.training else self._combined(each)).permute(2, 4, 3, 5, 0, 1)

    def _combined(self, each: Tensor) -> Tensor:
        """The mean of (members, 1 + quantiles, ...), with their disagreement added to the band as another error."""
        point, quantiles = each.mean(0).split([1, len(QUANTILES)])
        median, variance = quantiles[len(QUANTILES) // 2], (each[:, 0] - point).square().mean(0)
        normal = self.normal.view(-1, 1, 1, 1, 1)
        reach = ((quantiles - median).square() + normal.square() * variance).sqrt()
        return torch.cat([point, median + normal.sign() * reach])[None]
