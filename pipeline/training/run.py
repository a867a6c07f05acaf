"""Which run a folder holds, and whether these settings may go on with it."""

from typing import Any

from hpc.group import Group
from pipeline.conf.load import flattened
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import FREE_ON_RESUME, Checkpoint
from pipeline.errors import InputError
from pipeline.store.prepared import Prepared, open_prepared
from pipeline.training.budget import settle_batch
from pipeline.training.plan import Plan, make_plan

# The keys that make a run what it is, by their beginnings.
_DEFINING = ("seed", "model.", "train.", "basin.step", "basin.periods.", "basin.months", "basin.window.")


def config_of(settings: Settings) -> dict[str, Any]:
    """What `config.yaml` and the checkpoints record."""
    config = settings.model_dump(mode="json", include={"basin", "seed", "recipe", "model", "train"})
    config["model"]["forcing"] = settings.forcing_names
    return config


def prepared_for(settings: Settings) -> Prepared:
    prepared = open_prepared(settings.basin_folder)
    prepared.require_matching(settings.basin)
    return prepared


def settle_run(settings: Settings, gauges: int, ranks: int, earlier: Checkpoint | None) -> Settings:
    """The settings with their batch settled. They must be those of `earlier`, if the run has begun."""
    if earlier is None:
        return settle_batch(settings, gauges, ranks)
    settings = settle_batch(settings, gauges, ranks, earlier.train.batch)
    was, now = flattened(earlier.config), flattened(config_of(settings))
    defining = [
        key
        for key in was
        if key in now and (key.startswith(_DEFINING) or key.endswith(".known_ahead")) and key not in FREE_ON_RESUME
    ]
    if settings.train.epochs > earlier.train.epochs:
        defining.remove("train.epochs")
    if differences := [f"{key} was {was[key]}, is {now[key]}" for key in defining if was[key] != now[key]]:
        raise _another_run(settings, "; ".join(differences))
    return settings


def plan_run(settings: Settings, prepared: Prepared, group: Group, earlier: Checkpoint | None) -> Plan:
    """The plan for a new run, or for going on with `earlier` on the same graph and data."""
    settings = settle_run(settings, len(prepared.graph.gauges.id), group.size, earlier)
    if earlier and earlier.graph_fingerprint != prepared.graph.fingerprint:
        raise _another_run(settings, "it was trained on another graph")
    plan = make_plan(settings, prepared, group, earlier)
    if earlier and earlier.data_fingerprint != plan.data_fingerprint:
        raise _another_run(settings, "its training or validation data has changed")
    if earlier and earlier.attributes_fingerprint != plan.attributes_fingerprint:
        raise _another_run(settings, "the basin's attributes have changed")
    return plan


def _another_run(settings: Settings, difference: str) -> InputError:
    return InputError(
        f"{settings.run_folder}: holds a different run ({difference}); choose another name with run=NAME, or delete it"
    )
