"""Graph WaveNet (Wu et al. 2019): gated dilated convolutions, and diffusion on the given and on a learned graph."""

import torch
from torch import Tensor, nn

from models.baselines.dilated import depth, paired
from models.dropout import Dropout
from models.graph_convolution import Diffusion, basin_adjacency
from models.heads import Anchor, Predictor, predict
from models.interface import Inputs, Network


class GraphWaveNet(nn.Module):
    """Layer normalisation replaces batch normalisation, whose result would depend on the number of ranks."""

    most_nodes = 20_000  # the learned graph is dense
    gauge_node: Tensor

    def __init__(
        self, network: Network, channels: int, past: int, future: int, width: int, dropout: float, anchor: bool
    ) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        graph, layers = basin_adjacency(network), range(depth(past))
        self.node_vectors = nn.Parameter(torch.randn(2, len(graph), 10))
        self.embed, self.dropout = nn.Linear(channels + 2, width), Dropout(dropout)
        self.gated = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in layers)
        self.diffusions = nn.ModuleList(Diffusion(graph, width, width, dense=True) for _ in layers)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers)
        self.skip = nn.Sequential(
            nn.Linear((len(layers) + 1) * width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.predictor, self.anchor = Predictor(future, width), Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        learned = (self.node_vectors[0] @ self.node_vectors[1].T).relu().softmax(-1)
        x, skips = self.embed(inputs.node_series(self.gauge_node)), []
        for gated, diffusion, norm in zip(self.gated, self.diffusions, self.norms, strict=True):
            x = paired(x)
            signal, gate = gated(x).chunk(2, -1)
            hidden = signal.tanh() * gate.sigmoid()
            skips.append(hidden[self.gauge_node, :, -1])
            x = norm(self.dropout(diffusion(hidden, learned)) + x.chunk(2, -1)[1])
        state = self.skip(torch.cat([*skips, x[self.gauge_node, :, -1]], -1))
        return predict(self.predictor, self.anchor, state, inputs)
