"""What a release stored must open in every later one. Never regenerate these files; add a folder per version.

They are of a simulated basin. A signal stopped its runs in their second epoch.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.inference.warm_state import read_warm_state
from pipeline.store.prepared import open_prepared
from pipeline.store.runoff import Replay
from tests.support import Site

BRIEF = ("device=cpu", "model.width=8", "train.epochs=2", "train.epoch_steps=4")
RUNS = [
    ("v1", "hydrogat", "model.feed_forward=8"),
    ("v2", "hydrogat_stream", "model.members=2"),
    ("v2", "pestgcn", "model.layers=1"),
]


@pytest.mark.parametrize(("version", "model", "size"), RUNS)
def test_a_stored_run_gives_the_same_forecasts_and_resumes(tmp_path, version, model, size):
    site = Site(shutil.copytree(Path(__file__).parent / version, tmp_path / version))
    (site.root / "results").rename(site.root / "out")
    stored = xr.load_dataset(site.run(model) / "forecasts.nc")
    site.call("evaluate", "device=cpu", f"model={model}")
    xr.testing.assert_allclose(xr.load_dataset(site.run(model) / "forecasts.nc"), stored, rtol=1e-4, atol=1e-5)
    site.call("train", *BRIEF, f"model={model}", size)
    assert pd.read_csv(site.run(model) / "history.csv").epoch.tolist() == [1, 2]


def test_a_stored_warm_state_is_the_one_that_the_stored_shards_give():
    folder = Path(__file__).parent / "v2/results/tiny"
    warm, prepared = read_warm_state(folder / "state.h5"), open_prepared(folder)
    model = Replay(prepared).after(warm.step)
    assert warm.made_for == model.made_for(prepared.graph.fingerprint, ["rain"])
    np.testing.assert_allclose(warm.state.storage_mm, model.state.storage_mm, rtol=1e-6)
