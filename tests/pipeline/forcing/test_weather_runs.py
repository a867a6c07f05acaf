"""What real weather forecasts bring: other forcings, late publication, and runs that are unfinished or flawed."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.rain_forecast import RainForecast
from pipeline.conf.runoff import WEATHER
from pipeline.errors import InputError
from pipeline.inference.weather_ahead import WeatherArchive
from tests.pipeline.forcing.test_rain_forecast import WRITE_GRIB
from tests.pipeline.preparation.table_basins import PLACED, STEPS, write_basin
from tests.support import python

DAY = STEPS[0]  # 2020-01-01
HOUR = 24 * DAY
LEADS = np.arange(3, 49, 3)
LAT, LON = np.arange(49.75, 50.5, 0.1), np.arange(9.75, 10.6, 0.1)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write_basin(tmp_path_factory.mktemp("basin"), PLACED).graph()


@pytest.fixture
def archive(graph):
    def opened(file, step_s=3600, names=WEATHER, is_hindcast=False, **keys):
        return WeatherArchive(RainForecast(file=file, **keys), step_s, graph, None, names, is_hindcast)

    return opened


def run(hour=0, members=5, leads=LEADS):
    """Totals since the start. Member m has m + 1 mm an hour, and 10 mm more in a run that starts later."""
    per_hour = np.arange(1.0, members + 1) + (10 if hour else 0)
    totals = (per_hour[:, None] * leads)[..., None, None] * np.ones((len(LAT), len(LON)))
    coords = {"number": range(members), "step": ("step", leads, {"units": "hours"}), "lat": LAT, "lon": LON}
    rain = (list(coords), totals, {"units": "mm", "GRIB_stepType": "accum"})
    return xr.Dataset({"tp": rain}, coords | {"time": pd.Timestamp("2020-01-01") + pd.Timedelta(hours=hour)})


def first_hour(ahead):
    return ahead.members["rain"][:, 0, 0].round(3).tolist()


def test_a_hindcast_takes_a_run_only_once_it_was_published(tmp_path, archive):
    for hour in (0, 12):
        run(hour, members=1).assign_attrs(GRIB_centre="ecmf").to_netcdf(tmp_path / f"{hour}.nc")
    past = archive(tmp_path, is_hindcast=True)
    assert past.long.issue_steps(6).tolist() == [HOUR + 9, HOUR + 21]
    assert (first_hour(past.read(HOUR + 20, 6)), first_hour(past.read(HOUR + 21, 6))) == ([1], [11])
    assert past.read(HOUR + 21, 6).age_s == 9 * 3600
    with pytest.raises(InputError, match="published 9 h later"):
        past.read(HOUR + 8, 6)
    assert first_hour(archive(tmp_path).read(HOUR + 12, 6)) == [11]  # it is there, so it has been published
    assert first_hour(archive(tmp_path, delay_hours=1).read(HOUR + 12, 6)) == [1]


@pytest.mark.parametrize(
    ("unfinished", "fault"),
    [
        (lambda: run(12, members=1), "only 1 of its 5 members"),
        (lambda: run(12, members=3), "only 3 of its 5 members"),
        (lambda: run(12, leads=LEADS[:2]), "too short"),
        (lambda: run(12).where(lambda data: data.step < 9), "missing values"),
    ],
)
def test_a_run_that_is_still_arriving_is_passed_over(tmp_path, archive, unfinished, fault):
    run().to_netcdf(tmp_path / "old.nc")
    unfinished().to_netcdf(tmp_path / "new.nc")
    ahead = archive(tmp_path).read(HOUR + 12, 12)
    assert first_hour(ahead) == [1, 2, 3, 4, 5]
    assert [fault in sentence for sentence in ahead.faults] == [True]
    assert ahead.files == (tmp_path / "old.nc",)


def test_half_a_file_is_passed_over_and_one_member_does_not_pass_for_all(tmp_path, archive):
    run(members=1).to_netcdf(tmp_path / "old.nc")
    (tmp_path / "new.nc").write_bytes((tmp_path / "old.nc").read_bytes()[:2000])
    assert "new.nc" in archive(tmp_path).read(HOUR, 6).faults[0]
    with pytest.raises(InputError, match="only 1 of its 31 members"):
        archive(tmp_path, members=31).read(HOUR, 6)


def test_a_bad_member_is_dropped_by_name_and_packing_noise_is_no_fault(tmp_path, archive):
    data = run()
    data.tp[1, 1, 3, 3] = np.nan
    data.tp[2, 2] = data.tp[2, 1] - 0.8
    data.tp[3, 2] = data.tp[3, 1] - 5
    data.to_netcdf(tmp_path / "run.nc")
    ahead = archive(tmp_path).read(HOUR, 12)
    assert first_hour(ahead) == [1, 3, 5]
    assert [sentence.partition(".")[0] for sentence in ahead.faults] == ["Dropped member 1", "Dropped member 3"]


def test_temperatures_at_instants_give_each_days_mean_and_extremes(tmp_path, archive):
    data = run(members=2, leads=np.arange(0, 49, 3))
    kelvins = 273.15 + data.step + data.number + 0 * data.tp
    attrs = {"units": "K", "standard_name": "air_temperature"}
    data.assign(warmth=kelvins.transpose(*data.tp.dims).drop_attrs(deep=False).assign_attrs(attrs)).to_netcdf(
        tmp_path / "run.nc"
    )
    members = archive(tmp_path, 86_400).read(DAY - 1, 2).members
    for name, days in {"temperature": [13, 37], "tmin": [1, 25], "tmax": [25, 49]}.items():
        np.testing.assert_allclose(members[name][1, :, 0], days, atol=1e-3)


def test_a_table_has_a_column_for_each_forcing(tmp_path, archive):
    rows = ["issue_time,time,rain,tmin (K),tmax,pet,wind", "2020-01-01,2020-01-02,1,275.15,8,3,5"]
    (tmp_path / "f.csv").write_text("\n".join([*rows, "2020-01-01,2020-01-03,0,277.15,,2,6", ""]))
    members = archive(tmp_path, 86_400, [*WEATHER, "wind"]).read(DAY, 2).members
    expected = {"tmin": [2, 4], "tmax": [8, np.nan], "temperature": [5, np.nan], "pet": [3, 2], "wind": [5, 6]}
    for name, days in expected.items():
        np.testing.assert_allclose(members[name][0, :, 0], days, atol=1e-4)


def test_a_short_product_replaces_the_first_steps(tmp_path, archive):
    run(members=2).to_netcdf(tmp_path / "long.nc")
    run(6, members=1, leads=np.arange(1, 4)).to_netcdf(tmp_path / "short.nc")
    spliced = archive(tmp_path / "long.nc", short={"file": tmp_path / "short.nc"})
    np.testing.assert_allclose(
        spliced.read(HOUR + 7, 4).members["rain"][..., 0], [[11, 11, 1, 1], [11, 11, 2, 2]], 1e-5
    )
    stale = spliced.read(HOUR + 9, 4)
    assert first_hour(stale) == [1, 2]
    assert stale.faults[0].startswith("Went without the short-range forecast")


def test_lead_1_of_a_multimet_store_is_the_day_of_its_run(tmp_path, archive, graph):
    rain = np.arange(24.0).reshape(4, 2, 3)
    coords = {
        "basin": ["elsewhere", *graph.gauges.id[::-1]],
        "date": pd.date_range("2020-01-01", periods=2),
        "lead_time": ("lead_time", [1, 2, 3], {"units": "days"}),
    }
    variables = {"hres_total_precipitation": (list(coords), rain), "hres_temperature_2m": (list(coords), -rain)}
    xr.Dataset(variables, coords).to_zarr(tmp_path / "timeseries.zarr", zarr_format=2)
    past = archive(tmp_path, 86_400, is_hindcast=True)
    assert past.long.issue_steps(2).tolist() == [DAY, DAY + 1]
    members = past.read(DAY, 2).members
    np.testing.assert_allclose(members["rain"][0][:, graph.gauges.node], rain[:0:-1, 0, 1:].T)
    np.testing.assert_allclose(members["temperature"], -members["rain"])


def test_nbms_overlapping_totals_count_once_and_its_temperature_is_read(tmp_path, archive):
    place = {"latitudeOfFirstGridPointInDegrees": 51, "latitudeOfLastGridPointInDegrees": 49}
    nbm = place | {"centre": 7, "subCentre": 14}
    total = {"productDefinitionTemplateNumber": 8, "parameterCategory": 1, "parameterNumber": 8}
    total |= {"typeOfStatisticalProcessing": 1}
    spans = [*((hour, hour + 1) for hour in range(7)), (0, 6), (8, 9), (11, 12), (6, 12), (14, 15), (12, 18)]
    name = str(tmp_path / "blend.grib2")
    messages = [(name, nbm | total | {"stepRange": f"{start}-{end}"}, 2 * (end - start)) for start, end in spans]
    for lead in range(0, 19, 3):
        for surface, height, kelvins in ((103, 2, 280), (100, 85000, 250)):
            level = {"typeOfFirstFixedSurface": surface, "scaleFactorOfFirstFixedSurface": 0}
            level |= {"scaledValueOfFirstFixedSurface": height, "forecastTime": lead}
            messages.append((name, nbm | level, kelvins))
    done = python("-c", WRITE_GRIB.replace("values[2, 320]", "values[:]"), input=json.dumps(messages))
    assert done.returncode == 0, done.stderr
    members = archive(tmp_path).read(HOUR, 18).members
    np.testing.assert_allclose(members["rain"], 2, atol=1e-4)
    np.testing.assert_allclose(members["temperature"], 6.85, atol=1e-3)
