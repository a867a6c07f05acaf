"""Finding trained runs, and checking that they still belong to the basin's files."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.conf.basin import Window
from pipeline.conf.clock import season_steps
from pipeline.conf.runoff import CHANNELS
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import BEST, Checkpoint, load_checkpoint
from pipeline.data.layout import Layout
from pipeline.data.scaler import Scaler
from pipeline.data.training_data import attributes_fingerprint, data_fingerprint, training_fingerprint
from pipeline.errors import InputError
from pipeline.store.prepared import GRAPH, Prepared
from pipeline.terrain.graph import BasinGraph


@dataclass(frozen=True)
class TrainedRun:
    path: Path
    checkpoint: Checkpoint

    @property
    def window(self) -> Window:
        return Window(**self.checkpoint.config["basin"]["window"])

    @property
    def model_name(self) -> str:
        return self.checkpoint.config["model"]["name"]

    @property
    def channels(self) -> list[str]:
        return list(self.checkpoint.scalers["forcing"])

    @property
    def withheld(self) -> tuple[str, ...]:
        return self.checkpoint.train.withhold

    @property
    def label(self) -> str:
        epochs = f"{len(self.checkpoint.progress['history'])} of at most {self.checkpoint.train.epochs}"
        return f"{self.path.parent.name}/{self.path.name}, after {epochs} epochs"


def load_runs(settings: Settings, graph: BasinGraph) -> list[TrainedRun]:
    """The run, then the others of its ensemble. All must belong to this graph and time step."""
    runs: list[TrainedRun] = []
    root = settings.run_folder.parent
    for name in dict.fromkeys([settings.run_folder.name, *settings.evaluate.ensemble]):
        path = root / name / f"{settings.evaluate.checkpoint}.pt"
        if not path.exists():
            trained = sorted(other.parent.name for other in root.glob(f"*/{BEST}"))
            hint = f"trained runs are {', '.join(trained)}: name one with run=" if trained else "train first"
            raise InputError(f"{path}: no such file; {hint}")
        run = TrainedRun(path, load_checkpoint(path))
        if run.checkpoint.graph_fingerprint != graph.fingerprint:
            raise InputError(f"{path}: was trained on another graph than {settings.basin_folder / GRAPH}")
        trained_on = run.checkpoint.basin
        if trained_on.step_s != settings.basin.step_s:
            raise InputError(f"{path}: was trained on steps of {trained_on.step}, not {settings.basin.step}")
        if runs and run.window != runs[0].window:
            raise InputError(f"{path}: has another window than {runs[0].path}, so they make no ensemble")
        attributes = attributes_fingerprint(graph, Scaler.from_state(run.checkpoint.scalers))
        if not settings.accept_changed_data:
            if attributes != run.checkpoint.attributes_fingerprint:
                raise stale(run, "the basin's attributes have changed")
            if CHANNELS[0] in run.channels and trained_on.runoff != settings.basin.runoff:
                raise stale(run, "basin.runoff has changed")
        runs.append(run)
    return runs


def require_channels(run: TrainedRun, prepared: Prepared) -> None:
    if absent := [name for name in run.channels if name not in prepared.index.shards]:
        raise InputError(f"{run.path}: needs {', '.join(absent)}, which the basin no longer has")


def require_same_data(run: TrainedRun, layout: Layout, prepared: Prepared) -> None:
    """Weights that learned from other values, as in other units, would give wrong forecasts and no sign of it."""
    checkpoint, basin = run.checkpoint, run.checkpoint.basin
    require_channels(run, prepared)
    steps = season_steps(basin, "train")
    if int(steps[0]) not in prepared.steps or int(steps[-1]) not in prepared.steps:
        raise stale(run, "the prepared files no longer span its training period")
    if checkpoint.training_fingerprint:
        is_same = checkpoint.training_fingerprint == training_fingerprint(
            prepared, basin, checkpoint.train, run.channels
        )
    else:  # format version 2 has only the digest of training and validation together
        is_same = checkpoint.data_fingerprint == data_fingerprint(
            prepared, basin, checkpoint.train, run.channels, layout
        )
    if not is_same:
        raise stale(run, "the values of its training period have changed, or their units")


def stale(run: TrainedRun, cause: str) -> InputError:
    return InputError(
        f"{run.path}: since it was trained, {cause}. Train a new run with run=NAME, or undo the change and preprocess "
        "again. If the change is only a small revision, add accept_changed_data=true."
    )
