"""The basin file's section on made-up data."""

from pydantic import Field, PositiveFloat, PositiveInt

from pipeline.conf.section import Section


class Simulation(Section):
    area_km2: PositiveFloat
    """Area of the made-up basin."""
    gauges: PositiveInt
    seed: int = Field(default=0, ge=0)
