"""A forecast at every issue time of a period, with the observed forcing standing in for its forecast."""

from dataclasses import dataclass

import numpy as np
import torch

from hpc.group import Group
from hpc.ranks import share
from pipeline.conf.basin import PERIOD_NAMES, Basin, Periods, Window, step_seconds
from pipeline.conf.settings import Model, Settings
from pipeline.errors import InputError
from pipeline.store.prepared import Prepared, open_prepared
from pipeline.training.building import build_model, fitting_batch, network_of, trait
from pipeline.training.checkpoint import Checkpoint, load_checkpoint
from pipeline.training.discharge import carried_forward, visible_discharge
from pipeline.training.engine import forward
from pipeline.training.monitor import progress_bar
from pipeline.training.scaler import Scale, Scaler
from pipeline.training.windows import Windows

MOST_WINDOWS_PER_PASS, MOST_LUMPED_WINDOWS_PER_PASS = 32, 256


@dataclass(frozen=True)
class Hindcast:
    """Discharge in m3/s."""

    issue_steps: np.ndarray
    step_s: int
    gauge_ids: np.ndarray
    forecast: np.ndarray  # (issue times, gauges, leads)
    persistence: np.ndarray  # (issue times, gauges): the latest observation
    observed: np.ndarray  # (valid steps, gauges), NaN where missing
    left_out: int
    simulated: bool
    weights: str  # which checkpoint made it

    @property
    def valid_steps(self) -> np.ndarray:
        """From the first target time to the last, without a break."""
        return np.arange(self.issue_steps[0] + 1, self.issue_steps[-1] + self.forecast.shape[2] + 1)


def load_run(settings: Settings) -> tuple[Checkpoint, Prepared, Basin]:
    """The checkpoint, the files that it must belong to, and the basin with the run's own window."""
    path = settings.run_folder / f"{settings.evaluate.checkpoint}.pt"
    if not path.exists():
        runs = sorted(other.parent.name for other in settings.run_folder.parent.glob("*/best.pt"))
        raise InputError(f"{path}: no such file; " + (f"trained runs are {', '.join(runs)}" if runs else "train first"))
    checkpoint, prepared = load_checkpoint(path), open_prepared(settings.basin_folder)
    if checkpoint.graph_fingerprint != prepared.graph.fingerprint:
        raise InputError(f"{path}: was trained on another graph than {settings.basin_folder / 'graph.h5'}")
    prepared.require_matching(settings.basin)
    trained = checkpoint.config["basin"]
    if step_seconds(trained["step"]) != prepared.index.step_s:
        raise InputError(f"{path}: was trained on steps of {trained['step']}, not {settings.basin.step}")
    if absent := set(checkpoint.scalers["forcing"]) - set(prepared.index.shards):
        raise InputError(f"{path}: needs {', '.join(sorted(absent))}, which the basin no longer has")
    if settings.evaluate.rain_noise_mm and checkpoint.config["model"]["future_rain"] == "none":
        raise InputError(f"evaluate.rain_noise_mm: {path} reads no forecast rain")
    period = settings.evaluate.period
    first, last = getattr(settings.basin.periods, period)
    for name in PERIOD_NAMES[: PERIOD_NAMES.index(period)]:
        seen_first, seen_last = getattr(Periods(**trained["periods"]), name)
        if first <= seen_last and seen_first <= last:
            raise InputError(f"{path}: its {name} period, {seen_first} to {seen_last}, overlaps basin.periods.{period}")
    return checkpoint, prepared, settings.basin.model_copy(update={"window": Window(**trained["window"])})


def _with_noise(rain: torch.Tensor, scale: Scale, noise_mm: float, issue_steps: np.ndarray, seed: int) -> torch.Tensor:
    """HydroGAT, section 4.4.4. Seeded by issue time, so that every model and rank count meets the same noise."""
    noise = [np.random.default_rng([seed, step % 2**32]).normal(0, noise_mm, rain.shape[1:]) for step in issue_steps]
    return torch.as_tensor(scale.apply((scale.invert(rain.cpu().numpy()) + noise).clip(0)), device=rain.device)


@torch.no_grad()
def hindcast(settings: Settings, run: tuple[Checkpoint, Prepared, Basin], group: Group) -> Hindcast | None:
    """Each rank forecasts one chunk of the period. Rank 0 gets the whole."""
    checkpoint, prepared, basin = run
    scaler, model_settings = Scaler.from_state(checkpoint.scalers), Model(**checkpoint.config["model"])
    graph, index, window = prepared.graph, prepared.index, basin.window
    network = network_of(graph, checkpoint.views)
    model = build_model(model_settings, network, len(scaler.forcing), window)
    model.load_state_dict(checkpoint.model)
    model.to(group.device).eval()

    steps, left_out = prepared.issue_steps(basin, settings.evaluate.period, list(scaler.forcing))
    discharge = visible_discharge(index, basin, settings.evaluate.period)
    most = MOST_LUMPED_WINDOWS_PER_PASS if trait(model_settings, "lumped") else MOST_WINDOWS_PER_PASS
    size = settings.train.micro_batch or min(most, 2 * fitting_batch(model_settings, network, window, group.device))
    # Passes are cut alike for any number of ranks, so that rounding is alike too.
    passes = share(-(-len(steps) // size), group.rank, group.size)
    own = steps[passes.start * size : passes.stop * size]
    windows = Windows(prepared, scaler, discharge, own, window, model_settings, group.device)
    forecast = np.empty((len(own), len(graph.gauges.id), window.future), np.float32)
    with progress_bar(len(passes), "pass", shown=group.rank == 0) as bar:
        for first in range(0, len(own), size):
            issued = own[first : first + size]
            inputs = windows.cut(issued).inputs
            if noise_mm := settings.evaluate.rain_noise_mm:
                noisy = _with_noise(inputs.future_rain, scaler.forcing["rain"], noise_mm, issued, settings.seed)
                inputs = inputs._replace(future_rain=noisy)
            forecast[first : first + size] = scaler.discharge.invert(forward(model, inputs).cpu().numpy().mT).mT.clip(0)
            bar.update()

    chunks = group.to_first(forecast)
    if not chunks:
        return None
    forecast, rows = np.concatenate(chunks), steps - index.steps.start
    if not np.isfinite(forecast).all():
        raise InputError(f"{settings.run_folder}: its model gives non-finite forecasts")
    persistence = carried_forward(discharge, scaler.mean_discharge)[rows]
    observed = discharge[rows[0] + 1 : rows[-1] + window.future + 1]
    simulated = index.simulated or checkpoint.simulated
    epochs = f"{len(checkpoint.progress['history'])} of at most {checkpoint.config['train']['epochs']} epochs"
    weights = f"{settings.evaluate.checkpoint}.pt, after {epochs}"
    if settings.evaluate.rain_noise_mm:
        weights += f", given forecast rain with noise of {settings.evaluate.rain_noise_mm:g} mm"
    return Hindcast(steps, index.step_s, graph.gauges.id, forecast, persistence, observed, left_out, simulated, weights)
