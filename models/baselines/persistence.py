"""The latest observation, at every lead."""

from torch import Tensor, nn

from models.interface import Inputs, Network


class Persistence(nn.Module):
    lumped = True

    def __init__(self, network: Network, channels: int, past: int, future: int) -> None:
        super().__init__()
        self.future = future

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.discharge[:, -1, :, None].expand(-1, -1, self.future)
