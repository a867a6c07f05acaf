import json
import shlex

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from pyproj import CRS, Transformer

from hpc.errors import ClusterError
from hpc.lock import FolderLock
from pipeline.errors import InputError
from pipeline.store.graph import read_graph
from tests.pipeline.fetching.archives import CHARLES_CITY, CONESVILLE, CUT, IONIA, JANESVILLE, kelvins, restamped
from tests.support import call, python, snapshot

GRIB1, GRIB2 = "ST4.2013052210.01h", "st4_conus.2022081004.01h.grb2"
PERIOD_HOURS = pd.date_range("2014-01-01 20:00", "2014-01-04 23:00", freq="h")
# One hour that the coverage check looks at in each period.
FEW_HOURS = pd.date_range("2014-01-02", "2014-01-04")
SITES = [CHARLES_CITY, IONIA, JANESVILLE]


def stage4(stamp):
    return f"ST4.{pd.Timestamp(stamp):%Y%m%d%H}"


def test_fetched_files_preprocess_despite_unsteady_services(upper, archives, capsys):
    archives.add_rain(PERIOD_HOURS[:40], GRIB1)
    archives.add_rain(PERIOD_HOURS[40:].drop("2014-01-04 05:00"), GRIB2)
    for service in ("continuous.*offset", "monitoring", "nldi", "dem/", "dams", "gridmet", stage4("2014-01-02 05:00")):
        archives.fail(service, CUT, 429)
    upper.fetch()
    assert upper.files == [
        *("FETCHED.txt", "dams.csv", "dem.tif", "discharge.csv", "extent.json", "gauges.csv", "missing_hours.csv"),
        *("rain-2014-01.nc", "tmax-2014.nc", "tmin-2014.nc"),
    ]
    assert len(archives.asked(stage4("2014-01-02 05:00"))) == 3
    assert "744 hours of Stage IV to download" in capsys.readouterr().out

    # A 4 km DEM gives no gauge its true area, and the readings are another river's.
    out = upper.root.parent / "out"
    call("preprocess", f"basin={upper.root}", f"out={out}", f"basin.gauges.accept=[{','.join(SITES)}]")
    assert capsys.readouterr().out.endswith(f"prepared {out / 'upper'}\n")
    assert sorted(read_graph(out / "upper/graph.h5").gauges.id) == SITES
    assert {path.name.split("-")[0] for path in (out / "upper/shards").glob("*-*")} >= {"rain", "tmin", "tmax"}

    before, asked = snapshot(upper.root), len(archives.requests)
    upper.fetch()
    assert len(archives.requests) == asked
    assert {path: path.read_bytes() for path in snapshot(upper.root)} == {path: own[1] for path, own in before.items()}


def test_sites_become_a_gauge_table_and_a_box_around_their_catchments(upper, archives):
    upper.fetch(only=())
    gauges, known = upper.table("gauges.csv", index_col="id"), archives.sites.loc[SITES]
    assert gauges.downstream_id.fillna("").to_dict() == {CHARLES_CITY: JANESVILLE, IONIA: JANESVILLE, JANESVILLE: ""}
    assert gauges.name.tolist() == known["name"].tolist()
    columns = ["lon", "lat", "area_km2"]
    np.testing.assert_allclose(gauges[columns], known[columns].astype(float), rtol=1e-6)
    assert json.loads((upper.root / "extent.json").read_text()) == [-93.4, 42.5, -92.3, 44.0]


def test_a_packaged_basin_asks_for_its_outlet_alone(archives, tmp_path):
    call("fetch", "basin=crb", f"data={tmp_path}", *archives.arguments, "basin.fetch.skip=[dem,discharge,rain,tmax]")
    assert archives.asked("nldi") == [f"/nldi/nwissite/USGS-{CONESVILLE}/basin?simplified=true&splitCatchment=false"]
    assert sorted(path.name for path in (tmp_path / "crb").glob("t*")) == [f"tmin-{y}.nc" for y in range(2011, 2019)]


@pytest.mark.parametrize(
    ("argument", "outline", "message"),
    [
        ("basin.fetch.sites=[05457700,09999999]", None, "USGS knows no site 09999999"),
        ("basin.fetch.sites=[09999999]", None, "USGS knows no site 09999999"),
        ("basin.fetch.sites=[05458300]", None, "no outline of its catchment; give basin.fetch.bounds"),
        ("seed=0", shapely.box(-92.5, 42.6, -92.4, 42.7), "drains 4,334 km2, but USGS's outline holds 91"),
        ("basin.fetch.bounds=[-93,43,-92,44]", None, f"site {JANESVILLE}: lies outside"),
        ("basin.fetch.bounds=[-110,30,-85,48]", None, "over the limit of 200"),
        ("basin.fetch.dem_arcsec=1", shapely.box(-97, 41, -92, 45), "dem_arcsec=1: gives 18720 x 15120 cells"),
    ],
)
def test_a_doubtful_extent_stops_before_any_download(upper, archives, argument, outline, message):
    if outline:
        archives.outlines[JANESVILLE] = outline
    with pytest.raises(InputError, match=message):
        upper.fetch(argument)
    assert not upper.files
    assert not archives.asked("continuous|stage4|dem/")


def test_a_folder_keeps_its_box(upper, archives):
    upper.fetch(only=["dem"])
    before = snapshot(upper.root)
    with pytest.raises(InputError, match="was fetched for the box"):
        upper.fetch(f"basin.fetch.sites=[{CONESVILLE}]", only=["dem"])
    assert before.items() <= snapshot(upper.root).items()
    upper.fetch(f"basin.fetch.sites=[{IONIA}]", only=["dem"])
    assert upper.table("gauges.csv").id.tolist() == [IONIA]
    assert len(archives.asked("dem/")) == 4


def test_the_dem_is_the_tiles_at_the_pinned_resolution(upper, archives):
    upper.fetch("basin.fetch.dem_arcsec=15", only=["dem"])
    with rasterio.open(upper.root / "dem.tif") as dem, rasterio.open(archives.dem) as source:
        np.testing.assert_allclose([*dem.res, *dem.bounds], [1 / 240, 1 / 240, -93.4, 42.5, -92.3, 44])
        assert np.isfinite(dem.read()).all()
        rows, cols = np.mgrid[: source.height, : source.width].reshape(2, -1)
        lon, lat = map(np.array, source.xy(rows, cols))
        inside = shapely.contains_xy(shapely.box(*dem.bounds).buffer(-0.01), lon, lat)
        fetched = np.ravel(list(dem.sample(zip(lon[inside], lat[inside], strict=True))))
        np.testing.assert_allclose(fetched, source.read(1).ravel()[inside], atol=0.01)


@pytest.mark.parametrize(
    ("fault", "message"), [(404, "3DEP lacks this part"), (lambda tile: tile[:-900], "sent no whole GeoTIFF")]
)
def test_a_bad_tile_leaves_no_dem_and_the_others_are_kept(upper, archives, fault, message):
    archives.fail("n44w093", fault)
    with pytest.raises(InputError, match=message):
        upper.fetch(only=["dem"])
    assert "dem.tif" not in upper.files
    upper.fetch(only=["dem"])
    assert len(archives.asked("dem/")) == 5


def test_large_dams_are_kept_once_and_their_names_stay_text(upper, archives):
    upper.fetch(only=["dams"])
    dams = upper.table("dams.csv")
    assert list(dams) == ["id", "name", "lon", "lat", "area_km2", "storage_m3"]
    assert dams[["id", "name"]].to_numpy().tolist() == [
        ["IA00001", '\'=HYPERLINK("x"), Big'],
        ["IA00002", "Unsurveyed"],
    ]
    np.testing.assert_allclose(dams[["area_km2", "storage_m3"]], [[258.9988, 12_334_818], [np.nan, 6_167_409]], 1e-6)
    upper.fetch("basin.fetch.least_dam_m3=1e12", only=["dams"])
    assert (upper.root / "dams.csv").read_text() == "id,name,lon,lat,area_km2,storage_m3\n"


def test_temperatures_are_unpacked_to_celsius(upper):
    upper.fetch(only=["tmin", "tmax"])
    days = pd.date_range("2014-01-01", "2014-12-31")
    for name in ("tmin", "tmax"):
        with xr.open_dataset(upper.root / f"{name}-2014.nc") as file:
            assert file[name].units == "degC"
            assert file.indexes["time"].equals(days)
            np.testing.assert_allclose(file[name][:, 3, 5], kelvins(days, name) - 273.15, atol=1e-4)


@pytest.mark.parametrize(
    ("item", "fault", "message"),
    [
        ("tmin", lambda body: body[:-5000], "sent no whole NetCDF file"),
        ("tmin", b"<html>Down for maintenance</html>", "sent no whole NetCDF file"),
        ("tmin", lambda body: body.replace(b"scale_factor", b"other_factor"), "no temperatures in kelvins"),
        ("tmin", 400, "answered 400"),
        ("dams", b"<html>\nDown for maintenance</html>", "no inventory in the known layout"),
        ("dams", (429, {"Retry-After": "7200"}, b""), "asks for a pause of 120 minutes"),
    ],
)
def test_a_failing_service_leaves_no_file_and_holds_up_no_other(upper, archives, item, fault, message):
    archives.fail({"tmin": "tmmn"}.get(item, item), fault)
    with pytest.raises(InputError, match=f"(?s)resumes it.{item}: .*{message}"):
        upper.fetch(only=[item, "tmax"])
    assert [name for name in upper.files if name.startswith((item, "tmax"))] == ["tmax-2014.nc"]


def test_discharge_is_the_mean_of_the_hour_before_each_stamp(upper, archives):
    readings = archives.readings[IONIA].set_index("time")
    marks = {"02": ["ESTIMATED", "ICE"], "03": ["EQUIP"], "04": ["ESTIMATED"]}
    readings["qualifier"] = [marks.get(f"{time - pd.Timedelta('1s'):%d}") for time in readings.index]
    readings.loc["2014-01-05 00:15":"2014-01-05 00:45", "value"] = ["-999999", None, "-999999"]
    is_dry = (readings.index > "2014-01-06") & (readings.index <= "2014-01-06 01:00")
    readings.loc[is_dry, ["value", "qualifier"]] = [None, "DRY"]
    archives.readings[IONIA] = readings.reset_index()
    upper.fetch(only=["discharge"])
    table = upper.table("discharge.csv", index_col="time")
    assert table.loc["2014-01-06T01:00Z", IONIA] == 0
    assert (list(table), table.index[0], table.index[-1]) == (SITES, "2014-01-01T01:00Z", "2014-02-01T00:00Z")
    # The file's readings at 01:15 to 02:00 EST.
    first = archives.readings[JANESVILLE].value.iloc[5:9].astype(float)
    assert first.tolist() == [21200, 21200, 21300, 21200]
    assert table.loc["2014-01-01T07:00Z", JANESVILLE] == pytest.approx(21225 * 0.028316847, rel=1e-5)
    assert table.loc["2014-01-01T05:00Z":"2014-01-15T00:00Z", JANESVILLE].notna().all()
    assert archives.asked("offset=1000")
    lost = table.index[table[IONIA].isna() & table[JANESVILLE].notna()]
    assert (len(lost), lost[0], lost[-1]) == (48, "2014-01-02T01:00Z", "2014-01-04T00:00Z")
    alone = float(readings.value["2014-01-05 01:00"]) * 0.028316847
    assert table.loc["2014-01-05T01:00Z", IONIA] == pytest.approx(alone, rel=1e-5)


def test_years_join_without_a_gap_or_a_repeat(upper, archives):
    archives.readings[IONIA]["time"] -= pd.Timedelta(days=1)
    upper.fetch("basin.fetch.dates=[2013-12-31,2014-01-01]", only=["discharge"])
    flow = upper.table("discharge.csv", index_col="time")[IONIA]
    assert len(flow) == flow.index.nunique() == 62 * 24
    cfs = archives.readings[IONIA].set_index("time").value.astype(float)
    expected = cfs.resample("h", closed="right", label="right").mean()
    np.testing.assert_allclose(flow.dropna(), expected * 0.028316847, rtol=1e-5)
    upper.fetch(only=["discharge"])
    assert len(upper.table("discharge.csv")) == 62 * 24, "a shorter request must not cut the file"
    with pytest.raises(InputError, match=r"discharge.csv: was fetched for other dates than the test period's"):
        call("preprocess", f"basin={upper.root}", "basin.periods.test=[2014-01-04,2014-02-01]")


def test_a_site_with_no_readings_or_two_records_stops_before_the_rain(upper, archives):
    archives.add_rain(FEW_HOURS)
    own = archives.readings[IONIA]
    archives.readings[IONIA] = own[:0]
    with pytest.raises(InputError, match=rf"no continuous discharge .* basin.gauges.exclude=\[{IONIA}\]"):
        upper.fetch()
    archives.readings[IONIA] = pd.concat([own, own.assign(time_series_id="b", value="5")])
    with pytest.raises(InputError, match="2 discharge records for 2014 that disagree"):
        upper.fetch()
    assert not archives.asked(stage4("2014-01-01 01:00"))
    upper.fetch(f"basin.gauges.exclude=[{IONIA}]", only=["discharge"])
    assert list(upper.table("discharge.csv")) == ["time", CHARLES_CITY, JANESVILLE]


def test_a_spent_quota_resumes_at_the_site_that_it_stopped(upper, archives):
    archives.fail(f"continuous.*{JANESVILLE}.*offset", (429, {"Retry-After": "3600"}, b"{}"))
    with pytest.raises(InputError, match=r"quota is spent.*API_USGS_PAT"):
        upper.fetch(only=["discharge"])
    assert "discharge.csv" not in upper.files
    archives.requests.clear()
    upper.fetch(only=["discharge"])
    assert archives.requests == archives.asked(f"continuous.*{JANESVILLE}")
    assert upper.table("discharge.csv").count()[SITES].nunique() == 1


def test_the_api_key_is_never_shown_stored_or_sent_elsewhere(upper, archives, monkeypatch):
    key = "made-up-key-0123"
    monkeypatch.setenv("API_USGS_PAT", key)
    archives.fail("continuous", (400, {}, json.dumps({"code": "Bad", "description": f"no such key: {key}"}).encode()))
    result = python("-m", "pipeline.fetch", *upper.arguments(only=["discharge", "dams"]))
    assert result.returncode == 1
    assert result.stderr.startswith("error: the download is unfinished")
    assert "no such key: ***" in result.stderr
    stored = b"".join(content for _, content in snapshot(upper.root).values()).decode(errors="replace")
    assert key not in "".join([result.stdout, result.stderr, stored, *archives.requests, *archives.headers])


def test_rain_keeps_its_values_and_place_and_lacking_hours_are_listed(upper, archives):
    hours = pd.date_range("2014-01-02", periods=7, freq="h")
    archives.add_rain([*FEW_HOURS, *hours])
    archives.add_rain(hours[1:2], GRIB2)
    archives.grib[hours[2]] = lambda: restamped(archives.sample("st4_conus.2022080718.06h.grb2"), hours[2], hours=6)
    archives.grib[hours[4]] = lambda: archives.sample(GRIB1)
    archives.grib[hours[5]] = lambda: restamped(archives.sample(GRIB1), hours[5])[:500_000]
    archives.grib[hours[6]] = lambda: b""
    upper.fetch("basin.fetch.bounds=[-97,38,-85,45]", only=["rain"])

    lacking = upper.table("missing_hours.csv", index_col="time").reason
    assert lacking.filter(like="2014-01-02T0").tolist() == ["misfiled"] * 2 + ["damaged"] * 2 + ["absent"] * 3
    with xr.open_dataset(upper.root / "rain-2014-01.nc") as file:
        assert file.indexes["time"].equals(pd.date_range("2014-01-01 01:00", "2014-02-01", freq="h"))
        assert file.time[file.rain.isnull().all(["x", "y"])].dt.strftime("%Y-%m-%dT%H:%MZ").values.tolist() == list(
            lacking.index
        )
        x, y = np.meshgrid(file.x, file.y)
        with rasterio.open(archives.samples / "stage4" / GRIB2) as grib:
            to_grib = Transformer.from_crs(CRS.from_cf(file.crs.attrs), grib.crs.to_wkt(), always_xy=True)
            rows, cols = (
                np.reshape(v, x.shape)
                for v in rasterio.transform.rowcol(grib.transform, *to_grib.transform(x.ravel(), y.ravel()), op=float)
            )
        np.testing.assert_allclose([rows % 1, cols % 1], 0.5, atol=1e-3)
        for hour, name in zip(hours, (GRIB1, GRIB2), strict=False):
            with rasterio.open(archives.samples / "stage4" / name) as grib:
                expected = grib.read(1, masked=True).filled(np.nan)[rows.astype(int), cols.astype(int)]
            assert np.nanmax(expected) > 1
            np.testing.assert_allclose(file.rain.sel(time=hour), expected, rtol=1e-6)


@pytest.mark.parametrize("fault", [CUT, 503, b"<html>Sign in to this network</html>"])
def test_an_outage_is_not_taken_for_a_lacking_hour(upper, archives, fault):
    archives.add_rain([*FEW_HOURS, "2014-01-01 01:00", "2014-01-01 09:00"])
    archives.fail(stage4("2014-01-01 09:00"), *[fault] * 3)
    with pytest.raises(InputError, match=f"(?s)unfinished.*{stage4('2014-01-01 09:00')}"):
        upper.fetch("basin.fetch.connections=1", only=["rain"])
    assert not [name for name in upper.files if name.startswith(("rain", "missing"))]
    if fault == CUT:
        upper.fetch(only=["rain"])
        assert len(upper.table("missing_hours.csv")) == 744 - 5
        assert len(archives.asked(stage4("2014-01-01 01:00"))) == 1
        assert not list(upper.root.glob(".cache/rain*"))


def test_an_interrupted_download_does_not_pass_for_whole(upper, archives):
    archives.add_rain(FEW_HOURS)
    periods = ["basin.periods.test=[2014-01-04,2014-02-01]", "basin.fetch.dates=[2014-01-01,2014-02-01]"]
    archives.fail(stage4("2014-02-01 01:00"), 403)
    with pytest.raises(InputError, match="answered 403"):
        upper.fetch(*periods, only=["rain"])
    with pytest.raises(InputError, match=r"(?s)rain-\*\.nc: is incomplete, without 2014-02\n.*pipeline.fetch"):
        call("preprocess", f"basin={upper.root}", *periods)


@pytest.mark.parametrize(
    ("lon", "lat", "message"),
    [(-121.5, 46.5, "Stage IV covers 0% of the basin in the train period"), (-157.9, 21.4, "outside the contiguous")],
)
def test_a_basin_that_stage4_leaves_out_is_refused_after_a_few_files(upper, archives, lon, lat, message):
    archives.add_rain(PERIOD_HOURS)
    archives.sites.loc[IONIA, ["lon", "lat"]] = str(lon), str(lat)
    archives.outlines[IONIA] = shapely.Point(lon, lat).buffer(0.2)
    with pytest.raises(InputError, match=message):
        upper.fetch(f"basin.fetch.sites=[{IONIA}]")
    assert len(archives.asked("stage4")) <= 7
    assert not upper.files


@pytest.mark.parametrize("name", ["dem.tif", "gauges.csv", "rain-mine.nc", "missing_hours.csv", "SIMULATED.txt"])
def test_a_file_that_was_not_fetched_is_left_alone(upper, archives, name):
    (upper.root / name).write_text("mine")
    before = snapshot(upper.root)
    with pytest.raises(InputError, match="holds simulated files" if "SIM" in name else f"{name}: was not fetched"):
        upper.fetch()
    assert snapshot(upper.root) == before
    assert not archives.requests


def test_an_edited_file_is_kept_and_a_deleted_one_fetched_again(upper):
    upper.fetch(only=["dams"])
    dams = upper.root / "dams.csv"
    fetched = dams.read_text()
    dams.write_text(fetched + "MINE,Weir,-92.9,43.1,,\n")
    with pytest.raises(InputError, match=r"has changed since; .* add dams to basin.fetch.skip"):
        upper.fetch(only=["dams"])
    assert "MINE" in dams.read_text()
    dams.unlink()
    upper.fetch(only=["dams"])
    assert dams.read_text() == fetched


def test_one_download_at_a_time(upper):
    with FolderLock(upper.root), pytest.raises(ClusterError, match="is in use"):
        upper.fetch()


@pytest.mark.parametrize("launch", [(), ("launcher=slurm", "dry_run=true")])
def test_preprocess_lists_every_missing_file_and_the_command(tmp_path, launch):
    data = tmp_path / "my data"
    (data / "dsmrb").mkdir(parents=True)
    (data / "dsmrb/dams.csv").touch()
    own = ["basin=dsmrb", f"data={data}", "basin.forcing.tmax=null"]
    with pytest.raises(InputError) as raised:
        call("preprocess", *own, f"out={tmp_path / 'out'}", *launch)
    *missing, command, optional = str(raised.value).splitlines()[1:]
    names = ("dem.tif", "discharge.csv", "rain-*.nc", "tmin-*.nc")
    assert missing == [f"{data / 'dsmrb' / name}: no such file" for name in names]
    assert shlex.split(command.partition(": ")[2]) == [
        "python",
        "-m",
        "pipeline.fetch",
        *own,
        "basin.fetch.skip=[dams]",
    ]
    assert optional.endswith("add: basin.forcing.tmin=null")
    assert not (tmp_path / "out").exists()


def test_a_made_up_basin_is_sent_to_simulate(tmp_path):
    with pytest.raises(InputError, match=r"(?s)dem.tif: no such file.*python -m pipeline.simulate basin=demo data="):
        call("preprocess", "basin=demo", f"data={tmp_path}")
