"""Each reach delays and spreads what enters it, by a kernel that sums to one.

Kernels multiply in the frequency domain, so the logarithm of a path's kernel is the sum of its reaches'. One matrix
product thus gives the kernel between any two zones, however deep the network is.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.routed.filters import fft_length, summed_at
from models.routed.reaches import Reaches

# Before training, a wave runs at this speed where 1,000 km2 drain, and a little faster in larger rivers.
CELERITY_M_S = 1.0
CELERITY_EXPONENT = 0.1
# The mean way from a zone's land to its outlet, as a share of the root of its area.
WAY_IN_ZONE = 0.3
# A lake or floodplain holds its water for at most so many steps on average.
MOST_STORE_STEPS = 25
# A kernel is so many times as long as the longest way takes before training. What is left of its tail wraps around.
TAPS_PER_TRAVEL_STEP = 5
LEAST_TAPS = 128
MOST_TAPS = 4096
# Weights that belong to one gauge get few gradients, so they move this much faster.
OWN_PACE = 3


@dataclass(frozen=True)
class Delays:
    """In steps, as (zones, 2): of low flow, and of floods."""

    travel: Tensor  # the mean
    spread: Tensor  # the variance is travel * (1 + spread)

    def log_transfer(self, difference: Tensor) -> Tensor:
        """Of a negative binomial kernel, the discrete Nash cascade. `difference` is 1 - z^-1 at each frequency."""
        return -(self.travel / self.spread)[..., None] * (1 + self.spread[..., None] * difference).log()


@dataclass(frozen=True)
class Channel:
    """All that is known of the reaches."""

    in_zone: Delays  # from a zone's land to its outlet
    reach: Delays
    stored: Tensor  # (zones, 1) the share of a reach's water that passes a linear store, such as a lake
    store_steps: Tensor

    def steps_to_outlet(self, reaches: Reaches, to_outlet_km: Tensor) -> Tensor:
        """(nodes, 2) the mean travel time, from each node's distance along the river."""
        of_reach = self.reach.travel + self.stored * self.store_steps
        # A zone's nodes have the pace of the reaches that enter it, or in the headwaters that of its own runoff.
        below = reaches.downstream.clamp(min=0)
        steps, km = (summed_at(below, each, len(below)) for each in (of_reach, reaches.reach_km[:, None]))
        own_pace = self.in_zone.travel / (WAY_IN_ZONE * reaches.area_km2.sqrt()[:, None])
        pace = (steps / km).where(km > 0, own_pace)
        zone = reaches.of_node
        in_zone_km = (to_outlet_km.to(pace.dtype) - reaches.to_outlet_km[zone]).clamp(min=0)
        return (reaches.drains_to.T @ of_reach)[zone] + pace[zone] * in_zone_km[:, None]


class Kernels:
    """The kernels (pairs, 2, taps) between any zones, for low flow and for floods."""

    def __init__(self, channel: Channel, reaches: Reaches, taps: int, dtype: torch.dtype) -> None:
        self._taps = taps
        angle = torch.linspace(0, math.pi, taps // 2 + 1, dtype=dtype, device=reaches.drains_to.device)
        difference = 1 - torch.polar(torch.ones_like(angle), -angle)
        stored, store_steps = channel.stored[..., None].to(dtype), channel.store_steps[..., None]
        through_store = (1 - stored + stored / (1 + store_steps * difference)).log()
        of_reach = torch.view_as_real(channel.reach.log_transfer(difference) + through_store)
        self._to_outlet = (reaches.drains_to.T.to(dtype) @ of_reach.flatten(1)).view_as(of_reach)
        self._from_land = self._to_outlet + torch.view_as_real(channel.in_zone.log_transfer(difference))

    def from_land(self, source: Tensor, target: Tensor) -> Tensor:
        """From each source zone's land to the outlet of a target zone, which is the same or lies below it."""
        return self._kernels(self._from_land.index_select(0, source) - self._to_outlet.index_select(0, target))

    def from_outlet(self, source: Tensor, target: Tensor) -> Tensor:
        """From each source zone's outlet, as (pairs, 1, taps): the mean of low flow's kernel and the floods'."""
        of_path = self._to_outlet.index_select(0, source) - self._to_outlet.index_select(0, target)
        return self._kernels(of_path).mean(1, keepdim=True)

    def _kernels(self, log_transfer: Tensor) -> Tensor:
        if not len(log_transfer):  # a Fourier transform of nothing is an error
            return log_transfer.new_zeros(0, 2, self._taps)
        size, phase = log_transfer.unbind(-1)
        return torch.fft.irfft(torch.polar(size.clamp(min=-40).exp(), phase), self._taps)


class Routing(nn.Module):
    """Predicts the reaches' delays from their length and size, and from the land at both ends."""

    def __init__(self, gauges: int, place_width: int, step_s: int) -> None:
        super().__init__()
        self.step_s = step_s
        self.from_place = nn.Linear(2 * place_width + 1, 10)
        nn.init.zeros_(self.from_place.weight)
        nn.init.zeros_(self.from_place.bias)
        # What the land cannot tell: of the reach that leaves a gauge, of those that arrive at it, and of its zones.
        self.by_gauge = nn.Parameter(torch.zeros(gauges, 6 + 6 + 4))

    def forward(self, reaches: Reaches, place: Tensor, has_record: Tensor) -> Channel:
        size = (reaches.drained_km2 / 1000).log()[:, None]
        steps_per_km = 1000 / (CELERITY_M_S * (CELERITY_EXPONENT * size).exp() * self.step_s)
        below = reaches.downstream.clamp(min=0)
        leaving, arriving, inside = (OWN_PACE * self.by_gauge * has_record[:, None])[reaches.owner].split([6, 6, 4], 1)
        own = torch.cat([leaving * reaches.is_gauge[:, None] + arriving[below], inside], 1)
        learned = self.from_place(torch.cat([place, place[below], size / 2], -1)) + own
        of_reach, stored, store_time, in_zone = learned.split([4, 1, 1, 4], 1)
        return Channel(
            in_zone=_delays(WAY_IN_ZONE * reaches.area_km2.sqrt()[:, None] * steps_per_km, in_zone),
            reach=_delays(reaches.reach_km[:, None] * steps_per_km, of_reach),
            stored=(stored - 3).sigmoid() * (reaches.downstream >= 0)[:, None],  # 5% before training
            store_steps=MOST_STORE_STEPS * (store_time - 1).sigmoid(),
        )

    def taps(self, reaches: Reaches) -> int:
        travel_steps = reaches.longest_km * 1000 / (CELERITY_M_S * self.step_s)
        return fft_length(min(MOST_TAPS, max(LEAST_TAPS, round(TAPS_PER_TRAVEL_STEP * travel_steps))))


def _delays(usual_steps: Tensor, learned: Tensor) -> Delays:
    """`learned` (zones, 4) are the logarithms of factors on travel and spread, and of the floods' further factors."""
    of_low_flow, of_floods = learned.chunk(2, 1)
    travel, spread = torch.stack([of_low_flow, of_low_flow + of_floods], -1).clamp(-3, 3).exp().unbind(1)
    return Delays(usual_steps * travel, (0.3 * usual_steps + 0.05) * spread)
