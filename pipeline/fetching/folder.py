"""The folder of raw files, and its ledger of which were fetched, and for what request."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np

from pipeline.files import atomic, remove_partials
from pipeline.sources.simulated import checksum

LEDGER = "FETCHED.txt"


class Folder:
    def __init__(self, root: Path) -> None:
        self.root, self.cache = root, root / ".cache"
        lines = (root / LEDGER).read_text(errors="replace").splitlines() if (root / LEDGER).is_file() else []
        rows = (line.split("  ", 2) for line in lines)
        self._entries = {(row[0], row[1], row[2]) for row in rows if len(row) == 3}  # checksum, request, name

    def tidy(self) -> None:
        """Before writing, with the folder's lock held."""
        self.cache.mkdir(exist_ok=True)
        for path in (self.root, self.cache):
            remove_partials(path)

    def matching(self, pattern: Path) -> list[Path]:
        return sorted(self.root / name for name in glob.glob(pattern.name, root_dir=self.root))

    def lists(self, path: Path) -> bool:
        return any(name == path.name for _, _, name in self._entries)

    def owns(self, path: Path) -> bool:
        return bool(self._requests(path))

    def has(self, path: Path, request: str) -> bool:
        return request in self._requests(path)

    def spans(self, path: Path, first: date, last: date) -> bool:
        return any(start <= first and last <= end for start, end, _ in self.dated_requests(path))

    def dated_requests(self, path: Path) -> list[tuple[date, date, str]]:
        """For a file whose requests are written first/last/rest, those three parts."""
        parts = sorted(request.split("/") for request in self._requests(path))
        return [(date.fromisoformat(first), date.fromisoformat(last), rest) for first, last, rest in parts]

    @contextmanager
    def writing(self, path: Path, request: str) -> Iterator[Path]:
        """The entry comes before the file, so that a kill between them leaves no file without one."""
        with atomic(path) as partial:
            yield partial
            entry = (checksum(partial), request, path.name)
            if entry not in self._entries:
                with (self.root / LEDGER).open("a") as ledger:
                    ledger.write("  ".join(entry) + "\n")
                self._entries.add(entry)

    def piece(self, name: str, download: Callable[[], np.ndarray]) -> np.ndarray:
        """Part of a file, kept so that it is downloaded once."""
        values = self.kept_piece(name)
        if values is None:
            values = download()
            self.keep_piece(name, values)
        return values

    def piece_path(self, name: str) -> Path:
        return self.cache / f"{name}.npy"

    def kept_piece(self, name: str) -> np.ndarray | None:
        try:
            return np.load(self.piece_path(name))
        except (FileNotFoundError, EOFError, ValueError):
            return None

    def keep_piece(self, name: str, values: np.ndarray) -> None:
        with atomic(self.piece_path(name)) as partial, partial.open("wb") as file:
            np.save(file, values)

    def drop_pieces(self, prefix: str) -> None:
        for path in self.cache.glob(f"{prefix}*.npy"):
            path.unlink()

    def _requests(self, path: Path) -> set[str]:
        own = (checksum(path), path.name) if path.is_file() else None
        return {request for content, request, name in self._entries if (content, name) == own}
