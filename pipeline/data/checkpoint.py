"""Checkpoints: tensors and plain values only, so they load with `weights_only=True`."""

import io
import pickle
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from models.finding import model_class, settings_class
from models.settings import ModelSettings
from models.short_form import ShortForm
from pipeline.conf.basin import Basin
from pipeline.conf.learning import Train
from pipeline.conf.periods import PERIOD_NAMES, PeriodName, Periods, in_words, overlap
from pipeline.data.scaler import Scale
from pipeline.errors import InputError, about_model, reading
from pipeline.files import atomic
from pipeline.store.layout import require_known_format

FORMAT_VERSION = 3
BEST, LAST, PREVIOUS = "best.pt", "last.pt", "previous.pt"
# The settings that change no result, and so may differ when a run resumes.
FREE_ON_RESUME = ("train.micro_batch", "train.checkpoint_minutes")


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    period_arguments: list[str]  # the arguments that set the run's periods and season; they hold for its evaluation
    graph_fingerprint: str
    data_fingerprint: str
    training_fingerprint: str  # empty in format version 2
    attributes_fingerprint: str
    simulated: bool
    scalers: dict[str, Any]
    fitted: dict[str, Tensor]  # what the model's `fit` returned
    model: dict[str, Tensor]
    optimiser: dict[str, Any]
    # The learning rate, the sampler's order and dropout's random state all follow from the seed and this.
    progress: dict[str, Any]
    micro_batch: dict[str, int]  # the size that the trial pass found, by the kind of device
    band_stretch: Tensor | None  # (gauges, future) from the last validation, for a model with quantiles

    @property
    def basin(self) -> Basin:
        return Basin(**self.config["basin"])

    @property
    def train(self) -> Train:
        return Train(**self.config["train"])

    @property
    def model_settings(self) -> ModelSettings:
        """This imports the model's class."""
        name = self.config["model"]["name"]
        with about_model(name):
            schema = settings_class(name)
        try:
            return schema(**self.config["model"])
        except ValidationError as error:
            keys = ", ".join(sorted({".".join(["model", *map(str, fault["loc"])]) for fault in error.errors()}))
            raise InputError(
                f"model={name}: has changed since the run was trained, and no longer fits {keys}"
            ) from None

    def load_weights(self, model: nn.Module) -> None:
        try:
            model.load_state_dict(self.model)
        except RuntimeError as error:
            cause = " ".join(str(error).split()[6:])[:300]
            raise InputError(
                f"model={self.config['model']['name']}: has changed since the run was trained, so the stored weights "
                f"no longer fit ({cause})"
            ) from None


def require_unseen(checkpoint: Checkpoint, periods: Periods, period: PeriodName, where: str) -> None:
    """`period` may overlap none of those that came before it in the checkpoint's run."""
    for seen in PERIOD_NAMES[: PERIOD_NAMES.index(period)]:
        dates = getattr(checkpoint.basin.periods, seen)
        if overlap(dates, getattr(periods, period)):
            raise InputError(f"{where}: its {seen} period, {in_words(dates)}, overlaps basin.periods.{period}")


def save_checkpoint(path: Path, checkpoint: Checkpoint, keep_old_as: Path | None = None) -> None:
    # torch.save would report a full disk as a RuntimeError that names no file.
    contents = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION} | vars(checkpoint), contents)
    with atomic(path) as partial:
        partial.write_bytes(contents.getbuffer())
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
        version = stored.pop("format_version")
        require_known_format(path, version, FORMAT_VERSION)
        if version == 2:
            _upgrade_version_2(stored)
        return Checkpoint(**stored)


def _upgrade_version_2(stored: dict[str, Any]) -> None:
    """Version 2 had one set of model keys for all models, and gave a missing input the value that scales to 0."""
    config = stored["config"]
    name = config["model"]["name"]
    with about_model(name):
        kind = model_class(name)
    config["model"] = {key: value for key, value in config["model"].items() if key in kind.Config.model_fields}
    config["train"] = {key: value for key, value in config["train"].items() if key in Train.model_fields}
    config["basin"] = _without_unset(config["basin"])
    if issubclass(kind, ShortForm):
        stored["model"] = {f"module.{key}": value for key, value in stored["model"].items()}
    scalers = stored["scalers"]
    scalers["attributes"] = {}
    scalers["has_record"] = torch.ones(len(scalers["mean_discharge"]), dtype=torch.bool)  # no model of then reads it
    scalers["mean_forcing"] = {
        channel: torch.tensor(Scale.from_state(scale).invert(np.zeros(1)))
        for channel, scale in scalers["forcing"].items()
    }
    del stored["imputation"]
    stored.update(fitted=stored.pop("views"), period_arguments=[], micro_batch={})
    stored.update(training_fingerprint="", attributes_fingerprint="")


def _without_unset(section: dict[str, Any]) -> dict[str, Any]:
    """Version 2 wrote null for a key that preprocessing had reset, and for the file of a series that it had dropped."""
    kept = {}
    for key, value in section.items():
        if isinstance(value, dict):
            if value.get("file", "") is not None:
                kept[key] = _without_unset(value)
        elif value is not None:
            kept[key] = value
    return kept
