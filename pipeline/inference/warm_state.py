"""The runoff model's state, which carries the long memory from one live forecast to the next."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.conf.clock import label
from pipeline.errors import InputError
from pipeline.forcing.runoff.model import State
from pipeline.store import hdf5
from pipeline.store.prepared import INDEX, SHARDS, open_prepared
from pipeline.store.runoff import Replay

FILE = "state.h5"


@dataclass(frozen=True)
class WarmState:
    step: int  # the last that it has been through
    made_for: str  # a digest of the graph, the step, the weather's names and the runoff model's settings
    state: State


def write_state(path: Path, warm: WarmState) -> None:
    with hdf5.create(path) as file:
        file.attrs.update(step=warm.step, made_for=warm.made_for)
        for name, values in vars(warm.state).items():
            hdf5.put(file, f"state/{name}", values)


def read_warm_state(path: Path) -> WarmState:
    with hdf5.read(path, "give another with state=") as file:
        state = State(**{name: dataset[:] for name, dataset in file["state"].items()})
        return WarmState(int(file.attrs["step"]), file.attrs["made_for"], state)


def given_state(path: Path, made_for: str, latest: int, step_s: int) -> WarmState:
    warm = read_warm_state(path / FILE if path.is_dir() else path)
    if warm.made_for != made_for:
        raise InputError(f"{path}: is the state of another graph, or of other forcing or runoff settings")
    if warm.step > latest:
        raise InputError(
            f"{path}: is the state at {label(warm.step * step_s)}, but this forecast needs one from "
            f"{label(latest * step_s)} or before"
        )
    return warm


def newest_state(forecasts: Path, basin_folder: Path, made_for: str, latest: int) -> WarmState:
    """The latest state up to step `latest`, of an earlier forecast or from the shards."""
    found = []
    for path in sorted(forecasts.glob(f"*/{FILE}"), reverse=True):
        if (warm := read_warm_state(path)).made_for == made_for and warm.step <= latest:
            found.append(warm)
            break
    if (basin_folder / SHARDS / INDEX).exists() and "storage" in (prepared := open_prepared(basin_folder)).index.shards:
        steps = np.array(prepared.steps)[prepared.index.summaries["rain"]["complete"]]
        replay = Replay(prepared)
        if replay.model.made_for(prepared.graph.fingerprint, prepared.index.shards) == made_for and steps[0] <= latest:
            found.append(WarmState(step := int(steps[steps <= latest][-1]), made_for, replay.after(step).state))
    if not found:
        raise InputError(
            f"{forecasts}: has no warm state that is old enough, and no shards give one; name one with state="
        )
    return max(reversed(found), key=lambda warm: warm.step)
