"""What every model is built from and called with."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


@dataclass(frozen=True)
class Network:
    """Two forests of downstream indices, with -1 at an outlet."""

    downstream: Tensor  # (nodes,) the flow edges
    gauge_node: Tensor  # (gauges,)
    gauge_downstream: Tensor  # (gauges,) the catchment edges, as gauge indices


class Inputs(NamedTuple):
    """Scaled inputs for a batch of issue times. A model maps them to (batch, gauges, future)."""

    forcing: Tensor  # (batch, past, nodes, channels), rain first
    discharge: Tensor  # (batch, past, gauges), carried forward over gaps
    observed: Tensor  # (batch, past, gauges), 1 where discharge was measured
    future_rain: Tensor  # (batch, future, gauges)
