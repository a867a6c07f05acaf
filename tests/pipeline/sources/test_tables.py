import gzip
import tempfile

import numpy as np
import pandas as pd
import pytest

from pipeline.conf.series import Source
from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84
from pipeline.sources.gauges import read_gauges
from pipeline.sources.tables import open_table

TIMES = pd.date_range("2020-03-12 22:00", periods=4, freq="h")
VALUES = [[1.5, 20], [np.nan, 21.25], [3, 22], [4, 23]]
CLEAN = "time,007,Ab\n2020-03-12 22:00,1.5,20\n2020-03-12 23:00,,21.25\n2020-03-13 00:00,3,22\n2020-03-13 01:00,4,23\n"


def read(tmp_path, text, name="discharge", step_s=3600, ids=("007", "Ab"), file="q.csv", **options):
    if text is not None:
        (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
    source = Source(**{"file": tmp_path / file, "units": "m3/s", "timezone": "UTC"} | options)
    with tempfile.TemporaryFile() as scratch:
        series = open_table(source, list(ids), name, step_s, "basin.discharge", scratch)
        return pd.DataFrame(series.read(series.steps), pd.to_datetime(np.array(series.steps) * step_s, unit="s"))


def spelled(pattern, times=TIMES):
    text = CLEAN
    for old, new in zip(TIMES, times, strict=True):
        text = text.replace(f"{old:%Y-%m-%d %H:%M}", f"<{new.strftime(pattern)}>".replace(" ", "_"))
    return text.replace("<", "").replace(">", "").replace("_", " ")


FORMS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "capitals": CLEAN.upper(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Discharge at gauge 007 and others,,\n\n" + CLEAN,
    "padded": CLEAN.replace(",", " , "),
    "no time name": CLEAN.replace("time", ""),
    "no final newline": CLEAN.rstrip(),
    "words for missing": CLEAN.replace(",,", ",Ice,"),
    "sentinel": CLEAN.replace(",,", ",-9999,"),
    "date and time apart": CLEAN.replace(" ", ",").replace("time", "date,time"),
    "backwards": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
    "a repeated row": CLEAN + "2020-03-12 22:00,1.5,\n",
    "day first": spelled("%d/%m/%Y %H:%M"),
    "month first": spelled("%m/%d/%y %I:%M %p"),
    "dots": spelled("%d.%m.%Y %H:%M"),
    "month names": spelled("%d %b %Y %H:%M"),
    "digits only": spelled("%Y%m%d%H"),
    "zulu": spelled("%Y-%m-%dT%H:%M:%SZ"),
    "offset": spelled("%Y-%m-%dT%H:%M-06:00", TIMES - pd.Timedelta("6h")),
    "a zone column": spelled("%F %R,CDT", TIMES - pd.Timedelta("5h")).replace("time", "datetime,tz_cd"),
    "hour 24": CLEAN.replace("13 00:00", "12 24:00"),
    "utf-16, as Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": ("Abfluß in Köfering\n" + CLEAN.replace("Ab", "Ab (m³/s)")).encode("cp1252"),
    "utf-8 that looks like windows-1252": "\x1b[32mKöf\n" + CLEAN.replace(",,", ",\N{MINUS SIGN}9999,"),
    "an old Mac's line ends": CLEAN.replace("\n", "\r"),
    "date and hour apart": spelled("%F,%-H").replace("time", "date,hour"),
    "hours from 1 to 24": spelled("%Y%m%d,%-H").replace("13,0,", "12,24,").replace("time", "YYYYMMDD,HH"),
    "clock without a colon": spelled("%d.%m.%Y,%H%M").replace("time", "Datum,Uhrzeit"),
    "a spreadsheet's date beside the clock": spelled("%F 00:00:00,%T").replace("time", "date,time"),
    "an hour beside whole stamps": spelled("%F %R,7").replace("time", "date,hour"),
    "year, month, day and hour": spelled("%Y,%-m,%-d,%-H").replace("time", "Year,Month,Day,Hour"),
    "a column of two-digit years": spelled("%y,%m,%d,%H").replace("time", "yy,mm,dd,hh"),
    "an offset in the heading": spelled("%F %R", TIMES + pd.Timedelta("1h")).replace("time", "Zeit (UTC+1)"),
    "clock as a number": spelled("%F,%-H00").replace("time", "date,hhmm"),
    "dots and spaces": spelled("%d. %m. %Y %R"),
    "day first in columns of floats": spelled("%-d.0,%-m.0,%Y.0,%-H.0,0").replace("time", "dd,mm,yyyy,hh,min"),
    "unknown names for date and clock": spelled("%F,%R").replace("time", "päivä,kello"),
    "year first, of two digits": spelled("%y-%m-%d %R"),
    "day first, with a year of two digits": spelled("%d.%m.%y %R"),
    "month names, with a year of two digits": spelled("%d-%b-%y %R"),
    "ids without their zeros": CLEAN.replace("007", "7"),
    "ids as floats": CLEAN.replace("007", "7.0"),
    "another station beside the exact id": CLEAN.replace("time,", "time,7,").replace(":00,", ":00,99,"),
    "rivers' names in brackets": CLEAN.replace("007", "007 (Posina)"),
    "a header behind a #": "# exported today\n# " + CLEAN,
    "a note that names a gauge": "station,id,007\nexported,2021-01-01,\n" + CLEAN,
    "a row of remarks under the header": CLEAN.replace("Ab\n", "Ab\nUTC,Posina,Astico\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_users_save_it_gives_the_clean_values(tmp_path, form):
    table = read(tmp_path, FORMS[form])
    assert table.index.tolist() == TIMES.tolist()
    np.testing.assert_array_equal(table, VALUES)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN + "2020-03-12 22:00,1.6,20\n", {}, "duplicate stamps at 2020-03-12 22:00 disagree"),
        (CLEAN[:-6], {}, "line 5.*truncated"),
        (CLEAN.replace("21.25", "high"), {}, "line 3: 'high' in column ab is not a number"),
        (CLEAN.replace("21.25", "21,25"), {}, "line 3: has 4 fields"),
        (CLEAN.replace("21.25", '"1,250"'), {}, "decimal or a thousands comma; state basin.discharge.decimal"),
        (CLEAN.replace("2020-03-13 01:00", "43903"), {}, "line 5: '43903' is not a date"),
        (CLEAN.replace("01:00", "01:00 CST"), {}, "is not a date"),
        (spelled("%d/%m/%Y %H:%M", TIMES - pd.Timedelta("2D")), {}, "ambiguous.*basin.discharge.dayfirst"),
        (CLEAN.replace("007", "070"), {}, "no column for 007"),
        (CLEAN.replace("Ab", "007"), {}, "two columns"),
        ("", {}, "is empty"),
        ("date 007 Ab\n2020-01-01 1 2\n2020-01-02   2\n", {}, "line 3: has 2 fields"),
        ("time,007,Ab\n", {}, "no rows"),
        (b"II*\0\x08\0\0\0", {}, "is no text"),
        ("<!DOCTYPE html>\n<p>Try again later", {}, "is a web page"),
        (CLEAN.replace("21.25", '"21.25'), {}, "line 3: opens a quote and does not close it"),
        (CLEAN.replace("21.25", '"21,25"'), {}, "has a decimal comma, but .*'1.5' in column 007 has a point"),
        (spelled("%R %d/%m/%Y"), {}, "is not a date.*time_format"),
        (CLEAN, {"header_line": 9}, "has no headings on line 9"),
        (CLEAN.replace("21.25", ">20"), {}, "'>20' in column ab is not a number"),
        (CLEAN.replace("2020-03-12 22:00", "yesterday"), {}, "line 2: 'yesterday' is not a date"),
        (CLEAN.replace("time", "from,to").replace("\n2", "\n2020-03-12,2"), {}, "both from and to.*columns.time"),
        (CLEAN, {"columns": {"time": "when"}}, "has no column when, which basin.discharge.columns names"),
        (CLEAN, {"time_format": "%d.%m.%Y"}, "line 2.*does not fit basin.discharge.time_format"),
        (CLEAN, {"timezone": None}, "state basin.discharge.timezone"),
        (CLEAN, {"units": "mm"}, "not units of discharge"),
        (CLEAN, {"units": None}, "units are not stated"),
        ("time,007,Ab\n2020-01-01,1,2\n2020-01-02,1,2\n", {}, "every 24 h"),
        (spelled("%F %R", pd.date_range("2020-03-29", periods=4, freq="h")), {"timezone": "Europe/Rome"}, "not exist"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, text, options, message):
    with pytest.raises(InputError, match=f"q.csv.*{message}"):
        read(tmp_path, text, **options)


def test_the_keys_that_messages_name_settle_the_doubt(tmp_path):
    assert read(tmp_path, CLEAN.replace("21.25", '"1,250"'), decimal=".").iloc[1, 1] == 1250
    early = TIMES - pd.Timedelta("2D")
    assert read(tmp_path, spelled("%d/%m/%Y %H:%M", early), dayfirst=True).index.tolist() == early.tolist()


@pytest.mark.parametrize(("big", "small"), [("1,200.5", "0.25"), ("1.200,5", "0,25"), ("1\xa0200,5", "0,25")])
def test_thousands_separators_that_leave_no_doubt_are_read(tmp_path, big, small):
    text = f"time;007;Ab\n2020-01-01 01:00;{small};{big}\n"
    assert read(tmp_path, text).iloc[0].tolist() == [0.25, 1200.5]


@pytest.mark.parametrize(
    ("cells", "units", "values"),
    [
        (["49.358", "51.200"], "l/s", [49.358, 51.2]),
        (["1.234", "987"], "m3/s", [1234, 987]),
    ],
)
def test_a_point_that_may_group_thousands_is_refused_until_the_mark_is_stated(tmp_path, cells, units, values):
    text = f"time;007\n2020-01-01 01:00;{cells[0]}\n2020-01-01 02:00;{cells[1]}\n"
    with pytest.raises(InputError, match=rf"line 2: '{cells[0]}'.*thousands point; state basin.discharge.decimal"):
        read(tmp_path, text, ids=["007"], units=units)
    assert read(tmp_path, text, ids=["007"], units=units, decimal=",")[0].tolist() == pytest.approx(values)


@pytest.mark.parametrize(("other", "units", "first"), [("0.125", "l/s", 0.049358), ("51.200", "m3/s", 49.358)])
def test_a_decimal_point_between_semicolons_is_read(tmp_path, other, units, first):
    text = f"time;007\n2020-01-01 01:00;49.358\n2020-01-01 02:00;{other}\n"
    assert read(tmp_path, text, ids=["007"], units=units).iloc[0, 0] == pytest.approx(first)


@pytest.mark.parametrize(
    ("cell", "name", "units", "value"),
    [
        ("<0,01", "discharge", "m3/s", 0.005),
        ("< 0,2", "rain", "mm", 0.1),
        ("≤0,2", "rain", "mm", 0.1),
        ("1 358,5", "discharge", "m3/s", 1358.5),
        ("1'358", "discharge", "m3/s", 1358),
        ("Dry", "discharge", "m3/s", 0),
        ("ZFl", "discharge", "m3/s", 0),
        ("Dry", "temperature", "degC", np.nan),
        ("Lücke", "discharge", "m3/s", np.nan),
    ],
)
def test_words_and_limits_in_place_of_a_number(tmp_path, cell, name, units, value):
    text = FORMS["semicolons and decimal commas"].replace("1,5", cell)
    assert read(tmp_path, text, name, units=units).iloc[0, 0] == pytest.approx(value, nan_ok=True)


@pytest.mark.parametrize(
    "top",
    [
        "time,007 (l/s),Ab [m³/s]\n",
        "time,007,Ab\n,l/s,m3/s\n",
        "time,007,Ab\n,Posina,Astico\nUTC,[l/s],[m3/s]\n",
        "Discharge in m3/s\ntime,007 (l/s),Ab\n",
    ],
)
def test_each_column_has_the_units_that_stand_over_it(tmp_path, top):
    text = CLEAN.replace("time,007,Ab\n", top)
    np.testing.assert_allclose(read(tmp_path, text, units=None), np.array(VALUES) * [0.001, 1])
    with pytest.raises(InputError, match="says its units are l/s, but"):
        read(tmp_path, text)


def daily(pattern, days):
    return "date,007,Ab\n" + "".join(f"{day.strftime(pattern)},1,2\n" for day in days)


@pytest.mark.parametrize(
    ("pattern", "first", "last"),
    [
        ("%d/%m/%y", "1949-12-30", "1950-01-02"),
        ("%d-%b-%y", "1949-12-30", "1950-01-02"),
        ("%d.%m.%y", "1999-12-30", "2000-01-02"),
        ("%d.%m.%y", "2004-01-01", "2004-01-20"),
        ("%m/%d/%y", "2004-01-01", "2004-01-20"),
        ("%y-%m-%d", "2020-01-13", "2020-01-20"),
        ("%y/%m/%d", "1985-01-01", "1985-01-03"),
        ("%d.%m.%Y 24:00", "2020-01-01", "2020-01-03"),
    ],
)
def test_days_keep_their_century_and_their_order(tmp_path, pattern, first, last):
    days = pd.date_range(first, last)
    assert read(tmp_path, daily(pattern, days), step_s=86400).index.tolist() == days.tolist()


def test_an_old_record_with_short_years_is_not_split_between_centuries(tmp_path):
    days = pd.date_range("1915-01-13", "1915-01-31").union(pd.date_range("1955-01-13", "1955-01-31"))
    assert read(tmp_path, daily("%d/%m/%y", days), step_s=86400).dropna().index.tolist() == days.tolist()


def test_named_columns_leave_no_doubt_where_a_short_year_is(tmp_path):
    text = "yy,mm,dd,hh,007,Ab\n49,3,1,1,1,2\n49,3,1,2,1,2\n"
    assert read(tmp_path, text, dayfirst=False).index[0] == pd.Timestamp("1949-03-01 01:00")


def test_a_mistyped_date_does_not_turn_the_others_round(tmp_path):
    text = daily("%d/%m/%y", pd.date_range("2020-02-13", periods=9)).replace("21/02", "31/02")
    with pytest.raises(InputError, match="line 10: '31/02/20' is not a date"):
        read(tmp_path, text, step_s=86400)


def test_one_day_with_a_short_year_needs_its_format(tmp_path):
    text = "time,007,Ab\n20-01-13 01:00,1,2\n20-01-13 02:00,1,2\n"
    with pytest.raises(InputError, match=r"year may come first or last; state basin\.discharge\.time_format"):
        read(tmp_path, text)
    assert read(tmp_path, text, time_format="%y-%m-%d %H:%M").index[0] == pd.Timestamp("2020-01-13 01:00")


def test_the_encoding_of_a_long_file_is_told_by_its_start(tmp_path):
    text = CLEAN.replace("Ab", "Köfering") + f"# {'äöü' * 1000}\n" * 400
    for encoding in ("utf-8", "utf-16", "cp1252"):
        np.testing.assert_array_equal(read(tmp_path, text.encode(encoding), ids=["007", "Köfering"]), VALUES)


def test_gzip_is_read_and_a_cut_one_refused(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    np.testing.assert_array_equal(read(tmp_path, packed, file="q.csv.gz"), VALUES)
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path, packed[:-12], file="q.csv.gz")


def test_a_glob_joins_files_by_gauge_and_by_time(tmp_path):
    whole = pd.DataFrame(VALUES, TIMES.rename("time"), ["007", "Ab"])
    for number, part in enumerate([whole[["007"]], whole[["Ab"]][:3], whole[["Ab"]][2:]]):
        part.to_csv(tmp_path / f"q{number}.csv")
    np.testing.assert_array_equal(read(tmp_path, None, file="q*.csv"), VALUES)


@pytest.mark.parametrize(("name", "units", "coarse"), [("rain", "mm", "6h"), ("discharge", "m3/s", "24h")])
def test_coarser_records_among_hourly_ones_are_refused(tmp_path, name, units, coarse):
    for start, every, count in (("2020-01-01", coarse, 6), ("2020-02-01", "h", 48)):
        pd.DataFrame({"time": pd.date_range(start, periods=count, freq=every), "007": 1, "Ab": 2}).to_csv(
            tmp_path / f"q{every}.csv", index=False
        )
    with pytest.raises(InputError, match=f"mixes values every 1 h with values every {coarse[:-1]} h"):
        read(tmp_path, None, name, 86400, file="q*.csv", units=units)


def test_the_hour_that_autumn_repeats_becomes_two_hours(tmp_path):
    utc = pd.date_range("2020-10-24 23:00", periods=4, freq="h")
    table = read(tmp_path, spelled("%F %R", utc.tz_localize("UTC").tz_convert("Europe/Rome")), timezone="Europe/Rome")
    assert table.index.tolist() == utc.tolist()
    np.testing.assert_array_equal(table, VALUES)


def test_a_heading_may_say_that_its_times_are_utc(tmp_path):
    assert read(tmp_path, CLEAN.replace("time", "Time (UTC)"), timezone=None).index.tolist() == TIMES.tolist()


def test_start_stamps_move_to_the_end_of_their_step(tmp_path):
    assert read(tmp_path, CLEAN, stamp="start").index[0] == pd.Timestamp("2020-03-12 23:00")


def test_a_daily_value_keeps_its_date_in_any_zone(tmp_path):
    text = spelled("%F 00:30+12:00", pd.date_range("2020-01-01", periods=4))
    assert read(tmp_path, text, step_s=86400, stamp="start").index[0] == pd.Timestamp("2020-01-01")


def test_finer_discharge_is_averaged_and_finer_rain_summed_only_when_whole(tmp_path):
    text = spelled("%F %R", pd.date_range("2020-01-01 00:30", periods=4, freq="30min"))
    flow, rain = read(tmp_path, text), read(tmp_path, text, "rain", units="mm/h")
    assert flow.index[0] == pd.Timestamp("2020-01-01 01:00")
    np.testing.assert_array_equal(flow, [[1.5, 20.625], [3.5, 22.5]])
    np.testing.assert_array_equal(rain, [[np.nan, 20.625], [3.5, 22.5]])


@pytest.mark.parametrize(
    ("name", "units", "raw", "value"),
    [
        ("discharge", "ft3/s", 100, 2.8316846592),
        ("discharge", "L s-1", 999999, np.nan),
        ("discharge", "m³/s", -1, np.nan),
        ("rain", "kg m-2 s-1", 0.001, 3.6),
        ("rain", "in", 1, 25.4),
        ("rain", "mm", -3, np.nan),
        ("rain", "mm", 888, np.nan),
        ("discharge", "m3/s", 9999.9, np.nan),
        ("temperature", "K", 270.15, -3),
        ("temperature", "degF", 50, 10),
    ],
)
def test_units_are_converted_after_sentinels_are_masked(tmp_path, name, units, raw, value):
    table = read(tmp_path, CLEAN.replace("1.5", str(raw)), name, units=units)
    assert table.iloc[0, 0] == pytest.approx(value, nan_ok=True)


GAUGES = "id,lon,lat,area_km2,downstream_id\n01,8.5,45.25,10.5,02\n02,8.75,45.5,,03\n03,9,46,30,\n"


def gauges(tmp_path, text, **options):
    (tmp_path / "g.csv").write_text(text)
    table = read_gauges(Gauges(file=tmp_path / "g.csv", **options), WGS84)
    return [(gauge.id, gauge.x, gauge.y, np.nan_to_num(gauge.area_km2), gauge.downstream_id) for gauge in table.gauges]


@pytest.mark.parametrize(
    "text",
    [
        GAUGES,
        GAUGES.replace("area_km2,downstream_id", "Area (km²),Downstream ID"),
        GAUGES.replace(",02\n", ",2\n").replace(",03\n", ",3.0\n"),
        "My gauges\n\n" + GAUGES.upper().replace(",", ";").replace(".", ","),
    ],
)
def test_gauge_ids_keep_their_zero(tmp_path, text):
    assert gauges(tmp_path, text) == [
        ("01", 8.5, 45.25, 10.5, "02"),
        ("02", 8.75, 45.5, 0, "03"),
        ("03", 9, 46, 30, ""),
    ]


def test_a_gauge_table_with_other_headings_is_described_by_columns(tmp_path):
    text = GAUGES.replace("id,lon,lat,area_km2", "Nummer,Länge,Breite,area_gages2")
    columns = {"id": "Nummer", "lon": "Länge", "lat": "Breite"}
    with pytest.raises(InputError, match=r"state basin\.gauges\.columns\.area_km2=area_gages2"):
        gauges(tmp_path, text, columns=columns)
    assert gauges(tmp_path, text, columns=columns | {"area_km2": "4"}) == gauges(tmp_path, GAUGES)


def test_links_pass_over_an_excluded_gauge(tmp_path):
    assert [(gauge[0], gauge[4]) for gauge in gauges(tmp_path, GAUGES, exclude=["02"])] == [("01", "03"), ("03", "")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n03,", "\n04,", "03 of gauge 02 is not in the table"),
        ("30,\n", "30,01\n", "circle"),
        ("30,\n", "30,\n03,1,1,1,\n", "listed twice"),
        ("30,\n", "30,\nGrand total:,26,1,40.5,\n", "line 5: Grand total: is a row of totals"),
        ("8.5", "", "no position"),
        ("30,\n", "inf,\n", "has an area of inf"),
        ("45.25", "145.25", "latitude of 145.25"),
        ("lat", "north", "no header row"),
        ("area_km2", "area_mi2", "has a column area_mi2 but no area_km2"),
    ],
)
def test_a_bad_gauge_table_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"g.csv.*{message}"):
        gauges(tmp_path, GAUGES.replace(old, new))


def floods(folder, heading, value):
    (folder / "g.csv").write_text(f"id,lon,lat,{heading}\n01,8,45,{value}\n02,9,46,\n")
    return [gauge.flood_m3s for gauge in read_gauges(Gauges(file=folder / "g.csv"), WGS84).gauges]


@pytest.mark.parametrize(("heading", "read"), [("flood_m3s", 12.5), ("Flood (m³/s)", 12.5), ("flood_cfs", np.nan)])
def test_a_flood_threshold_is_optional(tmp_path, heading, read):
    np.testing.assert_equal(floods(tmp_path, heading, 12.5), [read, np.nan])


@pytest.mark.parametrize("value", [0, -3])
def test_a_flood_threshold_is_positive(tmp_path, value):
    with pytest.raises(InputError, match=f"line 2: gauge 01 has a flood_m3s of {value}"):
        floods(tmp_path, "flood_m3s", value)
