"""A source's files as one series on the basin's steps, read a piece at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import label
from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources.stamps import Stamps, in_utc, interval_s
from pipeline.sources.units import QUANTITIES, conversion

# This many equal distances between stamps are another interval, and not gaps.
REGULAR_RUN = 4


class Part(Protocol):
    """One file: a row of values for each stamp."""

    path: Path
    stamps: Stamps
    units: str | None

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Raw values (rows, columns) for ascending row numbers."""


class Series:
    """Values in Thalweg's units. Finer records are summed (depths) or averaged; repeated stamps must agree."""

    def __init__(self, parts: Sequence[Part], columns: int, name: str, source: Source, step_s: int, key: str) -> None:
        self._parts, self.columns, self._is_depth = parts, columns, QUANTITIES[name].is_depth
        wall = np.concatenate([part.stamps.wall_s for part in parts])
        interval = interval_s(wall) or step_s
        # A daily stamp may follow a local clock, which makes a day 23 or 25 hours long.
        if interval >= DAY_S - 3600:
            interval = max(1, round(interval / DAY_S)) * DAY_S
            seconds = wall // DAY_S * DAY_S
            steps = seconds // step_s
        else:
            seconds = np.concatenate([in_utc(part.path, part.stamps, source, key) for part in parts])
            if source.stamp == "start":
                seconds = seconds + min(interval, step_s)
            steps = -(-seconds // step_s) - (step_s == DAY_S)
        # Gauges may report irregularly, but forcing and daily means stand for whole intervals.
        if name != "discharge" or interval >= DAY_S:
            _require_whole_steps(source.file, seconds, interval, step_s)
        _require_one_interval(source.file, wall, interval, self._is_depth)
        self.records_per_step = max(1, step_s // interval)
        self._convert = [conversion(part.path, name, part.units, source, interval, key) for part in parts]

        order = np.argsort(seconds, kind="stable")
        self._seconds, self._steps = seconds[order], steps[order]
        sizes = [len(part.stamps.wall_s) for part in parts]
        self._part = np.repeat(np.arange(len(parts)), sizes)[order]
        self._row = np.concatenate([np.arange(size) for size in sizes])[order]
        repeated = np.unique(self._seconds[1:][np.diff(self._seconds) == 0])
        for stamps in np.array_split(repeated, len(repeated) * columns // 10**6 + 1):
            self._distinct(np.flatnonzero(np.isin(self._seconds, stamps)))

    @property
    def steps(self) -> range:
        """From the first step with a record to the last."""
        return range(int(self._steps[0]), int(self._steps[-1]) + 1)

    def read(self, steps: range) -> np.ndarray:
        """Values (steps, columns), NaN where missing."""
        out = np.full((len(steps), self.columns), np.nan)
        records, values = self._distinct(np.arange(*np.searchsorted(self._steps, [steps.start, steps.stop])))
        if len(records):
            present, first = np.unique(self._steps[records], return_index=True)
            total, count = values, ~np.isnan(values)
            if len(present) < len(records):
                total, count = np.add.reduceat(np.nan_to_num(values), first), np.add.reduceat(count, first, dtype=int)
            if self._is_depth:
                out[present - steps.start] = np.where(count == self.records_per_step, total, np.nan)
            else:
                out[present - steps.start] = total / np.where(count, count, np.nan)
        return out

    def _distinct(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One record and one row of values per stamp."""
        values = np.empty((len(records), self.columns))
        for part in np.unique(self._part[records]):
            own = np.flatnonzero(self._part[records] == part)
            own = own[np.argsort(self._row[records[own]])]
            values[own] = self._convert[part](self._parts[part].read(self._row[records[own]]))
        stamps, first = np.unique(self._seconds[records], return_index=True)
        if len(stamps) == len(records):
            return records, values
        low, high = np.fmin.reduceat(values, first), np.fmax.reduceat(values, first)
        for stamp, column in np.argwhere(~np.isclose(low, high, rtol=1e-6, atol=1e-9, equal_nan=True))[:1]:
            files = dict.fromkeys(str(self._parts[part].path) for part in self._part[self._seconds == stamps[stamp]])
            raise InputError(
                f"{' and '.join(files)}: duplicate stamps at {label(stamps[stamp])} disagree "
                f"({low[stamp, column]:g} and {high[stamp, column]:g})"
            )
        return records[first], low


def _require_whole_steps(path: Path, seconds: np.ndarray, interval: int, step_s: int) -> None:
    if step_s % interval:
        raise InputError(
            f"{path}: has a value every {interval / 3600:g} h, which does not fit steps of {step_s / 3600:g} h"
        )
    for stray in seconds[seconds % interval != 0][:1]:
        raise InputError(f"{path}: the stamp {label(stray)} UTC is not on its {interval / 3600:g} h steps")


def _require_one_interval(path: Path, wall_s: np.ndarray, interval: int, is_depth: bool) -> None:
    """A 6-hour total would pass for one hour's rain, and a daily mean for the flow at its day's first instant."""
    stamps = np.unique(wall_s)
    gaps = np.diff(stamps)
    coarse = (gaps > interval) & (is_depth | ((gaps == DAY_S) & (stamps[1:] % DAY_S == 0)))
    if len(gaps) >= REGULAR_RUN:
        runs = np.lib.stride_tricks.sliding_window_view(gaps, REGULAR_RUN)
        for first in np.flatnonzero(coarse[: len(runs)] & (np.ptp(runs, 1) == 0))[:1]:
            raise InputError(
                f"{path}: mixes values every {interval / 3600:g} h with values every {gaps[first] / 3600:g} h, "
                f"from {label(stamps[first])}; give one interval throughout"
            )
