"""Tables with one column of values: long ones that name the station in each row, and files of one station."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.sources import usgs
from pipeline.sources.headings import IDS, find, id_key, name_and_units, stamp_text, time_columns, value_columns
from pipeline.sources.names import plain
from pipeline.sources.stamps import StampReader, Stamps
from pipeline.sources.text import NumberReader, Rows, RowTable


@dataclass
class StationPart:
    """One station's rows of one file."""

    path: Path
    stamps: Stamps
    units: str | None
    present: list[int]  # the station's index, alone
    values: np.ndarray

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows, None]


class LongReader:
    def __init__(self, ids: list[str], name: str, source: Source, key: str, only_file: bool) -> None:
        self._index = {id_key(station): index for index, station in enumerate(ids)}
        self._loosely = {_loose(id_key(station)): station for station in ids}
        self._name, self._source, self._key, self._only_file = name, source, key, only_file
        self.others: set[str] = set()  # stations that the files hold, and nobody asked for

    def parts(self, table: RowTable) -> list[StationPart]:
        grdc = re.search(r"GRDC-No\.:[\s,;\"]*(\w+)", table.preamble, re.IGNORECASE)
        station = None
        if find(table.columns, IDS) is None:
            station = id_key(grdc[1]) if grdc else self._station_in_name(table.path)
            if station not in self._index:
                self.others.add(station)
                return []
        stamps = StampReader(table.path, self._source.dayfirst, self._key)
        numbers = NumberReader(table, self._source.decimal, self._key)
        kinds: dict[tuple[str, str, bool], int] = {}  # station, units, and whether daily
        kind_pieces, value_pieces = [], []
        for rows in table.chunks():
            columns = table.columns
            stations = np.array([id_key(text) for text in _cells(columns, rows, IDS, station or "")])
            held, daily = usgs.coded_rows(columns, rows, self._name)
            for other in set(stations.tolist()) - self._index.keys() - self.others:
                self._pass_over(other, f"{table.path}, line {rows.lines[np.argmax(stations == other)]}")
            kept = held & np.isin(stations, list(self._index))
            if not kept.any() or (found := self._value_column(table)) is None:
                continue
            column, units, all_daily = found
            rows = Rows(rows.lines[kept], rows.fields[kept])
            stamps.read(rows.lines, stamp_text(columns, rows))
            value_pieces.append(
                np.where(usgs.flagged(columns, rows, column), np.nan, numbers.read(rows, [column])[:, 0])
            )
            own_units = _cells(columns, rows, ("unit_of_measure", "units", "unit"), "m3/s" if grdc else units)
            own = zip(stations[kept].tolist(), own_units, (daily[kept] | all_daily).tolist(), strict=True)
            kind_pieces.append(np.array([kinds.setdefault(kind, len(kinds)) for kind in own], np.int32))
        if not kinds:
            return []
        numbers.finish()
        whole, values, kind = stamps.finish(), np.concatenate(value_pieces), np.concatenate(kind_pieces)
        parts, any_units = [], max(units for _, units, _ in kinds)
        for (station, units, is_daily), number in kinds.items():
            mine = kind == number
            offset_s = None if whole.offset_s is None else whole.offset_s[mine]
            own_stamps = Stamps(whole.wall_s[mine], offset_s, DAY_S if is_daily else None)
            # A row without a value may well lack its units too.
            units = units or (any_units if np.isnan(values[mine]).all() else "")
            parts.append(StationPart(table.path, own_stamps, units or None, [self._index[station]], values[mine]))
        return parts

    def _pass_over(self, station: str, where: str) -> None:
        """Rows with a blank or misspelt id would leave a gap that nobody sees the cause of."""
        if not station:
            raise InputError(f"{where}: the id is empty; every row needs one")
        if meant := self._loosely.get(_loose(station)):
            raise InputError(
                f"{where}: the id {station} is nearly {meant}; correct it, or state the files' name in {self._key}.ids"
            )
        self.others.add(station)

    def _station_in_name(self, path: Path) -> str:
        name = path.name.lower()
        found = [one for one in self._index if re.search(rf"(?<![^\W_]){re.escape(one)}(?![^\W_])", name)]
        found = [one for one in found if not any(one in other and one != other for other in found)]
        if len(found) > 1:
            raise InputError(f"{path}: has no column of ids, and its name fits both {found[0]} and {found[1]}")
        if not found and self._only_file and len(self._index) == 1:
            return next(iter(self._index))
        return found[0] if found else path.name

    def _value_column(self, table: RowTable) -> tuple[int, str, bool] | None:
        """Its index, its units, and whether it is daily. None for a USGS site that does not measure the quantity."""
        columns, stated = table.columns, self._source.variable
        found, coded = value_columns(columns, self._name, stated), usgs.coded_columns(columns, self._name)
        if usgs.is_coded(columns) and not found:
            if not coded:
                return None
            found = list(coded)  # `variable` names one site's sensor, and another site has other names
        spare = sorted(set(range(len(columns))) - {*time_columns(columns), find(columns, IDS)})
        if not found and not stated and len(spare) == 1 and find(columns, IDS) is not None:
            found = spare
        if len(found) != 1:
            listed = ", ".join(columns[index] for index in found or spare)
            raise InputError(f"{table.path}: has {listed}; state which is {self._name} as {self._key}.variable")
        by_code = found[0] in coded or "parameter_code" in columns
        units = usgs.PARAMETERS[self._name].units if by_code else name_and_units(columns[found[0]])[1]
        return found[0], units or "", coded.get(found[0], False)


def _loose(station: str) -> str:
    """Without punctuation, or the zero that spreadsheets drop from a USGS number."""
    return re.sub(r"^0(?=\d{7})", "", plain(unicodedata.normalize("NFKC", station)))


def _cells(columns: list[str], rows: Rows, names: tuple[str, ...], default: str) -> list[str]:
    column = find(columns, names)
    return (
        [default] * len(rows.lines) if column is None else [text or default for text in rows.fields[:, column].tolist()]
    )
