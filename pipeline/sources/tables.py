"""All files of a tabular source, whatever their layout, as one series."""

import re
from collections import defaultdict
from typing import IO

import numpy as np
from scipy import sparse

from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources.formats import open_rows
from pipeline.sources.headings import IDS, find, id_key, time_columns, value_columns
from pipeline.sources.long import LongReader, StationPart
from pipeline.sources.paths import matching_files
from pipeline.sources.series import Series, SideBySide
from pipeline.sources.wide import WidePart, wide_columns

TablePart = WidePart | StationPart
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?\b|\d\d?([-/.])\d\d?\2\d{4}\b")


def open_table(source: Source, ids: list[str], name: str, step_s: int, key: str, scratch: IO[bytes]) -> SideBySide:
    """The values of `ids`, from all of the source's files. `scratch` must stay open while the series is read."""
    ids = [source.ids.get(station, station) for station in ids]
    wanted, files = {id_key(station) for station in ids}, matching_files(source.file)
    if len(wanted) < len(ids):
        raise InputError(f"{key}.ids: gives two gauges, zones or stations the same name")

    def header_score(names: list[str]) -> int:
        # A title may name a gauge too, and a row of values may look like zone ids.
        matches = len(wanted.intersection(map(id_key, names)))
        if not time_columns(names):
            return 0 if any(map(_DATE.match, names)) else matches
        long = (find(names, IDS) is not None) + bool(value_columns(names, name, source.variable))
        return (matches or long) and len(wanted) + (matches + 2 if matches else long)

    long, parts = LongReader(ids, name, source, key, len(files) == 1), list[TablePart]()
    expected = f"a time column, and a column named {' or '.join(ids[:3])}, or one of ids or of {name}"
    for path in files:
        table = open_rows(path, header_score, expected)
        is_long = "site_no" in table.columns or not wide_columns(table.columns, ids)
        parts += long.parts(table) if is_long else [WidePart(table, ids, name, source, key, scratch)]

    found = {index for part in parts for index in part.present}
    if absent := [station for index, station in enumerate(ids) if index not in found]:
        raise InputError(f"{source.file}: {_absence(absent, long.others, name, key)}")
    return SideBySide(
        [(columns, Series(own, len(columns), name, source, step_s, key)) for columns, own in _groups(parts, len(ids))]
    )


def _absence(absent: list[str], others: set[str], name: str, key: str) -> str:
    text = f"has no column for {', '.join(absent[:10])}, and no rows of their {name}"
    if others:
        text += f"; it has {', '.join(sorted(others)[:3])}, and ids are matched as text unless {key}.ids renames them"
    return text + ("; to leave a gauge out, list it in basin.gauges.exclude" if name == "discharge" else "")


class _Widened:
    """A part with NaN in the columns that only other parts have."""

    def __init__(self, part: TablePart, columns: list[int]) -> None:
        self.path, self.stamps, self.units = part.path, part.stamps, part.units
        self._part, self._width, self._at = part, len(columns), np.searchsorted(columns, part.present)

    def read(self, rows: np.ndarray) -> np.ndarray:
        values = np.full((len(rows), self._width), np.nan)
        values[:, self._at] = self._part.read(rows)
        return values


def _groups(parts: list[TablePart], width: int) -> list[tuple[list[int], list[_Widened]]]:
    """Parts that share columns, with those columns."""
    links = np.array([(part.present[0], index) for part in parts for index in part.present]).T
    _, group = sparse.csgraph.connected_components(sparse.coo_array((np.ones(links.shape[1]), links), (width, width)))
    members = defaultdict(list)
    for part in parts:
        members[group[part.present[0]]].append(part)
    columns = {number: np.flatnonzero(group == number).tolist() for number in members}
    return [(columns[number], [_Widened(part, columns[number]) for part in own]) for number, own in members.items()]
