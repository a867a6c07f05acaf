"""`until=now` on a fetched basin: the recent series, in the files that its basin file names."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.fetching import until_now
from pipeline.sources.grids import Grid
from tests.pipeline.fetching.archives import CHARLES_CITY, IONIA, JANESVILLE, kelvins
from tests.pipeline.fetching.open_data import celsius
from tests.support import TRUSTED, call

GRIB2, WETTER = "st4_conus.2022081004.01h.grb2", "ST4.2013052210.01h"
NOW = pd.Timestamp("2014-02-02 10:20")
HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
M3_PER_FT3 = 0.028316847


@pytest.fixture
def fetch_at(upper, archives, monkeypatch):
    monkeypatch.setattr("pipeline.fetching.ensemble.SPARE_H", 0)  # fewer fields to decode

    def fetch_at(now, *more, **only):
        monkeypatch.setattr(until_now, "utc_now", lambda: now)
        archives.last_gridmet_day = now.floor("D") - 2 * DAY
        weather = [f"weather.url={archives.url}/ecmwf", "weather.members=2", "weather.source=none"]
        upper.fetch("until=now", "recent_days=1", *weather, *more, **only)

    return fetch_at


def report(archives, first, last, cfs, sites=(CHARLES_CITY, IONIA, JANESVILLE), qualifier=None):
    """USGS has these provisional readings, in place of any since `first`."""
    readings = pd.DataFrame({"time": pd.date_range(first, last, freq="30min"), "value": str(cfs)})
    readings = readings.assign(qualifier=qualifier, time_series_id="a", approval_status="Provisional")
    for site in sites:
        earlier = archives.readings[site]
        archives.readings[site] = pd.concat([earlier[earlier.time < first], readings])


def recent_cfs(upper):
    return (upper.table("discharge.csv", index_col="time").loc["2014-02-01T01":] / M3_PER_FT3).round(1)


def test_a_trained_run_forecasts_from_what_was_fetched_and_stays_fresh(upper, archives, fetch_at, capsys, monkeypatch):
    monkeypatch.setattr("pipeline.fetching.download.date", SimpleNamespace(today=lambda: date(2014, 1, 13)))
    training_days = "basin.fetch.dates=[2014-01-01,2014-01-04]"
    archives.add_rain(pd.date_range("2014-01-01 20:00", "2014-01-04 23:00", freq="h"), GRIB2)
    upper.fetch(training_days)
    out = f"out={upper.root.parent / 'out'}"
    accept = f"basin.gauges.accept=[{CHARLES_CITY},{IONIA},{JANESVILLE}]"
    call("preprocess", f"basin={upper.root}", out, accept, TRUSTED)
    small = ["model.warm_up=4", "model.chunk=4", "model.width=8", "model.members=1"]
    call("train", f"basin={upper.root}", out, "device=cpu", *small, "train.epochs=1", "train.epoch_steps=1")

    archives.add_rain(pd.date_range("2014-02-01 22:00", NOW, freq="h"), GRIB2)
    archives.ecmwf.publish("2014-02-01", "2014-02-02")
    report(archives, "2014-02-01", NOW - HOUR, 900)
    with (upper.root / "gauges.csv").open("a") as table:  # as editors do
        table.write("\n")
    fetch_at(NOW, out, "weather.source=ecmwf")
    weather = upper.root.parent / "out/upper/weather/ecmwf-*.nc"
    arguments = [f"basin={upper.root}", out, "device=cpu"]
    forecast = call("forecast", *arguments, "issue_time=latest", f"rain_forecast.file={weather}")
    assert np.isfinite(forecast.discharge).all()
    assert "climatology" not in capsys.readouterr().out
    assert list((upper.root.parent / "out/upper/runs/routed/forecasts").glob("2014-02-02T0900*"))
    call("preprocess", f"basin={upper.root}", out, accept, TRUSTED)
    assert np.isfinite(call("evaluate", *arguments).forecasts.discharge).any()


def test_recent_discharge_is_revised_and_the_archives_is_not(upper, archives, fetch_at, capsys):
    upper.fetch(only=["discharge"])
    archived = (upper.root / "discharge.csv").read_text()
    report(archives, "2014-01-10", NOW - DAY, 100)
    fetch_at(NOW - DAY, only=["discharge"])
    assert (recent_cfs(upper) == 100).all().all() and recent_cfs(upper).index[-1] == "2014-02-01T10:00Z"

    report(archives, "2014-01-10", NOW, 90, [CHARLES_CITY])
    report(archives, "2014-02-01 04:30", NOW, 500, [JANESVILLE], "ICE")
    archives.readings[IONIA] = archives.readings[IONIA][:0]
    fetch_at(NOW, only=["discharge"])
    flow = recent_cfs(upper)
    assert flow.count().to_dict() == {CHARLES_CITY: 34, IONIA: 10, JANESVILLE: 4}
    assert (flow[CHARLES_CITY] == 90).all()
    assert f"nothing in the last 24 hours from {IONIA}, {JANESVILLE}" in capsys.readouterr().out
    assert (upper.root / "discharge.csv").read_text().startswith(archived)

    archives.requests.clear()
    upper.fetch(only=["discharge"])
    assert not archives.requests and recent_cfs(upper).equals(flow)


def test_a_failing_site_or_service_holds_up_no_other(upper, archives, fetch_at):
    upper.fetch(only=["discharge"])
    report(archives, "2014-02-01", NOW, 100)
    archives.fail(f"continuous.*{CHARLES_CITY}", 400)
    archives.fail("gridmet", *[503] * 9)
    with pytest.raises(InputError, match=r"(?s)discharge: .*tmin: .*503.*rain: .*is lacking, as is every later hour"):
        fetch_at(NOW, only=["discharge", "tmin", "rain"])
    assert recent_cfs(upper).count().to_dict() == {CHARLES_CITY: 0, IONIA: 34, JANESVILLE: 34}


def test_recent_rain_is_asked_for_until_it_has_settled(upper, archives, fetch_at):
    upper.fetch(only=())
    first, second, late = pd.date_range("2014-02-01 01:00", periods=3, freq="h")

    def totals(now):
        archives.add_rain([now.floor("h")], GRIB2)
        archives.requests.clear()
        fetch_at(now, only=["rain"])
        with xr.open_dataset(upper.root / "rain-2014-02.nc") as file:
            return file.rain.sel(time=[first, second, late]).sum(["x", "y"], min_count=1).values

    archives.add_rain([first, second], GRIB2)
    early = totals(NOW)
    assert early[0] == early[1] and np.isnan(early[2])
    archives.add_rain([first, late], WETTER)
    del archives.grib[second]
    revised = totals(NOW + 7 * DAY)
    assert revised[0] == revised[2] != early[0] and revised[1] == early[1]
    archives.add_rain([first], GRIB2)
    np.testing.assert_array_equal(totals(NOW + 8 * DAY), revised)
    assert not archives.asked("ST4.20140201(0[1-9]|1)") and archives.asked("ST4.2014020201")


def test_a_forecast_stands_in_for_gridmet_until_it_comes(upper, archives, fetch_at, monkeypatch):
    upper.fetch(only=())
    monkeypatch.setattr(until_now.Ensemble, "fetch", lambda *_: "left out")
    monkeypatch.setattr("pipeline.fetching.extent.outer_points", lambda _: np.array([[-93.0], [43.0]]))
    archives.ecmwf.cell_degrees = 1
    archives.ecmwf.publish("2014-12-31", "2014-12-31 18:00", "2015-01-02")

    def fetched(now):
        fetch_at(pd.Timestamp(now), "weather.source=ecmwf", "recent_days=5", only=["tmin", "tmax"])
        files = [xr.load_dataset(path) for path in sorted(upper.root.glob("tmax-*.nc"))]
        return xr.concat(files, "time").isel(lat=3, lon=5).sel(time=slice("2014-12-30", None))

    days = fetched("2015-01-01 05:00")  # before that day's run is out
    forecast_c = celsius(0, pd.Timestamp("2015-01-01 21:00"), days.lon.item(), days.lat.item())
    gridmet_c = kelvins(pd.date_range("2014-12-30", "2014-12-31"), "max") - 273.15
    np.testing.assert_allclose(days.tmax, [gridmet_c[0], forecast_c, forecast_c], atol=0.1)
    assert days.state.values.tolist() == [1, 2, 2]
    with xr.open_dataset(upper.root / "tmin-2015.nc") as file:
        np.testing.assert_allclose(file.tmin[0, 3, 5], forecast_c - 10, atol=0.1)
    # A year's file of one day is read with the others.
    series = Grid("tmax", Forcing(file=upper.root / "tmax-*.nc"), "tmax").series(np.array([0]), 86_400)
    np.testing.assert_allclose(series.read(series.steps[-3:])[:, 0], days.tmax, atol=0.1)
    days = fetched("2015-01-02 09:00")
    np.testing.assert_allclose(days.tmax, [*gridmet_c, forecast_c, forecast_c], atol=0.1)


def test_only_fetched_files_are_extended(upper, fetch_at):
    with pytest.raises(InputError, match="has not been fetched yet"):
        fetch_at(NOW)
    upper.fetch(only=["discharge"])
    edited = (upper.root / "discharge.csv").read_text() + "2014-02-01T01:00Z,1,2,3\n"
    (upper.root / "discharge.csv").write_text(edited)
    with pytest.raises(InputError, match=r"discharge.csv: was not fetched, or has changed since"):
        fetch_at(NOW)
    assert (upper.root / "discharge.csv").read_text() == edited
