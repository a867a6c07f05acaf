import numpy as np
import pandas as pd
import pytest

from pipeline.errors import InputError
from tests.support import call, snapshot


def checked(site):
    return pd.read_csv(site.folder / "data_check.csv").set_index("series")


@pytest.mark.parametrize(("factor", "cause"), [(35.31, "ft3/s read as m3/s"), (1000, "l/s read as m3/s")])
def test_wrong_units_stop_the_run_and_are_named(tiny, factor, cause):
    before = snapshot(tiny.folder)
    with tiny.discharge() as table:
        table *= factor
    with pytest.raises(InputError, match=f"(?s)3 of 3 gauges.*likely cause is {cause}"):
        tiny.call("preprocess")
    assert snapshot(tiny.folder) == before


def test_flow_that_is_too_small_is_caught_on_a_real_basin(real_data, tmp_path):
    with pytest.raises(InputError, match="likely cause is m3/s read as ft3/s"):
        call("preprocess", f"basin={real_data / 'cance'}", f"out={tmp_path}", "basin.discharge.units=ft3/s")


def test_one_odd_gauge_points_to_its_area_and_can_be_accepted(tiny):
    ratio = checked(tiny).runoff_over_rain["gauge SIM02"]
    with tiny.discharge() as table:
        table["SIM02"] *= 30
    with pytest.raises(InputError, match=r"(?s)SIM02.*likely cause is a wrong area.*basin\.gauges\.accept"):
        tiny.call("preprocess")
    tiny.call("preprocess", "basin.gauges.accept=[SIM02]")
    assert checked(tiny).runoff_over_rain["gauge SIM02"] == pytest.approx(30 * ratio, rel=0.01)


def test_a_wrong_time_zone_shows_in_the_lag(tiny):
    lags = checked(tiny).lag_h.dropna()
    assert len(lags) == 3
    assert lags.between(0, 8).all()
    with pytest.raises(InputError, match=r"the flow rises before the rain .* check the timezone"):
        tiny.call("preprocess", "basin.discharge.timezone=+10:00")
    tiny.call("preprocess", "basin.discharge.timezone=+10:00", "basin.trust.timing=[all]")
    np.testing.assert_array_equal(checked(tiny).lag_h.dropna(), lags - 10)


def test_gaps_are_counted_per_series(tiny):
    with tiny.discharge() as table:
        table["SIM03"] = 0.1
        table.loc["2020-01-05":"2020-01-06", "SIM03"] = table.loc["2020-02-12 03:00", "SIM03"] = np.nan
    tiny.call("preprocess")
    found = checked(tiny)[["coverage", "gaps", "longest_gap_h"]]
    assert found.loc["gauge SIM03"].tolist() == [round(1 - 49 / (55 * 24), 4), 2, 48]
    assert found.loc["rain"].tolist() == [1, 0, 0]
