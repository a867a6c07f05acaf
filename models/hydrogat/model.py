"""HydroGAT, Algorithm 1."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from models import kernels
from models.heads import Anchor, Predictor, predict
from models.hydrogat.ablations import ChebGru, MlpFusion, NaiveEncoder, proximity
from models.hydrogat.encoder import TemporalEncoder
from models.hydrogat.routing import GruGat
from models.interface import Inputs, Network
from models.kernels.blocking import block_caller, node_blocks, run_steps
from models.kernels.forest import Catchment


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
        series = inputs.node_series(self.gauge_node).transpose(1, 2)
        fast, call = kernels.backend(series) != "plain", block_caller(series, len(self.predictor.lead))
        if fast and isinstance(self.encoder, TemporalEncoder):
            runs = [self.encoder.fused(series)]
        else:
            runs = self._encode(series, call)
        if fast and isinstance(self.flow, GruGat) and self.fusion is None:
            state = self._scan(self.flow, runs[0] if len(runs) == 1 else torch.cat(runs, 1))
        else:
            state = self._route(runs[0].split(run_steps(series), 1) if len(runs) == 1 else runs, call)
        return predict(self.predictor, self.anchor, state, inputs)

    def _scan(self, flow: GruGat, encoded: Tensor) -> Tensor:
        """`_route` in one kernel."""
        catchment = None
        if isinstance(self.catchment, GruGat):
            catchment = Catchment(self.catchment.forest, self.catchment.cell(), self.gauge_node, self._alpha())
        last = kernels.scan(encoded, flow.forest, flow.cell(), catchment, last_only=True)
        return last[:, 0].index_select(0, self.gauge_node)

    def _encode(self, series: Tensor, call: Callable[..., Any]) -> list[Tensor]:
        """Encode every node. Returns consecutive runs of steps, each (nodes, steps, batch, width)."""
        by_node_block = [
            call(self.encoder, part.transpose(1, 2).flatten(0, 1))
            .unflatten(0, (len(part), -1))
            .transpose(1, 2)
            .split(run_steps(series), 1)
            for part in node_blocks(series)
        ]
        return [torch.cat(run) for run in zip(*by_node_block, strict=True)]

    def _route(self, runs: Sequence[Tensor], call: Callable[..., Any]) -> Tensor:
        """Run both branches over all steps. Returns the gauges' final state (gauges, batch, width)."""
        nodes, _, batch, width = runs[0].shape
        state = self.predictor.lead.new_zeros(nodes, batch, width)
        halves = [branch.state_half() for branch in (self.flow, self.catchment) if branch is not None]
        fuse = self.fusion or (functools.partial(_mixed, self._alpha()) if self.catchment else None)
        for run in runs:
            state = call(self._advance, run, state, halves, fuse)
        return state.index_select(0, self.gauge_node)

    def _advance(self, run: Tensor, state: Tensor, halves: list[Any], fuse: Callable[..., Tensor] | None) -> Tensor:
        if self.catchment is None or fuse is None:
            for drive in self.flow.drives(run):
                state = self.flow(drive, state, halves[0])
            return state
        at_gauges = state.index_select(0, self.gauge_node)
        drives = zip(self.flow.drives(run), self.catchment.drives(run.index_select(0, self.gauge_node)), strict=True)
        for flow_drive, catchment_drive in drives:
            by_flow = self.flow(flow_drive, state, halves[0])
            by_catchment = self.catchment(catchment_drive, at_gauges, halves[1])
            at_gauges = fuse(by_flow.index_select(0, self.gauge_node), by_catchment)
            state = by_flow.index_copy(0, self.gauge_node, at_gauges)
        return state

    def _alpha(self) -> Tensor:
        """The flow branch's share of each feature at a gauge."""
        assert self.alpha is not None
        return self.alpha.sigmoid()[:, None].expand(-1, len(self.predictor.lead) // len(self.alpha)).flatten()


def _mixed(alpha: Tensor, by_flow: Tensor, by_catchment: Tensor) -> Tensor:
    return by_catchment.lerp(by_flow, alpha)  # equation 11
