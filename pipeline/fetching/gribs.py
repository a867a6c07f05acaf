"""GRIB messages that have just been downloaded."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DECODER = threading.Lock()  # GDAL does not promise that its GRIB library is thread-safe


def is_whole_grib(content: bytes) -> bool:
    return b"7777" in content[-16:]


@contextmanager
def grib_file(content: bytes) -> Iterator[Path]:
    """A temporary file, which one thread at a time gets."""
    with _DECODER, tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        yield Path(file.name)
