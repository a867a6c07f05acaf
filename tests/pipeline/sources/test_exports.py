"""Agencies' exports: notes above the rows, no header, several parameters, and the keys that describe them."""

import json
import tempfile

import numpy as np
import pandas as pd
import pytest

from pipeline.conf.series import Source
from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.sources.gauges import read_sub_catchments
from pipeline.sources.tables import Tables

HOUR, DAY = 3600, 86400
DAYS = pd.date_range("2021-03-13", periods=3)
FLOWS = [5.1, 6.25, 7]


def read(file, ids=("creek",), name="discharge", step_s=DAY, area_km2=100.0, **options):
    """The first id's series."""
    with tempfile.TemporaryFile() as scratch:
        tables = Tables(Source(file=file, **options), list(ids), name, "basin.discharge", scratch)
        tables.require_all()
        series = tables.series(step_s, np.full(len(ids), area_km2) if name == "discharge" else None)
        return pd.Series(series.read(series.steps)[:, 0], pd.to_datetime(np.array(series.steps) * step_s, unit="s"))


def saved(folder, text, name="export.csv"):
    (folder / name).write_text(text)
    return folder / name


def rows(pattern, values=FLOWS):
    return "".join(day.strftime(pattern).format(value) + "\n" for day, value in zip(DAYS, values, strict=True))


M3S = {"units": "m3/s"}
EXPORTS = {
    "units in a French heading": ('"Date (TU)","Valeur (en m³/s)","Statut"\n' + rows("%FT00:00:00.000Z,{},16"), {}),
    "a header behind a #": ("#ts_unitsymbol;m3/s\n#rows;3\n#Timestamp;Value;Quality\n" + rows("%F;{};10"), {}),
    "remarks among the headings, and no last newline": (
        'Datum;Tagesmittelwert;"Durchfluss in m³/s";"Fehlwerte: -777"\n' + rows("%d.%m.%Y;{}").rstrip(),
        {},
    ),
    "the quantity named over the flags": ("Datum;Mittelwert;Maximum;Abfluss [m³/s];Status\n" + rows("%F;{};9;ok"), {}),
    "notes and no header": ("station,id,39\ndataType,units,m3/s\ndata,last,2021-03-15\n" + rows("%F,{}"), {}),
    "dates among the notes": ("Einheit:;m³/s\n 01.01.1976;316\nWerte:\n" + rows("%d.%m.%Y 00:00:00 ; {}"), {}),
    "no header, between spaces": ("#RINVAL-777.0|*|\n" + rows("%Y%m%d/1200 {}"), M3S),
    "no header, an id and flags": (rows("creek %Y %m %d  {} A:e"), M3S),
    "the record's span in the notes": (
        "n 1 per day\nstart 2021 03 13 00 00 (YYYY MM DD HH MM)\n" + rows("%Y %m %d 00 00 {}"),
        M3S | {"variable": "6"},
    ),
    "spaces in the header and tabs in the rows": (
        " 44.8\nYear Mnth Day Hr stage(m) flow(m3/s)\n" + rows("%Y %m %d 12\t1.5\t{}"),
        {},
    ),
    "unknown names and a row of units": ("Päivä;Virtaama\n;m3/s\n" + rows("%F;{}"), {"variable": "virtaama"}),
    "a quantity in several units": ("date,discharge_vol(m3/s),discharge_spec(mm/d)\n" + rows("%F,{},1"), {}),
    "all stated": (
        "made 1.1.2021;3\nN;Jahr/Tag;W;Q\n1;2;3;4\n" + rows("x;%y/%j;312;{}"),
        M3S | {"header_line": 2, "data_line": 4, "columns": {"time": "2"}, "time_format": "%y/%j", "variable": "4"},
    ),
    "no header, all stated": (
        "Export;v2\n" + rows("%d;%m;%Y;312;{}"),
        M3S | {"header_line": 0, "data_line": 2, "columns": {"day": "1", "month": "2", "year": "3"}, "variable": "5"},
    ),
    "one of two times": ("date,issued,flow\n" + rows("2000-01-01,%F,{}"), M3S | {"columns": {"time": "issued"}}),
    "ids under another name": (
        "date,Pegel,flow\n" + rows("%F,creek,{}") + rows("%F,brook,1"),
        M3S | {"columns": {"id": "Pegel"}},
    ),
    "rows of Canada's codes": (
        "ID,PARAM,Date,Value,SYM\n" + rows("creek,2,%F,312,") + rows("creek,1,%F,{},") + "creek,2,2021-03-16,312,\n",
        M3S,
    ),
    "rows of named parameters": ("date,parameter,value\n" + rows("%F,pH,7") + rows("%F,Discharge,{}"), M3S),
    "parameters under any heading": ("date,what,value\n" + rows("%F,flow,{}") + "2021-03-16,Water level,3\n", M3S),
    "parameters as phrases": (
        "date,series,value\n" + rows("%F,Daily mean flow,{}") + "2021-03-16,Flow velocity,3\n",
        M3S,
    ),
    "remarks that speak of flow": ("date,value,info\n" + rows("%F,{},").replace(",\n", ",low flow\n", 1), M3S),
    "parameters as letters": ("date,art,value\n" + rows("%F,Q,{}") + "2021-03-16,H,3\n", M3S),
    "parameters as SHEF codes": ("date,pe,value\n" + rows("%F,QR,{}") + "2021-03-16,HG,3\n", M3S),
    "parameters as USGS's numbers": ("date,param,value\n" + rows("%F,00060,{}") + "2021-03-16,00065,3\n", M3S),
    "parameters told by their units": ("date,value,unit\n" + rows("%F,{},m3/s") + "2021-03-16,3,mAOD\n", {}),
    "a comment at the end": ("#ts_unitsymbol;m3/s\n#Timestamp;Value\n" + rows("%F;{}") + "# 3 rows\n", {}),
    "parameters in a wide table": ("date,variable,creek\n" + rows("%F,flow,{}") + "2021-03-16,stage,3\n", M3S),
    "parameters by a stated code": (
        "date,param,value\n" + rows("%F,20,3") + rows("%F,10,{}"),
        M3S | {"where": {"param": "10"}},
    ),
    "a title about the sea's level": ("Gauge at 310 m above sea level\ndate,value\n" + rows("%F,{}"), M3S),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_gives_its_flows(tmp_path, form):
    text, options = EXPORTS[form]
    assert read(saved(tmp_path, text), **options).to_dict() == pytest.approx(dict(zip(DAYS, FLOWS, strict=True)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("station,time,water_level\n" + rows("creek,%F,{}"), "has water_level; state which is discharge"),
        ("station,time,reading_7\n" + rows("creek,%F,{}"), "has reading_7; state which is discharge"),
        ("Zeit;Pegel 2\n" + rows("%F;{}"), "has pegel 2; state which is discharge"),
        ("Tid;Vannstand\n" + rows("%F;{}"), "has vannstand; state which is discharge"),
        ("date,param,value\n" + rows("%F,2,{}"), "no rows of discharge; its column param holds 2.*where.param"),
        ("date,kind,value\n" + rows("%F,stage,{}"), "no rows of discharge; its column kind holds stage"),
        ("date,kind,value\n" + rows("%F,WL,{}"), "no rows of discharge; its column kind holds WL"),
        ("date,kind,value\n" + rows("%F,temperature,{}"), "no rows of discharge; its column kind holds temperature"),
        ("date,creek (mAOD)\n" + rows("%F,{}"), "are in maod, so they are water levels"),
        ("date,creek\n,m a.s.l.\n" + rows("%F,{}"), "are in m a.s.l., so they are water levels"),
        ("date,value [metres]\n" + rows("%F,{}"), "are in metres, so they are water levels"),
        ("date,value,unit\n" + rows("%F,{},cm NAP"), "are in cm NAP, so they are water levels"),
        ("date;creek;temp\n" + rows("%F;{};3,5", ["1.358", "1.200", "2.000"]), "'1.358'.*a thousands point"),
        ("date;creek\n" + rows("%F;{}", ["1.358", "1.200", "998,5"]), "'1.358'.*a thousands point"),
        ("date,value (ft)\n" + rows("%F,{}"), "are in ft, so they are water levels"),
        ("date,value,unit\n" + rows("%F,{},m"), "are in m, so they are water levels"),
        ("Einheit:;cm\n" + rows("%F;{}"), "are in cm, so they are water levels"),
        ("Tageswerte Wasserstand\nDatum;Mittelwert\n" + rows("%F;{}"), r"speaks of water level \(wasserstand\)"),
        ("date,creek (level)\n" + rows("%F,{}"), "speaks of water level"),
        ("date,creek\n,stage\n" + rows("%F,{}"), "speaks of water level"),
        ("date,value,Parameter Type\n" + rows("%F,{},141"), "its column parameter type holds 141"),
        ("#CNAMEQ\n" + rows("%F {}") + "#CNAMEW\n2021-03-16 312\n", "line 5: starts another series"),
        (rows("%F;312;{}"), "has column 2, column 3; state which is discharge"),
        ("Discharge [l/s]\n" + rows("%F;{}"), "says its units are l/s, but"),
        ("2021-13-45;1\n" + rows("%F;{}"), "line 1: '2021-13-45' is not a date"),
        ("2021-03-1O;1\n" + rows("%F;{}"), "line 1: '2021-03-1O' is not a date"),
    ],
)
def test_an_export_that_may_hold_something_else_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"export.csv.*{message}"):
        read(saved(tmp_path, text), **M3S)


def test_rain_is_told_from_other_weather_under_any_heading(tmp_path):
    file = saved(tmp_path, "date,what,value\n" + rows("%F,rain,{}") + "2021-03-16,temperature,3\n")
    assert read(file, name="rain", units="mm").tolist() == FLOWS
    file = saved(tmp_path, "date,weather,value\n" + rows("%F,sunny,{}").replace("sunny", "rain", 1))
    assert read(file, name="temperature", units="degC").tolist() == FLOWS


def test_a_files_name_may_tell_of_levels(tmp_path):
    text = "date,creek\n" + rows("%F,{}")
    with pytest.raises(InputError, match="speaks of water level"):
        read(saved(tmp_path, text, "levels_2021.csv"), **M3S)
    assert read(saved(tmp_path, text, "catchment_level_data.csv"), **M3S).tolist() == FLOWS


def test_unnamed_millimetres_are_a_depth_of_runoff_only_if_stated(tmp_path):
    file = saved(tmp_path, "Date (TU),Valeur (en mm)\n" + rows("%F,{}"))
    with pytest.raises(InputError, match=r"water levels.*state basin\.discharge\.units as mm"):
        read(file)
    assert read(file, area_km2=86.4, units="mm").tolist() == pytest.approx(FLOWS)


def test_the_notes_give_the_station_and_the_code_for_a_gap(tmp_path):
    saved(tmp_path, "#SANR0451|*|CUNITl/s|*|RINVAL777|*|RINVAL9999.5|*|\n" + rows("%F {}", [500, 9999.5, 777]), "a.zrx")
    saved(tmp_path, "HZB-Nummer: ;452\nEinheit: ;m³/s\n" + rows("%F;{}"), "b.csv")
    np.testing.assert_allclose(read(tmp_path, ["451", "452"]), [0.5, np.nan, 0.777])
    assert read(tmp_path, ["452"]).tolist() == FLOWS


CAMELS_FLOW = "real_camels_us/01022500_streamflow_qc.txt"
CAMELS_RAIN = "real_camels_us/01022500_lump_cida_forcing_leap.txt"


@pytest.mark.parametrize(
    ("file", "entry", "options"),
    [
        ("caravan_mm_per_day/camels_00000001.csv", None, {"units": "mm/d", "area_km2": 86.4}),
        ("hydroportail_csv/X000001001_QmnJ.csv", None, {}),
        ("level_rows_read_as_flow/q.csv", "q.csv", M3S | {"ids": ["00AA001"]}),
        ("level_rows_read_as_flow/overlap.csv", "overlap.csv", M3S | {"ids": ["00AA001"]}),
        ("real_berlin/germany_berlin_discharge_sample.csv", None, {"ids": ["5867601"]}),
        ("real_bom_australia/australia_sample.csv", None, {"ids": ["405212"]}),
        (CAMELS_FLOW, "discharge_m3s", {"ids": ["01022500"], "units": "ft3/s"}),
        (CAMELS_RAIN, "rain_mm", {"ids": ["01022500"], "name": "rain"}),
        ("real_discharge_netcdf/Qobs_01BD009.nc", None, {"ids": ["01BD009"]}),
        (
            "real_ehyd_austria/hzb_csv_AbflAltschlaining.csv",
            None,
            {"ids": ["210245"], "step_s": HOUR, "timezone": "+01:00", "stamp": "start"},
        ),
        ("real_gkd_bavaria/gkd_abfluss_15325004.csv", None, {"ids": ["15325004"]}),
        ("real_nrfa_csv/nrfa_39105_gdf.csv", None, {"ids": ["39105"]}),
        ("real_nve_vardat/vardat2_2200022.txt", None, M3S),
        ("real_zrxp/oberammergau.dat", None, M3S | {"ids": ["16610709"]}),
    ],
)
def test_real_exports(real_data, file, entry, options):
    path = real_data / "troubles" / file
    expected = json.loads((path.parent / "expected.json").read_text())
    expected = expected[entry] if entry else expected
    series = read(path, **options)
    assert [str(series.index[0]), str(series.index[-1])] == [expected["first"], expected["last"]]
    assert series.count() == expected["count"]
    assert series.sum() == pytest.approx(expected["sum"], abs=1e-3)


def test_real_mhm_gauge_file(real_data):
    series = read(real_data / "moselle/00398.txt", ["398"], variable="6", **M3S)
    assert (str(series.index[0].date()), len(series), series.iloc[:3].tolist()) == ("1990-01-01", 1461, [157, 129, 117])


def test_real_levels_are_refused(real_data):
    with pytest.raises(InputError, match="has water_level"):
        read(real_data / "troubles/level_rows_read_as_flow/stage.csv", ["00AA001"], **M3S)


def test_real_gauge_tables(real_data):
    folder = real_data / "troubles"
    linked = read_sub_catchments(Gauges(file=folder / "gauge_link_saved_by_pandas/gauges.csv", crs="EPSG:3003"))
    assert [(one.id, one.area_km2, one.downstream_id) for one in linked.gauges] == [
        ("202", 113.6, ""),
        ("203", 39.9, "202"),
    ]
    camels = Gauges(file=folder / "real_camels_us/camels_topo.txt", columns={"area_km2": "area_gages2"})
    assert [gauge.area_km2 for gauge in read_sub_catchments(camels).gauges] == [2252.7, 573.6, 3676.17, 769.05]
