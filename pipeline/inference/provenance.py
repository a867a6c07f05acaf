"""What a live forecast's files say about the run and the inputs that made it."""

import hashlib
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from pipeline.conf.settings import ForecastSettings
from pipeline.inference.runs import TrainedRun
from pipeline.inference.weather_ahead import WeatherAhead
from pipeline.sources.ids import listed

DIGITS = 16  # of a SHA-256


def provenance_of(
    settings: ForecastSettings,
    arguments: Sequence[str],
    runs: Sequence[TrainedRun],
    series: dict[str, np.ndarray],
    ahead: WeatherAhead,
) -> dict[str, str]:
    """`series` are the basin's, as the model got them. Their files grow every day, so the digests are of the values."""
    sources = {"discharge": settings.basin.discharge, **settings.basin.channels}
    described = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "arguments": shlex.join(arguments),
        "run": settings.run_name,
        "checkpoints": "; ".join(f"{run.path.absolute()} ({_of_file(run.path)})" for run in runs),
    }
    for name, values in series.items():
        if source := sources.get(name):
            described[f"input_{name}"] = f"{source.file} ({_of_values([values])})"
    origin = [ahead.description, listed([str(path) for path in ahead.files])]
    described["weather_ahead"] = f"{'; '.join(filter(None, origin))} ({_of_values(list(ahead.members.values()))})"
    return described | ({"scenario": settings.scenario} if settings.scenario else {})


def _of_file(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256 {hashlib.file_digest(file, 'sha256').hexdigest()[:DIGITS]}"


def _of_values(arrays: Sequence[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(np.nan_to_num(values, nan=np.inf).astype("<f4").tobytes())  # NaN has many bit patterns
    return f"values {digest.hexdigest()[:DIGITS]}"
