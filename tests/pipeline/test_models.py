"""Every model and switch, through the commands."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from models import REGISTRY
from pipeline.errors import InputError
from tests.support import QUICK, TINY_BASIN, Site, forecasts, losses, python, same_weights

BRIEF = (*QUICK, "train.epochs=1", "train.epoch_steps=2", "run=r")
SWITCHES = {
    "hydrogat": [
        "model.edge_weights=distance",
        "model.encoder=naive",
        "model.convolution=chebyshev",
        "model.future_rain=none",
        "model.catchment_edges=false",
        "model.fusion=mlp",
        "model.physics=true",
        "basin.window.future=120 basin.periods.val=[2020-02-20,2020-02-26]",
    ],
    "hydrogat_stream": ["model.graph=false", "model.physics=false"],
    "pestgcn": [
        "recipe=paper",
        "model.physics=false",
        "model.views.meta_paths=false",
        "model.views.dynamic=false",
        "model.temporal=lstm",
        "model.temporal=convolution",
        "model.temporal=none",
        "model.views.dtw_threshold=0.2 model.views.kernel_km=10",
    ],
}
CASES = [f"model={name}" for name in REGISTRY] + [f"model={m} {s}" for m, own in SWITCHES.items() for s in own]


def trained(site, *arguments):
    site.call("train", *BRIEF, *arguments)
    site.call("evaluate", "device=cpu", "run=r")
    return forecasts(site.run("r"))


@pytest.mark.parametrize("arguments", CASES)
def test_it_trains_and_evaluates(tiny, arguments):
    forecast = trained(tiny, *arguments.split())
    assert forecast.sizes["lead"] == (120 if "=120" in arguments else 4)
    assert np.isfinite(forecast).all()
    assert forecast.min() >= 0
    if arguments == "model=persistence":
        scores = pd.read_csv(tiny.run("r") / "scores.csv")
        np.testing.assert_allclose(scores.nse, scores.persistence_nse, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=lstm model.fusion=mlp", "model.fusion: is not a setting of lstm"),
        ("model=hydrogat_stream model.future_rain=none", "future_rain: is not a setting"),
        ("model=hydrogat_stream model.anchor=false", "anchor: is not a setting"),
        ("model=hydrogat model.views.dynamic=false", "model.views: is not a setting of hydrogat"),
        ("model=hydrogat model.fusion=mlp model.catchment_edges=false", "nothing to fuse"),
    ],
)
def test_a_switch_that_would_do_nothing_is_refused(tiny, arguments, message):
    with pytest.raises(InputError, match=message):
        tiny.call("train", *BRIEF, *arguments.split())
    assert not tiny.run("r").exists()


def test_pestgcn_on_two_ranks_equals_one(tiny):
    arguments = [*QUICK, "model=pestgcn", "model.dropout=0", "train.lr=0.0003"]
    tiny.call("train", *arguments, "run=one")
    done = python("-m", "pipeline.train", *tiny.arguments, *arguments, "run=two", "launcher=local", "tasks_per_node=2")
    assert done.returncode == 0, done.stderr  # DDP refuses unused parameters
    np.testing.assert_allclose(losses(tiny.run("two")), losses(tiny.run("one")), rtol=1e-4)


def test_pestgcns_graphs_come_from_the_training_period_and_stay_with_the_run(tiny):
    tiny.call("train", *BRIEF, "model=pestgcn", "run=before")
    with tiny.discharge() as table:
        table.loc["2020-02-10":"2020-02-19", "SIM02"] = np.random.default_rng(0).random(240) * 50
    tiny.call("preprocess")
    tiny.call("train", *BRIEF, "model=pestgcn", "run=after")
    paths = [tiny.run(name) / "best.pt" for name in ("before", "after")]
    before, after = (torch.load(path)["views"] for path in paths)
    assert len(before) == 6
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert same_weights(*paths)


def test_every_model_runs_on_a_basin_with_one_gauge(tmp_path):
    (tmp_path / "basin.yaml").write_text(TINY_BASIN.replace("gauges: 3", "gauges: 1"))
    site = Site(tmp_path)
    site.call("simulate")
    site.call("preprocess")
    for name in REGISTRY:
        site.call("train", *BRIEF, f"model={name}", f"run={name}")
        site.call("evaluate", "device=cpu", f"run={name}")
        assert np.isfinite(forecasts(site.run(name))).all()
    assert not any("tau" in name or "alpha" in name for name in torch.load(site.run("pestgcn") / "best.pt")["model"])


def test_noise_on_the_forecast_rain_is_repeatable_and_kept_apart(tiny):
    clean, noisy = trained(tiny, "model=hydrogat"), []
    for size in (7, 32):
        tiny.call("evaluate", "device=cpu", "run=r", "evaluate.rain_noise_mm=0.4", f"train.micro_batch={size}")
        noisy.append(forecasts(tiny.run("r") / "noise0.4"))
    xr.testing.assert_allclose(*noisy)
    xr.testing.assert_identical(forecasts(tiny.run("r")), clean)
    assert abs(noisy[0] - clean).max() > 1e-3
