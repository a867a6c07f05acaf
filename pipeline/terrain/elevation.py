"""Making a DEM ready for routing: without voids, and at another resolution where a method asks for one."""

import math
from dataclasses import replace

import numpy as np
from affine import Affine
from rasterio.warp import Resampling, reproject
from scipy import ndimage

from pipeline.errors import InputError
from pipeline.sources.raster import Lattice, Raster

LOWEST_LAND_M, HIGHEST_LAND_M = -450, 30_000  # beyond these lie undeclared nodata values


def without_voids(raster: Raster) -> Raster:
    elevation = np.where((raster.values < LOWEST_LAND_M) | (raster.values > HIGHEST_LAND_M), np.nan, raster.values)
    missing = np.isnan(elevation)
    if missing.all() or np.nanmin(elevation) == np.nanmax(elevation):
        raise InputError(f"{raster.path}: has no relief to route water on")
    voids = ndimage.binary_fill_holes(~missing) & missing
    if voids.any():
        rows, cols = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
        elevation[voids] = elevation[rows[voids], cols[voids]]
    return replace(raster, values=elevation)


def cropped(raster: Raster, rows: slice, cols: slice) -> Raster:
    values, t = raster.values[rows, cols], raster.lattice.transform
    transform = Affine(t.a, 0, t.c + t.a * cols.start, 0, t.e, t.f + t.e * rows.start)
    return Raster(raster.path, values, Lattice(values.shape, transform, raster.lattice.crs))


def resampled(raster: Raster, cell_km: float) -> Raster:
    """On cells that are square on the ground: averaged if they are larger, interpolated if smaller."""
    old, t = raster.lattice, raster.lattice.transform
    down, across = (cell_km / km for km in old.central_spacing_km())
    shape = (math.ceil(old.shape[0] / down - 0.01), math.ceil(old.shape[1] / across - 0.01))
    values, transform = np.full(shape, np.nan), Affine(t.a * across, 0, t.c, 0, t.e * down, t.f)
    reproject(
        raster.values,
        values,
        src_transform=t,
        dst_transform=transform,
        src_crs=old.crs.to_wkt(),
        dst_crs=old.crs.to_wkt(),
        src_nodata=np.nan,
        dst_nodata=np.nan,
        resampling=Resampling.average if down * across > 1 else Resampling.lanczos,  # keeps valleys sharp
    )
    # Rounded, since differences in the last digits are too small for the tilting of flats.
    return Raster(raster.path, values.round(3), Lattice(values.shape, transform, old.crs))
