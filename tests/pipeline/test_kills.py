"""kill -9 at seeded random moments, half of them while a file is being written."""

import random
import shutil
import time

import numpy as np
import pandas as pd
import pytest

from pipeline.data.checkpoint import load_checkpoint
from pipeline.errors import InputError
from pipeline.store.graph import read_graph
from pipeline.store.index import read_index
from pipeline.store.prepared import open_prepared
from pipeline.store.shards import read_rows, read_summary
from tests.support import QUICK, losses, same_weights, started, wait_for

pytestmark = pytest.mark.cluster


def kill(site, command, arguments, ready, partial, delay_s):
    """Start the command and kill it: once `partial` exists if that is given, else `delay_s` after `ready`."""
    log = site.root / "log"
    with started("-m", f"pipeline.{command}", *site.arguments, *arguments, log=log) as process:
        wait_for(lambda: ready in log.read_text(), poll=0.005)
        time.sleep(delay_s)
        while partial and process.poll() is None and not any(site.folder.glob(partial)):
            pass
    assert process.returncode == -9, log.read_text()
    return partial is not None and any(site.folder.glob(partial))


def test_twelve_kills_do_not_change_the_trained_weights(tiny):
    rng, torn = random.Random(0), 0
    run = [*QUICK, "train.epochs=50", "train.checkpoint_minutes=0"]
    for number in range(12):
        torn += kill(
            tiny,
            "train",
            [*run, "run=r"],
            "steps per epoch",
            "runs/r/.*.pt.*" if number % 2 else None,
            rng.uniform(0, 0.3),
        )
        for path in tiny.run("r").glob("[!.]*.pt"):
            load_checkpoint(path)
        for path in tiny.run("r").glob("history.csv"):
            assert pd.read_csv(path).notna().all(axis=None)
    for name in ("r", "calm"):
        tiny.call("train", *run, f"run={name}")
    assert torn >= 2
    assert all(same_weights(tiny.run("r") / name, tiny.run("calm") / name) for name in ("last.pt", "best.pt"))
    np.testing.assert_array_equal(losses(tiny.run("r")), losses(tiny.run("calm")))
    assert not list(tiny.run("r").glob(".*"))


def test_eight_kills_leave_the_old_prepared_files_or_the_new(tiny):
    def rain():
        prepared = open_prepared(tiny.folder)
        return prepared.read_forcing("rain", np.array(prepared.index.steps)).tobytes()

    finer, rng, torn, old = ["basin.terrain.cell_km=0.5"], random.Random(0), 0, rain()
    shutil.copytree(tiny.folder, tiny.root / "old")
    tiny.call("preprocess", *finer)
    new = rain()
    for number in range(8):
        shutil.rmtree(tiny.folder)
        shutil.copytree(tiny.root / "old", tiny.folder)
        partial = ".staging/.rain*" if number % 2 else None
        torn += kill(tiny, "preprocess", finer, "graph:", partial, 0 if partial else rng.uniform(0, 0.4))
        for path in tiny.folder.rglob("rain*.h5"):
            summary, _ = read_summary(path)
            read_rows(path, np.arange(len(summary)), summary["crc"])
        read_graph(tiny.folder / "graph.h5"), read_index(tiny.folder / "shards/index.h5")
        try:
            assert rain() in (old, new)
        except InputError as error:  # killed between the two last renames
            assert "preprocess again" in str(error)
        tiny.call("preprocess", *finer)
        assert rain() == new
    assert torn >= 2
