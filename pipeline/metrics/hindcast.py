"""What is scored: a period's forecasts, with the observations and persistence."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from pipeline.metrics.stitch import stitch

FLOOD_PERCENTILE = 95
# Forecasts are read one gauge and so many leads at a time, so that a long period needs little memory.
LEADS_PER_READ = 8


class ByIssueTime(Protocol):
    """(issue times, gauges, leads, ...): an array, or a variable of an open file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any) -> Any: ...


@dataclass(frozen=True)
class FloodThresholds:
    """For each gauge, the gauge table's or else FLOOD_PERCENTILE of its training period; NaN if it has neither."""

    m3s: np.ndarray
    stated: np.ndarray  # whether it is the gauge table's


@dataclass(frozen=True)
class Hindcast:
    """Discharge in m3/s."""

    issue_steps: np.ndarray
    step_s: int
    gauge_ids: np.ndarray
    forecast: ByIssueTime
    persistence: np.ndarray  # (issue times, gauges): the latest observation, or NaN if that is stale
    observed: np.ndarray  # (valid steps, gauges), NaN where missing
    left_out: int
    simulated: bool
    weights: str  # which checkpoint made it
    quantiles: ByIssueTime | None = None  # as the forecast, and then models.QUANTILES
    caveat: str = ""  # what it was given that a live forecast would not be, or the reverse
    floods: FloodThresholds | None = None

    @property
    def leads(self) -> int:
        return self.forecast.shape[2]

    @property
    def valid_steps(self) -> np.ndarray:
        """From the first target time to the last, without a break."""
        return np.arange(self.issue_steps[0] + 1, self.issue_steps[-1] + self.leads + 1)

    @cached_property
    def stitched(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of all forecasts for each valid step and gauge, and their number."""
        means = np.empty(self.observed.shape, np.float32)
        for gauge in range(len(self.gauge_ids)):
            mean, count = stitch(self.issue_steps, self.forecast[:, gauge : gauge + 1])
            means[:, gauge] = mean[:, 0]
        return means, count
