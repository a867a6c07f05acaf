"""The water that enters the river, and where and when it arrives."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.routed.filters import change_ahead, convolve, summed_at
from models.routed.routing import Kernels


@dataclass(frozen=True)
class Water:
    """What enters the river in each zone, in m3/s. The members lie side by side in the batch."""

    runoff: Tensor  # (zones, batch, 2, steps and future) as low flow and as flood
    known_inflow: Tensor | None  # (zones, batch, steps and future)
    observed_inflow: Tensor | None  # (zones, batch, steps); after an issue time, it stays as it was then
    kernels: Kernels
    issued: Tensor
    future: int

    def arriving(self, source: Tensor, target: Tensor, target_zone: Tensor) -> tuple[Tensor, Tensor]:
        """The flow from source zones at targets: (targets, batch, steps), and from each issue time to its last lead."""
        targets, zone = len(target_zone), target_zone[target]
        flow = convolve(self.runoff, self.kernels.from_land(source, zone), source, target, targets).clamp(min=0)
        if self.known_inflow is not None:
            kernels = self.kernels.from_outlet(source, zone)
            flow = flow + convolve(self.known_inflow[:, :, None], kernels, source, target, targets)
        past, ahead = flow[..., : -self.future], self.from_each_issue(flow)
        if self.observed_inflow is not None:
            inflow, kernels = self.observed_inflow, self.kernels.from_outlet(source, zone)
            arrived = convolve(inflow[:, :, None], kernels, source, target, targets)
            held = inflow[:, :, self.issued, None].expand(-1, -1, -1, self.future)
            change = summed_at(target, change_ahead(inflow, held, self.issued, kernels[:, 0], source), targets)
            past = past + arrived
            ahead = ahead + arrived[:, :, self.issued, None] + nn.functional.pad(change, (1, 0))
        return past.clamp(min=0), ahead.clamp(min=0)

    def from_each_issue(self, series: Tensor) -> Tensor:
        """From (..., steps and future) to (..., issues, 1 + future)."""
        steps = self.issued[:, None] + torch.arange(self.future + 1, device=series.device)
        return series.index_select(-1, steps.flatten()).unflatten(-1, steps.shape)
