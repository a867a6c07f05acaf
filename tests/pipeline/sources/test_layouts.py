"""Long tables, files of one station, Parquet, and the forms that USGS and GRDC write."""

import json
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.conf.series import Source
from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84
from pipeline.sources.gauges import read_gauges
from pipeline.sources.paths import fingerprint
from pipeline.sources.tables import open_table

CFS, HOUR, DAY = 0.028316846592, 3600, 86400
STATED = {"units": "m3/s", "timezone": "UTC"}
WIDE = pd.DataFrame(
    {"007": [1.5, np.nan, 3, 4], "Ab": [20, 21.25, 22, 23]},
    pd.date_range("2020-03-12 22:00", periods=4, freq="h", name="time"),
)
LONG = WIDE.melt(var_name="station", value_name="discharge", ignore_index=False).reset_index()
CLEAN = LONG.to_csv(index=False, lineterminator="\n")


def read(file, wanted=("007", "Ab"), step_s=HOUR, name="discharge", **options):
    with tempfile.TemporaryFile() as scratch:
        series = open_table(Source(file=file, **options), list(wanted), name, step_s, "basin.discharge", scratch)
        times = pd.to_datetime(np.array(series.steps) * step_s, unit="s")
        return pd.DataFrame(series.read(series.steps), times, list(wanted))


def saved(folder, text, name="q.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def assert_same(table, expected):
    assert table.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(table.squeeze(axis=1), pd.DataFrame(expected).squeeze(axis=1), rtol=1e-12)


LONG_FORMS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "capitals": CLEAN.upper(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Discharge, station 007,\n\n" + CLEAN,
    "a title in the words of a header": "Discharge at station 007 by date\n" + CLEAN,
    "day first": LONG.to_csv(index=False, date_format="%d/%m/%Y %H:%M"),
    "other names": CLEAN.replace("time,station,discharge", "Date Time,Gauge ID,Flow (m³/s)"),
    "a German name for the values": CLEAN.replace("discharge", "Abfluss"),
    "more columns": LONG.assign(stage=9, note="x")[["note", "station", "stage", "discharge", "time"]].to_csv(),
    "two files joined": CLEAN + CLEAN,
    "other stations": CLEAN + "whenever,8,much\n",
    "ids without their zeros": CLEAN.replace("007", "7.0"),
    "values known by their units": CLEAN.replace("discharge", "Messung (m3/s)"),
    "absent rows": LONG.dropna().to_csv(index=False),
}


@pytest.mark.parametrize("form", LONG_FORMS)
def test_a_long_table_as_users_save_it_gives_the_wide_values(tmp_path, form):
    assert_same(read(saved(tmp_path, LONG_FORMS[form]), **STATED), WIDE)


@given(st.permutations(range(len(LONG))), st.integers(1, len(LONG) - 1))
@settings(max_examples=10)
def test_rows_may_come_in_any_order_and_in_any_file(tmp_path_factory, order, cut):
    folder = tmp_path_factory.mktemp("q")
    LONG.iloc[order[:cut]].to_csv(folder / "one.csv")
    LONG.iloc[order[cut:]].to_parquet(folder / "two.parquet")
    assert_same(read(folder, **STATED), WIDE)


@pytest.mark.parametrize("table", [WIDE, WIDE.rename_axis(None).astype("f4"), LONG.astype({"station": "category"})])
def test_parquet_gives_the_values_of_csv_and_a_cut_one_is_refused(tmp_path, table):
    table.to_parquet(file := tmp_path / "q.parquet")
    assert_same(read(file, **STATED), WIDE)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"q\.parquet.*truncated"):
        read(file, **STATED)


def test_parquet_times_with_a_zone_need_no_key(tmp_path):
    WIDE.tz_localize("UTC").tz_convert("Asia/Kolkata").to_parquet(tmp_path / "q.parquet")
    assert_same(read(tmp_path / "q.parquet", units="m3/s"), WIDE)


def test_a_folder_of_one_file_per_station_is_matched_by_name(tmp_path):
    for name, column in (("613", "007"), ("ab", "Ab"), ("6130", "Ab")):
        WIDE[column].rename("Q [m3/s]").to_csv(tmp_path / f"{name}_data.csv")
    saved(tmp_path, "Downloaded in May", "README.txt")
    assert_same(read(tmp_path, timezone="UTC", ids={"007": "613"}), WIDE)
    with pytest.raises(InputError, match=r"no column for 007.*613_data.*basin\.discharge\.ids"):
        read(tmp_path, timezone="UTC")


def test_renaming_a_stations_file_changes_the_fingerprint_and_stating_a_default_does_not(tmp_path):
    file, _ = saved(tmp_path, "1", "a.csv"), saved(tmp_path, "2", "c.csv")
    before = fingerprint(Source(file=tmp_path))

    class Later(Source):
        new_key: int = 0

    assert fingerprint(Later(file=tmp_path, stamp="end")) == before
    file.rename(tmp_path / "b.csv")
    assert fingerprint(Source(file=tmp_path)) != before


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LONG.assign(flow=1).to_csv(), {}, "has discharge, flow; state which is discharge as basin.discharge.variable"),
        (CLEAN, {"variable": "q2"}, "state which is discharge"),
        (CLEAN.replace("discharge", "discharge_cfs"), {}, "says its units are cfs, but"),
        (LONG.assign(unit="l/s").to_csv(), {}, "says its units are l/s, but"),
        (CLEAN.replace("discharge", "discharge (mm/d)"), {}, "says its units are mm/d, but"),
        (CLEAN.replace("Ab,22", ",22"), {}, "line 8: the id is empty"),
        (CLEAN.replace("Ab,22", "Ab.,22"), {}, r"line 8: the id ab\. is nearly Ab"),
        (CLEAN.replace("007", "070"), {}, "no column for 007.*it has 070"),
        (CLEAN + "2020-03-12 22:00,007,9\n", {}, "duplicate stamps"),
        (CLEAN.replace("time,station", "Zeit,Pegel"), {}, "no column for 007.*basin.discharge.columns.id"),
        (CLEAN.replace("2020-03-12", "01/02/2020").replace("2020-03-13", "02/02/2020"), {}, "ambiguous.*dayfirst"),
        ('{"features": [', {}, "JSON.*truncated"),
        ('{"error": "try later"}', {}, "does not have a time column"),
    ],
)
def test_a_bad_long_table_is_refused_by_name(tmp_path, text, options, message):
    with pytest.raises(InputError, match=f"q.csv.*{message}"):
        read(saved(tmp_path, text), **STATED | options)


def test_each_station_keeps_its_own_interval_and_a_daily_total_is_no_hours_rain(tmp_path):
    def station(name, every, count):
        times = pd.date_range("2020-01-01", periods=count + 1, freq=every)[1:]
        return pd.DataFrame({"time": times, "id": name, "rain": 1.0})

    options = {"name": "rain", "units": "mm", "timezone": "UTC"}
    pd.concat([station("007", "5min", 24), station("Ab", "h", 2)]).to_csv(file := tmp_path / "r.csv")
    assert read(file, **options).to_numpy().tolist() == [[12, 1], [12, 1]]
    mixed = pd.concat([station("007", "h", 144), station("Ab", "D", 6)])
    for table in (mixed, mixed.pivot(index="time", columns="id", values="rain")):
        table.to_csv(file)
        with pytest.raises(InputError, match="every 24 h"):
            read(file, **options)


RDB = """# Data provided for site 007
agency_cd\tsite_no\tdatetime\ttz_cd\t44_00065\t44_00065_cd\t45_00060\t45_00060_cd
5s\t15s\t20d\t6s\t14n\t10s\t14n\t10s
USGS\t007\t2017-11-05 00:00\tCDT\t2\tA\t100\tA
USGS\t007\t2017-11-05 01:00\tCDT\t2\tA\tIce\tP
USGS\t007\t2017-11-05 01:00\tCST\t2\tA\t300\tA:e
USGS\t007\t2017-11-05 02:00\tCST\t2\tA\t-999999\tP
#
# Data provided for site Ab
agency_cd\tsite_no\tdatetime\ttz_cd\t9_00060\t9_00060_cd
5s\t15s\t20d\t6s\t14n\t10s
USGS\tAb\t2017-11-05 00:00\tCDT\tEqp\tP
USGS\tAb\t2017-11-05 01:00\tCDT\t20\tP
USGS\tAb\t2017-11-05 01:00\tCST\t30\tP Ice
USGS\tAb\t2017-11-05 02:00\tCST\t40\tP
"""
IN_RDB = CFS * pd.DataFrame(
    {"007": [100, np.nan, 300, np.nan], "Ab": [np.nan, 20, np.nan, 40]},
    pd.date_range("2017-11-05 05:00", periods=4, freq="h"),
)


@pytest.mark.parametrize("text", [RDB, RDB.replace("\t", ",").replace("\n", "\r\n"), RDB.upper(), "#\n" * 500 + RDB])
def test_rdb_of_several_sites_with_ice_across_the_end_of_summer_time(tmp_path, text):
    assert_same(read(saved(tmp_path, text)), IN_RDB)


def test_two_sensors_at_a_site_need_the_key_that_the_message_names(tmp_path):
    file = saved(tmp_path, RDB.replace("44_00065", "44_00060"))
    with pytest.raises(InputError, match=r"has 44_00060, 45_00060; state which.*variable"):
        read(file)
    assert_same(read(file, variable="45_00060"), IN_RDB)


@pytest.mark.parametrize("cells", ["Dry\tP", "ZFl\tP", "\tP Dry", "-999999\tP,ZFL", "\tZEROFLOW"])
def test_a_dry_bed_has_no_flow(tmp_path, cells):
    assert read(saved(tmp_path, RDB.replace("Eqp\tP", cells)))["Ab"].iloc[0] == 0


def test_two_spellings_of_a_short_id_may_be_two_stations_and_of_a_long_one_not(tmp_path):
    text = CLEAN + "2020-03-13 02:00,7,9\n"
    with pytest.raises(InputError, match=r"has the id 007, and .* has 7; .*state basin\.discharge\.ids\.007=007"):
        read(saved(tmp_path, text), **STATED)
    assert_same(read(saved(tmp_path, text), **STATED, ids={"007": "007"}), WIDE)
    text = text.replace(",007,", ",05465000,").replace(",7,", ",5465000,")
    assert read(saved(tmp_path, text), ["05465000"], **STATED).iloc[-1, 0] == 9


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_ogc_output_as_served_and_as_saved_from_a_data_frame(tmp_path, suffix):
    common = {"parameter_code": "00060", "statistic_id": "00011", "unit_of_measure": "ft^3/s"}
    records = [
        {"monitoring_location_id": f"USGS-{site}", "time": f"{time:%FT%T}+00:00", **common}
        | ({"value": "5", "qualifier": ["ICE"]} if np.isnan(value) else {"value": str(value / CFS), "qualifier": None})
        for site in IN_RDB
        for time, value in IN_RDB[site].items()
    ]
    records.append(records[0] | {"parameter_code": "00065", "unit_of_measure": "ft", "value": "2"})
    file = tmp_path / f"q.{suffix}"
    if suffix == "json":
        features = [{"type": "Feature", "geometry": None, "properties": record} for record in records]
        file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    else:
        getattr(pd.DataFrame(records), f"to_{suffix}")(file)
    assert_same(read(file), IN_RDB)


def rdb(path):
    return pd.read_csv(path, sep="\t", comment="#", dtype=str).iloc[1:]


@pytest.mark.parametrize(
    ("file", "column", "name", "factor", "how"),
    [
        ("03287500_uv.txt", "02_00060", "discharge", CFS, "mean"),
        ("03287500_uv.txt", "22_00045", "rain", 25.4, "sum"),
        ("03290500_uv.txt", "06_00060", "discharge", CFS, "mean"),
        ("WabashRiver_DailyDischarge_20150317-20160324.txt", "01_00060", "discharge", CFS, "mean"),
    ],
)
def test_real_rdb_is_read_with_no_keys(real_data, file, column, name, factor, how):
    path = real_data / "formats/usgs" / file
    raw = rdb(path)
    utc = pd.to_datetime(raw.datetime) + pd.to_timedelta(raw.tz_cd.map({"EST": 5, "EDT": 4}), "h")
    hours = (
        (pd.to_numeric(raw[column], errors="coerce") * factor)
        .set_axis(utc)
        .resample("h", closed="right", label="right")
    )
    expected = hours.mean() if how == "mean" else hours.sum(min_count=4)
    assert expected.max() > 0
    assert_same(read(path, raw.site_no[:1], name=name), expected)


def test_real_rdb_without_discharge_lends_no_other_column(real_data):
    with pytest.raises(InputError, match="03401385, and no rows of their discharge"):
        read(real_data / "formats/usgs/03401385_uv.txt", ["03401385"])
    assert read(real_data / "formats/usgs/*_uv.txt", ["03290500"]).iloc[0, 0] == pytest.approx(3040 * CFS)


def test_real_daily_rdb_keeps_its_dates_and_is_refused_for_hours(real_data):
    path = real_data / "formats/usgs/RDB1Example.txt"
    raw = rdb(path)
    expected = raw["01_00060_00003"].astype(float).set_axis(pd.to_datetime(raw.datetime)) * CFS
    assert_same(read(path, ["02177000"], DAY), expected)
    with pytest.raises(InputError, match="every 24 h"):
        read(path, ["02177000"])


@pytest.mark.parametrize(
    ("file", "site", "step_s", "cfs"),
    [
        ("waterservices_dv.txt", "01491000", DAY, {"2020-02-14": 466, "2020-02-15": 362}),
        ("waterservices_dv.txt", "01645000", DAY, {"2020-02-14": 179, "2020-02-15": 136}),
        ("nwis_iv_mock.json", "05447500", HOUR, {"2018-01-24 00:00": 2}),
        ("waterdata_ogc_fixtures.json", "06904500", HOUR, {"2026-08-07 19:00": 535}),
    ],
)
def test_real_json_is_read_with_no_keys(real_data, file, site, step_s, cfs):
    table = read(real_data / "formats/usgs" / file, [site], step_s)
    assert_same(table, pd.Series(cfs.values(), pd.to_datetime(list(cfs))) * CFS)


def test_real_instantaneous_json_matches_the_file(real_data):
    path = real_data / "formats/usgs/waterservices_iv.txt"
    for series in json.loads(path.read_text())["value"]["timeSeries"][::2]:
        raw = pd.DataFrame(series["values"][0]["value"])
        values = raw.value.astype(float).set_axis(pd.to_datetime(raw.dateTime, utc=True).dt.tz_localize(None)) * CFS
        expected = values.resample("h", closed="right", label="right").mean()
        assert_same(read(path, [series["name"].split(":")[1]]), expected)


def test_real_ogc_days_far_apart_are_still_days(real_data, tmp_path):
    daily = json.loads((real_data / "formats/usgs/waterdata_ogc_fixtures.json").read_text())["daily"]
    table = read(saved(tmp_path, json.dumps(daily), "q.json"), ["05427718"], DAY)
    assert_same(table.dropna(), pd.Series([20.2, 27.1], pd.to_datetime(["2025-12-26", "2026-03-19"])) * CFS)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_real_grdc_is_matched_by_the_number_in_its_header(real_data, tmp_path, encoding):
    (path,) = (real_data / "formats/grdc").iterdir()
    (tmp_path / path.name).write_text(path.read_text("utf-8"), encoding)
    assert_same(read(tmp_path, ["123456789"], DAY), pd.Series(range(1, 34), pd.date_range("1942-12-30", periods=33)))
    with pytest.raises(InputError, match="it has 123456789"):
        read(tmp_path, ["1111111"], DAY)


@pytest.mark.parametrize(
    ("file", "gauge"), [("formats/waterbench/613_data_first24h.csv", "613"), ("iowa/waterbench_521_data.csv", "521")]
)
def test_real_waterbench_gives_discharge_and_rain(real_data, file, gauge):
    raw = pd.read_csv(real_data / file, index_col=0, parse_dates=True)
    assert_same(read(real_data / file, [gauge], units="ft3/s", timezone="UTC"), raw.discharge * CFS)
    assert_same(read(real_data / file, [gauge], name="rain", units="mm", timezone="UTC"), raw.precipitation)


@pytest.mark.parametrize("file", ["nwis_sites.txt", "waterservices_site.txt"])
def test_real_site_rdb_is_a_gauge_table(real_data, file):
    raw = rdb(path := real_data / "formats/usgs" / file)
    gauges = read_gauges(Gauges(file=path), WGS84).gauges
    expected = zip(
        raw.site_no, raw.station_nm, raw.dec_long_va.astype(float), raw.dec_lat_va.astype(float), strict=True
    )
    assert [(gauge.id, gauge.name, gauge.x, gauge.y) for gauge in gauges] == list(expected)


def test_real_ogc_locations_are_a_gauge_table(real_data):
    first = read_gauges(Gauges(file=real_data / "formats/usgs/waterdata_ogc_fixtures.json"), WGS84).gauges[0]
    assert (first.id, first.x, first.y) == ("410252073314801", -73.52955169969904, 41.04777271320483)


def test_site_rdb_areas_are_square_miles(tmp_path):
    header = (
        "agency_cd\tsite_no\tdec_lat_va\tdec_long_va\tdrain_area_va\tcontrib_drain_area_va\n5s\t15s\t16s\t16s\t8s\t8s\n"
    )
    (gauge,) = read_gauges(Gauges(file=saved(tmp_path, header + "USGS\t05465000\t41.4\t-91.3\t7787\t\n")), WGS84).gauges
    assert gauge.area_km2 == pytest.approx(20168, abs=1)
