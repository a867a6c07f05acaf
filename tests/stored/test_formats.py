"""What a release stored must open in every later one. Never regenerate these files; add a folder per version.

They are of a simulated basin, from a run that a signal stopped in its second epoch.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from tests.support import Site

SETTINGS = ("device=cpu", "model.width=8", "model.feed_forward=8", "train.epochs=2", "train.epoch_steps=4")


def test_version_1_gives_the_same_forecasts_and_resumes(tmp_path):
    site = Site(shutil.copytree(Path(__file__).parent / "v1", tmp_path / "v1"))
    (site.root / "results").rename(site.root / "out")
    stored = xr.load_dataset(site.run() / "forecasts.nc").discharge
    site.call("evaluate", "device=cpu")
    np.testing.assert_allclose(xr.load_dataset(site.run() / "forecasts.nc").discharge, stored, rtol=1e-4)
    site.call("train", *SETTINGS)
    assert pd.read_csv(site.run() / "history.csv").epoch.tolist() == [1, 2]
