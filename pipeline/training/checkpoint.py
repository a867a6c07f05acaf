"""Checkpoints: tensors and plain values only, so they load with `weights_only=True`."""

import pickle
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.conf.basin import PERIOD_NAMES, PeriodName, Periods
from pipeline.conf.learning import Model, Train
from pipeline.errors import InputError, reading
from pipeline.files import atomic
from pipeline.store.hdf5 import require_known_format

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    graph_fingerprint: str
    data_fingerprint: str
    simulated: bool
    scalers: dict[str, Any]
    imputation: torch.Tensor | None
    views: dict[str, torch.Tensor]  # the graphs of the gauges, for a model that has them
    model: dict[str, torch.Tensor]
    optimiser: dict[str, Any]
    # The learning rate, the sampler's order and dropout's random state all follow from the seed and this.
    progress: dict[str, Any]
    band_stretch: torch.Tensor | None = None  # (gauges, future) from the last validation, for a model with quantiles


def require_unseen(checkpoint: Checkpoint, periods: Periods, period: PeriodName, where: str) -> None:
    """`period` may overlap none of those that came before it in the checkpoint's run."""
    own, (start, end) = Periods(**checkpoint.config["basin"]["periods"]), getattr(periods, period)
    for seen in PERIOD_NAMES[: PERIOD_NAMES.index(period)]:
        first, last = getattr(own, seen)
        if first <= end and start <= last:
            raise InputError(f"{where}: its {seen} period, {first} to {last}, overlaps basin.periods.{period}")


def save_checkpoint(path: Path, checkpoint: Checkpoint, keep_old_as: Path | None = None) -> None:
    with atomic(path) as partial:
        with partial.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION} | vars(checkpoint), file)
        if keep_old_as and path.exists():
            with atomic(keep_old_as) as copy:
                copy.write_bytes(path.read_bytes())


def load_checkpoint(path: Path) -> Checkpoint:
    failures = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, RuntimeError, KeyError, TypeError, ValueError)
    with reading(path, "a Thalweg checkpoint", *failures):
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():  # torch.load does not check
                raise zipfile.BadZipFile(f"wrong checksum in {damaged}")
        stored = torch.load(path, map_location="cpu", weights_only=True)
        require_known_format(path, version := stored.pop("format_version"), FORMAT_VERSION)
        if version == 1:
            _upgrade_version_1(stored)
        return Checkpoint(**stored)


def _upgrade_version_1(stored: dict[str, Any]) -> None:
    stored["views"], stored["progress"]["error"] = {}, stored["progress"].pop("squared_error")
    for name, section in (("model", Model), ("train", Train)):  # the defaults of later keys are what version 1 did
        stored["config"][name] = section(**stored["config"][name]).model_dump(mode="json")
