"""Handing a command to other processes: its checks before the queue, its sweep, and its chain of jobs."""

import functools
import itertools
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from hpc import local, slurm
from hpc.group import Group
from hpc.site import environment_options, load_site
from models import REGISTRY
from models.finding import OWN_CODE_VARIABLE
from pipeline import cli, evaluation
from pipeline.conf.load import load, split_arguments
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.fetching.missing import require_raw_files
from pipeline.preparation.edits import require_unedited
from pipeline.training.engine import try_model
from pipeline.training.folder import RunFolder
from pipeline.training.run import plan_run, prepared_for, settle_run
from pipeline.training.transfer import source_of

CPU = torch.device("cpu")
_LAUNCH_KEYS = ("launcher", "nodes", "tasks_per_node", "site", "slurm", "sweep", "dry_run")
# Sweeping any other key of the basin needs other prepared files, so each value gets a basin folder of its own.
_SHARE_PREPARED_FILES = ("basin.window", "basin.months", "basin.name")


def launch(stages: list[str], settings: Settings, arguments: list[str]) -> None:
    """Run or submit the commands named by `stages`, each after the one before has succeeded."""
    if settings.launcher == "none" and not settings.dry_run:
        raise InputError("nodes, sweep and pipeline.submit need launcher=slurm or launcher=local")
    on_slurm = settings.launcher != "local"
    per_node = tasks_per_node(settings, on_slurm)
    ranks = settings.nodes * per_node
    # A chain that begins with preprocessing replaces the arguments that the last preprocessing left in force.
    read = functools.partial(load if stages[0] == "preprocess" else cli.settings_of, Settings)
    runs = sweep_runs(settings, arguments, read)
    if "evaluate" in stages and _chooses_settings(settings, arguments):
        cli.say("a sweep is scored on the validation period; score the chosen run with evaluate run=NAME")
        runs = [[*run, "evaluate.period=val"] for run in runs]
    loaded = [read(run) for run in runs]
    for run, run_arguments in zip(loaded, runs, strict=True):
        _check(stages, run, run_arguments, ranks)
    by_basin = list({run.basin_folder: own for run, own in zip(loaded, runs, strict=True)}.values())
    plans = {stage: by_basin if stage == "preprocess" else runs for stage in stages}
    if on_slurm:
        return _submit(plans, settings, per_node)
    for stage, argument_lists in plans.items():
        for run_arguments in argument_lists:
            count = 1 if stage == "preprocess" else ranks
            if settings.dry_run:
                cli.say(f"{count} x python -m pipeline.{stage} {shlex.join(run_arguments)}")
            elif status := local.run_ranks(f"pipeline.{stage}", run_arguments, count):
                sys.exit(status)
    return None


def _chooses_settings(settings: Settings, arguments: list[str]) -> bool:
    """Whether the runs differ in what a user would pick the best of, and no period is named for scoring them."""
    swept = [key for key in settings.sweep if key not in ("seed", "basin") and not key.startswith("evaluate.")]
    return bool(swept) and "evaluate.period" not in {*settings.sweep, *split_arguments(arguments)}


def job_arguments(arguments: list[str]) -> list[str]:
    return [
        f"{key}={value}" for key, value in split_arguments(arguments).items() if key.split(".")[0] not in _LAUNCH_KEYS
    ]


def sweep_runs(settings: Settings, arguments: list[str], read: Callable[[list[str]], Settings]) -> list[list[str]]:
    """The arguments of each run. A swept run's name says which values it has."""
    common = job_arguments(arguments)
    for key, values in settings.sweep.items():
        if not values or key.split(".")[0] in (*_LAUNCH_KEYS, "run"):
            raise InputError(f"sweep.{key}: " + ("cannot be swept" if values else "lists no value"))
    if not settings.sweep:
        return [common]
    runs: dict[tuple[Path, str], list[str]] = {}
    for values in itertools.product(*settings.sweep.values()):
        swept = [f"{key}={value}" for key, value in zip(settings.sweep, values, strict=True)]
        own = read([*common, *swept])
        of_basin = [text for text in swept if text.startswith("basin.") and not text.startswith(_SHARE_PREPARED_FILES)]
        of_run = [text for text in swept if text not in of_basin and not text.startswith("basin=")]
        name = _labelled(
            own.run or own.model.short_name, [text for text in of_run if own.run or not text.startswith("model=")]
        )
        basin_name = _labelled(own.basin.name, [text.removeprefix("basin.") for text in of_basin])
        if (own.out / basin_name, name) in runs:
            raise InputError(f"sweep: two runs would be named {name}")
        renamed = [f"basin.name={basin_name}"] if of_basin else []
        runs[own.out / basin_name, name] = [*common, *swept, *renamed, f"run={name}"]
    return list(runs.values())


def _labelled(stem: str, swept: list[str]) -> str:
    return "-".join([stem, *(re.sub(r"[^\w.=+-]", "_", text) for text in swept)])


def tasks_per_node(settings: Settings, on_slurm: bool) -> int:
    if settings.tasks_per_node:
        return settings.tasks_per_node
    if not on_slurm:
        return 1 if settings.device == "cpu" else max(1, torch.cuda.device_count())
    tasks = load_site(settings.site).options.get("ntasks-per-node", "1")
    if not tasks.isdecimal() or not int(tasks):
        raise InputError(f"site={settings.site}: --ntasks-per-node={tasks} is not a count")
    return int(tasks)


def slurm_request(
    settings: Settings, stage: str, argument_lists: list[list[str]], nodes: int, per_node: int, after: str | None
) -> slurm.Request:
    site = load_site(settings.site)
    own = {key.replace("_", "-"): value for key, value in settings.slurm.items()}
    for option, key in (("nodes", "nodes"), ("ntasks", "nodes"), ("ntasks-per-node", "tasks_per_node")):
        if option in own:
            raise InputError(f"slurm.{option}: use {key}= instead, so that the batch is checked against it")
    options = (
        {"job-name": f"{stage.rpartition('.')[2]}-{settings.basin.name}", "time": "04:00:00"}
        | site.options
        | environment_options()
    )
    if settings.device == "cpu" or stage == "preprocess":
        options = {key: value for key, value in options.items() if key not in ("gpus-per-node", "gres")}
    elif "gpus-per-node" in options:
        options["gpus-per-node"] = re.sub(r"\d+$", str(per_node), options["gpus-per-node"])
    options |= own | {"nodes": str(nodes), "ntasks-per-node": str(per_node)}
    if after:
        options |= {"dependency": after, "kill-on-invalid-dep": "yes"}
    options = {key: value for key, value in options.items() if value != "false"}
    return slurm.Request(f"pipeline.{stage}", argument_lists, options, site.setup, settings.basin_folder / "slurm")


def require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({existing}: {error.strerror}); choose another out=") from error


def _check(stages: list[str], settings: Settings, arguments: list[str], ranks: int) -> None:
    """Find here what would fail after hours in the queue."""
    require_writable(settings.run_folder)
    if stages[0] == "evaluate":
        settings, forecasters, prepared = evaluation.checked(settings, arguments, CPU)
        require_unedited(settings.basin, prepared)
        for forecaster in forecasters:
            _let_ranks_import(forecaster.run.model_name)
        return
    if stages[0] == "preprocess":
        require_raw_files(settings.basin, arguments)
    if "train" not in stages:
        return
    earlier = RunFolder(settings.run_folder).latest_checkpoint()
    _let_ranks_import(settings.model.name)
    if stages[0] == "preprocess":
        if settings.model.physics and not settings.basin.runoff.enabled:
            raise InputError("basin.runoff.enabled=false: the model reads its channels; add model.physics=false")
        batch = settle_run(settings, 1, ranks, earlier).train.batch  # more gauges can only make it smaller
        at_most = "at most " if settings.train.epoch_steps == "auto" and not settings.train.batch else ""
        cli.say(
            f"{settings.run_folder}: {ranks} ranks, batch {at_most}{batch}; preprocessing settles the steps per epoch"
        )
        return
    plan = plan_run(settings, prepared_for(settings), Group(0, ranks, CPU), earlier)
    require_unedited(settings.basin, plan.prepared)
    _let_ranks_import(settings.train.loss)
    if earlier is None:
        source_of(settings, plan.prepared.graph)
    if settings.model.name not in REGISTRY:
        try_model(plan, CPU)
    for remark in plan.prepared.remarks(settings.basin):
        cli.say(remark)
    cli.say(
        f"{settings.run_folder}: {ranks} ranks, batch {plan.sampler.lanes}, "
        f"{plan.sampler.steps_per_epoch} steps per epoch, at most {settings.train.epochs} epochs"
    )


def _let_ranks_import(path: str) -> None:
    """Ranks are new processes, and a user's module may be found only through this one's `sys.path`."""
    if ":" not in path:
        return
    package = path.partition(":")[0].partition(".")[0]
    if package == "__main__":
        raise InputError(f"{path}: other processes cannot import from a notebook or script; move it to a .py file")
    module = sys.modules.get(package)
    if module is None:
        return
    folder = str(Path(next(iter(getattr(module, "__path__", [module.__file__])))).parent)
    known = os.environ.get(OWN_CODE_VARIABLE, "").split(os.pathsep)
    os.environ[OWN_CODE_VARIABLE] = os.pathsep.join(filter(None, dict.fromkeys([*known, folder])))


def _submit(plans: dict[str, list[list[str]]], settings: Settings, per_node: int) -> None:
    after, submitted = None, []
    try:
        for stage, argument_lists in plans.items():
            # Only training is worth many nodes; and MPI needs a site's own set-up, so it is for those who ask.
            nodes = settings.nodes if len(plans) == 1 or stage == "train" else 1
            tasks = 1 if stage == "preprocess" and len(plans) > 1 else per_node
            request = slurm_request(settings, stage, argument_lists, nodes, tasks, after)
            cli.say(
                f"{stage}: asks for {request.node_hours:g} node-hours "
                f"({len(argument_lists)} x {nodes} nodes x {request.options['time']})"
            )
            if settings.dry_run:
                calls = "".join(f"# runs: python -m {request.module} {shlex.join(run)!s}\n" for run in argument_lists)
                cli.say(slurm.script(request) + calls)
                continue
            jobs = slurm.submit(request)
            submitted.append(jobs[0].job_id.partition("_")[0])
            after = f"{'aftercorr' if stage == 'train' and len(jobs) > 1 else 'afterok'}:{submitted[-1]}"
            for job in jobs:
                cli.say(f"{stage}: submitted job {job.job_id}, log {job.log}")
    except Exception:
        slurm.cancel(submitted)  # half a chain is not what was asked for
        raise
