"""The training loop: epochs, early stopping, checkpoints and resuming."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import pandas as pd
import torch

from hpc.group import Group
from hpc.lock import FolderLock
from hpc.signals import StopRequest
from pipeline.conf.learning import Train
from pipeline.conf.settings import Settings
from pipeline.files import remove_partials, write_csv
from pipeline.training.checkpoint import Checkpoint, save_checkpoint
from pipeline.training.learner import Learner
from pipeline.training.monitor import Monitor
from pipeline.training.run import (
    BEST,
    LAST,
    PREVIOUS,
    latest_checkpoint,
    mend_best,
    plan_run,
    recorded_config,
    write_config,
)
from pipeline.training.transfer import source_of, take_weights

HISTORY_COLUMNS = ["epoch", "train_loss", "val_loss", "seconds", "windows_per_s"]


@dataclass
class Progress:
    history: list[dict[str, float]] = field(default_factory=list)  # one row per finished epoch
    step: int = 0  # the rest is of the epoch under way
    error: float = 0.0
    seconds: float = 0.0

    @property
    def best_epoch(self) -> int:
        return int(min(self.history, key=lambda row: row["val_loss"])["epoch"]) if self.history else 0

    def is_finished(self, train: Train) -> bool:
        return len(self.history) >= train.epochs or len(self.history) - self.best_epoch >= (train.patience or math.inf)


def train(settings: Settings, group: Group, stop: StopRequest, say: Callable[[str], None]) -> bool:
    """Train or resume the run. Returns whether it is finished, and not stopped by a signal."""
    folder, lock = settings.run_folder, FolderLock(settings.run_folder)
    with contextlib.ExitStack() as stack:

        def claim() -> tuple[Checkpoint | None, bool]:
            if not folder.exists():
                plan_run(settings, group.size, None)  # bad input should leave no empty folder behind
            stack.enter_context(lock)
            return latest_checkpoint(folder, say)

        earlier, is_last = group.from_first(claim)
        plan = plan_run(settings, group.size, earlier)
        learner = Learner(plan, group, earlier.views if earlier else None)
        trainer = _Trainer(learner, earlier, lock, stop)
        progress = trainer.progress
        say(trainer.summary())
        if not earlier and (source := source_of(plan)):
            say(take_weights(learner.engine.model, source))
        if group.rank == 0:
            for remark in plan.prepared.remarks(settings.basin):
                say(remark)
            trainer.mend_folder(is_last)
            if not progress.is_finished(settings.train):
                stack.callback(trainer.open_monitor().close)
        while not progress.is_finished(settings.train):
            if not trainer.run_epoch():
                say(f"stopped by a signal; saved at step {trainer.done_steps}")
                return False
        early = " early" if len(progress.history) < settings.train.epochs else ""
        say(f"finished{early} after {len(progress.history)} epochs; epoch {progress.best_epoch} is {folder / BEST}")
        return True


class _Trainer:
    def __init__(self, learner: Learner, earlier: Checkpoint | None, lock: FolderLock, stop: StopRequest) -> None:
        self._learner, self._plan, self._lock, self._stop = learner, learner.plan, lock, stop
        self._folder, self._is_first = self._plan.settings.run_folder, learner.group.rank == 0
        self._monitor: Monitor | None = None
        self._saved_at = time.monotonic()
        self.progress = Progress(**earlier.progress) if earlier else Progress()
        self._band_stretch = earlier.band_stretch if earlier else None
        if earlier:
            learner.engine.model.load_state_dict(earlier.model)
            optimiser = learner.engine.optimiser
            # The stored options may be those of another kind of device.
            optimiser.load_state_dict(optimiser.state_dict() | {"state": earlier.optimiser["state"]})

    @property
    def done_steps(self) -> int:
        return len(self.progress.history) * self._plan.sampler.steps_per_epoch + self.progress.step

    def summary(self) -> str:
        plan, group = self._plan, self._learner.group
        return (
            f"{plan.settings.model.name} on {plan.settings.basin.name}"
            f"{' (simulated data)' * plan.prepared.index.simulated}: {group.size} x {group.device.type}, "
            f"batch {plan.sampler.lanes}, {plan.sampler.steps_per_epoch} steps per epoch, "
            f"{len(plan.sampler.issue_steps)} windows ({plan.left_out} left out for want of forcing)"
        ) + (f"\nresuming from step {self.done_steps}" if self.done_steps else "")

    def mend_folder(self, last_is_whole: bool) -> None:
        """Make the other files agree with the checkpoint that the run goes on from."""
        remove_partials(self._folder)
        if not self.done_steps or not (self._folder / "config.yaml").exists():
            write_config(self._plan)
        if self.done_steps and not last_is_whole:
            save_checkpoint(self._folder / LAST, self._checkpoint())
        if self.progress.history:
            mend_best(self._folder, self.progress.best_epoch)
        self._write_history()

    def open_monitor(self) -> Monitor:
        settings = self._plan.settings
        self._monitor = Monitor(
            self._folder, self.done_steps, self._plan.sampler.steps_per_epoch, settings.train.epochs
        )
        return self._monitor

    def run_epoch(self) -> bool:
        """Finish the epoch under way. Returns false if a signal stopped it."""
        learner, progress = self._learner, self.progress
        order = learner.order(len(progress.history))
        while progress.step < len(order.targets):
            started, targets = time.monotonic(), int(order.targets[progress.step])
            due = started - self._saved_at >= 60 * self._plan.settings.train.checkpoint_minutes and self._is_first
            batch = learner.batch(order, progress.step)
            error, (stop, save) = learner.step(batch, targets, self.done_steps, [self._stop.received, due])
            if self._monitor:
                self._monitor.step(error / max(targets, 1), learner.learning_rate(self.done_steps))
            progress.step += 1
            progress.error += error
            progress.seconds += time.monotonic() - started
            if stop or save:
                self._save()
            if stop:
                return False

        started = time.monotonic()
        validation = learner.validate(self._stop)
        if validation is None:
            self._save()
            return False
        val_loss, self._band_stretch = validation.loss, validation.band_stretch
        train_loss = progress.error / max(int(order.targets.sum()), 1)
        seconds, rate = progress.seconds + time.monotonic() - started, order.windows / progress.seconds
        row = dict(zip(HISTORY_COLUMNS, [len(progress.history) + 1, train_loss, val_loss, seconds, rate], strict=True))
        progress.history.append(row)
        progress.step, progress.error, progress.seconds = 0, 0.0, 0.0
        is_best = progress.best_epoch == len(progress.history)
        self._save(is_best)
        if self._monitor:
            self._write_history()
            self._monitor.epoch(row, is_best)
        return True

    def _save(self, is_best: bool = False) -> None:
        if self._is_first:
            self._lock.confirm()
            checkpoint = self._checkpoint()
            if is_best:  # first, so that last.pt never names a best epoch that is not on disk
                save_checkpoint(self._folder / BEST, checkpoint)
            save_checkpoint(self._folder / LAST, checkpoint, keep_old_as=self._folder / PREVIOUS)
            self._saved_at = time.monotonic()

    def _checkpoint(self) -> Checkpoint:
        plan, engine = self._plan, self._learner.engine
        moments = engine.optimiser.state_dict()["state"]
        return Checkpoint(
            config=recorded_config(plan),
            graph_fingerprint=plan.prepared.graph.fingerprint,
            data_fingerprint=plan.data_fingerprint,
            simulated=plan.prepared.index.simulated,
            scalers=plan.scaler.state(),
            imputation=None if plan.imputation is None else torch.tensor(plan.imputation),
            views=self._learner.views,
            model={name: value.cpu() for name, value in engine.model.state_dict().items()},
            optimiser={"state": {index: {k: v.cpu() for k, v in state.items()} for index, state in moments.items()}},
            progress=asdict(self.progress),
            band_stretch=self._band_stretch,
        )

    def _write_history(self) -> None:
        history = pd.DataFrame(self.progress.history, columns=HISTORY_COLUMNS)
        write_csv(self._folder / "history.csv", history)
