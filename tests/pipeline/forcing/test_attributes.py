import numpy as np
import pytest

from pipeline.conf.attributes import Attributes
from pipeline.errors import InputError
from pipeline.forcing.attributes import user_attributes
from pipeline.preparation.edits import require_unedited
from pipeline.store.graph import read_footprint, read_graph
from tests.pipeline.preparation.table_basins import write_basin
from tests.support import snapshot, write_raster

TABLE = """,id,name,Clay,cover,code
0,right,Right River,20.5,ice,3
1,elsewhere,Other River,1,crop,3
2,low,Low River,-9999,forest,7
3,left,Left River,10,Forest.,
"""
FILE = "basin.attributes.file=attributes.csv"


def from_table(folder, text, *arguments):
    """The catchments' values by name, and what was said."""
    site, said = write_basin(folder), []
    site.write("attributes.csv", text)
    found = user_attributes(site.basin(FILE, *arguments), site.graph(), None, said.append)
    return dict(zip(found.names, found.catchments.T.tolist(), strict=True)), " ".join(said)


def test_a_table_gives_numbers_and_classes_and_names_what_it_leaves_out(tmp_path):
    found, said = from_table(tmp_path, TABLE)
    expected = {
        "clay": [np.nan, 10, 20.5],
        "cover=crop": [0, 0, 0],
        "cover=forest": [1, 1, 0],
        "cover=ice": [0, 0, 1],
        "code": [7, np.nan, 3],
    }
    np.testing.assert_equal(found, expected)
    assert "left out, as neither numbers nor classes: name" in said


def test_the_column_id_goes_before_others_that_look_like_ids(tmp_path):
    found, _ = from_table(tmp_path, "zone_id,id,source\n1,low,map\n2,left,map\n3,right,map\n")
    assert found == {"zone_id": [1, 2, 3]}


def test_classes_and_exclusions_can_be_stated(tmp_path):
    found, _ = from_table(tmp_path, TABLE, "basin.attributes.classes=[code]", "basin.attributes.exclude=[Clay]")
    np.testing.assert_equal(found, {"code=3": [0, np.nan, 1], "code=7": [1, np.nan, 0]})


def test_a_gauge_with_no_row_is_missing_unless_a_stray_row_may_be_its_own(tmp_path):
    found, said = from_table(tmp_path, "id,clay\nlow,1\nright,2\n")
    np.testing.assert_equal(found, {"clay": [1, np.nan, 2]})
    assert "no row for left" in said
    with pytest.raises(InputError, match="no row for left; it has lfet"):
        from_table(tmp_path, "id,clay\nlow,1\nright,2\nlfet,3\n")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (TABLE.replace("20.5", "2O.5"), [], "line 2: '2O.5' in column clay is not a number"),
        (TABLE.replace("elsewhere", "low"), [], "line 4: gauge low is listed twice"),
        (TABLE.replace("code", "clay"), [], "two columns named clay"),
        (TABLE, ["basin.attributes.exclude=[sand]"], "no column or raster sand"),
        ("id,name\nlow,a\nleft,b\nright,c\n", [], "holds no attribute"),
        ("id,clay\n", [], "no row for any gauge"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, arguments, message):
    with pytest.raises(InputError, match=message):
        from_table(tmp_path, text, *arguments)


def test_tables_are_joined_by_id_and_may_not_repeat_a_name(tmp_path):
    (tmp_path / "attributes2.csv").write_text("gauge_id;sand\nleft;1,5\nright;2\nlow;3\n")
    both = "basin.attributes.file=attributes*.csv"
    found, _ = from_table(tmp_path, "id,clay\nlow,4\nleft,5\nright,6\n", both)
    assert found == {"clay": [4, 5, 6], "sand": [3, 1.5, 2]}
    with pytest.raises(InputError, match="gives sand, as another file"):
        from_table(tmp_path, "id,sand\nlow,4\nleft,5\nright,6\n", both)


def test_changing_attributes_redoes_neither_the_network_nor_a_shard(tmp_path, monkeypatch):
    site = write_basin(tmp_path)
    plain = site.preprocess().graph
    assert (plain.user_attributes.nodes.shape, plain.user_attributes.catchments.shape) == ((3, 0), (3, 0))
    shards = {path: state for path, state in snapshot(site.folder / "shards").items() if path.name != "index.h5"}
    monkeypatch.delattr("pipeline.preparation.graph.sub_catchment_graph")

    site.write("attributes.csv", "id,clay\nlow,4\nleft,5\nright,6\n")
    prepared = site.preprocess(FILE)
    graph = prepared.graph
    assert (graph.user_attributes.names, graph.fingerprint) == (("clay",), plain.fingerprint)
    assert graph.user_attributes.nodes[graph.gauges.node, 0].tolist() == [4, 5, 6]
    site.write("attributes.csv", "id,clay\nlow,7\nleft,5\nright,6\n")
    with pytest.raises(InputError, match="raw files of the attributes have changed"):
        require_unedited(site.basin(FILE), prepared)
    assert site.preprocess(FILE).graph.user_attributes.catchments[:, 0].tolist() == [7, 5, 6]
    assert site.preprocess().graph.user_attributes.names == ()
    assert shards.items() <= snapshot(site.folder / "shards").items()


@pytest.fixture
def from_raster(shared_tiny, tmp_path, monkeypatch):
    """For rasters of 200 x 200 cells around the simulated basin, which lies at 42 N, 40 W."""
    monkeypatch.setattr("pipeline.forcing.weights.LEAST_POINTS", 100_000)
    graph, footprint = read_graph(shared_tiny.folder / "graph.h5"), read_footprint(shared_tiny.folder / "graph.h5")

    def read(values, corner=(-40.2, 42.2), **settings):
        path = write_raster(tmp_path / "soil.tif", values, "EPSG:4326", 0.002, corner)
        basin = shared_tiny.settings().basin.model_copy(update={"attributes": Attributes(file=path, **settings)})
        return graph, user_attributes(basin, graph, footprint, print)

    return read


LATITUDE = np.tile(42.199 - 0.002 * np.arange(200)[:, None], 200)


def test_a_raster_is_averaged_over_each_node_and_each_catchment(from_raster):
    graph, found = from_raster(LATITUDE)
    assert found.names == ("soil",)
    np.testing.assert_allclose(found.nodes[:, 0], graph.lat, atol=2e-4)
    np.testing.assert_allclose(found.catchments[:, 0], graph.catchment_weights() @ graph.lat, atol=2e-4)


def test_a_raster_of_few_whole_numbers_is_counted_by_class(from_raster):
    cover = np.where(LATITUDE > 42, 10, 40).astype(np.uint8)
    graph, found = from_raster(cover)
    assert found.names == ("soil=10", "soil=40")
    np.testing.assert_allclose(found.nodes.sum(1), 1)
    assert found.nodes[graph.lat.argmax()].tolist() == pytest.approx([1, 0])
    assert 0.1 < found.catchments[0, 0] < 0.9
    _, averaged = from_raster(cover, classes=[])
    np.testing.assert_allclose(averaged.nodes[:, 0], found.nodes @ [10, 40])


def test_land_without_data_is_missing_and_not_zero(from_raster):
    graph, found = from_raster(np.where(LATITUDE > 42, 30.0, -9999))
    assert np.isnan(found.nodes[graph.lat.argmin(), 0])
    np.testing.assert_allclose(found.nodes[~np.isnan(found.nodes)], 30)
    with pytest.raises(InputError, match=r"soil\.tif: does not cover the basin"):
        from_raster(LATITUDE, corner=(10, 50))


def test_a_raster_needs_terrain(tmp_path):
    site = write_basin(tmp_path)
    write_raster(tmp_path / "soil.tif", np.ones((2, 2)))
    with pytest.raises(InputError, match="a raster needs terrain"):
        user_attributes(site.basin("basin.attributes.file=soil.tif"), site.graph(), None, print)
