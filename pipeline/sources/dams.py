"""The dam table."""

import re
from dataclasses import dataclass

import numpy as np
from pyproj import CRS

from pipeline.conf.terrain import Dams
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84, settle_crs
from pipeline.sources.text import NumberReader, Rows, TextTable

_POSITIONS = [("x", "y"), ("lon", "lat"), ("longitude", "latitude")]
_SIZES = {"area": "area_km2", "storage": "storage_m3"}


@dataclass(frozen=True)
class DamTable:
    id: np.ndarray
    name: np.ndarray
    x: np.ndarray
    y: np.ndarray
    area_km2: np.ndarray  # that drains to the dam; NaN if not stated
    storage_m3: np.ndarray  # NaN if not stated
    crs: CRS


def read_dams(settings: Dams, terrain_crs: CRS) -> DamTable:
    """x and y are in the terrain's CRS unless one is stated. A header alone lists no dam."""
    path = settings.file
    table = TextTable(
        path,
        lambda names: "id" in names and any(set(pair) <= set(names) for pair in _POSITIONS),
        "the columns id, and x and y or lon and lat",
    )
    table.columns = [_column_name(name) for name in table.columns]
    for stem, name in _SIZES.items():
        if name not in table.columns and (near := [other for other in table.columns if stem in other.split("_")]):
            raise InputError(f"{path}: has a column {near[0]} but no {name}; rename it if that is what it holds")
    chunks = list(table.chunks()) or [Rows(np.empty(0, int), np.empty((0, len(table.columns)), "T"))]
    rows = Rows(np.concatenate([c.lines for c in chunks]), np.concatenate([c.fields for c in chunks]))
    position = next(pair for pair in _POSITIONS if set(pair) <= set(table.columns))
    numbers = NumberReader(table, settings.decimal, "basin.dams")
    ids, names = (
        np.full(len(rows.lines), "", object) if column is None else rows.fields[:, column].astype(object)
        for column in map(table.column, ("id", "name"))
    )
    x, y, area, storage = (
        np.full(len(rows.lines), np.nan) if column is None else numbers.read(rows, [column])[:, 0]
        for column in map(table.column, (*position, *_SIZES.values()))
    )
    numbers.finish()

    seen = set()
    for row, dam_id in enumerate(ids):
        where = f"{path}, line {rows.lines[row]}"
        if not dam_id or dam_id.lower() in seen:
            raise InputError(f"{where}: dam {dam_id} is listed twice" if dam_id else f"{where}: the id is empty")
        seen.add(dam_id.lower())
        if not np.isfinite(x[row] + y[row]):
            raise InputError(f"{where}: dam {dam_id} has no position")
        if area[row] < 0 or storage[row] < 0:
            raise InputError(f"{where}: dam {dam_id} has a negative area or storage; leave it empty if unknown")
    area[area == 0] = np.nan  # as inventories write an unknown one

    stated = settle_crs(path, None, settings.crs, "basin.dams") if settings.crs else None
    if position == ("x", "y"):
        return DamTable(ids, names, x, y, area, storage, stated or terrain_crs)
    if (beyond := np.abs(y) > 90).any():
        raise InputError(f"{path}, line {rows.lines[beyond][0]}: {y[beyond][0]:g} is no latitude; are columns swapped?")
    return DamTable(ids, names, x, y, area, storage, stated if stated and stated.is_geographic else WGS84)


def _column_name(heading: str) -> str:
    """`storage (m³)` and `storagem3` are both `storage_m3`."""
    words = re.findall(r"[^\W_]+", heading.replace("²", "2").replace("³", "3"))
    return {name.replace("_", ""): name for name in _SIZES.values()}.get("".join(words), "_".join(words))
