"""Delimited text as people save it: any usual separator, a title above the header, blank rows, decimal commas."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.errors import InputError, reading

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "ice", "eqp"])
HEADER_WITHIN_LINES = 200
CHUNK_FIELDS = 100_000


@dataclass(frozen=True)
class Rows:
    lines: np.ndarray  # (rows,) line numbers, for messages
    fields: np.ndarray  # (rows, columns) text


class TextTable:
    """A table whose header is the line that `header_score` rates highest. Column names are in lower case."""

    def __init__(self, path: Path, header_score: Callable[[list[str]], int], wanted: str) -> None:
        self.path, best = path, 0
        lines = list(itertools.islice(self._lines(), HEADER_WITHIN_LINES))
        with reading(path, "a table", csv.Error):
            for separator, (number, line) in itertools.product(",;\t| ", enumerate(lines, 1)):
                names = [
                    name.strip().lower()
                    for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                ]
                if len(names) > 1 and not line.startswith("#") and (score := header_score(names)) > best:
                    best, self.separator, self._header_line, self.columns = score, separator, number, names
        if not best:
            raise InputError(f"{path}: found no header row with {wanted}")

    def column(self, name: str) -> int | None:
        if self.columns.count(name.lower()) > 1:
            raise InputError(f"{self.path}: has two columns named {name}")
        return self.columns.index(name.lower()) if name.lower() in self.columns else None

    def chunks(self) -> Iterator[Rows]:
        rows = self._rows()
        while chunk := list(itertools.islice(rows, CHUNK_FIELDS // len(self.columns) + 1)):
            lines, fields = zip(*chunk, strict=True)
            yield Rows(np.array(lines), np.strings.strip(np.array(fields, np.dtypes.StringDType())))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width, last_line = len(self.columns), ""

        def remembered() -> Iterator[str]:
            nonlocal last_line
            for last_line in itertools.islice(self._lines(), self._header_line, None):
                yield "\n" if last_line.startswith("#") else last_line

        reader = csv.reader(remembered(), delimiter=self.separator, skipinitialspace=True)
        with reading(self.path, "a table", csv.Error):
            for row in reader:
                line = self._header_line + reader.line_num
                if not any(field.strip() for field in row):
                    continue
                if len(row) < width and not last_line.endswith(("\n", "\r")):
                    raise InputError(f"{self.path}, line {line}: ends in the middle of a row; the file is truncated")
                # Between spaces, an empty cell leaves no trace of which column it was in.
                lost_cell = self.separator == " " and sum(map(bool, row)) < sum(map(bool, self.columns))
                if lost_cell or any(field.strip() for field in row[width:]):
                    raise InputError(f"{self.path}, line {line}: has {len(row)} fields, but the header has {width}")
                yield line, row[:width] + [""] * (width - len(row))

    def _lines(self) -> Iterator[str]:
        opener: Callable = gzip.open if self.path.suffix == ".gz" else open
        with (
            reading(self.path, "a table", zlib.error),
            opener(self.path, "rt", encoding="utf-8-sig", newline="") as file,
        ):
            yield from file


class NumberReader:
    """Reads one file's numbers. The decimal mark is settled by the whole file, so call `finish` at its end."""

    def __init__(self, table: TextTable, decimal: str | None, key: str) -> None:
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
