"""The basin file's section on water levels and warnings. Only a forecast reads it, so it may change at any time."""

from typing import Annotated

from pydantic import Field, field_validator

from pipeline.conf.section import Section, Table


class Warnings(Section):
    ratings: Table | None = None
    """Rating tables, with a row for each point: id, level_m and discharge_m3s. Also in cm, ft and cfs."""
    levels: Table | None = None
    """A row for each gauge: id, and a column for each level from the lowest, such as alert_m or major_m3s."""
    return_periods: tuple[Annotated[float, Field(gt=1, le=1000)], ...] = Field(default=(2, 5, 20), max_length=12)
    """In years. Their flows are fitted to each gauge's record."""
    from_chance: float = Field(default=0.3, gt=0, le=1)
    """A warning is raised from this chance of passing its level within the horizon."""

    @field_validator("return_periods")
    @classmethod
    def _ascending(cls, years: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(years)))
