"""Delimited text as people save it: any usual separator, a title above the header, blank rows, decimal commas."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.errors import InputError, reading

# What USGS writes in place of a value: ice, equipment, season, backwater, discontinued, flood damage and so on.
_USGS_CODES = ["ice", "eqp", "ssn", "bkw", "dis", "dry", "fld", "mnt", "pr", "rat", "tst", "zfl", "***"]
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", *_USGS_CODES])
HEADER_WITHIN_LINES = 200
CHUNK_FIELDS = 100_000


@dataclass(frozen=True)
class Rows:
    lines: np.ndarray  # (rows,) line numbers, for messages
    fields: np.ndarray  # (rows, columns) text


class RowTable:
    """Named columns of text, whatever the format. Column names are in lower case."""

    path: Path
    columns: list[str]
    separator = ","
    preamble = ""  # what stands above the header

    def column(self, name: str) -> int | None:
        if self.columns.count(name.lower()) > 1:
            raise InputError(f"{self.path}: has two columns named {name}")
        return self.columns.index(name.lower()) if name.lower() in self.columns else None

    def chunks(self) -> Iterator[Rows]:
        raise NotImplementedError

    def all_rows(self) -> Rows:
        """For a table that is small enough to hold as text."""
        chunks = list(self.chunks()) or [Rows(np.empty(0, int), np.empty((0, len(self.columns)), "T"))]
        return Rows(np.concatenate([rows.lines for rows in chunks]), np.concatenate([rows.fields for rows in chunks]))

    def chunks_with_numbers(self, columns: list[int], reader: "NumberReader") -> Iterator[tuple[Rows, np.ndarray]]:
        """Each chunk, and its `columns` as numbers. Of the chunk's fields, only the stamps are sure to be filled."""
        for rows in self.chunks():
            yield rows, reader.read(rows, columns)


def as_rows(lines: Sequence[int], fields: Sequence[Sequence[str]] | np.ndarray) -> Rows:
    return Rows(np.array(lines), np.strings.strip(np.array(fields, np.dtypes.StringDType())))


class TextTable(RowTable):
    """A table whose header is the line that `header_score` rates highest."""

    def __init__(self, path: Path, header_score: Callable[[list[str]], int], wanted: str) -> None:
        self.path, best = path, (False, 0)
        uncommented = (pair for pair in enumerate(text_lines(path), 1) if pair[1].strip() and pair[1][0] != "#")
        lines = list(itertools.islice(uncommented, HEADER_WITHIN_LINES))
        with reading(path, "a table", csv.Error):
            for separator, (at, (number, line)) in itertools.product(",;\t| ", enumerate(lines)):
                names = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
                if len(names) > 1 and (score := header_score(names)):
                    # The words of a title may be those of a header, but no row like them follows.
                    fits = separator != " " or all(len(row.split()) == len(line.split()) for _, row in lines[at:][:3])
                    if (fits, score) > best:
                        best, self.separator, self._header_line, self.columns = (fits, score), separator, number, names
        if not best[1]:
            raise InputError(f"{path}: found no header row with {wanted}")
        self.preamble = "".join(itertools.islice(text_lines(path), self._header_line - 1))
        self._header = self.columns

    def chunks(self) -> Iterator[Rows]:
        """A USGS file has a header for each site, so `columns` may change from one chunk to the next."""
        for header, rows in itertools.groupby(self._rows(), lambda row: row[0]):
            if header != self._header:
                self.columns = self._header = header
            while chunk := list(itertools.islice(rows, CHUNK_FIELDS // len(header) + 1)):
                _, lines, fields = zip(*chunk, strict=True)
                yield as_rows(lines, fields)

    def _rows(self) -> Iterator[tuple[list[str], int, list[str]]]:
        header, width, last_line = self._header, len(self._header), ""
        is_rdb = "agency_cd" in header

        def remembered() -> Iterator[str]:
            nonlocal last_line
            for last_line in itertools.islice(text_lines(self.path), self._header_line, None):
                yield "\n" if last_line.startswith(("#", '"#')) else last_line

        reader = csv.reader(remembered(), delimiter=self.separator, skipinitialspace=True)
        with reading(self.path, "a table", csv.Error):
            for row in reader:
                line = self._header_line + reader.line_num
                if not "".join(row).strip():
                    continue
                if row[0].lower() == header[0] and (is_rdb or _names(row) == header):
                    header, width = _names(row), len(row)
                    continue
                if is_rdb and re.fullmatch(r"\d+[sdn]", row[0].lower()):  # the columns' widths and types
                    continue
                if len(row) < width and not last_line.endswith(("\n", "\r")):
                    raise InputError(f"{self.path}, line {line}: ends in the middle of a row; the file is truncated")
                # Between spaces, an empty cell leaves no trace of which column it was in.
                lost_cell = self.separator == " " and sum(map(bool, row)) < sum(map(bool, header))
                if lost_cell or "".join(row[width:]).strip():
                    raise InputError(f"{self.path}, line {line}: has {len(row)} fields, but the header has {width}")
                yield header, line, row[:width] + [""] * (width - len(row))


def _names(header: list[str]) -> list[str]:
    return [name.strip().lower() for name in header]


def text_lines(path: Path) -> Iterator[str]:
    opener: Callable = gzip.open if path.suffix == ".gz" else open
    errors = "replace" if re.search(r"_Q_(Day|Month)\b", path.name) else "strict"  # GRDC's comments are in Latin-1
    with (
        reading(path, "a table", zlib.error),
        opener(path, "rt", encoding="utf-8-sig", errors=errors, newline="") as file,
    ):
        yield from file


class NumberReader:
    """Reads one file's numbers. The decimal mark is settled by the whole file, so call `finish` at its end."""

    def __init__(self, table: RowTable, decimal: str | None, key: str) -> None:
        self._table, self._decimal, self._key = table, decimal, key
        self._first: dict[str, str] = {}
        self._comma_is_decimal = table.separator == ";"

    def read(self, rows: Rows, columns: list[int]) -> np.ndarray:
        text = rows.fields[:, columns]
        for space in "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}":  # spreadsheets group thousands with these
            text = np.strings.replace(text, space, "")
        dot, comma = np.strings.rfind(text, "."), np.strings.rfind(text, ",")
        if not self._decimal and (both := (dot >= 0) & (comma >= 0)).any():
            self._decimal = "." if (dot > comma)[both][0] else ","
        if self._decimal:
            text = self._without_grouping(text)
        for mark in ".,":
            marked = np.strings.find(text, mark) >= 0
            if marked.any():
                self._first.setdefault(mark, self._cite(rows, columns, *np.argwhere(marked)[0]))
                if mark == ",":
                    self._comma_is_decimal |= not all(self._grouped(",").fullmatch(value) for value in text[marked])
                    text = np.strings.replace(text, ",", ".")
        text[text == ""] = "nan"
        try:
            return text.astype(np.float64)
        except ValueError:
            return np.array(
                [[self._number(v, rows, columns, r, c) for c, v in enumerate(row)] for r, row in enumerate(text)]
            )

    def finish(self) -> None:
        if self._decimal:
            if other := self._first.get("." if self._decimal == "," else ","):
                raise InputError(f"{other} does not fit the decimal mark {self._decimal!r}; state {self._key}.decimal")
        elif "," in self._first and ("." in self._first or not self._comma_is_decimal):
            raise InputError(
                f"{self._first[',']} may have a decimal or a thousands comma; state {self._key}.decimal as ',' or '.'"
            )

    @staticmethod
    def _grouped(mark: str) -> re.Pattern[str]:
        return re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^{mark}\d]\d*)?")

    def _without_grouping(self, text: np.ndarray) -> np.ndarray:
        mark = "." if self._decimal == "," else ","
        marked, grouped = np.strings.find(text, mark) >= 0, self._grouped(mark)
        text[marked] = [value.replace(mark, "") if grouped.fullmatch(value) else value for value in text[marked]]
        return text

    def _number(self, text: str, rows: Rows, columns: list[int], row: int, column: int) -> float:
        try:
            return np.nan if text.lower() in MISSING else float(text.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            grouped = rows.fields[row, columns[column]].count(",") > 1
            hint = f"; if it has thousands separators, state {self._key}.decimal" if grouped else ""
            raise InputError(f"{self._cite(rows, columns, row, column)} is not a number{hint}") from None

    def _cite(self, rows: Rows, columns: list[int], row: int, column: int) -> str:
        value, name = rows.fields[row, columns[column]], self._table.columns[columns[column]]
        return f"{self._table.path}, line {rows.lines[row]}: {value!r} in column {name}"
