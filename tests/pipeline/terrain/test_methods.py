"""Burning in mapped rivers, and the paper's resample-then-route."""

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from pyproj import Transformer

from pipeline.conf.load import PACKAGED, load
from pipeline.conf.settings import Settings
from pipeline.conf.terrain import Gauges, Terrain
from pipeline.errors import InputError
from pipeline.sources.raster import read_raster
from pipeline.store.graph import read_graph
from pipeline.terrain.build import build_graph
from tests.pipeline.terrain.valleys import build, gauge, valley
from tests.support import QUICK

# A canal that takes the valley's river at row 30 and leads it out of the raster, five columns to the east.
CANAL = shapely.LineString([(503_050, 4_996_950), (503_550, 4_996_450), (503_550, 4_993_000)])
ON_CANAL = [gauge("canal", 50, 35, area_km2=25)]


def write_lines(path, shape=CANAL, crs="EPSG:32632", **options):
    if crs:
        shape = shapely.transform(shape, Transformer.from_crs(32632, crs, always_xy=True).transform, interleaved=False)
    pyogrio.raw.write(path, shapely.to_wkb([shape]), [], [], geometry_type=shape.geom_type, crs=crs, **options)
    return path


@pytest.mark.parametrize(
    ("name", "crs"), [("r.geojson", "EPSG:4326"), ("r.shp", "EPSG:3035"), ("r.gpkg", "EPSG:32632")]
)
def test_water_follows_a_burnt_river_and_elevations_stay_true(tmp_path, name, crs):
    near = {"snap_km": 0.1}
    with pytest.raises(InputError, match="area off by"):
        build(tmp_path, valley(), ON_CANAL, 0.1, options=near)
    rivers = write_lines(tmp_path / name, shapely.MultiLineString([CANAL]), crs)
    graph = build(tmp_path, valley(), ON_CANAL, 0.1, options=near, terrain={"rivers": rivers})
    assert graph.gauges.area_km2[0] == pytest.approx(25, rel=0.1)
    assert graph.attributes["elevation_m"].min() >= 100


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_bad_river_files_are_refused_by_name(tmp_path):
    (tmp_path / "cut.geojson").write_bytes(write_lines(tmp_path / "whole.geojson").read_bytes()[:-30])
    write_lines(tmp_path / "two.gpkg", layer="rivers")
    for path, message in {
        tmp_path / "absent.shp": "no such file",
        tmp_path / "cut.geojson": "cannot be read as a vector file",
        write_lines(tmp_path / "lake.gpkg", CANAL.buffer(99)): "holds no lines",
        write_lines(tmp_path / "bare.shp", crs=None): "has no CRS",
        write_lines(tmp_path / "far.gpkg", shapely.LineString([(0, 0), (9, 9)])): "none of its lines crosses",
        write_lines(tmp_path / "two.gpkg", layer="roads"): r"has several layers of lines \(rivers, roads\)",
    }.items():
        with pytest.raises(InputError, match=f"{path.name}: {message}"):
            build(tmp_path, valley(), ON_CANAL, terrain={"rivers": path})


def test_natural_earths_rivers_mend_most_of_the_des_moines(real_data):
    table = PACKAGED / "dsmrb_gauges.csv"
    gauges = Gauges(file=table, accept=tuple(pd.read_csv(table, dtype=str).id))

    def within_a_quarter(rivers):
        terrain = Terrain(dem=real_data / "iowa/dem_prism_4km.tif", cell_km=4, rivers=rivers)
        sites = build_graph(terrain, gauges)[0].gauges
        return (np.abs(sites.area_km2 / sites.stated_area_km2 - 1) <= 0.25).sum()

    plain, burnt = within_a_quarter(None), within_a_quarter(real_data / "iowa/rivers_natural_earth.geojson")
    print(f"gauges within 25%: {plain} plain, {burnt} burnt")
    assert burnt >= plain + 5


def test_the_papers_method_makes_each_coarse_cell_a_node_and_flags_its_misses(tmp_path, capsys):
    listed = [gauge("low", 55, 25, area_km2=90, downstream_id="high"), gauge("high", 25, 25, area_km2=18)]
    graph = build(tmp_path, valley(24.5)[:, :60], listed, terrain={"method": "paper"})
    np.testing.assert_allclose(graph.area_km2, 1, rtol=1e-3)
    np.testing.assert_allclose(graph.gauges.area_km2, [36, 18], rtol=1e-3)
    assert graph.attributes["elevation_m"][-1] == pytest.approx(valley(24.5)[50:, 20:30].mean(), abs=0.05)
    assert "area off by -60%; wrong nesting" in capsys.readouterr().out


@pytest.mark.parametrize("option", [{"method": "paper"}, {"fit_to_gauges": True}])
def test_a_forcing_clipped_like_the_dem_covers_the_resampled_graph(real_data, option):
    basin = load(Settings, [f"basin={real_data / 'posina'}"]).basin
    graph, footprint = build_graph(basin.terrain.model_copy(update=option), basin.gauges)
    zones = read_raster(basin.forcing["temperature"].zones, None, "zones")
    rows, cols = np.nonzero(footprint.node >= 0)
    wide, _, west, _, high, north = footprint.transform
    at = zones.lattice.locate(west + wide * (cols + 0.5), north + high * (rows + 0.5), zones.lattice.crs)
    assert np.isfinite(zones.values[tuple(np.array(at, int))]).mean() > basin.forcing["temperature"].min_coverage
    assert set(footprint.node[rows, cols]) == set(range(len(graph.lon)))


def test_the_papers_graph_trains(tiny):
    before = read_graph(tiny.folder / "graph.h5")
    tiny.call("preprocess", "basin.terrain.method=paper")
    tiny.call("train", "run=paper", *QUICK)
    tiny.call("evaluate", "run=paper", "device=cpu")
    assert read_graph(tiny.folder / "graph.h5").fingerprint != before.fingerprint
    assert np.isfinite(pd.read_csv(tiny.run("paper") / "scores.csv").nse).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [("dem=null d8=d8.tif rivers=r.shp", "needs a dem"), ("method=paper fit_to_gauges=true", "not both")],
)
def test_keys_that_exclude_each_other_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load(Settings, ["basin=demo", *(f"basin.terrain.{key}" for key in keys.split())])
