"""From the records that lie in a step to the step's value."""

from dataclasses import dataclass

import numpy as np

from pipeline.sources.timing import HOUR_S


@dataclass(frozen=True)
class StepRecords:
    """Records in order of time. Each result has a row for every step that has a record."""

    values: np.ndarray  # (records, columns), NaN where missing
    end_s: np.ndarray
    interval_s: int
    step_s: int

    def total(self) -> np.ndarray:
        """Missing unless all records are there."""
        first = _firsts(self.end_s, self.step_s)
        is_whole = np.diff(first, append=len(self.end_s)) == self.step_s // self.interval_s
        return np.where(is_whole[:, None], np.add.reduceat(self.values, first), np.nan)

    def mean(self) -> np.ndarray:
        values = self.values
        end_s = self.end_s
        if self.step_s > HOUR_S and self.step_s % HOUR_S == 0:
            # Hour by hour first, or a gauge that reports more often in a flood would give the flood more weight.
            values = _mean(values, _firsts(end_s, HOUR_S))
            end_s = np.unique(_rounded_up(end_s, HOUR_S))
        return np.where(self._is_covered(), _mean(values, _firsts(end_s, self.step_s)), np.nan)

    def extreme(self, pick: np.ufunc) -> np.ndarray:
        """`pick` is `np.fmin` or `np.fmax`."""
        return np.where(self._is_covered(), pick.reduceat(self.values, _firsts(self.end_s, self.step_s)), np.nan)

    def _is_covered(self) -> np.ndarray | bool:
        """Whether a step's readings are spread over it. A flood may pass in the hours that lack one."""
        longest_hole_s = max(self.interval_s, 2 * HOUR_S, self.step_s // 4)
        if longest_hole_s >= self.step_s:
            return True
        step_end_s = _rounded_up(self.end_s, self.step_s)[:, None]
        step_start_s = step_end_s - self.step_s
        end_s = self.end_s[:, None]
        latest_s = np.maximum.accumulate(np.where(np.isnan(self.values), step_start_s, end_s))
        previous_s = np.maximum(np.insert(latest_s[:-1], 0, step_start_s[0], axis=0), step_start_s)
        first = _firsts(self.end_s, self.step_s)
        hole_before_s = np.maximum.reduceat(end_s - previous_s, first)
        hole_at_end_s = np.minimum.reduceat(step_end_s - latest_s, first)
        return np.maximum(hole_before_s, hole_at_end_s) <= longest_hole_s


def _mean(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    if len(first) == len(values):
        return values
    count = np.add.reduceat(~np.isnan(values), first, dtype=int)
    return np.add.reduceat(np.nan_to_num(values), first) / np.where(count > 0, count, np.nan)


def _firsts(end_s: np.ndarray, length_s: int) -> np.ndarray:
    """The first record of each stretch of this length that has any."""
    return np.unique(_rounded_up(end_s, length_s), return_index=True)[1]


def _rounded_up(seconds: np.ndarray, length_s: int) -> np.ndarray:
    return -(-seconds // length_s) * length_s
