"""The basin file."""

import itertools
import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from pipeline.conf.fetch import Fetch
from pipeline.conf.runoff import Runoff
from pipeline.conf.section import FolderName, Section
from pipeline.conf.series import Forcing, ForcingName, Source
from pipeline.conf.simulation import Simulation
from pipeline.conf.terrain import Dams, Gauges, Terrain

DAY_S = 86_400
PeriodName = Literal["train", "val", "test"]
PERIOD_NAMES: tuple[PeriodName, ...] = ("train", "val", "test")


def step_seconds(step: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)(min|h|d)", step.lower())
    seconds = int(match[1]) * {"min": 60, "h": 3600, "d": DAY_S}[match[2]] if match else 0
    if not seconds or DAY_S % seconds:
        raise ValueError("must divide a day, such as 1d, 1h or 15min")
    return seconds


Month = Annotated[int, Field(ge=1, le=12)]


class Periods(Section):
    train: tuple[date, date]
    """First and last date, both included."""
    val: tuple[date, date]
    """For choosing the best epoch."""
    test: tuple[date, date]
    """For scoring."""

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


class Basin(Section):
    name: FolderName
    """The basin's folder under `out`."""
    step: str
    """Time step, such as 1h or 1d."""
    terrain: Terrain
    gauges: Gauges
    dams: Dams | None = None
    """An optional table of dams."""
    discharge: Source
    forcing: dict[ForcingName, Forcing]
    """NAME is rain, and optionally temperature, tmin, tmax, pet or runoff; null leaves one out."""
    runoff: Runoff = Runoff()
    periods: Periods
    months: tuple[Month, Month] | None = None
    """First and last month of the season whose issue times are kept."""
    window: Window = Window()
    simulation: Simulation | None = None
    """What `pipeline.simulate` makes up; marks all results as simulated."""
    fetch: Fetch | None = None
    """What `pipeline.fetch` downloads."""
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
        step_seconds(step)
        return step

    @field_validator("forcing", mode="before")
    @classmethod
    def _without_null(cls, forcing: Any) -> Any:
        if not isinstance(forcing, dict):
            return forcing
        return {name: source for name, source in forcing.items() if source is not None}

    @field_validator("forcing")
    @classmethod
    def _rain_first(cls, forcing: dict[ForcingName, Forcing]) -> dict[ForcingName, Forcing]:
        if "rain" not in forcing:
            raise ValueError("needs rain")
        return {name: forcing[name] for name in sorted(forcing, key=lambda name: (name != "rain", name))}

    @property
    def step_s(self) -> int:
        return step_seconds(self.step)
