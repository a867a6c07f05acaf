"""Wide tables: a time column, and one column per gauge or zone."""

import os
from pathlib import Path
from typing import IO

import numpy as np

from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources.paths import matching_files
from pipeline.sources.series import Series
from pipeline.sources.stamps import StampReader
from pipeline.sources.text import NumberReader, TextTable

_TIME_NAMES = ("datetime", "date_time", "timestamp", "date", "time")
_ZONE_NAMES = ("tz_cd", "tz", "timezone", "time_zone")
# The codes that USGS writes.
_STANDARD_HOURS_WEST = {"A": 4, "E": 5, "C": 6, "M": 7, "P": 8, "AK": 9, "H": 10}
_ZONE_CODES = {
    f"{zone}{kind}T": f"-{hours - (kind == 'D'):02d}:00"
    for zone, hours in _STANDARD_HOURS_WEST.items()
    for kind in "SD"
}


class TablePart:
    """One table, parsed once into a scratch file so that memory does not grow with its length."""

    units: str | None = None

    def __init__(self, path: Path, ids: list[str], source: Source, key: str, scratch: IO[bytes]) -> None:
        self.path, self._scratch, self._start, self._width = path, scratch, scratch.tell(), len(ids)
        table = _open(path, ids)
        columns = [table.column(name) for name in ids]
        self.present = [index for index, column in enumerate(columns) if column is not None]
        named = [column for name in _TIME_NAMES if (column := table.column(name)) is not None]
        split = {"date", "time"} <= set(table.columns) and len(named) == 2
        zone = next((column for name in _ZONE_NAMES if (column := table.column(name)) is not None), None)
        stamps, numbers = StampReader(path, source.dayfirst, key), NumberReader(table, source.decimal, key)
        for rows in table.chunks():
            text = rows.fields[:, named[0] if named else 0]
            if split:
                text = text + " " + rows.fields[:, named[1]]
            if zone is not None:
                text = text + [_ZONE_CODES.get(code.upper(), f" {code}") for code in rows.fields[:, zone]]
            stamps.read(rows.lines, np.strings.strip(text))
            scratch.write(numbers.read(rows, [column for column in columns if column is not None]).tobytes())
        scratch.flush()
        numbers.finish()
        self.stamps = stamps.finish()

    def read(self, rows: np.ndarray) -> np.ndarray:
        row_bytes = 8 * len(self.present)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        raw = b"".join(
            os.pread(self._scratch.fileno(), len(run) * row_bytes, self._start + int(run[0]) * row_bytes)
            for run in runs
        )
        values = np.full((len(rows), self._width), np.nan)
        values[:, self.present] = np.frombuffer(raw).reshape(len(rows), -1)
        return values


def _open(path: Path, ids: list[str]) -> TextTable:
    wanted = {name.lower() for name in ids}

    def header_score(names: list[str]) -> int:
        # A title may name a gauge too, and a row of values may look like zone ids.
        matches = len(wanted.intersection(names))
        return matches and matches + len(wanted) * any(name in (*_TIME_NAMES, "datum") for name in names)

    return TextTable(path, header_score, f"a time column and a column named {' or '.join(ids[:3])}")


def open_table(source: Source, ids: list[str], name: str, step_s: int, key: str, scratch: IO[bytes]) -> Series:
    """The columns named `ids`, from all of the source's files. `scratch` must stay open while the series is read."""
    parts = [TablePart(path, ids, source, key, scratch) for path in matching_files(source.file)]
    found = {index for part in parts for index in part.present}
    if absent := [column for index, column in enumerate(ids) if index not in found]:
        hint = "; to leave a gauge out, list it in basin.gauges.exclude" if name == "discharge" else ""
        raise InputError(f"{source.file}: has no column for {', '.join(absent[:10])}{hint}")
    return Series(parts, len(ids), name, source, step_s, key)
