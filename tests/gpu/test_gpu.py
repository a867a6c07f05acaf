"""What only a GPU can show. `tests/gpu/run.sh` runs these and the benchmarks."""

import copy
import os
import shutil
import signal

import numpy as np
import pytest
import torch
import xarray as xr

from models import REGISTRY, kernels
from pipeline.conf.basin import Window
from pipeline.conf.speed import Speed
from pipeline.training.capture import map_tensors
from pipeline.training.engine import forward
from pipeline.training.learner import Learner
from tests.gpu.cases import small_engine
from tests.models.kernels.cases import assert_matches_twin, assert_near
from tests.models.kernels.triton_cases import cases
from tests.support import ROOT, Site, losses, python

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda")
FAST = ("device=cuda", "speed.kernels=triton", "speed.cuda_graph=true")
SHORT_RUN = (*FAST, "train.epochs=2", "train.epoch_steps=8")


@pytest.fixture(autouse=True)
def restores_the_choice_of_kernels():
    with kernels.using("auto"):
        yield


@pytest.fixture
def site(tmp_path):
    """The stored basin, since a GPU node may have no GIS library to prepare one."""
    site = Site(shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "v1"))
    (site.root / "results").rename(site.root / "out")
    return site


@pytest.mark.parametrize("name", cases())
def test_kernels_match_their_twins(name):
    assert_matches_twin("triton", torch.float32, cases(GPU)[name], 1e-4)


@pytest.mark.parametrize("choice", ["plain", "triton"])
def test_bf16_is_within_two_percent_of_float64(choice):
    engine, batch = small_engine("hydrogat", GPU, Speed(kernels=choice), window=Window())

    def results(model, output):
        gradients = torch.autograd.grad((output - batch.target).square().sum(), list(model.parameters()))
        return [output, torch.cat([gradient.flatten() for gradient in gradients])]

    rounded, exact = results(engine.model, forward(engine.model, batch.inputs)), copy.deepcopy(engine.model).double()
    kernels.use("plain")
    assert_near(rounded, results(exact, exact(map_tensors(torch.Tensor.double, batch.inputs))), 2e-2)


@pytest.mark.parametrize("choice", ["plain", "triton"])
@pytest.mark.parametrize("name", REGISTRY)
def test_a_captured_step_learns_what_an_eager_one_does(name, choice):
    def errors(cuda_graph):
        engine, batch = small_engine(name, GPU, Speed(kernels=choice, cuda_graph=cuda_graph), dropout=0.1)
        for step in range(8):
            torch.manual_seed(step)
            rolled = map_tensors(lambda x, step=step: x.roll(step, 0), batch)
            outcome = engine.step(rolled, 100 + step, 0.003 / (1 + step), [step == 6])
            assert outcome.votes == [step == 6]
            yield outcome.errors[0]

    np.testing.assert_allclose(list(errors(True)), list(errors(False)), rtol=2e-2)


def test_stored_weights_give_the_cpus_forecasts(site):
    stored = xr.load_dataset(site.run() / "forecasts.nc").discharge
    site.call("evaluate", *FAST)
    np.testing.assert_allclose(xr.load_dataset(site.run() / "forecasts.nc").discharge, stored, rtol=2e-2, atol=1e-2)


def test_one_nccl_rank_and_a_resumed_run_match_a_plain_start(site, monkeypatch):
    site.call("train", *SHORT_RUN, "run=whole")
    one_rank = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1")
    done = python(*one_rank, "-m", "pipeline.train", *site.arguments, *SHORT_RUN, "run=nccl", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    take_step = Learner.step

    def signalling(self, batch, targets, done_steps, votes):
        if done_steps == 5:
            os.kill(os.getpid(), signal.SIGUSR1)
        return take_step(self, batch, targets, done_steps, votes)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Learner, "step", signalling)
        patch.delenv("SLURM_JOB_ID", raising=False)
        site.call("train", *SHORT_RUN, "run=resumed")
    site.call("train", *SHORT_RUN, "run=resumed")
    for name in ("nccl", "resumed"):
        np.testing.assert_allclose(losses(site.run(name)), losses(site.run("whole")), rtol=2e-2)
