"""A run's folder: whose it is, and where to resume."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from pipeline.conf.load import flattened
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.files import write_text
from pipeline.store.hdf5 import NewerFormatError
from pipeline.training.checkpoint import FORMAT_VERSION, Checkpoint, load_checkpoint
from pipeline.training.plan import Plan, make_plan, settle_batch

BEST, LAST, PREVIOUS = "best.pt", "last.pt", "previous.pt"
_DEFINING = ("seed", "model.", "train.", "basin.step", "basin.periods.", "basin.months", "basin.window.")
_FREE_ON_RESUME = ("train.micro_batch", "train.checkpoint_minutes")


def config_of(settings: Settings) -> dict[str, Any]:
    config = settings.model_dump(mode="json", include={"basin", "seed", "recipe", "model", "train"})
    config["model"]["forcing"] = settings.forcing_names
    return config


def write_config(settings: Settings) -> None:
    config = {"format_version": FORMAT_VERSION} | config_of(settings)
    write_text(settings.run_folder / "config.yaml", yaml.safe_dump(config, sort_keys=False))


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


def plan_run(settings: Settings, ranks: int, earlier: Checkpoint | None) -> Plan:
    """The plan for a new run, or for going on with `earlier`, which must be the same run."""
    plan = make_plan(settle_batch(settings, ranks, earlier.config["train"]["batch"] if earlier else None))
    if earlier is None:
        return plan
    was, now = flattened(earlier.config), flattened(config_of(plan.settings))
    differences = [
        f"{key} was {was[key]}, is {now[key]}"
        for key in was
        if key in now and key.startswith(_DEFINING) and key not in _FREE_ON_RESUME and was[key] != now[key]
    ]
    if earlier.graph_fingerprint != plan.prepared.graph.fingerprint:
        differences.append("it was trained on another graph")
    elif not differences and earlier.data_fingerprint != plan.data_fingerprint:
        differences.append("its training or validation data has changed")
    if differences:
        raise InputError(
            f"{settings.run_folder}: holds a different run ({'; '.join(differences)}); "
            "choose another name with run=NAME, or delete that folder"
        )
    return plan
