import tempfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import CRS, Geod

from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.forcing.gaps import INTERPOLATED, interpolate_short_gaps
from pipeline.forcing.nodes import NodeForcing
from pipeline.store.graph import read_footprint, read_graph
from tests.support import write_raster

TIMES = pd.date_range("2020-01-01", periods=30, freq="h")
STEPS = range(438_288, 438_318)


@pytest.fixture(scope="module")
def graph(shared_tiny):
    return read_graph(shared_tiny.folder / "graph.h5")


@pytest.fixture(scope="module")
def footprint(shared_tiny):
    return read_footprint(shared_tiny.folder / "graph.h5")


@pytest.fixture(scope="module")
def on_nodes(graph, footprint):
    def read(steps=STEPS, name="rain", **options):
        with tempfile.TemporaryFile() as scratch:
            return NodeForcing(name, Forcing(**options), 3600, graph, footprint, scratch).read(steps)

    return read


def grid(values=1.0, cell=0.02):
    """A geographic grid around the simulated basin, which lies at 42 N, 40 W."""
    lat, lon = np.arange(41.8, 42.2, cell), np.arange(-40.2, -39.8, cell)
    rain = np.broadcast_to(values, (len(TIMES), len(lat), len(lon))).astype("f4")
    return xr.Dataset({"p": (("time", "lat", "lon"), rain, {"units": "mm"})}, {"time": TIMES, "lat": lat, "lon": lon})


def saved(data, folder, **options):
    data.to_netcdf(folder / "r.nc", **options)
    return folder / "r.nc"


@given(st.sampled_from([0.007, 0.02, 0.031]), st.floats(-0.03, 0.03), st.floats(-0.03, 0.03))
@settings(max_examples=5)
def test_a_shower_keeps_its_volume_across_crss(tmp_path_factory, on_nodes, graph, cell, north, east):
    data = grid(0, cell)
    spot = data.sel(lat=42 + north, lon=-40 + east, method="nearest")
    data.p.loc[:, spot.lat, spot.lon] = 10
    corners = (
        float(spot.lon) + cell / 2 * np.array([-1, 1, 1, -1]),
        float(spot.lat) + cell / 2 * np.array([-1, -1, 1, 1]),
    )
    area_km2 = Geod(ellps="WGS84").polygon_area_perimeter(*corners)[0] / 1e6
    values, filled = on_nodes(file=saved(data, tmp_path_factory.mktemp("r")))
    np.testing.assert_allclose(values @ graph.area_km2, 10 * area_km2, rtol=0.003)
    assert not filled.any()


LAYOUTS = {
    "south up": lambda data: data,
    "north up": lambda data: data.isel(lat=slice(None, None, -1)),
    "transposed": lambda data: data.transpose("lon", "time", "lat"),
    "longitudes to 360": lambda data: data.assign_coords(lon=data.lon + 360),
    "a height of one level": lambda data: data.expand_dims("height", axis=1),
    "a rate": lambda data: data.assign(p=(data.p / 3600).assign_attrs(units="kg m-2 s-1")),
    "stamped at the start, with bounds": lambda data: data.assign_coords(
        time=("time", TIMES - pd.Timedelta("1h"), {"bounds": "b"}),
        b=(("time", "nv"), np.column_stack([TIMES - pd.Timedelta("1h"), TIMES])),
    ),
}


@pytest.mark.filterwarnings("ignore:Variable time has datetime type")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sloping_field_gives_each_node_the_value_at_its_centre(tmp_path, on_nodes, graph, layout):
    data = grid(0, 0.004)
    data["p"] = (data.p + 20 + 10 * (data.lon + 40) + 30 * (data.lat - 42) + data.time.dt.hour).assign_attrs(units="mm")
    values, _ = on_nodes(file=saved(LAYOUTS[layout](data), tmp_path))
    expected = 20 + 10 * (graph.lon + 40) + 30 * (graph.lat - 42) + TIMES.hour.to_numpy()[:, None]
    np.testing.assert_allclose(values, expected, atol=0.03)


def test_short_gaps_are_filled_across_shard_edges_and_long_ones_stay_missing(tmp_path, on_nodes):
    data = grid(np.arange(30)[:, None, None]).drop_isel(time=[3, 4])
    data.p.loc[TIMES[10:17]] = -9999
    file = saved(data, tmp_path)
    values, filled = (
        np.concatenate(parts)
        for parts in zip(on_nodes(STEPS[:4], file=file), on_nodes(STEPS[4:], file=file), strict=True)
    )
    np.testing.assert_allclose(values[:, 0], [*range(10), *[np.nan] * 7, *range(17, 30)], rtol=1e-6)
    assert np.flatnonzero(filled.any(1)).tolist() == [3, 4]


def test_missing_cells_are_not_taken_for_dry_ones(tmp_path, on_nodes):
    data = grid(2)
    data.p.loc[:, 42 - 0.01 : 42.01, -40.01:-39.99] = np.nan
    np.testing.assert_allclose(on_nodes(file=saved(data, tmp_path))[0], 2, rtol=1e-6)


@given(st.lists(st.one_of(st.floats(0, 9), st.just(np.nan)), min_size=1, max_size=25), st.integers(0, 4))
def test_interpolation_agrees_with_pandas_on_short_gaps(series, longest):
    series = pd.Series(series)
    run = series.isna().groupby(series.notna().cumsum()).transform("sum")
    values = series.to_numpy(copy=True)[:, None]
    interpolate_short_gaps(values, longest)
    np.testing.assert_allclose(
        values[:, 0], series.fillna(series.interpolate(limit_area="inside")[run <= longest]), atol=1e-12
    )


def test_zone_tables_are_weighted_by_area(tmp_path, on_nodes, graph, footprint):
    zones = np.where(np.arange(footprint.node.shape[1]) < 11, 4, 17) + 0 * footprint.node
    corner, crs = (footprint.transform[2], footprint.transform[5]), CRS.from_wkt(footprint.crs_wkt).to_wkt()
    write_raster(tmp_path / "z.tif", zones.astype("u1"), crs, 500, corner)
    pd.DataFrame({"time": TIMES, "17": 3, "4": 1, "99": 50}).to_csv(tmp_path / "r.csv", index=False)
    values, _ = on_nodes(file=tmp_path / "r.csv", zones=tmp_path / "z.tif", units="mm", timezone="UTC")
    expected = [np.where(zones == 4, 1, 3)[footprint.node == node].mean() for node in range(len(graph.lon))]
    np.testing.assert_allclose(values[0], expected, rtol=1e-5)


def test_a_gauges_column_covers_its_own_sub_catchment(tmp_path, on_nodes, graph):
    pd.DataFrame({"time": TIMES} | dict(zip(graph.gauges.id, [1, 2, 3], strict=True))).to_csv(
        tmp_path / "r.csv", index=False
    )
    values, _ = on_nodes(file=tmp_path / "r.csv", zones="gauges", units="mm", timezone="UTC")
    assert values[0, graph.gauges.node].tolist() == [1, 2, 3]
    assert graph.area_km2[values[0] == 2].sum() == pytest.approx(graph.gauges.area_km2[1])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda data: data.sel(lat=slice(42, None)), {}, "does not cover the basin, only"),
        (lambda data: data.rename(lon="x", lat="y"), {}, "has no CRS"),
        (lambda data: data, {"units": "in"}, "says its units are mm, but"),
        (lambda data: data.assign(q=data.p), {}, "holds p, q; state which is rain"),
        (lambda data: data.isel(time=slice(None, None, 6)), {}, "every 6 h"),
        (lambda data: data.assign_coords(time=TIMES + pd.Timedelta("30min")), {}, "not on its 1 h steps"),
        (lambda data: xr.concat([data, data.isel(time=[5]) * 2], "time"), {}, "duplicate stamps at 2020-01-01 05:00"),
    ],
)
def test_a_bad_grid_is_refused_by_name(tmp_path, on_nodes, change, options, message):
    with pytest.raises(InputError, match=f"r.nc.*{message}"):
        on_nodes(file=saved(change(grid()), tmp_path), **options)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("lost_bytes", [8, 20_000])
def test_a_truncated_grid_is_refused(tmp_path, on_nodes, kind, lost_bytes):
    file = saved(grid(), tmp_path, format=kind, unlimited_dims=["time"])
    file.write_bytes(file.read_bytes()[:-lost_bytes])
    with pytest.raises(InputError, match=r"r\.nc.*truncated"):
        on_nodes(file=file)


@pytest.mark.parametrize(("name", "units", "hours"), [("tmin", "degC", 1), ("tmax", "degC", 1), ("pet", "mm/d", 24)])
def test_each_hour_takes_its_dates_daily_value(tmp_path, on_nodes, name, units, hours):
    data = grid(np.arange(30)[:, None, None]).assign_coords(time=pd.date_range("2019-12-30 12:00", periods=30))
    data.p.attrs["units"] = units
    values, filled = on_nodes(name=name, file=saved(data, tmp_path))
    # The first step ends at midnight on 1 January, so it lies in 31 December.
    np.testing.assert_allclose(values[:, 0] * hours, [1] + [2] * 24 + [3] * 5, rtol=1e-6)
    assert not filled.any()
    values, filled = on_nodes(name=name, file=saved(data.drop_isel(time=2), tmp_path))
    assert np.isfinite(values).all()
    assert filled[:, 0].tolist() == [0] + [INTERPOLATED] * 24 + [0] * 5


@pytest.mark.parametrize("name", ["rain", "runoff"])
def test_daily_rain_is_not_spread_over_hours(tmp_path, on_nodes, name):
    with pytest.raises(InputError, match="every 24 h"):
        on_nodes(name=name, file=saved(grid().assign_coords(time=pd.date_range("2020-01-01", periods=30)), tmp_path))


def station_files(folder, lon, lat, rain):
    pd.DataFrame({"station": list(rain), "lon": lon, "lat": lat}).to_csv(folder / "s.csv", index=False)
    pd.DataFrame({"time": TIMES} | rain).to_csv(folder / "r.csv", index=False)
    return {"file": folder / "r.csv", "stations": folder / "s.csv", "units": "mm", "timezone": "UTC"}


def test_stations_are_weighted_by_distance_and_a_silent_one_is_not_dry(tmp_path, on_nodes, graph):
    lon, lat = np.array([graph.lon[0], -39.9, -40.1]), np.array([graph.lat[0], 42.1, 41.9])
    rain = {"01": np.where(np.arange(30) == 5, np.nan, 1), "b": np.full(30, 4.0), "c": np.full(30, 8.0)}
    for series in rain.values():
        series[10:20] = np.nan
    values, filled = on_nodes(**station_files(tmp_path, lon, lat, rain))
    metres = Geod(ellps="WGS84").inv(*np.broadcast_arrays(graph.lon[:, None], graph.lat[:, None], lon, lat))[2]
    weight = np.maximum(metres, 1) ** -2.0
    np.testing.assert_allclose(values[0], weight @ [1, 4, 8] / weight.sum(1), rtol=0.01)
    np.testing.assert_allclose(values[5], weight[:, 1:] @ [4, 8] / weight[:, 1:].sum(1), rtol=0.01)
    assert np.isnan(values[10:20]).all()
    assert filled[5, 0]
    assert np.flatnonzero(filled.any(1)).tolist() == [5]


def test_stations_far_from_the_basin_or_not_placed_are_refused(tmp_path, on_nodes):
    keys = station_files(tmp_path, [42], [-40], {"a": np.ones(30)})
    with pytest.raises(InputError, match=r"s\.csv: its nearest station is [\d,]+ km from the basin"):
        on_nodes(**keys)
    with pytest.raises(InputError, match=r"a table needs .*zones.* or basin\.forcing\.rain\.stations"):
        on_nodes(**keys | {"stations": None})
