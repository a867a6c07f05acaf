import functools
import operator
import os

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.runoff import CHANNELS
from pipeline.errors import InputError
from pipeline.store.prepared import open_prepared
from tests.support import QUICK, snapshot


def changed_by(site, *arguments):
    before = snapshot(site.folder)
    site.call("preprocess", *arguments)
    return {path.name.partition("-")[0] for path, state in snapshot(site.folder).items() if before.get(path) != state}


def edit_rain(site, change):
    change(xr.load_dataset(site.rain)).to_netcdf(site.rain)


def test_the_stored_files_have_the_public_layout(shared_tiny):
    with h5py.File(shared_tiny.folder / "graph.h5") as file:
        assert {"downstream", "area_km2", "lon", "lat", "elevation_m", "slope"} <= set(file["nodes"])
        assert file["gauges/id"].asstr()[:].tolist() == ["SIM01", "SIM02", "SIM03"]
        assert file["nodes/downstream"][file["gauges/node"][0]] == -1
    for path in shared_tiny.folder.rglob("*.h5"):
        with h5py.File(path) as file:
            assert file.attrs["format_version"] == 3
    columns = pd.read_csv(shared_tiny.folder / "gauges.csv").columns.tolist()
    assert columns == ["id", "node", "area_km2", "stated_area_km2", "downstream_id", "moved_km", "data"]


def test_a_rerun_redoes_only_what_a_change_affects(tiny):
    os.utime(tiny.rain)
    assert changed_by(tiny) == {"prepared.yaml"}  # the folder was copied, and that file has the raw files' paths
    assert changed_by(tiny) == set()
    with tiny.discharge() as table:
        table.iloc[600, 0] = 99
    assert changed_by(tiny) == {"index.h5", "data_check.csv"}
    assert changed_by(tiny, "basin.runoff.canopy_mm=3") == {"index.h5", "prepared.yaml", *CHANNELS}
    edit_rain(tiny, lambda data: data.assign(rain=data.rain.where(data.rain < 1, 1)))
    assert changed_by(tiny) == {"index.h5", "prepared.yaml", "data_check.csv", "rain", *CHANNELS}
    assert changed_by(tiny, "basin.terrain.cell_km=3") >= {
        "index.h5",
        "rain",
        "graph.h5",
        "gauges.csv",
        "network.png",
        "network.gpkg",
        *CHANNELS,
    }
    listed = functools.reduce(operator.iadd, open_prepared(tiny.folder).index.shards.values(), [])
    assert sorted(path.name for path in (tiny.folder / "shards").iterdir()) == sorted(["index.h5", *listed])


@pytest.mark.parametrize("name", ["graph.h5", "shards/index.h5", "shards/rain-*.h5"])
def test_a_damaged_file_stops_training_and_is_made_again(tiny, name):
    path = max(tiny.folder.glob(name), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=f"{path.name}: is truncated or damaged"):
        tiny.call("train", *QUICK, "run=other")
    assert path.name.partition("-")[0] in changed_by(tiny)
    tiny.call("train", *QUICK, "run=other")


def test_a_later_releases_file_is_neither_read_nor_replaced(tiny):
    with h5py.File(tiny.folder / "graph.h5", "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(InputError, match="format version 4"):
        tiny.call("preprocess")


def test_a_file_from_before_the_first_release_is_refused_and_made_again(tiny):
    with h5py.File(tiny.folder / "shards/index.h5", "r+") as file:
        file.attrs["format_version"] = 1
    with pytest.raises(InputError, match=r"index\.h5: has format version 1, .*; run pipeline\.preprocess$"):
        open_prepared(tiny.folder)
    assert "index.h5" in changed_by(tiny)
    assert open_prepared(tiny.folder).index.settings["basin.step"] == "1h"


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def append(path, line):
    path.write_text(path.read_text() + line)


def blank(site, first, last):
    with site.discharge() as table:
        table.loc[first:last] = np.nan


FAULTS = {
    r"dem\.tif: no such file": lambda site: (site.root / "dem.tif").unlink(),
    r"dem\.tif: .*truncated": lambda site: cut(site.root / "dem.tif"),
    r"rain-.*truncated": lambda site: cut(site.rain),
    r"gauges\.csv: gauge far .* off the raster": lambda site: append(site.root / "gauges.csv", "far,,3,50,10,\n"),
    r"discharge\.csv: duplicate": lambda site: append(site.root / "discharge.csv", "2019-12-20 00:00:00,7,7,7\n"),
    r"discharge\.csv: has no discharge in any period": lambda site: blank(site, "2019-01-01", None),
    r"rain-.*does not cover the val period": lambda site: edit_rain(site, lambda d: d.sel(time=slice("2020-02-22"))),
    r"rain-.*does not cover the basin, only": lambda site: edit_rain(site, lambda d: d.sel(lat=slice(42, None))),
    r"rain-.*does not cover the basin: part": lambda site: edit_rain(site, lambda d: d.where(d.lat > 42)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_leaves_earlier_results_untouched(tiny, message):
    before = snapshot(tiny.folder)
    FAULTS[message](tiny)
    with pytest.raises(InputError, match=message):
        tiny.call("preprocess", "basin.terrain.cell_km=3")  # so that a new graph is ready when the fault shows
    assert snapshot(tiny.folder) == before


def test_windows_over_a_long_gap_are_left_out_and_counted(tiny, capsys):
    edit_rain(tiny, lambda data: data.drop_sel(time=pd.date_range("2020-02-12", periods=12, freq="h")))
    tiny.call("preprocess")
    tiny.call("evaluate", "device=cpu")
    assert "215 issue times; 21 skipped" in capsys.readouterr().out
    issued = xr.load_dataset(tiny.run() / "forecasts.nc").issue_time.to_index()
    assert issued[43:45].tolist() == [pd.Timestamp("2020-02-11 19:00"), pd.Timestamp("2020-02-12 17:00")]


def test_training_refuses_settings_that_the_files_were_not_made_for(tiny):
    with pytest.raises(InputError, match=r"prepared with basin\.terrain\.cell_km as 4\.0, not 2\.0"):
        tiny.call("train", *QUICK, "basin.terrain.cell_km=2", "run=other")
    with pytest.raises(InputError, match=r"do not span basin\.periods\.test"):
        tiny.call("train", *QUICK, "basin.periods.test=[2022-01-01,2022-02-01]", "run=other")
    assert not tiny.run("other").exists()
    tiny.call("preprocess", "basin.terrain.cell_km=3")
    with pytest.raises(InputError, match=r"cell_km as 3\.0, not 4\.0"):
        tiny.call("train", *QUICK, "basin.terrain.cell_km=4", "run=other")
    tiny.call("train", *QUICK, "run=other")  # the override need not be repeated
    assert "cell_km: 3.0" in (tiny.run("other") / "config.yaml").read_text()
