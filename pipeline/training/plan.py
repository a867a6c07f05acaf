"""Everything about a run that is settled before its first step, alike on every rank and at submission."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import torch

from pipeline.conf.clock import season_steps
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.store.prepared import Prepared, open_prepared
from pipeline.training.building import require_buildable, trait
from pipeline.training.climate import fit_climate
from pipeline.training.discharge import imputed, period_rows, visible_discharge, without_gauges
from pipeline.training.sampler import LaneSampler
from pipeline.training.samples import Layout
from pipeline.training.scaler import Scaler
from pipeline.training.views import gauge_views

PAPER_BATCH_PER_RANK = LEAST_BATCH = 8


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with train.batch settled
    prepared: Prepared
    scaler: Scaler
    sampler: LaneSampler
    layout: Layout
    train_steps: np.ndarray  # issue times
    val_steps: np.ndarray
    val_samples: np.ndarray
    train_discharge: np.ndarray
    val_discharge: np.ndarray
    imputation: np.ndarray | None
    left_out: int
    data_fingerprint: str

    def target_counts(self, samples: np.ndarray) -> np.ndarray:
        """How many targets each training sample has."""
        so_far, first = np.cumsum((~np.isnan(self.train_discharge)).sum(1)), self.prepared.steps.start
        issued = samples[..., None] + self.layout.issue_offsets(training=True)
        rows = issued.clip(self.train_steps[0], self.train_steps[-1]) - first
        return ((so_far[rows + self.layout.future] - so_far[rows]) * np.isin(issued, self.train_steps)).sum(-1)

    def fit_views(self) -> dict[str, torch.Tensor]:
        """The graphs of the gauges, from the training period's observations, if the model takes any."""
        basin, model, index = self.settings.basin, self.settings.model, self.prepared.index
        if not trait(model, "needs_views"):
            return {}
        assert index.rain_stations is not None
        observed = self.val_discharge[season_steps(basin, "train") - index.steps.start]  # which is not imputed
        views = gauge_views(model.views, self.prepared.graph, index.rain_stations, observed, basin.step_s)
        return {name: torch.tensor(view, dtype=torch.float32) for name, view in views.items()}


def settle_batch(settings: Settings, ranks: int, stored: int | None = None) -> Settings:
    """The given batch, else the one that the run began with, else a default that suits the ranks."""
    default = ranks * (PAPER_BATCH_PER_RANK if settings.recipe == "paper" else -(-LEAST_BATCH // ranks))
    batch = settings.train.batch or stored or default
    if batch % ranks:
        raise InputError(
            f"train.batch={batch}: the global batch must be a multiple of the {ranks} ranks, "
            f"such as {-(-batch // ranks) * ranks}"
        )
    return settings.model_copy(update={"train": settings.train.model_copy(update={"batch": batch})})


def make_plan(settings: Settings) -> Plan:
    basin, train, names = settings.basin, settings.train, settings.channel_names
    prepared = open_prepared(settings.basin_folder)
    prepared.require_matching(basin)
    index, gauges = prepared.index, prepared.graph.gauges
    require_buildable(settings.model, len(prepared.graph.downstream))
    if trait(settings.model, "needs_views") and index.rain_stations is None:
        raise InputError(f"{prepared.folder}: lacks the rain's stations; run pipeline.preprocess again")
    train_steps, left_out = prepared.issue_steps(basin, "train", names)
    val_steps, _ = prepared.issue_steps(basin, "val", names)
    layout = Layout.of(settings.model, basin.window)
    val_samples = np.unique(layout.anchored(val_steps))
    if train.val_windows and len(val_samples) > train.val_windows:
        val_samples = val_samples[np.linspace(0, len(val_samples) - 1, train.val_windows).astype(int)]
    val_steps = np.intersect1d(val_steps, val_samples[:, None] + layout.issue_offsets(training=True))
    if not len(val_steps):
        raise InputError(f"basin.periods.val: is too short for a horizon of {basin.window.future} steps")

    train_discharge, val_discharge = (
        without_gauges(visible_discharge(index, basin, period), gauges.id, train.withhold, "train.withhold")
        for period in ("train", "val")
    )
    season = season_steps(basin, "train") - index.steps.start
    val_targets = val_steps[:, None] + np.arange(1, basin.window.future + 1) - index.steps.start
    for period, values in (("train", train_discharge[season]), ("val", val_discharge[np.unique(val_targets)])):
        if np.isnan(values).all():
            raise InputError(f"basin.periods.{period}: has no observed discharge to forecast")
    summaries: dict[str, np.ndarray] = {name: index.summaries[name][season] for name in names}
    scaler = Scaler.fit(summaries, train_discharge[season], gauges.area_km2, train.scaling)
    if trait(settings.model, "streams"):
        ahead = {
            name: index.summaries[name][season] for name in basin.forcing if name != "rain" and name in index.summaries
        }
        climate = {str(name): fit_climate(own, season + index.steps.start, basin.step_s) for name, own in ahead.items()}
        scaler = replace(scaler, climate=climate)
    imputation = None
    if train.impute:
        rows = period_rows(index, basin, "train")
        train_discharge[rows], imputation = imputed(train_discharge[rows], gauges.downstream, gauges.node)

    used = Layout(layout.past, 1, layout.future).covered(np.union1d(train_steps, val_steps)) - index.steps.start
    used = used[used >= 0]
    digest = hashlib.sha256(np.nan_to_num(val_discharge[used], nan=-1).tobytes())
    for name in names:
        digest.update(index.summaries[name]["crc"][used].tobytes())
    assert train.batch is not None
    sampler = LaneSampler(
        train_steps[:: train.stride], train.batch, train.order == "random", settings.seed, train.epoch_steps
    )
    return Plan(
        settings,
        prepared,
        scaler,
        sampler,
        layout,
        train_steps,
        val_steps,
        val_samples,
        train_discharge,
        val_discharge,
        imputation,
        left_out,
        digest.hexdigest()[:16],
    )
