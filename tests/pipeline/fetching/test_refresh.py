"""Answers that may still change, and services that fail for a while."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.fetch import Fetch
from pipeline.errors import InputError
from pipeline.fetching import usgs
from pipeline.fetching.web import ServiceError, Web
from tests.pipeline.fetching.archives import CHARLES_CITY, CUT, IONIA, kelvins

TWO_YEARS = "basin.fetch.dates=[2013-12-31,2014-01-01]"
DAYS = pd.date_range("2014-01-01", "2014-12-31")
M3_PER_FT3 = 0.028316847


def flow(upper, site=IONIA):
    return upper.table("discharge.csv", index_col="time")[site].dropna()


def test_blank_days_of_temperature_are_asked_for_until_they_come(upper, archives, capsys):
    archives.blank_days = DAYS
    with pytest.raises(InputError, match=r"(?s)unfinished.*sent no values for 2014"):
        upper.fetch(only=["tmin"])
    assert "tmin-2014.nc" not in upper.files
    archives.blank_days = DAYS[:40]
    upper.fetch(only=["tmin"])
    assert "left blank (40)" in capsys.readouterr().out
    archives.blank_days = DAYS[40:]  # which the file has already
    upper.fetch(only=["tmin"])
    with xr.open_dataset(upper.root / "tmin-2014.nc") as file:
        np.testing.assert_allclose(file.tmin[:, 3, 5], kelvins(DAYS, "tmin") - 273.15, atol=1e-4)
        assert file.tmin.units == "degC"
    upper.fetch(only=["tmin"])
    assert len(archives.asked("gridmet")) == 3


def test_an_empty_year_of_discharge_is_asked_for_until_it_comes(upper, archives):
    for readings in archives.readings.values():
        readings["time"] -= pd.Timedelta(days=1)
    whole = archives.readings[IONIA]
    archives.readings[IONIA] = whole[whole.time > "2014-01-01"]
    upper.fetch(TWO_YEARS, only=["discharge"])
    assert flow(upper).index[0] == "2014-01-01T01:00Z"
    archives.readings[IONIA] = whole
    archives.requests.clear()
    upper.fetch(TWO_YEARS, only=["discharge"])
    assert flow(upper).equals(flow(upper, CHARLES_CITY)) and flow(upper).index[0] == "2013-12-31T05:00Z"
    upper.fetch(TWO_YEARS, only=["discharge"])
    assert len(archives.requests) == 1


def test_provisional_discharge_is_refreshed_until_it_is_approved(upper, archives):
    readings = archives.readings[IONIA]

    def fetched(**columns):
        archives.readings[IONIA] = readings.assign(**columns) if columns else readings[:0]
        archives.requests.clear()
        upper.fetch(only=["discharge"])
        return flow(upper).to_numpy() / M3_PER_FT3

    np.testing.assert_allclose(fetched(value="100", approval_status="Provisional"), 100, rtol=1e-5)
    np.testing.assert_allclose(fetched(value="90", approval_status="Provisional"), 90, rtol=1e-5)
    assert archives.requests == archives.asked(IONIA)
    np.testing.assert_allclose(fetched(), 90, rtol=1e-5)  # an empty answer erases nothing
    np.testing.assert_allclose(fetched(value="80"), 80, rtol=1e-5)
    np.testing.assert_allclose(fetched(value="70"), 80, rtol=1e-5)
    assert not archives.requests


def test_refreshes_that_a_quota_cuts_short_take_turns(upper, archives):
    for site in (CHARLES_CITY, IONIA):
        archives.readings[site] = archives.readings[site][:99].assign(approval_status="Provisional")
    upper.fetch(only=["discharge"])
    for site in (CHARLES_CITY, IONIA):
        archives.readings[site]["value"] = "90"
    for _ in range(2):
        archives.fail("continuous", None, (429, {"Retry-After": "3600"}, b"{}"))
        with pytest.raises(InputError, match="quota is spent"):
            upper.fetch(only=["discharge"])
    np.testing.assert_allclose([flow(upper), flow(upper, CHARLES_CITY)], 90 * M3_PER_FT3, rtol=1e-5)


@pytest.mark.parametrize(("key", "quota", "is_said"), [("", 2, True), ("", 3, False), ("made-up-key", 2, False)])
def test_more_requests_than_the_quota_are_announced_first(upper, monkeypatch, capsys, key, quota, is_said):
    monkeypatch.setenv("API_USGS_PAT", key)
    monkeypatch.setattr(usgs, "REQUESTS_PER_HOUR_WITHOUT_KEY", quota)
    upper.archives.fail("continuous", 400)
    with pytest.raises(InputError, match="unfinished"):
        upper.fetch(only=["discharge"])
    assert ("needs 3 requests" in capsys.readouterr().out.partition("discharge: failed")[0]) == is_said


@pytest.mark.parametrize("answer", [503, 404])
def test_a_stage4_outage_holds_up_no_other_source(upper, archives, answer):
    archives.fail("stage4", *[answer] * 99)
    with pytest.raises(InputError, match=r"(?s)resumes it.rain: "):
        upper.fetch(only=["rain", "dams", "tmin"])
    assert {"gauges.csv", "dams.csv", "tmin-2014.nc"} <= set(upper.files)
    assert not [name for name in upper.files if name.startswith("rain")]


class Stopwatch:
    """Stands in for the clock and for the event that `Web` waits on, so that a pause takes no time."""

    seconds = 0

    def monotonic(self):
        return self.seconds

    def wait(self, seconds):
        self.seconds += max(0, seconds)


@pytest.mark.parametrize("fault", [503, CUT, b"<html>Down for maintenance</html>"])
def test_an_outage_in_mid_download_is_waited_out_for_an_hour(archives, monkeypatch, fault):
    said, clock = [], Stopwatch()
    monkeypatch.setattr("pipeline.fetching.web.FIRST_PAUSE_S", 1)
    monkeypatch.setattr("pipeline.fetching.web.time", clock)
    web = Web(Fetch().retries, said.append)
    web._closed = clock

    def get(*answers):
        archives.fail("dams", *answers)
        started = clock.seconds
        try:
            body = web.get(f"{archives.url}/dams", is_whole=lambda body: body.startswith(b"Data"))
        except ServiceError:
            body = None
        return body, clock.seconds - started

    assert get(*[fault] * 7) == (None, 63)  # it has never answered, so the address may be wrong
    assert get() == (archives.dams.encode(), 0)
    assert get(*[fault] * 15) == (archives.dams.encode(), 4023)
    assert said[-1].endswith("trying again in 10 min")
    assert get(*[b"damaged"] * 7) == (None, 63)
