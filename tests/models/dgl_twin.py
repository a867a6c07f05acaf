"""HydroGAT as the paper writes it, on DGL: the plain twin that tests hold `HydroGat` to."""

import dgl
import torch
from dgl.nn import GATConv
from torch import Tensor, nn

from models.hydrogat.literal import heterograph
from models.hydrogat.model import HydroGat
from models.layers.gru_gat import GatWeights, GruGat


class DglHydroGat(HydroGat):
    """The same parameters as `HydroGat`: dense attention, and one `GATConv` call per gate, branch and step."""

    def forward(self, batch):
        graph, gauges = heterograph(batch.network), batch.network.gauge_node
        flow = dgl.add_self_loop(graph["flow"])
        catchment = dgl.add_self_loop(dgl.node_subgraph(graph["catchment"], gauges))
        alpha = self.alpha.sigmoid().repeat_interleave(self.config.width // self.config.heads)
        states = []
        for series in batch.node_series().unbind(1):
            encoded = self._encode_densely(series)
            state = torch.zeros_like(encoded[:, 0])
            for embedding in encoded.unbind(1):
                by_flow = _gru_gat(self.flow, flow, embedding, state)
                by_catchment = _gru_gat(self.catchment, catchment, embedding[gauges], state[gauges])
                state = by_flow.index_copy(0, gauges, alpha * by_flow[gauges] + (1 - alpha) * by_catchment)
            states.append(state[gauges])
        return self.anchor.forecast(self.predictor(torch.stack(states, 1), batch.ahead), batch.discharge)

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
