"""The temporal modules, on (series, steps, width): equations 13 and 14, and what Table 9 puts in their place.

Each takes a cache. Given the same one again, it goes on from the steps that it has already seen.
"""

from typing import Any

import torch
from torch import Tensor, nn

KERNEL = 3
Cache = dict[nn.Module, Any]


class CausalConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(KERNEL * inputs, outputs)

    def forward(self, x: Tensor, cache: Cache) -> Tensor:
        steps = x.shape[1]
        x = torch.cat([cache[self], x], 1) if self in cache else nn.functional.pad(x, (0, 0, KERNEL - 1, 0))
        cache[self] = x[:, steps:]
        return self.linear(torch.cat([x[:, lag : lag + steps] for lag in range(KERNEL)], -1))


class Attention(nn.Module):
    """TC-MHSA: multi-head attention whose queries, keys and values come from causal convolutions."""

    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.query, self.key_value = CausalConvolution(width, width), CausalConvolution(width, 2 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, x: Tensor, cache: Cache, memory: Tensor | None = None) -> Tensor:
        """Attend to `memory`, or else to x. After the first call with a cache, x is one step."""
        earlier = cache.get(self)
        if memory is None:
            new = self._by_head(self.key_value(x, cache))
            cache[self] = new if earlier is None else torch.cat([earlier, new], 2)
        elif earlier is None:
            cache[self] = self._by_head(self.key_value(memory, cache))
        query, (key, value) = self._by_head(self.query(x, cache)), cache[self].chunk(2, -1)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal and earlier is None)
        return self.merge(mixed.transpose(1, 2).flatten(2))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class ConvolutionOnly(CausalConvolution):
    def forward(self, x: Tensor, cache: Cache) -> Tensor:
        return super().forward(x, cache).relu()


class Recurrence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)

    def forward(self, x: Tensor, cache: Cache) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            output, cache[self] = self.lstm(x, cache.get(self))
        return output
