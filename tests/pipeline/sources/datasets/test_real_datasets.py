"""Three real catchments of each data set, against their raw files and NeuralHydrology's loaders."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.pipeline.preparation.table_basins import TableBasin

DAYS = pd.date_range("2014-01-01", "2014-12-31")
PERIODS = "periods: {train: [2014-01-01, 2014-08-31], val: [2014-09-01, 2014-10-31], test: [2014-11-01, 2014-12-31]}"
FOLDERS = {"camels_us": "camels_us", "camels_ch": "camels_ch", "caravan": "caravan_multimet"}


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


@pytest.fixture
def prepare(formats, tmp_path):
    def prepared(name, *arguments, year=2014):
        site = TableBasin(tmp_path)
        dataset = f"dataset: {{name: {name}, folder: {formats / FOLDERS[name]}}}"
        site.write("basin.yaml", f"name: table\n{dataset}\n{PERIODS.replace('2014', str(year))}")
        return site.preprocess("basin.runoff.enabled=false", "basin.window.past=5", *arguments)

    return prepared


def series(prepared, name, gauge_id, days=DAYS):
    steps = (days - pd.Timestamp("1970-01-01")).days.to_numpy()
    gauges = prepared.graph.gauges
    gauge = gauges.id.tolist().index(gauge_id)
    if name == "discharge":
        return prepared.index.discharge[steps - prepared.steps.start, gauge]
    return prepared.read_forcing(name, steps)[:, gauges.node[gauge]]


def attributes(prepared):
    found = prepared.graph.user_attributes
    return pd.DataFrame(found.catchments, prepared.graph.gauges.id, found.names)


def test_camels_us_has_the_numbers_of_its_files(prepare, formats):
    prepared = prepare("camels_us")
    last_day = {name: series(prepared, name, "01022500")[-1] for name in ("tmax", "tmin", "radiation", "discharge")}
    expected = {"tmax": -7.25, "tmin": -16.56, "radiation": 187.35 * 31104.01 / 86400, "discharge": np.nan}
    assert last_day == pytest.approx(expected, nan_ok=True)
    assert series(prepared, "discharge", "01547700")[-1] == pytest.approx(40 * 0.0283168466)
    hydro = (formats / "camels_us/camels_attributes_v2.0/camels_hydro.txt").read_text().split()[0].split(";")
    assert not set(hydro) & set(attributes(prepared))


@pytest.mark.parametrize(("product", "ids"), [("daymet", "01022500,01031500,01547700"), ("nldas", "01022500")])
def test_camels_us_agrees_with_neuralhydrology(prepare, formats, product, ids):
    peer = pytest.importorskip("neuralhydrology.datasetzoo.camelsus")
    folder = formats / "camels_us"
    chosen = [f"basin.dataset.product={product}", f"basin.dataset.gauges=[{ids}]"]
    prepared = prepare("camels_us", *chosen, "basin.dataset.forcings=[rain,temperature,daylight_radiation]")
    for gauge_id, area_km2 in zip(ids.split(","), prepared.graph.gauges.area_km2, strict=True):
        weather, area_m2 = peer.load_camels_us_forcings(folder, gauge_id, product)
        weather = weather.rename(columns=str.lower).loc[DAYS]
        flow_mm = peer.load_camels_us_discharge(folder, gauge_id, area_m2).loc[DAYS]
        expected = {
            "rain": weather["prcp(mm/day)"],
            "temperature": (weather["tmin(c)"] + weather["tmax(c)"]) / 2,
            "daylight_radiation": weather["srad(w/m2)"],
            "discharge": flow_mm.where(flow_mm >= 0) * area_km2 / 86.4,
        }
        for name, values in expected.items():
            np.testing.assert_allclose(series(prepared, name, gauge_id), values, rtol=1e-6)
    ours = attributes(prepared)
    np.testing.assert_allclose(ours, peer.load_camels_us_attributes(folder).loc[ours.index, ours.columns], rtol=1e-6)


def test_camels_ch_has_the_numbers_of_its_files(prepare, formats):
    prepared = prepare("camels_ch")
    gauges = prepared.graph.gauges
    assert (gauges.name[2], gauges.lon[2], gauges.area_km2[2]) == ("Thur at Jonschwil-Mühlau", 9.08, 492.9)
    raw = pd.read_csv(formats / "camels_ch/time_series/observation_based/CAMELS_CH_obs_based_2303.csv", index_col=0)
    raw = raw.loc["2014-01-01":"2014-12-31"]
    for name, heading in {"rain": "precipitation(mm/d)", "tmin": "temperature_min(degC)"}.items():
        np.testing.assert_allclose(series(prepared, name, "2303"), raw[heading], rtol=1e-6)
    flow_mm = series(prepared, "discharge", "2303") * 86.4 / 492.9
    np.testing.assert_allclose(flow_mm, raw["discharge_spec(mm/d)"], atol=0.005)
    hydrology = pd.read_csv(formats / "camels_ch/static_attributes/CAMELS_CH_hydrology_attributes_obs.csv", header=1)
    assert not set(hydrology.columns.str.lower()) & set(attributes(prepared))
    assert attributes(prepared).elev_mean["2303"] == pytest.approx(1026.39)


def test_caravan_agrees_with_neuralhydrology(prepare, formats):
    peer = pytest.importorskip("neuralhydrology.datasetzoo.caravan")
    folder = formats / "caravan_multimet"
    prepared = prepare("caravan")
    areas_km2 = peer.load_caravan_attributes(folder).area
    assert prepared.graph.gauges.id.tolist() == sorted(areas_km2.index)
    for gauge_id, area_km2 in areas_km2.items():
        raw = peer.load_caravan_timeseries(folder, gauge_id).loc[DAYS]
        np.testing.assert_allclose(series(prepared, "discharge", gauge_id), raw.streamflow * area_km2 / 86.4, rtol=1e-6)
        np.testing.assert_array_equal(series(prepared, "rain", gauge_id), raw.total_precipitation_sum)
        np.testing.assert_array_equal(series(prepared, "tmax", gauge_id), raw.temperature_2m_max)


def test_multimet_gives_the_rain_of_its_store(prepare, formats):
    prepared = prepare("caravan", "basin.dataset.product=ERA5_LAND", year=2017)
    days = pd.date_range("2017-01-01", "2017-12-31")
    with xr.open_dataset(formats / "caravan_multimet/ERA5_LAND/timeseries.zarr", engine="zarr") as store:
        for gauge_id in prepared.graph.gauges.id:
            expected = store.era5land_total_precipitation.sel(basin=gauge_id, date=days)
            np.testing.assert_array_equal(series(prepared, "rain", gauge_id, days), expected)
