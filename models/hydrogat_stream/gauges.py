"""One member's work at the gauges: a simulated flow, its correction by what was observed, and the quantiles."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.dropout import Dropout
from models.hydrogat_stream.forcing import Embedding
from models.interface import QUANTILES, Statics

RESERVOIR_STEPS = (0.5, 1.5, 4, 12, 36, 108)
DRIVERS = 8
CORRECTIONS = DRIVERS + 3


def lead_scale(future: int, like: Tensor) -> Tensor:
    """Roughly how errors grow with the lead, up to 1 at the last."""
    return (torch.arange(1, future + 1, dtype=like.dtype, device=like.device) / future) ** 0.4


class Observations(NamedTuple):
    """Each is (batch, gauges, steps)."""

    discharge: Tensor
    observed: Tensor
    latest: Tensor  # the step of the latest observation, or 0
    freshness: Tensor  # 1 while observed, fading in a gap, and 0 before the first


def _lstm(inputs: int, width: int) -> nn.LSTM:
    lstm = nn.LSTM(inputs, width, batch_first=True)
    with torch.no_grad():  # memories from a step to a few dozen
        lstm.get_parameter("bias_hh_l0")[width : 2 * width] = torch.linspace(0, 3.5, width)
    return lstm


def _along(lstm: nn.LSTM, x: Tensor) -> Tensor:
    return lstm(x.flatten(0, 1))[0].unflatten(0, x.shape[:2])


def _rises(x: Tensor, observed: Tensor, count: int) -> list[Tensor]:
    """The change over each of the last `count` steps, or 0 unless both its ends were observed."""
    rise = x.diff(dim=2, prepend=x[:, :, :1]) * observed * nn.functional.pad(observed, (1, -1))
    return [nn.functional.pad(rise, (age, 0))[..., : x.shape[2]] for age in range(count)]


class Member(nn.Module):
    attributes: Tensor
    no_flow: Tensor
    reservoir_steps: Tensor

    def __init__(self, statics: Statics, pixel_features: int, future: int, width: int, dropout: float) -> None:
        super().__init__()
        self.future, half = future, width // 2
        self.register_buffer("attributes", statics.gauges[:, None], persistent=False)
        self.register_buffer("no_flow", statics.no_flow[:, None], persistent=False)
        self.register_buffer("reservoir_steps", torch.tensor(RESERVOIR_STEPS)[:, None], persistent=False)
        self.embed, self.place = Embedding(statics.channels, half), nn.Linear(statics.gauges.shape[1], half)
        self.from_pixels = nn.Linear(pixel_features, half, bias=False) if pixel_features else None
        self.catchment, self.dropout = _lstm(half, width), Dropout(dropout)
        self.level, self.shares = nn.Linear(width, 1), nn.Linear(width, len(RESERVOIR_STEPS))
        self.assimilate = _lstm(DRIVERS + 3, half)
        self.at_issue, self.at_target = nn.Linear(half + width, half), nn.Linear(width + 1, half, bias=False)
        self.at_lead = nn.Linear(3, half, bias=False)
        self.head = nn.Linear(half, CORRECTIONS + len(QUANTILES))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(
        self, means: Tensor, pixels: Tensor | None, seen: Observations, links: Tensor, issued: Tensor
    ) -> Tensor:
        """Map the catchments' mean forcing (batch, gauges, steps + future, channels) to the forecasts at `issued`.

        `links` (2, gauges, gauges) weighs each gauge's neighbours upstream and downstream. Returns (1 + quantiles,
        batch, gauges, issue times, future).
        """
        x = self.embed(means) + self.place(self.attributes)
        state = _along(self.catchment, x if self.from_pixels is None else x + self.from_pixels(pixels))
        # One mask for all steps: a new one at each would put noise into the errors that the correction reads.
        whole, state = state, state * self.dropout(torch.ones_like(state[:, :, :1]))
        simulated = self.level(state)[..., 0] + self._routed(whole, means[..., 0])

        so_far = simulated[..., : seen.discharge.shape[2]]
        error = (seen.discharge - so_far).gather(2, seen.latest) * seen.freshness
        rises = [*_rises(error, seen.observed, 3), *_rises(seen.discharge, seen.observed, 2)]
        drivers = torch.stack([error, *rises, *links[:, None] @ error], -1)
        context = torch.stack([so_far, seen.observed, seen.freshness], -1)
        memory = _along(self.assimilate, torch.cat([(3 * drivers).asinh(), context.asinh()], -1))

        def ahead(series: Tensor) -> Tensor:
            rows = (issued[:, None] + torch.arange(1, self.future + 1, device=issued.device)).flatten()
            return series.index_select(2, rows).unflatten(2, (len(issued), -1))

        scale = lead_scale(self.future, means)
        lead = torch.arange(1, self.future + 1, dtype=means.dtype, device=means.device)
        hidden = ahead(self.at_target(torch.cat([state, simulated[..., None].asinh()], -1)))
        hidden += self.at_issue(torch.cat([memory[:, :, issued], state[:, :, issued]], -1))[:, :, :, None]
        hidden += self.at_lead(torch.stack([2 * scale, lead.log() / 2, 2 / lead], -1))
        # Each output is contiguous, which makes all that follows several times faster.
        outputs = torch.addmm(self.head.bias[:, None], self.head.weight, hidden.flatten(0, -2).relu().T)
        outputs = outputs.unflatten(1, hidden.shape[:-1])
        kept, relative, *gains, bias, follow = outputs[:CORRECTIONS]
        error, *others = drivers[:, :, issued, None].unbind(-1)
        # A neighbour's error takes time to arrive. At the first leads it only adds noise to a gauge that is observed.
        arrived = 1 - seen.freshness[:, :, issued, None] * (1 - scale.square())
        others[-2:] = (neighbours * arrived for neighbours in others[-2:])
        target, now = ahead(simulated), simulated[:, :, issued, None]
        correction = bias * scale + sum(gain * driver for gain, driver in zip(gains, others, strict=True))
        # An error made at a flood's peak recedes with the flood; kept whole, it would come back as a second peak.
        then, at_issue = ((flow.detach() - self.no_flow[..., None]).clamp(min=0) + 0.2 for flow in (target, now))
        error = error.lerp(error * (then / at_issue).clamp(max=1), (relative + 1).sigmoid())
        point = target + error * (kept + 4 - 4 * scale).sigmoid() + follow.tanh() * (target - now) / 2 + correction

        # The band grows with the flow and its change, and its loss does not move the point forecast.
        level = ((point - self.no_flow[..., None]).clamp(min=0) / 4 + (target - now).abs() / 2).detach() + 0.05
        middle, widths = outputs[CORRECTIONS], outputs[CORRECTIONS + 1 :].clamp(max=4).exp()
        steps = torch.stack([*itertools.accumulate(widths, initial=torch.zeros_like(middle))])
        offsets = steps + (middle - steps[len(QUANTILES) // 2])
        return torch.cat([point[None], point.detach() + level * scale / 4 * offsets])

    def _routed(self, state: Tensor, rain: Tensor) -> Tensor:
        """Shares of the rain through linear reservoirs, so that a record storm gives a record flood.

        The shares are convex in the state, so with dropout they would be larger in training than afterwards.
        """
        step = torch.arange(rain.shape[2], dtype=rain.dtype, device=rain.device)
        age, time = (step - step[:, None])[:, None], self.reservoir_steps
        # Cut off where denormal numbers would slow a CPU down.
        response = (-age.abs().minimum(20 * time) / time).exp() * (age >= 0) / (1 + time) ** 0.75
        inflow = nn.functional.softplus(2 * self.shares(state) - 2) * rain[..., None]
        return inflow.flatten(2) @ response.flatten(0, 1)
