"""Where weather forecasts come from."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from pipeline.conf.section import SeriesTable
from pipeline.conf.series import Position

TEMPERATURES = ("temperature", "tmin", "tmax")


class ForecastFiles(SeriesTable):
    file: Path
    """NetCDF, Zarr, GRIB2 or a table: a path, a glob or a folder."""
    variable: str | None = None
    """The variable, GRIB element or column that holds rain, if that is in doubt."""
    units: str | None = None
    """Needed unless the file states them; a table is in mm by default."""
    overrule_units: bool = False
    """Whether `units` stands where the files state other units, which are wrong."""
    crs: str | None = None
    """CRS of the grid, if the file has none."""
    position: Position | None = None
    """For a grid whose x and y disagree with its lon and lat: use those, or take x and y as this point of a cell."""
    accumulated: bool | None = None
    """Whether values are totals since the initial time or each step's own, if the file does not say."""
    bucket_hours: int | None = Field(default=None, gt=0)
    """For totals that restart from zero, as GEFS's do every 6 hours, if the file does not say."""
    stamp: Literal["end", "start"] | None = None
    """Which end of its step a lead marks, if the file does not say; the end, unless lead 0 holds rain."""
    initial_time: datetime | None = None
    """For one forecast whose file has only valid times; UTC unless it carries an offset."""
    nodata: tuple[float, ...] = ()
    """More values that mean missing."""
    min_coverage: float = Field(default=1, gt=0, le=1)
    """Share of the basin that must have data for the rest to take its nearest node's."""
    delay_hours: float | None = Field(default=None, ge=0, le=240)
    """How long after its initial time a run is published; in a hindcast, by default its weather service's usual."""
    members: PositiveInt | None = None
    """How many members a whole run has; by default as many as the runs before it."""

    @model_validator(mode="after")
    def _counted_one_way(self) -> Self:
        if self.bucket_hours and self.accumulated is False:
            raise ValueError("takes bucket_hours only for accumulated rain")
        if self.stamp == "start" and (self.accumulated or self.bucket_hours):
            raise ValueError("takes stamp=start only for rain per step")
        return self


class RainForecast(ForecastFiles):
    short: ForecastFiles | None = None
    """A short-range product, such as HRRR, that replaces the first steps as far as it reaches."""
    error: Literal["auto", "default", "none"] | Path = Field(default="auto", union_mode="left_to_right")
    """Its error, for the band: `default`, `none`, or a hindcast's weather_error.csv. `auto` learns it in a hindcast."""
