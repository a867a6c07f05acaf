"""The dam table."""

from dataclasses import dataclass

import numpy as np
from pyproj import CRS

from pipeline.conf.terrain import Dams
from pipeline.errors import InputError
from pipeline.sources.sites import read_sites


@dataclass(frozen=True)
class DamTable:
    id: np.ndarray
    name: np.ndarray
    x: np.ndarray
    y: np.ndarray
    area_km2: np.ndarray  # that drains to the dam; NaN if not stated
    storage_m3: np.ndarray  # NaN if not stated
    crs: CRS


def read_dams(settings: Dams, terrain_crs: CRS) -> DamTable:
    """A header alone lists no dam."""
    sites = read_sites(settings, terrain_crs, "basin.dams", "dam", ("area_km2", "storage_m3"), ("name",))
    area, storage = sites.numbers["area_km2"], sites.numbers["storage_m3"]
    for row in np.flatnonzero((area < 0) | (storage < 0)):
        raise InputError(
            f"{sites.where[row]}: dam {sites.id[row]} has a negative area or storage; leave it empty if unknown"
        )
    area[area == 0] = np.nan  # as inventories write an unknown one
    ids, names = np.array(sites.id, object), np.array(sites.texts["name"], object)
    return DamTable(ids, names, sites.x, sites.y, area, storage, sites.crs)
