"""The flow between the gauges: river.nc, river.gpkg and places."""

import runpy
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import shapely
import xarray as xr

from pipeline import api
from pipeline.conf.places import PlaceTable
from pipeline.errors import InputError
from pipeline.inference import forecaster
from pipeline.inference.distribution import Forecasts
from pipeline.inference.places import UNGAUGED_ERROR, PlaceBands, untied_share
from pipeline.inference.placing import read_places
from pipeline.simulation.truth import Truth
from pipeline.store.graph import read_footprint, read_graph
from pipeline.terrain.graph import DamSites
from tests.pipeline.preparation.table_basins import GAUGES, PLACED, write_basin
from tests.support import QUICK, RIVER, ROOT, call, forecasts, snapshot, write_places

NOW = pd.Timestamp("2020-02-15 07:00")
AT_NOW = ("device=cpu", "run=r", f"issue_time={NOW.isoformat()}")


@pytest.fixture(scope="module")
def graph(shared_tiny):
    return read_graph(shared_tiny.folder / "graph.h5")


@pytest.fixture
def placed(shared_tiny, graph, tmp_path):
    def place(points, snap_km=None, **columns):
        write_places(tmp_path / "places.csv", points, **columns)
        table = PlaceTable(file=tmp_path / "places.csv", snap_km=snap_km)
        return read_places(table, graph, read_footprint(shared_tiny.folder / "graph.h5"))

    return place


def ungauged(graph):
    return np.setdiff1d(np.arange(len(graph.downstream)), graph.gauges.node)


def issued(site, *arguments):
    site.call("forecast", *AT_NOW, *arguments)
    return max(site.run("r").glob("forecasts/*"), key=lambda folder: folder.stat().st_mtime_ns)


def reaches(folder):
    described, _, lines, values = pyogrio.raw.read(folder / "river.gpkg")
    return pd.DataFrame(dict(zip(described["fields"], values, strict=True))).assign(line=shapely.from_wkb(lines))


def test_a_forecast_gives_every_reach_and_its_places_agree_with_it_and_the_hindcast(river, graph, monkeypatch):
    nodes = [*ungauged(graph)[[0, -1]], graph.gauges.node[1]]
    points = [*graph.outlets()[nodes[:2]], (graph.gauges.stated_lon[1], graph.gauges.stated_lat[1])]
    places = write_places(river.root / "my.csv", points, id=["=1+1", "007", "at"], flood_m3s=[1e-9, np.nan, 1e9])
    folder = issued(river, places)
    flow, live = xr.load_dataset(folder / "river.nc"), xr.load_dataset(folder / "forecast.nc").isel(issue_time=0)
    assert flow.discharge.dims == ("node", "lead") and (flow.discharge > 0).all()
    assert live.gauge.values.tolist() == [*graph.gauges.id, "=1+1", "007", "at"]
    np.testing.assert_array_equal(flow.discharge[[*graph.gauges.node, *nodes]], live.discharge)
    np.testing.assert_array_equal(flow.downstream, graph.downstream)
    np.testing.assert_array_equal(flow.time, NOW + pd.to_timedelta([1, 2, 3, 4], "h"))
    assert flow.attrs | {"title": ""} == live.attrs | {"title": ""} and "simulated" in flow.source
    for name in ("discharge", "discharge_quantile"):
        np.testing.assert_array_equal(live[name].sel(gauge="at"), live[name].sel(gauge="SIM02"))
    np.testing.assert_allclose(live.flood_chance[3:, 0], [1, np.nan, 0], atol=0.01)
    assert "'=1+1" in set(pd.read_csv(folder / "forecast.csv").gauge) & set(pd.read_csv(folder / "places.csv").id)
    table = reaches(folder)
    np.testing.assert_array_equal(table[[f"lead_{lead}" for lead in (1, 2, 3, 4)]], flow.discharge)
    np.testing.assert_array_equal(table.peak_m3s, flow.discharge.max("lead"))
    assert shapely.is_valid(table.line).all()
    starts = shapely.get_coordinates(shapely.get_point(table.line[:-1], 0))
    np.testing.assert_array_equal(starts, np.column_stack([flow.lon, flow.lat])[:-1])

    before = api.results(*river.arguments, "run=r")
    summary = (river.run("r") / "summary.csv").read_text()
    monkeypatch.setattr(forecaster, "MOST_NODE_VALUES", 500)  # so that a chunk's issue times come in parts
    river.call("evaluate", "device=cpu", "run=r", places)
    after = api.results(*river.arguments, "run=r")
    for name in ("discharge", "discharge_quantile"):
        np.testing.assert_allclose(after.forecasts[name].sel(issue_time=NOW), live[name], rtol=1e-4, atol=1e-6)
        np.testing.assert_array_equal(after.forecasts[name][:, :3], before.forecasts[name])
    np.testing.assert_array_equal(after.stitched.discharge[:, :3], before.stitched.discharge)
    pd.testing.assert_frame_equal(after.scores[: len(before.scores)], before.scores, check_dtype=False)
    assert (river.run("r") / "summary.csv").read_text() == summary
    assert after.scores.nse["007"].isna().all() and not after.scores["count"]["007"].any()
    river.call("compare")
    assert set(pd.read_csv(river.folder / "compare/all/compare.csv").gauge) == {*graph.gauges.id, "(median)"}


def test_with_rain_members_and_other_runs_the_river_is_their_mean(river):
    river.call("train", *QUICK, *RIVER, "train.epochs=1", "seed=1", "run=other")
    rain, leads = xr.load_dataset(river.rain).rain, pd.to_timedelta([1, 2, 3, 4], "h")
    coming = rain.sel(time=NOW + leads).rename(time="step").assign_coords(step=leads).expand_dims(time=[NOW])

    def under(extra_mm, run, *arguments):
        members = xr.concat([coming + extra for extra in extra_mm], "number").assign_attrs(units="mm")
        members.drop_encoding().to_dataset(name="rain").to_netcdf(river.root / "coming.nc")
        source = (f"rain_forecast.file={river.root / 'coming.nc'}", "rain_forecast.accumulated=false")
        river.call("forecast", *AT_NOW, f"run={run}", *source, *arguments)
        return forecasts(max(river.run(run).glob("forecasts/*")), file="river.nc")

    each = [under([0], "r"), under([20], "r"), *[under([0, 20], "other")] * 2]
    assert each[1].sum() > each[0].sum()
    np.testing.assert_allclose(under([0, 20], "r", "evaluate.ensemble=[other]"), np.mean(each, 0), rtol=1e-5)


def test_a_model_that_knows_only_the_gauges_refuses_places_and_leaves_no_river(river, graph):
    places = write_places(river.root / "places.csv", graph.outlets()[:1])
    folder = issued(river, places)
    shutil.copy(river.run() / "best.pt", river.run("r"))
    before = snapshot(river.folder)
    for command, arguments in (("forecast", AT_NOW), ("evaluate", AT_NOW[:2])):
        with pytest.raises(InputError, match="forecasts only at the gauges"):
            river.call(command, *arguments, places)
    assert snapshot(river.folder) == before
    assert issued(river) == folder
    assert not {path.stem for path in folder.iterdir()} & {"river", "places"}


def test_a_place_takes_its_rivers_node(graph, placed):
    nodes, area_km2 = np.arange(len(graph.downstream)), graph.attributes["upstream_area_km2"]
    np.testing.assert_array_equal(placed(graph.outlets()).node, nodes)
    beside = placed(graph.outlets() + 0.002, area_km2=area_km2)
    np.testing.assert_array_equal(beside.node, nodes)
    np.testing.assert_allclose(beside.moved_km, 0.277, atol=0.002)


def test_between_two_nodes_a_place_gets_about_the_area_that_it_drains(shared_tiny, graph, placed):
    truth = Truth(shared_tiny.settings().basin)
    points = np.column_stack([graph.rivers.lon, graph.rivers.lat])
    true_km2 = truth.upstream_km2(truth.cells_at(points))
    found_km2 = graph.attributes["upstream_area_km2"][placed(points).node]
    assert np.quantile(np.abs(np.log(found_km2 / true_km2))[true_km2 > 40], 0.9) < 0.25


def test_bad_places_are_refused_by_name(graph, placed):
    southmost = graph.rivers.lat.argmin()
    away = [(graph.rivers.lon[southmost], graph.rivers.lat[southmost] - 0.1)]
    with pytest.raises(InputError, match=r"line 2: place p0 lies on no river.* 1[01]\.\d km away"):
        placed(away)
    assert placed(away, snap_km=12).moved_km > 10
    for message, columns in {
        r"no river of 9000 km2.* km away": {"area_km2": 9000},
        "sim01 has the id of a gauge": {"id": ["sim01"]},
        "has -1 as area_km2": {"area_km2": -1},
    }.items():
        with pytest.raises(InputError, match=message):
            placed(graph.outlets()[:1], **columns)
    with pytest.raises(InputError, match="lists no place"):
        placed(np.empty((0, 2)))


def test_the_band_widens_with_the_land_that_no_gauge_ties_down(graph):
    nodes, observed = np.arange(len(graph.downstream)), np.ones(3, bool)
    share = untied_share(graph, observed)
    assert not share[graph.gauges.node].any() and share.min() >= 0 and 0.9 < share.max() < 1
    below_a_gauge = np.setdiff1d(graph.downstream[graph.gauges.node[1:]], graph.gauges.node)
    assert (untied_share(graph, ~observed)[below_a_gauge] > share[below_a_gauge]).any()
    outlet = graph.gauges.node[0]
    regulated = replace(graph.gauges, regulated=np.array([True, False, False]))
    dammed = untied_share(replace(graph, gauges=regulated, dams=DamSites(node=np.array([outlet]))), observed)
    np.testing.assert_array_equal(dammed > share, (graph.nearest_gauge() == 0) & (nodes != outlet))

    score = np.array([-1.6449, -0.6745, 0, 0.6745, 1.6449])
    gauges = Forecasts(np.full((1, 3, 1), 10.0), np.tile(10 * np.exp(0.1 * score), (1, 3, 1, 1)))
    bands = PlaceBands(graph, nodes, observed, np.zeros(3))
    found = bands.appended(gauges, np.full((1, len(nodes), 1), 2.0))
    expected = np.exp(np.sqrt(0.1**2 + UNGAUGED_ERROR**2 * share)[:, None] * score)
    np.testing.assert_allclose(found.quantiles[0, 3:, 0] / found.point[0, 3:], expected, rtol=1e-4)
    dry = PlaceBands(graph, nodes, observed, np.ones(3)).appended(
        Forecasts(0 * gauges.point, 0 * gauges.quantiles), np.zeros((1, len(nodes), 1))
    )
    assert dry.quantiles.min() == 0 and dry.quantiles.max() < 0.01


@pytest.mark.parametrize("gauges", [GAUGES, PLACED], ids=["no positions", "positions"])
def test_without_terrain_the_river_is_known_at_the_gauges(tmp_path, gauges):
    site = write_basin(tmp_path, gauges)
    graph = site.preprocess().graph
    call("train", *site.arguments(*QUICK, *RIVER, "train.epochs=1", "run=r"))

    def forecast(*arguments):
        call("forecast", *site.arguments("device=cpu", "issue_time=2020-11-20", *arguments))
        return next(site.folder.glob("runs/r/forecasts/*"))

    folder = forecast()
    flow = forecasts(folder, file="river.nc")
    np.testing.assert_array_equal(flow[graph.gauges.node], forecasts(folder, file="forecast.nc")[0])
    table = reaches(folder)
    assert table.gauge_id.tolist() == ["left", "right", "low"]
    assert shapely.is_valid(table.line).tolist() == [gauges == PLACED] * 3
    with pytest.raises(InputError, match=r"11\.1 km from the nearest gauge" if gauges == PLACED else "no positions"):
        forecast(write_places(tmp_path / "far.csv", [(10, 50.1)]))
    if gauges == PLACED:
        near = forecasts(forecast(write_places(tmp_path / "near.csv", [(10, 50.205)])), file="forecast.nc")
        np.testing.assert_array_equal(near.sel(gauge="p0"), near.sel(gauge="left"))


def test_the_benchmarks_truth_is_what_the_gauges_measured(shared_river, graph):
    truth = Truth(shared_river.settings().basin)
    measured = pd.read_csv(shared_river.root / "discharge.csv", index_col=0, parse_dates=True)
    true = truth.flow(truth.cells_at(graph.outlets()[graph.gauges.node]), *measured.index.values[[0, -1]])
    assert np.nanmax(np.abs(measured.to_numpy() / true.to_numpy() - 1)) < 0.12  # the rating's error

    benchmark = runpy.run_path(str(ROOT / "benchmarks/ungauged_error.py"))["main"]
    table = benchmark([*shared_river.arguments, "run=r", "device=cpu"]).loc[1]
    assert table.sites["gauges"] == 3 and table.sites["all ungauged"] == len(ungauged(graph))
    assert table.coverage["all ungauged"] > 0.5
