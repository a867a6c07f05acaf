"""NetCDF files and Zarr stores with one-dimensional x and y coordinates."""

import functools
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from pyproj import CRS
from pyproj.exceptions import CRSError
from scipy.io import netcdf_file

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Forcing, Source
from pipeline.errors import InputError, reading
from pipeline.sources.axes import Axes
from pipeline.sources.crs import WGS84, settle_crs
from pipeline.sources.names import choose_variable, time_in
from pipeline.sources.stamps import Stamps, of_intervals

_AXIS_NAMES = {
    "X": {"x", "xc", "lon", "longitude", "easting", "projection_x_coordinate", "rlon"},
    "Y": {"y", "yc", "lat", "latitude", "northing", "projection_y_coordinate", "rlat"},
}


class Cube:
    def __init__(self, path: Path, file: xr.Dataset, name: str, source: Forcing, key: str) -> None:
        held = [str(variable) for variable in file.data_vars if file[variable].ndim >= 3]
        if not held:
            raise InputError(f"{path}: has no variable with the dimensions time, y and x")
        self._data = data = file[choose_variable(path, held, name, source.variable, key)]
        self.units = data.attrs.get("units")
        time = next((dim for dim in data.dims if data[dim].dtype.kind == "M"), None)
        if time is None or not data.sizes[time] or np.isnat(data[time].values).any():
            raise InputError(f"{path}: {data.name} has no time axis with CF units on the standard calendar")
        y, x, self.axes = placement(path, file, data, source.crs, key)
        self._dims = (time, y, x)
        if extra := [dim for dim in data.dims if dim not in self._dims and data.sizes[dim] > 1]:
            raise InputError(f"{path}: {data.name} has the extra dimension {extra[0]}; keep only time, y and x")
        self.stamps = cube_stamps(path, file, data[time], source)

    def read(self, rows: np.ndarray, y: slice, x: slice) -> np.ndarray:
        times = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        block = self._data.variable.isel(dict(zip(self._dims, (times, y, x), strict=True))).load()
        return block.transpose(*self._dims, ...).values.reshape(len(rows), y.stop - y.start, x.stop - x.start)


@contextmanager
def open_cube(path: Path, name: str, source: Forcing, key: str) -> Iterator[Cube]:
    with open_dataset(path) as file:
        yield Cube(path, file, name, source, key)


@contextmanager
def open_dataset(path: Path) -> Iterator[xr.Dataset]:
    engine = "zarr" if path.is_dir() else "netcdf4"
    if engine == "netcdf4":
        _refuse_truncated(path)
    with (
        _reading_store(path) if engine == "zarr" else reading(path, "NetCDF", RuntimeError, ValueError),
        warnings.catch_warnings(action="ignore"),
        xr.open_dataset(path, engine=engine, cache=False, decode_timedelta=False) as file,
    ):
        yield file


def placement(path: Path, file: xr.Dataset, data: xr.DataArray, crs: str | None, key: str) -> tuple[str, str, Axes]:
    """The names of the y and x dimensions, and where the cells lie."""
    y, x = (_axis(path, data, axis) for axis in "YX")
    settled = _crs(path, file, data, x, crs, key)
    return y, x, Axes(_centres(path, data[x], settled), _centres(path, data[y], settled), settled)


def is_gridded(data: xr.DataArray) -> bool:
    return all(_find_axis(data, axis) for axis in "YX")


def seconds(times: np.ndarray) -> np.ndarray:
    return (times + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(np.int64)


@contextmanager
def _reading_store(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: cannot be read as Zarr; it may be truncated or damaged ({cause})") from error


def _refuse_truncated(path: Path) -> None:
    """The classic formats read as zeros past the end of a cut file."""
    with reading(path, "NetCDF", ValueError, TypeError, IndexError), netCDF4.Dataset(path) as file:
        if file.data_model in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"):
            with path.open("rb") as raw:
                netcdf_file(raw, mmap=True).close()  # maps every variable, and reads none
        elif file.data_model == "NETCDF3_64BIT_DATA":
            least = sum(variable.size * variable.dtype.itemsize for variable in file.variables.values())
            if path.stat().st_size < least:
                raise ValueError(f"it is shorter than its {least:,} bytes of data")


def _axis(path: Path, data: xr.DataArray, axis: str) -> str:
    if dim := _find_axis(data, axis):
        return dim
    raise InputError(f"{path}: {data.name} has no one-dimensional {axis.lower()} coordinate")


def _find_axis(data: xr.DataArray, axis: str) -> str | None:
    for dim in data.dims:
        attrs = data[dim].attrs
        names = {str(dim).lower(), attrs.get("standard_name")}
        if dim in data.coords and (attrs.get("axis") == axis or names & _AXIS_NAMES[axis]):
            return str(dim)
    return None


def _centres(path: Path, coordinate: xr.DataArray, crs: CRS) -> np.ndarray:
    centres = coordinate.values.astype(np.float64)
    if crs.is_geographic:
        centres = np.unwrap(centres, period=360)  # a cut from a 0..360 grid may run 359, 0, 1
    steps = np.diff(centres)
    if len(centres) < 2 or not ((steps > 0).all() or (steps < 0).all()):
        raise InputError(f"{path}: {coordinate.name} needs two or more values in order, to tell the cells' size")
    metres = {"km": 1000, "m": 1}.get(coordinate.attrs.get("units", ""))
    return centres * metres / crs.axis_info[0].unit_conversion_factor if metres and crs.is_projected else centres


def _crs(path: Path, file: xr.Dataset, data: xr.DataArray, x: str, stated: str | None, key: str) -> CRS:
    mapping = next((name for name in (data.attrs.get("grid_mapping"), "crs", "spatial_ref") if name in file), None)
    own = _crs_of_mapping(json.dumps(file[mapping].attrs, default=lambda value: value.tolist())) if mapping else None
    in_degrees = x.lower() in ("lon", "longitude") or data[x].attrs.get("units") == "degrees_east"
    if in_degrees and not (own and own.is_geographic):
        own = None if stated else WGS84
    return settle_crs(path, own, stated, key)


@functools.cache
def _crs_of_mapping(attributes: str) -> CRS | None:
    try:
        return CRS.from_cf(json.loads(attributes))
    except (CRSError, KeyError):
        return None


def cube_stamps(path: Path, file: xr.Dataset, time: xr.DataArray, source: Source) -> Stamps:
    """Bounds, where sub-daily intervals have them, say more than the stamps."""
    offset_s = None if source.timezone else np.zeros(time.size, np.int64)  # CF times are UTC
    name = time.attrs.get("bounds")
    if name in file.variables and file[name].dtype.kind == "M":
        bounds = seconds(file[name].transpose(time.name, ...).values)
        widths = np.unique(np.ptp(bounds, 1))
        if 0 < widths[0] < DAY_S - 3600:
            if len(widths) > 1:
                raise InputError(
                    f"{path}: mixes values over {widths[0] / 3600:g} h with values over {widths[-1] / 3600:g} h; "
                    "give one interval throughout"
                )
            return of_intervals(Stamps(bounds.max(1), offset_s), int(widths[0]), source)
    named = time_in(path.name) if time.size == 1 else None
    return Stamps(seconds(time.values), offset_s, 3600 * named.hours if named and named.hours else None)
