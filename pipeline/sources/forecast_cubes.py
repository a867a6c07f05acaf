"""Weather forecasts in NetCDF files and Zarr stores."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.conf.rain_forecast import TEMPERATURES, ForecastFiles, RainForecast
from pipeline.errors import InputError
from pipeline.sources.cube_cells import is_gridded, placement
from pipeline.sources.cube_times import seconds
from pipeline.sources.cubes import units_of, valid_values
from pipeline.sources.leads import KEY, Slab, Span, spans_of
from pipeline.sources.names import choose_variable, means, plain
from pipeline.sources.unit_names import is_rate

_INITIAL = r"(forecast_)?(ref(erence)?|init(ial|iali[sz]ation)?|issue|base|run|analysis)(_?(time|date))?"
_LEAD = r"step|lead(_?time)?(_hours?)?|forecast_(period|hour|time|step)|fhr|fhour|prediction_timedelta"
_VALID = r"valid(_?time)?|time\d?"
_MEMBER = r"number|reali[sz]ation|member(_id)?|ens(emble)?(_?member)?"
_RAIN = r"tp|tot_prec|(total_)?precip(itation)?(_(surface|rate|flux|amount_acc))?|prate|lwe_\w*precipitation_\w+"
_FROM_START = r"(since|from) (the )?(forecast |model )?(start|beginning|initial|reference time)"
_PER_STEP = r"per (time ?)?step|(since|in|over|during) (the )?(previous|preceding|last)|de-?accumulated"
_ORIGIN = ("GRIB_centre", "institution", "attribution", "source", "title", "name")  # attributes that may name it


class ForecastCube:
    """An open file."""

    def __init__(self, path: Path, file: xr.Dataset, source: ForecastFiles) -> None:
        self._path, self._source = path, source
        name = _rain_variable(path, file, source.variable)
        stated = RainForecast(file=path, crs=source.crs, position=source.position)
        self._y, self._x, self.axes = placement(path, file, file[name], stated, KEY)
        if not file[name].size:
            raise InputError(f"{path}: {name} is empty")
        self._file = file.squeeze([dim for dim in file[name].dims if file.sizes[dim] == 1])
        self._data = self._file[name]
        self._initial_s, self._end_s, self._start_s = self._times()
        member = self._find(_MEMBER, "iufUSO")
        named = [dim for dim in self._data.dims if re.fullmatch(_MEMBER, plain(str(dim)))]
        self._member = member if member is not None else self._data[named[0]] if named else xr.DataArray(0)
        self._lead_dims = [dim for dim in self._end_s.dims if dim not in self._initial_s.dims]
        self._dims = [*self._initial_s.dims, *self._member.dims, *self._lead_dims, self._y, self._x]
        if extra := [dim for dim in self._data.dims if dim not in self._dims]:
            raise InputError(f"{path}: {name} has the dimension {extra[0]}, which is no initial time, lead or member")
        if len(set(self._dims)) < len(self._dims) or max(self._initial_s.ndim, len(self._lead_dims)) > 1:
            raise InputError(f"{path}: {name} needs at most one dimension each for initial time, lead and member")
        self._variables = {"rain": self._data} | self._temperatures()

    def slabs(self) -> Iterator[Slab]:
        sizes = {dim: self._data.sizes[dim] for dim in (*self._initial_s.dims, *self._lead_dims)}
        starts, ends = (
            times.set_dims(sizes).values.reshape(self._initial_s.size, -1)
            for times in (self._end_s if self._start_s is None else self._start_s, self._end_s)
        )
        members = tuple(int(one) if isinstance(one, int | float) else str(one) for one in _flat(self._member))
        units = units_of(self._data)
        bounded = self._start_s is not None
        centre = self._centre()
        shared: dict[bytes, tuple[Span, ...]] = {}  # an archive's initial times mostly have the same leads
        for place, initial_s in enumerate(_flat(self._initial_s)):
            if (leads := starts[place].tobytes() + ends[place].tobytes()) not in shared:
                shared[leads] = (
                    tuple(map(Span, starts[place].tolist(), ends[place].tolist()))
                    if bounded
                    else spans_of(self._path, ends[place].tolist(), self._accumulated(), self._source)
                )
            yield Slab(self._path, initial_s, members, shared[leads], units, place, bounded, "rain", centre)
            for name in self._variables.keys() - {"rain"}:
                instants = tuple(Span(None, end_s) for end_s in ends[place].tolist())
                yield Slab(
                    self._path, initial_s, members, instants, units_of(self._variables[name]), place, False, name
                )

    def read(self, slab: Slab, y: slice, x: slice) -> np.ndarray:
        """Raw values (members, spans, y, x)."""
        variable = self._variables[slab.name].variable
        block = variable.isel({self._y: y, self._x: x, **dict.fromkeys(self._initial_s.dims, slab.place)})
        values = valid_values(self._path, block.load().transpose(*self._dims[self._initial_s.ndim :]))
        return values.reshape(len(slab.members), len(slab.spans), *values.shape[-2:])

    def _temperatures(self) -> dict[str, xr.DataArray]:
        """Those that have the rain's dimensions. A variable's name counts before its standard name."""
        alike = [data for data in self._file.data_vars.values() if set(data.dims) == set(self._data.dims)]
        found: dict[str, xr.DataArray] = {}
        for data in alike:
            found |= {name: data for name in TEMPERATURES if means(str(data.name), name)}
        for data in alike:
            is_extreme = re.search("min|max", f"{data.name} {data.attrs.get('cell_methods', '')}")
            if data.attrs.get("standard_name") == "air_temperature" and not is_extreme:
                found.setdefault("temperature", data)
        return found

    def _centre(self) -> str:
        attrs = self._file.attrs | self._data.attrs
        words = " ".join(str(attrs.get(name, "")) for name in _ORIGIN).lower()
        if re.search("ecmf|ecmwf|european centre", words):
            return "ecmwf"
        return "other" if "GRIB_centre" in attrs or re.search("noaa|ncep|gefs|gfs|hrrr", words) else ""

    def _find(self, names: str, kinds: str, other_than: xr.DataArray | None = None) -> xr.DataArray | None:
        """The coordinate whose standard name, or failing that whose name, is one of `names`."""
        dims = set(self._data.dims) - {self._y, self._x}
        held = [
            (name, variable)
            for name, variable in self._file.variables.items()
            if set(variable.dims) <= dims and variable.dtype.kind in kinds
            if other_than is None or name != other_than.name
        ]
        labels = [(name, one.attrs.get("standard_name", "")) for name, one in held] + [(n, n) for n, _ in held]
        return next((self._file[name] for name, label in labels if re.fullmatch(names, plain(str(label)))), None)

    def _times(self) -> tuple[xr.Variable, xr.Variable, xr.Variable | None]:
        """Initial times, and the leads at which the fields end and, if there are bounds, start."""
        initial, lead = self._find(_INITIAL, "M"), self._find(_LEAD, "iufm")
        valid = self._find(f"{_VALID}|{_LEAD}", "M", initial)
        if initial is None and (time := self._file.get("time")) is not None and time.dtype.kind == "M":
            # Beside leads or valid times that it does not follow, `time` is the initial time.
            later = self._find(f"valid(_?time)?|{_LEAD}", "M", time)
            beside = lead if later is None else later
            if beside is not None and (
                set(beside.dims) - set(time.dims) or not (beside.dims or time.attrs.get("standard_name") == "time")
            ):
                initial, valid = time, later
        if lead is not None:
            end_s = self._seconds(lead, lead)
        elif valid is None:
            raise InputError(f"{self._path}: {self._data.name} has no leads, and no valid times with CF units")
        if initial is not None:
            initial_s = self._seconds(initial, initial)
        elif lead is not None and valid is not None:
            initial_s = self._seconds(valid, valid) - end_s
        else:
            initial_s = self._named_initial_time()
        if len(unique := np.unique(initial_s.values)) == 1:
            initial_s = xr.Variable((), unique[0])
        if (stated := self._source.initial_time) and unique.tolist() != [pd.Timestamp(stated).timestamp()]:
            raise InputError(f"{self._path}: has another initial time than {KEY}.initial_time; remove that key")
        if lead is None and valid is not None:
            end_s = self._seconds(valid, valid) - initial_s
        for coordinate, origin in ((lead, 0), (valid, initial_s)):
            if coordinate is not None and (name := coordinate.attrs.get("bounds")) in self._file.variables:
                bounds = self._seconds(self._file[name], coordinate) - origin
                sides = [dim for dim in bounds.dims if dim not in self._data.dims]
                return initial_s, bounds.max(sides), bounds.min(sides)
        return initial_s, end_s, None

    def _named_initial_time(self) -> xr.Variable:
        named = [value for name, value in self._file.attrs.items() if re.fullmatch(_INITIAL, plain(name))]
        times = [pd.to_datetime(str(value), errors="coerce", utc=True, format="ISO8601") for value in named]
        time = next((time for time in times if not pd.isna(time)), self._source.initial_time)
        if time is None:
            raise InputError(f"{self._path}: does not say when its forecast starts; state {KEY}.initial_time")
        return xr.Variable((), int(pd.Timestamp(time).timestamp()))

    def _seconds(self, times: xr.DataArray, coordinate: xr.DataArray) -> xr.Variable:
        """Of a coordinate, or of its bounds."""
        if times.isnull().any():
            raise InputError(f"{self._path}: {times.name} has missing values")
        if times.dtype.kind == "M":
            return xr.Variable(times.dims, seconds(times.values))
        units = coordinate.attrs.get("units", "hours" if re.search("hour|fhr", str(coordinate.name)) else "")
        try:
            unit_s = pd.Timedelta(1, units.lower()).total_seconds() if units != "nanoseconds" else 1e-9
        except ValueError:
            unit_s = 0
        if not (units and unit_s):
            raise InputError(f"{self._path}: {coordinate.name} needs a units attribute such as hours")
        return xr.Variable(times.dims, np.rint(times.values.astype(np.float64) * unit_s).astype(np.int64))

    def _accumulated(self) -> bool | None:
        """What the attributes say. Neither `time: sum` nor the word accumulated tells since when."""
        attrs, source = self._data.attrs, self._source
        words = " ".join(str(attrs.get(name, "")) for name in ("long_name", "description", "comment")).lower()
        if re.search(_PER_STEP, words):
            return False
        if re.search(_FROM_START, words):
            return True
        if source.accumulated is not None or source.bucket_hours:
            return None  # what follows is only custom, and cfgrib's attributes outlive differencing
        kind = attrs.get("GRIB_stepType")
        if kind == "accum":  # cfgrib drops the start, and NCEP's totals restart
            return None if "kwbc" in (attrs.get("GRIB_centre"), self._file.attrs.get("GRIB_centre")) else True
        return False if kind != "avg" and is_rate(source.units or attrs.get("units")) else None


def _rain_variable(path: Path, file: xr.Dataset, stated: str | None) -> str:
    held = [str(name) for name in file.data_vars if is_gridded(file, file[name])]
    if not held:
        raise InputError(f"{path}: has no variable with x and y coordinates, or with lon and lat for each cell")
    likely = [
        name
        for name in held
        for labels in [(name, file[name].attrs.get("standard_name", ""))]
        if any(means(label, "rain") or re.fullmatch(_RAIN, plain(label)) for label in labels)
    ]
    if not stated and len(likely) > 1:  # `rain` beside `precipitation` may leave out the showers or the snow
        raise InputError(f"{path}: holds {', '.join(likely)}; state which is rain as {KEY}.variable")
    return choose_variable(path, held, "rain", stated or next(iter(likely), None), KEY)


def _flat(values: xr.Variable | xr.DataArray) -> list:
    return np.ravel(values.values).tolist()
