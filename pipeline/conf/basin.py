"""The basin file."""

import itertools
import re
import unicodedata
import zoneinfo
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

DAY_S = 86_400
PeriodName = Literal["train", "val", "test"]
PERIOD_NAMES: tuple[PeriodName, ...] = ("train", "val", "test")
ForcingName = Literal["rain", "temperature", "tmin", "tmax", "pet"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w[\w .,=+-]{0,199}", name):
        raise ValueError("names a folder: start with a letter or digit, then use letters, digits, spaces and ._,=+-")
    return name


def _located(path: Path, info: ValidationInfo) -> Path:
    return info.context["locate"](path) if info.context else path


def _known_zone(name: str) -> str:
    if not re.fullmatch(r"[+-](0\d|1[0-4]):[0-5]\d", name) and name not in zoneinfo.available_timezones():
        raise ValueError("is not a time zone; use UTC, a name such as Europe/Rome, or an offset such as -06:00")
    return name


def _seconds(step: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)(min|h|d)", step.lower())
    seconds = int(match[1]) * {"min": 60, "h": 3600, "d": DAY_S}[match[2]] if match else 0
    if not seconds or DAY_S % seconds:
        raise ValueError("must divide a day, such as 1d, 1h or 15min")
    return seconds


FolderName = Annotated[str, AfterValidator(_folder_name)]
RawPath = Annotated[Path, AfterValidator(_located)]
Month = Annotated[int, Field(ge=1, le=12)]


class Terrain(Section):
    dem: RawPath | None = None
    """Elevation raster, in metres."""
    d8: RawPath | None = None
    """Flow directions in ESRI codes, in place of a DEM."""
    crs: str | None = None
    """The raster's CRS, if the file has none."""
    cell_km: PositiveFloat
    """Side of a graph cell."""
    edge: Literal["auto", "outlet", "open"] = "auto"
    """Where water leaves a DEM with nodata around it: at the basin's outlet, or anywhere."""

    @model_validator(mode="after")
    def _one_raster(self) -> Self:
        if (self.dem is None) == (self.d8 is None):
            raise ValueError("needs either dem or d8, and not both")
        return self

    @property
    def file(self) -> Path:
        return self.dem or self.d8 or Path()


class Table(Section):
    file: RawPath
    """A path, or for series a glob."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if a table leaves it in doubt."""


class Gauges(Table):
    crs: str | None = None
    """CRS of x and y; lon and lat are WGS84 unless stated."""
    snap_km: PositiveFloat | None = None
    """How far a gauge may move; by default 1 km or 2.5 raster cells, whichever is more."""
    accept: tuple[str, ...] = ()
    """Ids to take although their area or nesting disagrees with the terrain."""
    exclude: tuple[str, ...] = ()
    """Ids to leave out."""


class Source(Table):
    units: str | None = None
    """Needed unless the file states them."""
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """Zone of sub-daily stamps that carry none."""
    stamp: Literal["end", "start"] = "end"
    """Which end of its interval a sub-daily stamp marks."""
    dayfirst: bool | None = None
    """Whether 01/02/2020 is 1 February, if a table leaves it in doubt."""
    nodata: tuple[float, ...] = ()
    """More values that mean missing."""
    crs: str | None = None
    """CRS of the grid or the zone raster, if the file has none."""


class Forcing(Source):
    variable: str | None = None
    """The NetCDF variable, if there are several."""
    zones: Literal["gauges"] | RawPath | None = Field(default=None, union_mode="left_to_right")
    """For a table: a raster of its column ids, or `gauges` for one column per sub-catchment."""
    max_gap_hours: float = Field(default=6, ge=0, le=240)
    """Longest gap to interpolate; any positive value fills at least one step."""
    min_coverage: float = Field(default=0.95, gt=0, le=1)
    """Share of the basin that must have data for the rest to take its nearest node's."""


class Periods(Section):
    train: tuple[date, date]
    """First and last date, both included."""
    val: tuple[date, date]
    test: tuple[date, date]

    @model_validator(mode="after")
    def _apart(self) -> Self:
        for name, (first, last) in self:
            if first > last:
                raise ValueError(f"{name} ends on {last}, before it starts on {first}")
        for (name, one), (other_name, other) in itertools.combinations(self, 2):
            if (first := max(one[0], other[0])) <= (last := min(one[1], other[1])):
                raise ValueError(f"{name} and {other_name} overlap from {first} to {last}; both end dates are included")
        return self


class Window(Section):
    past: PositiveInt = 72
    """Steps of history that a forecast sees, the issue time included."""
    future: PositiveInt = 72
    """Steps forecast."""


class Simulation(Section):
    area_km2: PositiveFloat
    """Area of the made-up basin."""
    gauges: PositiveInt
    seed: int = Field(default=0, ge=0)


class Basin(Section):
    name: FolderName
    """The basin's folder under `out`."""
    step: str
    """Time step, such as 1h or 1d."""
    terrain: Terrain
    gauges: Gauges
    discharge: Source
    forcing: dict[ForcingName, Forcing]
    """NAME is rain, and optionally temperature, tmin, tmax or pet."""
    periods: Periods
    months: tuple[Month, Month] | None = None
    """First and last month of the season whose issue times are kept."""
    window: Window = Window()
    simulation: Simulation | None = None
    """What `pipeline.simulate` makes up; marks all results as simulated."""
    _typed_keys: tuple[str, ...] = PrivateAttr(default=())

    def model_post_init(self, context: Any) -> None:
        self._typed_keys = tuple(context["typed_keys"]) if context else ()

    def was_typed(self, key: str) -> bool:
        """Whether the dotted key came from an argument, and not from the basin file."""
        return any(f"{key}.".startswith(f"{typed}.") for typed in self._typed_keys if typed != "basin")

    @model_validator(mode="after")
    def _whole_sub_catchments(self) -> Self:
        if self.gauges.exclude and any(source.zones == "gauges" for source in self.forcing.values()):
            raise ValueError(
                "with zones: gauges, an excluded gauge's land would get another gauge's forcing; "
                "list it in gauges.accept and empty its discharge column instead"
            )
        return self

    @field_validator("step")
    @classmethod
    def _divides_a_day(cls, step: str) -> str:
        _seconds(step)
        return step

    @field_validator("forcing")
    @classmethod
    def _rain_first(cls, forcing: dict[ForcingName, Forcing]) -> dict[ForcingName, Forcing]:
        if "rain" not in forcing:
            raise ValueError("needs rain")
        return {name: forcing[name] for name in sorted(forcing, key=lambda name: (name != "rain", name))}

    @property
    def step_s(self) -> int:
        return _seconds(self.step)
