"""Where the cells of a NetCDF grid are put."""

import numpy as np
import pytest
import xarray as xr
from pyproj import CRS

from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84, reproject
from pipeline.sources.grids import Grid
from tests.pipeline.sources.made_up import HOUR, hours

LAEA = CRS.from_epsg(3035)
CELL_M = 4000
X = 3_000_000 + CELL_M * np.arange(6.0)  # far enough west for the grid to be askew
Y = 2_900_000 - CELL_M * np.arange(5.0)


def projected():
    """Each cell holds its own flat index."""
    lon, lat = reproject(*np.meshgrid(X, Y), LAEA, WGS84)
    values = np.broadcast_to(np.arange(30.0).reshape(5, 6), (2, 5, 6))
    coordinates = {"time": hours(2), "y": Y, "x": X, "lon": (("y", "x"), lon), "lat": (("y", "x"), lat)}
    return xr.Dataset({"rain": (("time", "y", "x"), values, {"units": "mm"})}, coordinates)


def assert_placed(folder, data, **keys):
    """Points near the corners of each cell get its value, and points just off the grid get none."""
    data.to_netcdf(folder / "r.nc")
    grid = Grid("rain", Forcing(file=folder, **keys), "key")
    x, y = (values.ravel() for values in np.meshgrid(X, Y))
    for shift_m in (-0.45 * CELL_M, 0.45 * CELL_M):
        cells = grid.axes.cells_at(*reproject(x + shift_m, y + shift_m, LAEA, grid.axes.crs))
        series = grid.series(cells, HOUR)
        assert series.read(series.steps)[0].tolist() == list(range(30))
    beyond = (np.array([X[0] - 0.55 * CELL_M, X[2], X[0] + 1e6]), np.array([Y[2], Y[0] + 0.55 * CELL_M, Y[0]]))
    assert grid.axes.cells_at(*reproject(*beyond, LAEA, grid.axes.crs)).tolist() == [-1] * 3


def in_corners(data):
    return data.assign_coords(x=X - CELL_M / 2, y=Y + CELL_M / 2)


def upside_down(data):
    return data.assign_coords({name: (("y", "x"), data[name].values[::-1]) for name in ("lon", "lat")})


LAYOUTS = {
    "no x and y": lambda data: (data.drop_vars(["x", "y"]), {}),
    "no CRS": lambda data: (data, {}),
    "a CRS in degrees": lambda data: (data, {"crs": "EPSG:4326"}),
    "x and y that only count": lambda data: (data.assign_coords(x=range(6), y=range(5)), {}),
    "transposed, and no coordinates": lambda data: (data.transpose("x", "time", "y").reset_coords(), {}),
    "longitudes to 360": lambda data: (data.assign_coords(lon=data.lon % 360), {}),
    "a stated CRS that agrees": lambda data: (data, {"crs": "EPSG:3035"}),
    "its own CRS that agrees": lambda data: (data.assign(crs=((), 0, LAEA.to_cf())), {}),
    "a mapping that is not CF's": lambda data: (data.assign(crs=((), 0, {"grid_mapping_name": "Ours"})), {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_grid_with_each_cells_lon_and_lat_is_placed(tmp_path, layout):
    data, keys = LAYOUTS[layout](projected())
    assert_placed(tmp_path, data, **keys)


@pytest.mark.parametrize(
    ("change", "crs", "message", "position"),
    [
        (in_corners, "EPSG:3035", r"2\.8 km from its own lon and lat.*key\.position=north_west", "north_west"),
        (lambda data: data.assign_coords(x=X - 2000, y=Y - 2000), "EPSG:3035", "position=south_west", "south_west"),
        (lambda data: upside_down(in_corners(data)), "EPSG:3035", "rows in reverse.*=north_west", "north_west"),
        (lambda data: data, "EPSG:3034", "check the CRS.*lon_lat", "lon_lat"),
        (lambda data: data.assign_coords(lat=data.lat + 1), "EPSG:3035", "as centre if its x and y are", "centre"),
    ],
)
def test_a_grid_that_contradicts_itself_stops_and_the_named_key_places_it(tmp_path, change, crs, message, position):
    with pytest.raises(InputError, match=message):
        assert_placed(tmp_path, change(projected()), crs=crs)
    assert_placed(tmp_path, change(projected()), crs=crs, position=position)


def test_without_a_crs_latitudes_that_run_against_y_are_not_trusted(tmp_path):
    with pytest.raises(InputError, match=r"southward by y and northward by its lat.*key\.crs"):
        assert_placed(tmp_path, upside_down(projected()))
