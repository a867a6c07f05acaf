"""Grids that have tripped up users of other tools, against the values that they are known to hold."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84, reproject
from pipeline.sources.grids import Grid
from tests.pipeline.sources.made_up import DAY, HOUR, read_grid


@pytest.fixture
def troubles(real_data):
    return real_data / "troubles"


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_as_expected(found, expected):
    found = found.dropna()
    assert len(found) == expected["count"]
    assert found.sum() == pytest.approx(expected["sum"], abs=1e-3)
    for end, time in (("first", found.index[0]), ("last", found.index[-1])):
        assert time == pd.Timestamp(expected.get(end, time))


@pytest.mark.parametrize(
    ("folder", "name", "step_s", "keys"),
    [
        ("daily_netcdf_bounds_ignored", "rain", DAY, {}),
        ("era5_expver", "rain", HOUR, {}),
        ("era5_negative_pev", "pet", HOUR, {}),
        ("float32_time", "rain", HOUR, {}),
        ("noleap", "rain", DAY, {}),
        ("radolan_minute_50", "rain", HOUR, {}),
        ("real_era5land_daily_23z", "temperature", DAY, {}),
        ("real_era5land_daily_23z", "temperature", DAY, {"timezone": "Europe/Oslo"}),
        ("real_lisflood_daily_end_stamps", "rain", DAY, {"daily_stamp": "end"}),
        ("real_meteoswiss_rhiresd", "rain", DAY, {}),
        ("real_meteoswiss_rhiresd", "rain", DAY, {"crs": "EPSG:2056"}),
    ],
)
def test_a_grid_gives_its_known_values(troubles, folder, name, step_s, keys):
    assert_as_expected(read_grid(troubles / folder / "*.nc", name, step_s, **keys), expected_in(troubles / folder))


def test_unwritten_days_of_packed_variables(troubles):
    folder = troubles / "netcdf_default_fill_packed"
    for name, file in (("rain", "pr.nc"), ("temperature", "tas.nc")):
        assert_as_expected(read_grid(folder / file, name, DAY), expected_in(folder)[name])


def test_era5_lands_running_totals(troubles):
    folder = troubles / "era5land_running_totals"
    with pytest.raises(InputError, match=r"running totals.*key\.bucket_hours=24,"):
        read_grid(folder / "tp.nc")
    assert_as_expected(read_grid(folder / "tp.nc", bucket_hours=24), expected_in(folder))


def test_era5_at_every_third_hour(troubles):
    folder = troubles / "era5_every_third_hour"
    with pytest.raises(InputError, match=r"key\.total_hours=1"):
        read_grid(folder / "tp.nc", step_s=3 * HOUR)
    found = read_grid(folder / "tp.nc", step_s=3 * HOUR, total_hours=1)
    assert found.sum() == pytest.approx(float(expected_in(folder)["true_sum_mm"]), rel=0.15)


@pytest.mark.parametrize("step_s", [HOUR, DAY])
@pytest.mark.parametrize(("name", "variable"), [("tmin", "mn2t"), ("tmax", "mx2t")])
def test_hourly_extremes(troubles, step_s, name, variable):
    folder = troubles / "hourly_tmin_tmax"
    found = read_grid(folder / "extremes.nc", name, step_s, variable=variable)["2014-09-16":]
    np.testing.assert_allclose(found, expected_in(folder)[f"daily_{name}_degC"], atol=1e-3)


def test_meteoswiss_lies_where_its_eastings_and_northings_say(troubles):
    file = troubles / "real_meteoswiss_rhiresd/RhiresD.nc"
    axes = Grid("rain", Forcing(file=file, crs="EPSG:2056"), "key").axes
    x, y = (values.ravel() + 400 for values in np.meshgrid(axes.x, axes.y))
    mesh = Grid("rain", Forcing(file=file), "key").axes
    assert mesh.cells_at(*reproject(x, y, axes.crs, WGS84)).tolist() == list(range(36))


def test_the_moselles_grid_stops_and_the_named_key_puts_it_where_its_header_says(real_data):
    def axes(**keys):
        return Grid("rain", Forcing(file=real_data / "moselle/pre.nc", **keys), "key").axes

    with pytest.raises(InputError, match=r"state key\.crs"):
        axes()
    with pytest.raises(InputError, match=r"from its own lon and lat.*key\.position=north_west"):
        axes(crs="EPSG:3035")
    header = pd.read_csv(real_data / "moselle/header.txt", sep=r"\s+", header=None, index_col=0)[1]
    placed = axes(crs="EPSG:3035", position="north_west")
    assert (placed.x[0], placed.y[-1]) == (header.xllcorner + 12_000, header.yllcorner + 12_000)
