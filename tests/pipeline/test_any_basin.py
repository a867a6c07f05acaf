"""Basins without terrain and with any input, through training, the report and a live forecast."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from models import REGISTRY
from pipeline.errors import InputError
from tests.pipeline.preparation.table_basins import BASIN, DAYS, PERIODS, showers, write_basin
from tests.samples import write_sample
from tests.support import QUICK, STREAM, call, forecasts

ISSUED = "2020-11-20"
MORE_INPUTS = """
  snow_water: {file: snow.csv, units: mm}
attributes: {file: attributes.csv}
inflows:
  planned: {file: planned.csv, units: m3/s, at: [left], known_ahead: true}
  measured: {file: measured.csv, units: m3/s, at: [right]}
"""


@pytest.fixture
def site(tmp_path):
    """Three gauges with no positions, a forcing of the user's own, attributes with a gap, and two inflows."""
    site = write_basin(tmp_path)
    site.write("basin.yaml", BASIN.rstrip() + MORE_INPUTS + PERIODS)
    site.write("attributes.csv", "id,forest.share,soil\nlow,0.3,clay\nleft,,sand\nright,0.8,clay\n")
    pd.DataFrame(showers(3), DAYS, ["low", "left", "right"]).to_csv(site.root / "snow.csv")
    for name, gauge, phase in (("planned", "left", 0), ("measured", "right", 1)):
        pd.DataFrame({gauge: 1 + np.sin(np.arange(len(DAYS)) + phase)}, DAYS).to_csv(site.root / f"{name}.csv")
    site.edit("discharge.csv", lambda flow: flow / 2 + flow.mean() / 2)  # a dry river would show no input
    site.preprocess()
    return site


def train(site, model):
    chosen = STREAM if model == "hydrogat_stream" else [f"model={model}"]
    call("train", *site.arguments(*QUICK, "train.epochs=1", *chosen, "run=r"))


def live(site, *arguments):
    call("forecast", *site.arguments("device=cpu", "run=r", f"issue_time={ISSUED}", *arguments))
    return xr.load_dataset(next(site.folder.glob("runs/r/forecasts/*/forecast.nc"))).discharge[0]


@pytest.mark.parametrize("model", REGISTRY)
def test_every_models_live_forecast_equals_its_hindcast_with_no_measured_inflow_ahead(site, model):
    train(site, model)
    call("evaluate", *site.arguments("device=cpu"))
    assert (site.folder / "runs/r/report.html").exists()
    for name in ("measured.csv", "discharge.csv"):
        site.edit(name, lambda table: table[:ISSUED])
    np.testing.assert_allclose(live(site), forecasts(site.folder / "runs/r").sel(issue_time=ISSUED), rtol=1e-4)


@pytest.mark.parametrize("model", ["lstm", "hydrogat_stream", "routed"])
def test_each_input_reaches_the_forecast(site, model):
    train(site, model)
    assert next(iter(torch.load(site.folder / "runs/r/best.pt")["scalers"]["attributes"])) == "forest.share"
    before = live(site)
    tomorrow = pd.Timestamp(ISSUED) + pd.Timedelta("1D")
    for name, day in (("snow.csv", ISSUED), ("measured.csv", ISSUED), ("planned.csv", tomorrow)):
        site.edit(name, lambda table, day=day: table.add(5.0 * (table.index == day), axis=0))
        after = live(site)
        assert abs(after - before).sel(gauge="low").max() > 1e-5, name
        before = after

    site.write("gates.csv", f"time,left\n{tomorrow:%F},50\n")
    gates = ["scenario=gates", f"what_if.releases={site.root / 'gates.csv'}"]
    opened = call("forecast", *site.arguments("device=cpu", "run=r", f"issue_time={ISSUED}", *gates)).discharge[0]
    assert abs(opened - before).sel(gauge="low").max() > 1e-5

    site.write("attributes.csv", "id,forest.share,soil\nlow,0.9,clay\nleft,,sand\nright,0.8,clay\n")
    site.preprocess()
    with pytest.raises(InputError, match="attributes have changed"):
        live(site)
    assert abs(live(site, "accept_changed_data=true") - before).max() > 1e-5

    site.edit("planned.csv", lambda table: table[:tomorrow])
    with pytest.raises(InputError, match="planned: the model reads it ahead, but its files lack 2 of the 3 steps"):
        live(site, "accept_changed_data=true")


def test_one_gauge_with_one_file(tmp_path):
    rain = showers()[:, 0]
    pd.DataFrame({"rain": rain, "flow": pd.Series(rain).ewm(2).mean().to_numpy() / 2}, DAYS).to_csv(
        tmp_path / "data.csv"
    )
    (tmp_path / "basin.yaml").write_text(
        "name: creek\nstep: 1d\ngauges: {area_km2: 86.4}\ndischarge: {file: data.csv, units: mm/d}\n"
        f"forcing:\n  rain: {{file: data.csv, units: mm}}{PERIODS}"
    )
    arguments = [f"basin={tmp_path}", f"out={tmp_path / 'out'}", "device=cpu"]
    call("preprocess", *arguments)
    call("train", *arguments, "train.epochs=2")
    call("evaluate", *arguments)
    call("forecast", *arguments, f"issue_time={ISSUED}")
    scores = pd.read_csv(next(tmp_path.glob("out/creek/runs/*/scores.csv")))
    assert (scores.nse > scores.persistence_nse).all()


@pytest.mark.parametrize(("name", "gauges"), [("quebec", 1), ("iguacu", 12)])
def test_a_real_basin_runs_from_its_file_to_a_report(real_data, tmp_path, name, gauges):
    for command in ("preprocess", "train", "evaluate"):
        call(command, f"basin={real_data / name}", f"out={tmp_path}", *QUICK, "train.epochs=1", "train.epoch_steps=2")
    (run,) = (tmp_path / name / "runs").iterdir()
    assert forecasts(run).sizes["gauge"] == gauges and np.isfinite(forecasts(run)).all()
    assert (run / "report.html").exists()


def test_results_never_overwrite_the_gauge_table(tmp_path):
    basin = write_sample(tmp_path / "here", ["a", "b"])
    before = (tmp_path / "here/gauges.csv").read_text()
    with pytest.raises(InputError, match="would be overwritten"):
        call("preprocess", f"basin={basin}", f"out={tmp_path}")
    assert (tmp_path / "here/gauges.csv").read_text() == before
