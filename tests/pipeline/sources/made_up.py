"""Small grids and tables written for a test, and the series that they are read as."""

import tempfile

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.conf.series import Discharge, Forcing
from pipeline.sources.grids import Grid
from pipeline.sources.tables import open_table

HOUR, DAY = 3600, 86400


def hours(count, every=1, start="2020-03-01"):
    """Stamps that end the intervals from `start` on."""
    return pd.date_range(start, periods=count + 1, freq=pd.Timedelta(hours=every))[1:]


def days(count, start="2020-03-01"):
    return pd.date_range(start, periods=count)


def showers(count, seed=0):
    """In mm: wet spells of some records, about a third of the time."""
    rng = np.random.default_rng(seed)
    is_wet = np.convolve(rng.random(count) < 0.1, np.ones(4))[:count] > 0
    return (rng.exponential(2, count) * is_wet).round(1)


def cube(times, values, lon=10.0, **attrs):
    """Four cells with the same values, in mm unless `attrs` has other units."""
    field = np.broadcast_to(np.reshape(values, (-1, 1, 1)), (len(times), 2, 2))
    coordinates = {"time": times, "lat": [50.0, 51], "lon": [lon, lon + 1]}
    return xr.Dataset({"v": (("time", "lat", "lon"), field, {"units": "mm"} | attrs)}, coordinates)


def with_bounds(data, starts, ends):
    data = data.assign_coords(bounds=(("time", "side"), np.column_stack([starts, ends])))
    data.time.attrs["bounds"] = "bounds"
    data.time.encoding["units"] = "minutes since 2020-01-01"
    return data


def as_frame(series, step_s):
    return pd.DataFrame(series.read(series.steps), pd.to_datetime(np.array(series.steps) * step_s, unit="s"))


def grid_series(file, name="rain", step_s=HOUR, **keys):
    return Grid(name, Forcing(file=file, **keys), "key").series(np.array([0]), step_s)


def read_grid(file, name="rain", step_s=HOUR, **keys):
    """The first cell's values."""
    return as_frame(grid_series(file, name, step_s, **keys), step_s)[0]


def from_grid(folder, data, name="rain", step_s=HOUR, **keys):
    data.to_netcdf(folder / "grid.nc")
    return read_grid(folder / "grid.nc", name, step_s, **keys)


def from_table(folder, times, columns, name="rain", step_s=HOUR, **keys):
    """`columns` are by id. One bare column of values gives one back."""
    by_id = columns if isinstance(columns, dict) else {"a": columns}
    pd.DataFrame(by_id, pd.Index(times, name="time")).to_csv(folder / "table.csv")
    kind, units = (Discharge, "m3/s") if name == "discharge" else (Forcing, "mm")
    source = kind(**{"file": folder / "table.csv", "units": units, "timezone": "UTC"} | keys)
    with tempfile.TemporaryFile() as scratch:
        table = as_frame(open_table(source, list(by_id), name, step_s, "key", scratch), step_s)
    return table if isinstance(columns, dict) else table[0]


def from_either(kind, folder, times, values, name="rain", step_s=HOUR, units="mm", **keys):
    """From a grid that states its units, or from a table."""
    if kind == "grid":
        return from_grid(folder, cube(times, values, units=units), name, step_s, **keys)
    return from_table(folder, times, values, name, step_s, units=units, **keys)
