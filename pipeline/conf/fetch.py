"""The basin file's section on the public archives."""

from pydantic import PositiveInt

from pipeline.conf.section import Section


class Fetch(Section):
    dem_arcsec: PositiveInt = 3
    """Cell size of the DEM, averaged from 3DEP's 1 arc-second."""
