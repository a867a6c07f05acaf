"""The gauge table."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyproj import CRS

from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.sources.crs import settle_crs
from pipeline.sources.formats import open_rows
from pipeline.sources.headings import IDS, find
from pipeline.sources.names import plain
from pipeline.sources.text import MISSING, NumberReader, Rows

_POSITIONS = [("x", "y"), ("lon", "lat"), ("longitude", "latitude"), ("dec_long_va", "dec_lat_va")]
_OTHER_NAMES = {"areakm2": "area_km2", "downstreamid": "downstream_id", "floodm3s": "flood_m3s"}
_USGS_NAMES = {"station_nm": "name", "monitoring_location_name": "name", "drain_area_va": "usgs_area_mi2"}
KM2_PER_MI2 = 1.609344**2


@dataclass(frozen=True)
class Gauge:
    id: str
    name: str
    x: float
    y: float
    area_km2: float  # NaN if not stated
    downstream_id: str | None  # "" at a stated outlet; None if the table does not say
    flood_m3s: float = math.nan  # the flood threshold; NaN if not stated


@dataclass(frozen=True)
class GaugeTable:
    path: Path
    gauges: list[Gauge]
    crs: CRS


def read_gauges(settings: Gauges, terrain_crs: CRS, key: str = "basin.gauges") -> GaugeTable:
    """Read the table, less the excluded gauges. x and y are in the terrain's CRS unless one is stated."""
    path = settings.file

    def is_header(headings: list[str]) -> bool:
        names = set(_column_names(headings))
        return "id" in names and any(set(pair) <= names for pair in _POSITIONS)

    table = open_rows(path, is_header, "the columns id, and x and y or lon and lat", sites=True)
    table.columns = _column_names(table.columns)
    in_mi2 = "area_km2" not in table.columns and "usgs_area_mi2" in table.columns
    # A column that is passed over would switch the network's check off.
    for stem, name in (("area", "area_km2"), ("downstream", "downstream_id")):
        near = [other for other in table.columns if stem in other.split("_") and not other.startswith("usgs_")]
        if near and name not in table.columns and not (in_mi2 and stem == "area"):
            raise InputError(f"{path}: has a column {near[0]} but no {name}; rename it if that is what it holds")
    chunks = list(table.chunks())
    if not chunks:
        raise InputError(f"{path}: lists no gauge")
    rows = Rows(np.concatenate([c.lines for c in chunks]), np.concatenate([c.fields for c in chunks]))
    position = next(pair for pair in _POSITIONS if set(pair) <= set(table.columns))
    numbers = NumberReader(table, settings.decimal, key)

    def text(name: str) -> list[str]:
        column = table.column(name)
        return [""] * len(rows.lines) if column is None else rows.fields[:, column].tolist()

    def number(name: str) -> np.ndarray:
        column = table.column(name)
        return np.full(len(rows.lines), np.nan) if column is None else numbers.read(rows, [column])[:, 0]

    ids, x, y, area = text("id"), number(position[0]), number(position[1]), number("area_km2")
    if in_mi2:
        area = number("usgs_area_mi2") * KM2_PER_MI2
    flood = number("flood_m3s")
    numbers.finish()
    spelling = {gauge_id.lower(): gauge_id for gauge_id in ids}
    below = {
        gauge_id: spelling.get(link.lower(), "" if link.lower() in MISSING else link)
        for gauge_id, link in zip(ids, text("downstream_id"), strict=True)
    }
    for option, listed in (("accept", settings.accept), ("exclude", settings.exclude)):
        if unknown := [gauge_id for gauge_id in listed if gauge_id not in ids]:
            raise InputError(f"{path}: has no gauge {unknown[0]}, which {key}.{option} lists")

    gauges, seen = [], set()
    for row, (gauge_id, name) in enumerate(zip(ids, text("name"), strict=True)):
        where = f"{path}, line {rows.lines[row]}"
        if not gauge_id or gauge_id.lower() in seen:
            raise InputError(f"{where}: gauge {gauge_id} is listed twice" if gauge_id else f"{where}: the id is empty")
        seen.add(gauge_id.lower())
        if gauge_id in settings.exclude:
            continue
        if not math.isfinite(x[row] + y[row]):
            raise InputError(f"{where}: gauge {gauge_id} has no position")
        if position != ("x", "y") and abs(y[row]) > 90:
            raise InputError(f"{where}: gauge {gauge_id} has a latitude of {y[row]:g}")
        if area[row] <= 0:
            raise InputError(f"{where}: gauge {gauge_id} has an area of {area[row]:g}; leave it empty if unknown")
        if flood[row] <= 0 or math.isinf(flood[row]):
            raise InputError(f"{where}: gauge {gauge_id} has a flood_m3s of {flood[row]:g}; leave it empty if unknown")
        link = _next_kept(gauge_id, below, settings.exclude, where) if any(below.values()) else None
        gauges.append(Gauge(gauge_id, name, x[row], y[row], area[row], link, flood[row]))
    if not gauges:
        raise InputError(f"{path}: basin.gauges.exclude leaves no gauge")

    stated = settings.crs and settle_crs(path, None, settings.crs, key)
    if position == ("x", "y"):
        return GaugeTable(path, gauges, stated or terrain_crs)
    return GaugeTable(path, gauges, stated if stated and stated.is_geographic else CRS.from_epsg(4326))


def _column_names(headings: list[str]) -> list[str]:
    """`area (km²)` and `areakm2` are both `area_km2`, and USGS's lists of sites have names of their own."""
    names = [plain(heading) for heading in headings]
    names = [_OTHER_NAMES.get(name.replace("_", ""), name) for name in names]
    if "monitoring_location_number" in names:  # the OGC API, whose areas are in square miles too
        renamed = {"id": "usgs_id", "monitoring_location_number": "id", "drainage_area": "usgs_area_mi2"}
        renamed["contributing_drainage_area"] = "usgs_contributing_area"
        names = [renamed.get(name, name) for name in names]
    names = [name if _USGS_NAMES.get(name) in names else _USGS_NAMES.get(name, name) for name in names]
    if "id" not in names and (column := find(names, IDS)) is not None:
        names[column] = "id"
    return names


def _next_kept(gauge_id: str, below: dict[str, str], excluded: tuple[str, ...], where: str) -> str:
    chain = [gauge_id]
    while link := below[chain[-1]]:
        if link not in below:
            raise InputError(f"{where}: downstream_id {link} of gauge {chain[-1]} is not in the table")
        if link in chain:
            raise InputError(f"{where}: downstream_id runs in a circle: {' -> '.join([*chain, link])}")
        chain.append(link)
    return next((link for link in chain[1:] if link not in excluded), "")
