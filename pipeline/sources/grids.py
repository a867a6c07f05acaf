"""All files of a gridded source, whatever their format."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.conf.clock import label
from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.sources.axes import Axes
from pipeline.sources.bands import open_geotiff, open_grib
from pipeline.sources.cubes import open_cube
from pipeline.sources.names import time_in
from pipeline.sources.paths import is_table, matching_files
from pipeline.sources.series import Series
from pipeline.sources.stamps import Stamps

# Of more files than this that differ in name by their time alone, only the first and last are opened at the start.
OPENED_AT_START = 24
_GRIB_NAME = re.compile(r"\.(gri?b[12]?|gb2|\d\dh)(\.gz)?$", re.IGNORECASE)


class GridFile(Protocol):
    """An open file."""

    @property
    def axes(self) -> Axes: ...
    @property
    def stamps(self) -> Stamps: ...
    @property
    def units(self) -> str | None: ...

    def read(self, rows: np.ndarray, y: slice, x: slice) -> np.ndarray:
        """Raw values (rows, y, x) for ascending row numbers."""


@dataclass
class GridPart:
    """One file. It is opened for each read, so that a record may have any number of them."""

    grid: "Grid"
    path: Path
    stamps: Stamps
    units: str | None

    def read(self, rows: np.ndarray) -> np.ndarray:
        row, col = np.divmod(self.grid.cells, len(self.grid.axes.x))
        top, left = int(row.min()), int(col.min())
        with self.grid.open(self.path) as file:
            self.grid.require_same_axes(self.path, file.axes)
            if (file.units, file.stamps.duration_s) != (self.units, self.stamps.duration_s) or not np.array_equal(
                file.stamps.wall_s, self.stamps.wall_s
            ):
                raise InputError(
                    f"{self.path}: holds {_described(file)}, but its name stands for {_described(self)}; "
                    "rename or remove it"
                )
            block = file.read(rows, slice(top, int(row.max()) + 1), slice(left, int(col.max()) + 1))
        return block[:, row - top, col - left]


def _described(file: GridFile | GridPart) -> str:
    stamps = file.stamps
    duration = f" over {stamps.duration_s / 3600:g} h" if stamps.duration_s else ""
    more = f" and {len(stamps.wall_s) - 1} more times" if len(stamps.wall_s) > 1 else ""
    return f"{file.units or 'values'}{duration} at {label(stamps.wall_s[0])}{more}"


class Grid:
    def __init__(self, name: str, source: Forcing, key: str) -> None:
        self._name, self._source, self._key = name, source, key
        self.cells = np.empty(0, int)
        files = matching_files(source.file)
        grids = [path for path in files if not is_table(path)]
        if not grids:
            raise InputError(
                f"{source.file}: a table needs {key}.zones (a raster of its column ids, or gauges) or {key}.stations"
            )
        self._first = grids[0]
        with self.open(self._first) as file:
            self.axes = file.axes
        alike: dict[object, list[tuple[int, Path]]] = defaultdict(list)
        for path in grids:
            time = time_in(path.name)
            alike[(time.rest, time.span_s, time.is_utc) if time else path].append((time.wall_s if time else 0, path))
        self._parts = [part for named in alike.values() for part in self._listed(sorted(named))]

    def series(self, cells: np.ndarray, step_s: int) -> Series:
        """Archives keep 6- and 24-hour totals beside hourly ones: the commonest duration that fits the step is read."""
        self.cells = cells
        counts: Counter[int | None] = Counter()
        for part in self._parts:
            counts[part.stamps.duration_s] += len(part.stamps.wall_s)
        chosen = min(filter(None, counts), key=lambda each: (step_s % each > 0, -counts[each], each), default=None)
        parts = [part for part in self._parts if part.stamps.duration_s in (chosen, None)]
        return Series(parts, len(cells), self._name, self._source, step_s, self._key)

    def open(self, path: Path) -> AbstractContextManager[GridFile]:
        opener: Callable[[Path, str, Forcing, str], AbstractContextManager[GridFile]] = open_cube
        if path.suffix.lower() in (".tif", ".tiff"):
            opener = open_geotiff
        elif _GRIB_NAME.search(path.name):
            opener = open_grib
        elif path.suffix.lower() in (".gz", ".z", ".bz2", ".zip", ".tar"):
            raise InputError(f"{path}: is packed; unpack it first")
        return opener(path, self._name, self._source, self._key)

    def require_same_axes(self, path: Path, axes: Axes) -> None:
        if not axes.matches(self.axes):
            raise InputError(f"{path}: its grid differs from that of {self._first}")

    def _listed(self, named: list[tuple[int, Path]]) -> Iterator[GridPart]:
        """Files of one step each are timed by their names, and held to that when they are read."""
        if len(named) > OPENED_AT_START:
            ends = [(time, self._opened(path)) for time, path in (named[0], named[-1])]
            kinds = {(*(part.stamps.wall_s - time), part.stamps.duration_s, part.units) for time, part in ends}
            start, first = ends[0]
            if len(kinds) == 1 and len(first.stamps.wall_s) == 1:
                for time, path in named:
                    stamps = dataclasses.replace(first.stamps, wall_s=first.stamps.wall_s + (time - start))
                    yield GridPart(self, path, stamps, first.units)
                return
        yield from (self._opened(path) for _, path in named)

    def _opened(self, path: Path) -> GridPart:
        with self.open(path) as file:
            self.require_same_axes(path, file.axes)
            return GridPart(self, path, file.stamps, file.units)
