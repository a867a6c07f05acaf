"""Mapped rivers: lines in GeoJSON, a shapefile, a GeoPackage or any other vector file that GDAL reads."""

import warnings
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS
from rasterio.features import rasterize

from pipeline.errors import InputError, reading
from pipeline.sources.raster import Lattice


def read_rivers(path: Path, lattice: Lattice) -> np.ndarray:
    """Which of the raster's cells a river runs through."""
    lines, crs = _lines(path)
    points, line = shapely.get_coordinates(lines, return_index=True)
    rows, cols = lattice.locate(points[:, 0], points[:, 1], crs)
    # Segment by segment, since a world map has points that the raster's CRS cannot place, or places half a turn away.
    segments = np.stack([np.column_stack([cols[:-1], rows[:-1]]), np.column_stack([cols[1:], rows[1:]])], 1)
    segments = segments[(line[:-1] == line[1:]) & np.isfinite(segments).all((1, 2))]
    if lattice.crs.is_geographic:
        turn = 360 / lattice.transform.a
        segments[..., 0] -= turn * (segments[..., 0] > (turn + lattice.shape[1]) / 2)
        segments = segments[np.ptp(segments[..., 0], axis=1) < turn / 2]
    segments = segments[(segments.max(1) >= 0).all(1) & (segments.min(1) <= lattice.shape[::-1]).all(1)]
    if not len(segments):
        raise InputError(f"{path}: none of its lines crosses the terrain; check its extent and its CRS, {crs.name}")
    return rasterize([shapely.multilinestrings(shapely.linestrings(segments))], lattice.shape, dtype="uint8") > 0


def _lines(path: Path) -> tuple[np.ndarray, CRS]:
    failures = (DataSourceError, DataLayerError, shapely.errors.GEOSException)
    with reading(path, "a vector file", *failures), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that measures along the lines are dropped
        layers = [name for name, kind in pyogrio.list_layers(path) if kind and ("Line" in kind or kind == "Unknown")]
        if len(layers) > 1:
            raise InputError(
                f"{path}: has several layers of lines ({', '.join(layers)}); "
                f"copy out the rivers with ogr2ogr rivers.gpkg {path.name} LAYER"
            )
        if not layers:
            raise InputError(f"{path}: holds no lines; basin.terrain.rivers takes the rivers' centre lines")
        about, _, shapes, _ = pyogrio.raw.read(path, layer=layers[0], columns=[], force_2d=True)
        parts = shapely.get_parts(shapely.from_wkb(shapes, on_invalid="ignore"))
    if not about["crs"]:
        raise InputError(f"{path}: has no CRS; put its .prj file beside it, or assign one with ogr2ogr -a_srs")
    return parts[shapely.get_type_id(parts) == shapely.GeometryType.LINESTRING], CRS.from_user_input(about["crs"])
