"""The basin file's sections on the river network."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from pipeline.conf.section import RawPath, Section, Table

D8Codes = Literal["esri", "whitebox", "taudem", "grass", "pcraster", "saga"]


class Terrain(Section):
    dem: RawPath | None = None
    """Elevation raster, in metres."""
    d8: RawPath | None = None
    """Flow directions, in place of a DEM."""
    d8_codes: D8Codes | None = None
    """Whose codes they are in: esri, whitebox, taudem, grass, pcraster or saga. By default the raster tells."""
    crs: str | None = None
    """The raster's CRS, if the file has none."""
    cell_km: PositiveFloat
    """Side of a graph cell."""
    edge: Literal["auto", "outlet", "open"] = "auto"
    """Where water leaves a DEM with nodata around it: at the basin's outlet, or anywhere."""
    rivers: RawPath | None = None
    """Lines of mapped rivers to burn into the DEM: GeoJSON, a shapefile or a GeoPackage."""
    burn_m: float = Field(default=30, gt=0, le=500)
    """How deep to burn them."""
    fit_to_gauges: bool = False
    """Follow the stated areas and links where the DEM or D8 disagrees with them."""
    method: Literal["upscale", "paper"] = "upscale"
    """Route at the DEM's resolution and then upscale, or as the HydroGAT paper does, resample and then route."""

    @model_validator(mode="after")
    def _one_raster(self) -> Self:
        if (self.dem is None) == (self.d8 is None):
            raise ValueError("needs either dem or d8, and not both")
        if self.d8 and (self.rivers or self.method == "paper"):
            raise ValueError("needs a dem, not d8, for rivers or method=paper")
        if self.dem and self.d8_codes:
            raise ValueError("needs d8, not a dem, for d8_codes")
        if self.fit_to_gauges and self.method == "paper":
            raise ValueError("takes fit_to_gauges or method=paper, not both")
        return self

    @property
    def file(self) -> Path:
        return self.dem or self.d8 or Path()


class Gauges(Table):
    crs: str | None = None
    """CRS of x and y; lon and lat are WGS84 unless stated."""
    snap_km: PositiveFloat | None = None
    """How far a gauge may move; by default 1 km or 2.5 raster cells, whichever is more."""
    accept: tuple[str, ...] = ()
    """Ids to take although their area or nesting disagrees with the terrain."""
    exclude: tuple[str, ...] = ()
    """Ids to leave out."""


class Dams(Table):
    crs: str | None = None
    """CRS of x and y; lon and lat are WGS84 unless stated."""
