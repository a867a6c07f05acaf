"""Wide tables: a time column, and one column per gauge, zone or station."""

import os
from typing import IO

import numpy as np

from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources.headings import ZONES, find, id_key, stamp_text, time_columns
from pipeline.sources.series import is_summed, require_column_interval
from pipeline.sources.stamps import StampReader, interval_s
from pipeline.sources.text import NumberReader, RowTable
from pipeline.sources.units import is_rate, is_runoff_depth


def wide_columns(columns: list[str], ids: list[str]) -> list[tuple[int, int]]:
    """Pairs of an id's index and its column."""
    index = {id_key(station): number for number, station in enumerate(ids)}
    return sorted((index[name], column) for column, name in enumerate(map(id_key, columns)) if name in index)


def station_columns(columns: list[str]) -> set[str]:
    """The ids that a wide table's headings stand for. A saved index has an empty heading."""
    stamps = [*(time_columns(columns) or [0]), find(columns, ZONES)]
    return {id_key(name) for column, name in enumerate(columns) if name and column not in stamps}


class WidePart:
    """One table, parsed once into a scratch file so that memory does not grow with its length."""

    units: str | None = None

    def __init__(
        self, table: RowTable, ids: list[str], name: str, source: Source, key: str, scratch: IO[bytes]
    ) -> None:
        self.path, self._scratch, self._start = table.path, scratch, scratch.tell()
        self.present, columns = (list(side) for side in zip(*wide_columns(table.columns, ids), strict=True))
        for twice in np.flatnonzero(np.diff(self.present) == 0):
            raise InputError(f"{self.path}: has two columns named {ids[self.present[twice]]}")
        stamps, numbers = StampReader(self.path, source.dayfirst, key), NumberReader(table, source.decimal, key)
        held = []
        for rows, values in table.chunks_with_numbers(columns, numbers):
            stamps.read(rows.lines, stamp_text(table.columns, rows))
            scratch.write(values.tobytes())
            held.append(np.packbits(values >= 0, 1))
        scratch.flush()
        numbers.finish()
        self.stamps = stamps.finish()
        is_flow_total = name == "discharge" and is_runoff_depth(source.units) and not is_rate(source.units)
        if is_summed(name, source) or is_flow_total:
            bits, wall_s = np.concatenate(held), self.stamps.wall_s
            interval = interval_s(wall_s)
            for at, index in enumerate(self.present):
                if not (own := bits[:, at // 8] & (128 >> at % 8) > 0).all():
                    require_column_interval(self.path, ids[index], wall_s[own], interval)

    def read(self, rows: np.ndarray) -> np.ndarray:
        row_bytes = 8 * len(self.present)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        raw = b"".join(
            os.pread(self._scratch.fileno(), len(run) * row_bytes, self._start + int(run[0]) * row_bytes)
            for run in runs
        )
        return np.frombuffer(raw).reshape(len(rows), -1)
