"""How the simulation's error will go on after an issue time, and how sure that is.

Forecasts are (gauges, batch, issues, future) in m3/s. The network gives only factors on errors that were seen, so the
correction grows with the river, and with a flood that is larger than any in training.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models import MEDIAN, QUANTILES
from models.layers.embedding import squashed
from models.routed.assimilation import BORROWED, FEATURES, TRENDS, TRICKLE, Evidence
from models.routed.filters import route_ahead
from models.routed.links import Links

MEMORY_WIDTH = 16
HIDDEN_WIDTH = 24
FACTORS = 8
# An ungauged forecast's error, over that of a gauged one at the last lead.
UNGAUGED_ERROR = 1.5


@dataclass(frozen=True)
class Corrected:
    point: Tensor
    quantiles: Tensor  # (QUANTILES, ...)
    error_scale: Tensor  # how large the error is at this lead and in this outage, from near 0 to UNGAUGED_ERROR
    band_scale: Tensor  # the same in m3/s, at this flow


class Head(nn.Module):
    def __init__(self, state_width: int, gauge_width: int, last_lead: int) -> None:
        super().__init__()
        self.last_lead = last_lead  # of the training; a forecast may stop sooner
        self.memory = nn.LSTM(FEATURES, MEMORY_WIDTH, batch_first=True)
        self.of_issue = nn.Linear(FEATURES + MEMORY_WIDTH + state_width + gauge_width, HIDDEN_WIDTH)
        self.of_target = nn.Linear(state_width, HIDDEN_WIDTH, bias=False)
        self.of_outlook = nn.Linear(5, HIDDEN_WIDTH, bias=False)
        self.of_lead = nn.Linear(4, HIDDEN_WIDTH, bias=False)
        self.out = nn.Linear(HIDDEN_WIDTH, TRENDS + BORROWED + FACTORS + len(QUANTILES))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(
        self,
        evidence: Evidence,
        simulated: Tensor,
        rain_to_come_mm: Tensor,
        state: Tensor,
        of_gauge: Tensor,
        usual: Tensor,
        issued: Tensor,
        links: Links,
        kernels: Tensor,
    ) -> Corrected:
        """`simulated` has the issue time first, and then the leads.

        `state` is the runoff network's (gauges, batch, steps and future, width). `of_gauge` is (gauges, batch, width).
        """

        def at_issue(series: Tensor) -> Tensor:
            return series.index_select(-1, issued)[..., None]

        simulated_now, simulated = simulated.tensor_split([1], -1)
        future = simulated.shape[-1]
        change = simulated - simulated_now
        level, freshness = at_issue(evidence.level), at_issue(evidence.freshness)
        trickle = TRICKLE * usual[..., None]
        lead = torch.arange(1, future + 1, device=usual.device, dtype=usual.dtype)
        lateness = (lead / self.last_lead) ** 0.4  # errors grow about like this with the lead
        with torch.no_grad():
            growth = ((simulated + trickle) / (simulated_now + trickle)).log()
            outlook = [growth, growth.abs(), growth.cummax(-1).values, squashed(8 * change / level)]
            outlook += [rain_to_come_mm.log1p() / 2]

        remembered = self.memory(evidence.features.flatten(0, 1))[0].unflatten(0, change.shape[:2])
        known = [series.index_select(2, issued) for series in (evidence.features, remembered, state)]
        known.append(of_gauge[:, :, None].expand(-1, -1, len(issued), -1))
        targets = issued[:, None] + lead.long()
        hidden = (
            self.of_issue(torch.cat(known, -1))[:, :, :, None]
            + self.of_lead(torch.stack([2 * lateness, lead.log() / 2, 2 / lead, lead / self.last_lead], -1))
            + self.of_target(state).index_select(2, targets.flatten()).unflatten(2, targets.shape)
            + self.of_outlook(torch.stack(outlook, -1))
        )
        # With the outputs first, each is contiguous, which is much faster on a CPU.
        out = torch.addmm(self.out.bias[:, None], self.out.weight, hidden.flatten(0, -2).relu().T)
        on_trends, on_borrowed, factors, of_band = out.unflatten(1, change.shape).split(
            [TRENDS, BORROWED, FACTORS, len(QUANTILES)]
        )
        lasting, own_growth, borrowed_growth, drift, on_change, on_above, on_wave, calm = factors

        # The error in the gauge's own sub-catchment fades, and may shrink with the flow. Before training,
        # 98% of it lasts at first, and half to the last lead.
        lasting = (lasting + 4 * (1 - lateness)).sigmoid() * (growth.clamp(-3, 0) * own_growth.sigmoid()).exp()
        own_error = at_issue(evidence.own_error)
        borrowed = ((on_borrowed + 0.2) * at_issue(evidence.borrowed)).sum(0)
        coming = (
            lasting * own_error
            + (on_trends * at_issue(evidence.trends)).sum(0)
            + borrowed * (growth.clamp(-3, 2) * (borrowed_growth + 0.5).sigmoid()).exp()
            + drift * lateness * level / 10
        )
        # The simulated rise or fall may be too steep or too flat. At -1, the forecast is persistence.
        on_change = on_change.tanh() * freshness

        # Errors that were seen upstream are water on its way, and those still to come there will follow.
        to_send = coming * freshness + on_change * change
        to_come = route_ahead(evidence.sent_down, to_send, issued, kernels, links.upper, links.lower, len(change))[1]
        from_above = at_issue(evidence.from_above)
        wave = to_come - from_above
        point = (
            simulated_now
            + from_above * (1 + 0.3 * on_above * lateness)
            + (change + wave) * (1 + on_change)
            + wave * on_wave.tanh() / 2
            + coming
        )

        # In a calm river, all these parts are only noise, and the latest observation is the best forecast.
        point = torch.lerp(point, simulated_now + from_above + own_error, (3 * calm - 2).sigmoid() * freshness)

        error_scale = torch.lerp(torch.full_like(lateness, UNGAUGED_ERROR), lateness, freshness)
        band_scale = error_scale * (point.clamp(min=0) / 4 + (change + wave).abs() / 2 + trickle / 5).detach()
        shift, log_gaps = of_band.tensor_split([1])
        steps = torch.cat([torch.zeros_like(shift), (2 * log_gaps).clamp(max=4).exp()]).cumsum(0)
        quantiles = point.detach() + band_scale / 4 * (steps - steps[MEDIAN] + shift)
        return Corrected(point, quantiles, error_scale, band_scale)
