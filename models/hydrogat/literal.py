"""HydroGAT as the paper writes it, on DGL: the plain twin that tests hold `HydroGat` to. Needs the `dgl` extra."""

import dgl
import torch
from dgl.nn import GATConv
from torch import Tensor, nn

from models.hydrogat.encoder import TemporalEncoder
from models.hydrogat.model import HydroGat
from models.hydrogat.routing import GatWeights, GruGat
from models.interface import Inputs, Network


def heterograph(network: Network) -> dgl.DGLGraph:
    """One node type, `node`, with `flow` and `catchment` edges pointing downstream."""
    flowing = (network.downstream >= 0).nonzero()[:, 0]
    linked = network.gauge_downstream >= 0
    edges = {
        ("node", "flow", "node"): (flowing, network.downstream[flowing]),
        ("node", "catchment", "node"): (
            network.gauge_node[linked],
            network.gauge_node[network.gauge_downstream[linked]],
        ),
    }
    return dgl.heterograph(edges, {"node": len(network.downstream)})


class LiteralHydroGat(HydroGat):
    """The same parameters as `HydroGat`: dense attention, and one `GATConv` call per gate, branch and step."""

    encoder: TemporalEncoder
    flow: GruGat
    catchment: GruGat
    alpha: nn.Parameter

    def forward(self, inputs: Inputs) -> Tensor:
        graph = heterograph(self._network())
        flow = dgl.add_self_loop(graph["flow"])
        catchment = dgl.add_self_loop(dgl.node_subgraph(graph["catchment"], self.gauge_node))
        alpha = self.alpha.sigmoid().repeat_interleave(self.encoder.embed.out_features // len(self.alpha))
        gauges = self.gauge_node
        forecasts = []
        for sample, series in enumerate(inputs.node_series(gauges).unbind(1)):
            encoded = self._encode_densely(series)
            state = torch.zeros_like(encoded[:, 0])
            for embedding in encoded.unbind(1):
                by_flow = _gru_gat(self.flow, flow, embedding, state)
                by_catchment = _gru_gat(self.catchment, catchment, embedding[gauges], state[gauges])
                state = by_flow.index_copy(0, gauges, alpha * by_flow[gauges] + (1 - alpha) * by_catchment)
            forecast = self.predictor(state[gauges], inputs.future_rain[sample].T)
            if self.anchor is not None:
                forecast = self.anchor(forecast, inputs.discharge[sample, -1])
            forecasts.append(forecast)
        return torch.stack(forecasts)

    def _network(self) -> Network:
        flow, catchment = (
            branch.forest.receiver.where(branch.forest.no_edge.flatten() == 0, -1)
            for branch in (self.flow, self.catchment)
        )
        return Network(flow, self.gauge_node, catchment)

    def _encode_densely(self, series: Tensor) -> Tensor:
        layer = self.encoder
        embedded = layer.embed(series) + layer.position
        query, key, value = layer.query_key_value(embedded).unflatten(-1, (3, layer.heads, -1)).permute(2, 0, 3, 1, 4)
        logits = query @ key.mT / query.shape[-1] ** 0.5 + layer.rain_bias[:, None, None] * series[:, None, None, :, 0]
        mixed = logits.masked_fill(~layer.visible, -torch.inf).softmax(-1) @ value
        attended = layer.attention_norm(embedded + layer.dropout(layer.merge(mixed.transpose(1, 2).flatten(2))))
        return layer.output_norm(attended + layer.dropout(layer.contract(layer.dropout(layer.expand(attended).relu()))))


def _gru_gat(branch: GruGat, graph: dgl.DGLGraph, embedding: Tensor, state: Tensor) -> Tensor:
    update = _gat(branch.update, graph, embedding).sigmoid()
    reset = _gat(branch.reset, graph, embedding).sigmoid()
    candidate = _gat(branch.candidate, graph, torch.cat([embedding, reset * state], -1)).tanh()
    return (1 - update) * state + update * candidate


def _gat(weights: GatWeights, graph: dgl.DGLGraph, features: Tensor) -> Tensor:
    heads, size = weights.source.shape
    with torch.device("meta"):
        layer: nn.Module = GATConv(features.shape[-1], size, heads)
    parameters = {
        "fc.weight": weights.weight,
        "attn_l": weights.source[None],
        "attn_r": weights.target[None],
        "bias": weights.bias,
    }
    return torch.func.functional_call(layer, parameters, (graph, features)).flatten(1)
