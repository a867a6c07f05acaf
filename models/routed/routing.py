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
# The shared ones move slower, since they also set the reaches that no gauge checks.
SHARED_PACE = 0.3
# Of each zone: 4 numbers for each leg, and 2 for the store.
LEARNED = 10


# The two legs of the water's way: from a zone's land to its outlet, and from there along its reach.
IN_ZONE, IN_REACH = 0, 1


@dataclass(frozen=True)
class Channel:
    """The delays, in steps. Each leg is a negative binomial kernel, which is the discrete Nash cascade."""

    travel: Tensor  # (zones, 2 legs, 2: low flow and flood) the kernel's mean
    spread: Tensor  # the same shape; the kernel's variance is travel * (1 + spread)
    stored: Tensor  # (zones, 1) the share of a reach's water that also passes a linear store, such as a lake
    store_steps: Tensor

    def steps_to_outlet(self, reaches: Reaches, to_outlet_km: Tensor) -> Tensor:
        """(nodes, 2) the mean travel time, from each node's distance along the river."""
        of_reach = self.travel[:, IN_REACH] + self.stored * self.store_steps
        # A zone's nodes have the pace of the reaches that enter it, or in the headwaters that of its own runoff.
        below = reaches.downstream.clamp(min=0)
        steps, km = (summed_at(below, each, len(below)) for each in (of_reach, reaches.reach_km[:, None]))
        own_pace = self.travel[:, IN_ZONE] / (WAY_IN_ZONE * reaches.area_km2.sqrt()[:, None])
        pace = (steps / km).where(km > 0, own_pace)
        zone = reaches.of_node
        in_zone_km = (to_outlet_km.to(pace.dtype) - reaches.to_outlet_km[zone]).clamp(min=0)
        return (reaches.drains_to.T @ of_reach)[zone] + pace[zone] * in_zone_km[:, None]


class Kernels:
    """The kernels (pairs, 2, taps) between any zones, for low flow and for floods."""

    def __init__(self, channel: Channel, reaches: Reaches, taps: int, dtype: torch.dtype) -> None:
        self._taps = taps
        angle = torch.linspace(0, math.pi, taps // 2 + 1, dtype=dtype, device=reaches.drains_to.device)
        difference = 1 - torch.polar(torch.ones_like(angle), -angle)  # 1 - z^-1 at each frequency
        spread = channel.spread[..., None]
        of_legs = -channel.travel[..., None] / spread * (1 + spread * difference).log()
        through_store = (1 - channel.stored.to(dtype) * (1 - 1 / (1 + channel.store_steps * difference))).log()
        in_zone, in_reach = of_legs.unbind(1)
        in_reach = (in_reach + through_store[:, None]).flatten(1)
        self._to_outlet = (reaches.drains_to.T.to(in_reach.dtype) @ in_reach).view_as(in_zone)
        self._from_land = self._to_outlet + in_zone

    def from_land(self, source: Tensor, target: Tensor) -> Tensor:
        """From each source zone's land to the outlet of a target zone, which is the same or lies below it."""
        return self._kernels(self._from_land.index_select(0, source) - self._to_outlet.index_select(0, target))

    def from_outlet(self, source: Tensor, target: Tensor) -> Tensor:
        """From each source zone's outlet, as (pairs, 1, taps): the mean of low flow's kernel and the floods'."""
        of_path = self._to_outlet.index_select(0, source) - self._to_outlet.index_select(0, target)
        return self._kernels(of_path).mean(1, keepdim=True)

    def _kernels(self, log_transfer: Tensor) -> Tensor:
        if not len(log_transfer):  # a Fourier transform of nothing is an error
            return log_transfer.real.new_zeros(0, 2, self._taps)
        return torch.fft.irfft(log_transfer.exp(), self._taps)


class Routing(nn.Module):
    """Predicts the reaches' delays from their length and size, and from the land at both ends."""

    def __init__(self, gauges: int, place_width: int, step_s: int) -> None:
        super().__init__()
        self.step_s = step_s
        self.from_place = nn.Linear(2 * place_width + 1, LEARNED)
        nn.init.zeros_(self.from_place.weight)
        nn.init.zeros_(self.from_place.bias)
        # What the land cannot tell: of a gauge's zones and the reach that leaves it, and of the reaches that arrive.
        self.by_gauge = nn.Parameter(torch.zeros(gauges, 2, LEARNED))

    def forward(self, reaches: Reaches, place: Tensor, gauge_row: Tensor) -> Channel:
        size = (reaches.drained_km2 / 1000).log()[:, None]
        steps_per_km = 1000 / (CELERITY_M_S * self.step_s) * (-CELERITY_EXPONENT * size).exp()
        legs_km = torch.stack([WAY_IN_ZONE * reaches.area_km2.sqrt(), reaches.reach_km], 1)
        usual_steps = (steps_per_km * legs_km)[..., None]
        below = reaches.downstream.clamp(min=0)
        by_gauge = self.by_gauge[gauge_row] * (OWN_PACE * (gauge_row >= 0)[:, None, None])
        leaving, arriving = by_gauge[reaches.owner].unbind(1)
        is_of_reach = torch.arange(LEARNED, device=place.device) >= 4
        own = leaving * (reaches.is_gauge[:, None] | ~is_of_reach) + arriving[below] * is_of_reach
        learned = SHARED_PACE * self.from_place(torch.cat([place, place[below], size / 2], -1)) + own
        of_legs, stored, store_time = learned.split([8, 1, 1], 1)
        # Logarithms of factors on the usual values. That of a flood adds to that of low flow.
        travel, spread = of_legs.reshape(-1, 2, 2, 2).cumsum(-1).clamp(-3, 3).exp().unbind(2)
        return Channel(
            travel=usual_steps * travel,
            spread=(0.3 * usual_steps + 0.05) * spread,
            stored=(stored - 3).sigmoid() * (reaches.downstream >= 0)[:, None],  # 5% before training
            store_steps=MOST_STORE_STEPS * (store_time - 1).sigmoid(),
        )

    def taps(self, reaches: Reaches) -> int:
        travel_steps = reaches.longest_km * 1000 / (CELERITY_M_S * self.step_s)
        return fft_length(min(MOST_TAPS, max(LEAST_TAPS, round(TAPS_PER_TRAVEL_STEP * travel_steps))))
