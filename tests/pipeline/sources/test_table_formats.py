"""Tables that are no text: workbooks, station series in NetCDF, and gauges in GIS files."""

import tempfile

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import shapely
import xarray as xr

from pipeline.conf.series import Forcing, Source
from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError, reading
from pipeline.sources.crs import WGS84
from pipeline.sources.gauges import read_gauges, read_sub_catchments
from pipeline.sources.paths import fingerprint
from pipeline.sources.tables import open_table

TIMES = pd.date_range("2020-03-12 22:00", periods=4, freq="h", name="time")
WIDE = pd.DataFrame({"007": [1.5, np.nan, 3, 4], "202": [20, 21.25, 22, 23]}, TIMES)
STATED = {"units": "m3/s", "timezone": "UTC"}


def assert_reads_as_wide(file, **options):
    with tempfile.TemporaryFile() as scratch:
        series = open_table(Source(file=file, **options), list(WIDE), "discharge", 3600, "basin.discharge", scratch)
        assert pd.to_datetime(np.array(series.steps) * 3600, unit="s").tolist() == TIMES.tolist()
        np.testing.assert_allclose(series.read(series.steps), WIDE)


@pytest.mark.parametrize(
    "table",
    [
        WIDE.reset_index(),
        WIDE.rename(columns=int).reset_index(),
        WIDE.assign(date=TIMES.normalize(), time=TIMES.time),
        WIDE.rename(columns=int).melt(var_name="station", value_name="Flow\n(m3/s)", ignore_index=False).reset_index(),
    ],
)
def test_a_workbook_is_read_past_its_sheet_of_notes(tmp_path, table):
    with pd.ExcelWriter(tmp_path / "q.xlsx") as workbook:
        pd.DataFrame({"About": ["Exported in May"]}).to_excel(workbook, sheet_name="notes", index=False)
        table.to_excel(workbook, sheet_name="flows", index=False, startrow=2, startcol=1)
    assert_reads_as_wide(tmp_path / "q.xlsx", **STATED)


def test_of_two_such_sheets_one_must_be_stated_and_a_cut_workbook_is_refused(tmp_path):
    file = tmp_path / "q.xlsx"
    with pd.ExcelWriter(file) as workbook:
        (WIDE + 300).to_excel(workbook, sheet_name="H")
        WIDE.to_excel(workbook, sheet_name="Q")
    for wrong in (None, "R"):
        with pytest.raises(InputError, match=r"has the sheets H, Q; state which to read as basin\.discharge\.sheet"):
            assert_reads_as_wide(file, **STATED, sheet=wrong)
    assert_reads_as_wide(file, **STATED, sheet="Q")
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"q\.xlsx: cannot be read as a workbook"):
        assert_reads_as_wide(file, **STATED)


def stations(variable="discharge", units="m3 s-1", **attributes):
    values = np.column_stack([WIDE["202"], np.full(4, 99), WIDE["007"]])
    return xr.Dataset({variable: (("time", "station"), values, {"units": units} | attributes)}, {"time": TIMES})


@pytest.mark.parametrize(
    "dataset",
    [
        stations().assign_coords(station=["202", "9", "007"]),
        stations().assign_coords(station=[202, 9, 7]).transpose(),
        stations().assign(label=("station", [b"202", b"9", b"007"], {"cf_role": "timeseries_id"})),
        stations("dis24", standard_name="water_volume_transport_in_river_channel").assign(
            gauge_id=("station", [202.0, 9, 7]), stage=stations().discharge + 300
        ),
    ],
)
def test_netcdf_of_many_stations_needs_no_keys(tmp_path, dataset):
    dataset.to_netcdf(tmp_path / "q.nc")
    assert_reads_as_wide(tmp_path / "q.nc")


def test_netcdf_of_one_station_is_known_by_its_name_or_its_id(tmp_path):
    stations().isel(station=2).to_netcdf(tmp_path / "q_007.nc")
    stations().isel(station=0).assign(station_id="202").to_netcdf(tmp_path / "other.nc")
    assert_reads_as_wide(tmp_path)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (stations("water_level", "m"), "holds water_level; state which is discharge"),
        (stations("value", "m"), "are in m, so they are water levels"),
        (stations(), "has no ids by station"),
        (stations().expand_dims(member=2), "runs along member and station"),
    ],
)
def test_netcdf_that_is_no_flow_by_station_is_refused(tmp_path, dataset, message):
    dataset.to_netcdf(tmp_path / "q.nc")
    with pytest.raises(InputError, match=f"q.nc.*{message}"):
        assert_reads_as_wide(tmp_path / "q.nc")


def save_gauges(file, area_km2=39.9, shapes=None, **options):
    shapes = shapely.points([[1681510, 5075210], [1678210, 5074650]]) if shapes is None else shapes
    fields = {
        "id": np.array([202, 203]),
        "name": np.array(["Stancari", "Valle dell'Àstico"], object),
        "area_km2": np.array([113.6, area_km2]),
        "downstream_id": np.array([np.nan, 202]),
        "downstream_km": np.array([np.nan, 4.2]),
    }
    kind = shapes[0].geom_type
    pyogrio.raw.write(
        file,
        shapely.to_wkb(shapes),
        list(fields.values()),
        list(fields),
        crs="EPSG:3003",
        geometry_type=kind,
        **options,
    )
    return file


@pytest.mark.filterwarnings("ignore:Normalized/laundered")
@pytest.mark.parametrize("name", ["g.shp", "g.geojson", "g.gpkg"])
def test_gauges_in_a_gis_file_bring_their_positions_and_crs(tmp_path, name):
    settings = Gauges(file=save_gauges(tmp_path / name))
    table = read_gauges(settings, WGS84)
    assert table.crs.to_epsg() == 3003
    assert [(one.id, one.name, one.x, one.y, one.area_km2, one.downstream_id) for one in table.gauges] == [
        ("202", "Stancari", 1681510, 5075210, 113.6, ""),
        ("203", "Valle dell'Àstico", 1678210, 5074650, 39.9, "202"),
    ]
    assert read_sub_catchments(settings).gauges[1].downstream_km == 4.2
    rain = Forcing(file=settings.file.parent / "rain.csv", stations=settings.file)
    rain.file.touch()
    before = [fingerprint(settings), fingerprint(rain)]
    save_gauges(settings.file, area_km2=41)
    assert fingerprint(settings) not in before
    assert fingerprint(rain) not in before


@pytest.mark.filterwarnings("ignore:Normalized/laundered")
def test_a_shapefile_without_its_attributes_is_refused(tmp_path):
    save_gauges(tmp_path / "g.shp").with_suffix(".dbf").unlink()
    with pytest.raises(InputError, match=r"needs its g\.dbf beside it"):
        read_gauges(Gauges(file=tmp_path / "g.shp"), WGS84)


def test_the_layer_of_points_is_read_and_outlines_give_no_position(tmp_path):
    outlines = shapely.buffer(shapely.points([[0, 0], [9, 9]]), 1)
    file = save_gauges(tmp_path / "g.gpkg", area_km2=50, shapes=outlines, layer="catchments")
    save_gauges(file, layer="gauges")
    assert read_gauges(Gauges(file=file), WGS84).gauges[1].area_km2 == 39.9
    outlined = read_sub_catchments(Gauges(file=file, sheet="catchments")).gauges[1]
    assert outlined.area_km2 == 50
    assert np.isnan(outlined.x)


def test_a_folder_and_an_empty_file_are_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match="is a folder, not a raster"), reading(tmp_path, "a raster"):
        pass
    (tmp_path / "q.parquet").touch()
    with pytest.raises(InputError, match=r"q\.parquet: is empty"):
        assert_reads_as_wide(tmp_path / "q.parquet")
