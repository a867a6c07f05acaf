"""GRIB, GeoTIFF folders, NetCDF and Zarr, mostly as their makers wrote them."""

import gzip
import json
import shutil
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod

from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.sources import grids
from pipeline.sources.crs import WGS84, reproject
from pipeline.sources.grib import read_grib
from pipeline.sources.names import time_in
from pipeline.sources.paths import fingerprint
from tests.support import call, python, write_raster

HOURLY = {
    "stage4/ST4.2005010100.01h": "2005-01-01 00:00",
    "stage4/ST4.2013052210.01h": "2013-05-22 10:00",
    "stage4/st4_conus.2022081004.01h.grb2": "2022-08-10 04:00",
    "mrms/MRMS_GaugeCorr_QPE_01H_00.00_20170102-120000.grib2": "2017-01-02 12:00",
    "mrms/MRMS_MultiSensor_QPE_01H_Pass2_00.00_20220809-150000.grib2.gz": "2022-08-09 15:00",
}
GRIB2, SIX_HOURS = "stage4/st4_conus.2022081004.01h.grb2", "stage4/st4_conus.2022080718.06h.grb2"
# In a process of its own, since ecCodes brings a second PROJ.
ECCODES = """
import gzip, json, sys, eccodes, numpy as np
found = {}
for path in sys.argv[1:]:
    message = eccodes.codes_new_from_message((gzip.open if path.endswith("gz") else open)(path, "rb").read())
    values = eccodes.codes_get_values(message)
    wet = np.flatnonzero((values > 0) & (values < 999))
    cells = np.concatenate([np.linspace(0, len(values) - 1, 200, dtype=int), wet[:: len(wet) // 200]])
    lat, lon = (eccodes.codes_get_array(message, key)[cells].tolist() for key in ("latitudes", "longitudes"))
    found[path] = {"cell": cells.tolist(), "lat": lat, "lon": lon, "value": values[cells].tolist()}
print(json.dumps(found))
"""


def read(file, cells=(0,), step_s=3600, name="rain", **options):
    series = grids.Grid(name, Forcing(file=file, **options), "basin.forcing.rain").series(np.array(cells), step_s)
    return pd.DataFrame(series.read(series.steps), pd.to_datetime(np.array(series.steps) * step_s, unit="s"))


@pytest.fixture(scope="module")
def formats(real_data):
    return real_data / "formats"


@pytest.fixture(scope="module")
def by_eccodes(formats):
    names = [*HOURLY, SIX_HOURS]
    done = python("-c", ECCODES, *(formats / name for name in names))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    return {name: pd.DataFrame(found[str(formats / name)]) for name in names}


@pytest.mark.parametrize("name", [*HOURLY, SIX_HOURS])
def test_grib_has_eccodes_values_where_eccodes_puts_them_at_the_end_of_the_hour(formats, by_eccodes, name):
    expected, axes = by_eccodes[name], grids.Grid("rain", Forcing(file=formats / name), "").axes
    if name.endswith(".01h"):
        # GRIB 1 cannot state its sphere, and ecCodes takes a smaller one. The grid is that of GRIB 2.
        rows, cols = np.divmod(expected.cell.to_numpy(), 1121)
        cells = (880 - rows) * 1121 + cols
        assert axes.matches(grids.Grid("rain", Forcing(file=formats / GRIB2), "").axes)
    else:
        cells = axes.cells_at(*reproject(expected.lon.to_numpy(), expected.lat.to_numpy(), WGS84, axes.crs))
        rows, cols = np.divmod(cells, len(axes.x))
        lon, lat = reproject(axes.x[cols], axes.y[rows], axes.crs, WGS84)
        assert Geod(ellps="WGS84").inv(lon, lat, expected.lon, expected.lat)[2].max() < 1  # metres
    table = read(formats / name, cells, 3600 if name in HOURLY else 6 * 3600)
    assert table.index.tolist() == [pd.Timestamp(HOURLY.get(name, "2022-08-07 18:00"))]
    assert expected.value.between(0.5, 998).sum() > 10
    np.testing.assert_allclose(table.iloc[0], expected.value.where(expected.value.between(0, 998)), atol=1e-4)


def test_a_grib_file_tells_its_own_time_whatever_the_keys_say(formats):
    assert read(formats / GRIB2, stamp="start", timezone="Asia/Tokyo").index[0] == pd.Timestamp("2022-08-10 04:00")
    field = read_grib(formats / SIX_HOURS)
    assert (pd.Timestamp(field.end_s, unit="s"), field.duration_s) == (pd.Timestamp("2022-08-07 18:00"), 21600)
    assert 0.33 < np.isnan(field.values).mean() < 0.41


def test_a_six_hour_file_among_hourly_ones_is_passed_over_and_alone_is_refused(formats, tmp_path):
    iowa = [380 * 1121 + 560]
    assert read(formats / "stage4", iowa).dropna().index.tolist() == pd.to_datetime(list(HOURLY.values())[:3]).tolist()
    shutil.copy(formats / SIX_HOURS, tmp_path / "ST4.2022080718.01h.grib")
    with pytest.raises(InputError, match="every 6 h"):
        read(tmp_path)
    shutil.copy(formats / GRIB2, tmp_path / "ST4.2022081004.01h.grib")
    assert read(tmp_path, iowa).index.tolist() == [pd.Timestamp("2022-08-10 04:00")]


def test_stage4_cropped_to_netcdf_lies_where_the_grib_does(formats, tmp_path):
    field, whole = read_grib(formats / GRIB2), grids.Grid("rain", Forcing(file=formats / GRIB2), "").axes
    row, col = np.unravel_index(np.nanargmax(field.values), field.values.shape)
    rows, cols = slice(row - 5, row + 5), slice(col - 5, col + 5)
    mapping = {name: value for name, value in field.crs.to_cf().items() if name != "crs_wkt"}
    rain = (("time", "y", "x"), field.values[None, rows, cols], {"units": "mm", "grid_mapping": "crs"})
    coordinates = {"time": pd.to_datetime([field.end_s], unit="s"), "y": whole.y[rows], "x": whole.x[cols]}
    xr.Dataset({"rain": rain, "crs": ((), 0, mapping)}, coordinates).to_netcdf(tmp_path / "rain-2022-08.nc")
    axes = grids.Grid("rain", Forcing(file=tmp_path), "").axes
    place = reproject(whole.x[[col]], whole.y[[row]], whole.crs, WGS84)
    assert read(tmp_path, axes.cells_at(*reproject(*place, WGS84, axes.crs))).iloc[0, 0] == 55.375


def hourly_stage4(formats, folder, count):
    """The GRIB 1 sample again and again, with the day and hour in its header changed."""
    message = bytearray((formats / "stage4/ST4.2013052210.01h").read_bytes())
    for end in pd.date_range("2013-05-02", periods=count, freq="h"):
        start = end - pd.Timedelta("1h")
        message[22:24] = start.day, start.hour
        (folder / f"ST4.{end:%Y%m%d%H}.01h.gz").write_bytes(gzip.compress(message, 0))


def test_a_long_record_is_timed_by_its_names_and_held_to_them(formats, tmp_path, monkeypatch):
    hourly_stage4(formats, tmp_path, 26)
    opened, open_grib = [], grids.open_grib
    monkeypatch.setattr(grids, "open_grib", lambda path, *rest: opened.append(path) or open_grib(path, *rest))
    series = grids.Grid("rain", Forcing(file=tmp_path), "").series(np.array([380 * 1121 + 560]), 3600)
    assert (len(set(opened)), len(series.steps)) == (2, 26)
    assert np.isfinite(series.read(series.steps[4:7])).all()
    fifth = tmp_path / "ST4.2013050205.01h.gz"
    fifth.write_bytes(gzip.compress((formats / SIX_HOURS).read_bytes(), 0))
    with pytest.raises(InputError, match=r"0205\.01h\.gz: holds .* over 6 h .* but its name stands for .* over 1 h"):
        series.read(series.steps[4:7])
    fifth.write_bytes(fifth.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"0205\.01h\.gz.*truncated"):
        series.read(series.steps[4:7])


@pytest.mark.parametrize(
    ("pattern", "variable", "name", "offset", "time"),
    [
        ("AORC*", "APCP_surface", "rain", 0, "1984-01-01"),
        ("NLDAS*", "APCP", "rain", 0, "1982-01-01"),
        ("NLDAS*", "TMP", "temperature", -273.15, "1982-01-01"),
    ],
)
def test_aorc_and_nldas_are_read_with_no_keys_from_netcdf_and_zarr(
    formats, tmp_path, pattern, variable, name, offset, time
):
    (path,) = (formats / "aorc_nldas").glob(pattern)
    data = xr.load_dataset(path)
    data.drop_encoding().to_zarr(tmp_path / "a.zarr", consolidated=False)
    expected = data[variable].values.ravel().astype(float) + offset
    for file in (path, tmp_path / "a.zarr"):
        table = read(file, range(len(expected)), name=name)
        assert table.index.tolist() == [pd.Timestamp(time)]
        np.testing.assert_allclose(table.iloc[0], expected)


def cube(times, values=1.0):
    rain = np.broadcast_to(np.reshape(values, (-1, 1, 1)), (len(times), 2, 2))
    coordinates = {"time": times, "lat": [1.0, 2], "lon": [3.0, 4]}
    return xr.Dataset({"rain": (("time", "lat", "lon"), rain, {"units": "mm"})}, coordinates)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_stores_are_joined_fingerprinted_and_refused_when_damaged(tmp_path):
    times = pd.date_range("2020-12-31 22:00", periods=4, freq="h")
    cube(times[:2], [1.0, 2]).to_zarr(tmp_path / "2020.zarr", zarr_format=2)
    cube(times[2:], [3.0, 4]).to_zarr(tmp_path / "2021.zarr")
    for file in (tmp_path, tmp_path / "*.zarr"):
        assert read(file)[0].to_dict() == dict(zip(times, [1, 2, 3, 4], strict=True))
    before = fingerprint(Forcing(file=tmp_path))
    (tmp_path / "2020.zarr/rain/0.0.0").write_bytes(b"cut")
    assert fingerprint(Forcing(file=tmp_path)) != before
    with pytest.raises(InputError, match=r"2020\.zarr: cannot be read as Zarr"):
        read(tmp_path)


@pytest.mark.filterwarnings("ignore:Variable time has datetime type")
def test_bounds_tell_a_six_hour_total_from_an_hours_rain(tmp_path):
    ends = pd.date_range("2020-01-01 04:00", periods=3, freq="h")
    data = cube(ends).assign_coords(b=(("time", "nv"), np.column_stack([ends - pd.to_timedelta([1, 1, 6], "h"), ends])))
    data.time.attrs["bounds"] = "b"
    data.to_netcdf(tmp_path / "r.nc")
    with pytest.raises(InputError, match="mixes values over 1 h with values over 6 h"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("ST4.2013052210.01h", "2013-05-22 10:00"),
        ("MRMS_QPE_01H_00.00_20170102-123000.grib2", "2017-01-02 12:30"),
        ("NLDAS_FORA0125_H.A19820101.0300.002.nc4", "1982-01-01 03:00"),
        ("rain_2020-12-31T23:15Z.tif", "2020-12-31 23:15"),
        ("rain_2020_12_31_23h30.tif", "2020-12-31 23:30"),
        ("rain_2020123106_01h.tif", "2020-12-31 06:00"),
        ("rain_20201231_24h.tif", "2020-12-31"),
        ("rain_20201231_1km.tif", "2020-12-31"),
        ("rain_20201231_10km.tif", "2020-12-31"),
        ("chirps-v2.0.2020.12.31.tif", "2020-12-31"),
        ("rain_202012312300_202101010000.tif", "2021-01-01"),
        ("rain-2020-12.nc", None),
        ("rain_20201331.tif", None),
    ],
)
def test_the_time_in_a_name(name, time):
    found = time_in(name)
    assert (found and pd.Timestamp(found.wall_s, unit="s")) == (time and pd.Timestamp(time))


def geotiffs(folder, names):
    for value, name in enumerate(names, 1):
        write_raster(folder / f"{name}.tif", np.full((2, 2), value, "i2"))
    return folder


def test_geotiff_names_need_a_zone_unless_they_say_utc_or_are_dates(tmp_path):
    geotiffs(tmp_path, ["a_2020070112", "a_2020070113", "b_2020070112Z", "c_20200701", "c_20200702"])
    with pytest.raises(InputError, match=r"state basin\.forcing\.rain\.timezone"):
        read(tmp_path / "a_*", units="mm")
    assert read(tmp_path / "a_*", units="mm", timezone="Europe/Paris").index[0] == pd.Timestamp("2020-07-01 10:00")
    assert read(tmp_path / "b_*", units="mm").index[0] == pd.Timestamp("2020-07-01 12:00")
    assert read(tmp_path / "c_*", step_s=86400, units="0.5 mm")[0].tolist() == [2, 2.5]
    with pytest.raises(InputError, match="units are not stated"):
        read(tmp_path / "b_*")


@pytest.mark.parametrize(
    "names",
    [
        ["r_2020070105_01h", "r_2020070106_06h", "r_2020070107_01h"],
        ["r_2020070104_2020070105", "r_2020070100_2020070106", "r_2020070106_2020070107"],
    ],
)
def test_a_geotiff_named_as_six_hours_is_passed_over(tmp_path, names):
    table = read(geotiffs(tmp_path, names), units="mm", timezone="UTC")
    assert table.index[0] == pd.Timestamp("2020-07-01 05:00")
    np.testing.assert_array_equal(table[0], [1, np.nan, 3])


def test_a_netcdf_named_as_six_hours_is_passed_over_and_sidecars_are_not_data(tmp_path):
    for hour, hours in ((5, 1), (6, 6), (7, 1)):
        cube(pd.to_datetime([f"2020-07-01 {hour}:00"]), hour).to_netcdf(
            tmp_path / f"r.20200701{hour:02}.{hours:02}h.nc"
        )
    (tmp_path / "r.2020070105.01h.nc.md5").touch()
    np.testing.assert_array_equal(read(tmp_path / "r.*")[0], [5, np.nan, 7])


def test_a_geotiff_without_a_time_or_on_another_grid_is_refused(tmp_path):
    write_raster(geotiffs(tmp_path, ["r_2020070105Z"]) / "r_2020070106Z.tif", np.ones((2, 2)), cell=200)
    with pytest.raises(InputError, match=r"06Z\.tif: its grid differs"):
        read(tmp_path, units="mm")
    with pytest.raises(InputError, match=r"dem\.tif: its name holds no time"):
        read(geotiffs(tmp_path, ["dem"]), units="mm")


def test_cances_geotiff_folder_gives_the_shards_of_its_netcdf(real_data, tmp_path):
    with tarfile.open(real_data / "cance/original_files.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    keys = {"file": tmp_path / "prcp", "units": "0.1 mm", "timezone": "UTC"}

    def shards(*arguments):
        call("preprocess", f"basin={real_data / 'cance'}", f"out={tmp_path / 'out'}", *arguments)
        found = {}
        for path in (tmp_path / "out/cance/shards").glob("rain-*.h5"):
            with h5py.File(path) as file:
                found[path.name[:14]] = {name: file[name][()] for name in ("values", "filled")}
        return found

    expected, got = shards(), shards(*(f"basin.forcing.rain.{key}={value}" for key, value in keys.items()))
    assert expected.keys() == got.keys()
    assert max(np.nanmax(shard["values"], initial=0) for shard in got.values()) > 20
    for name, shard in got.items():
        # To the last bit but one: rain.nc was scaled in single precision.
        np.testing.assert_allclose(shard["values"], expected[name]["values"], rtol=2.4e-7)
        np.testing.assert_array_equal(shard["filled"], expected[name]["filled"])
