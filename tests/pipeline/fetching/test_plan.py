"""What is settled before any service is asked."""

import threading
from datetime import date

import numpy as np
import pandas as pd
import pytest

from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.fetching.plan import make_plan
from pipeline.fetching.web import Web


def plan(*arguments, today=date(2025, 6, 20)):
    return make_plan(load(Settings, ["basin=crb", *arguments]).basin, today)


@pytest.mark.parametrize(
    ("arguments", "first", "last"),
    [
        ([], "2011-12-01", "2018-12-31"),
        (
            ["basin.periods.train=[2012-05-01,2015-12-31]", "basin.periods.test=[2017-01-01,2018-02-01]"],
            "2012",
            "2018-12-31",
        ),
        (["basin.window.past=1000"], "2011-11-01", "2018-12-31"),
        (["basin.periods.train=[2002-01-01,2015-12-31]"], "2002", "2018-12-31"),
        (["basin.periods.test=[2017-01-01,2025-03-01]"], "2011-12-01", "2025-06-12"),
        (["basin.fetch.dates=[2016-02-10,2016-02-11]"], "2016-02-01", "2016-02-29"),
    ],
)
def test_whole_years_and_a_window_before_them_are_fetched(arguments, first, last):
    expected = pd.date_range(first, pd.Timestamp(last) + pd.Timedelta(days=1), freq="h")[1:]
    for unit in "MY":
        assert np.array_equal(np.concatenate(list(plan(*arguments).hours(unit).values())), expected)


def test_what_the_basin_leaves_out_is_not_fetched():
    files = plan("basin.dams=null", "basin.forcing.tmin=null", "basin.fetch.skip=[dem]").files
    assert list(files) == ["discharge", "tmax", "rain"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("basin=demo", "is made up"),
        ("basin.fetch=null", "has no fetch section"),
        ("basin.fetch.sites=[5465000]", "keep its leading zero"),
        ("basin.fetch.dem_arcsec=7", "must divide 360"),
        ("basin.fetch.bounds=[41,-94,44,-90]", "west, south, east and north"),
        ("basin.fetch.dates=[2016-01-01,2015-01-01]", "before they start"),
        ("basin.periods.train=[1995-01-01,2015-12-31]", "the archives serve 2002-01-01 to 2025-06-12"),
        ("basin.periods.test=[2017-01-01,2030-12-31]", "the archives serve"),
        ("basin.step=15min", "fetched series are hourly"),
        ("basin.discharge.units=ft3/s", "discharge.units: must be m3/s"),
        ("basin.forcing.rain.timezone=America/Chicago", "timezone: must be UTC"),
        ("basin.forcing.rain.stamp=start", "stamp: must be end"),
        ("basin.terrain.dem=/elsewhere/dem.tif", "add dem to basin.fetch.skip"),
        ("basin.forcing={rain: {file: rain.nc}}", r"use one like rain-\*.nc"),
        ("basin.forcing={rain: {file: '*.nc'}}", "give them distinct names"),
    ],
)
def test_faults_are_named(argument, message):
    with pytest.raises(InputError, match=message):
        plan(argument)


@pytest.mark.parametrize("address", ["http://me:hunter2@127.0.0.1/x", "http://127.0.0.1/x?key=hunter2"])
def test_an_address_may_hold_no_secret(address):
    with pytest.raises(InputError, match="no password or query") as raised:
        plan(f"basin.fetch.stage4_url={address}")
    assert "hunter2" not in str(raised.value)


def test_pauses_double_and_heed_the_service(archives, monkeypatch):
    class Patient(threading.Event):
        def wait(self, seconds):
            pauses.append(max(0, round(seconds)))

    pauses, web = [], Web(retries=4)
    monkeypatch.setattr("pipeline.fetching.web.FIRST_PAUSE_S", 1)
    monkeypatch.setattr("pipeline.fetching.web.time", type("Stopped", (), {"monotonic": lambda: 0, "time": lambda: 0}))
    web._closed = Patient()
    archives.fail("dams", 500, 503, (429, {"Retry-After": "30"}, b""))
    archives.fail("dams", (503, {"Retry-After": "Thu, 01 Jan 1970 00:01:30 GMT"}, b""))
    assert web.get(f"{archives.url}/dams") == archives.dams.encode()
    assert pauses == [0, 1, 2, 30, 90]
