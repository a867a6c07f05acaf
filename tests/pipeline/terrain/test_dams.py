import numpy as np
import pytest
from pyproj import CRS

from pipeline.conf.terrain import Dams
from pipeline.errors import InputError
from pipeline.sources.dams import read_dams
from pipeline.store.graph import gauge_listing, read_graph, write_graph
from pipeline.terrain.graph import Footprint
from tests.pipeline.terrain.valleys import build, gauge, valley

GAUGES = [gauge("high", 20, 30), gauge("middle", 26, 30), gauge("low", 50, 30)]


def table(folder, text, **options):
    (folder / "dams.csv").write_bytes(text.encode())
    return Dams(file=folder / "dams.csv", **options)


def dams_at(folder, *dams):
    """Each is an id, a row, a column, an area and a storage."""
    rows = [f"{name},{500_050 + 100 * c},{4_999_950 - 100 * r},{area},{m3}\n" for name, r, c, area, m3 in dams]
    return table(folder, "id,x,y,area_km2,storage_m3\n" + "".join(rows))


def first_gauges(graph):
    return dict(zip(graph.dams.id, graph.gauges.id[graph.nearest_gauge()[graph.dams.node]], strict=True))


def test_dams_are_placed_counted_and_stored_and_leave_the_nodes_alone(tmp_path, capsys):
    dams = dams_at(
        tmp_path,
        ("above", 19, 32, "", 5e6),
        ("below", 21, 29, 13.4, 1e3),
        ("pond", 40, 28, 0.25, 9e9),
        ("past the outlet", 52, 30, "", ""),
        ("far away", 900, 30, "", ""),
    )
    graph = build(tmp_path, valley(), GAUGES, 3, dams=dams)
    assert first_gauges(graph) == {"above": "high", "below": "middle", "pond": "low"}
    np.testing.assert_allclose(graph.dams.area_km2, [12.2, 13.4, 0.27], rtol=0.1)
    printed = capsys.readouterr().out
    assert "3 in the basin, 2 outside it dropped" in printed
    assert "): high\n" in printed  # the large dam holds back 74% of middle's catchment
    plain = build(tmp_path, valley(), GAUGES, 3)
    assert plain.fingerprint == graph.fingerprint
    assert "regulated" not in gauge_listing(plain.gauges)

    write_graph(tmp_path / "graph.h5", graph, Footprint(np.zeros((1, 1)), (1,) * 6, ""), "", False)
    stored = read_graph(tmp_path / "graph.h5")
    np.testing.assert_equal(vars(stored.dams), vars(graph.dams))
    assert gauge_listing(stored.gauges).regulated.tolist() == [True, False, False]


@pytest.mark.parametrize("gauge_km2", [16.5, 18.9, 21.4])
def test_a_gauge_that_snaps_past_a_dam_keeps_its_side_of_it(tmp_path, gauge_km2):
    dams = dams_at(tmp_path, ("above", 29.7, 30, 21, ""), ("at", 30, 30, "", ""), ("below", 30.3, 30, 17, ""))
    graph = build(tmp_path, valley(), [gauge("a", 30, 30, area_km2=gauge_km2), gauge("b", 59, 30)], dams=dams)
    assert first_gauges(graph) == {"above": "a", "at": "a", "below": "b"}
    assert graph.gauges.regulated.tolist() == [True, False]


def test_a_header_alone_is_a_basin_without_dams(tmp_path):
    graph = build(tmp_path, valley(), GAUGES, dams=table(tmp_path, "id,name,lon,lat,storage_m3\n"))
    assert (len(graph.dams.id), graph.dams.node.dtype, graph.gauges.regulated) == (0, np.int64, None)


def test_a_table_saved_by_a_spreadsheet_reads_like_a_clean_one(tmp_path):
    clean = "id,name,lon,lat,area_km2,storage_m3\n007,Red Rock,-92.98,41.37,31916.5,2e9\nb,,-93,42,,\n"
    saved = "\ufeffDams\r\n\r\nID;Name;Longitude;Latitude;Area (km²);Storage [m³]\r\n"
    saved += "007;Red Rock;-92,98;41,37;31916,5;2000000000\r\n;;;;;\r\nb;;-93;42;0;n/a\r\n"
    one, other = (read_dams(table(tmp_path, text), CRS(32632)) for text in (clean, saved))
    np.testing.assert_equal(vars(one), vars(other))
    assert (one.id[0], one.x[0], one.storage_m3[0], one.crs) == ("007", -92.98, 2e9, CRS(4326))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,lon,lat\n", "no header row with the columns id"),
        ("id,lon,lat\na,1,2\nA,1,2\n", "line 3: dam A is listed twice"),
        ("id,lon,lat\na,1,\n", "line 2: dam a has no position"),
        ("id,lon,lat\na,41,-93\n", "latitude of -93"),
        ("id,x,y,storage_m3\na,1,2,3\nb,1,2,3\nTotal,2,4,6\n", "line 4: Total is a row of totals and no dam"),
        ("id,lon,lat,storage_m3\na,1,2,-9\n", "negative"),
        ("id,lon,lat,storage (acre ft)\na,1,2,9\n", "storage_acre_ft but no storage_m3"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"dams\.csv.*{message}"):
        read_dams(table(tmp_path, text), CRS(32632))
