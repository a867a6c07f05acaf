"""NetCDF grids with one-dimensional x and y coordinates."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from pyproj import CRS
from pyproj.exceptions import CRSError
from scipy.io import netcdf_file

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Forcing
from pipeline.errors import InputError, reading
from pipeline.sources.crs import WGS84, settle_crs
from pipeline.sources.paths import matching_files
from pipeline.sources.series import Series
from pipeline.sources.stamps import Stamps

_AXIS_NAMES = {
    "X": {"x", "xc", "lon", "longitude", "easting", "projection_x_coordinate", "rlon"},
    "Y": {"y", "yc", "lat", "latitude", "northing", "projection_y_coordinate", "rlat"},
}


@dataclass(frozen=True)
class Axes:
    """Cell centres, in the units of the CRS."""

    x: np.ndarray
    y: np.ndarray
    crs: CRS

    def cells_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The flat index of the cell under each point, or -1 off the grid."""
        if self.crs.is_geographic:
            west = _edges(self.x).min()
            x = (x - west) % 360 + west
        row, col = np.digitize(y, _edges(self.y)) - 1, np.digitize(x, _edges(self.x)) - 1
        return np.where(
            (row >= 0) & (row < len(self.y)) & (col >= 0) & (col < len(self.x)), row * len(self.x) + col, -1
        )


def _edges(centres: np.ndarray) -> np.ndarray:
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


class GridPart:
    """One file. It is opened for each read, so that a record may have thousands of them."""

    def __init__(self, path: Path, name: str, source: Forcing, key: str) -> None:
        self.path = path
        self.cells = np.empty(0, int)
        _refuse_truncated(path)
        with self._open() as file:
            data = _variable(path, file, name, source.variable, key)
            self._name, self.units = data.name, data.attrs.get("units")
            time = next((dim for dim in data.dims if data[dim].dtype.kind == "M"), None)
            if time is None or not data.sizes[time] or np.isnat(data[time].values).any():
                raise InputError(f"{path}: {data.name} has no time axis with CF units on the standard calendar")
            y, x = (_axis(path, data, axis) for axis in "YX")
            self._dims = (time, y, x)
            if extra := [dim for dim in data.dims if dim not in self._dims and data.sizes[dim] > 1]:
                raise InputError(f"{path}: {data.name} has the extra dimension {extra[0]}; keep only time, y and x")
            crs = _crs(path, file, data, x, source.crs, key)
            self.axes = Axes(_centres(path, data[x], crs), _centres(path, data[y], crs), crs)
            seconds = _stamps_s(file, data[time], source)
            self.stamps = Stamps(seconds, None if source.timezone else np.zeros_like(seconds))  # CF times are UTC

    def read(self, rows: np.ndarray) -> np.ndarray:
        time, y, x = self._dims
        row, col = np.divmod(self.cells, len(self.axes.x))
        window: dict[Hashable, slice | np.ndarray] = {
            y: slice(row.min(), row.max() + 1),
            x: slice(col.min(), col.max() + 1),
        }
        window[time] = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        with self._open(decode_times=False, create_default_indexes=False) as file:
            block = file[self._name].isel(window).load().transpose(time, y, x, ...).values
        return block[:, row - row.min(), col - col.min()].reshape(len(rows), -1)

    @contextmanager
    def _open(self, **options: bool) -> Iterator[xr.Dataset]:
        with reading(self.path, "NetCDF", RuntimeError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            with xr.open_dataset(self.path, engine="netcdf4", cache=False, decode_timedelta=False, **options) as file:  # type: ignore[arg-type]
                yield file


class Grid:
    """All files of a gridded source."""

    def __init__(self, name: str, source: Forcing, key: str) -> None:
        self._name, self._source, self._key = name, source, key
        self._parts = [GridPart(path, name, source, key) for path in matching_files(source.file)]
        self.axes = self._parts[0].axes
        for part in self._parts[1:]:
            pairs = ((part.axes.x, self.axes.x), (part.axes.y, self.axes.y))
            same = all(a.shape == b.shape and np.allclose(a, b, rtol=0, atol=abs(b[1] - b[0]) / 100) for a, b in pairs)
            if not same or part.axes.crs != self.axes.crs:
                raise InputError(f"{part.path}: its grid differs from that of {self._parts[0].path}")

    def series(self, cells: np.ndarray, step_s: int) -> Series:
        for part in self._parts:
            part.cells = cells
        return Series(self._parts, len(cells), self._name, self._source, step_s, self._key)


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


def _variable(path: Path, file: xr.Dataset, name: str, stated: str | None, key: str) -> xr.DataArray:
    grids = [str(variable) for variable in file.data_vars if file[variable].ndim >= 3]
    chosen = stated or (grids[0] if len(grids) == 1 else name)
    if not grids:
        raise InputError(f"{path}: has no variable with the dimensions time, y and x")
    if chosen not in grids:
        raise InputError(f"{path}: holds {', '.join(grids)}; state which is {name} as {key}.variable")
    return file[chosen]


def _axis(path: Path, data: xr.DataArray, axis: str) -> str:
    for dim in data.dims:
        attrs = data[dim].attrs
        names = {str(dim).lower(), attrs.get("standard_name")}
        if dim in data.coords and (attrs.get("axis") == axis or names & _AXIS_NAMES[axis]):
            return str(dim)
    raise InputError(f"{path}: {data.name} has no one-dimensional {axis.lower()} coordinate")


def _centres(path: Path, coordinate: xr.DataArray, crs: CRS) -> np.ndarray:
    centres = coordinate.values.astype(np.float64)
    steps = np.diff(centres)
    if len(centres) < 2 or not ((steps > 0).all() or (steps < 0).all()):
        raise InputError(f"{path}: {coordinate.name} needs two or more values in order, to tell the cells' size")
    metres = {"km": 1000, "m": 1}.get(coordinate.attrs.get("units", ""))
    return centres * metres / crs.axis_info[0].unit_conversion_factor if metres and crs.is_projected else centres


def _crs(path: Path, file: xr.Dataset, data: xr.DataArray, x: str, stated: str | None, key: str) -> CRS:
    mapping = next((name for name in (data.attrs.get("grid_mapping"), "crs", "spatial_ref") if name in file), None)
    try:
        own = CRS.from_cf(file[mapping].attrs) if mapping else None
    except (CRSError, KeyError):
        own = None
    in_degrees = x.lower() in ("lon", "longitude") or data[x].attrs.get("units") == "degrees_east"
    if in_degrees and not (own and own.is_geographic):
        own = None if stated else WGS84
    return settle_crs(path, own, stated, key)


def _stamps_s(file: xr.Dataset, time: xr.DataArray, source: Forcing) -> np.ndarray:
    """The stamps, or where sub-daily intervals have bounds, the bound that `source.stamp` names."""

    def seconds(times: np.ndarray) -> np.ndarray:
        return (times + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(np.int64)

    name = time.attrs.get("bounds")
    if name in file.variables and file[name].dtype.kind == "M":
        bounds = seconds(file[name].transpose(time.name, ...).values)
        if 0 < np.ptp(bounds[0]) < DAY_S:
            return bounds.max(1) if source.stamp == "end" else bounds.min(1)
    return seconds(time.values)
