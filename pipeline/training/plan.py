"""Everything about a run that is settled before its first step, alike on every rank and at submission."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hpc.group import Group
from models.finding import blamed_on, model_class
from models.interface import Error, TrainingData
from models.settings import ModelError
from pipeline.conf.clock import period_ranges, season_steps
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import Checkpoint
from pipeline.data.discharge import imputed, visible_discharge
from pipeline.data.network import network_of
from pipeline.data.ready_model import ReadyModel, build_ready
from pipeline.data.sampler import LaneSampler
from pipeline.data.scaler import Scaler, fit_discharge_scale, fit_scaler
from pipeline.data.training_data import (
    IssueTimes,
    attributes_fingerprint,
    data_fingerprint,
    issue_times,
    training_fingerprint,
)
from pipeline.errors import InputError, about_model
from pipeline.store.prepared import Prepared
from pipeline.training import losses
from pipeline.training.budget import steps_per_epoch


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with train.batch settled
    prepared: Prepared
    ready: ReadyModel
    error: Error
    sampler: LaneSampler
    times: IssueTimes
    train_discharge: np.ndarray  # (steps, gauges) what training may see, NaN elsewhere
    val_discharge: np.ndarray
    data_fingerprint: str
    training_fingerprint: str
    attributes_fingerprint: str

    def target_counts(self, samples: np.ndarray) -> np.ndarray:
        """How many targets each training sample has."""
        layout, train_steps = self.ready.layout, self.times.train
        observed_so_far = np.cumsum((~np.isnan(self.train_discharge)).sum(1))
        issued = samples[..., None] + layout.issue_offsets(thinned=True)
        rows = issued.clip(train_steps[0], train_steps[-1]) - self.prepared.steps.start
        in_horizon = observed_so_far[rows + layout.future] - observed_so_far[rows]
        return (in_horizon * np.isin(issued, train_steps)).sum(-1)


def make_plan(settings: Settings, prepared: Prepared, group: Group, earlier: Checkpoint | None = None) -> Plan:
    """A new run is fitted on rank 0. One that goes on from `earlier` keeps what was fitted then."""
    basin, train, gauges = settings.basin, settings.train, prepared.graph.gauges
    channels = settings.channel_names
    prepared.issue_steps(basin, "train", channels)  # it names a channel or a period that cannot be used
    train_discharge = visible_discharge(prepared, basin, "train", train.withhold)
    val_discharge = visible_discharge(prepared, basin, "val", train.withhold)
    in_training = train_discharge[season_steps(basin, "train") - prepared.steps.start]
    if np.isnan(in_training).all():
        raise InputError("basin.periods.train: has no observed discharge to forecast")

    if earlier:
        scaler, fitted = Scaler.from_state(earlier.scalers), earlier.fitted
    else:
        scaler, fitted = group.from_first(lambda: _fit(settings, prepared, in_training))
    torch.manual_seed(settings.seed)
    ready = build_ready(settings.model, basin, prepared.graph, scaler, fitted, group.device)

    times = issue_times(prepared, basin, train, channels, ready.layout)
    val_targets = np.unique(times.val[:, None] + np.arange(1, basin.window.future + 1))
    if np.isnan(val_discharge[val_targets - prepared.steps.start]).all():
        raise InputError("basin.periods.val: has no observed discharge to forecast")
    if train.impute:
        for steps in period_ranges(basin, "train"):
            rows = slice(max(0, steps.start - prepared.steps.start), max(0, steps.stop - prepared.steps.start))
            train_discharge[rows] = imputed(train_discharge[rows], gauges.downstream, gauges.node)
    assert train.batch is not None
    most = steps_per_epoch(train, in_training)
    return Plan(
        settings=settings,
        prepared=prepared,
        ready=ready,
        error=_error(settings, ready, in_training, group.device),
        sampler=LaneSampler(times.train[:: train.stride], train.batch, train.order == "random", settings.seed, most),
        times=times,
        train_discharge=train_discharge,
        val_discharge=val_discharge,
        data_fingerprint=data_fingerprint(prepared, basin, train, channels, ready.layout),
        training_fingerprint=training_fingerprint(prepared, basin, train, channels),
        attributes_fingerprint=attributes_fingerprint(prepared.graph, scaler),
    )


def _fit(settings: Settings, prepared: Prepared, in_training: np.ndarray) -> tuple[Scaler, dict[str, Tensor]]:
    scaler = fit_scaler(settings, prepared, in_training)
    steps = season_steps(settings.basin, "train")
    assert prepared.index.rain_stations is not None
    data = TrainingData(
        network=network_of(prepared.graph, scaler),
        discharge=in_training,
        read_forcing=lambda name: prepared.read_forcing(name, steps),
        step_s=settings.basin.step_s,
        dam_node=prepared.graph.dams.node,
        rain_stations=prepared.index.rain_stations,
    )
    torch.manual_seed(settings.seed)
    with about_model(settings.model.name):
        with blamed_on("fit(config, data), a class method,"):
            fitted = model_class(settings.model.name).fit(settings.model, data)
        if not isinstance(fitted, dict) or not all(isinstance(value, Tensor) for value in fitted.values()):
            raise ModelError("fit must return a dict of tensors, which the checkpoint can hold")
    return scaler, fitted


def _error(settings: Settings, ready: ReadyModel, in_training: np.ndarray, device: torch.device) -> Error:
    name = settings.train.loss
    if name == "nse":
        by_spread, _ = fit_discharge_scale(in_training, ready.graph.gauges.area_km2, "standard")
        return losses.nse_error(ready.scaler.discharge, by_spread.span, device)
    return losses.ON_SCALED_FLOW.get(name) or losses.own_error(name)
