"""Writing files so that a crash never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

_PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to; it replaces `path` once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Clear what killed writers left. Call it with the folder's lock held."""
    for path in folder.glob(f".*{_PARTIAL}"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        with atomic(path) as partial:
            partial.write_bytes(text.encode())


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table whose text a spreadsheet cannot take for a formula."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    write_text(path, table.map(as_text).to_csv(index=False, float_format="%.7g", lineterminator="\n"))
