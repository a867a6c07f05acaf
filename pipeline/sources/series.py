"""A source's files as one series on the basin's steps, read a piece at a time."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import label
from pipeline.conf.series import Forcing, Source
from pipeline.errors import InputError
from pipeline.sources.own_quantity import AsGiven, common_units, require_sure_mean
from pipeline.sources.stamps import Stamps, in_utc, interval_s
from pipeline.sources.units import QUANTITIES, conversion, is_rate, is_runoff_depth

# This many equal distances between stamps are another interval, and not gaps.
REGULAR_RUN = 4
# Daily values of these serve a sub-daily basin.
SPREAD_OVER_DAY = ("tmin", "tmax", "pet")


class Part(Protocol):
    """One file: a row of values for each stamp."""

    path: Path
    stamps: Stamps
    units: str | None

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Raw values (rows, columns) for ascending row numbers."""


def is_summed(name: str, source: Source) -> bool:
    """Whether a record is an amount over its interval, such as a depth of rain."""
    if name in QUANTITIES:
        return QUANTITIES[name].is_depth
    return isinstance(source, Forcing) and source.aggregate == "sum"


class Series:
    """Values in Thalweg's units. Finer records are summed (depths) or averaged; repeated stamps must agree."""

    def __init__(
        self,
        parts: Sequence[Part],
        columns: int,
        name: str,
        source: Source,
        step_s: int,
        key: str,
        area_km2: np.ndarray | None = None,
    ) -> None:
        """With each column's `area_km2`, a flow may be given as a depth."""
        self._parts = parts
        self.columns = columns
        self._is_summed = is_summed(name, source)
        # The mean of the night's radiation is not the day's, and nothing tells which quantities vary so.
        self._needs_every_record = self._is_summed or name not in QUANTITIES
        states_aggregate = isinstance(source, Forcing) and source.aggregate is not None
        path = parts[0].path if len(parts) == 1 else source.file
        paths_by_units = {part.units: part.path for part in reversed(parts)}
        is_flow = name in ("discharge", "inflow")
        is_flow_depth = is_flow and any(is_runoff_depth(source.units or units) for units in paths_by_units)
        is_flow_total = is_flow_depth and not all(is_rate(source.units or units) for units in paths_by_units)

        wall = np.concatenate([part.stamps.wall_s for part in parts])
        interval = _interval_s(path, parts, wall, self._is_summed or is_flow_total) or step_s
        self.steps_per_record = 1
        if interval >= DAY_S:
            if name in SPREAD_OVER_DAY or states_aggregate:
                self.steps_per_record, step_s = DAY_S // step_s, DAY_S
            seconds = wall // DAY_S * DAY_S
            steps = seconds // step_s
        else:
            seconds = _in_utc(parts, source, key)
            if source.stamp == "start":
                seconds = seconds + min(interval, step_s)
            steps = -(-seconds // step_s) - (step_s == DAY_S)
        # Gauges may report irregularly, but forcing, depths and daily means stand for whole intervals.
        if not is_flow or is_flow_total or interval >= DAY_S:
            _require_whole_steps(path, seconds, interval, step_s)
        self.records_per_step = max(1, step_s // interval)

        self._convert: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {}
        if name in QUANTITIES:
            self.units = QUANTITIES[name].units
            for units, own_path in paths_by_units.items():
                self._convert[units] = conversion(own_path, name, units, source, interval, key, area_km2)
        else:
            self.units = common_units(paths_by_units, source, key)
            self._convert = dict.fromkeys(paths_by_units, AsGiven(source, key))
            if self.records_per_step > 1 and not states_aggregate:
                require_sure_mean(path, self.units, interval, key)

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
        first, stop, spread = int(self._steps[0]), int(self._steps[-1]) + 1, self.steps_per_record
        return range(first, stop) if spread == 1 else range(first * spread + 1, stop * spread + 1)

    def read(self, steps: range) -> np.ndarray:
        """Values (steps, columns), NaN where missing."""
        if (spread := self.steps_per_record) == 1:
            return self._read(steps)
        days = (np.array(steps) - 1) // spread  # the step that ends at midnight lies in the day before
        return self._read(range(days[0], days[-1] + 1))[days - days[0]] / (spread if self._is_summed else 1)

    def _read(self, steps: range) -> np.ndarray:
        out = np.full((len(steps), self.columns), np.nan)
        records, values = self._distinct(np.arange(*np.searchsorted(self._steps, [steps.start, steps.stop])))
        if len(records):
            present, first = np.unique(self._steps[records], return_index=True)
            total, count = values, ~np.isnan(values)
            if len(present) < len(records):
                total, count = np.add.reduceat(np.nan_to_num(values), first), np.add.reduceat(count, first, dtype=int)
            is_enough = count == self.records_per_step if self._needs_every_record else count > 0
            divisor = 1 if self._is_summed else count
            out[present - steps.start] = total / np.where(is_enough, divisor, np.nan)
        return out

    def _distinct(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One record and one row of values per stamp."""
        values = np.empty((len(records), self.columns))
        for part in np.unique(self._part[records]):
            own = np.flatnonzero(self._part[records] == part)
            own = own[np.argsort(self._row[records[own]])]
            values[own] = self._convert[self._parts[part].units](self._parts[part].read(self._row[records[own]]))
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


class SideBySide:
    """Series of different columns as one. Each keeps its own interval, as stations do. Other columns are missing."""

    def __init__(self, series: Sequence[tuple[list[int], Series]], columns: int) -> None:
        self._series = series
        self.columns = columns
        self.units = max(one.units for _, one in series)  # those that are stated agree
        self.records_per_step = max(one.records_per_step for _, one in series)
        self.steps_per_record = max(one.steps_per_record for _, one in series)
        self.steps = range(min(one.steps.start for _, one in series), max(one.steps.stop for _, one in series))

    def read(self, steps: range) -> np.ndarray:
        out = np.full((len(steps), self.columns), np.nan)
        for columns, one in self._series:
            out[:, columns] = one.read(steps)
        return out


def _interval_s(path: Path, parts: Sequence[Part], wall_s: np.ndarray, is_depth: bool) -> int | None:
    """The duration that the files tell, or else the distance between their stamps."""
    durations = {part.stamps.duration_s for part in parts}
    if None in durations and (apart := interval_s(wall_s)):
        # A daily stamp may follow a local clock, which makes a day 23 or 25 hours long.
        apart = round(apart / DAY_S) * DAY_S if apart >= DAY_S - 3600 else apart
        _require_one_interval(path, wall_s, apart, is_depth)
        durations.add(apart)
    known = sorted(filter(None, durations))
    if len(known) > 1:
        raise _mixed(path, known[0], known[-1], "")
    return known[0] if known else None


def _in_utc(parts: Sequence[Part], source: Source, key: str) -> np.ndarray:
    if all(part.stamps.offset_s is None and len(part.stamps.wall_s) == 1 for part in parts):
        # One file for each step: converting them one by one would take minutes.
        return in_utc(source.file, Stamps(np.concatenate([part.stamps.wall_s for part in parts])), source, key)
    return np.concatenate([in_utc(part.path, part.stamps, source, key) for part in parts])


def _mixed(path: Path, fine_s: int, coarse_s: int, where: str) -> InputError:
    return InputError(
        f"{path}: mixes values every {fine_s / 3600:g} h with values every {coarse_s / 3600:g} h{where}; "
        "give one interval throughout"
    )


def require_column_interval(path: Path, column: str, wall_s: np.ndarray, interval: int | None) -> None:
    """`wall_s` are the stamps at which one column has a depth: a daily gauge's would pass for one hour's rain."""
    own = interval_s(wall_s)
    if interval and own and own > interval:
        regular = np.diff(np.unique(wall_s)) == own
        if regular.sum() >= REGULAR_RUN and regular.mean() > 0.5:
            raise _mixed(path, interval, own, f" in column {column}")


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
            raise _mixed(path, interval, gaps[first], f", from {label(stamps[first])}")
