"""What every model is built from and called with."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

# A model class with `streams = True` gives these quantiles after its point forecast.
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True)
class Statics:
    """What is known of a basin beside its edges. Attributes are of order one."""

    channels: tuple[str, ...]  # the forcing's
    catchments: Tensor  # (gauges, nodes) each node's share of each catchment
    nodes: Tensor  # (nodes, 4) drained area, reach length, elevation and slope
    gauges: Tensor  # (gauges, 3) area, and the mean flow per area and its variability in the training period
    no_flow: Tensor  # (gauges,) a discharge of zero, scaled


@dataclass(frozen=True)
class Network:
    """Two forests of downstream indices, with -1 at an outlet."""

    downstream: Tensor  # (nodes,) the flow edges
    gauge_node: Tensor  # (gauges,)
    gauge_downstream: Tensor  # (gauges,) the catchment edges, as gauge indices
    to_outlet_km: Tensor | None = None  # (nodes,) along the river
    # For a model class with `needs_views = True`: graphs (gauges, gauges) by name. Row i lists what gauge i hears.
    views: dict[str, Tensor] = field(default_factory=dict)
    statics: Statics | None = None


class Inputs(NamedTuple):
    """Scaled inputs for a batch of issue times. A model maps them to (batch, gauges, future).

    For a model class with `lumped = True`, the forcing's nodes are the gauges, and its values their catchments' means.
    """

    forcing: Tensor  # (batch, past, nodes, channels), rain first
    discharge: Tensor  # (batch, past, gauges), carried forward over gaps
    observed: Tensor  # (batch, past, gauges), 1 where discharge was measured
    future_rain: Tensor  # (batch, future, gauges)

    def node_series(self, gauge_node: Tensor) -> Tensor:
        """Forcing, discharge and its mask as (nodes, batch, past, channels + 2); the last two are 0 off the gauges."""
        at_gauges = torch.stack([self.discharge, self.observed], -1)
        at_nodes = at_gauges.new_zeros(*self.forcing.shape[:3], 2).index_copy(2, gauge_node, at_gauges)
        return torch.cat([self.forcing, at_nodes], -1).permute(2, 0, 1, 3).contiguous()

    def gauge_series(self) -> Tensor:
        """The same for lumped forcing, as (batch, gauges, past, channels + 2)."""
        return torch.cat([self.forcing, torch.stack([self.discharge, self.observed], -1)], -1).transpose(1, 2)


class StreamInputs(NamedTuple):
    """Scaled inputs for a batch of chunks, for a model class with `streams = True`.

    It maps them to (batch, issue times, gauges, future, members, 1 + quantiles); out of training, to one member.
    """

    forcing: Tensor  # (batch, steps + future, nodes, channels), rain first, 0 where missing
    discharge: Tensor  # (batch, steps, gauges), 0 where not observed
    observed: Tensor  # (batch, steps, gauges)
    issued: Tensor  # (batch, issue times) as indices into the steps, alike for the whole batch
