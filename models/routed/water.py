"""The water that enters the river, and where and when it arrives."""

from dataclasses import dataclass

import torch
from torch import Tensor

from models.routed.filters import convolve, from_each_issue, route_ahead
from models.routed.routing import Kernels


@dataclass(frozen=True)
class Water:
    """What enters the river in each zone, in m3/s."""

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
        past, ahead = flow[..., : -self.future], from_each_issue(flow, self.issued, self.future)
        if self.observed_inflow is not None:
            inflow, kernels = self.observed_inflow, self.kernels.from_outlet(source, zone)
            held = inflow[:, :, self.issued, None].expand(-1, -1, -1, self.future)
            so_far, to_come = route_ahead(inflow, held, self.issued, kernels, source, target, targets)
            past = past + so_far
            ahead = ahead + torch.cat([so_far[:, :, self.issued, None], to_come], -1)
        return past.clamp(min=0), ahead.clamp(min=0)
