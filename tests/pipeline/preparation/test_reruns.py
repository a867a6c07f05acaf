"""What an edit, another graph, a damaged file or a full disk may and may not do to earlier work."""

import contextlib
import resource
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hpc.errors import ExplainedError, described
from pipeline.errors import InputError
from pipeline.preparation.edits import require_unedited
from pipeline.store import index
from pipeline.store.prepared import open_prepared
from tests.pipeline.preparation.table_basins import DAYS, GAUGES, PLACED, STEPS, showers, write_basin
from tests.support import QUICK, call, forecasts, snapshot

LIVE = ("forecast", "device=cpu", "issue_time=2020-02-15T07:00")


@pytest.mark.parametrize("overrides", [(), ("basin.discharge.units=1.01 m3/s",)])
def test_an_edited_record_stops_training_and_evaluation(tiny, overrides):
    tiny.call("preprocess", *overrides)
    with tiny.discharge() as table:
        table.loc["2020-02-15 03:00", "SIM02"] *= 1.1
    before = snapshot(tiny.folder)
    for command in (("train", "run=new"), ("evaluate",), ("train", "run=new", "dry_run=true")):
        with pytest.raises(InputError, match=r"discharge\.csv: .* have changed .*, first at 2020-02-15 03:00; run"):
            tiny.call(*command, *QUICK, "accept_changed_data=true")
    assert snapshot(tiny.folder) == before


@pytest.mark.parametrize("file", ["discharge.csv", "rain.csv"])
def test_newer_data_is_no_edit_but_a_changed_or_filled_value_is(tmp_path, file):
    site = write_basin(tmp_path)
    whole = site.table(file)
    holed = whole.copy()
    holed.loc["2020-03-01":"2020-03-09", "left"] = np.nan
    shorter = holed.copy()
    shorter.loc["2020-12-20":] = np.nan
    shorter.to_csv(tmp_path / file)
    prepared = site.preprocess()

    pd.concat([holed, whole.shift(366, "D")]).to_csv(tmp_path / file, lineterminator="\r\n")
    require_unedited(site.basin(), prepared)
    changed = shorter.copy()
    changed.loc["2020-12-19", "low"] += 1
    for table, first in ((whole, "2020-03-01"), (changed, "2020-12-19"), (shorter[:"2020-11-30"], "2020-12-01")):
        table.to_csv(tmp_path / file)
        with pytest.raises(InputError, match=f"{file}: .* first at {first}"):
            require_unedited(site.basin(), prepared)


def test_an_edited_gauge_table_stops_though_other_raw_files_are_absent(tmp_path):
    site = write_basin(tmp_path)
    prepared = site.preprocess()
    (tmp_path / "rain.csv").unlink()
    require_unedited(site.basin(), prepared)
    site.write("gauges.csv", GAUGES.replace("400", "410"))
    with pytest.raises(InputError, match="the raw files of the gauges"):
        require_unedited(site.basin(), prepared)


def test_another_gauge_replaces_the_graph_of_a_trained_run_only_on_request(tiny):
    gauges = (tiny.root / "gauges.csv").read_text()
    (tiny.root / "gauges.csv").write_text(gauges.replace("SIM03", "NEW"))
    with tiny.discharge() as table:
        table["NEW"] = table.SIM03
    before = snapshot(tiny.folder)
    for arguments in ((), ("basin.terrain.cell_km=3",)):
        with pytest.raises(InputError, match=r"adds NEW and drops SIM03, .* old one: hydrogat\. .*replace_graph=true"):
            tiny.call("preprocess", *arguments)
    tiny.call("preprocess", "basin.name=wider")
    assert snapshot(tiny.folder) == before
    tiny.call("preprocess", "replace_graph=true")
    assert "NEW" in open_prepared(tiny.folder).graph.gauges.id

    (tiny.root / "gauges.csv").write_text(gauges)
    tiny.call("preprocess")  # no run needs the new graph
    tiny.call("evaluate", "device=cpu")


def test_new_reading_rules_make_the_shards_again_and_keep_the_graph(tmp_path, monkeypatch):
    site = write_basin(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(index.source_fingerprint, "__defaults__", (index.READING_METHOD - 1,))
        old = site.preprocess().index.shards["rain"]
    graph = snapshot(site.folder)[site.folder / "graph.h5"]
    assert set(site.preprocess().index.shards["rain"]).isdisjoint(old)
    assert snapshot(site.folder)[site.folder / "graph.h5"] == graph


def test_the_shards_before_a_damaged_file_are_kept(tmp_path, capsys):
    """2020 has a shard's end on 19 June."""
    site = write_basin(tmp_path, PLACED)
    cells = {"lat": np.arange(49.5, 50.8, 0.25), "lon": np.arange(9.5, 10.8, 0.25)}
    rain = xr.Dataset({"rain": (("time", *cells), np.tile(showers()[..., None], (1, 6, 6)))}, {"time": DAYS, **cells})
    for name, days in (("early", slice(None, "2020-09-30")), ("late", slice("2020-10-01", None))):
        rain.sel(time=days).to_netcdf(tmp_path / f"rain-{name}.nc", encoding={"rain": {"fletcher32": True}})
    late = tmp_path / "rain-late.nc"
    whole = late.read_bytes()
    with h5py.File(late) as file:
        at = file["rain"].id.get_chunk_info(0).byte_offset
    late.write_bytes(whole[:at] + b"damaged" + whole[at + 7 :])
    with pytest.raises(InputError, match=r"rain-late\.nc"):
        site.preprocess("basin.forcing.rain.file=rain-*.nc")

    late.write_bytes(whole)
    prepared = site.preprocess("basin.forcing.rain.file=rain-*.nc")
    assert "rain: wrote 1 of 2 shards" in capsys.readouterr().out
    np.testing.assert_allclose(prepared.read_forcing("rain", STEPS)[:, :1], showers(), rtol=1e-6)
    assert not (site.folder / ".staging").exists()

    # A shard that the changed file reaches is made again.
    late.write_bytes(whole[:at] + b"damaged" + whole[at + 7 :])
    with pytest.raises(InputError, match=r"rain-late\.nc"):
        site.preprocess("basin.forcing.rain.file=rain-*.nc")
    (1.5 * rain.sel(time=slice(None, "2020-09-30"))).to_netcdf(tmp_path / "rain-early.nc")
    late.write_bytes(whole)
    prepared = site.preprocess("basin.forcing.rain.file=rain-*.nc")
    np.testing.assert_allclose(prepared.read_forcing("rain", STEPS[:99])[:, :1], 1.5 * showers()[:99], rtol=1e-6)


@contextlib.contextmanager
def full_disk(most_bytes):
    """As `ulimit -f`."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "most_bytes", "named"),
    [
        (("preprocess", "basin.terrain.cell_km=3"), 5000, "graph.h5"),
        (("preprocess", "basin.discharge.units=1.01 m3/s"), 5000, "discharge.csv"),
        (("preprocess", "basin.trust.spikes=[all]"), 50_000, "index.h5"),
        (("train", *QUICK, "run=new"), 50_000, ".pt"),
        (("evaluate", "device=cpu"), 20_000, "forecasts.nc"),
        (LIVE, 5000, "discharge.csv"),
    ],
)
def test_a_full_disk_is_one_line_that_names_the_file(tiny, command, most_bytes, named):
    before = snapshot(tiny.folder)
    with pytest.raises((ExplainedError, OSError)) as caught, full_disk(most_bytes):
        tiny.call(*command)
    (line,) = described(caught.value).splitlines()
    assert f"{named}: " in line
    shutil.rmtree(tiny.run("new"), ignore_errors=True)
    assert snapshot(tiny.folder) == before


def test_a_librarys_own_file_is_named_too(tmp_path):
    with pytest.raises(OSError) as caught, full_disk(10), (tmp_path / "cache").open("wb") as file:
        file.write(bytes(100_000))
    assert described(caught.value) == f"{tmp_path / 'cache'}: File too large"


def test_a_forecast_that_cannot_be_written_whole_leaves_the_earlier_one(tiny):
    tiny.call(*LIVE)
    before = snapshot(tiny.folder)
    feed = tiny.root / "discharge.csv"
    pd.read_csv(feed, index_col=0).loc["2020-02-10":].to_csv(feed)  # short, so that its copy fits
    with pytest.raises((ExplainedError, OSError), match=r"forecast\.(nc|png)"), full_disk(30_000):
        tiny.call(*LIVE)
    assert snapshot(tiny.folder) == before


def test_no_forecast_is_issued_inside_an_interpolated_gap(tiny):
    whole = forecasts(tiny.run()).issue_time.to_index()
    gap = pd.date_range("2020-02-15 05:00", periods=4, freq="h")
    xr.load_dataset(tiny.rain).drop_sel(time=gap).to_netcdf(tiny.rain)
    tiny.call("preprocess")
    tiny.call("evaluate", "device=cpu")
    assert whole.difference(forecasts(tiny.run()).issue_time.to_index()).tolist() == gap.tolist()
    with pytest.raises(InputError, match=r"stale observations: .* from 2020-02-15 05:00 to 2020-02-15 07:00"):
        tiny.call(*LIVE, "max_bridge_hours=0")


def test_a_gap_in_the_weather_of_the_runoff_model_counts_too(tmp_path):
    site = write_basin(tmp_path)
    air = pd.DataFrame(10.0, DAYS, ["low", "left", "right"])
    air.drop(DAYS[100]).to_csv(tmp_path / "air.csv")
    source = "basin.forcing.temperature={file: air.csv, units: degC}"
    prepared = site.preprocess(source)
    by_rain, by_runoff = (
        prepared.issue_steps(site.basin(source), "train", [name])[0] for name in ("rain", "surface_runoff")
    )
    assert set(by_rain) - set(by_runoff) == {STEPS[100]}


@pytest.mark.parametrize(("area", "message"), [("inf", "finite"), ("4e8", "above the limit of 10,000,000")])
def test_an_area_that_no_river_has_is_refused(tmp_path, area, message):
    site = write_basin(tmp_path)
    site.write("gauges.csv", GAUGES.replace("400", area))
    with pytest.raises(InputError, match=rf"gauges\.csv.*gauge low .*{message}"):
        site.preprocess()


def test_all_faults_of_the_series_are_told_in_one_run(tmp_path):
    site = write_basin(tmp_path)
    faults = ["basin.discharge.units=null", "basin.forcing.rain.units=kg", "basin.forcing.pet.file=rain.csv"]
    with pytest.raises(InputError, match=r"(?s)has 3 faults\n.*discharge\.units.*\n.*'kg'.*\n.*pet\.units"):
        site.preprocess(*faults)


def test_the_moselles_faults_are_told_in_one_run(real_data, tmp_path):
    folder = real_data / "moselle"
    (tmp_path / "gauges.csv").write_text("id,x,y\n398,4058119,2935597\n")
    (tmp_path / "flow.csv").write_text("time,398\n1990-01-01,157\n1990-01-02,129\n")
    (tmp_path / "basin.yaml").write_text(
        f"name: moselle\nstep: 1d\nterrain: {{dem: {folder}/dem.asc, cell_km: 12}}\ngauges: {{file: gauges.csv}}\n"
        f"discharge: {{file: flow.csv}}\nforcing: {{rain: {{file: {folder}/pre.nc, units: kg}}}}\n"
        "periods: {train: [1990-01-01, 1991-12-31], val: [1992-01-01, 1992-12-31], test: [1993-01-01, 1993-12-31]}"
    )
    with pytest.raises(InputError, match=r"(?s)has 3 faults.*terrain\.crs.*discharge\.units.*pre\.nc"):
        call("preprocess", f"basin={tmp_path}", f"out={tmp_path}")
