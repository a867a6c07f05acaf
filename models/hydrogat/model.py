"""HydroGAT, Algorithm 1."""

import torch
from torch import Tensor, nn

from models.hydrogat.encoder import TemporalEncoder
from models.hydrogat.routing import GruGat
from models.interface import Inputs, Network

# Node-steps that a CPU works on at a time, so that intermediate results stay in its cache.
CPU_BLOCK = 32_000
# The most series that one launch of CUDA's attention kernels takes.
CUDA_SERIES = 65_535


class Predictor(nn.Module):
    """Section 3.4: the final state and the forecast rain give every lead at once."""

    def __init__(self, future: int, width: int) -> None:
        super().__init__()
        self.rain = nn.Conv1d(1, width, future)
        self.lead = nn.Parameter(torch.randn(width, future))
        self.head = nn.Sequential(nn.Conv1d(2 * width, width, 1), nn.ReLU(), nn.Conv1d(width, 1, 1))

    def forward(self, state: Tensor, rain: Tensor) -> Tensor:
        """Map state (series, width) and rain (series, future) to (series, future)."""
        future = rain.shape[-1]
        ahead = self.rain(nn.functional.pad(rain[:, None], (future - 1, 0))) + self.lead
        return self.head(torch.cat([state[..., None].expand(-1, -1, future), ahead], 1))[:, 0]


class Anchor(nn.Module):
    """Not in the paper: mixes each lead's forecast with the latest discharge, which alone is hard to beat at first."""

    def __init__(self, future: int) -> None:
        super().__init__()
        # Starts near persistence at the first lead, and lets go of it over a third of the horizon.
        self.log_release = nn.Parameter((3 * torch.arange(1, future + 1) / future).log())

    def forward(self, forecast: Tensor, latest: Tensor) -> Tensor:
        """Map forecast (..., future) and latest (...) to (..., future)."""
        return forecast.lerp(latest[..., None], (-self.log_release.exp()).exp())


class HydroGat(nn.Module):
    """Maps `Inputs` to scaled discharge (batch, gauges, future). The weights do not depend on the graph."""

    gauge_node: Tensor

    def __init__(
        self,
        network: Network,
        channels: int,
        past: int,
        future: int,
        width: int = 32,
        heads: int = 2,
        feed_forward: int = 128,
        attention_window: int = 24,
        dropout: float = 0.1,
        anchor: bool = False,
    ) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        self.encoder = TemporalEncoder(channels + 2, past, width, heads, feed_forward, attention_window, dropout)
        self.flow = GruGat(network.downstream, width, heads)
        self.catchment = GruGat(network.gauge_downstream, width, heads)
        self.alpha = nn.Parameter(torch.zeros(heads))
        self.predictor = Predictor(future, width)
        self.anchor = Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        state = self._route(self._encode(self.node_series(inputs)))
        with torch.autocast(state.device.type, enabled=False):  # bf16 would round a forecast to two digits
            forecast = self.predictor(state.transpose(0, 1).flatten(0, 1), inputs.future_rain.mT.flatten(0, 1))
        forecast = forecast.unflatten(0, (len(inputs.forcing), -1))
        return forecast if self.anchor is None else self.anchor(forecast, inputs.discharge[:, -1])

    def node_series(self, inputs: Inputs) -> Tensor:
        """Forcing, discharge and its mask as (nodes, batch, past, channels); the last two are 0 off the gauges."""
        at_gauges = torch.stack([inputs.discharge, inputs.observed], -1)
        at_nodes = at_gauges.new_zeros(*inputs.forcing.shape[:3], 2).index_copy(2, self.gauge_node, at_gauges)
        return torch.cat([inputs.forcing, at_nodes], -1).permute(2, 0, 1, 3).contiguous()

    def _encode(self, series: Tensor) -> list[Tensor]:
        """Encode every node. Returns consecutive runs of steps, each (nodes, steps, batch, width)."""
        nodes, batch, past, _ = series.shape
        block = CUDA_SERIES * past if series.is_cuda else CPU_BLOCK
        by_node_block = [
            self.encoder(part.flatten(0, 1))
            .unflatten(0, (-1, batch))
            .transpose(1, 2)
            .split(max(1, block // (nodes * batch)), 1)
            for part in series.split(max(1, block // (batch * past)))
        ]
        return [torch.cat(run) for run in zip(*by_node_block, strict=True)]

    def _route(self, runs: list[Tensor]) -> Tensor:
        """Run both branches over all steps. Returns the gauges' final state (gauges, batch, width)."""
        nodes, _, batch, width = runs[0].shape
        alpha = self.alpha.sigmoid().repeat_interleave(width // len(self.alpha))
        flow_half, catchment_half = self.flow.state_half(), self.catchment.state_half()
        state = alpha.new_zeros(nodes, batch, width)
        at_gauges = state[: len(self.gauge_node)]
        for run in runs:
            drives = zip(
                self.flow.drives(run), self.catchment.drives(run.index_select(0, self.gauge_node)), strict=True
            )
            for flow_drive, catchment_drive in drives:
                by_flow = self.flow(flow_drive, state, flow_half)
                by_catchment = self.catchment(catchment_drive, at_gauges, catchment_half)
                at_gauges = by_catchment.lerp(by_flow.index_select(0, self.gauge_node), alpha)  # equation 11
                state = by_flow.index_copy(0, self.gauge_node, at_gauges)
        return at_gauges
