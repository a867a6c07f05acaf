import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.sources.simulated import is_simulated
from pipeline.store.prepared import open_prepared
from tests.support import call, snapshot

SHORT = ("train=[2016-07-01,2016-07-20]", "val=[2016-07-21,2016-07-27]", "test=[2016-07-28,2016-08-05]")


@pytest.fixture
def arguments(real_data, tmp_path):
    (tmp_path / "terrain").mkdir()
    dem = shutil.copy(real_data / "iowa/dem_gridmet_4km.tif", tmp_path / "terrain")
    places = [f"basin.terrain.dem={dem}", f"data={tmp_path / 'data'}", f"out={tmp_path / 'out'}"]
    return ["basin=crb", *places, *(f"basin.periods.{period}" for period in SHORT)]


def test_series_simulated_on_a_real_dem_are_marked_and_preprocess(arguments, tmp_path):
    basin, folder = load(Settings, arguments).basin, tmp_path / "data/crb"
    assert not is_simulated(basin)
    call("simulate", *arguments)
    grids = [f"{name}-2016-06-11.nc" for name in ("rain", "tmax", "tmin")]
    assert sorted(path.name for path in folder.iterdir()) == ["SIMULATED.txt", "dams.csv", "discharge.csv", *grids]
    assert len(snapshot(tmp_path / "terrain")) == 1
    assert (xr.load_dataset(folder / grids[1]).tmax > xr.load_dataset(folder / grids[2]).tmin).all()

    call("preprocess", *arguments, "basin.terrain.fit_to_gauges=true")
    prepared = open_prepared(tmp_path / "out/crb")
    graph = prepared.graph
    assert prepared.index.simulated
    assert len(graph.dams.id) == len(pd.read_csv(folder / "dams.csv")) == 3
    assert graph.gauges.regulated[graph.nearest_gauge()[graph.dams.node]].all()
    rain_mm = np.nanmean(prepared.read_forcing("rain", np.array(prepared.index.steps)), 0) @ graph.catchment_weights().T
    ratio = 3.6 * np.nanmean(prepared.index.discharge, 0) / graph.gauges.stated_area_km2 / rain_mm
    assert ratio.min() > 0.2 and ratio.max() < 1

    ledger = (folder / "SIMULATED.txt").rename(tmp_path / "ledger")
    assert is_simulated(basin)  # the grids say so themselves
    ledger.rename(folder / "SIMULATED.txt")
    for name in grids:
        (folder / name).unlink()
    assert is_simulated(basin)
    for name in ("dams.csv", "discharge.csv"):
        (folder / name).write_text("fetched since")
    assert not is_simulated(basin)


@pytest.mark.parametrize("name", ["discharge.csv", "dams.csv", "rain-2012-05.nc", "tmax-2012.nc"])
def test_nothing_is_written_among_fetched_files(arguments, tmp_path, name):
    (tmp_path / "data/crb").mkdir(parents=True)
    (tmp_path / "data/crb" / name).write_text("fetched")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"{name}: was not simulated"):
        call("simulate", *arguments)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("seed=0", "dem.tif: no such file; .* give basin.terrain.dem=FILE"),
        ("basin.discharge.units=ft3/s", "simulated discharge is in m3/s"),
        ("basin.forcing.rain.file=rain.nc", r"must be like rain-\*.nc"),
        ("basin.forcing.pet.file=pet-*.nc", "basin.forcing.pet=null"),
    ],
)
def test_what_cannot_be_simulated_is_refused(tmp_path, argument, message):
    with pytest.raises(InputError, match=message):
        call("simulate", "basin=crb" if argument == "seed=0" else "basin=demo", f"data={tmp_path}", argument)
    assert not snapshot(tmp_path)
