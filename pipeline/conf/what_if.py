"""What a scenario changes in a live forecast."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from pipeline.conf.section import Section


class WhatIf(Section):
    storm: Path | None = None
    """A CSV of the rain ahead in mm per step: `time`, and `rain` or a column for each gauge. Other steps are dry."""
    rain_factor: float = Field(default=1, ge=0, le=100)
    """Multiplies the rain ahead."""
    releases: Path | None = None
    """A CSV of planned inflows in m3/s: `time`, and a column for each point that differs from the basin's files."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("needs storm, rain_factor or releases")
        return self
