import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.conf.rain_forecast import RainForecast
from pipeline.errors import InputError
from pipeline.forcing.rain_forecast import RainForecasts
from tests.pipeline.preparation.table_basins import PLACED, STEPS, write_basin

DAY = STEPS[0]  # 2020-01-01
DAILY = """issue_time,time,rain,tmin
2020-01-01,2020-01-01,50,0
2020-01-01,2020-01-02,1,0
2020-01-01,2020-01-03,0,0
2020-01-01,2020-01-04,3,0
2020-01-03,2020-01-04,4,0
2020-01-03,2020-01-05,2,0
"""


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write_basin(tmp_path_factory.mktemp("basin"), PLACED).graph()


@pytest.fixture
def forecasts(graph, tmp_path):
    def opened(text, step_s=86_400, **settings):
        (tmp_path / "f.csv").write_text(text)
        return RainForecasts(RainForecast(file=tmp_path / "f.csv", **settings), step_s, graph, None)

    return opened


def test_a_date_is_issued_as_it_ends_and_its_rain_falls_on_every_node(forecasts):
    archive = forecasts(DAILY)
    assert archive.issue_steps(2).tolist() == [DAY, DAY + 2]
    assert archive.issue_steps(3).tolist() == [DAY]
    np.testing.assert_array_equal(archive.read(DAY, 3), np.tile([[[1], [0], [3]]], 3))
    assert archive.read(DAY + 1, 2)[0, :, 0].tolist() == [0, 3]
    assert archive.read(DAY + 2, 2)[0, :, 0].tolist() == [4, 2]
    with pytest.raises(InputError, match="no rain forecast has started"):
        archive.read(DAY - 1, 1)
    with pytest.raises(InputError, match="too short"):
        archive.read(DAY + 2, 3)


def test_members_and_gauges_are_told_apart_in_any_order(forecasts, graph):
    rain = np.random.default_rng(0).integers(0, 30, (11, 2, 4))
    index = [range(11), ["2020-01-02", "2020-01-03"], [*graph.gauges.id, "elsewhere"]]
    rows = pd.DataFrame({"rain": rain.ravel()}, pd.MultiIndex.from_product(index, names=["member", "time", "gauge"]))
    text = rows.assign(issue_time="2020-01-01").sample(frac=1, random_state=0).to_csv()
    np.testing.assert_array_equal(forecasts(text).read(DAY, 2)[..., graph.gauges.node], rain[..., :3])


def test_sub_daily_stamps_end_their_step_in_utc_or_by_their_offset(forecasts):
    rows = [f"2020-01-01T01:00+01:00,2020-01-01T{hour:02d}:00+01:00,{mm}" for hour, mm in ((4, 3), (7, 0), (10, 6))]
    text = "\n".join(["issue_time,time,rain", *rows, ""])
    assert forecasts(text, 3600).read(24 * DAY, 9)[0, :, 0].tolist() == [1, 1, 1, 0, 0, 0, 2, 2, 2]
    assert forecasts(text.replace("+01:00", ""), 3600).read(24 * DAY + 1, 4)[0, :, 0].tolist() == [1, 1, 1, 0]


def test_daily_totals_that_are_stamped_at_their_end_can_say_so(forecasts):
    assert forecasts(DAILY, stamp="end").read(DAY - 1, 3)[0, :, 0].tolist() == [1, 0, 3]


def test_units_come_from_the_heading_or_the_key(forecasts):
    assert forecasts(DAILY.replace("rain", "rain (cm)")).read(DAY, 1)[0, 0, 0] == 10
    assert forecasts(DAILY, units="cm").read(DAY, 1)[0, 0, 0] == 10
    with pytest.raises(InputError, match="says its units are cm"):
        forecasts(DAILY.replace("rain", "rain (cm)"), units="mm").read(DAY, 1)


def test_running_totals_are_refused_unless_stated(forecasts):
    totals = [f"2020-01-01,2020-01-0{day},{mm}" for day, mm in enumerate([1, 3, 3, 4, 8, 9], 2)]
    text = "\n".join(["issue_time,time,rain", *totals, ""])
    with pytest.raises(InputError, match=r"never falls.*accumulated=true"):
        forecasts(text)
    assert forecasts(text, accumulated=True).read(DAY, 6)[0, :, 0].tolist() == [1, 2, 0, 1, 4, 1]
    assert forecasts(text, accumulated=False).read(DAY, 6)[0, :, 0].tolist() == [1, 3, 3, 4, 8, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DAILY.replace("2020-01-01,2020-01-03,0,0\n", ""), "missing lead, between 24 and 48 h"),
        (DAILY.replace("01-03,0,0", "01-03,,0"), "missing values over the basin at lead 48 h"),
        (DAILY.replace("01-03,0,0", "01-03,-9999,0"), "missing values over the basin at lead 48 h"),
        (DAILY + "2020-01-01,2020-01-02,7,0\n", "line 8: .*another rain for the same time"),
        (DAILY.replace("rain", "wet"), r"state which is rain as rain_forecast\.variable"),
        (DAILY.replace("issue_time", "made"), r"not have the columns issue_time.*rain_forecast\.columns"),
        ("issue_time,time,gauge,rain\n2020-01-01,2020-01-02,low,1\n", "no rows for gauge left, right"),
        ("issue_time,time,rain\n2020-01-02,2020-01-02,1\n", "no time after its issue_time"),
        ("issue_time,time,rain\n", "has a header but no rows"),
    ],
)
def test_a_bad_table_is_refused(forecasts, text, message):
    with pytest.raises(InputError, match=message):
        forecasts(text).read(DAY, 3)


def test_a_grid_serves_a_basin_without_terrain(graph, tmp_path):
    lat, lon = np.arange(49.75, 50.5, 0.1), np.arange(9.75, 10.6, 0.1)
    rain = np.broadcast_to(np.where(lat > 50.1, 6.0, 2.0)[:, None], (2, len(lat), len(lon)))
    coords = {
        "step": ("step", [24, 48], {"units": "hours"}),
        "lat": lat,
        "lon": lon,
        "time": pd.Timestamp("2020-01-02"),
    }
    xr.Dataset({"rain": (("step", "lat", "lon"), rain, {"units": "mm"})}, coords).to_netcdf(tmp_path / "f.nc")
    archive = RainForecasts(RainForecast(file=tmp_path / "f.nc", accumulated=False), 86_400, graph, None)
    np.testing.assert_allclose(archive.read(DAY, 2)[0][:, graph.gauges.node], [[2, 6, 2]] * 2, rtol=1e-5)


def test_quebecs_archive_is_read_as_it_is(real_data, graph):
    path = real_data / "quebec/ecmwf_forecasts.csv"
    archive = RainForecasts(RainForecast(file=path), 86_400, graph, None)
    issue_steps = archive.issue_steps(14)
    assert (len(issue_steps), str(np.datetime64(int(issue_steps[0]), "D"))) == (731, "2015-01-01")
    expected = pd.read_csv(path).rain.to_numpy().reshape(731, 14)
    for row in (0, 400, 730):
        np.testing.assert_allclose(archive.read(issue_steps[row], 14)[0, :, 0], expected[row], atol=1e-5)
