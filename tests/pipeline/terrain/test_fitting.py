import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.conf.load import PACKAGED
from pipeline.conf.terrain import Gauges, Terrain
from pipeline.errors import InputError
from pipeline.terrain.build import build_graph
from tests.pipeline.terrain.valleys import build, gauge, links, random_basin, valley
from tests.support import write_raster

FIT = {"fit_to_gauges": True}


@pytest.mark.parametrize("dem", ["prism", "gridmet"])
@pytest.mark.parametrize(("basin", "least"), [("crb", 16), ("dsmrb", 32)])
def test_iowas_4_km_dems_pass_only_when_fitted(real_data, capsys, basin, least, dem):
    gauges = Gauges(file=PACKAGED / f"{basin}_gauges.csv")
    terrain = {"dem": real_data / f"iowa/dem_{dem}_4km.tif", "cell_km": 4}
    with pytest.raises(InputError, match=r"(?s)disagrees with.*054\d{5} .*area off by.*terrain.rivers.*fit_to_gauges"):
        build_graph(Terrain(**terrain), gauges)
    sites = build_graph(Terrain(**terrain, **FIT), gauges)[0].gauges
    stated = pd.read_csv(gauges.file, dtype=str, keep_default_na=False)
    assert links(sites) == stated.downstream_id.tolist()
    assert (np.abs(sites.area_km2 / stated.area_km2.astype(float) - 1) <= 0.25).sum() >= least
    assert len(set(sites.node)) == len(stated)
    assert "by construction" in capsys.readouterr().out


def test_fitting_brings_skjerns_2_km_catchments_nearer_to_those_at_100_m(real_data, tmp_path):
    fine, table = real_data / "skjern/dem_100m.tif", real_data / "skjern/gauges.csv"
    with rasterio.open(fine) as file:
        dem, transform = file.read(1, masked=True).filled(np.nan), file.transform
    height, width = (size // 20 for size in dem.shape)
    averaged = np.nanmean(dem[: 20 * height, : 20 * width].reshape(height, 20, width, 20), (1, 3))
    coarse = write_raster(tmp_path / "t.tif", averaged, "EPSG:25832", 2000, (transform.c, transform.f))
    down_m, across_m = 100 * (np.indices(dem.shape) + 0.5)
    x, y = transform.c + across_m, transform.f - down_m

    def catchments(path, accept=(), **options):
        graph, footprint = build_graph(Terrain(dem=path, cell_km=4, **options), Gauges(file=table, accept=accept))
        wide, _, west, _, high, north = footprint.transform
        cols, rows = np.floor([(x - west) / wide, (y - north) / high]).astype(int) + 1
        nodes = np.pad(footprint.node, 1, constant_values=-1)
        node = nodes[rows.clip(0, len(nodes) - 1), cols.clip(0, nodes.shape[1] - 1)]
        return (graph.catchment_weights() > 0)[:, node] & (node >= 0)

    true = catchments(fine)
    unfitted, fitted = (
        np.mean((true & found).sum((1, 2)) / (true | found).sum((1, 2)))
        for found in (catchments(coarse, tuple(pd.read_csv(table).id)), catchments(coarse, **FIT))
    )
    print(f"mean intersection over union: {unfitted:.3f} unfitted, {fitted:.3f} fitted")
    assert fitted > unfitted


@given(st.integers(0, 1000))
@settings(max_examples=6)
def test_stated_links_and_areas_come_out_of_a_coarse_dem_that_is_mostly_noise(tmp_path_factory, seed):
    dem, listed = random_basin(seed, noise_m=40)
    listed = [row | {"area_km2": 16 * row["area_km2"]} for row in listed]
    graph = build(tmp_path_factory.mktemp("t"), dem, listed, 8, terrain=FIT, cell=2000)
    assert links(graph.gauges) == [row["downstream_id"] for row in listed]
    np.testing.assert_allclose(graph.gauges.area_km2, graph.gauges.stated_area_km2, rtol=0.1)
    np.testing.assert_allclose((graph.catchment_weights() > 0) @ graph.area_km2, graph.gauges.area_km2)


@pytest.mark.parametrize("cell_m", [1000, 2000], ids=["mended", "redrawn"])
def test_gauges_in_one_cell_or_smaller_than_one_get_a_node_each_and_a_miss_is_flagged(tmp_path, capsys, cell_m):
    listed = [
        gauge("river", 40, 30, area_km2=900, downstream_id=""),
        gauge("twin", 40, 30, area_km2=700, downstream_id="river"),
        gauge("creek", 40, 30, area_km2=0.5, downstream_id="river"),
        gauge("ditch", 20, 20, area_km2=0.001, downstream_id="twin"),
    ]
    scale = (cell_m / 1000) ** 2
    listed = [row | {"area_km2": scale * row["area_km2"]} for row in listed]
    sites = build(tmp_path, valley(), listed, cell_m / 1000, terrain=FIT, cell=cell_m).gauges
    assert links(sites) == ["", "river", "river", "twin"]
    np.testing.assert_allclose(sites.area_km2[:3] / scale, [900, 700, 0.5], rtol=0.07)
    assert len(set(sites.node)) == 4
    printed = capsys.readouterr().out
    assert "still disagrees with 1 of 4" in printed and "ditch" in printed


@pytest.mark.parametrize(
    ("high", "message"),
    [
        (gauge("high", 20, 30, downstream_id="low"), "needs every gauge's area_km2, and high has none"),
        (gauge("high", 20, 30, area_km2=9), "downstream_id filled in: gauge high seems to drain to low"),
        (gauge("high", 20, 58, area_km2=1, downstream_id="low"), "no channel can run from gauge high"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused_by_name(tmp_path, high, message):
    dem = valley()
    dem[:, 42:48] = np.nan
    with pytest.raises(InputError, match=message):
        build(tmp_path, dem, [gauge("low", 50, 30, area_km2=21), high], terrain=FIT)
