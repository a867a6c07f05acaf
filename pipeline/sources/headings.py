"""Which column of a series table holds what."""

import re
from collections.abc import Iterable

import numpy as np

from pipeline.sources.names import means, plain
from pipeline.sources.text import Rows

_DATES, _CLOCKS = ("date", "datum", "yyyy_mm_dd"), ("time", "hh_mm")
_TIMES = ("datetime", "date_time", "timestamp", *_DATES, *_CLOCKS, "datetime_utc", "time_utc")
ZONES = ("tz_cd", "tz", "timezone", "time_zone")
_PLACES = ("monitoring_location", "site", "gauge", "gage", "station", "zone", "location", "usgs")
IDS = (
    *(f"{place}{mark}{tag}" for place in _PLACES for tag in ("id", "no", "number", "code") for mark in ("_", "")),
    *("staid", "id", *_PLACES, "code"),
)
# The codes that USGS writes.
_STANDARD_HOURS_WEST = {"A": 4, "E": 5, "C": 6, "M": 7, "P": 8, "AK": 9, "H": 10}
_ZONE_CODES = {
    f"{zone}{kind}T": f"-{hours - (kind == 'D'):02d}:00"
    for zone, hours in _STANDARD_HOURS_WEST.items()
    for kind in "SD"
}


def find(columns: list[str], names: Iterable[str]) -> int | None:
    """The column that bears the earliest of `names`."""
    plains = [plain(column) for column in columns]
    return next((plains.index(name) for name in names if name in plains), None)


def time_columns(columns: list[str]) -> list[int]:
    """The named column of stamps, or those of the date and the clock; none if no name tells."""
    whole, date, clock = find(columns, _TIMES), find(columns, _DATES), find(columns, _CLOCKS)
    if whole is None:
        return []
    return [whole, clock] if whole == date and clock is not None else [whole]


def stamp_text(columns: list[str], rows: Rows) -> np.ndarray:
    first, *clock = time_columns(columns) or [0]
    text = rows.fields[:, first]
    if clock:
        text = text + " " + np.strings.replace(rows.fields[:, clock[0]], "--:--", "")  # GRDC's days have no hour
    if (zone := find(columns, ZONES)) is not None:
        text = text + [_ZONE_CODES.get(code.upper(), f" {code}") for code in rows.fields[:, zone].tolist()]
    return np.strings.strip(text)


def name_and_units(heading: str) -> tuple[str, str | None]:
    """`Flow (cfs)`, `flow [cfs]` and `flow_cfs` all tell their units."""
    match = re.fullmatch(
        r"(.+?)\s*[(\[](.+)[)\]]|(.+)[_ ](cfs|cms|cumecs|m3/?s|ft3/?s|l/s|mm(?:/d|/day|/h)?|inches|degc|degf)", heading
    )
    return (match[1] or match[3], match[2] or match[4]) if match else (heading, None)


def value_columns(columns: list[str], quantity: str, stated: str | None) -> list[int]:
    """The columns whose name says that they hold the quantity."""
    names = [name_and_units(column)[0] for column in columns]
    if stated:
        return [index for index, pair in enumerate(zip(columns, names, strict=True)) if stated.lower() in pair]
    # A forcing's own name may end in what looks like units, as snow_mm does.
    named = [index for index, name in enumerate(names) if means(name, quantity) or columns[index] == quantity.lower()]
    return named or [index for index, name in enumerate(names) if name == "value"]


def id_key(station: str) -> str:
    return station.lower().removeprefix("usgs-")
