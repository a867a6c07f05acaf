"""Flow directions from other programs."""

import json

import numpy as np
import pytest

from pipeline.conf.terrain import Gauges, Terrain
from pipeline.errors import InputError
from pipeline.sources.raster import read_raster
from pipeline.terrain import routing
from pipeline.terrain.build import build_graph
from tests.pipeline.terrain.valleys import COLS, ROWS, build, gauge, random_basin, valley_d8
from tests.support import write_raster

# The code that points to each neighbour, with north up; in the centre, that of a pit.
ROSES = {
    "esri": [[32, 64, 128], [16, 0, 1], [8, 4, 2]],
    "whitebox": [[64, 128, 1], [32, 0, 2], [16, 8, 4]],
    "taudem": [[4, 3, 2], [5, 0, 1], [6, 7, 8]],
    "grass": [[3, 2, 1], [4, 0, 8], [5, 6, 7]],
    "pcraster": [[7, 8, 9], [4, 5, 6], [1, 2, 3]],
    "saga": [[7, 0, 1], [6, 255, 2], [5, 4, 3]],
}
OUTLET = [gauge("a", 50, 30)]
OUTLET_KM2 = pytest.approx(51 * 0.61, rel=2e-3)


def recoded(esri, coding):
    codes = np.full(esri.shape, -32768, np.int16)
    for old, new in zip(np.ravel(ROSES["esri"]), np.ravel(ROSES[coding]), strict=True):
        codes[esri == old] = new
    return codes


@pytest.mark.parametrize("coding", ROSES)
def test_each_coding_is_recognised_without_stated_areas(tmp_path, coding):
    assert build(tmp_path, recoded(valley_d8(), coding), OUTLET, kind="d8").gauges.area_km2[0] == OUTLET_KM2
    for seed in range(3):
        dem, listed = random_basin(seed, noise_m=2)
        raster = read_raster(write_raster(tmp_path / "dem.tif", dem, cell=500), None, "")
        esri = next(routing.from_dem(raster, 0, "open", []))
        places = [gauge(row["id"], row["row"], row["col"]) for row in listed]
        expected = build(tmp_path, dem, places, cell=500)
        graph = build(tmp_path, recoded(esri, coding), places, kind="d8", cell=500, nodata=-32768)
        assert graph.fingerprint == expected.fingerprint


def test_grass_marks_water_that_leaves_its_region_as_negative(tmp_path):
    codes = recoded(valley_d8(), "grass")
    codes[0] *= -1
    assert build(tmp_path, codes, OUTLET, kind="d8").gauges.area_km2[0] == OUTLET_KM2


def test_a_raster_that_reads_two_ways_needs_an_area_or_its_coding(tmp_path):
    slope = np.full((60, 61), 16, np.uint8)  # west to ESRI, and south-west to Whitebox
    outlet = [gauge("a", 20, 10)]
    near = {"snap_km": 0.05}
    with pytest.raises(InputError, match=r"could be in the codes of esri or whitebox.* basin\.terrain\.d8_codes"):
        build(tmp_path, slope, outlet, kind="d8")
    for coding, cells in (("esri", 51), ("whitebox", 21)):
        stated = build(tmp_path, slope, outlet, kind="d8", options=near, terrain={"d8_codes": coding})
        assert stated.gauges.area_km2[0] == pytest.approx(cells / 100, rel=2e-3)
    by_area = build(tmp_path, slope, [gauge("a", 20, 10, area_km2=0.51)], kind="d8", options=near)
    assert by_area.gauges.area_km2[0] == pytest.approx(0.51, rel=2e-3)


def test_a_stated_coding_that_the_values_contradict_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"not in the codes of basin\.terrain\.d8_codes=esri.*fit.*taudem"):
        build(tmp_path, recoded(valley_d8(), "taudem"), OUTLET, kind="d8", terrain={"d8_codes": "esri"})


@pytest.mark.parametrize("values", [np.where(COLS == 30, 16, 1), 300 + ROWS], ids=["loops", "a DEM"])
def test_a_raster_that_is_sound_in_no_coding_is_refused(tmp_path, values):
    with pytest.raises(InputError, match=r"t\.tif: .*(run in a circle|no flow directions)"):
        build(tmp_path, values.astype(np.int16), OUTLET, kind="d8")


FAULTS = {"pair": [[1, 16]], "square": [[1, 4], [64, 16]], "sink": [[68]]}  # ArcGIS sums the codes at a sink


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize(("row", "col"), [(56, 10), (51, 10), (51, 30)], ids=["far", "at the divide", "just below"])
def test_faults_outside_the_basin_do_not_matter(tmp_path, fault, row, col):
    codes = valley_d8()
    codes[row : row + len(fault), col : col + len(fault[0])] = fault
    graph = build(tmp_path, codes, [gauge("a", 50, 30, area_km2=31.1)], kind="d8")
    assert graph.gauges.area_km2[0] == OUTLET_KM2


@pytest.mark.parametrize("background", [0, 255, -1, -9999])
def test_an_undeclared_background_does_not_matter(tmp_path, background):
    codes = np.pad(valley_d8(), ((0, 9), (0, 9)), constant_values=background)
    assert build(tmp_path, codes, OUTLET, kind="d8").gauges.area_km2[0] == OUTLET_KM2


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_on_the_river_is_refused_by_its_place(tmp_path, fault):
    codes = valley_d8()
    codes[20 : 20 + len(fault), 30 : 30 + len(fault[0])] = fault
    with pytest.raises(InputError, match=r"(circle|value 68).* at \(503050, 4997950\), inside the basin"):
        build(tmp_path, codes, OUTLET, kind="d8")


# Without its area, the smallest gauge snaps to a cell that drains 30 km2.
@pytest.mark.parametrize(("table", "tolerance"), [("gauges.csv", 0.005), ("gauges_no_areas.csv", 0.08)])
@pytest.mark.parametrize("trouble", ["d8_whitebox", "d8_loop_outside_basin"])
def test_the_cances_troubled_rasters_give_its_areas(real_data, trouble, table, tolerance):
    folder = real_data / "troubles" / trouble
    sites = build_graph(Terrain(d8=folder / "d8.tif", cell_km=1), Gauges(file=folder / table))[0].gauges
    expected = json.loads((folder / "expected.json").read_text())
    assert dict(zip(sites.id, sites.area_km2, strict=True)) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("coding", ROSES)
def test_the_moselles_directions_are_recognised_in_each_coding(real_data, tmp_path, coding):
    esri = read_raster(real_data / "moselle/fdir.asc", "EPSG:3035", "")
    corner = (esri.lattice.transform.c, esri.lattice.transform.f)
    path = write_raster(tmp_path / "t.tif", recoded(esri.values, coding), "EPSG:3035", 500, corner)
    (tmp_path / "g.csv").write_text("id,x,y\nPerl,4058119,2935597\n")
    sites = build_graph(Terrain(d8=path, cell_km=12), Gauges(file=tmp_path / "g.csv"))[0].gauges
    assert sites.area_km2[0] == pytest.approx(11_636, rel=1e-3)


def test_the_iguacus_small_raster_is_sound_in_two_codings_and_its_table_decides(real_data):
    terrain = Terrain(d8=real_data / "iguacu/d8.tif", cell_km=11)
    sites = build_graph(terrain, Gauges(file=real_data / "iguacu/gauges_on_d8.csv"))[0].gauges
    np.testing.assert_allclose(sites.area_km2, sites.stated_area_km2, rtol=0.1)
