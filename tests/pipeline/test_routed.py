"""The routed model and its training budget, through train and evaluate."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from pipeline.conf.learning import Train
from pipeline.errors import InputError
from pipeline.training.budget import steps_per_epoch
from tests.support import QUICK, RIVER, losses, python


def test_the_budget_grows_with_the_observations_within_limits():
    def steps(days, gauges):
        return steps_per_epoch(Train(epoch_steps="auto"), days * gauges)

    assert 20 == steps(1, 1) < steps(7000, 9) < steps(7000, 162) < steps(30_000, 900) == 1000


def test_raising_the_epochs_goes_on_from_a_finished_run(river):
    before = losses(river.run("r"))
    river.call("train", *QUICK, *RIVER, "run=r", "train.epochs=3")
    np.testing.assert_array_equal(losses(river.run("r"))[:2], before)
    assert pd.read_csv(river.run("r") / "history.csv").epoch.tolist() == [1, 2, 3]
    assert yaml.safe_load((river.run("r") / "config.yaml").read_text())["train"]["epochs"] == 3
    with pytest.raises(InputError, match=r"train\.epochs was 3, is 2"):
        river.call("train", *QUICK, *RIVER, "run=r")


def test_a_run_whose_batch_the_ranks_cannot_share_names_a_way_on(river):
    on_three = (*QUICK, *RIVER, "launcher=slurm", "dry_run=true", "nodes=3")
    with pytest.raises(InputError, match=r"began with a batch of 8, .* train\.start_from=") as refusal:
        river.call("train", *on_three, "run=r")
    river.call("train", *on_three, "run=more", str(refusal.value).split()[-1])


def test_in_a_trained_model_more_rain_means_more_volume(river):
    trainer = river.trainer(*QUICK, *RIVER, "train.epoch_steps=40", "train.epochs=1")
    for (batch,) in trainer.batches(0):
        trainer.step([batch], int(batch.weight.sum()))
        trainer.progress.add_step(0, 0)
    model = trainer.plan.model.eval()
    no_rain, volumes = model.shape.no_rain, []
    for factor in (0, 0.5, 1, 2, 10):
        forcing = batch.forcing.clone()
        forcing[..., 0] = no_rain + factor * (forcing[..., 0] - no_rain)
        with torch.no_grad():
            volumes.append(model.simulated(replace(batch, forcing=forcing)).sum((0, 1)))
    assert (torch.stack(volumes).diff(dim=0) > 0).all()


def test_the_rank_count_changes_only_the_rounding(river):
    arguments = [*QUICK, *RIVER, "model.dropout=0", "train.lr=0.001"]
    river.call("train", *arguments, "run=one")
    done = python("-m", "pipeline.train", *river.arguments, *arguments, "run=two", "launcher=local", "nodes=2")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(losses(river.run("two")), losses(river.run("one")), rtol=1e-3)
