"""`until=now` on basins that were not fetched: the weather forecast alone."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.rain_forecast import RainForecast
from pipeline.errors import InputError
from pipeline.fetching import ecmwf, until_now
from pipeline.fetching.web import Web
from pipeline.forcing.rain_forecast import RainForecasts
from pipeline.store.graph import read_graph
from tests.pipeline.fetching.archives import CUT
from tests.pipeline.fetching.open_data import celsius, rain_mm_per_h
from tests.samples import write_region, write_sample
from tests.support import TRUSTED, call

NOW = pd.Timestamp("2026-10-06 15:20")
TODAY, LAST_NIGHT = pd.Timestamp("2026-10-06"), pd.Timestamp("2026-10-05 18:00")


class Own:
    """A prepared daily basin of the user's own, which is forecast one day ahead."""

    def __init__(self, root, archives, positions=None):
        basin = write_sample(root / "own", ["a", "b"], window={"past": 10, "future": 1})
        if positions:
            pd.read_csv(root / "own/gauges.csv").assign(**positions).to_csv(root / "own/gauges.csv", index=False)
        self.arguments = [f"basin={basin}", f"out={root / 'out'}"]
        self.folder = root / "out/own"
        self._weather = ["until=now", f"weather.url={archives.url}/ecmwf", "weather.members=3"]
        call("preprocess", *self.arguments, TRUSTED)

    def fetch(self, *more):
        call("fetch", *self.arguments, *self._weather, *more)

    @property
    def files(self):
        return sorted(path.name for path in self.folder.glob("weather/*.nc"))


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(until_now, "utc_now", lambda: NOW)
    monkeypatch.setattr("pipeline.fetching.ensemble.SPARE_H", 0)  # fewer fields to decode


@pytest.fixture
def own(archives, tmp_path):
    archives.ecmwf.publish(LAST_NIGHT, TODAY, "2026-10-06 06:00")
    return Own(tmp_path, archives)


@pytest.mark.parametrize("positions", [{"lon": [7.1, 7.4], "lat": 45.5}, {"lon": [179.95, -179.9], "lat": -16.8}])
def test_a_daily_basin_gets_the_run_at_its_days_end_in_a_form_that_is_read(archives, tmp_path, positions, capsys):
    archives.ecmwf.publish(LAST_NIGHT, TODAY, "2026-10-06 06:00")
    own = Own(tmp_path, archives, positions)
    archives.fail("24h-enfo-ef.index", 503, CUT)
    archives.fail("12h-enfo-ef.grib2", 503, CUT)
    own.fetch()
    assert own.files == ["ecmwf-20261006T00.nc"]
    assert f"rain_forecast.file={own.folder}/weather/ecmwf-*.nc" in capsys.readouterr().out
    file = xr.load_dataset(own.folder / "weather" / own.files[0], decode_timedelta=False)
    assert len(file.lon) < 10 and file.temperature.standard_name == "air_temperature"
    expected = celsius(2, TODAY + pd.Timedelta(hours=9), positions["lon"][0], positions["lat"])
    np.testing.assert_allclose(file.temperature.sel(member=2, lead_time=9), expected, atol=0.5)

    source = RainForecast(file=own.folder / "weather")  # with its ledger and its cache
    yesterday = (TODAY - pd.Timestamp(0)).days - 1
    rain = RainForecasts(source, 86_400, read_graph(own.folder / "graph.h5"), None).read(yesterday, 1)
    np.testing.assert_allclose(rain[:, 0].T, [24 * rain_mm_per_h(np.arange(3))] * 2, rtol=1e-3)

    archives.requests.clear()
    own.fetch()
    assert "already have" in capsys.readouterr().out and not archives.requests


@pytest.mark.parametrize("lacks", ["last lead", "member"])
def test_a_run_that_is_not_whole_is_passed_over(own, archives, capsys, lacks):
    if lacks == "member":
        archives.ecmwf.absent.add((TODAY, 12, 2))
    else:
        archives.ecmwf.publish(TODAY, last_lead_h=21)
    own.fetch()
    assert own.files == ["ecmwf-20261005T18.nc"]
    assert "passed over the run of 2026-10-06 00 UTC" in capsys.readouterr().out
    assert not archives.asked("20261006.*grib2")


def test_a_broken_download_leaves_no_file_and_resumes_at_its_lead(own, archives):
    archives.fail("-21h-oper-fc.grib2", 403)
    with pytest.raises(InputError, match=r"(?s)same command resumes.*answered 403"):
        own.fetch()
    assert not own.files
    archives.requests.clear()
    own.fetch()
    assert own.files == ["ecmwf-20261006T00.nc"]
    assert not archives.asked("-18h.*grib2") and not list(own.folder.glob("weather/.cache/*"))


def test_faults_are_named(own, archives, monkeypatch):
    index = "20261006/00z/ifs/0p25/oper/20261006000000-0h-oper-fc.index"
    archives.fail(index, archives.ecmwf.file(index).replace(b"msl", b"?").replace(b"2t", b"msl").replace(b"?", b"2t"))
    with pytest.raises(InputError, match="holds another field"):
        own.fetch()
    archives.sends_ranges = False
    with pytest.raises(InputError, match="cannot send part of a file"):
        own.fetch()
    archives.ecmwf.runs.clear()
    with pytest.raises(InputError, match="has no whole run since 2026-10-04 00 UTC"):
        own.fetch()
    with pytest.raises(InputError, match="is 384 h, more than is left of ECMWF's 360 h"):
        own.fetch("basin.window.future=16")
    with pytest.raises(InputError, match="leaves nothing to fetch"):
        own.fetch("weather.source=none")
    with pytest.raises(InputError, match="is not prepared"):
        own.fetch(f"out={own.folder / 'other'}")
    with pytest.raises(InputError, match="weather is for until=now"):
        own.fetch("until=null")
    monkeypatch.setattr(ecmwf.importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"thalweg\[ecmwf\]"):
        own.fetch()
    assert not own.files


def test_a_basin_without_positions_is_refused(archives, tmp_path):
    with pytest.raises(InputError, match="every gauge has a position"):
        Own(tmp_path, archives, {"lon": None, "lat": None}).fetch()
    assert not archives.requests


def test_a_region_gets_one_file_over_all_its_basins(archives, tmp_path):
    archives.ecmwf.publish(TODAY)
    arguments = write_region(tmp_path)
    call("preprocess", *arguments)
    call("fetch", *arguments, "until=now", f"weather.url={archives.url}/ecmwf", "weather.members=1")
    source = RainForecast(file=tmp_path / "out/both/weather/ecmwf-*.nc")
    for name in ("dry", "wet"):
        forecasts = RainForecasts(source, 86_400, read_graph(tmp_path / f"out/both/basins/{name}/graph.h5"), None)
        np.testing.assert_allclose(forecasts.read((TODAY - pd.Timestamp(0)).days - 1, 3), 2.4, rtol=1e-3)


def test_all_members_are_told_apart_and_the_real_grid_is_read_cell_by_cell(archives):
    archives.ecmwf.publish(TODAY)
    archives.ecmwf.members = 51
    open_data = ecmwf.OpenData(f"{archives.url}/ecmwf", Web(0))
    cells = ecmwf.cells_around(np.array([-0.3, 0.4]), np.array([51.2, 51.7]))
    totals = [open_data.read(field, cells)[0, 0] for field in open_data.locate(TODAY, 150, ["tp", "2t"], 51)[::2]]
    np.testing.assert_allclose(totals, 150 * rain_mm_per_h(np.arange(51)), rtol=1e-3)

    archives.ecmwf.cell_degrees = 0.25
    (field,) = open_data.locate(TODAY, 0, ["2t"], 1)
    expected = celsius(0, TODAY, *np.meshgrid(cells.lon, cells.lat))
    np.testing.assert_allclose(open_data.read(field, cells), expected, atol=0.002)


def test_only_the_runs_of_00_and_12_utc_reach_past_six_days():
    assert ecmwf.leads_of(LAST_NIGHT)[-3:] == [138, 141, 144]
    assert ecmwf.leads_of(TODAY)[47:51] == [141, 144, 150, 156] and ecmwf.leads_of(TODAY)[-1] == 360
