"""Units, signs, and which numbers mean missing."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from pipeline.errors import InputError
from pipeline.sources.unit_names import to_celsius, to_m3s, to_mm
from tests.pipeline.sources.made_up import (
    DAY,
    HOUR,
    cube,
    days,
    from_either,
    from_grid,
    from_table,
    hours,
    read_grid,
    showers,
)

NAN = np.nan
AIR = 12 + 10 * np.sin(np.arange(200) / 9)
PET = 0.4 * np.sin(np.pi * (np.arange(960) % 24 - 6) / 12).clip(-0.02)
TIDE = (20 + 100 * np.sin(np.arange(200) * 2 * np.pi / 12.42)).round(1)


def test_units_as_people_write_them():
    depths = {"MM": 1, "millimeter": 1, "1/10 mm": 0.1, "mm/10": 0.1, "m of water equivalent": 1000, "l/m2": 1}
    depths |= {"kg m**-2 s**-1": 10800, "kg/(m^2 s)": 10800, "mm/3hr": 1, "mm per day": 0.125, "in/h": 76.2}
    depths |= {"mm_per_day": 0.125, "kg/m2s": 10800}
    depths |= dict.fromkeys(["mm*10", "W m-2", "m3/s", "h/mm", "0 mm"])
    assert {units: to_mm(units, 3 * HOUR) for units in depths} == depths
    flows = {"m³/s": 1, "m3s-1": 1, "cumecs": 1, "L s-1": 0.001, "cfs": 0.028316846592, "ML/d": 1 / 86.4}
    assert {units: to_m3s(units) for units in flows} == pytest.approx(flows)
    assert [to_celsius(units) for units in ("degrees Celsius", "1/10 °C", "C/s")] == [(1, 0), (0.1, 0), None]


@pytest.mark.parametrize("units", ["1/10 mm", "0.1mm", "mm/10", "mm*10", "tenths of mm", "inches of rain", "W m-2"])
def test_a_files_units_are_not_passed_over_for_the_basins(tmp_path, units):
    data = cube(hours(2), [10.0, 25], units=units)
    with pytest.raises(InputError, match=r"says its units are .* but key\.units says mm.*overrule_units"):
        from_grid(tmp_path, data, units="mm")
    assert from_grid(tmp_path, data, units="0.1 mm", overrule_units=True).tolist() == [1, 2.5]


@pytest.mark.parametrize(
    ("in_file", "stated"), [("1/10 mm", None), ("1/10 mm", "0.1 mm"), ("unknown", "0.1 mm"), (1, "0.1 mm")]
)
def test_units_that_agree_or_say_nothing_pass(tmp_path, in_file, stated):
    assert from_grid(tmp_path, cube(hours(2), [10.0, 25], units=in_file), units=stated).tolist() == [1, 2.5]


@pytest.mark.parametrize("kind", ["grid", "table"])
@pytest.mark.parametrize(
    ("name", "values", "stated", "advice"),
    [
        ("temperature", AIR + 273.15, "degC", r"kelvins; if so, state key\.units=K"),
        ("temperature", np.full(200, 280.0), "degC", "kelvins"),
        ("tmax", AIR, "K", "degC"),
        ("temperature", 32 + 1.8 * AIR, "degC", "degF"),
        ("tmin", 10 * AIR, "degC", "0.1 degC"),
        ("rain", showers(200), "m", "mm"),
        ("pet", AIR / 50, "kg m-2 s-1", "mm"),
    ],
)
def test_mostly_impossible_values_are_called_wrong_units(tmp_path, kind, name, values, stated, advice):
    with pytest.raises(InputError, match=f"impossible as {name} in {stated}; they look like {advice}"):
        from_either(kind, tmp_path, hours(200), values, name, units=stated)


def test_one_station_in_kelvins_is_named_and_a_files_wrong_units_can_be_overruled(tmp_path):
    with pytest.raises(InputError, match=r"column b: .*kelvins"):
        from_table(tmp_path, hours(200), {"a": AIR, "b": AIR + 273.15}, "temperature", units="degC")
    data = cube(hours(200), AIR + 273.15, units="degC")
    with pytest.raises(InputError, match=r"key\.units=K, with key\.overrule_units=true"):
        from_grid(tmp_path, data, "temperature")
    np.testing.assert_allclose(from_grid(tmp_path, data, "temperature", units="K", overrule_units=True), AIR)


@pytest.mark.parametrize(
    ("name", "units", "code"), [("rain", "mm", -3), ("rain", "mm", 1e20), ("temperature", "degC", 888)]
)
def test_a_long_outage_under_an_unknown_code_is_only_missing(tmp_path, name, units, code):
    for values in ([code] * 9, [code] * 7 + [0, 2]):
        found = from_grid(tmp_path, cube(hours(9), values, units=units), name)
        np.testing.assert_array_equal(found, np.where(np.equal(values, code), NAN, values))


@pytest.mark.parametrize("kind", ["grid", "table"])
@pytest.mark.parametrize("sign", [1, -1])
def test_pet_is_evaporation_with_either_sign(tmp_path, kind, sign):
    np.testing.assert_allclose(from_either(kind, tmp_path, hours(960), sign * PET / 1000, "pet", units="m"), PET)


def test_pet_that_changes_its_sign_stops_and_a_negative_code_turns_none(tmp_path):
    with pytest.raises(InputError, match="give one sign throughout"):
        from_table(tmp_path, hours(960), PET * np.repeat([1, -1], 480), "pet")
    found = from_table(tmp_path, days(6), [-9, -9, -9, -9, 1, 2], "pet", DAY)
    np.testing.assert_array_equal(found, [NAN] * 4 + [1, 2])


def packed(path, stored, kind="i2", **attrs):
    """NaN is left unwritten."""
    cube(days(len(stored)), 0.0).drop_vars("v").to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        variable = file.createVariable("v", kind, ("time", "lat", "lon"))
        variable.setncatts({"units": "mm"} | attrs)
        variable.set_auto_maskandscale(False)
        for row in np.flatnonzero(~np.isnan(stored)):
            variable[row] = stored[row]
    return path


@pytest.mark.parametrize(
    ("stored", "kind", "attrs"),
    [
        ([-32766, NAN, -27766], "i2", {"scale_factor": 0.001, "add_offset": 32.766}),
        ([0, NAN, 5000], "u2", {"scale_factor": np.float32(0.001)}),
        ([0, 2500, 50], "i2", {"scale_factor": np.float32(0.1), "valid_range": np.int16([0, 50])}),
        ([0, 2500, 50], "i2", {"scale_factor": 0.1, "valid_range": np.float32([0, 5])}),
        ([0, -2, 50], "i1", {"scale_factor": 0.1, "valid_range": np.int8([0, -6]), "_Unsigned": "true"}),
        ([0, 250, 5], "f4", {"valid_max": np.float32(200)}),
        ([10, 9, 15], "i2", {"add_offset": -10.0, "valid_min": np.int16(10)}),
    ],
)
def test_unwritten_values_and_those_beyond_the_valid_range_are_missing(tmp_path, stored, kind, attrs):
    file = packed(tmp_path / "r.nc", np.array(stored, float), kind, **attrs)
    np.testing.assert_allclose(read_grid(file, "pet" if "valid_min" in attrs else "rain", DAY), [0, NAN, 5], atol=1e-5)


def test_a_valid_range_in_other_units_is_named(tmp_path):
    with pytest.raises(InputError, match="outside its own valid_range"):
        from_grid(tmp_path, cube(hours(200), AIR, units="degC", valid_range=[185.0, 330.0]), "temperature")


def test_era5s_final_and_latest_data_are_one_series(tmp_path):
    final, latest = cube(hours(4), [1, 2, NAN, NAN]), cube(hours(4), [NAN, NAN, 3, NAN])
    data = xr.concat([final, latest], xr.DataArray([1, 5], dims="expver", name="expver"))
    np.testing.assert_array_equal(from_grid(tmp_path, data), [1, 2, 3, NAN])


@pytest.mark.parametrize(
    ("name", "units", "raw", "expected"),
    [
        ("rain", "0.1 mm", [0, 999, 25, 9999], [0, 99.9, 2.5, NAN]),
        ("rain", "0.1 mm", [999, 999, 25, 999], [NAN, NAN, 2.5, NAN]),
        ("rain", "mm", [0, 999, 25], [0, NAN, 25]),
        ("temperature", "0.1 degC", [-80, -99, -999], [-8, -9.9, NAN]),
        ("temperature", "degF", [32, -99, 50], [0, NAN, 10]),
        ("discharge", "l/s", [8200, 9999, 12500], [8.2, 9.999, 12.5]),
        ("discharge", "m3/s", [7000, 9999, 8000], [7000, 9999, 8000]),
        ("discharge", "l/s", [120, 9999, 130], [0.12, NAN, 0.13]),
        ("discharge", "l/s", [7000, 9999, 9999, 9999, 15000], [7, NAN, NAN, NAN, 15]),
        ("discharge", "m3/s", [3, -1, -1, 4, -9.99, -777], [3, NAN, NAN, 4, NAN, NAN]),
        ("discharge", "m3/s", [3, -28.29, 4, -28.29], [3, NAN, 4, NAN]),
        ("discharge", "m3/s", [3, -2, -3, 4, -2], [3, NAN, NAN, 4, NAN]),
        ("discharge", "m3/s", [90, -28.29, -283.14, 80, -28.29], [90, NAN, NAN, 80, NAN]),
        ("discharge", "m3/s", [9, -3, -5, -3] * 3, [9, -3, -5, -3] * 3),
        ("discharge", "m3/s", [3, -2, 4], [3, NAN, 4]),
        ("discharge", "m3/s", [12.5, -3.2, 8.1], [12.5, -3.2, 8.1]),
    ],
)
def test_the_record_tells_a_real_value_from_a_code(tmp_path, name, units, raw, expected):
    np.testing.assert_allclose(from_table(tmp_path, days(len(raw)), raw, name, DAY, units=units), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "units", "raw"), [("discharge", "l/s", [900, 9999, 800, 7000]), ("rain", "0.1 mm", [0, 999, 999, 5])]
)
def test_a_value_that_may_be_either_must_be_settled(tmp_path, name, units, raw):
    arguments = (tmp_path, days(4), raw, name, DAY)
    with pytest.raises(InputError, match=rf"key\.nodata=\[{raw[1]}\].*key\.keep=\[{raw[1]}\]"):
        from_table(*arguments, units=units)
    assert np.isnan(from_table(*arguments, units=units, nodata=[raw[1]]).iloc[1])
    assert from_table(*arguments, units=units, keep=[raw[1]]).iloc[1] == pytest.approx(9.999 if raw[1] > 999 else 99.9)


def test_a_tidal_gauge_keeps_its_negative_flow_and_neither_it_nor_its_neighbour_its_codes(tmp_path):
    tidal, upland = TIDE.copy(), np.full(200, 5.0)
    tidal[[10, 20, 30, 40]] = -999, -777, -32768, -1
    upland[[10, 11]] = -1
    found = from_table(tmp_path, hours(200), {"a": tidal, "b": upland}, "discharge")
    np.testing.assert_array_equal(found[0], np.where(tidal < -100, NAN, tidal))
    np.testing.assert_array_equal(found[1], np.where(upland < 0, NAN, upland))
    daily = from_table(tmp_path, hours(192), TIDE[:192], "discharge", DAY)
    np.testing.assert_allclose(daily, TIDE[:192].reshape(-1, 24).mean(1))


def test_a_flow_that_is_only_negative_stops(tmp_path):
    with pytest.raises(InputError, match="column a: its flow is never positive"):
        from_table(tmp_path, hours(200), -AIR, "discharge")
