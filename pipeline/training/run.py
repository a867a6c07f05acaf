"""A run's folder: whose it is, and where to resume."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from pipeline.conf.load import flattened
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.files import write_text
from pipeline.store.hdf5 import NewerFormatError
from pipeline.training.checkpoint import FORMAT_VERSION, Checkpoint, load_checkpoint, save_checkpoint
from pipeline.training.plan import Plan, make_plan, settle_batch
from pipeline.training.transfer import source_of

BEST, LAST, PREVIOUS = "best.pt", "last.pt", "previous.pt"
_DEFINING = ("seed", "model.", "train.", "basin.step", "basin.periods.", "basin.months", "basin.window.")
FREE_ON_RESUME = ("train.micro_batch", "train.checkpoint_minutes")


def config_of(settings: Settings) -> dict[str, Any]:
    config = settings.model_dump(mode="json", include={"basin", "seed", "recipe", "model", "train"})
    config["model"]["forcing"] = settings.forcing_names
    return config


def recorded_config(plan: Plan) -> dict[str, Any]:
    """The run's settings, with the basin's as they were when it was prepared."""
    config = config_of(plan.settings)
    for key, value in plan.prepared.overrides(plan.settings.basin).items():
        *sections, leaf = key.split(".")
        functools.reduce(lambda tree, name: tree.setdefault(name, {}), sections, config)[leaf] = value
    return config


def write_config(plan: Plan) -> None:
    config = {"format_version": FORMAT_VERSION} | recorded_config(plan)
    write_text(plan.settings.run_folder / "config.yaml", yaml.safe_dump(config, sort_keys=False))


def latest_checkpoint(folder: Path, say: Callable[[str], None]) -> tuple[Checkpoint | None, bool]:
    """The newest checkpoint that is whole, and whether that is `last.pt`."""
    damaged = []
    for path in (folder / name for name in (LAST, PREVIOUS, BEST) if (folder / name).exists()):
        try:
            checkpoint = load_checkpoint(path)
        except NewerFormatError:
            raise
        except InputError as error:
            damaged.append(error)
            continue
        if damaged:
            say(f"{folder / LAST} is damaged; falling back to {path.name}")
        return checkpoint, path.name == LAST
    if damaged:
        raise InputError(f"{damaged[0]}. No earlier checkpoint is whole; choose another run= or delete the folder")
    return None, False


def settle_run(settings: Settings, ranks: int, earlier: Checkpoint | None) -> Settings:
    """The settings with their batch settled. They must be those of `earlier`, if the run has begun."""
    settings = settle_batch(settings, ranks, earlier.config["train"]["batch"] if earlier else None)
    was, now = flattened(earlier.config if earlier else {}), flattened(config_of(settings))
    defining = [key for key in was if key in now and key.startswith(_DEFINING) and key not in FREE_ON_RESUME]
    if differences := [f"{key} was {was[key]}, is {now[key]}" for key in defining if was[key] != now[key]]:
        raise _another_run(settings, "; ".join(differences))
    return settings


def plan_run(settings: Settings, ranks: int, earlier: Checkpoint | None) -> Plan:
    """The plan for a new run, or for going on with `earlier` on the same graph and data."""
    plan = make_plan(settle_run(settings, ranks, earlier))
    if not earlier:
        source_of(plan)
    if earlier and earlier.graph_fingerprint != plan.prepared.graph.fingerprint:
        raise _another_run(settings, "it was trained on another graph")
    if earlier and earlier.data_fingerprint != plan.data_fingerprint:
        raise _another_run(settings, "its training or validation data has changed")
    return plan


def _another_run(settings: Settings, difference: str) -> InputError:
    return InputError(
        f"{settings.run_folder}: holds a different run ({difference}); choose another name with run=NAME, or delete it"
    )


def mend_best(folder: Path, best_epoch: int) -> None:
    """Put a whole copy of the best epoch back, if `best.pt` is lost."""
    for name in (BEST, LAST, PREVIOUS):
        try:
            checkpoint = load_checkpoint(folder / name)
        except NewerFormatError:
            raise
        except InputError:
            continue
        if name == BEST:
            return None
        if (len(checkpoint.progress["history"]), checkpoint.progress["step"]) == (best_epoch, 0):
            return save_checkpoint(folder / BEST, checkpoint)
    raise InputError(
        f"{folder / BEST}: is missing or damaged, and no other checkpoint holds epoch {best_epoch}; "
        f"copy {LAST} over it to go on with the latest weights"
    )
