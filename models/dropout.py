"""Dropout that is cheap on a CPU, where torch draws one double per element."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Module):
    """`nn.Dropout`, with the rate rounded to 1/65536 on a CPU so that one draw serves four elements."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or not self.training or self.rate == 0:
            return nn.functional.dropout(x, self.rate, self.training)
        dropped = min(round(self.rate * _LEVELS), _LEVELS - 1)
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape).to(x.dtype)
        return x * levels.ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
