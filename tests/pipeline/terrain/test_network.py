import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from pipeline.conf.terrain import Gauges, Terrain
from pipeline.errors import InputError
from pipeline.simulation.landscape import make_landscape, place_gauges
from pipeline.terrain import upscaling
from pipeline.terrain.build import build_graph
from tests.pipeline.terrain.valleys import ROWS, build, gauge, valley
from tests.support import write_raster


@given(st.integers(0, 1000), st.sampled_from([0.5, 1.5, 4]))
@settings(max_examples=8)
def test_areas_and_nesting_are_exact_at_any_cell_size(tmp_path_factory, seed, cell_km):
    rng = np.random.default_rng(seed)
    land = make_landscape(300, 0.5, rng)
    cells, first_gauge = place_gauges(land, 4, rng)
    listed = [
        gauge(f"g{n}", *divmod(cell, land.elevation_m.shape[1]), area_km2=land.upstream_km2[cell])
        for n, cell in enumerate(cells)
    ]
    graph = build(tmp_path_factory.mktemp("t"), land.elevation_m, listed, cell_km, cell=500)
    np.testing.assert_allclose(graph.gauges.area_km2, land.upstream_km2[cells], rtol=2e-3)
    assert graph.gauges.downstream.tolist() == [-1, *first_gauge[land.downstream[cells[1:]]]]
    drained = graph.area_km2.copy()
    for node, below in enumerate(graph.downstream[:-1]):
        assert below > node
        drained[below] += drained[node]
    np.testing.assert_allclose(drained, graph.attributes["upstream_area_km2"])
    np.testing.assert_allclose(drained[graph.gauges.node], graph.gauges.area_km2)
    np.testing.assert_allclose((graph.catchment_weights() > 0) @ graph.area_km2, graph.gauges.area_km2)
    np.testing.assert_allclose(graph.attributes["to_outlet_km"][graph.gauges.node], land.to_outlet_km[cells], rtol=2e-3)


@pytest.mark.parametrize("nodata", [-9999, None])
def test_voids_pits_and_flats_on_the_river_lose_no_area(tmp_path, nodata):
    dem = valley()
    dem[10:14, 28:33], dem[25, 30], dem[35:45, 25:36] = -9999, 20, dem[44, 30]
    graph = build(tmp_path, dem, [gauge("a", 59, 30)], nodata=nodata)
    assert graph.gauges.area_km2[0] == pytest.approx(36.6, rel=2e-3)


def test_a_clipped_dem_does_not_leak_over_a_low_point_of_its_rim(tmp_path):
    dem = valley()
    dem[20, :30] = dem[20, 30] - 0.01 * np.arange(30, 0, -1)  # a trench to the western rim, lower than the river
    graph = build(tmp_path, np.pad(dem, 3, constant_values=np.nan), [gauge("a", 62, 33)])
    assert graph.gauges.area_km2[0] == pytest.approx(36.6, rel=2e-3)


@pytest.mark.parametrize("sea", [np.nan, 0])
@pytest.mark.parametrize("base", [-99, 0])
def test_rivers_that_end_at_the_sea_stay_apart(tmp_path, sea, base):
    dem = np.pad(np.hstack([valley(), valley() + 0.25]) + base, ((0, 5), (0, 0)), constant_values=sea)
    graph = build(tmp_path, dem, [gauge("west", 30, 30), gauge("east", 30, 91), gauge("mouth", 57, 30)])
    assert graph.gauges.downstream.tolist() == [2, -1, -1]
    np.testing.assert_allclose(graph.gauges.area_km2, [18.9, 18.9, 35.4], rtol=0.03)
    assert (graph.downstream < 0).sum() == 2


def test_a_clip_around_two_basins_keeps_both_outlets(tmp_path):
    dem = np.pad(np.hstack([valley(), valley() + 0.25]), 3, constant_values=np.nan)
    graph = build(tmp_path, dem, [gauge("west", 62, 33), gauge("east", 62, 94)])
    np.testing.assert_allclose(graph.gauges.area_km2, 36.6, rtol=0.02)


def test_a_geographic_raster_has_true_areas(tmp_path):
    graph = build(tmp_path, valley(), [gauge("a", 59, 30)], 3, crs="EPSG:4326", cell=0.01, corner=(10, 60.3))
    assert graph.gauges.area_km2[0] == pytest.approx(0.6 * 111.412 * 0.61 * 55.80, rel=1e-3)  # a degree at 60 N
    assert graph.gauges.lon[0] == pytest.approx(10.305)


def test_gauges_snap_by_area_or_to_the_stream_and_never_share_a_node(tmp_path):
    listed = [gauge("area", 40, 34, area_km2=25), gauge("none", 20, 31), gauge("twin", 40, 34, area_km2=24.9)]
    sites = build(tmp_path, valley(), listed, 3).gauges
    np.testing.assert_allclose(sites.area_km2, [25, 12.8, 24.4], rtol=0.01)
    np.testing.assert_allclose(sites.moved_km[:2], [0.4, 0.1], rtol=0.01)
    assert len(set(sites.node)) == 3


def test_the_check_lists_wrong_areas_and_nesting_until_they_are_accepted(tmp_path):
    listed = [gauge("low", 59, 30, area_km2=90, downstream_id="high"), gauge("high", 20, 30, area_km2=12.8)]
    with pytest.raises(
        InputError, match=r"(?s)g.csv.*low.*area off by -59%; wrong nesting.*high.*drains to low.*accept"
    ):
        build(tmp_path, valley(), listed)
    assert build(tmp_path, valley(), listed, options={"accept": ["low", "high"]}).gauges.downstream.tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (valley(), {"crs": None}, "t.tif: has no CRS; state it as basin.terrain.crs"),
        (valley()[:20], {}, "gauge a .* lies off the raster"),
        (np.where(ROWS > 20, np.nan, valley()), {}, "gauge a .* lies off the data"),
        (valley(), {"cell_km": 0.02}, "coarser than"),
    ],
)
def test_bad_terrain_is_refused_by_name(tmp_path, values, options, message):
    with pytest.raises(InputError, match=message):
        build(tmp_path, values, [gauge("a", 59, 30)], **options)


def test_a_raster_past_the_size_limit_is_refused_before_it_is_loaded(tmp_path):
    placed = {"crs": "EPSG:32632", "transform": Affine.scale(2, -2), "dtype": "float32"}
    with rasterio.open(tmp_path / "t.tif", "w", "GTiff", 200_000, 100_000, 1, **placed, tiled=True, sparse_ok=True):
        pass
    with pytest.raises(InputError, match=r"200000 x 100000 cells, over the limit .* crop it"):
        build_graph(Terrain(dem=tmp_path / "t.tif", cell_km=1), Gauges(file=tmp_path / "g.csv"))


def test_nodes_are_described_alike_in_one_block_of_rows_and_in_many(tmp_path, monkeypatch):
    dem = valley() + np.sin(ROWS) / 4
    whole = build(tmp_path, dem, [gauge("a", 50, 30)])
    monkeypatch.setattr(upscaling, "BLOCK_CELLS", 100)
    pieces = build(tmp_path, dem, [gauge("a", 50, 30)])
    assert pieces.fingerprint == whole.fingerprint
    for name, values in whole.attributes.items():
        np.testing.assert_allclose(pieces.attributes[name], values)


def test_the_moselles_clipped_dem_gives_the_reference_area(real_data, tmp_path):
    (tmp_path / "g.csv").write_text("id,x,y\nPerl,4058119,2935597\n")
    terrain = Terrain(dem=real_data / "moselle/dem.asc", crs="EPSG:3035", cell_km=12)
    assert build_graph(terrain, Gauges(file=tmp_path / "g.csv"))[0].gauges.area_km2[0] == pytest.approx(
        11_636, rel=0.02
    )


@pytest.mark.parametrize("cut", ["sea", "border"])
def test_skjern_with_nodata_around_it_and_no_stated_areas(real_data, tmp_path, cut):
    with rasterio.open(real_data / "skjern/dem_100m.tif") as file:
        dem, corner = file.read(1), (file.bounds.left, file.bounds.top)
    outside = dem <= 0 if cut == "sea" else ~ndimage.binary_erosion(np.ones(dem.shape), iterations=5)
    write_raster(tmp_path / "t.tif", np.where(outside, np.nan, dem), "EPSG:25832", corner=corner)
    stated = pd.read_csv(real_data / "skjern/gauges.csv")
    stated[["id", "x", "y"]].to_csv(tmp_path / "g.csv", index=False)
    sites = build_graph(Terrain(dem=tmp_path / "t.tif", cell_km=4), Gauges(file=tmp_path / "g.csv"))[0].gauges
    large = stated.area_km2 > 500
    np.testing.assert_allclose(sites.area_km2[large], stated.area_km2[large], rtol=0.02)
