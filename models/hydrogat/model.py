"""HydroGAT, Algorithm 1."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from models.heads import Anchor, Predictor, predict
from models.hydrogat.ablations import ChebGru, MlpFusion, NaiveEncoder, proximity
from models.hydrogat.encoder import TemporalEncoder
from models.hydrogat.routing import GruGat
from models.interface import Inputs, Network

# Node-steps that a CPU works on at a time, so that intermediate results stay in its cache.
CPU_BLOCK = 32_000
# The most series that one launch of CUDA's attention kernels takes.
CUDA_SERIES = 65_535


class HydroGat(nn.Module):
    """Maps `Inputs` to scaled discharge (batch, gauges, future). The weights do not depend on the graph.

    The options after `anchor` are the ablations of section 4.4.
    """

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
        edge_weights: str = "none",
        encoder: str = "transformer",
        convolution: str = "gat",
        catchment_edges: bool = True,
        fusion: str = "alpha",
    ) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        self.encoder: nn.Module = (
            NaiveEncoder(channels + 2, past, width, heads, attention_window)
            if encoder == "naive"
            else TemporalEncoder(channels + 2, past, width, heads, feed_forward, attention_window, dropout)
        )

        def branch(downstream: Tensor, nodes: Tensor | slice) -> GruGat | ChebGru:
            weight = None
            if edge_weights == "distance":
                assert network.to_outlet_km is not None
                weight = proximity(downstream, network.to_outlet_km[nodes])
            if convolution == "chebyshev":
                return ChebGru(downstream, width, weight)
            return GruGat(downstream, width, heads, weight)

        self.flow = branch(network.downstream, slice(None))
        self.catchment = branch(network.gauge_downstream, network.gauge_node) if catchment_edges else None
        self.alpha = nn.Parameter(torch.zeros(heads)) if catchment_edges and fusion == "alpha" else None
        self.fusion = MlpFusion(len(network.gauge_node), width) if catchment_edges and fusion == "mlp" else None
        self.predictor = Predictor(future, width)
        self.anchor = Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        state = self._route(self._encode(inputs.node_series(self.gauge_node)))
        return predict(self.predictor, self.anchor, state, inputs)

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
        state = self.predictor.lead.new_zeros(nodes, batch, width)
        flow_half = self.flow.state_half()
        if self.catchment is None:
            for drive in (drive for run in runs for drive in self.flow.drives(run)):
                state = self.flow(drive, state, flow_half)
            return state.index_select(0, self.gauge_node)
        fuse, catchment_half = self._fuser(width), self.catchment.state_half()
        at_gauges = state[: len(self.gauge_node)]
        for run in runs:
            drives = zip(
                self.flow.drives(run), self.catchment.drives(run.index_select(0, self.gauge_node)), strict=True
            )
            for flow_drive, catchment_drive in drives:
                by_flow = self.flow(flow_drive, state, flow_half)
                by_catchment = self.catchment(catchment_drive, at_gauges, catchment_half)
                at_gauges = fuse(by_flow.index_select(0, self.gauge_node), by_catchment)
                state = by_flow.index_copy(0, self.gauge_node, at_gauges)
        return at_gauges

    def _fuser(self, width: int) -> Callable[[Tensor, Tensor], Tensor]:
        if self.fusion is not None:
            return self.fusion
        assert self.alpha is not None
        alpha = self.alpha.sigmoid().repeat_interleave(width // len(self.alpha))
        return lambda by_flow, by_catchment: by_catchment.lerp(by_flow, alpha)  # equation 11
