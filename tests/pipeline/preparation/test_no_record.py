"""Basins with no record of discharge, or one that covers only part of their periods."""

import numpy as np
import pandas as pd
import pytest

from pipeline import api
from pipeline.errors import InputError
from pipeline.preparation.edits import require_unedited
from pipeline.store.basin import stored_basin
from tests.pipeline.preparation.table_basins import BASIN, PERIODS, RUNOFF_SHARE, write_basin

NO_FLOW = BASIN.replace("discharge: {file: discharge.csv, units: m3/s}\n", "") + PERIODS


@pytest.fixture
def site(tmp_path):
    return write_basin(tmp_path)


@pytest.mark.parametrize("lone", [[], ["basin.gauges.file=null", "basin.gauges.id=low", "basin.gauges.area_km2=400"]])
def test_a_basin_file_needs_no_discharge(site, capsys, lone):
    site.write("basin.yaml", NO_FLOW)
    (site.root / "discharge.csv").unlink()
    prepared = site.preprocess(*lone)
    assert np.isnan(prepared.index.discharge).all()
    assert "no discharge, so this basin can be forecast with weights=, but not trained" in capsys.readouterr().out
    assert stored_basin(site.folder) == site.basin(*lone)
    require_unedited(site.basin(*lone), prepared)
    with pytest.raises(InputError, match="train: has no observed discharge"):
        api.run("train", *site.arguments("device=cpu"))


def test_every_gauge_may_have_no_record_and_gain_one_later(site, capsys):
    assert np.isnan(site.preprocess("basin.discharge.no_record=[low,left,right]").index.discharge).all()
    assert "but not trained" in capsys.readouterr().out
    assert np.isfinite(site.preprocess().index.discharge).sum() == 3 * 366
    assert "but not trained" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("dates", "remark"),
    [
        (slice("2020-11-01", None), "no discharge in the train and the val period, so this basin can be forecast"),
        (slice("2020-12-28", None), "no discharge in the train and the val period"),
        (slice(None, "2020-08-31"), "no discharge in the val and the test period"),
        (slice(None, "2020-10-31"), "no discharge in the test period, so its forecasts cannot be scored"),
    ],
)
def test_a_record_may_cover_part_of_the_periods(site, capsys, dates, remark):
    site.edit("discharge.csv", lambda table: table.loc[dates])
    site.preprocess()
    assert remark in capsys.readouterr().out
    check = pd.read_csv(site.folder / "data_check.csv", index_col="series")
    assert check.runoff_over_rain["gauge low"] == RUNOFF_SHARE


def test_a_short_record_may_be_the_snowmelt_but_not_in_other_units(site):
    site.edit("discharge.csv", lambda table: 4 * table.loc["2020-11-01":])
    assert site.preprocess().index.odd_gauges == dict.fromkeys(["low", "left", "right"], 2)
    site.edit("discharge.csv", lambda table: 35.3 / 4 * table)
    with pytest.raises(InputError, match="ft3/s read as m3/s"):
        site.preprocess()


def test_a_file_with_no_value_in_any_period_is_refused(site):
    site.edit("discharge.csv", lambda table: table.shift(-400, freq="D"))
    with pytest.raises(InputError, match=r"discharge\.csv: has no discharge in any period.*basin\.discharge=null"):
        site.preprocess()
