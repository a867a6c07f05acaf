"""The basin file's section on made-up data."""

from pydantic import Field, PositiveFloat, PositiveInt

from pipeline.conf.section import Section


class Simulation(Section):
    area_km2: PositiveFloat
    """Area of the made-up basin."""
    gauges: PositiveInt
    """How many to place."""
    dams: PositiveInt = 1
    """How many to build, if the basin file names a table of dams; at most one per gauge."""
    seed: int = Field(default=0, ge=0)
    """Of the land and the weather."""
