"""The times of a NetCDF or Zarr variable, on any of CF's calendars."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources.names import time_in
from pipeline.sources.stamps import Stamps
from pipeline.sources.timing import intervals

_TIDY_S = (DAY_S, 3 * 3600, 3600, 1800, 900, 600, 300, 60)


class TimeAxis(NamedTuple):
    dim: str
    rows: np.ndarray  # the place of each stamp along the dimension
    stamps: Stamps


def time_axis(path: Path, file: xr.Dataset, data: xr.DataArray, source: Source) -> TimeAxis:
    """Bounds, where the file has them, say more than the stamps. Dates that only its calendar has are left out."""
    dim = next((str(dim) for dim in data.dims if is_time(data[dim])), None)
    if dim is None or not data.sizes[dim] or data[dim].isnull().any():
        raise InputError(f"{path}: {data.name} has no time axis with CF units, such as hours since 2020-01-01")
    time = data[dim]
    valid = data.coords.get("valid_time")
    if valid is not None and valid.dims == time.dims and is_time(valid):  # cfgrib's `time` is the forecast's start
        time = valid

    length_s = np.zeros(time.size, np.int64)
    bounds = file.get(time.attrs.get("bounds", ""))
    if bounds is not None and is_time(bounds):
        starts, ends = np.sort(bounds.transpose(dim, ...).values).T
        length_s = _tidied(np.rint(pd.to_timedelta(ends - starts).total_seconds()).astype(np.int64), bounds, 2)
    is_bounded = bounds is not None and length_s.all()
    times = _on_our_calendar(starts if is_bounded else time.values)
    rows = np.flatnonzero(~np.isnat(times))
    if not len(rows):
        raise InputError(f"{path}: holds only dates that exist in no real year")
    wall_s = _tidied(seconds(times[rows]), bounds if is_bounded and bounds is not None else time)
    offset_s = None if source.timezone else np.zeros(len(rows), np.int64)  # CF times are UTC
    if is_bounded:
        return TimeAxis(dim, rows, intervals(Stamps(wall_s + length_s[rows], offset_s), length_s[rows]))
    named = time_in(path.name) if time.size == 1 else None
    return TimeAxis(dim, rows, Stamps(wall_s, offset_s, 3600 * named.hours if named and named.hours else None))


def seconds(times: np.ndarray) -> np.ndarray:
    return (times + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(np.int64)


def is_time(variable: xr.DataArray) -> bool:
    return variable.dtype.kind == "M" or (variable.dtype.kind == "O" and "calendar" in variable.encoding)


def _on_our_calendar(times: np.ndarray) -> np.ndarray:
    """By the date as it is written, and NaT for such as 30 February."""
    if times.dtype.kind == "M":
        return times
    return pd.to_datetime([time.isoformat() for time in times], format="ISO8601", errors="coerce").to_numpy()


def _tidied(times_s: np.ndarray, stored: xr.DataArray, errors: int = 1) -> np.ndarray:
    """Single precision misses the hour by minutes. These are the roundest times that it could have stood for."""
    if stored.encoding.get("dtype") != np.float32:
        return times_s
    numbers, units, _ = xr.coding.times.encode_cf_datetime(
        stored.values.ravel()[[0, -1]], stored.encoding["units"], stored.encoding.get("calendar"), np.dtype(float)
    )
    unit_s = pd.Timedelta(1, units.split()[0]).total_seconds()
    error_s = errors * float(np.spacing(np.abs(numbers).max().astype(np.float32))) * unit_s / 2 + 1
    for tidy_s in _TIDY_S:
        tidy = np.rint(times_s / tidy_s).astype(np.int64) * tidy_s
        if np.abs(tidy - times_s).max() <= error_s:
            return tidy
    return times_s
