"""From time stamps as written to seconds since 1970."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Source
from pipeline.errors import InputError

_OFFSET = r"^(?P<wall>.*\d:\d\d(?:\.\d+)?)\s*(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<h>\d\d):?(?P<m>\d\d)?)$"
_YEAR_LAST = r"^(?P<one>\d{1,2})(?P<mark>[./-])(?P<two>\d{1,2})[./-](?P<year>\d{4}|\d\d)(?P<rest>(?:[ T,].*)?)$"
_ISO = re.compile(r"(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?)(?:\.0+)?(Z|[+-]\d\d:?\d\d|)")
_BAD = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Stamps:
    """One file's stamps in file order."""

    wall_s: np.ndarray  # as the clock read
    offset_s: np.ndarray | None = None  # from UTC, if the stamps carry one
    duration_s: int | None = None  # of each value, if the file tells it


def of_intervals(ends: Stamps, duration_s: int | None, source: Source) -> Stamps:
    """For a file that tells where its intervals end: stamps that are right whatever `source.stamp` says."""
    if not duration_s:
        return ends
    # A day that ends at midnight belongs to the date before.
    back = 1 if duration_s >= DAY_S else duration_s * (source.stamp == "start")
    return Stamps(ends.wall_s - back, ends.offset_s, duration_s)


class StampReader:
    """Reads one file's stamps chunk by chunk. Day and month are told apart by the whole file, in `finish`."""

    def __init__(self, path: Path, dayfirst: bool | None, key: str) -> None:
        self._path, self._key = path, key
        self._readings: dict[bool, list[np.ndarray]] = {
            first: [] for first in (True, False) if dayfirst in (first, None)
        }
        self._offsets: list[np.ndarray] = []
        self._doubtful = ""

    def read(self, lines: np.ndarray, stamps: np.ndarray) -> None:
        if iso := _as_iso(stamps.tolist()):
            for reading in self._readings.values():
                reading.append(iso[0])
            self._offsets.append(iso[1])
            return
        text = pd.Series(stamps.tolist(), dtype=object)
        zone = text.str.extract(_OFFSET)
        minutes = zone.h.astype(float).fillna(0) * 60 + zone.m.astype(float).fillna(0)
        self._offsets.append((minutes * np.where(zone.sign == "-", -60, 60)).where(zone.zone.notna()).to_numpy())
        wall = zone.wall.fillna(text)
        parts = wall.str.extract(_YEAR_LAST)
        failures = []
        for dayfirst in list(self._readings):
            seconds = _parse(wall, parts, dayfirst)
            self._readings[dayfirst].append(seconds)
            if (seconds == _BAD).any():
                failures.append(np.argmax(seconds == _BAD))
                del self._readings[dayfirst]
        if not self._readings:
            row = max(failures)
            raise InputError(f"{self._path}, line {lines[row]}: {text[row]!r} is not a date like 2020-12-31 23:00")
        if len(self._readings) == 2 and not self._doubtful:
            for row in np.flatnonzero(self._readings[True][-1] != self._readings[False][-1])[:1]:
                self._doubtful = f"line {lines[row]}: {text[row]!r}"

    def finish(self) -> Stamps:
        if not self._offsets:
            raise InputError(f"{self._path}: has a header but no rows")
        if len(self._readings) == 2 and self._doubtful:
            raise InputError(
                f"{self._path}, {self._doubtful} is ambiguous: day or month may come first; "
                f"state {self._key}.dayfirst as true or false"
            )
        wall, offset = np.concatenate(next(iter(self._readings.values()))), np.concatenate(self._offsets)
        if np.isnan(offset).all():
            return Stamps(wall)
        if np.isnan(offset).any():
            raise InputError(f"{self._path}: some stamps carry a time zone and some do not")
        return Stamps(wall, offset.astype(np.int64))


def _as_iso(stamps: list[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """Wall seconds and offsets, if all stamps are plain ISO 8601: the quick way through millions of rows."""
    matches = [match.groups() for match in map(_ISO.fullmatch, stamps) if match]
    if len(matches) < len(stamps):
        return None
    wall, zones = zip(*matches, strict=True)
    offset_s = {"": np.nan, "Z": 0.0}
    for zone in set(zones) - set(offset_s):
        offset_s[zone] = int(f"{zone[0]}60") * (60 * int(zone[1:3]) + int(zone[-2:]))
    try:
        return np.array(wall, "datetime64[s]").astype(np.int64), np.array([offset_s[zone] for zone in zones])
    except ValueError:
        return None


def _parse(wall: pd.Series, parts: pd.DataFrame, dayfirst: bool) -> np.ndarray:
    impossible = pd.Series(False, wall.index)
    if parts.year.notna().any():
        first = (parts.mark == ".") | dayfirst  # nobody puts the month first with dots
        day, month = parts.one.where(first, parts.two), parts.two.where(first, parts.one)
        century = pd.Series(np.where(parts.year.astype(float) < 50, "20", "19")).where(parts.year.str.len() == 2, "")
        wall = (century + parts.year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts.rest).fillna(wall)
        impossible = month.astype(float) > 12
    midnight = wall.str.contains(r"[ T]24:00(?::00)?$")
    wall = wall.str.replace(r"([ T])24:00(:00)?$", r"\g<1>00:00", regex=True)
    wall = wall.str.replace(r"^(\d{8})(\d\d(\d\d){0,2})$", r"\1T\2", regex=True)
    # A bare year or serial number would pass for a date, and an unknown zone would be dropped.
    impossible |= ~wall.str.contains(r"\d{8}|\d\W+\w+\W+\d|[A-Za-z]{3}\W+\d+\W+\d")
    impossible |= wall.str.contains(r":\d\d\s*(?![AaPp][Mm]$)[A-Za-z+-]")
    wall = wall.mask(impossible)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        times = pd.to_datetime(wall, format="ISO8601", errors="coerce").dt.as_unit("us")
        if (spelled := times.isna() & ~impossible).any():
            times[spelled] = pd.to_datetime(wall[spelled], format="mixed", errors="coerce")
    times += pd.to_timedelta(midnight.astype(int), "D")
    return times.dt.round("s").to_numpy().astype("datetime64[s]").astype(np.int64)


def interval_s(seconds: np.ndarray) -> int | None:
    """The commonest distance between stamps, or None for a single stamp."""
    gaps, counts = np.unique(np.diff(np.unique(seconds)), return_counts=True)
    return int(gaps[counts.argmax()]) if len(gaps) else None


def in_utc(path: Path, stamps: Stamps, source: Source, key: str) -> np.ndarray:
    if stamps.offset_s is not None:
        return stamps.wall_s - stamps.offset_s
    if source.timezone is None:
        raise InputError(f"{path}: its stamps carry no time zone; state {key}.timezone, such as UTC or Europe/Rome")
    wall = stamps.wall_s
    # The hour that autumn repeats is summer time the first time round: until the clock turns back.
    backwards = len(wall) > 1 and wall[0] > wall[-1]
    forward = pd.Series(wall[::-1] if backwards else wall)
    local = pd.DatetimeIndex(forward.to_numpy().astype("datetime64[s]"))
    summer, winter = (
        local.tz_localize(source.timezone, ambiguous=np.full(len(wall), dst), nonexistent="NaT").as_unit("s").asi8
        for dst in (True, False)
    )
    if (summer == _BAD).any():
        raise InputError(
            f"{path}: {local[np.argmax(summer == _BAD)]} does not exist in {source.timezone}; "
            f"if the clock ignores daylight saving, state {key}.timezone as an offset such as +01:00"
        )
    repeated = forward[summer != winter]
    seconds = summer.copy()
    for _, night in repeated.groupby(repeated // DAY_S):
        turned = night.index[(night.diff() <= 0).cummax()]
        seconds[turned] = winter[turned]
    return seconds[::-1] if backwards else seconds
