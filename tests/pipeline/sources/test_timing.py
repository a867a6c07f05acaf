"""Which day or step a record belongs to, and when records make a step."""

import tempfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.series import Discharge
from pipeline.errors import InputError
from pipeline.sources.tables import open_table
from tests.pipeline.sources.made_up import (
    DAY,
    HOUR,
    as_frame,
    cube,
    days,
    from_either,
    from_grid,
    from_table,
    hours,
    read_grid,
    with_bounds,
)

DAYS = days(6)
RAIN = [0.0, 1, 30, 2, 0, 4]
AIR = 12 - 7 * np.cos(np.arange(1, 97) * np.pi / 12) + np.repeat([0, 3, -2, 1], 24)


def later(times, count):
    return times + pd.Timedelta(hours=count)


def assert_days(found, dates=DAYS):
    assert found.to_dict() == dict(zip(dates, RAIN, strict=True))


@pytest.mark.parametrize(
    ("stamp", "start", "end"),
    [(24, 0, 24), (0, 0, 24), (12, 0, 24), (30, 6, 30), (-1, -1, 23), (23, 0, 23), (9, 0, 18)],
)
def test_a_day_with_bounds_gets_the_date_on_which_most_of_it_lies(tmp_path, stamp, start, end):
    data = with_bounds(cube(later(DAYS, stamp), RAIN), later(DAYS, start), later(DAYS, end))
    assert_days(from_grid(tmp_path, data, step_s=DAY))
    assert_days(from_grid(tmp_path, data, step_s=DAY, daily_stamp="end", stamp="start"))


@pytest.mark.parametrize("kind", ["grid", "table"])
@pytest.mark.parametrize(
    ("stamp", "keys"),
    [
        (24, {"daily_stamp": "end"}),
        (31, {"daily_stamp": "end"}),
        (23, {"daily_stamp": "end"}),
        (-1, {"daily_stamp": "start"}),
        (-1, {"timezone": "Europe/Oslo"}),
        (-13, {"timezone": "Pacific/Auckland"}),
        (23, {"timezone": "Europe/Oslo", "daily_stamp": "end"}),
        (0, {"stamp": "end"}),
        (6, {}),
        (12, {"timezone": "Europe/Oslo"}),
        (23 + 59 / 60, {}),
    ],
)
def test_daily_stamps_and_the_keys_that_place_them(tmp_path, kind, stamp, keys):
    assert_days(from_either(kind, tmp_path, later(DAYS, stamp).round("min"), RAIN, step_s=DAY, **keys))


@pytest.mark.parametrize(("lon", "stamp"), [(10, -1), (25, -2), (150, -10), (78, -5.5), (-100, 23), (10, 18)])
def test_a_grids_longitude_tells_local_midnight_from_the_evening(tmp_path, lon, stamp):
    assert_days(from_grid(tmp_path, cube(later(DAYS, stamp), RAIN, lon), step_s=DAY))


@pytest.mark.parametrize("zone", ["Europe/Paris", "Europe/London"])
def test_summer_time_shows_that_stamps_are_local_midnights(tmp_path, zone):
    dates = days(6, "2020-03-27")
    assert_days(from_table(tmp_path, dates.tz_localize(zone).tz_convert("UTC"), RAIN, step_s=DAY), dates)


def test_evening_stamps_that_nothing_settles_stop(tmp_path):
    message = r"daily stamp 2020-02-29 \d\d:00 may be the midnight.*key\.daily_stamp=start"
    for stamp in (-1, -10):
        with pytest.raises(InputError, match=message):
            from_table(tmp_path, later(DAYS, stamp), RAIN, step_s=DAY)
    for data in (cube(later(DAYS, -1), RAIN, GRIB_stepType="accum"), cube(later(DAYS, -6), RAIN, lon=90)):
        with pytest.raises(InputError, match=message):
            from_grid(tmp_path, data, step_s=DAY)


@pytest.mark.parametrize("kind", ["grid", "table"])
@pytest.mark.parametrize(
    ("minutes", "keys"), [(-10, {}), (5, {}), (-70, {"stamp": "start"}), (-30, {"stamp": "middle"})]
)
def test_hours_that_end_near_the_full_hour_are_moved_onto_it(tmp_path, kind, minutes, keys):
    assert_days(from_either(kind, tmp_path, hours(6) + pd.Timedelta(minutes=minutes), RAIN, **keys), hours(6))


@pytest.mark.parametrize(
    ("units", "every"),
    [("days since 1970-01-01", 1), ("days since 1970-01-01", 0.25), ("seconds since 1970-01-01", 1 / 12)],
)
def test_times_in_single_precision_are_the_round_ones(tmp_path, units, every):
    times = hours(48, every).round("s")
    numbers = ((times - pd.Timestamp(0)) / pd.Timedelta(1, units.split()[0])).to_numpy(np.float32)
    data = cube(times, 1.0).assign_coords(time=("time", numbers, {"units": units}))
    assert from_grid(tmp_path, data, step_s=round(every * HOUR)).to_dict() == dict.fromkeys(times, 1)


@pytest.mark.parametrize(
    ("calendar", "year", "expected"),
    [
        ("noleap", 2020, [0, 1, np.nan, 30, 2, 0, 4]),
        ("all_leap", 2021, [0, 1, 2, 0, 4]),
        ("360_day", 2020, [0, 1, 30, 0, 4]),
        ("julian", 2020, RAIN),
    ],
)
@pytest.mark.parametrize("has_bounds", [False, True])
def test_other_calendars_are_read_by_their_dates(tmp_path, calendar, year, expected, has_bounds):
    edges = xr.date_range(f"{year}-02-27", periods=7, calendar=calendar, use_cftime=True)
    data = with_bounds(cube(edges[1:], RAIN), edges[:-1], edges[1:]) if has_bounds else cube(edges[:-1], RAIN)
    found = from_grid(tmp_path, data, step_s=DAY)
    assert found.index[0] == pd.Timestamp(f"{year}-02-27")
    np.testing.assert_array_equal(found, expected)


def test_station_series_in_netcdf_heed_their_calendar_bounds_and_valid_range(tmp_path):
    edges = xr.date_range("2020-02-27", periods=6, calendar="360_day", use_cftime=True)
    flow = (("station", "time"), [[1.0, 2, 3, 4, 5], [6, 700, 8, 9, 10]], {"units": "m3 s-1", "valid_max": 500.0})
    data = xr.Dataset({"discharge": flow}, {"station": ["a", "b"], "time": edges[1:]})
    with_bounds(data, edges[:-1], edges[1:]).to_netcdf(tmp_path / "q.nc")
    with tempfile.TemporaryFile() as scratch:
        found = as_frame(open_table(Discharge(file=tmp_path / "q.nc"), ["b"], "discharge", DAY, "key", scratch), DAY)
    assert found.index[0] == pd.Timestamp("2020-02-27")
    np.testing.assert_array_equal(found[0], [6, np.nan, 8, 10])


def test_cfgribs_valid_time_comes_before_its_initial_time(tmp_path):
    cube(later(hours(6), -1), RAIN).assign_coords(valid_time=("time", hours(6))).to_netcdf(tmp_path / "r.nc")
    assert_days(read_grid(tmp_path), hours(6))


@pytest.mark.parametrize("kind", ["grid", "table"])
@pytest.mark.parametrize(("name", "pick"), [("tmin", np.min), ("tmax", np.max)])
def test_hourly_extremes_give_the_days(tmp_path, kind, name, pick):
    found = from_either(kind, tmp_path, hours(96), AIR, name, DAY, "degC")
    np.testing.assert_allclose(found, pick(AIR.reshape(4, 24), axis=1))
    # On shorter steps, nothing after a step may enter it.
    found = from_either(kind, tmp_path, hours(96), AIR, name, 3 * HOUR, "degC")
    np.testing.assert_allclose(found.iloc[7:], [pick(AIR[end - 24 : end]) for end in range(24, 97, 3)])
    assert found.iloc[:5].isna().all()


@pytest.mark.parametrize(("name", "units"), [("discharge", "m3/s"), ("temperature", "degC"), ("tmax", "degC")])
@pytest.mark.parametrize(
    ("missing", "is_valid"),
    [
        (np.r_[25:48], False),
        (np.r_[24:47], False),
        (np.r_[30:37], False),
        (np.r_[24:36], False),
        (np.r_[26, 30:34], True),
    ],
)
def test_a_day_needs_readings_all_through_it(tmp_path, name, units, missing, is_valid):
    values = AIR.copy()
    values[missing] = np.nan
    pick = np.nanmax if name == "tmax" else np.nanmean
    expected = pick(values.reshape(4, 24), axis=1) * [1, 1 if is_valid else np.nan, 1, 1]
    np.testing.assert_allclose(from_table(tmp_path, hours(96), values, name, DAY, units=units), expected)
    without_rows = from_table(tmp_path, hours(96).delete(missing), np.delete(AIR, missing), name, DAY, units=units)
    np.testing.assert_allclose(without_rows, expected)


def test_a_flood_weighs_by_its_duration_however_often_it_is_reported(tmp_path):
    times = hours(24).union(hours(72, 1 / 12).round("s"))
    flow = np.where(times <= pd.Timestamp("2020-03-01 06:00"), 100.0, 20)
    assert from_table(tmp_path, times, flow, "discharge", DAY).tolist() == [40]


@pytest.mark.parametrize("step_s", [HOUR, DAY])
@pytest.mark.parametrize(("hour", "hourly_from"), [(0, 240), (12, 240), (0, 130)])
def test_one_gauges_daily_means_in_an_hourly_table_stop(tmp_path, step_s, hour, hourly_from):
    times = hours(240)
    daily = np.where((times.hour == hour) | (np.arange(240) >= hourly_from), 7.0, np.nan)
    with pytest.raises(InputError, match="column b: mixes values every 1 h with values every 24 h"):
        from_table(tmp_path, times, {"a": 5.0, "b": daily}, "discharge", step_s)


def test_a_gauge_that_reports_every_six_hours_serves_beside_hourly_ones(tmp_path):
    times = hours(48)
    found = from_table(tmp_path, times, {"a": 5.0, "b": np.where(times.hour % 6, np.nan, 7)}, "discharge", DAY)
    assert found.to_numpy().tolist() == [[5, 7], [5, 7]]
