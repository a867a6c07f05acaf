import json
import shutil

import h5py
import numpy as np
import pytest

from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.preparation.edits import require_unedited
from pipeline.store.basin import stored_arguments, stored_basin
from pipeline.store.index import input_fingerprints, shaping_settings, source_fingerprint
from pipeline.store.prepared import open_prepared
from tests.pipeline.preparation.table_basins import STEPS, TableBasin, write_basin
from tests.support import ROOT, TINY_BASIN, python

V2 = ROOT / "tests/stored/v2/results/tiny"


def as_typed(arguments):
    return [f"{key}={text}" for key, text in arguments.items()]


def test_the_arguments_are_stored_until_the_next_preprocessing(tmp_path, monkeypatch):
    site = write_basin(tmp_path)
    assert (stored_arguments(site.folder), stored_basin(site.folder)) == ({}, None)
    (tmp_path / "here").mkdir()
    shutil.copy(tmp_path / "rain.csv", tmp_path / "here/other.csv")
    monkeypatch.chdir(tmp_path / "here")
    typed = ["basin.forcing.rain.file=other.csv", "basin.window.past=07", "basin.periods.test=[2020-11-05,2020-12-31]"]
    prepared = site.preprocess(*typed, "seed=3")
    resolved = site.basin(*typed)

    monkeypatch.chdir(tmp_path)
    stored = as_typed(stored_arguments(site.folder))
    assert stored == [f"basin.forcing.rain.file={tmp_path / 'here/other.csv'}", *typed[1:]]
    assert site.basin(*stored).model_dump() == stored_basin(site.folder).model_dump() == resolved.model_dump()
    prepared.require_matching(site.basin(*stored))
    (remark,) = prepared.remarks(site.basin(*stored, "basin.window.past=9"))
    assert "other.csv" in remark and "basin.periods.test" in remark and "window" not in remark

    (tmp_path / "here/other.csv").write_text("edited")
    with pytest.raises(InputError, match="the raw files of rain have changed"):
        require_unedited(site.basin(*stored), prepared)
    site.preprocess()
    assert stored_arguments(site.folder) == {}


def test_a_folder_may_move_but_its_settings_may_not_change(tmp_path):
    (tmp_path / "old").mkdir()
    write_basin(tmp_path / "old").preprocess()
    site = TableBasin((tmp_path / "old").rename(tmp_path / "new"))
    prepared = open_prepared(site.folder)
    prepared.require_matching(site.basin())
    assert prepared.remarks(site.basin()) == []
    require_unedited(site.basin(), prepared)
    with pytest.raises(InputError, match=r"prepared with basin\.discharge\.units as m3/s, not l/s"):
        prepared.require_matching(site.basin("basin.discharge.units=l/s"))
    with pytest.raises(InputError, match=r"prepared with basin\.attributes\.file as its default, not a\.csv"):
        prepared.require_matching(site.basin("basin.attributes.file=a.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "truncated or damaged"),
        ("format_version: 3\narguments: {a: [", "truncated or damaged"),
        ("format_version: 3\narguments:\n  basin.step: 1h\n", "truncated or damaged"),
        ("format_version: 4\n", "from a later release"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, text, message):
    (tmp_path / "prepared.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"prepared\.yaml: .*{message}"):
        stored_arguments(tmp_path)


def test_the_module_imports_nothing_slow():
    script = "import sys, pipeline.store.basin; print(sorted({'numpy', 'pandas', 'h5py'} & set(sys.modules)))"
    assert python("-c", script).stdout == "[]\n"


FILED = TINY_BASIN.replace(
    "periods:",
    """  pet: {file: pet.csv, zones: gauges, stamp: start, nodata: [7]}
dams: {file: dams.csv}
runoff: {enabled: false}
periods:""",
)


@pytest.mark.parametrize(
    "typed",
    [
        [],
        ["basin.terrain.cell_km=3", "basin.terrain.fit_to_gauges=true", "basin.step=3h"],
        ["basin.terrain.dem=null", "basin.terrain.d8=d8.tif"],
        ["basin.forcing.pet=null", "basin.dams=null"],
        ["basin.forcing.pet.stamp=end", "basin.forcing.pet.nodata=[]", "basin.runoff.enabled=true"],
        ["basin.forcing.tmin={file: tmin-*.nc, units: K}", "basin.runoff.layers_mm=[100,400]"],
        ["basin.gauges.accept=[007,Brücke]", "basin.discharge.ids={a.1: 007, b: 'null'}"],
    ],
)
def test_version_2_gives_arguments_that_lead_to_the_same_settings(tmp_path, typed):
    (tmp_path / "basin.yaml").write_text(FILED)

    def settings(*arguments):
        return shaping_settings(load(Settings, [f"basin={tmp_path}", *arguments]).basin)

    (tmp_path / "shards").mkdir()
    with h5py.File(shutil.copy(V2 / "shards/index.h5", tmp_path / "shards"), "r+") as file:
        described = json.loads(file.attrs["description"])
        file.attrs["description"] = json.dumps(described | {"basin_settings": [settings(*typed), settings()]})
    stored = stored_arguments(tmp_path)
    assert settings(*as_typed(stored)) == settings(*typed)
    assert bool(stored) == bool(typed)


def test_version_2_opens_whole_and_matches_its_basin():
    prepared = open_prepared(V2)
    basin = load(Settings, [f"basin={V2.parents[1]}"]).basin
    prepared.require_matching(basin)
    assert shaping_settings(basin) == prepared.index.settings
    assert stored_arguments(V2) == {}
    (remark,) = prepared.remarks(basin)
    assert remark.startswith("an earlier release prepared these files")
    assert prepared.graph.fingerprint == "f784351e4ce53bf3"
    assert prepared.graph.user_attributes.nodes.shape == (len(prepared.graph.downstream), 0)


def test_version_3_without_terrain_opens_whole():
    stored = ROOT / "tests/stored/v3_table"
    prepared = open_prepared(stored / "results/table")
    graph, node = prepared.graph, prepared.graph.gauges.node
    assert stored_arguments(prepared.folder) == {"basin.window.future": "2"}
    prepared.require_matching(stored_basin(prepared.folder))
    prepared.require_matching(load(Settings, [f"basin={stored}"]).basin)
    assert graph.user_attributes.names == ("clay", "cover=forest", "cover=ice")
    np.testing.assert_array_equal(graph.user_attributes.catchments, [[20, 1, 0], [np.nan, 1, 0], [30, 0, 1]])
    np.testing.assert_array_equal(graph.lat[node], [50, 50.2, np.nan])
    assert prepared.read_forcing("snow", STEPS[:1])[0, node].tolist() == [1, 2, 3]
    assert prepared.read_forcing("gate", STEPS[:1])[0, node].tolist() == [0, 0.25, 0]


def test_new_settings_leave_the_digests_of_an_older_basin_as_they_were(tmp_path):
    """Otherwise every graph of version 2 would be made again, and its raw files would seem edited."""
    (tmp_path / "basin.yaml").write_text(TINY_BASIN)
    for name in ("dem.tif", "gauges.csv", "discharge.csv", "rain-1.nc"):
        (tmp_path / name).write_text(name)
    released = {
        "graph": "aa36cf194bec0304",
        "discharge": "785041e03806b343",
        "rain": "ffa6126393d39845",
    }  # from version 0.2.0
    basin = load(Settings, [f"basin={tmp_path}"]).basin
    now = input_fingerprints(basin)
    assert now["graph"] == released["graph"]
    for name in ("discharge", "rain"):  # the readers have changed since, so their shards are made again
        assert source_fingerprint(basin, name, method=3) == released[name] != now[name]
