"""A live feed's faults: impossible readings, other units and absent gauges."""

import re

import numpy as np
import pytest
import xarray as xr

from tests.support import forecasts

ISSUED = "2020-02-15T07:00"


def live(site, *arguments):
    site.call("forecast", "device=cpu", f"issue_time={ISSUED}", *arguments)
    return forecasts(max((site.run() / "forecasts").iterdir()), file="forecast.nc")


@pytest.mark.parametrize("time", [ISSUED, "2020-02-15T01:00"])
def test_a_spike_is_missing_to_a_forecast_as_to_a_hindcast(tiny, time, capsys):
    with tiny.discharge() as table:
        table.loc[time, "SIM01"] = np.nan
        table.loc["2020-02-15T02:00", "SIM01"] = np.nan  # so that the earlier spike would be carried into the window
    without = live(tiny)
    with tiny.discharge() as table:
        table.loc[time, "SIM01"] = 9999.999
    capsys.readouterr()
    xr.testing.assert_equal(live(tiny), without)
    assert ("SIM01 at 2020-02-15 07:00 (9999.999 m3/s)" in capsys.readouterr().out) == (time == ISSUED)
    tiny.call("preprocess")
    tiny.call("evaluate", "device=cpu")
    np.testing.assert_allclose(forecasts(tiny.run()).sel(issue_time=ISSUED), without[0], rtol=1e-4)
    assert "listed in set_aside.csv: 1." in (tiny.run() / "report.html").read_text()


def test_a_feed_that_has_changed_its_units_is_an_outage(tiny, capsys):
    with tiny.discharge() as table:
        table.loc["2020-02-15T03:00":, "SIM02"] /= 35.31
    slipped = live(tiny)
    assert re.search(r"degraded: discharge at SIM02: .* 2020-02-15 03:00 on .* falls 3\d-fold", capsys.readouterr().err)
    with tiny.discharge() as table:
        table.loc["2020-02-15T03:00":, "SIM02"] = np.nan
    xr.testing.assert_equal(slipped, live(tiny))


def test_an_absent_gauge_is_a_silent_one(tiny, capsys):
    with tiny.discharge() as table:
        table["SIM03"] = np.nan
    silent = live(tiny)
    with tiny.discharge() as table:
        del table["SIM03"]
    capsys.readouterr()
    xr.testing.assert_equal(live(tiny), silent)
    assert "No observation within 6 h from SIM03" in capsys.readouterr().out
    with tiny.discharge() as table:
        table["SIM3"] = 1.0
    xr.testing.assert_equal(live(tiny), silent)
    assert "The files lack SIM03 and have sim3" in capsys.readouterr().out
    xr.testing.assert_equal(live(tiny, "basin.discharge.no_record=[SIM03]"), silent)
    assert "degraded" not in capsys.readouterr().err


def test_steps_before_a_feed_begins_are_missing(tiny):
    with tiny.discharge() as table:
        table.loc[:"2020-02-15T04:00"] = np.nan
    with_empty_rows = live(tiny)
    table.loc["2020-02-15T05:00":].to_csv(tiny.root / "discharge.csv")
    xr.testing.assert_equal(live(tiny), with_empty_rows)


@pytest.mark.parametrize("no_flow", ["basin.discharge=null", "basin.discharge.no_record=[SIM01,SIM02,SIM03]"])
def test_a_basin_with_no_record_is_forecast_as_if_every_gauge_were_hidden(tiny, no_flow):
    hide = "evaluate.hide=[SIM01,SIM02,SIM03]"
    hidden = live(tiny, hide)
    xr.testing.assert_equal(live(tiny, hide, no_flow), hidden)
