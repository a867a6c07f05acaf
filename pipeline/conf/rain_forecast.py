"""Where rain forecasts come from."""

from pathlib import Path

from pipeline.conf.section import Section


class RainForecast(Section):
    file: Path
    """NetCDF or GRIB2: a path, a glob or a folder."""
