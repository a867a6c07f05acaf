"""The path that sees forcing and no discharge. It runs through past and future alike."""

import torch
from torch import Tensor, nn

from models.hydrogat.routing import GruGat
from models.interface import Network, Statics
from models.kernels import banded_attention

BANDS = 3


def squashed(x: Tensor) -> Tensor:
    """A signed logarithm. asinh would do, but is ten times slower on a CPU."""
    return x.abs().log1p().copysign(x)


class Embedding(nn.Module):
    """A linear map of each channel and of its logarithm. Weights go by name, so they carry over to other basins."""

    def __init__(self, channels: tuple[str, ...], width: int) -> None:
        super().__init__()
        self.by_name = nn.ParameterDict([(name, torch.randn(2, width) * 0.2) for name in channels])

    def forward(self, x: Tensor) -> Tensor:
        linear, logarithmic = torch.stack(list(self.by_name.values()), 1)
        return x @ (linear / 4) + squashed(x) @ logarithmic


def distance_bands(catchments: Tensor, to_outlet_km: Tensor) -> Tensor:
    """(gauges, BANDS, nodes): weights of equal parts of each catchment's area, from the nearest to the farthest."""
    order = to_outlet_km.argsort(stable=True)
    upper = catchments[:, order].cumsum(1)[:, None] * BANDS - torch.arange(BANDS)[:, None]
    lower = upper - catchments[:, None, order] * BANDS
    return (upper.clamp(0, 1) - lower.clamp(0, 1))[..., order.argsort()]


class PixelPath(nn.Module):
    """Windowed attention at each node, then a GRU-GAT on the flow edges.

    Maps forcing (batch, steps, nodes, channels) to (batch, gauges, steps, `outputs`): the state at each gauge, and the
    mean state and rain of each band of its catchment.
    """

    readout: Tensor
    attributes: Tensor

    def __init__(self, network: Network, statics: Statics, width: int, heads: int, window: int) -> None:
        super().__init__()
        assert network.to_outlet_km is not None
        own = nn.functional.one_hot(network.gauge_node, len(network.downstream))[:, None]
        readout = torch.cat([own, distance_bands(statics.catchments, network.to_outlet_km)], 1)
        self.register_buffer("readout", readout.float(), persistent=False)
        self.register_buffer("attributes", statics.nodes[:, None, None], persistent=False)
        self.embed, self.place = Embedding(statics.channels, width), nn.Linear(statics.nodes.shape[1], width)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.age_bias = nn.Parameter(-torch.arange(window) * torch.logspace(0, -1, heads)[:, None])
        self.route = GruGat(network.downstream, width, heads)
        self.outputs = (BANDS + 1) * (width + 1)

    def forward(self, forcing: Tensor) -> Tensor:
        forcing = forcing.permute(2, 1, 0, 3).contiguous()
        x = self.embed(forcing) + self.place(self.attributes)
        states = self.route.scan(x + banded_attention(self.query(x), self.key(x), x, self.age_bias))
        pools = [torch.tensordot(self.readout, part, 1) for part in (states, squashed(forcing[..., :1]))]
        return torch.cat(pools, -1).permute(3, 0, 2, 1, 4).flatten(3)
