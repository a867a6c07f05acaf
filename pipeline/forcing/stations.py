"""From values at stations to values at nodes, by inverse squared distance."""

import numpy as np
from pyproj import CRS
from scipy import sparse
from scipy.spatial import KDTree

from pipeline.conf.series import Forcing
from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.forcing.weights import Weights
from pipeline.sources.crs import WGS84, reproject
from pipeline.sources.sites import read_sites
from pipeline.terrain.graph import BasinGraph

NEAREST_STATIONS = 8
FARTHEST_KM = 50
EARTH_RADIUS_KM = 6371


def station_weights(source: Forcing, key: str, graph: BasinGraph, terrain_crs: CRS) -> Weights:
    """Stations that are among no node's nearest are left out."""
    assert source.stations
    settings = Gauges(file=source.stations, crs=source.crs, decimal=source.decimal)
    if not (table := read_sites(settings, terrain_crs, key, "station", (), ())).id:
        raise InputError(f"{source.stations}: lists no station")
    lon, lat = reproject(table.x, table.y, table.crs, WGS84)
    for lost in np.flatnonzero(~(np.isfinite(lon) & (np.abs(lat) <= 90))):
        raise InputError(f"{source.stations}: the position of {table.id[lost]} does not fit {table.crs.name}")
    ranks = range(1, min(NEAREST_STATIONS, len(lon)) + 1)
    distance_km, nearest = KDTree(_in_space_km(lon, lat)).query(_in_space_km(graph.lon, graph.lat), list(ranks))
    if distance_km.min() > FARTHEST_KM:
        raise InputError(
            f"{source.stations}: its nearest station is {distance_km.min():,.0f} km from the basin, over the limit of "
            f"{FARTHEST_KM}; check the positions and {key}.crs"
        )
    weight = np.maximum(distance_km, 0.01) ** -2
    used, column = np.unique(nearest.ravel(), return_inverse=True)
    node = np.repeat(np.arange(len(nearest)), len(ranks))
    shares = sparse.csr_array(((weight / weight.sum(1, keepdims=True)).ravel(), (node, column)))
    return Weights(shares, np.array(table.id)[used])


def _in_space_km(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lon), np.radians(lat)
    return EARTH_RADIUS_KM * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
