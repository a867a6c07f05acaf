"""The sine and cosine positions of Vaswani et al. (2017)."""

import torch
from torch import Tensor


def positions(steps: int, width: int) -> Tensor:
    angle = torch.arange(steps)[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)[:, :width]
