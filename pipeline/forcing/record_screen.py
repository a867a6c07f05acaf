"""Judging a live feed of discharge by its gauges' own records. It comes on top of the archive's screen.

That screen knows only a gauge's area, so it must let through whatever any river could do. This one sets aside a
sudden step that this river has never taken, unless rain explains it. A flood that builds up, or that follows a
storm, passes however high it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.conf.basin import DAY_S
from pipeline.forcing.screen import MOST_GROWTH, Supply
from pipeline.forcing.shifts import ALIKE_FACTOR, LEAST_FACTOR, LEAST_MM_PER_DAY, Shift
from pipeline.sources.units import M3_PER_MM_KM2

# A sudden step is doubted if it ends this far beyond the record's range, or is this much steeper than the record's.
BEYOND_FACTOR = 2
GLITCHES = 2  # so many of a record's steepest rises, and of its falls, may be faults themselves
# Less rain than this explains only a flow that takes a third of it. More explains twice its own depth, since rain
# gauges and radar miss much of a great storm.
STORM_MM = 50
# A river that is known to jump may flood before most of its rain is on record, so a shower explains much more there.
SHOWER_MM = 10
FLASHY_DEPTH_PER_RAIN = 6
# A shorter record tells neither the steepest step nor the lowest flow.
LEAST_RECORD_DAYS = 365
# After a longer silence, the river may be anywhere in its range.
LONGEST_SILENCE_STEPS = 3


@dataclass(frozen=True)
class Record:
    """What one gauge is known to do. Flows are in m3/s."""

    area_km2: float
    usual: float
    highest: float
    flow: np.ndarray  # by step, NaN where missing; empty on a machine with no shards

    @property
    def trickle(self) -> float:
        return LEAST_MM_PER_DAY * M3_PER_MM_KM2 * self.area_km2 / DAY_S

    def strangeness(self, m3s: float) -> float:
        """How far a flow lies from the usual one, in either direction."""
        return abs(np.log((max(m3s, 0) + self.trickle) / (max(self.usual, 0) + self.trickle)))

    def is_long(self, step_s: int) -> bool:
        return int(np.count_nonzero(~np.isnan(self.flow))) * step_s >= LEAST_RECORD_DAYS * DAY_S

    def steepest_steps(self) -> tuple[float, float]:
        """The factors of its steepest rise and fall. Both are endless if it has too few steps to tell."""
        lifted = self.flow.clip(0) + self.trickle
        factors = lifted[1:] / lifted[:-1]
        factors = np.sort(factors[~np.isnan(factors)])
        return (factors[-1 - GLITCHES], 1 / factors[GLITCHES]) if len(factors) > GLITCHES else (np.inf, np.inf)


def unlike_record(flow_m3s: np.ndarray, gauge: int, record: Record, supply: Supply, step_s: int) -> np.ndarray:
    """Of one gauge's `flow_m3s` by step, the readings to set aside. Missing rain explains nothing."""
    rain_mm = supply.recent_rain_mm(gauge, step_s, with_unknown=False)
    depth_mm = flow_m3s * step_s / (M3_PER_MM_KM2 * record.area_km2)
    is_explained = rain_mm >= np.minimum(3 * depth_mm, np.maximum(STORM_MM, depth_mm / 2))
    if LEAST_FACTOR < record.steepest_steps()[0] < np.inf:
        is_explained |= rain_mm >= np.maximum(SHOWER_MM, depth_mm / FLASHY_DEPTH_PER_RAIN)
    inflow_m3s = supply.recent_inflow_m3s(gauge, step_s)
    is_explained |= flow_m3s <= MOST_GROWTH * inflow_m3s
    is_aside = _sudden_steps(flow_m3s, record, is_explained, bool(inflow_m3s.any()), step_s)
    if not inflow_m3s.any():
        remaining = np.where(is_aside, np.nan, flow_m3s)
        if _is_at_another_level(remaining, record, np.nansum(supply.rain_mm[:, gauge]), step_s):
            return ~np.isnan(flow_m3s)
    return is_aside


def _sudden_steps(
    flow_m3s: np.ndarray, record: Record, is_explained: np.ndarray, is_controlled: bool, step_s: int
) -> np.ndarray:
    """Each reading against the last one that was believed. A step towards the usual flow ends a fault, and passes."""
    trickle, lowest, most_rise, most_fall = record.trickle, -np.inf, np.inf, np.inf
    if record.is_long(step_s) and not is_controlled:
        lowest = float(np.nanmin(record.flow))
        most_rise, most_fall = (max(LEAST_FACTOR, BEYOND_FACTOR * own) for own in record.steepest_steps())

    is_aside = np.zeros(len(flow_m3s), bool)
    believed, previous_row = None, 0
    for row in np.flatnonzero(~np.isnan(flow_m3s)).tolist():
        reading = float(flow_m3s[row])
        if row - previous_row > LONGEST_SILENCE_STEPS:
            believed = None
        # A fault goes on while its readings follow each other smoothly, whatever rain has come since.
        is_going_on = is_aside[previous_row] and _are_within(reading, flow_m3s[previous_row], ALIKE_FACTOR)
        previous_row = row
        if believed is None:
            is_aside[row] = reading > MOST_GROWTH * record.highest and not is_explained[row]
        else:
            factor = (max(reading, 0) + trickle) / (max(believed, 0) + trickle)
            is_rise = factor > most_rise or (factor > LEAST_FACTOR and reading > BEYOND_FACTOR * record.highest)
            is_below_record = reading < min(believed / LEAST_FACTOR, lowest / BEYOND_FACTOR) and believed > trickle
            is_fall = 1 / factor > most_fall or is_below_record
            is_going_on = is_going_on and not _are_within(reading, believed, MOST_GROWTH)
            if (is_rise and not is_explained[row]) or is_fall or is_going_on:
                is_aside[row] = record.strangeness(reading) > record.strangeness(believed)
        if not is_aside[row]:
            believed = reading
    return is_aside


def _are_within(one: float, other: float, factor: float) -> bool:
    return max(one, other) <= factor * min(one, other)


def _is_at_another_level(flow_m3s: np.ndarray, record: Record, rain_mm: float, step_s: int) -> bool:
    """Whether a feed is in other units throughout, so that it has no step: no stretch of the record was near it."""
    readings = flow_m3s[~np.isnan(flow_m3s)]
    if len(readings) * step_s < 7 * DAY_S or not record.is_long(step_s):
        return False
    stretches = pd.Series(record.flow).dropna().rolling(len(readings)).mean()
    depth_mm = readings.sum() * step_s / (M3_PER_MM_KM2 * record.area_km2)
    is_too_high = readings.mean() > MOST_GROWTH * stretches.max() and depth_mm > rain_mm
    is_too_low = readings.mean() < stretches.min() / LEAST_FACTOR and stretches.min() > record.trickle
    return bool(is_too_high or is_too_low)


def beyond_shifts(flow_m3s: np.ndarray, shifts: Sequence[Shift], record: Record) -> np.ndarray:
    """One gauge's `shifts` cut its readings into stretches. Those at another level than the likeliest are marked."""
    stretch = np.searchsorted([shift.row for shift in shifts], np.arange(len(flow_m3s)), "right")
    level = np.cumprod([1, *(shift.factor for shift in shifts)])
    medians = pd.Series(flow_m3s).groupby(stretch).median().dropna()
    likeliest = medians.map(record.strangeness).idxmin()
    is_other = np.abs(np.log(level / level[likeliest])) > np.log(LEAST_FACTOR / ALIKE_FACTOR)
    return is_other[stretch] & ~np.isnan(flow_m3s)
