"""A forecast at every issue time of a period, with the observed forcing or an archive standing for its forecast.

Each rank writes its stretch of the period to a file as it goes. Rank 0 then joins these into `forecasts.nc`, block by
block, so that no process ever holds the whole.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from hpc.group import Group
from hpc.ranks import share
from models import QUANTILES
from pipeline.conf.basin import Basin
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import require_unseen
from pipeline.data.discharge import period_rows, persistence, visible_discharge, without_gauges
from pipeline.data.layout import holes
from pipeline.errors import InputError, writing
from pipeline.inference.distribution import Forecasts, mixture
from pipeline.inference.forecaster import Forecaster
from pipeline.inference.future_rain import future_rain, members_by_issue_time
from pipeline.inference.netcdf import FORECASTS, Origin, open_forecasts, write_forecasts
from pipeline.inference.places import Places, sites_of, with_no_record
from pipeline.inference.runs import TrainedRun, require_channels, require_same_data
from pipeline.metrics.hindcast import FLOOD_PERCENTILE, FloodThresholds, Hindcast
from pipeline.progress import progress_bar
from pipeline.store.prepared import Prepared

# Forecasts are copied from the ranks' files in blocks of about this size.
BLOCK_BYTES = 2**24


def require_fair(settings: Settings, forecaster: Forecaster, prepared: Prepared) -> None:
    """Refuse a hindcast whose scores would not mean what they claim."""
    evaluate, run = settings.evaluate, forecaster.run
    if settings.rain_forecast and evaluate.rain != "archived":
        raise InputError("rain_forecast.file: is used only with evaluate.rain=archived")
    if (evaluate.rain_noise_mm or evaluate.rain == "archived") and not forecaster.reads_ahead("rain"):
        raise InputError(f"{run.path}: reads no forecast rain, so evaluate.rain and its noise would change nothing")
    if evaluate.rain != "observed" and forecaster.reads_ahead("runoff"):
        raise InputError(
            f"{run.path}: reads the forcing runoff ahead, which would give away the rain that "
            f"evaluate.rain={evaluate.rain} replaces; train without it, by model.forcing"
        )
    require_unseen(run.checkpoint, settings.basin.periods, evaluate.period, str(run.path))
    require_channels(run, prepared)
    if not settings.accept_changed_data:
        require_same_data(run, forecaster.layout, prepared)


@contextlib.contextmanager
def hindcast(
    settings: Settings, forecasters: list[Forecaster], prepared: Prepared, group: Group, folder: Path
) -> Iterator[Hindcast | None]:
    """Write `forecasts.nc` into `folder`, which all ranks share. Rank 0 gets the hindcast, which reads that file."""
    graph, evaluate = prepared.graph, settings.evaluate
    runs = [forecaster.run for forecaster in forecasters]
    basin = settings.basin.model_copy(update={"window": runs[0].window})
    future = basin.window.future
    issue_steps, left_out = _issue_steps(settings, basin, forecasters, prepared)
    issue_steps, rain = future_rain(settings, prepared, issue_steps, future)
    discharge = visible_discharge(prepared, basin, evaluate.period)
    given = without_gauges(discharge, graph.gauges.id, evaluate.hide, "evaluate.hide")
    cutters = [forecaster.cutter(prepared, given) for forecaster in forecasters]

    # Passes are cut alike for any number of ranks, so that rounding is alike too.
    longest = int(np.argmax([forecaster.layout.issues for forecaster in forecasters]))
    passes = forecasters[longest].passes(cutters[longest], issue_steps)
    own_passes = [passes[number] for number in share(len(passes), group.rank, group.size)]
    own_steps = np.concatenate([issue_steps[:0], *own_passes])
    if rain:
        members = members_by_issue_time(forecasters, prepared, given, own_steps, rain)
    else:
        members = (
            [forecaster.forecast(cutter, steps) for forecaster, cutter in zip(forecasters, cutters, strict=True)]
            for steps in own_passes
        )
    has_band = has_one_rain = False
    part = _part(folder, group.rank)
    part.touch()
    with progress_bar(len(own_steps), "forecast", shown=group.rank == 0) as bar:
        for forecasts in members:
            mixed = mixture(forecasts)
            with writing(part), part.open("ab") as file:
                file.write(_packed(mixed).data)
            has_band |= mixed.quantiles is not None
            has_one_rain |= len(forecasts) == len(runs)
            bar.update(len(mixed.point))
    has_band, has_one_rain = (votes > 0 for votes in group.sum([has_band, has_one_rain]))
    if group.rank != 0:
        yield None
        return

    places = forecasters[0].places
    origin = Origin(
        gauge_ids=sites_of(graph, places).id,
        simulated=prepared.index.simulated or any(run.checkpoint.simulated for run in runs),
        caveat=_caveat(settings, runs[0], has_band and has_one_rain),
        weights="; ".join(run.label for run in runs),
        places=len(places),
    )
    shape = (len(origin.gauge_ids), future, 1 + len(QUANTILES) if has_band else 1)
    blocks = _read_back([_part(folder, rank) for rank in range(group.size)], shape)
    write_forecasts(folder / FORECASTS, issue_steps, prepared.index.step_s, blocks, origin)
    rows = issue_steps - prepared.steps.start
    with open_forecasts(folder / FORECASTS) as (point, quantiles):
        yield Hindcast(
            issue_steps=issue_steps,
            step_s=prepared.index.step_s,
            gauge_ids=origin.gauge_ids,
            forecast=point,
            persistence=with_no_record(persistence(discharge[: rows[-1] + 1], prepared.index.step_s)[rows], places),
            observed=with_no_record(discharge[rows[0] + 1 : rows[-1] + future + 1], places),
            left_out=left_out,
            simulated=origin.simulated,
            weights=origin.weights,
            quantiles=quantiles,
            caveat=origin.caveat,
            floods=_flood_thresholds(graph.gauges.flood_m3s, discharge[period_rows(prepared, basin, "train")], places),
            places=len(places),
        )


def _issue_steps(
    settings: Settings, basin: Basin, forecasters: list[Forecaster], prepared: Prepared
) -> tuple[np.ndarray, int]:
    """Those with no hole in any of the forcing that a model reads for them; and how many others there are."""
    period = settings.evaluate.period
    channels = [name for forecaster in forecasters for name in forecaster.run.channels]
    steps, left_out = prepared.issue_steps(basin, period, channels)
    complete = np.all([prepared.index.summaries[name]["complete"] for name in channels], 0)
    usable = np.ones(len(steps), bool)
    for forecaster in forecasters:
        layout = forecaster.layout
        holes_so_far = np.concatenate([[0], np.cumsum(holes(complete, layout))])
        first_rows = (layout.first_step(layout.sample_of(steps)) - prepared.steps.start).clip(0)
        usable &= holes_so_far[steps - prepared.steps.start] == holes_so_far[first_rows]
    if not usable.any():
        most = max(forecaster.layout.steps for forecaster in forecasters)
        raise InputError(
            f"basin.periods.{period}: every issue time has a gap in the forcing within the {most} steps that the model "
            "reads; fill the gaps, or raise the forcing's max_gap_hours"
        )
    return steps[usable], left_out + int((~usable).sum())


def _part(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.float32"


def _packed(forecasts: Forecasts) -> np.ndarray:
    """(issue times, gauges, leads, the point forecast and any quantiles)"""
    values = forecasts.point[..., None]
    if forecasts.quantiles is not None:
        values = np.concatenate([values, forecasts.quantiles], -1)
    return np.ascontiguousarray(values, np.float32)


def _read_back(parts: list[Path], shape: tuple[int, int, int]) -> Iterator[Forecasts]:
    """`shape` is that of one issue time. Each file is deleted once it is read."""
    size = int(np.prod(shape))
    issue_times = max(1, BLOCK_BYTES // (4 * size))
    for part in parts:
        with part.open("rb") as file:
            while len(block := np.fromfile(file, np.float32, issue_times * size).reshape(-1, *shape)):
                yield Forecasts(block[..., 0], block[..., 1:] if shape[-1] > 1 else None)
        part.unlink()


def _flood_thresholds(stated_m3s: np.ndarray | None, training: np.ndarray, places: Places) -> FloodThresholds:
    usual = pd.DataFrame(training).quantile(FLOOD_PERCENTILE / 100).to_numpy()
    stated_m3s = np.full(len(usual), np.nan) if stated_m3s is None else stated_m3s
    stated_m3s = np.concatenate([stated_m3s, places.flood_m3s])
    usual = with_no_record(usual[None], places)[0]
    stated = ~np.isnan(stated_m3s)
    # In the observations' precision, so that one which equals the threshold is not above it.
    return FloodThresholds(np.where(stated, stated_m3s, usual).astype(training.dtype), stated)


def _caveat(settings: Settings, run: TrainedRun, band_has_one_rain: bool) -> str:
    evaluate = settings.evaluate
    rain = {
        "observed": "the observed forcing stands in for its forecast",
        "none": "no rain falls after the issue time, and any other forcing is the observed",
        "archived": "the rain comes from archived forecasts, and any other forcing is the observed",
    }[evaluate.rain]
    sentences = [f"This is a hindcast: {rain}."]
    if evaluate.rain_noise_mm:
        sentences.append(f"The forecast rain has noise of {evaluate.rain_noise_mm:g} mm a step.")
    if band_has_one_rain:
        sentences.append("With one rain member, the band excludes the rain forecast's error.")
    if hidden := [*run.withheld, *evaluate.hide]:
        sentences.append(f"The model had no observations from {', '.join(hidden)}; persistence had.")
    return " ".join(sentences)
