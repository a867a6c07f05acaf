"""Where a live forecast goes, and keeping the one that it replaces."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpc.lock import FolderLock
from pipeline.conf.clock import label
from pipeline.conf.settings import ForecastSettings

FORECASTS, SCENARIOS, REPLACED = "forecasts", "scenarios", "replaced"


def folder_of(settings: ForecastSettings, issue_step: int) -> Path:
    stamp = label(issue_step * settings.basin.step_s).replace(" ", "T").replace(":", "")
    parent = Path(SCENARIOS, settings.scenario) if settings.scenario else Path(FORECASTS)
    return settings.run_folder / parent / "-".join(filter(None, [stamp, settings.evaluate.subfolder]))


@contextmanager
def keeping_earlier(folder: Path, run_folder: Path) -> Iterator[Path | None]:
    """Write to `folder` inside this block. Yields where the forecast that it held has been kept, if it held one.

    The copy is whole before anything is replaced, so a kill at any moment loses nothing.
    """
    versions = run_folder / REPLACED / folder.relative_to(run_folder)
    try:
        with FolderLock(folder):
            for abandoned in [*folder.glob(".*.partial"), *versions.glob(".*.partial")]:  # by a killed forecast
                shutil.rmtree(abandoned, ignore_errors=True)
            kept = _keep(folder, versions)
            try:
                yield kept
            except Exception:
                if kept and all(_is_same(path, folder / path.name) for path in kept.iterdir()):
                    shutil.rmtree(kept)  # nothing was replaced
                raise
    finally:
        with suppress(OSError):  # it is not empty
            folder.rmdir()


def _keep(folder: Path, versions: Path) -> Path | None:
    files = [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
    if not files:
        return None
    partial = versions / f".{os.getpid()}.partial"
    partial.mkdir(parents=True)
    for path in files:
        try:  # files are replaced and never changed, so a link is as good as a copy
            (partial / path.name).hardlink_to(path)
        except OSError:
            shutil.copy2(path, partial)
    numbers = [int(path.name) for path in versions.iterdir() if path.name.isdecimal()]
    return partial.rename(versions / str(max(numbers, default=0) + 1))


def _is_same(kept: Path, current: Path) -> bool:
    return current.is_file() and kept.read_bytes() == current.read_bytes()
