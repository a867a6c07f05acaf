"""Finding a source's files, and telling whether they have changed."""

import glob
import hashlib
import json
import re
from pathlib import Path

from pydantic import BaseModel

from pipeline.errors import InputError, reading

# Past this, hashing would cost as much as the work it saves, so size and modification time stand in.
HASHED_BYTES = 2**30


def matching_files(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern]
    root = next(parent for parent in pattern.parents if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
    files = [root / name for name in sorted(names) if (root / name).is_file()]
    if not files:
        raise InputError(f"{pattern}: no such file")
    return files


def named_files(section: BaseModel) -> dict[str, list[Path]]:
    return {key: matching_files(value) for key, value in section if isinstance(value, Path)}


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(section: BaseModel) -> str:
    """A digest of a section's settings and of the files it names, wherever those lie."""
    return digest(dict(section) | {key: _content(files) for key, files in named_files(section).items()})


def _content(files: list[Path]) -> list[object]:
    # A raster's CRS, position or nodata value may live beside it.
    sidecar = re.compile(r"\.(prj|tfw|hdr|aux\.xml)$", re.IGNORECASE)
    files += sorted(p for p in files[0].parent.glob(f"{glob.escape(files[0].stem)}.*") if sidecar.search(p.name))
    if sum(path.stat().st_size for path in files) > HASHED_BYTES:
        return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    hashes: list[object] = []
    for path in files:
        with reading(path, "a file"), path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes
