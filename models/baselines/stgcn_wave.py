"""STGCN-WAVE: the blocks of STGCN (Yu et al. 2018) with dilated temporal convolutions."""

from torch import Tensor, nn

from models.baselines.dilated import depth, paired
from models.dropout import Dropout
from models.graph_convolution import Chebyshev, basin_adjacency
from models.heads import Anchor, Predictor, predict
from models.interface import Inputs, Network


class StgcnWave(nn.Module):
    """A block is a gated temporal convolution, a Chebyshev convolution and a second temporal one, all residual."""

    gauge_node: Tensor

    def __init__(
        self, network: Network, channels: int, past: int, future: int, width: int, dropout: float, anchor: bool
    ) -> None:
        super().__init__()
        self.register_buffer("gauge_node", network.gauge_node, persistent=False)
        graph, blocks = basin_adjacency(network), range(-(-depth(past) // 2))
        self.embed, self.dropout = nn.Linear(channels + 2, width), Dropout(dropout)
        self.before, self.after = (nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in blocks) for _ in range(2))
        self.spatial = nn.ModuleList(Chebyshev(graph, width, width) for _ in blocks)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in blocks)
        self.predictor, self.anchor = Predictor(future, width), Anchor(future) if anchor else None

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.embed(inputs.node_series(self.gauge_node))
        for before, spatial, after, norm in zip(self.before, self.spatial, self.after, self.norms, strict=True):
            x = self._temporal(before, x)
            x = norm(self._temporal(after, x + self.dropout(spatial(x).relu())))
        return predict(self.predictor, self.anchor, x[self.gauge_node, :, -1], inputs)

    @staticmethod
    def _temporal(convolution: nn.Module, x: Tensor) -> Tensor:
        pairs = paired(x)
        signal, gate = convolution(pairs).chunk(2, -1)
        return (signal + pairs.chunk(2, -1)[1]) * gate.sigmoid()
