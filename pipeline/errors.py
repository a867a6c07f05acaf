"""The one error that a user sees without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """Bad input. The message names the file or key, the cause and, where there is one, the fix."""


@contextmanager
def reading(path: Path, kind: str, *failures: type[Exception]) -> Iterator[None]:
    """Report a library's failure to read `path` as an `InputError`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    unreadable: tuple[type[Exception], ...] = (OSError, EOFError, *failures)
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except unreadable as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"{path}: cannot be read as {kind}; it may be truncated or damaged ({cause})") from error
