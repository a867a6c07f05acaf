"""Running totals, and totals that are only samples."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline.errors import InputError
from tests.pipeline.sources.made_up import (
    DAY,
    HOUR,
    cube,
    days,
    from_either,
    from_grid,
    from_table,
    grid_series,
    hours,
    read_grid,
    showers,
    with_bounds,
)
from tests.support import python

RAIN = showers(240)
SUNSHINE = np.sin(np.pi * (np.arange(240) % 24 - 6) / 12).clip(0)


def running(amounts, records, first=0):
    """Totals that restart after so many records, for the first time after the record `first`."""
    return pd.Series(amounts).groupby((np.arange(len(amounts)) - first) // records).cumsum().to_numpy(copy=True)


@pytest.mark.parametrize("kind", ["grid", "table"])
@pytest.mark.parametrize(("every", "bucket_hours"), [(1, 24), (1, 6), (1, 4), (3, 6), (3, 24), (0.25, 1)])
def test_totals_that_nothing_declares_stop_and_the_named_key_reads_them(tmp_path, kind, every, bucket_hours):
    arguments = (kind, tmp_path, hours(240, every), running(RAIN, bucket_hours / every), "rain", int(every * HOUR))
    with pytest.raises(InputError, match=rf"running totals.*key\.bucket_hours={bucket_hours},"):
        from_either(*arguments)
    np.testing.assert_allclose(from_either(*arguments, bucket_hours=bucket_hours), RAIN, atol=1e-9)


def test_totals_of_a_rain_day_restart_by_the_local_clock(tmp_path):
    local = hours(240, start="2020-03-25").tz_localize("UTC").tz_convert("Europe/London").tz_localize(None)
    totals = pd.Series(RAIN).groupby((local - pd.Timedelta("10h")).date).cumsum().to_numpy()
    with pytest.raises(InputError, match=r"bucket_hours=24 and key\.restart_hour=9,"):
        from_table(tmp_path, local, totals, timezone="Europe/London")
    found = from_table(tmp_path, local, totals, timezone="Europe/London", bucket_hours=24, restart_hour=9)
    np.testing.assert_allclose(found, RAIN, atol=1e-9)


@pytest.mark.parametrize(("times", "step_s"), [(hours(240), HOUR), (days(240), DAY)])
def test_a_counter_is_differenced_and_its_emptying_is_missing(tmp_path, times, step_s):
    counter = running(RAIN, 150) + 900 * (np.arange(240) < 150)
    with pytest.raises(InputError, match=r"column b: its rain looks like running totals.*key\.accumulated=true"):
        from_table(tmp_path, times, {"a": RAIN, "b": running(RAIN, 150)}, step_s=step_s)
    expected = np.where(np.isin(np.arange(240), [0, 150]), np.nan, RAIN)
    np.testing.assert_allclose(
        from_table(tmp_path, times, counter, step_s=step_s, accumulated=True), expected, atol=1e-9
    )


def test_daily_totals_since_the_first_of_the_month_stop_in_a_wet_climate_too(tmp_path):
    dates = days(240)
    totals = pd.Series(RAIN + 1).groupby(dates.month).cumsum().to_numpy()
    with pytest.raises(InputError, match=r"running totals.*key\.accumulated=true"):
        from_table(tmp_path, dates, totals, step_s=DAY)
    found = from_table(tmp_path, dates, totals, step_s=DAY, accumulated=True)
    np.testing.assert_allclose(found, np.where(dates.day == 1, np.nan, RAIN + 1))


def test_a_whole_bucket_at_midnight_is_the_rain_of_the_day_before(tmp_path):
    found = from_grid(tmp_path, cube(hours(240, 24), RAIN), step_s=DAY, bucket_hours=24)
    assert found.to_dict() == pytest.approx(dict(zip(days(240), RAIN, strict=True)))


def test_totals_are_read_alike_in_any_pieces_and_a_gap_spoils_only_the_next_hour(tmp_path):
    rain = RAIN + 0.1
    totals = running(rain, 24)
    totals[100] = np.nan
    cube(hours(240), totals).drop_isel(time=50).to_netcdf(tmp_path / "r.nc")
    series = grid_series(tmp_path, bucket_hours=24)
    pieces = [series.read(series.steps[first : first + 37])[:, 0] for first in range(0, 240, 37)]
    expected = np.where(np.isin(np.arange(240), [50, 51, 100, 101]), np.nan, rain)
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-9)


def test_packing_noise_adds_no_rain(tmp_path):
    found = from_table(tmp_path, hours(6), [5, 4.9, 5, 4.9, 5, 6], bucket_hours=6)
    np.testing.assert_allclose(found, [5, 0, 0, 0, 0, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("values", "keys", "message"),
    [
        (RAIN, {"bucket_hours": 24}, "restart as they would; correct or remove"),
        (RAIN, {"accumulated": True}, "restart as they would; correct or remove"),
        (running(RAIN, 6), {"bucket_hours": 24}, r"restart as they would; state key\.bucket_hours=6"),
        (running(RAIN, 24), {"bucket_hours": 6}, r"restart as they would; state key\.bucket_hours=24"),
        (RAIN.cumsum(), {"bucket_hours": 24}, r"restart as they would; state key\.accumulated=true"),
        (running(RAIN, 24), {"bucket_hours": 24, "restart_hour": 0.5}, "not every restart has a stamp"),
    ],
)
def test_a_key_that_the_values_contradict_is_refused(tmp_path, values, keys, message):
    with pytest.raises(InputError, match=message):
        from_table(tmp_path, hours(240), values, **keys)


@pytest.mark.parametrize(
    ("name", "every", "values"),
    [
        ("rain", 1, RAIN),
        ("rain", 1, np.repeat(showers(10) + 1, 24)),
        ("rain", 1, np.repeat(showers(40), 6)),
        ("rain", 1, np.r_[np.zeros(200), np.full(40, 2.0)]),
        ("runoff", 1, np.convolve(RAIN, 0.997 ** np.arange(240))[:240] / 50),
        ("pet", 1, np.repeat(np.linspace(0.1, 0.25, 120), 24)),
        ("pet", 1, 0.6 * SUNSHINE),
        ("pet", 1, 0.12 * SUNSHINE),
        ("pet", 6, np.tile([0.1, 1.5, 1.5, 0], 60)),
    ],
)
def test_true_amounts_are_not_taken_for_totals(tmp_path, name, every, values):
    np.testing.assert_allclose(from_table(tmp_path, hours(len(values), every), values, name, every * HOUR), values)


def test_amounts_that_look_like_totals_pass_when_declared(tmp_path):
    values = running(RAIN, 24)
    np.testing.assert_allclose(from_table(tmp_path, hours(240), values, accumulated=False), values)


def test_era5_lands_evaporation_is_both_negative_and_running(tmp_path):
    pet = 0.4 * SUNSHINE - 0.005
    data = cube(hours(240), -running(pet, 24) / 1000, units="m")
    with pytest.raises(InputError, match=r"its pet looks like running totals.*bucket_hours=24,"):
        from_grid(tmp_path, data, "pet")
    np.testing.assert_allclose(from_grid(tmp_path, data, "pet", bucket_hours=24), pet, atol=1e-9)


def test_bounds_that_share_a_start_need_no_key(tmp_path):
    ends = hours(240)
    data = with_bounds(cube(ends, running(RAIN, 24)), (ends - pd.Timedelta("1h")).floor("D"), ends)
    np.testing.assert_allclose(from_grid(tmp_path, data), RAIN, atol=1e-9)
    np.testing.assert_allclose(from_grid(tmp_path, data, step_s=DAY), RAIN.reshape(-1, 24).sum(1))


# In a process of its own, since ecCodes brings a second PROJ.
WRITE_GRIB = """
import json, sys, eccodes
for path, day, hour, lead, value in json.load(sys.stdin):
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    keys = dict(centre=7, dataDate=20200301 + day, dataTime=100 * hour, productDefinitionTemplateNumber=8)
    keys |= dict(parameterCategory=1, parameterNumber=8, typeOfStatisticalProcessing=1, stepRange=f"0-{lead}")
    for key, setting in keys.items():
        eccodes.codes_set(message, key, setting)
    eccodes.codes_set_values(message, [value] * eccodes.codes_get_size(message, "values"))
    with open(path, "ab") as file:
        eccodes.codes_write(message, file)
"""


def test_gribs_in_six_hour_buckets_need_no_key(tmp_path):
    rain = showers(27) + 0.5
    messages = []
    for record, (end, total) in enumerate(zip(hours(27, 3), running(rain, 2), strict=True)):
        for name in (f"gfs.{end:%Y%m%d%H}.grib2", "all.grib2"):
            messages.append((str(tmp_path / name), record // 8, record % 8 // 2 * 6, 3 + record % 2 * 3, total))
    done = python("-c", WRITE_GRIB, input=json.dumps(messages))
    assert done.returncode == 0, done.stderr
    for files in ("gfs.*", "all.grib2"):
        found = read_grid(tmp_path / files, step_s=3 * HOUR)
        assert found.index.tolist() == hours(27, 3).tolist()
        np.testing.assert_allclose(found, rain, atol=1e-4)


@pytest.mark.parametrize(
    "attrs",
    [{"GRIB_stepType": "accum"}, {"units": "m", "long_name": "Total precipitation"}, {"long_name": "Hourly total"}],
)
def test_an_hourly_product_at_every_third_hour_must_be_settled(tmp_path, attrs):
    data = cube(hours(240, 3), RAIN / (1000 if "units" in attrs else 1), **attrs)
    with pytest.raises(InputError, match=r"every 3 h.*cover one hour.*key\.total_hours=1"):
        from_grid(tmp_path, data, step_s=DAY)
    np.testing.assert_allclose(from_grid(tmp_path, data, step_s=3 * HOUR, total_hours=1), 3 * RAIN)
    np.testing.assert_allclose(from_grid(tmp_path, data, step_s=3 * HOUR, total_hours=3), RAIN)


def test_an_hourly_product_at_noon_alone_is_no_days_total(tmp_path):
    with pytest.raises(InputError, match=r"every 24 h.*cover one hour"):
        from_grid(tmp_path, cube(days(240) + pd.Timedelta("12h"), RAIN, GRIB_stepType="accum"), step_s=DAY)
    np.testing.assert_allclose(from_grid(tmp_path, cube(days(240), RAIN, GRIB_stepType="accum"), step_s=DAY), RAIN)


@pytest.mark.parametrize("step_s", [HOUR, 3 * HOUR])
def test_bounds_show_that_two_hours_in_three_are_lacking(tmp_path, step_s):
    ends = hours(240, 3)
    data = with_bounds(cube(ends, RAIN), ends - pd.Timedelta("1h"), ends)
    with pytest.raises(InputError, match=r"a total over 1 h only every 3 h.*key\.total_hours=1"):
        from_grid(tmp_path, data, step_s=step_s)
    np.testing.assert_allclose(from_grid(tmp_path, data, step_s=3 * HOUR, total_hours=1), 3 * RAIN)


@pytest.mark.parametrize("attrs", [{"units": "mm/h", "GRIB_stepType": "accum"}, {"long_name": "3-hourly total"}])
def test_rates_and_true_three_hour_totals_need_no_key(tmp_path, attrs):
    found = from_grid(tmp_path, cube(hours(240, 3), RAIN, **attrs), step_s=3 * HOUR)
    np.testing.assert_allclose(found, 3 * RAIN if "units" in attrs else RAIN)
