"""The state of each input of a live forecast, for its bulletin and its exit status."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

CLEAN, DEGRADED = "clean", "degraded"


@dataclass(frozen=True)
class Feed:
    name: str  # such as "rain", "discharge at 05465000" or "weather forecast"
    latest_step: int | None  # of the newest value that was used; None if there was none
    trouble: str = ""  # what was wrong and what stood in for it; empty if nothing


@dataclass(frozen=True)
class Issued:
    folder: Path
    status: str  # CLEAN or DEGRADED


def status_of(feeds: Iterable[Feed]) -> str:
    return DEGRADED if any(feed.trouble for feed in feeds) else CLEAN
