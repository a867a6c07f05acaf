import shutil
from xml.etree import ElementTree

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.errors import InputError
from tests.samples import write_sample
from tests.support import Site, snapshot, wait_for

DAYS = ("2002-10-20", "2002-10-22", "2002-10-24")
NAME = "<script>alert(1)</script> & Unterhalbdermündungdeskleinenmühlenbachesamwehr"
PI = "{http://www.wldelft.nl/fews/PI}"
OWN = ("weights=pretrained", "device=cpu")


def folder_of(site, day=DAYS[-1]):
    return site.run("pretrained") / f"forecasts/{day}T0000"


def flows(site):
    return pd.read_csv(site.root / "discharge.csv", index_col=0, parse_dates=True)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    """Fourteen years of record and three forecasts. Its levels came after preprocessing: b is above the lowest."""
    site = Site(tmp_path_factory.mktemp("warned") / "river", name="river", model=OWN)
    periods = {"train": ["1989-01-01", "2002-04-01"], "val": ["2002-04-02", "2002-08-01"]}
    write_sample(site.root, ["a", "b", "007"], periods=periods | {"test": ["2002-08-02", "2002-12-01"]})
    days, rng = pd.date_range("1989-01-01", "2002-12-31", name="time"), np.random.default_rng(0)
    wetness = rng.uniform(0.7, 1.3, 14)[days.year - 1989, None]
    for name in ("rain", "discharge", "temperature"):
        table = pd.read_csv(site.root / f"{name}.csv", index_col=0)
        table = table.iloc[np.arange(len(days)) % len(table)].set_axis(days)
        (table * wetness).round(4).to_csv(site.root / f"{name}.csv")
    gauges = pd.read_csv(site.root / "gauges.csv", dtype=str)
    gauges.assign(name=["Outlet", NAME, ""]).to_csv(site.root / "gauges.csv", index=False)
    Site(site.root, name="river", model=()).call("preprocess")
    (site.root / "ratings.csv").write_text("id,level_m,discharge_m3s\nb,1,0\nb,11,1000\n")
    (site.root / "levels.csv").write_text("id,alert_m,major_m3s\nb,1.0001,900\na,,800\n")
    with (site.root / "basin.yaml").open("a") as file:
        file.write("warnings: {ratings: {file: ratings.csv}, levels: {file: levels.csv}}\n")
    for day in DAYS:
        site.call("forecast", f"issue_time={day}")
    return site


@pytest.fixture
def site(shared_site, tmp_path):
    return shared_site.copy(tmp_path / "river")


def test_named_levels_warn_and_return_periods_stand_in_for_them(shared_site):
    folder = folder_of(shared_site)
    table = pd.read_csv(folder / "warnings.csv", dtype={"gauge": str}).set_index(["gauge", "warning"])
    alert = table.loc["b", "alert"]
    assert (alert.threshold_m3s, alert.above_now, alert.raised) == (pytest.approx(0.01), True, True)
    assert (alert.chance, alert.likely_time) == (pytest.approx(1, abs=0.1), "2002-10-25")
    assert (table.level_m["b", "major"], table.raised["b", "major"]) == (10, False)
    assert table.severity["007"].to_dict() == {"2-year": 1, "5-year": 2, "20-year": 3}
    assert table.severity["a"].to_dict() == {"2-year": 0, "5-year": 0, "20-year": 0, "major": 3}
    fitted = table.loc["007", "2-year"]
    assert fitted.low_m3s < flows(shared_site)["007"].resample("YE").max().median() < fitted.high_m3s

    by_lead = pd.read_csv(folder / "forecast.csv").set_index("gauge")
    np.testing.assert_allclose(by_lead.level_q95_m["b"], 1 + by_lead.q95["b"] / 100, rtol=1e-5)
    assert by_lead.level_m["a"].isna().all()
    assert xr.load_dataset(folder / "forecast.nc").run == "pretrained"


def test_other_systems_get_the_same_forecast_with_its_members(site):
    rain = [f"{DAYS[-1]},2002-10-{day},{member},{20 * member}" for member in (0, 1) for day in range(25, 29)]
    (site.root / "coming.csv").write_text("\n".join(["issue_time,time,member,rain", *rain]))
    coming = (f"rain_forecast.file={site.root / 'coming.csv'}", "rain_forecast.units=mm")
    data = site.call("forecast", f"issue_time={DAYS[-1]}", *coming).isel(issue_time=0)
    valid = pd.date_range("2002-10-25", periods=3)

    stations = xr.load_dataset(folder_of(site) / "stations.nc")
    assert (stations.featureType, stations.station_id.cf_role) == ("timeSeries", "timeseries_id")
    assert (stations.station_id.values.tolist(), stations.station_name[1]) == (["a", "b", "007"], NAME)
    np.testing.assert_array_equal(stations.time_bounds.T, [valid, valid + pd.Timedelta(days=1)])
    np.testing.assert_allclose(stations.lon, pd.read_csv(site.root / "gauges.csv").lon)
    np.testing.assert_array_equal(stations.discharge, data.discharge)
    assert (stations.discharge_member[:, -1, -1] > stations.discharge_member[:, 0, -1]).all()
    with netCDF4.Dataset(folder_of(site) / "stations.nc") as file:
        assert {"lon", "lat", "station_id"} <= set(file["discharge"].coordinates.split())

    series = {}
    for own in ElementTree.parse(folder_of(site) / "forecast.xml").iter(f"{PI}series"):
        keys = ("locationId", "parameterId", "qualifierId", "ensembleMemberIndex", "stationName")
        events = {event.get("date"): float(event.get("value")) for event in own.iter(f"{PI}event")}
        series[tuple(own.findtext(f"{PI}header/{PI}{key}") for key in keys)] = pd.Series(events)
    assert series["007", "Q.fcst", None, None, "007"].index.tolist() == valid.strftime("%Y-%m-%d").tolist()
    np.testing.assert_allclose(series["b", "Q.fcst", None, "1", NAME], data.discharge_member[1, :, 1], rtol=1e-6)
    np.testing.assert_allclose(series["b", "H.fcst", "q95", None, NAME], data.water_level_quantile[1, :, 4], rtol=1e-6)


def test_faulty_levels_lose_nothing_and_a_damaged_old_forecast_stops_nothing(site):
    (site.root / "wrong.csv").write_text("id,alert_m\na,2\n")
    before = snapshot(site.folder)
    with pytest.raises(InputError, match="needs a rating"):
        site.call("forecast", f"issue_time={DAYS[-1]}", f"basin.warnings.levels.file={site.root / 'wrong.csv'}")
    assert snapshot(site.folder) == before
    (folder_of(site, DAYS[0]) / "forecast.nc").write_text("cut")
    unset = ("basin.warnings.levels=null", "basin.warnings.return_periods=[]")
    assert site.call("forecast", f"issue_time={DAYS[-1]}", *unset).warning_chance.isnull().all()
    page = (folder_of(site) / "bulletin.html").read_text()
    assert "An earlier forecast is not shown" in page and "No warning levels are set" in page


@pytest.mark.parametrize("width", [320, 1366])
def test_the_bulletin_opens_offline_and_fits_the_screen(shared_site, browser, opened, width):
    screen = {"width": width, "height": 640, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    page = opened(folder_of(shared_site), "bulletin.html")
    assert "alert (1)" in page.find_element("id", "headline").text
    first, *_, last = page.find_elements("css selector", ".site")
    assert NAME in first.text and "above alert now" in first.text and "The 2 earlier forecasts were off" in first.text
    assert "discharge at 007" in page.find_element("id", "feeds").text
    marks = page.find_elements("css selector", ".map a circle")  # the most concerning comes last
    assert marks[-1].value_of_css_property("fill") == "rgb(245, 143, 30)"

    sketch = last.find_element("css selector", ".hydrograph")
    assert not last.get_attribute("open")
    page.find_element("css selector", ".map a text").click()
    wait_for(lambda: last.get_attribute("open"), 10)
    box = page.execute_script("return arguments[0].getBoundingClientRect()", sketch)
    assert 0 <= box["top"] < box["bottom"] <= 640 and box["width"] > 280
    assert page.execute_script("return document.documentElement.scrollWidth") <= width


def verified(site, *arguments):
    site.call("verify", *arguments)
    folder = site.run("pretrained") / "verification"
    scores, warnings = (pd.read_csv(folder / name, dtype={"gauge": str}) for name in ("scores.csv", "warnings.csv"))
    return scores.set_index(["gauge", "lead"]), warnings.set_index(["gauge", "warning"])


def test_verify_scores_what_was_issued_and_no_scenario_or_replaced_forecast(site):
    (site.root / "levels.csv").write_text(f"id,alert_m3s\nb,{flows(site).b[DAYS[-1]] + 1e-3}\n")
    site.call("forecast", f"issue_time={DAYS[-1]}")
    site.call("forecast", "issue_time=2002-10-21", "scenario=other")
    scores, warnings = verified(site)
    issued = pd.concat(pd.read_csv(folder_of(site, day) / "forecast.csv", parse_dates=["time"]) for day in DAYS)
    own = issued[(issued.gauge == "a") & (issued.lead == 2)].set_index("time")
    observed = flows(site).a
    seen, found = observed[own.index], scores.loc["a", 2]
    assert (scores["count"] == 3).all()
    assert found.mae == pytest.approx((own.discharge - seen).abs().mean(), rel=1e-4)
    assert found.persistence_mae == pytest.approx(observed.diff(2)[own.index].abs().mean(), rel=1e-4)
    assert found.coverage == pytest.approx(seen.between(own.q05, own.q95).mean())

    alert = pd.read_csv(folder_of(site) / "warnings.csv").set_index("warning").loc["alert"]
    passed = flows(site).b["2002-10-25":"2002-10-27"].max() > alert.threshold_m3s
    found = warnings.loc["b", "alert"]  # before the last forecast, the river was above its alert already
    assert (found["count"], found.passed, found.hits + found.false_alarms) == (1, passed, alert.raised)
    assert found.brier == pytest.approx((alert.chance - passed) ** 2, abs=1e-3)
    assert (verified(site, f"since={DAYS[1]}")[0]["count"] == 2).all()


def test_verify_screens_the_feed_and_recalls_the_days_that_it_no_longer_holds(site):
    whole = verified(site)[0]
    feed = flows(site)["2002-10-24":"2002-10-26"].copy()
    feed.loc["2002-10-25", "a"] = 5000
    feed.to_csv(site.root / "discharge.csv")
    scores = verified(site)[0]
    assert scores["count"]["b"].tolist() == [3, 3, 2] and scores["count"]["a"].tolist() == [2, 3, 1]
    assert scores.mae["b", 2] == pytest.approx(whole.mae["b", 2])
    shutil.rmtree(site.run("pretrained") / "forecasts")
    with pytest.raises(InputError, match="holds no forecast to score"):
        verified(site)


def test_a_region_has_one_bulletin_and_one_verification(tmp_path):
    write_sample(tmp_path / "one", ["a", "b"], warnings={"levels": {"file": "levels.csv"}})
    write_sample(tmp_path / "two", ["a"], warnings={"ratings": {"file": "ratings.csv"}})
    (tmp_path / "one/levels.csv").write_text("id,alert_m3s\nb,0.001\n")
    (tmp_path / "two/ratings.csv").write_text("id,level_m,discharge_m3s\na,1,0\na,2,1000\n")
    (tmp_path / "region.yaml").write_text("name: both\nbasins: [one, two]\n")
    Site(tmp_path, "region.yaml", "both", ()).call("preprocess")
    site = Site(tmp_path, "region.yaml", "both", OWN)
    data = site.call("forecast", f"issue_time={DAYS[-1]}")
    assert data.water_level.notnull().all("lead").values.tolist() == [[False, False, True]]
    assert "Warnings at 1 of 3 sites: alert (1)" in (folder_of(site) / "bulletin.html").read_text()
    assert xr.load_dataset(folder_of(site) / "stations.nc").station_id.values.tolist() == ["one/a", "b", "two/a"]
    assert verified(site)[0].xs(1, level="lead").basin.to_dict() == {"one/a": "one", "b": "one", "two/a": "two"}
