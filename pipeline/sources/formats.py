"""Opening a table by its format. Parquet and USGS's JSON become the same rows of text as a delimited file."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.errors import InputError, reading
from pipeline.sources.headings import time_columns
from pipeline.sources.text import CHUNK_FIELDS, NumberReader, Rows, RowTable, TextTable, as_rows, text_lines

if TYPE_CHECKING:
    import pyarrow as pa

NUMBERS_PER_CHUNK = 500_000


def open_rows(path: Path, header_score: Callable[[list[str]], int], wanted: str, sites: bool = False) -> RowTable:
    """`sites` picks the sites, and not the observations, from a JSON file."""
    table: RowTable
    if path.suffix.lower() in (".parquet", ".pq"):
        table = ParquetTable(path)
    elif path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{path}: is a spreadsheet; save it as CSV")
    elif re.match(r"\s*\[?\s*\{", "".join(itertools.islice(text_lines(path), 3))):  # often saved as .txt
        table = JsonTable(path, sites)
    else:
        return TextTable(path, header_score, wanted)
    if not header_score(table.columns):
        raise InputError(f"{path}: does not have {wanted}")
    return table


class ParquetTable(RowTable):
    def __init__(self, path: Path) -> None:
        import pyarrow as pa  # slow to import, and seldom needed
        import pyarrow.parquet as pq

        self.path = path
        with reading(path, "Parquet", pa.ArrowException):
            fields = [field for field in pq.read_schema(path) if "binary" not in str(field.type)]
        fields.sort(key=lambda field: not pa.types.is_temporal(field.type))  # an unnamed time column comes first
        self._names = [field.name for field in fields]
        self._is_number = [pa.types.is_floating(field.type) or pa.types.is_integer(field.type) for field in fields]
        self.columns = [name.strip().lower() for name in self._names]

    def chunks(self) -> Iterator[Rows]:
        for lines, batch in self._batches(CHUNK_FIELDS):
            yield as_rows(lines, np.array([_as_text(batch[name]) for name in self._names], object).T)

    def chunks_with_numbers(self, columns: list[int], reader: NumberReader) -> Iterator[tuple[Rows, np.ndarray]]:
        """Columns that are stored as numbers need no parsing, which would take a minute for a large sample."""
        if not all(self._is_number[column] for column in columns):
            yield from super().chunks_with_numbers(columns, reader)
            return
        stamps = time_columns(self.columns) or [0]
        for lines, batch in self._batches(NUMBERS_PER_CHUNK):
            fields = np.zeros((len(lines), len(self._names)), np.dtypes.StringDType())
            for column in set(range(len(self._names))) - set(columns):
                if column in stamps or not self._is_number[column]:  # other stations' numbers are not needed
                    fields[:, column] = np.strings.strip(np.array(_as_text(batch[self._names[column]]), fields.dtype))
            values = np.column_stack([_as_numbers(batch[self._names[column]]) for column in columns])
            yield Rows(np.array(lines), fields), values

    def _batches(self, fields: int) -> Iterator[tuple[range, "pa.RecordBatch"]]:
        """With the numbers of their rows."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        done = 0
        with reading(self.path, "Parquet", pa.ArrowException), pq.ParquetFile(self.path) as file:
            for batch in file.iter_batches(fields // len(self._names) + 1, columns=self._names):
                yield range(done + 1, done + len(batch) + 1), batch
                done += len(batch)


def _as_text(column: "pa.Array") -> list[str]:
    import pyarrow as pa

    if pa.types.is_nested(column.type):
        return [str(value or "") for value in column.to_pylist()]
    return column.cast("string").fill_null("").to_pylist()


def _as_numbers(column: "pa.Array") -> np.ndarray:
    """By way of text, a 1.1 in single precision becomes the same 1.1 as in a CSV file, and not 1.10000002."""
    return column.cast("string").cast("float64").to_numpy(zero_copy_only=False)


class JsonTable(RowTable):
    """A response of USGS's Water Data OGC API or of its legacy water services, or a list or an object of them."""

    def __init__(self, path: Path, sites: bool) -> None:
        self.path = path
        with reading(path, "USGS JSON", ValueError, LookupError, TypeError, AttributeError):
            records = _records(json.loads("".join(text_lines(path))))
            if sites:
                self._records = [
                    one for one in records if "monitoring_location_number" in one and "parameter_code" not in one
                ]
            else:
                self._records = [one for one in records if {"time", "value", "statistic_id"} <= one.keys()]
        self._names = list(dict.fromkeys(name for record in self._records for name in record))
        self.columns = [name.lower() for name in self._names]

    def chunks(self) -> Iterator[Rows]:
        size = CHUNK_FIELDS // len(self.columns) + 1
        for first in range(0, len(self._records), size):
            records = self._records[first : first + size]
            fields = [["" if one.get(name) is None else str(one[name]) for name in self._names] for one in records]
            yield as_rows(range(first + 1, first + len(records) + 1), fields)


def _records(node: Any) -> Iterator[dict[str, Any]]:
    """Flat records under the OGC API's names."""
    if isinstance(node, list):
        for member in node:
            yield from _records(member)
    elif not isinstance(node, dict):
        return
    elif node.get("type") == "Feature":
        point = (node.get("geometry") or {}).get("coordinates", ())
        yield node["properties"] | dict(zip(("lon", "lat"), point, strict=False))
    elif "timeSeries" in node:
        for series in node["timeSeries"]:
            variable = series["variable"]
            common = {
                "monitoring_location_id": series["sourceInfo"]["siteCode"][0]["value"],
                "parameter_code": variable["variableCode"][0]["value"],
                "statistic_id": variable["options"]["option"][0].get("optionCode"),
                "unit_of_measure": variable.get("unit", {}).get("unitCode"),
            }
            for point in (point for method in series["values"] for point in method["value"]):
                yield common | {"time": point["dateTime"], "value": point["value"], "qualifier": point["qualifiers"]}
    else:
        yield from _records(list(node.values()))
