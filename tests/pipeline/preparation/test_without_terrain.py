import json

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import xarray as xr

from pipeline.conf.runoff import CHANNELS
from pipeline.errors import InputError
from pipeline.report.outline import outline
from pipeline.store.graph import read_footprint
from pipeline.store.prepared import open_prepared
from pipeline.store.runoff import Replay
from tests.pipeline.preparation.table_basins import (
    DAYS,
    PERIODS,
    PLACED,
    RUNOFF_SHARE,
    STEPS,
    TableBasin,
    lone_catchments,
    showers,
    write_basin,
)
from tests.support import call

ONE_CSV = """
name: table
step: 1d
gauges: {area_km2: 172.8}
discharge: {file: data.csv, units: mm/d}
forcing:
  rain: {file: data.csv, units: mm}
"""


def one_csv(folder, columns=("flow", "rain")):
    """1 mm/d is 2 m3/s here."""
    site = TableBasin(folder)
    site.write("basin.yaml", ONE_CSV + PERIODS)
    pd.DataFrame(showers() * [RUNOFF_SHARE, 1], DAYS, columns).to_csv(folder / "data.csv")
    return site


def checked(folder):
    return pd.read_csv(folder / "data_check.csv", index_col="series")


def test_one_csv_of_flow_and_rain_is_a_basin(tmp_path, capsys):
    site = one_csv(tmp_path)
    prepared = site.preprocess()
    assert prepared.graph.gauges.id.tolist() == ["table"]
    np.testing.assert_allclose(prepared.read_forcing("rain", STEPS), showers(), rtol=1e-6)
    np.testing.assert_allclose(prepared.index.discharge[STEPS - prepared.steps.start], showers(), rtol=1e-6)
    assert checked(site.folder).runoff_over_rain["gauge table"] == RUNOFF_SHARE
    assert read_footprint(site.folder / "graph.h5") is None
    assert outline(prepared).is_diagram

    # The runoff model needs no position.
    assert "steady radiation of 35.5" in capsys.readouterr().out
    water = {name: prepared.read_forcing(name, STEPS)[:, 0] for name in ("rain", *CHANNELS)}
    lost = water["interception"] + water["evaporation"]
    kept = water["rain"] - water["surface_runoff"] - water["baseflow"] - lost
    np.testing.assert_allclose(np.diff(water["storage"]), kept[1:], atol=1e-3)
    assert lost.max() == pytest.approx(0.0023 * 0.408 * 35.5 * (12 + 17.8) * 10**0.5, rel=1e-3)
    assert Replay(prepared).after(STEPS[100]).state.storage_mm[0] == pytest.approx(water["storage"][100])

    twice = site.preprocess("basin.gauges.area_km2=345.6")
    np.testing.assert_allclose(twice.index.discharge, 2 * prepared.index.discharge)


def test_a_column_named_after_the_lone_gauge_is_its_flow_and_never_its_rain(tmp_path):
    np.testing.assert_allclose(one_csv(tmp_path, ("table", "rain")).channel("rain"), showers(), rtol=1e-6)
    site = one_csv(tmp_path, ("table", "N"))
    with pytest.raises(InputError, match=r"state which is rain as basin\.forcing\.rain\.variable"):
        site.channel("rain")
    np.testing.assert_allclose(site.channel("rain", "basin.forcing.rain.variable=N"), showers(), rtol=1e-6)


@pytest.mark.parametrize(("units", "per_mm"), [("mm", 1), ("in/day", 1 / 25.4), ("kg m-2 s-1", 1 / 86_400)])
def test_a_depth_of_flow_is_taken_over_each_gauges_whole_area(tmp_path, units, per_mm):
    site = write_basin(tmp_path)
    expected = site.discharge()
    (RUNOFF_SHARE * per_mm * site.table("rain.csv")).to_csv(tmp_path / "discharge.csv")
    np.testing.assert_allclose(site.discharge(f"basin.discharge.units={units}"), expected)


def test_hourly_depths_of_flow_make_a_daily_mean(tmp_path):
    site = one_csv(tmp_path)
    hours = pd.date_range("2020-01-01 01:00", periods=48, freq="h", tz="UTC", name="time")
    pd.DataFrame({"flow (mm)": 0.25}, hours).to_csv(tmp_path / "data.csv")
    np.testing.assert_allclose(site.discharge("basin.discharge.units=null")[:3, 0], [12, 12, np.nan])


def test_metres_are_a_water_level_and_no_depth_of_flow(tmp_path):
    with pytest.raises(InputError, match="'m' are not units of discharge"):
        one_csv(tmp_path).discharge("basin.discharge.units=m")


def test_a_depth_of_flow_on_terrain_follows_the_stated_area(tiny):
    before = open_prepared(tiny.folder)
    with tiny.discharge() as table:
        table *= 3.6 / before.graph.gauges.stated_area_km2
    tiny.call("preprocess", "basin.discharge.units=mm/h")
    np.testing.assert_allclose(open_prepared(tiny.folder).index.discharge, before.index.discharge, rtol=1e-5)
    gauges = pd.read_csv(tiny.root / "gauges.csv")
    gauges.assign(area_km2=1.001 * gauges.area_km2).to_csv(tiny.root / "gauges.csv", index=False)
    tiny.call("preprocess", "basin.discharge.units=mm/h")
    after = open_prepared(tiny.folder)
    assert after.graph.fingerprint == before.graph.fingerprint
    np.testing.assert_allclose(after.index.discharge, 1.001 * before.index.discharge, rtol=1e-5)


def test_caravans_own_file_is_read_as_it_is(real_data, tmp_path):
    folder = real_data / "troubles/caravan_mm_per_day"
    expected = json.loads((folder / "expected.json").read_text())
    site = one_csv(tmp_path)
    (tmp_path / "data.csv").write_text((folder / "camels_00000001.csv").read_text().replace("2021-", "2020-"))
    flow = site.discharge(f"basin.gauges.area_km2={expected['area_km2']}")
    assert (np.isfinite(flow).sum(), np.nansum(flow)) == pytest.approx((expected["count"], expected["sum"]))
    assert np.nansum(site.channel("rain")) == 6


def test_numbers_in_parquet_are_exactly_those_of_the_same_table_as_text(tmp_path):
    site = write_basin(tmp_path)
    table = site.table("rain.csv").assign(left=np.arange(len(DAYS)), other=1.5)
    table.iloc[3, 0] = np.nan
    table.to_csv(tmp_path / "discharge.csv")
    table.astype({"low": "float32", "left": "int16"}).to_parquet(tmp_path / "discharge.parquet")
    np.testing.assert_array_equal(site.discharge("basin.discharge.file=discharge.parquet"), site.discharge())


def test_a_gauge_may_have_no_record(tmp_path, capsys):
    site = write_basin(tmp_path)
    site.edit("discharge.csv", lambda table: table.drop(columns="left"))
    discharge = site.preprocess().index.discharge
    assert np.isnan(discharge).all(0).tolist() == [False, True, False]
    assert "no record, so forecast but neither trained on nor scored: left" in capsys.readouterr().out


def test_a_stray_column_may_be_the_absent_gauges_so_it_must_be_listed(tmp_path):
    site = write_basin(tmp_path)
    site.edit("discharge.csv", lambda table: table.rename(columns={"left": "lfet"}))
    with pytest.raises(InputError, match=r"no column for left.*it has lfet.*basin\.discharge\.no_record"):
        site.discharge()
    flow = site.discharge("basin.discharge.no_record=[left,right]")
    assert np.isnan(flow).all(0).tolist() == [False, True, True]
    with pytest.raises(InputError, match="no_record: lists lfet, which is no gauge"):
        site.discharge("basin.discharge.no_record=[lfet]")


def test_every_sub_catchment_needs_its_rain(tmp_path):
    site = write_basin(tmp_path)
    site.edit("rain.csv", lambda table: table.assign(left=np.nan))
    with pytest.raises(InputError, match=r"rain\.csv: does not cover the basin.*at gauge left$"):
        site.preprocess()
    site.edit("rain.csv", lambda table: table.drop(columns="left"))
    with pytest.raises(InputError, match=r"rain\.csv: has no column for left"):
        site.channel("rain")


@pytest.mark.parametrize(("position", "borrows"), [("10,50.2", True), ("10,52", False), (",", False)])
def test_a_gap_is_filled_from_a_near_neighbour_alone(tmp_path, position, borrows):
    site = write_basin(tmp_path, f"id,area_km2,lon,lat\nbig,990,10,50\nsmall,10,{position}\n")
    site.edit("rain.csv", lambda table: table.assign(small=table.small.mask(DAYS.month == 3)))
    march = site.channel("rain")[DAYS.month == 3]
    np.testing.assert_array_equal(march[:, 1], march[:, 0] if borrows else np.nan)


def test_stations_serve_gauges_that_have_positions_near_them(tmp_path):
    site = write_basin(tmp_path, PLACED)
    site.write("stations.csv", "id,lon,lat\ns1,10,50.2\ns2,10,49.8\n")
    pd.DataFrame({"s1": 2.0, "s2": 4.0}, DAYS).to_csv(tmp_path / "rain.csv")
    stations = "basin.forcing.rain.stations=stations.csv"
    np.testing.assert_allclose(site.channel("rain", stations)[0], [3, 2, 3], atol=0.01)
    site.write("gauges.csv", PLACED + "far,10,,20,50\n")
    with pytest.raises(InputError, match=r"nearest station is 7\d\d km from gauge far"):
        site.channel("rain", stations)
    site.write("gauges.csv", PLACED + "lost,10,,,\n")
    with pytest.raises(InputError, match="stations can be used only where every gauge has a position, and lost has"):
        site.channel("rain", stations)


def test_a_grid_is_averaged_over_a_disc_around_each_gauge(tmp_path):
    site = write_basin(tmp_path, PLACED)
    lat, lon = np.arange(49.705, 50.5, 0.01), np.arange(9.705, 10.6, 0.01)
    wet_north = np.broadcast_to(np.where(lat > 50, 8.0, 0)[:, None], (3, len(lat), len(lon)))
    grid = xr.Dataset({"rain": (("time", "lat", "lon"), wet_north)}, {"time": DAYS[:3], "lat": lat, "lon": lon})
    grid.to_netcdf(tmp_path / "rain.nc")
    np.testing.assert_allclose(site.channel("rain", "basin.forcing.rain.file=rain.nc")[0], [4, 8, 4], atol=0.05)
    site.write("gauges.csv", lone_catchments(1))
    with pytest.raises(InputError, match="a grid can be used only where every gauge has a position, and g0 has"):
        site.channel("rain", "basin.forcing.rain.file=rain.nc")


def test_the_layers_have_the_shapes_that_the_table_tells(tmp_path):
    site = write_basin(tmp_path, PLACED.replace("10.3,50", ","))
    site.preprocess()
    has_shape = {
        layer: [shape is not None for shape in pyogrio.raw.read(site.folder / "network.gpkg", layer=layer)[2]]
        for layer in ("gauges", "edges", "catchments")
    }
    assert has_shape == {"gauges": [True, True, False], "edges": [True, False], "catchments": [False] * 3}


def test_one_odd_gauge_among_many_passes_and_is_listed(tmp_path, capsys):
    site = write_basin(tmp_path, lone_catchments(20))
    site.edit("discharge.csv", lambda table: table.assign(g3=30 * table.g3, g4=table.g4 / 100, g5=2.4 * table.g5))
    assert site.preprocess().index.odd_gauges == {"g3": 15, "g4": 0.005, "g5": 1.2}
    assert "g3 (15), g4 (0.005), g5 (1.2)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("gauges", "wrong", "factor", "message"),
    [
        (1, 1, 35.31, "1 of 1 gauges.*likely cause is ft3/s read as m3/s"),
        (1, 1, 0.001, "1 of 1 gauges.*likely cause is m3/s read as l/s"),
        (20, 20, 1000, "20 of 20 gauges.*likely cause is l/s read as m3/s"),
        (20, 3, 35.31, "3 of 20 gauges.*likely cause is a wrong area_km2"),
    ],
)
def test_a_file_in_the_wrong_units_stops(tmp_path, gauges, wrong, factor, message):
    site = write_basin(tmp_path, lone_catchments(gauges))
    site.edit("discharge.csv", lambda table: table * np.where(np.arange(gauges) < wrong, factor, 1))
    with pytest.raises(InputError, match=f"(?s){message}"):
        site.preprocess()
    assert not (site.folder / "graph.h5").exists()


@pytest.mark.parametrize(("units", "cause"), [("m3/s", "mm/d read as m3/s"), ("mm/d", "m3/s read as mm/d")])
def test_depths_and_flows_are_told_apart_where_every_gauge_is_within_the_limits(tmp_path, units, cause):
    site = write_basin(tmp_path, "id,area_km2\n" + "".join(f"g{area},{area}\n" for area in range(40, 280, 20)))
    if units == "m3/s":
        (RUNOFF_SHARE * site.table("rain.csv")).to_csv(tmp_path / "discharge.csv")
    with pytest.raises(InputError, match=rf"likely cause is {cause}, without which its median would be 0\.5:"):
        site.preprocess(f"basin.discharge.units={units}")


def test_a_depth_that_is_read_as_a_flow_is_named(tmp_path):
    with pytest.raises(InputError, match=r"mm/d read as m3/s \(0\.5\)"):
        one_csv(tmp_path).preprocess("basin.gauges.area_km2=5000", "basin.discharge.units=m3/s")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("basin.dams.file=dams.csv", "dams needs a terrain section"),
        ("basin.forcing.rain.zones=zones.tif", "a raster as forcing.rain.zones needs a terrain section"),
        ("basin.inflows.gate={file: gate.csv, points: points.csv}", "inflows.gate.points needs a terrain section"),
        ("basin.gauges.area_km2=3", "either file, the gauge table, or the area_km2 of a lone gauge"),
    ],
)
def test_what_does_not_go_with_a_table_is_refused(tmp_path, argument, message):
    with pytest.raises(InputError, match=message):
        write_basin(tmp_path).basin(argument)


@pytest.mark.parametrize(
    ("name", "links", "attributes", "odd"),
    [
        ("quebec", 0, 0, []),
        ("iguacu", 11, 0, []),
        ("rhine", 161, 67, ["2139", "2155", "2418", "3026", "4007"]),
        ("camels_daymet", 0, 25, []),
        ("caravan_us", 0, 25, ["06847900", "12041200"]),
    ],
)
def test_a_real_basin_is_prepared_as_it_is_given(real_data, tmp_path, name, links, attributes, odd):
    # On the larger ones, the runoff model would take most of the time.
    with_runoff = name in ("quebec", "iguacu")
    call("preprocess", f"basin={real_data / name}", f"out={tmp_path}", f"basin.runoff.enabled={with_runoff}")
    prepared = open_prepared(tmp_path / name)
    graph, stated = prepared.graph, pd.read_csv(real_data / name / "gauges.csv", dtype={"id": str})
    assert graph.gauges.id.tolist() == stated.id.tolist()
    assert (graph.downstream >= 0).sum() == links
    np.testing.assert_allclose((graph.catchment_weights() > 0) @ graph.area_km2, stated.area_km2)
    assert graph.user_attributes.catchments.shape == (len(stated), attributes)
    assert set(odd) <= set(prepared.index.odd_gauges)
    assert len(prepared.index.odd_gauges) <= 0.15 * len(stated)

    day = "2014-06-09" if name == "iguacu" else "2005-08-22"
    step = np.array([pd.Timestamp(day).timestamp() // prepared.index.step_s], int)
    stored = {
        "rain": prepared.read_forcing("rain", step)[0, graph.gauges.node],
        "discharge": prepared.index.discharge[step[0] - prepared.steps.start],
    }
    for series, values in stored.items():
        (path,) = (real_data / name).glob(f"{series}.*")
        raw = pd.read_csv(path, index_col=0, parse_dates=True) if path.suffix == ".csv" else pd.read_parquet(path)
        np.testing.assert_allclose(values, raw.loc[pd.Timestamp(day), stated.id], rtol=1e-6)


@pytest.mark.parametrize(
    ("units", "cause"), [("ft3/s", "m3/s read as ft3/s, without which"), ("mm/d", "in mm/d; they look like m3/s")]
)
def test_the_rhine_in_the_wrong_units_stops(real_data, tmp_path, units, cause):
    with pytest.raises(InputError, match=cause):
        call("preprocess", f"basin={real_data / 'rhine'}", f"out={tmp_path}", f"basin.discharge.units={units}")
