"""A source's files as one series on the basin's steps, read a piece at a time."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Forcing, Source
from pipeline.errors import InputError
from pipeline.sources.amounts import Amounts, stated_buckets
from pipeline.sources.combining import StepRecords
from pipeline.sources.own_quantity import require_sure_mean
from pipeline.sources.records import Part, Records
from pipeline.sources.timing import on_whole_steps, require_column_interval, timing_of
from pipeline.sources.unit_names import is_rate
from pipeline.sources.units import QUANTITIES, is_runoff_depth

# Daily values of these serve a sub-daily basin.
SPREAD_OVER_DAY = ("tmin", "tmax", "pet")
EXTREMES: dict[str, np.ufunc] = {"tmin": np.fmin, "tmax": np.fmax}
LEAST_SHARE_OF_DAY = 0.75  # for an extreme over the last 24 hours


def is_summed(name: str, source: Source) -> bool:
    """Whether a record is an amount over its interval, such as a depth of rain."""
    if name in QUANTITIES:
        return QUANTITIES[name].is_depth
    return isinstance(source, Forcing) and source.aggregate == "sum"


class Series:
    """Values in Thalweg's units. Finer records are summed (depths), averaged, or searched for their extreme."""

    def __init__(
        self,
        parts: Sequence[Part],
        columns: int,
        name: str,
        source: Source,
        step_s: int,
        key: str,
        area_km2: np.ndarray | None = None,
        ids: Sequence[str] = (),
        longitude: float | None = None,
    ) -> None:
        """With each column's `area_km2`, a flow may be given as a depth.

        A table gives its columns' `ids`, and each is checked by itself. A grid gives its cells' `longitude`.
        """
        self.columns = columns
        self._name = name
        self._is_summed = is_summed(name, source)
        path = parts[0].path if len(parts) == 1 else source.file
        self._places = [f"{path}, column {column_id}" for column_id in ids] or [str(path)]
        self._is_table = bool(ids)
        all_units = {source.units or part.units for part in parts}
        is_flow = name in ("discharge", "inflow")
        is_flow_total = is_flow and any(is_runoff_depth(units) and not is_rate(units) for units in all_units)
        self._is_amount = self._is_summed or is_flow_total
        states_aggregate = isinstance(source, Forcing) and source.aggregate is not None
        if stated_buckets(source) and not self._is_summed:
            raise InputError(f"{key}: only amounts have running totals, such as rain or a forcing with aggregate=sum")

        timing = timing_of(path, parts, source, key, step_s, self._is_amount, longitude)
        self.interval_s = timing.interval_s
        self.steps_per_record = 1
        if self.interval_s >= DAY_S and (name in SPREAD_OVER_DAY or states_aggregate):
            self.steps_per_record = DAY_S // step_s
            step_s = DAY_S
        # Gauges may report irregularly, but forcing, depths and daily means stand for whole intervals.
        if not is_flow or is_flow_total or self.interval_s >= DAY_S:
            timing = on_whole_steps(path, timing, step_s, key)
        self._step_s = step_s
        self.records_per_step = max(1, step_s // self.interval_s)

        are_totals = timing.total_s is not None or stated_buckets(source) is not None
        self._records = Records(parts, timing, columns, self._places, name, source, key, area_km2, are_totals)
        self._reader: Records | Amounts = self._records
        if self._is_summed and isinstance(source, Forcing):
            are_rates = all(map(is_rate, all_units))
            self._reader = Amounts(self._records, timing, self._places, name, source, key, are_rates)
        self.units = self._records.units
        if name not in QUANTITIES and self.records_per_step > 1 and not states_aggregate:
            require_sure_mean(path, self.units, self.interval_s, key)
        self._clock_s = timing.clock_s[self._records.order]
        self._steps = self._step_ending(self._records.end_s)

    @property
    def steps(self) -> range:
        """From the first step with a record to the last."""
        days_or_steps = range(int(self._steps[0]), int(self._steps[-1]) + 1)
        spread = self.steps_per_record
        if spread == 1:
            return days_or_steps
        return range(days_or_steps.start * spread + 1, days_or_steps.stop * spread + 1)

    def read(self, steps: range) -> np.ndarray:
        """Values (steps, columns), NaN where missing."""
        spread = self.steps_per_record
        if spread > 1:
            days = (np.array(steps) - 1) // spread  # the step that ends at midnight lies in the day before
            daily = self._read(range(days[0], days[-1] + 1))[days - days[0]]
            return daily / spread if self._is_summed else daily
        if self._name in EXTREMES and self._step_s < DAY_S:
            return self._extreme_of_last_day(steps)
        return self._read(steps)

    def _extreme_of_last_day(self, steps: range) -> np.ndarray:
        """tmin and tmax are a day's. That of the calendar day is not known until it ends, so this looks back."""
        per_day = DAY_S // self._step_s
        by_step = pd.DataFrame(self._read(range(steps.start - per_day + 1, steps.stop)))
        last_day = by_step.rolling(per_day, min_periods=math.ceil(LEAST_SHARE_OF_DAY * per_day))
        extreme = last_day.min() if self._name == "tmin" else last_day.max()
        return extreme.to_numpy(copy=True)[per_day - 1 :]

    def _read(self, steps: range) -> np.ndarray:
        out = np.full((len(steps), self.columns), np.nan)
        wanted = np.arange(*np.searchsorted(self._steps, [steps.start, steps.stop]))
        if not len(wanted):
            return out
        records, values = self._reader.read(wanted)
        if self._is_table and (self._is_amount or self.interval_s < DAY_S):
            self._require_one_interval(records, values)

        in_steps = StepRecords(values, self._records.end_s[records], self.interval_s, self._step_s)
        if self._is_summed:
            combined = in_steps.total()
        elif self._name in EXTREMES:
            combined = in_steps.extreme(EXTREMES[self._name])
        elif self._name in QUANTITIES:
            combined = in_steps.mean()
        else:  # the mean of the night's radiation is not the day's, and nothing tells which quantities vary so
            combined = in_steps.total() / self.records_per_step
        out[np.unique(self._steps[records]) - steps.start] = combined
        return out

    def _require_one_interval(self, records: np.ndarray, values: np.ndarray) -> None:
        has_value = ~np.isnan(values)
        for column in np.flatnonzero(~has_value.all(0)):
            clock_s = self._clock_s[records[has_value[:, column]]]
            require_column_interval(self._places[column], clock_s, self.interval_s, self._is_amount)

    def _step_ending(self, end_s: np.ndarray) -> np.ndarray:
        """A day's step is numbered by its date, and a shorter one by its end."""
        steps = -(-end_s // self._step_s)
        return steps - 1 if self._step_s == DAY_S else steps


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
