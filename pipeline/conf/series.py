"""The basin file's sections on discharge, forcing and inflows."""

import re
import zoneinfo
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pipeline.conf.section import RawPath, SeriesTable

ForcingName = str  # see channels.py


def _known_zone(name: str) -> str:
    if not re.fullmatch(r"[+-](0\d|1[0-4]):[0-5]\d", name) and name not in zoneinfo.available_timezones():
        raise ValueError("is not a time zone; use UTC, a name such as Europe/Rome, or an offset such as -06:00")
    return name


class Source(SeriesTable):
    units: str | None = None
    """Needed unless the file states them; may carry a factor, as in `0.1 mm`."""
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """Zone of sub-daily stamps that carry none."""
    stamp: Literal["end", "start"] = "end"
    """Which end of its interval a sub-daily stamp marks."""
    nodata: tuple[float, ...] = ()
    """More values that mean missing."""
    crs: str | None = None
    """CRS of the grid or the zone raster, if the file has none; or of the stations' or points' x and y."""
    variable: str | None = None
    """The grid's variable, or the column of values in a long or one-station table, if there are several."""
    ids: dict[str, str] = Field(default_factory=dict)
    """What the files call the gauge, zone or station NAME, if not by its id."""


class Discharge(Source):
    no_record: tuple[str, ...] = ()
    """Ids of gauges that have no record; the files are not searched for them."""


class Inflow(Source):
    at: tuple[str, ...] = ()
    """Ids of the gauges or dams at whose nodes the water enters; the table has a series for each."""
    points: RawPath | None = None
    """In place of `at`, on terrain: a table of the points' ids and positions."""
    known_ahead: bool = False
    """Whether a forecast may use its values after the issue time, as it may planned releases."""

    @model_validator(mode="after")
    def _placed_one_way(self) -> Self:
        if bool(self.at) == bool(self.points):
            raise ValueError("needs either at, a list of gauge ids, or points, a table of positions, and not both")
        if len(set(self.at)) < len(self.at):
            raise ValueError("lists an id twice in at")
        return self


class Forcing(Source):
    zones: Literal["gauges"] | RawPath | None = Field(default=None, union_mode="left_to_right")
    """For a table: a raster of its column ids, or `gauges` for one column per sub-catchment, as without terrain."""
    stations: RawPath | None = None
    """For a table of point values: a table of the stations' ids and positions."""
    max_gap_hours: float = Field(default=6, ge=0, le=240)
    """Longest gap to interpolate; any positive value fills at least one step."""
    min_coverage: float = Field(default=0.95, gt=0, le=1)
    """Share of the basin that must have data for the rest to take its nearest node's."""
    aggregate: Literal["mean", "sum"] | None = None
    """For a forcing of your own name whose records are not the basin's steps: `sum` for an amount per record."""

    @model_validator(mode="after")
    def _placed_one_way(self) -> Self:
        if self.zones and self.stations:
            raise ValueError("takes zones or stations, not both")
        return self
