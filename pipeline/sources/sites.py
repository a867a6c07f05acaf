"""Tables of places with an id and a position: gauges, rain stations and dams."""

import math
import re
from dataclasses import dataclass

import numpy as np
from pyproj import CRS

from pipeline.conf.terrain import Dams, Gauges
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84, settle_crs
from pipeline.sources.formats import open_rows
from pipeline.sources.headings import IDS, find
from pipeline.sources.names import plain
from pipeline.sources.text import NumberReader, Rows, RowTable

_POSITIONS = [("x", "y"), ("lon", "lat"), ("longitude", "latitude"), ("dec_long_va", "dec_lat_va")]
_USGS_NAMES = {"station_nm": "name", "monitoring_location_name": "name", "drain_area_va": "usgs_area_mi2"}
# Passed over, such a column would switch a check off, so one with another name or unit is refused.
_STEMS = {"area_km2": "area", "downstream_id": "downstream", "storage_m3": "storage"}
KM2_PER_MI2 = 1.609344**2


@dataclass(frozen=True)
class SiteTable:
    where: list[str]  # each row's file and line, for messages
    id: list[str]
    x: np.ndarray
    y: np.ndarray
    crs: CRS
    numbers: dict[str, np.ndarray]  # NaN if not stated
    texts: dict[str, list[str]]  # "" if not stated


def read_sites(
    settings: Gauges | Dams,
    terrain_crs: CRS,
    key: str,
    kind: str,
    numbers: tuple[str, ...],
    texts: tuple[str, ...],
    unchecked: tuple[str, ...] = (),
) -> SiteTable:
    """With the optional columns `numbers` and `texts`. x and y are in the terrain's CRS unless one is stated.

    The sites whose ids are `unchecked` need no position.
    """
    path, wanted = settings.file, (*numbers, *texts)

    def is_header(headings: list[str]) -> bool:
        names = set(_column_names(headings, wanted))
        return "id" in names and any(set(pair) <= names for pair in _POSITIONS)

    table = open_rows(path, is_header, "the columns id, and x and y or lon and lat", sites=True)
    table.columns = _column_names(table.columns, wanted)
    in_mi2 = "area_km2" not in table.columns and "usgs_area_mi2" in table.columns
    _refuse_lookalikes(table, [name for name in wanted if not (in_mi2 and name == "area_km2")])
    chunks = list(table.chunks()) or [Rows(np.empty(0, int), np.empty((0, len(table.columns)), "T"))]
    rows = Rows(np.concatenate([c.lines for c in chunks]), np.concatenate([c.fields for c in chunks]))
    position = next(pair for pair in _POSITIONS if set(pair) <= set(table.columns))
    reader, in_degrees = NumberReader(table, settings.decimal, key), position != ("x", "y")

    def text(name: str) -> list[str]:
        column = table.column(name)
        return [""] * len(rows.lines) if column is None else rows.fields[:, column].tolist()

    def number(name: str) -> np.ndarray:
        if in_mi2 and name == "area_km2":
            return number("usgs_area_mi2") * KM2_PER_MI2
        column = table.column(name)
        return np.full(len(rows.lines), np.nan) if column is None else reader.read(rows, [column])[:, 0]

    stated = settle_crs(path, None, settings.crs, key) if settings.crs else None
    sites = SiteTable(
        [f"{path}, line {line}" for line in rows.lines],
        text("id"),
        number(position[0]),
        number(position[1]),
        (stated if stated and stated.is_geographic else WGS84) if in_degrees else stated or terrain_crs,
        {name: number(name) for name in numbers},
        {name: text(name) for name in texts},
    )
    reader.finish()
    _check_rows(sites, kind, in_degrees, unchecked)
    return sites


def _column_names(headings: list[str], wanted: tuple[str, ...]) -> list[str]:
    """`area (km²)` and `areakm2` are both `area_km2`, and USGS's lists of sites have names of their own."""
    spelling = {name.replace("_", ""): name for name in wanted}
    names = [spelling.get(name.replace("_", ""), name) for name in map(plain, headings)]
    if "monitoring_location_number" in names:  # the OGC API, whose areas are in square miles too
        renamed = {"id": "usgs_id", "monitoring_location_number": "id", "drainage_area": "usgs_area_mi2"}
        renamed["contributing_drainage_area"] = "usgs_contributing_area"
        names = [renamed.get(name, name) for name in names]
    names = [name if _USGS_NAMES.get(name) in names else _USGS_NAMES.get(name, name) for name in names]
    if "id" not in names and (column := find(names, IDS)) is not None:
        names[column] = "id"
    return names


def _refuse_lookalikes(table: RowTable, wanted: list[str]) -> None:
    for name in wanted:
        near = [other for other in table.columns if _STEMS.get(name) in other.split("_") and other[:5] != "usgs_"]
        if near and name not in table.columns:
            raise InputError(f"{table.path}: has a column {near[0]} but no {name}; rename it if that is what it holds")


def _check_rows(sites: SiteTable, kind: str, in_degrees: bool, unchecked: tuple[str, ...]) -> None:
    seen = set()
    for where, site_id, x, y in zip(sites.where, sites.id, sites.x, sites.y, strict=True):
        if not site_id or site_id.lower() in seen:
            raise InputError(f"{where}: {kind} {site_id} is listed twice" if site_id else f"{where}: the id is empty")
        seen.add(site_id.lower())
        if site_id in unchecked:
            continue
        # A spreadsheet sums the positions too, and a dam there would pass for one outside the basin.
        if re.fullmatch(r"(grand_|sub_?)?totals?", plain(site_id)):
            raise InputError(f"{where}: {site_id} is a row of totals and no {kind}; delete it")
        if not math.isfinite(x + y):
            raise InputError(f"{where}: {kind} {site_id} has no position")
        if in_degrees and abs(y) > 90:
            raise InputError(f"{where}: {kind} {site_id} has a latitude of {y:g}; are columns swapped?")
