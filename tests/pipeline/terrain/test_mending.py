"""`fit_to_gauges` on a raster that is worth keeping where it agrees with the table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.conf.terrain import Dams, Gauges, Terrain
from pipeline.errors import InputError
from pipeline.sources.raster import read_raster
from pipeline.terrain.build import build_graph
from tests.pipeline.terrain.valleys import build, build_with_footprint, gauge, links, random_basin, valley, valley_d8

FIT = {"fit_to_gauges": True}
RIVER = [
    gauge("low", 55, 30, area_km2=33, downstream_id=""),  # the raster gives 34.2
    gauge("middle", 35, 30, area_km2=24, downstream_id="low"),  # 22.0, where it stands
    gauge("high", 10, 30, area_km2=6.7, downstream_id="middle"),
]
NEAR = {"snap_km": 0.05}
both_rasters = pytest.mark.parametrize(("kind", "values"), [("d8", valley_d8()), ("dem", valley())], ids=["d8", "dem"])


def catchments(graph, footprint, shape=(60, 61), corner=(500_000, 5_000_000)):
    """(gauges, rows, columns): whether each cell of the raster drains to each gauge."""
    wide, _, west, _, high, north = footprint.transform
    top, left = round((north - corner[1]) / high), round((west - corner[0]) / wide)
    node = np.full(shape, -1)
    node[top : top + footprint.node.shape[0], left : left + footprint.node.shape[1]] = footprint.node
    return (graph.catchment_weights() > 0)[:, node] & (node >= 0)


@both_rasters
def test_a_raster_that_agrees_is_left_as_it_is(tmp_path, kind, values):
    plain, fitted = (build(tmp_path, values, RIVER, kind=kind, terrain=terrain) for terrain in ({}, FIT))
    assert fitted.fingerprint == plain.fingerprint


@both_rasters
def test_canals_beside_the_river_get_land_of_their_own_and_no_other_catchment_changes(tmp_path, kind, values):
    canals = [
        gauge("canal", 34, 30, area_km2=3, downstream_id="middle"),
        gauge("feeder", 25, 30, area_km2=1, downstream_id="canal"),
    ]
    with pytest.raises(InputError, match=r"(?s)canal.*area off by.*basin\.terrain\.fit_to_gauges=true"):
        build(tmp_path, values, RIVER + canals, kind=kind, options=NEAR)
    before = build_with_footprint(tmp_path, values, RIVER, kind=kind, options=NEAR)
    graph, footprint = build_with_footprint(tmp_path, values, RIVER + canals, kind=kind, options=NEAR, terrain=FIT)
    assert links(graph.gauges) == ["", "low", "middle", "middle", "canal"]
    np.testing.assert_allclose(graph.gauges.area_km2[3:], [3, 1], rtol=0.02)
    np.testing.assert_array_equal(catchments(graph, footprint)[:3], catchments(*before))


@both_rasters
def test_two_gauges_on_one_cell_are_nested_as_the_table_says(tmp_path, kind, values):
    twins = [
        RIVER[0],
        gauge("below", 35, 30, area_km2=22, downstream_id="low"),
        gauge("above", 35, 30, area_km2=22, downstream_id="below"),
    ]
    for listed in (twins, twins[::-1]):
        sites = build(tmp_path, values, listed, kind=kind, terrain=FIT).gauges
        assert links(sites) == [row["downstream_id"] for row in listed]
        np.testing.assert_allclose(sites.area_km2, sites.stated_area_km2, rtol=0.04)


def two_valleys():
    """The western river ends in the eastern one. Rows 0 to 55 hold 34.2 km2 of each."""
    codes = np.hstack([valley_d8(), valley_d8()])
    codes[58, 30:91] = 1
    return codes


FORK = [
    gauge("both", 59, 91, area_km2=72.6, downstream_id=""),
    gauge("west", 55, 30, area_km2=34.2, downstream_id="both"),
    gauge("east", 55, 91, area_km2=34.2, downstream_id="both"),
]


@pytest.mark.parametrize("headwater_is_gauged", [False, True])
def test_a_tributary_that_the_raster_sends_astray_returns_to_its_river(tmp_path, headwater_is_gauged):
    listed = [*FORK, gauge("head", 10, 30, area_km2=6.7, downstream_id="west")] if headwater_is_gauged else FORK
    true = catchments(*build_with_footprint(tmp_path, two_valleys(), listed, kind="d8", options=NEAR), (60, 122))
    astray = two_valleys()
    astray[25, 30:91] = 1  # the western river's upper half crosses the divide
    built = build_with_footprint(tmp_path, astray, listed, kind="d8", options=NEAR, terrain=FIT)
    assert links(built[0].gauges) == [row["downstream_id"] for row in listed]
    found = catchments(*built, (60, 122))
    assert ((true & found).sum((1, 2)) / (true | found).sum((1, 2))).min() > 0.97


def test_a_gauge_with_too_much_land_gives_up_the_stream_that_brings_it(tmp_path):
    astray = two_valleys()
    astray[25, 30:91] = 1
    listed = [FORK[2] | {"downstream_id": ""}]
    found = catchments(*build_with_footprint(tmp_path, astray, listed, kind="d8", terrain=FIT), (60, 122))[0]
    assert found[:50, 61:].mean() > 0.98 and found[:, :61].mean() < 0.02


def test_an_accepted_gauge_keeps_its_land_and_a_stated_outlet_drains_to_no_gauge(tmp_path):
    listed = [
        gauge("low", 55, 30, area_km2=27.5, downstream_id=""),
        gauge("spring", 35, 30, area_km2=50, downstream_id="low"),
    ]
    options = NEAR | {"accept": ["low", "spring"]}
    sites = build(tmp_path, valley_d8(), listed, kind="d8", options=options, terrain=FIT).gauges
    np.testing.assert_allclose(sites.area_km2, [34.16, 21.96], rtol=2e-3)
    listed = [listed[0], RIVER[2] | {"downstream_id": ""}, gauge("brook", 50, 29, area_km2=0.3, downstream_id="low")]
    sites = build(tmp_path, valley_d8(), listed, kind="d8", options=NEAR, terrain=FIT).gauges
    assert links(sites) == ["", "", "low"]
    np.testing.assert_allclose(sites.area_km2, [27.45, 6.71, 0.3], rtol=2e-3)


def test_a_dam_keeps_its_side_of_a_gauge_on_cells_that_were_cut_up(tmp_path):
    (tmp_path / "dams.csv").write_text("id,x,y\nabove,503050,4996520\nbelow,503050,4996380\n")
    listed = [*RIVER, gauge("ditch", 45, 20, area_km2=0.02, downstream_id="low")]
    graph = build(tmp_path, valley_d8(), listed, kind="d8", terrain=FIT, dams=Dams(file=tmp_path / "dams.csv"))
    assert graph.gauges.area_km2[3] == pytest.approx(0.02, rel=0.1)
    assert graph.gauges.id[graph.nearest_gauge()[graph.dams.node]].tolist() == ["middle", "low"]


@given(st.integers(0, 1000), st.sampled_from([0, 5, 40]))
@settings(max_examples=12)
def test_any_dem_ends_with_the_tables_links_and_passes_the_check(tmp_path_factory, seed, noise_m):
    dem, listed = random_basin(seed, noise_m)
    listed.append(listed[1] | {"id": "canal", "area_km2": 2})
    graph = build(tmp_path_factory.mktemp("t"), dem, listed, 2, terrain=FIT, cell=500)
    assert links(graph.gauges) == [row["downstream_id"] for row in listed]
    assert not any(graph.gauges.problem)
    np.testing.assert_allclose((graph.catchment_weights() > 0) @ graph.area_km2, graph.gauges.area_km2)


@pytest.mark.parametrize(
    ("kind", "name", "most_changed"), [("d8", "flowdir_d8_esri_30s.tif", 1), ("dem", "dem_30s.tif", 5)]
)
def test_the_rhine_follows_its_table_and_keeps_the_catchments_that_agree(real_data, kind, name, most_changed):
    path, table = real_data / "rhine" / name, real_data / "rhine/gauges.csv"
    stated = pd.read_csv(table, dtype=str, keep_default_na=False)
    before = build_graph(Terrain(**{kind: path}, cell_km=6), Gauges(file=table, accept=tuple(stated.id)))
    after = build_graph(Terrain(**{kind: path}, cell_km=6, **FIT), Gauges(file=table))
    sites = after[0].gauges
    assert links(sites) == stated.downstream_id.tolist()
    assert not any(sites.problem)

    lattice = read_raster(path, None, "").lattice
    corner = (lattice.transform.c, lattice.transform.f)
    old, new = (catchments(*built, lattice.shape, corner) for built in (before, after))
    agreed = before[0].gauges.problem == ""
    overlap = ((old & new).sum((1, 2)) / (old | new).sum((1, 2)))[agreed]
    miss = np.abs(sites.area_km2 / sites.stated_area_km2 - 1)
    was_off = np.array(["area off" in problem for problem in before[0].gauges.problem])
    print(f"{(overlap == 1).sum()} of {agreed.sum()} agreeing catchments kept; least overlap {overlap.min():.3f}")
    print(f"miss of area: median {np.median(miss):.1%}, most {miss.max():.1%}, mended {miss[was_off].max():.1%}")
    assert (overlap < 1).sum() <= most_changed and overlap.min() > 0.95
    assert miss[was_off].max() < 0.05
