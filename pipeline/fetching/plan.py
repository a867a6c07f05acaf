"""Which files a basin needs from the archives, and for which days. Asks no service."""

import glob
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from pipeline.conf.basin import DAY_S, Basin
from pipeline.conf.fetch import Fetch, Item
from pipeline.errors import InputError

FIRST_STAGE4_DAY = date(2002, 1, 1)
# Stage IV is revised for a week.
SETTLED_AFTER = timedelta(days=8)
# In the ledger, the request of a file that holds days which are not settled.
PROVISIONAL = "provisional"
# What the longest-sighted model reads before an issue time, and the days before that in which the soil settles.
HISTORY_STEPS, SPIN_UP_DAYS = 257, 90
GRIDS: tuple[Item, ...] = ("tmin", "tmax", "rain")


@dataclass(frozen=True)
class Plan:
    settings: Fetch
    files: dict[Item, Path]  # a grid's has a * for its month or year
    first: date
    last: date
    latest: date  # that the archives have settled

    @property
    def folder(self) -> Path:
        return next(iter(self.files.values())).parent

    def hours(self, unit: str) -> dict[str, pd.DatetimeIndex]:
        """The ends of the hours of each month ("M") or year ("Y"), by its label."""
        hour, start, end = pd.Timedelta(hours=1), pd.Timestamp(self.first), pd.Timestamp(self.last + timedelta(days=1))
        return {
            str(part): pd.date_range(max(start, part.start_time) + hour, min(end, (part + 1).start_time), freq="h")
            for part in pd.period_range(self.first, self.last, freq=unit)
        }


def labelled(pattern: Path, label: object) -> Path:
    return pattern.with_name(pattern.name.replace("*", str(label)))


def archive_files(basin: Basin) -> dict[Item, Path]:
    """The basin's files that fetching writes."""
    if basin.fetch is None:
        return {}
    files: dict[Item, Path | None] = {
        "gauges": basin.gauges.file if basin.fetch.sites else None,
        "dem": basin.terrain.dem if basin.terrain else None,
        "dams": basin.dams.file if basin.dams else None,
        "discharge": basin.discharge_file,
    }
    files |= {item: source.file for item in GRIDS for name, source in basin.forcing.items() if name == item}
    return {item: path for item, path in files.items() if path and item not in basin.fetch.skip}


def make_plan(basin: Basin, today: date) -> Plan:
    if basin.simulation:
        raise InputError(f"basin {basin.name} is made up; pipeline.simulate writes its files")
    if basin.fetch is None:
        raise InputError(f"basin {basin.name} has no fetch section; add one, such as fetch: {{sites: [05465000]}}")
    if not (files := archive_files(basin)):
        raise InputError("basin.fetch.skip leaves nothing to fetch")
    if basin.step_s % 3600:
        raise InputError(f"basin.step={basin.step}: fetched series are hourly; choose 1h or a multiple")
    _require_writable_names(files)
    _require_true_statements(basin, files)

    first, last = basin.fetch.dates or basin.periods.span
    earliest, latest = FIRST_STAGE4_DAY if "rain" in files else date(1979, 1, 1), today - SETTLED_AFTER
    if first < earliest or last > latest:
        key = "basin.fetch.dates" if basin.fetch.dates else "basin.periods"
        raise InputError(f"{key}: run from {first} to {last}, but the archives serve {earliest} to {latest}")
    if basin.fetch.dates is None:
        window = timedelta(days=-(-basin.window.past * basin.step_s // DAY_S))
        first, last = min(date(first.year, 1, 1), first - min(window, first - earliest)), date(last.year, 12, 31)
    return Plan(basin.fetch, files, first.replace(day=1), min(pd.Period(last, "M").end_time.date(), latest), latest)


def recent_plan(basin: Basin, today: date, days: int | None) -> Plan:
    """For a basin that has archive files: from the month in which the last `days` begin, up to today."""
    assert basin.fetch
    files = archive_files(basin)
    _require_writable_names(files)
    _require_true_statements(basin, files)
    if days is None:
        days = SPIN_UP_DAYS + -(-max(basin.window.past + 1, HISTORY_STEPS) * basin.step_s // DAY_S)
    first = max(today - timedelta(days=days), FIRST_STAGE4_DAY)
    return Plan(basin.fetch, files, first.replace(day=1), today, today - SETTLED_AFTER)


def _require_writable_names(files: dict[Item, Path]) -> None:
    folder = list(files.values())[-1].parent
    for item, path in files.items():
        own = f"or add {item} to basin.fetch.skip if you supply it"
        if path.parent != folder:
            raise InputError(f"{path}: fetched files share one folder; name one in {folder}, {own}")
        example = {"dem": "dem.tif"}.get(item, f"{item}-*.nc" if item in GRIDS else f"{item}.csv")
        stars_agree = path.name.count("*") == example.count("*") and not glob.has_magic(path.name.replace("*", ""))
        if not stars_agree or path.suffix != Path(example).suffix:
            raise InputError(f"{path}: is no name for fetched {item}; use one like {example}, {own}")
        for other, pattern in files.items():
            if other != item and labelled(path, 2000).match(pattern.name):
                raise InputError(f"{pattern}: would take {path.name} for {other}; give them distinct names")


def _require_true_statements(basin: Basin, files: dict[Item, Path]) -> None:
    """Other units or another clock in the basin file would misread what is written."""
    sources = {"discharge": basin.discharge} | {f"forcing.{name}": source for name, source in basin.forcing.items()}
    for key, source in sources.items():
        item = key.removeprefix("forcing.")
        if source is None or item not in files:
            continue
        units = {"discharge": ("m3/s",), "rain": (None, "mm")}.get(item, (None, "degC"))
        for field, allowed in (("units", units), ("timezone", (None, "UTC")), ("stamp", ("end",))):
            if getattr(source, field) not in allowed:
                raise InputError(f"basin.{key}.{field}: must be {allowed[-1]} for a fetched file")
