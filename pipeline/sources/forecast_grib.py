"""Weather forecasts in GRIB 2."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pipeline.conf.rain_forecast import ForecastFiles
from pipeline.errors import InputError, reading
from pipeline.sources import grib
from pipeline.sources.axes import Axes
from pipeline.sources.crs import settle_crs
from pipeline.sources.leads import KEY, Slab, Span, spans_of
from pipeline.sources.unit_names import is_rate

RAIN_ELEMENTS = ("APCP", "TP", "TPRATE", "PRATE")  # the first that is present is read
# Product templates of single forecasts: where their values hold the member and the statistic.
# The others are for ensemble means, spreads and probabilities.
_TEMPLATES = {"0": (None, None), "1": (16, None), "8": (None, 23), "11": (16, 26)}
_MEAN, _SUM = "0", "1"
_NO_MEMBER = -1
_AT_TWO_METRES = ["103", "0", "2"]  # a template's kind of surface, its scale and its height
Message = tuple[Path, int, dict[str, str]]  # its file, band and tags


def is_grib(path: Path) -> bool:
    """By content, since names such as gfs.t00z.pgrb2.0p25.f003 do not tell."""
    if path.is_dir():
        return False
    with reading(path, "a rain forecast"), path.open("rb") as file:
        return path.suffix.lower() in (".gz", ".grib2", ".grb2") or file.read(4) == b"GRIB"


def grib_slabs(paths: Sequence[Path], source: ForecastFiles, unread: list[InputError]) -> list[Slab]:
    """One for each message of rain or air temperature. The errors of files that cannot be read go to `unread`."""
    wanted = (source.variable.upper(),) if source.variable else RAIN_ELEMENTS
    found: dict[str, list[Message]] = {}
    for path in paths:
        try:
            with grib.open_grib(path) as file:
                headers = {band: file.tags(band) for band in file.indexes}
        except InputError as error:
            unread.append(error)
            continue
        for band, tags in headers.items():
            if tags.get("GRIB_PDS_PDTN") in _TEMPLATES:
                messages = found.setdefault(element := _element(tags), [])
                if element in wanted or (element == "TMP" and _is_air_temperature(tags)):
                    messages.append((path, band, tags))
    for element in wanted:
        if slabs := [slab for message in found.get(element, ()) for slab in _slab(*message, source)]:
            return slabs + [_temperature_slab(*message) for message in found.get("TMP", ())]
    if unread:
        raise unread[0]
    if not found:
        raise InputError(f"{paths[0]}: holds only GRIB 1, or ensemble statistics; give the members as GRIB 2 or NetCDF")
    raise InputError(
        f"{source.file}: holds {', '.join(sorted(found))}, but no {' or '.join(wanted)} after lead 0; "
        f"state which is rain as {KEY}.variable"
    )


class ForecastMessages:
    """An open file."""

    def __init__(self, path: Path, file: DatasetReader, source: ForecastFiles) -> None:
        self._file = file
        crs, transform = grib.placement(file)
        self.axes = Axes.of_raster(file.shape, transform, settle_crs(path, crs, source.crs, KEY))

    def read(self, slab: Slab, y: slice, x: slice) -> np.ndarray:
        values = self._file.read(slab.place, window=Window.from_slices(y, x), masked=True)
        return values.astype(np.float64).filled(np.nan)[None, None]


def _element(tags: dict[str, str]) -> str:
    parameter = tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()[:2]
    if parameter == ["1", "193"] and _centre(tags) == "ecmwf":
        return "TP"  # ECMWF's own code, which GDAL does not know
    if parameter in (["1", "8"], ["0", "0"]) and tags.get("GRIB_DISCIPLINE", "0").startswith("0"):
        return "APCP" if parameter == ["1", "8"] else "TMP"  # GDAL calls NBM's QPF and T
    return re.sub(r"(?<=PCP)\d+\w*$", "", tags["GRIB_ELEMENT"].upper())  # GDAL appends the duration


def _centre(tags: dict[str, str]) -> str:
    return "ecmwf" if re.match(r"CENTER=98\b", tags.get("GRIB_IDS", "")) else "other"


def _is_air_temperature(tags: dict[str, str]) -> bool:
    """At an instant, and at the height of a weather station."""
    level = tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()[9:12]
    return tags["GRIB_PDS_PDTN"] in ("0", "1") and level == _AT_TWO_METRES


def _member(tags: dict[str, str]) -> int:
    position = _TEMPLATES[tags["GRIB_PDS_PDTN"]][0]
    return _NO_MEMBER if position is None else int(tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()[position])


def _seconds(tags: dict[str, str], name: str) -> int:
    return int(tags[f"GRIB_{name}"].split()[0])


def _temperature_slab(path: Path, band: int, tags: dict[str, str]) -> Slab:
    initial_s = _seconds(tags, "REF_TIME")
    instant = Span(None, _seconds(tags, "VALID_TIME") - initial_s)
    return Slab(path, initial_s, (_member(tags),), (instant,), "K", band, False, "temperature")


def _slab(path: Path, band: int, tags: dict[str, str], source: ForecastFiles) -> Iterator[Slab]:
    values = tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()
    position = _TEMPLATES[tags["GRIB_PDS_PDTN"]][1]
    statistic = None if position is None else values[position]
    initial_s, valid_s, start_s = (_seconds(tags, name) for name in ("REF_TIME", "VALID_TIME", "FORECAST_SECONDS"))
    if valid_s <= initial_s or statistic not in (None, _MEAN, _SUM):
        return
    fixed_units = {"TP": "m", "APCP": "kg/(m^2)"}  # GDAL's own may be those that it would convert them to
    units = fixed_units.get(_element(tags)) or re.sub(r"[ *]s\)$", ")/s", tags["GRIB_UNIT"].strip("[]"))
    if statistic == _SUM:
        units = units.removesuffix("/s")  # a rate summed over time is a depth
    spans: tuple[Span, ...] = (Span(start_s, valid_s - initial_s),)
    if statistic is None:
        spans = spans_of(path, [valid_s - initial_s], False if is_rate(units) else None, source)
    yield Slab(path, initial_s, (_member(tags),), spans, units, band, statistic is not None, "rain", _centre(tags))
