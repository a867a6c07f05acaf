import numpy as np
import pytest
import torch
import xarray as xr

from pipeline.inference import attention
from tests.support import QUICK, forecasts

BRIEF = (*QUICK, "train.epochs=1", "train.epoch_steps=2", "run=r")


def test_each_model_stores_the_maps_that_it_has(shared_stream):
    window, stream = (xr.load_dataset(shared_stream.run(run) / "attention.nc") for run in ("hydrogat", "s"))
    assert (set(window), set(stream)) == ({"flow", "catchment", "by_age", "by_past_step"}, {"flow", "by_age"})
    assert (window.format_version, window.sizes["issue_time"]) == (1, attention.MOST_SAMPLES)
    assert stream.issue_time.equals(forecasts(shared_stream.run("s")).issue_time)
    for sums in (window.catchment.sum("source"), window.by_past_step.sum("past_step"), stream.by_age.sum("age")):
        np.testing.assert_allclose(sums, 1, rtol=1e-5)
    assert (stream.flow.isnull() == (stream.downstream < 0)).all()


def test_a_large_graph_gets_a_smaller_sample_of_its_own_issue_times(stream, monkeypatch):
    monkeypatch.setattr(attention, "MOST_NODE_STEPS", 1)
    stream.call("evaluate", "device=cpu", "run=s")
    sample = xr.load_dataset(stream.run("s") / "attention.nc").issue_time
    assert len(sample) == 16 and sample.isin(forecasts(stream.run("s")).issue_time).all()


def test_pestgcn_stores_its_learned_view_weights(tiny):
    tiny.call("train", *BRIEF, "model=pestgcn")
    tiny.call("evaluate", "device=cpu", "run=r")
    weights = forecasts(tiny.run("r"), "view_weight", "attention.nc")
    alpha = torch.load(tiny.run("r") / "best.pt", weights_only=True)["model"]["decoder.0.spatial.alpha"]
    assert weights.sel(layer="decoder 1", view="correlation") == pytest.approx(1 - alpha.sigmoid().item(), rel=1e-6)
    np.testing.assert_allclose(weights.sum("view"), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("switch", "maps"), [("model.convolution=chebyshev", {"by_age", "by_past_step"}), ("model=persistence", set())]
)
def test_a_model_without_some_weights_still_gets_a_report(tiny, switch, maps):
    tiny.call("train", *BRIEF, switch)
    tiny.call("evaluate", "device=cpu", "run=r")
    path = tiny.run("r") / "attention.nc"
    assert (set(xr.load_dataset(path)) if path.exists() else set()) == maps
    assert ("<h2>Attention" in (tiny.run("r") / "report.html").read_text()) == bool(maps)
