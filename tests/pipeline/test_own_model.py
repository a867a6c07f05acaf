"""A model and a loss that live outside the package."""

import inspect
import re
import shutil
import sys

import numpy as np
import pytest
import torch
import xarray as xr

from models import REGISTRY
from pipeline.errors import InputError
from tests.own_code import my_models
from tests.support import BIN, QUICK, ROOT, forecasts, losses, python, run, stopped_at

OWN = "tests.own_code.my_models"
ISSUED = "2020-02-15T07:00"


def config(site, name):
    return torch.load(site.run(name) / "best.pt")["config"]


def test_the_manuals_examples_are_these_and_are_short():
    manual = (ROOT / "docs/own_model.md").read_text()
    for example in (my_models.Linear, my_models.Gru):
        source = re.sub(r"  # noqa.*", "", inspect.getsource(example))
        assert source in manual and len(source.splitlines()) < 30


def test_it_trains_resumes_and_forecasts_on_two_ranks_from_the_working_folder(tiny):
    shutil.copy(my_models.__file__, tiny.root / "mine.py")
    (tiny.root / "models.py").write_text("raise SystemExit('this must not hide the package')")
    tiny.call("train", *QUICK, f"model={OWN}:Gru", "model.history=9", "run=alone")
    # A signal from the model itself stops both ranks in their second epoch, and only once.
    with (tiny.root / "mine.py").open("a") as file:
        file.write(
            "\nclass Stopping(Gru):\n    steps = 0\n"
            "    def forward(self, batch):\n        self.steps += self.training\n"
            "        if self.steps == 8 and os.environ.get('RANK') == '1':\n            os.kill(os.getpid(), 15)\n"
            "        return super().forward(batch)\n"
        )

    def thalweg(command, *arguments):
        return run(BIN / "thalweg", command, *tiny.arguments[:2], *arguments, cwd=tiny.root)

    training = [*QUICK, "model=mine:Stopping", "model.history=9", "launcher=local", "tasks_per_node=2"]
    assert "stopped by a signal; saved at step 9" in thalweg("train", *training).stdout
    assert "resuming from step 9" in thalweg("train", *training).stdout
    np.testing.assert_allclose(losses(tiny.run("Stopping")), losses(tiny.run("alone")), rtol=1e-4)
    assert config(tiny, "Stopping")["train"]["lr"] == 0.003

    for command, argument in (("evaluate", "launcher=local nodes=2"), ("forecast", f"issue_time={ISSUED}")):
        done = thalweg(command, "run=Stopping", "device=cpu", *argument.split())
        assert done.returncode == 0, done.stderr
    live = xr.load_dataset(next(tiny.run("Stopping").glob("forecasts/*/forecast.nc"))).discharge[0]
    np.testing.assert_allclose(live, forecasts(tiny.run("Stopping")).sel(issue_time=ISSUED), rtol=1e-4)
    with pytest.raises(InputError, match="model=mine:Stopping: there is no module mine"):
        tiny.call("evaluate", "device=cpu", "run=Stopping")


def test_an_exception_on_another_rank_of_torchrun_is_reported_with_its_traceback(tiny):
    ranks = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", f"--log-dir={tiny.root / 'logs'}"]
    arguments = ["--redirects=2", "-m", "pipeline.train", *tiny.arguments, *QUICK, f"model={OWN}:FailsOnRankOne"]
    assert python(*ranks, *arguments, cwd=ROOT).returncode != 0
    log = next(tiny.root.glob("logs/*/*/0/stderr.log")).read_text()
    assert "error: rank 1 failed: OSError: no luck\nTraceback" in log
    assert re.search(r'my_models.py", line \d+, in forward', log)


def test_a_notebooks_class_works_in_its_own_process(tiny, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Cell", my_models.Linear, raising=False)
    with stopped_at(3):
        tiny.call("train", *QUICK, "model=__main__:Cell")
    for command in ("train", "evaluate"):
        tiny.call(command, *QUICK, "model=__main__:Cell")
    assert np.isfinite(forecasts(tiny.run("Cell"))).all()
    with pytest.raises(InputError, match="cannot import from a notebook"):
        tiny.call("train", *QUICK, "model=__main__:Cell", "launcher=local")

    monkeypatch.setattr(sys.modules["__main__"], "Cell", my_models.Unused)
    with pytest.raises(InputError, match=r"has changed since the run was trained.*spare"):
        tiny.call("evaluate", "device=cpu", "run=Cell")


def test_a_registered_class_keeps_its_own_defaults_and_gets_its_own_keys(tiny, monkeypatch):
    monkeypatch.setitem(REGISTRY, "wide", f"{OWN}:Wide")
    tiny.call("train", *QUICK, "model=wide", "model.gain=0.5", "model.note=3", "model.layers=9")
    own = config(tiny, "wide")["model"]
    assert [own.get(key) for key in ("width", "gain", "note", "dropout", "layers")] == [256, 0.5, 3, 0.1, None]
    assert torch.load(tiny.run("wide") / "best.pt")["model"]["module.map.0.bias"].shape == (256,)
    for argument, message in (
        ("model.gian=2", "did you mean model.gain"),
        ("model.gain=x", "number"),
    ):
        with pytest.raises(InputError, match=message):
            tiny.call("train", *QUICK, "model=wide", argument)


def test_what_a_model_fits_is_of_the_training_period_and_no_forecast_sees_its_target(tiny):
    for command in ("train", "evaluate"):
        tiny.call(command, *QUICK, f"model={OWN}:Climatology")
    assert torch.load(tiny.run("Climatology") / "best.pt")["fitted"]["steps"] == 40 * 24
    assert not forecasts(tiny.run("Climatology")).diff("issue_time").any()
    assert (forecasts(tiny.run("Climatology"), "discharge_quantile").diff("quantile") > 0).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("nowhere.models:Net", "there is no module nowhere.models"),
        ("my/models.py:Net", "is not an import path"),
        (f"{OWN}:Absent", "my_models.py defines no Absent"),
        (f"{OWN}:squared", "must be a subclass of torch.nn.Module"),
        (f"{OWN}:NoForward", "has no method forward"),
        (f"{OWN}:FewArguments", r"its constructor must take \(network, channels, past, future\)"),
        (f"{OWN}:Transposed", r"\(batch, gauges, future\) = \(1, 3, 4\), but gave the shape \(1, 4, 3\)"),
        (f"{OWN}:Unused", "every parameter.*does not depend on module.spare.weight"),
        (f"{OWN}:Normalised", "batch normalisation"),
        (f"{OWN}:Misspelt", r"(?s)forward\(batch\) raised AttributeError.*return inputs.rain"),
        (f"{OWN}:BareTensor", "must return a models.interface.Forecast"),
        (f"{OWN}:NotANumber", "finite forecasts"),
        (f"{OWN}:Crossing", "ascending order"),
        (f"{OWN}:WantsFlowAhead", "asks for discharge ahead"),
        (f"{OWN}:Unsummed", "loss must return one finite number"),
        (f"{OWN}:LooksAhead", "depends on discharge after its issue time"),
        (f"{OWN}:FitsAnArray", "fit must return a dict of tensors"),
    ],
)
@pytest.mark.parametrize("launcher", [[], ["launcher=slurm", "dry_run=true"]], ids=["here", "before the queue"])
def test_a_broken_model_is_told_which_part_of_the_contract_it_breaks(shared_tiny, model, message, launcher):
    with pytest.raises(InputError, match=message) as raised:
        shared_tiny.call("train", *QUICK, f"model={model}", "run=broken", *launcher)
    assert str(raised.value).startswith(f"model={model}: ")
    assert not shared_tiny.run("broken").exists()


@pytest.mark.parametrize(
    ("own", "named"),
    [(f"{OWN}:squared", "mse"), ("torch.nn.functional:l1_loss", "mae"), ("torch.nn:MSELoss", "mse")],
)
def test_a_loss_by_import_path_trains_as_its_named_twin(tiny, own, named):
    for name, loss in (("own", own), ("named", named)):
        tiny.call("train", *QUICK, f"model={OWN}:Linear", f"train.loss={loss}", f"run={name}")
    np.testing.assert_allclose(losses(tiny.run("own")), losses(tiny.run("named")), rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "message"), [(f"{OWN}:averaged", "one error for each value"), ("mes", "did you mean mse")]
)
def test_a_bad_loss_is_named(shared_tiny, loss, message):
    with pytest.raises(InputError, match=f"train.loss={loss}: .*{message}"):
        shared_tiny.call("train", *QUICK, f"train.loss={loss}", "run=broken")


@pytest.mark.parametrize("scaling", ["log", "linear", "standard"])
def test_the_nse_loss_is_the_squared_error_over_each_gauges_training_variance(tiny, scaling):
    arguments = [
        "device=cpu",
        "model=persistence",
        "train.loss=nse",
        f"train.scaling={scaling}",
        "train.val_windows=null",
    ]
    tiny.call("train", *arguments)
    with tiny.discharge() as flow:
        variance, latest = flow["2020-01-01":"2020-02-09"].var(ddof=0), flow.copy()
    latest.loc["2020-02-10":"2020-02-19"] = np.nan  # validation does not see the test period
    errors = [
        ((flow.shift(-lead) - latest.ffill()) ** 2 / variance)["2020-02-20":"2020-02-24 19:00"] for lead in range(1, 5)
    ]
    assert losses(tiny.run("persistence"))[0, 1] == pytest.approx(np.nanmean(errors), rel=1e-3)
