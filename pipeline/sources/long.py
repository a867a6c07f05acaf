"""Tables with one column of values: long ones that name the station in each row, and files of one station."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources import contents, usgs
from pipeline.sources.dates import StampReader, stamp_text
from pipeline.sources.headings import (
    FLOWS,
    IDS,
    UNITS,
    find,
    mentions,
    name_and_units,
    names_quantity,
    neutral_columns,
    time_columns,
    value_columns,
)
from pipeline.sources.ids import IdIndex, id_key, without_zeros
from pipeline.sources.names import plain
from pipeline.sources.numbers import LIKE_A_NUMBER, MISSING, NumberReader
from pipeline.sources.rows import Rows, RowTable
from pipeline.sources.stamps import Stamps

# A shorter number in a file's name, such as the 01 of q_2020_01.csv, need not be an id that has gained a zero.
LEAST_DIGITS_IN_NAME = 5


@dataclass
class StationPart:
    """One station's rows of one file."""

    path: Path
    stamps: Stamps
    units: str | None
    present: list[int]  # the station's index, alone
    spellings: list[str]  # and what the file calls it
    values: np.ndarray

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows, None]


@dataclass(frozen=True)
class _ValueColumn:
    index: int
    units: str
    is_daily: bool
    is_named: bool  # whether its heading tells the quantity


class LongReader:
    def __init__(self, ids: IdIndex, name: str, source: Source, key: str, only_file: bool) -> None:
        self._ids = ids
        self._unpunctuated = {_unpunctuated(station): station for station in ids.ids}
        self._name = name
        self._source = source
        self._key = key
        self._only_file = only_file
        self.others: set[str] = set()  # stations that the files hold, and nobody asked for

    def parts(self, table: RowTable) -> list[StationPart]:
        if not table.has_header and min(time_columns(table.columns).values()) == 1 and "id" not in table.columns:
            table.columns[0] = "id"  # what else would stand before the time
        station = ""
        if self._id_column(table) is None:
            station = self.station_of_file(table.path, contents.station_in_notes(table))
            if self._ids.find(station) is None and self._candidates(table):
                self.others.add(station)
                return []
        if not usgs.is_coded(table.columns) and not usgs.has_coded_rows(table, self._source.where):
            is_named = any(names_quantity(table.columns[at], self._name) for at in self._candidates(table))
            contents.choose_rows(table, self._name, self._source, self._key, is_named)
        else:
            contents.choose_stated_rows(table, self._source, self._key)
        return self._read(table, station)

    def _read(self, table: RowTable, station: str) -> list[StationPart]:
        stamps = StampReader(table.path, self._source, self._key)
        numbers = NumberReader(table, self._source.decimal, self._key, self._name in FLOWS)
        kinds: dict[tuple[str, str, bool], int] = {}  # numbers for each station, units, and whether daily
        kind_pieces = []
        value_pieces = []
        has_coded_rows = usgs.has_coded_rows(table, self._source.where)
        for rows in table.chunks():
            if not station and (id_column := self._id_column(table)) is not None:
                rows = rows.only(self._is_wanted(table.path, rows, id_column))
            is_daily = np.zeros(len(rows.lines), bool)
            if has_coded_rows:
                is_held, is_daily = usgs.coded_rows(table.columns, rows, self._name)
                rows = rows.only(is_held)
                is_daily = is_daily[is_held]
            column = self._value_column(table, has_coded_rows) if len(rows.lines) else None
            if column is None:
                continue
            stamps.read(rows.lines, stamp_text(table.columns, rows, self._source))
            values = contents.without_noted_gaps(table, numbers.read(rows, [column.index])[:, 0])
            value_pieces.append(usgs.qualified(values, table.columns, rows, column.index, self._name in FLOWS))
            stations = _cells(rows, self._id_column(table), station)
            units = _cells(rows, find(table.columns, UNITS), column.units)
            if self._name in FLOWS and not column.is_named:
                for own in set(units):
                    heading = "" if self._source.variable else table.columns[column.index]
                    contents.refuse_water_level(table.path, heading, table.notes, own, self._source.units, self._key)
            own_kinds = zip(stations, units, (is_daily | column.is_daily).tolist(), strict=True)
            kind_pieces.append(np.array([kinds.setdefault(kind, len(kinds)) for kind in own_kinds], np.int32))
        if not kinds:
            return []
        numbers.finish([self._source.units, *(units for _, units, _ in kinds)])
        return self._by_kind(table.path, list(kinds), np.concatenate(kind_pieces), stamps.finish(), value_pieces)

    def _by_kind(
        self, path: Path, kinds: list[tuple[str, str, bool]], kind: np.ndarray, whole: Stamps, pieces: list[np.ndarray]
    ) -> list[StationPart]:
        values = np.concatenate(pieces)
        any_units = max(units for _, units, _ in kinds)
        parts = []
        for number, (station, units, is_daily) in enumerate(kinds):
            mine = kind == number
            offset_s = None if whole.offset_s is None else whole.offset_s[mine]
            stamps = Stamps(whole.wall_s[mine], offset_s, DAY_S if is_daily else None)
            if not units and np.isnan(values[mine]).all():  # a row without a value may well lack its units too
                units = any_units
            index = self._ids.find(station)
            assert index is not None
            parts.append(StationPart(path, stamps, units or None, [index], [station], values[mine]))
        return parts

    def _id_column(self, table: RowTable) -> int | None:
        return table.column("id") if "id" in self._source.columns else find(table.columns, IDS)

    def _is_wanted(self, path: Path, rows: Rows, id_column: int) -> np.ndarray:
        """Rows with a blank or misspelt id would leave a gap that nobody sees the cause of, so they are refused."""
        stations = rows.fields[:, id_column].tolist()
        others = {station for station in set(stations) if self._ids.find(station) is None}
        for other in sorted(others):
            meant = self._unpunctuated.get(_unpunctuated(other))
            if meant or not other:
                where = f"{path}, line {rows.lines[stations.index(other)]}"
                if not other:
                    raise InputError(f"{where}: the id is empty; every row needs one")
                raise InputError(
                    f"{where}: the id {id_key(other)} is nearly {meant}; "
                    f"correct it, or state the files' name in {self._key}.ids"
                )
        self.others.update(map(id_key, others))
        return np.array([station not in others for station in stations])

    def station_of_file(self, path: Path, in_notes: str | None) -> str:
        """The id of a file of one station. If it is none of the wanted ones, what the file is called."""
        if in_notes and (self._ids.find(in_notes) is not None or "_q_day" in path.name.lower()):  # as GRDC's are named
            return id_key(in_notes)
        found = [station for station in map(id_key, self._ids.ids) if _is_in_name(station, path.name.lower())]
        found = [one for one in found if not any(one in other and one != other for other in found)]
        if len(found) > 1:
            raise InputError(f"{path}: has no column of ids, and its name fits both {found[0]} and {found[1]}")
        if found:
            return found[0]
        if self._only_file and len(self._ids.ids) == 1:
            return self._ids.ids[0]
        return id_key(in_notes) if in_notes else path.name

    def _spare(self, table: RowTable) -> list[int]:
        taken = {*time_columns(table.columns, self._source.columns).values(), self._id_column(table)}
        return [column for column in range(len(table.columns)) if column not in taken]

    def _candidates(self, table: RowTable) -> list[int]:
        """The columns that may hold the values. One of an unknown name is none: it may hold water levels."""
        found = value_columns(table.columns, self._name, self._source.variable)
        if self._source.variable or usgs.is_coded(table.columns):
            return found
        if not table.has_header:
            return [column for column in self._spare(table) if _holds_numbers(table, column)]
        if found and not any(_holds_numbers(table, column) for column in found):
            # Bavaria's header names the quantity above the column of flags.
            found = neutral_columns(table.columns) or found
        if not found and self._name in FLOWS:  # such as discharge_vol (m3/s)
            for column in self._spare(table):
                name, units = name_and_units(table.columns[column])
                is_of_its_station = self._id_column(table) is not None or mentions(name, self._name)
                if is_of_its_station and contents.is_flow_units(table.units_below.get(column, units)):
                    found.append(column)
        return found

    def _value_column(self, table: RowTable, has_coded_rows: bool) -> _ValueColumn | None:
        """None for a USGS site that does not measure the quantity."""
        found = self._candidates(table)
        coded = usgs.coded_columns(table.columns, self._name)
        if usgs.is_coded(table.columns) and not found:
            if not coded:
                return None
            found = list(coded)  # `variable` names one site's sensor, and another site has other names
        if len(found) != 1:
            listed = ", ".join(table.columns[column] for column in (found or self._spare(table))[:20]) or "no values"
            raise InputError(
                f"{table.path}: has {listed}; state which is {self._name} as {self._key}.variable, if any is"
                + ("" if found or self._id_column(table) is not None else self._advice_on_ids())
            )
        (column,) = found
        if column in coded or has_coded_rows:
            return _ValueColumn(column, usgs.PARAMETERS[self._name].units, coded.get(column, False), is_named=True)
        is_named = names_quantity(table.columns[column], self._name)
        units = contents.column_units(table, column, self._name, is_named)
        return _ValueColumn(column, units or "", is_daily=False, is_named=is_named)

    def _advice_on_ids(self) -> str:
        return f". It has no column for {', '.join(self._ids.ids[:3])}, unless {self._key}.ids gives other names"


def _holds_numbers(table: RowTable, column: int) -> bool:
    """As far as the first rows tell. A column that is empty there may yet hold some, if it has a true heading."""
    cells = {cell.lower() for cell in table.sample[:, column].tolist()}
    return any(map(LIKE_A_NUMBER.fullmatch, cells)) or (table.has_header and not table.has_remarks and cells <= MISSING)


def _is_in_name(station: str, name: str) -> bool:
    number = without_zeros(station)
    if number not in name:
        return False
    pattern = f"0*{number}" if number.isdecimal() and len(number) >= LEAST_DIGITS_IN_NAME else re.escape(station)
    return bool(re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", name))


def _unpunctuated(station: str) -> str:
    return plain(unicodedata.normalize("NFKC", id_key(station)))


def _cells(rows: Rows, column: int | None, default: str) -> list[str]:
    if column is None:
        return [default] * len(rows.lines)
    return [text or default for text in rows.fields[:, column].tolist()]
