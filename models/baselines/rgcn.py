"""RGCN (Sit et al. 2021): a GRU of Chebyshev convolutions over the river network."""

from models.interface import Batch, Forecast, Shape
from models.layers.graph_convolution import Chebyshev, symmetric_graph
from models.layers.graph_gru import GraphGru
from models.layers.heads import Anchor, Predictor
from models.window import PaperModel


class Rgcn(PaperModel):
    def __init__(self, config: PaperModel.Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.cell = GraphGru(Chebyshev, self.past_channels, config.width)
        self.predictor = Predictor(self.ahead_channels, shape.future, config.width)
        self.anchor = Anchor(shape.future, config.anchor)

    def forward(self, batch: Batch) -> Forecast:
        state = self.cell.encode(batch.node_series(), batch.network.derived(symmetric_graph))
        flow = self.predictor(state[batch.network.gauge_node], self.ahead(batch))
        return self.anchor.forecast(flow, batch.discharge)
