"""Rain forecasts in GRIB 2."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pipeline.conf.rain_forecast import RainForecast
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


def is_grib(path: Path) -> bool:
    """By content, since names such as gfs.t00z.pgrb2.0p25.f003 do not tell."""
    if path.is_dir():
        return False
    with reading(path, "a rain forecast"), path.open("rb") as file:
        return path.suffix.lower() in (".gz", ".grib2", ".grb2") or file.read(4) == b"GRIB"


def grib_slabs(paths: Sequence[Path], source: RainForecast) -> list[Slab]:
    """One for each message of rain. Files without any, such as GFS's at lead 0, are passed over."""
    wanted = (source.variable.upper(),) if source.variable else RAIN_ELEMENTS
    found: dict[str, list[tuple[Path, int, dict[str, str]]]] = {}
    for path in paths:
        with grib.open_grib(path) as file:
            for band in file.indexes:
                if (tags := file.tags(band)).get("GRIB_PDS_PDTN") in _TEMPLATES:
                    messages = found.setdefault(element := _element(tags), [])
                    if element in wanted:
                        messages.append((path, band, tags))
    for element in wanted:
        if slabs := [slab for message in found.get(element, ()) for slab in _slab(*message, source)]:
            return slabs
    if not found:
        raise InputError(f"{paths[0]}: holds only GRIB 1, or ensemble statistics; give the members as GRIB 2 or NetCDF")
    raise InputError(
        f"{source.file}: holds {', '.join(sorted(found))}, but no {' or '.join(wanted)} after lead 0; "
        f"state which is rain as {KEY}.variable"
    )


class ForecastMessages:
    """An open file."""

    def __init__(self, path: Path, file: DatasetReader, source: RainForecast) -> None:
        self._file = file
        crs, transform = grib.placement(file)
        self.axes = Axes.of_raster(file.shape, transform, settle_crs(path, crs, source.crs, KEY))

    def read(self, slab: Slab, y: slice, x: slice) -> np.ndarray:
        values = self._file.read(slab.place, window=Window.from_slices(y, x), masked=True)
        return values.astype(np.float64).filled(np.nan)[None, None]


def _element(tags: dict[str, str]) -> str:
    parameter = tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()[:2]
    if parameter == ["1", "193"] and re.match(r"CENTER=98\b", tags.get("GRIB_IDS", "")):
        return "TP"  # ECMWF's own code, which GDAL does not know
    return re.sub(r"(?<=PCP)\d+\w*$", "", tags["GRIB_ELEMENT"].upper())  # GDAL appends the duration


def _slab(path: Path, band: int, tags: dict[str, str], source: RainForecast) -> Iterator[Slab]:
    values = tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()
    member, statistic = (at and values[at] for at in _TEMPLATES[tags["GRIB_PDS_PDTN"]])
    initial_s, valid_s, start_s = (
        int(tags[f"GRIB_{tag}"].split()[0]) for tag in ("REF_TIME", "VALID_TIME", "FORECAST_SECONDS")
    )
    if valid_s <= initial_s or statistic not in (None, _MEAN, _SUM):
        return
    units = "m" if _element(tags) == "TP" else re.sub(r"[ *]s\)$", ")/s", tags["GRIB_UNIT"].strip("[]"))
    if statistic == _SUM:
        units = units.removesuffix("/s")  # a rate summed over time is a depth
    spans: tuple[Span, ...] = (Span(start_s, valid_s - initial_s),)
    if statistic is None:
        spans = spans_of(path, [valid_s - initial_s], False if is_rate(units) else None, source)
    yield Slab(path, initial_s, (int(member or _NO_MEMBER),), spans, units, band, statistic is not None)
