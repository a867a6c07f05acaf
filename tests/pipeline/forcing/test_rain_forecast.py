import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.conf.rain_forecast import RainForecast
from pipeline.errors import InputError
from pipeline.forcing import weights
from pipeline.forcing.rain_forecast import RainForecasts
from pipeline.store.graph import read_footprint, read_graph
from tests.support import python

START, HOUR = pd.Timestamp("2020-01-01"), 438_288
LEADS = np.array([1, 2, 3, 6, 9, 12, 18, 24, 30])
LENGTHS = np.diff(LEADS, prepend=0)
RAIN = np.random.default_rng(0).uniform(0, 8, (2, 3, len(LEADS))).round(2)  # (initial time, member, lead)
HOURLY = np.repeat(RAIN / LENGTHS, LENGTHS, -1)
PER_STEP = {"accumulated": False}


@pytest.fixture(scope="module")
def opened(shared_tiny):
    graph, footprint = (read(shared_tiny.folder / "graph.h5") for read in (read_graph, read_footprint))

    def open_(file, step_s=3600, **options):
        return RainForecasts(RainForecast(file=file, **options), step_s, graph, footprint)

    open_.graph = graph
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "LEAST_POINTS", 1)  # the weights have tests of their own
        yield open_


def cube(rain=RAIN, leads=LEADS, **attrs):
    """Two forecasts 12 h apart around the simulated basin, which lies at 42 N, 40 W."""
    coords = {
        "time": pd.date_range(START, periods=len(rain), freq="12h"),
        "number": range(rain.shape[1]),
        "step": pd.to_timedelta(leads, "h"),
        "latitude": [42.5, 42, 41.5],
        "longitude": [319.0, 319.5, 320, 320.5],
    }
    values = rain[..., None, None] * np.ones((3, 4))
    return xr.Dataset({"tp": (list(coords), values, {"units": "mm"} | attrs)}, coords)


def saved(folder, *parts):
    for number, part in enumerate(parts):
        part.to_netcdf(folder / f"{number}.nc")
    return folder


def assert_rain(read, expected, atol=1e-5):
    assert read.shape[:2] == expected.shape
    np.testing.assert_allclose(read, np.broadcast_to(expected[..., None], read.shape), atol=atol)


def by_valid_time(data):
    one = data.isel(time=0).rename(time="forecast_reference_time")
    return one.assign_coords(step=START + one.step.to_index()).rename(step="time")


def bounded(data, starts):
    data = data.assign_coords(step=("step", LEADS, {"units": "hours", "bounds": "b"}))
    return data.assign(b=(("step", "side"), np.column_stack([starts, LEADS])))


def undated():
    return by_valid_time(cube()).drop_vars("forecast_reference_time")


BUCKETS = np.concatenate([RAIN[..., :4].cumsum(-1), RAIN[..., 4:6].cumsum(-1), RAIN[..., 6:]], -1)
CF = {"time": "forecast_reference_time", "step": "forecast_period", "number": "realization"}
LAYOUTS = {
    "cfgrib": lambda: ([cube(RAIN.cumsum(-1) / 1000, units="m", GRIB_stepType="accum")], {}),
    "with lead 0": lambda: ([cube(np.insert(RAIN, 0, 0, -1).cumsum(-1), [0, *LEADS])], {"accumulated": True}),
    "CF, transposed": lambda: ([cube().rename(CF).transpose("longitude", "forecast_period", ...)], PER_STEP),
    "rates": lambda: ([cube(RAIN / LENGTHS / 3600, units="kg m-2 s-1").rename(time="init_time", step="lead_time")], {}),
    "buckets": lambda: ([cube(BUCKETS, units="kg m**-2")], {"bucket_hours": 6}),
    "bounds of steps": lambda: ([bounded(cube(), LEADS - LENGTHS)], {}),
    "bounds of totals": lambda: ([bounded(cube(RAIN.cumsum(-1)), 0 * LEADS)], {}),
    "in words": lambda: ([cube(RAIN.cumsum(-1), long_name="Rain since the start of the forecast")], {}),
    "valid times": lambda: ([by_valid_time(cube())], PER_STEP),
    "valid times alone": lambda: ([undated()], PER_STEP | {"initial_time": "2020-01-01T01:00+01:00"}),
    "start in an attribute": lambda: ([undated().assign_attrs(init_time="2020-01-01T00:00Z")], PER_STEP),
    "2-D valid times": lambda: (
        [cube().assign_coords(valid_time=lambda data: data.time + data.step).drop_vars("step")],
        PER_STEP,
    ),
    "a file per lead": lambda: ([cube().isel(time=0, step=i) for i in range(len(LEADS))], PER_STEP),
    "a file per member": lambda: ([cube().isel(number=i) for i in (2, 0, 1)], PER_STEP),
    "members without numbers": lambda: ([cube().drop_vars("number").assign(t2m=lambda data: data.tp + 1)], PER_STEP),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rain(tmp_path, opened, layout):
    parts, options = LAYOUTS[layout]()
    assert_rain(opened(saved(tmp_path, *parts), **options).read(HOUR + 2, 26), HOURLY[0, :, 2:28])


def test_the_latest_forecast_that_has_started_is_read(tmp_path, opened):
    archive = opened(saved(tmp_path, cube().isel(number=0, drop=True).isel(time=[1, 0])), **PER_STEP)
    assert_rain(archive.read(HOUR + 11, 5), HOURLY[0, :1, 11:16])
    assert_rain(archive.read(HOUR + 12, 5), HOURLY[1, :1, :5])
    assert archive.issue_steps(30).tolist() == [HOUR, HOUR + 12]
    assert archive.issue_steps(31).tolist() == []
    with pytest.raises(InputError, match="no rain forecast has started by 2019-12-31 23:00"):
        archive.read(HOUR - 1, 5)
    with pytest.raises(InputError, match="too short: it ends at 2020-01-02 18:00"):
        archive.read(HOUR + 13, 30)


def test_a_date_is_issued_as_it_ends(tmp_path, opened):
    rain = np.random.default_rng(1).uniform(0, 8, (3, 1, 8))
    archive, date = opened(saved(tmp_path, cube(rain, np.arange(6, 49, 6))), 86400, **PER_STEP), HOUR // 24
    assert archive.issue_steps(2).tolist() == [date - 1, date]
    assert_rain(archive.read(date - 1, 2), rain[0].reshape(1, 2, 4).sum(-1))
    assert_rain(archive.read(date, 2), rain[2].reshape(1, 2, 4).sum(-1))


@given(st.sampled_from([1, 2, 3, 6]), st.integers(0, 1), st.integers(1, 4))
@settings(max_examples=8)
def test_depth_is_conserved_at_any_step(tmp_path_factory, opened, hours, late, future):
    archive = opened(saved(tmp_path_factory.mktemp("f"), cube(RAIN.cumsum(-1))), 3600 * hours, accumulated=True)
    expected = HOURLY[0, :, late * hours : (late + future) * hours].reshape(3, future, hours).sum(-1)
    assert_rain(archive.read(HOUR // hours + late, future), expected)


def test_rain_lands_where_it_falls(tmp_path, opened):
    data = cube().assign_coords(longitude=[-41.5, -40.5, -39.5, -38.5])
    data.tp[..., 2:] = 0
    first = opened(saved(tmp_path, data), **PER_STEP).read(HOUR, 1)[0, 0] / RAIN[0, 0, 0]
    lon = opened.graph.lon
    assert (first[lon.argmin()], first[lon.argmax()]) == pytest.approx((1, 0), abs=1e-6)


def test_a_hole_is_filled_only_on_request(tmp_path, opened):
    data = cube().assign_coords(longitude=[-41.5, -40.5, -39.5, -38.5])
    data.tp[..., 2:] = np.nan
    with pytest.raises(InputError, match="missing values"):
        opened(saved(tmp_path, data), **PER_STEP).read(HOUR, 6)
    assert_rain(opened(tmp_path, min_coverage=0.1, **PER_STEP).read(HOUR, 6), HOURLY[0, :, :6])


def test_packing_noise_adds_no_rain(tmp_path, opened):
    totals = np.array([[[5, 4.9, 5, 4.9, 5, 6]]])
    read = opened(saved(tmp_path, cube(totals, range(1, 7))), accumulated=True).read(HOUR, 6)
    assert_rain(read, np.array([[5, 0, 0, 0, 0, 1]]))


def test_leads_may_start_their_step(tmp_path, opened):
    folder = saved(tmp_path, cube(RAIN, range(9)))
    with pytest.raises(InputError, match=r"rain at lead 0; state rain_forecast\.stamp"):
        opened(folder, **PER_STEP).read(HOUR, 8)
    assert_rain(opened(folder, stamp="start", **PER_STEP).read(HOUR, 9), RAIN[0])
    assert_rain(opened(folder, stamp="end", **PER_STEP).read(HOUR, 8), RAIN[0, :, 1:])


def test_a_forecast_with_a_missing_lead_serves_only_the_steps_before_it(tmp_path, opened):
    data = cube(RAIN, range(1, 10))
    archive = opened(saved(tmp_path, data.isel(time=0).drop_isel(step=4), data.isel(time=1)), **PER_STEP)
    assert (archive.issue_steps(4).tolist(), archive.issue_steps(5).tolist()) == ([HOUR, HOUR + 12], [HOUR + 12])


REFUSED = {
    r"state rain_forecast\.accumulated=true": lambda: ([cube(cell_methods="time: sum")], {}),
    r"does not say .*bucket_hours": lambda: ([cube(BUCKETS, GRIB_stepType="accum", GRIB_centre="kwbc")], {}),
    "read as accumulated, but falls": lambda: ([cube()], {"accumulated": True}),
    "looks accumulated": lambda: ([cube(RAIN.cumsum(-1))], PER_STEP),
    "says that its rain is per step": lambda: ([bounded(cube(), LEADS - LENGTHS)], {"accumulated": True}),
    "missing lead, between 1 and 3 h": lambda: ([cube().drop_isel(step=1)], PER_STEP),
    "missing lead, between 0 and 15 h": lambda: ([cube(RAIN.cumsum(-1), range(15, 24))], {"accumulated": True}),
    "missing lead in member 1": lambda: ([cube().isel(number=0), cube().isel(number=1, step=[0, 1])], PER_STEP),
    "missing values .* lead 6 h": lambda: ([cube(np.where(LEADS == 6, np.nan, RAIN))], PER_STEP),
    "impossible ones; check its units": lambda: ([cube(units="m")], PER_STEP),
    "does not cover the basin": lambda: ([cube().assign_coords(longitude=[359, 0, 1, 2])], PER_STEP),
    "two different fields": lambda: ([cube().isel(number=i, drop=True) for i in (0, 1)], PER_STEP),
    r"state rain_forecast\.initial_time": lambda: ([undated()], PER_STEP),
    "step needs a units attribute": lambda: ([cube().assign_coords(step=LEADS)], PER_STEP),
    "the dimension level": lambda: ([cube().expand_dims(level=2)], PER_STEP),
    r"rain_forecast\.variable": lambda: ([cube().assign(rain=lambda data: data.tp)], PER_STEP),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_forecast_is_refused_by_name(tmp_path, opened, message):
    parts, options = REFUSED[message]()
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path, *parts), **options).read(HOUR, 12)


# In a process of its own, since ecCodes brings a second PROJ. The globe is wet only around the basin.
WRITE_GRIB = """
import json, pathlib, sys, eccodes, numpy as np
grid = dict(
    dataDate=20200101, dataTime=0, Ni=360, Nj=3, iDirectionIncrementInDegrees=1, jDirectionIncrementInDegrees=1,
    latitudeOfFirstGridPointInDegrees=44, latitudeOfLastGridPointInDegrees=42, bitsPerValue=24,
    longitudeOfFirstGridPointInDegrees=0, longitudeOfLastGridPointInDegrees=359,
)
for name, keys, value in json.load(sys.stdin):
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    for key, setting in (grid | keys).items():
        eccodes.codes_set(message, key, setting)
    values = np.zeros((3, 360))
    values[2, 320] = value
    eccodes.codes_set_values(message, values.ravel())
    pathlib.Path(name).parent.mkdir(exist_ok=True)
    with open(name, "ab") as file:
        eccodes.codes_write(message, file)
"""
THREE_HOURLY = RAIN[0, :, :4]


@pytest.fixture(scope="module")
def gribs(tmp_path_factory):
    folder, messages = tmp_path_factory.mktemp("grib"), []

    def add(name, start, end, member=None, parameter=8, scale=1, centre=7, statistic=1):
        keys = {"centre": centre, "productDefinitionTemplateNumber": 8 if member is None else 11}
        keys |= {} if member is None else {"perturbationNumber": member}
        keys |= {"parameterCategory": 1, "parameterNumber": parameter, "typeOfStatisticalProcessing": statistic}
        depth = THREE_HOURLY[member or 0, start // 3 : end // 3].sum()
        messages.append((str(folder / name), keys | {"stepRange": f"{start}-{end}"}, depth * scale))

    messages.append((str(folder / "gfs/gfs.f000"), {}, 280))
    for end in (3, 6, 9, 12):
        bucket = (end - 1) // 6 * 6
        add(f"gfs/gfs.f{end:03}", bucket, end, parameter=10, scale=0.5)  # the convective part
        add(f"gfs/gfs.f{end:03}", bucket, end)
        add(f"gfs/gfs.f{end:03}", 0, end)
        add("rates/all.grib2", bucket, end, parameter=7, scale=1 / 3600 / (end - bucket), statistic=0)
        add("icon/all.grib2", 0, end, parameter=52, centre=78)
        for member in (2, 0, 1):
            add(f"gefs/gep{member:02}.f{end:03}", bucket, end, member)
            add("ecmwf/all.grib2", 0, end, member, parameter=193, scale=1e-3, centre=98)
    done = python("-c", WRITE_GRIB, input=json.dumps(messages))
    assert done.returncode == 0, done.stderr
    (folder / "ecmwf/all.index").write_text("{}")
    return folder


@pytest.mark.parametrize(("name", "members"), [("gfs", 1), ("rates", 1), ("icon", 1), ("gefs", 3), ("ecmwf", 3)])
def test_grib_tells_its_own_periods(opened, gribs, name, members):
    archive = opened(gribs / name)
    assert archive.issue_steps(12).tolist() == [HOUR]
    assert_rain(archive.read(HOUR + 1, 11), np.repeat(THREE_HOURLY[:members] / 3, 3, -1)[:, 1:], atol=1e-4)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ("gefs/*.f0[01][239]", {}, "missing lead, between 3 and 6 h"),
        ("gefs", PER_STEP, "says that its rain is accumulated"),
        ("gefs", {"units": "m"}, r"rain_forecast\.units says m"),
        ("gfs/*.f000", {}, r"holds TMP.*rain_forecast\.variable"),
    ],
)
def test_bad_grib_is_refused_by_name(opened, gribs, files, options, message):
    with pytest.raises(InputError, match=message):
        opened(gribs / files, **options).read(HOUR, 12)
