"""Helpers that the tests share."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch
import xarray as xr
from affine import Affine

from hpc.group import Group
from pipeline import api
from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.training.run import plan_run, prepared_for
from pipeline.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY_BASIN = """
name: tiny
step: 1h
simulation: {area_km2: 220, gauges: 3}
terrain: {dem: dem.tif, cell_km: 4}
gauges: {file: gauges.csv}
discharge: {file: discharge.csv, units: m3/s, timezone: UTC}
forcing:
  rain: {file: rain-*.nc}
periods:
  train: [2020-01-01, 2020-02-09]
  val: [2020-02-20, 2020-02-24]
  test: [2020-02-10, 2020-02-19]
window: {past: 6, future: 4}
"""
QUICK = ("device=cpu", "train.epochs=2", "train.epoch_steps=6", "train.val_windows=15")
TRUSTED = "basin.trust={spikes: [all], shifts: [all], balance: [all], timing: [all]}"  # for made-up records
STREAM = ("model=hydrogat_stream", "model.warm_up=30", "model.chunk=16", "model.members=2", "model.width=8")
RIVER = ("model=routed", "model.warm_up=30", "model.chunk=64", "model.width=8", "model.members=2")


def need(available, reason):
    """Skip for want of something, except in CI, which must have everything."""
    if not available:
        (pytest.fail if os.environ.get("THALWEG_TEST_STRICT") else pytest.skip)(reason)


def call(command, *arguments):
    """Run a command in this process, so that its errors are raised."""
    return api.run(command, *map(str, arguments))


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


@contextlib.contextmanager
def started(*arguments, log):
    """Python in the background; it and its children end with the block."""
    with open(log, "w") as file:
        process = subprocess.Popen([sys.executable, *arguments], stdout=file, stderr=file, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def stopped_at(step, number=signal.SIGTERM):
    """Training inside the block gets a signal once it has taken so many steps, and must then stop."""
    take_step = Trainer.step

    def signalling(self, *arguments, **options):
        if self.done_steps == step:
            os.kill(os.getpid(), number)
        return take_step(self, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Trainer, "step", signalling)
        patch.delenv("SLURM_JOB_ID", raising=False)
        yield


def wait_for(condition, seconds=180, poll=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(poll)
    return result


@dataclass(frozen=True)
class Site:
    """A folder with a basin's raw files, and its results under `out`."""

    root: Path
    file: str = "basin.yaml"
    name: str = "tiny"
    model: tuple[str, ...] = ("model=hydrogat",)

    @property
    def arguments(self):
        return [f"basin={self.root / self.file}", f"out={self.root / 'out'}", *self.model]

    @property
    def folder(self):
        return self.root / "out" / self.name

    @property
    def rain(self):
        return next(self.root.glob("rain-*.nc"))

    def run(self, name="hydrogat"):
        return self.folder / "runs" / name

    def call(self, command, *arguments):
        return call(command, *self.arguments[: 2 if command == "compare" else None], *arguments)

    def settings(self, *arguments):
        return load(Settings, [*self.arguments, *arguments])

    def trainer(self, *arguments, rank=0, ranks=1):
        """A new run's state on one of several ranks, which need not exist."""
        settings = self.settings(*arguments)
        plan = plan_run(settings, prepared_for(settings), Group(0, ranks, torch.device("cpu")), None)
        trainer = Trainer(plan, Group(0, ranks, torch.device("cpu")))
        trainer.group = Group(rank, ranks, torch.device("cpu"))
        return trainer

    def copy(self, root):
        shutil.copytree(self.root, root)
        return replace(self, root=root)

    @contextlib.contextmanager
    def discharge(self):
        table = pd.read_csv(self.root / "discharge.csv", index_col=0, parse_dates=True)
        yield table
        table.to_csv(self.root / "discharge.csv")


def snapshot(folder):
    """The files, less those that a failed preprocessing keeps for the next."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.parent.parts[-3::2] != ("out", ".staging")]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def same_weights(one, other):
    first, second = (torch.load(path, weights_only=True)["model"] for path in (one, other))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def forecasts(folder, name="discharge", file="forecasts.nc"):
    return xr.load_dataset(folder / file)[name]


def losses(run):
    return pd.read_csv(run / "history.csv")[["train_loss", "val_loss"]].to_numpy()


def write_places(path, points, **columns):
    """A table of places at (points, 2) longitudes and latitudes, and the argument that names it."""
    lon, lat = np.transpose(points)
    pd.DataFrame({"id": [f"p{n}" for n in range(len(lon))], "lon": lon, "lat": lat} | columns).to_csv(path, index=False)
    return f"places={path}"


def write_raster(path, values, crs="EPSG:32632", cell=100, corner=(500_000, 5_000_000), nodata=None):
    transform = Affine(cell, 0, corner[0], 0, -cell, corner[1])
    values = np.asarray(values)
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, crs, transform, values.dtype, nodata) as file:
        file.write(values, 1)
    return path
