"""The scaling report: a table, a plot and a page for an allocation request."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pipeline.benchmark.timing import Timing
from pipeline.conf.settings import ScalingSettings
from pipeline.files import atomic, write_csv, write_text

PARTS = {"data": "data", "compute": "compute", "all_reduce": "all-reduce"}
_MEASURES = ["batch", "windows_per_s", "windows_per_s_min", "windows_per_s_max", "seconds", "node_hours_per_epoch"]
_MEASURES += ["node_hours_timed", *(f"{part}_ms" for part in PARTS), "hardware", "transport", "versions", "data"]


@dataclass(frozen=True)
class Point:
    gpus: int
    nodes: int
    job_id: str | None
    log: str


def scaling_table(settings: ScalingSettings, points: list[Point], waiting: set[str]) -> pd.DataFrame:
    """One row per point. Speed-up and efficiency are against the smallest count that ran."""
    rows = []
    for point in points:
        row: dict[str, object] = {
            "gpus": point.gpus,
            "nodes": point.nodes,
            "status": "pending" if point.job_id in waiting else "failed",
        }
        if (path := settings.point_file(point.gpus)).exists():
            stored = json.loads(path.read_text())
            del stored["format_version"]
            row |= {"status": "ok"} | _measures(Timing(**stored), point.nodes)
        rows.append(row | {"log": point.log})
    table = pd.DataFrame(rows, columns=["gpus", "nodes", "status", *_MEASURES, "log"])
    base = table[table.status == "ok"].reset_index().reindex([0]).iloc[0]
    table.insert(7, "speedup", table.windows_per_s / base.windows_per_s)
    table.insert(8, "efficiency", table.speedup * base.gpus / table.gpus)
    return table


def _measures(timing: Timing, nodes: int) -> dict[str, object]:
    rates = np.divide(timing.windows, timing.seconds)
    rate = np.median(rates)
    return {
        "batch": timing.batch,
        "windows_per_s": rate,
        "windows_per_s_min": rates.min(),
        "windows_per_s_max": rates.max(),
        "seconds": np.median(timing.seconds),
        "node_hours_per_epoch": nodes * timing.epoch_windows / rate / 3600,
        "node_hours_timed": nodes * sum(timing.seconds) / 3600,
        **{f"{part}_ms": timing.split_ms[part] for part in PARTS},
        **timing.system,
        "data": "simulated" if timing.simulated else "real",
    }


def write_report(settings: ScalingSettings, table: pd.DataFrame) -> str:
    """Write scaling.csv, scaling.png and scaling.md. Returns the page."""
    folder, unit = settings.sweep_folder, "CPU ranks" if settings.device == "cpu" else "GPUs"
    write_csv(folder / "scaling.csv", table)
    _plot(folder / "scaling.png", table, unit)
    page = _page(settings, table, unit)
    write_text(folder / "scaling.md", page)
    return page


def _page(settings: ScalingSettings, table: pd.DataFrame, unit: str) -> str:
    done = table[table.status == "ok"]
    simulated = " (simulated data)" if (done.data == "simulated").any() else ""
    verdict = "Fewer than two points ran, so nothing can be said about scaling."
    if len(done) > 1:
        best = done[done.efficiency >= settings.min_efficiency].iloc[-1]
        verdict = (
            f"The largest count of {unit} that still pays, at an efficiency of {settings.min_efficiency:.0%} or more, "
            f"is **{best.gpus}**: {best.speedup:.2f} times the speed of {done.gpus.iloc[0]}, "
            f"for {best.node_hours_per_epoch:.3g} node-hours per epoch."
        )
    protocol = {
        "strong": f"Strong scaling: one global batch for every count, {settings.steps} steps a repeat",
        "weak": f"Weak scaling: {settings.batch_per_gpu} windows per rank, {settings.steps} steps a repeat",
        "paper": f"Wall time for {settings.train.epochs} epochs at {settings.batch_per_gpu} windows per rank",
    }[settings.mode]
    method = (
        f"{protocol}, without validation. Rates and seconds are the median of {settings.repeats} repeats after "
        f"{settings.warmup} steps of warm-up. An epoch is one pass over every training window, and its node-hours "
        "follow from the rate. The parts of a step are timed in further steps and averaged over the ranks; "
        "all-reduce includes waiting for the slowest rank. For a model that reads chunks, a window is a whole chunk."
    )
    notes = [
        f"- {name.capitalize()}: {value}" + (f" (on {', '.join(map(str, rows.gpus))})" * (len(rows) < len(done)))
        for name in ("hardware", "transport", "versions")
        for value, rows in done.groupby(name, sort=False)
    ]
    notes += [
        f"- The run on {row.gpus} failed; see `{row.log}`" for row in table.itertuples() if row.status == "failed"
    ]
    title = f"# Scaling of {settings.model.name} on {settings.basin_name}{simulated}"
    picture = "![Throughput and the parts of a step](scaling.png)"
    return "\n\n".join([title, verdict, _markdown(table, unit), picture, method, "\n".join(notes)]) + "\n"


def _markdown(table: pd.DataFrame, unit: str) -> str:
    header = [unit, "nodes", "batch", "windows/s (range)", "seconds", "speed-up", "efficiency"]
    header += ["node-hours per epoch", "data / compute / all-reduce, ms"]
    lines = [header, ["---"] * len(header)]
    for row in table.itertuples():
        cells = [f"**{row.status}**", *[""] * 6]
        if row.status == "ok":
            cells = [
                f"{row.batch:.0f}",
                f"{row.windows_per_s:.1f} ({row.windows_per_s_min:.1f} to {row.windows_per_s_max:.1f})",
                f"{row.seconds:.1f}",
                f"{row.speedup:.2f}",
                f"{row.efficiency:.0%}",
                f"{row.node_hours_per_epoch:.3g}",
                f"{row.data_ms:.1f} / {row.compute_ms:.1f} / {row.all_reduce_ms:.1f}",
            ]
        lines.append([str(row.gpus), str(row.nodes), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plot(path: Path, table: pd.DataFrame, unit: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    speed, parts = figure.subplots(1, 2)
    done = table[table.status == "ok"]
    labels = [f"{row.gpus}" if row.status == "ok" else f"{row.gpus}\n{row.status}" for row in table.itertuples()]
    if len(done):
        spread = [done.windows_per_s - done.windows_per_s_min, done.windows_per_s_max - done.windows_per_s]
        speed.errorbar(done.gpus, done.windows_per_s, spread, marker="o", capsize=3, label="measured")
        speed.plot(done.gpus, done.windows_per_s / done.efficiency, ":", color="grey", label="ideal")
        bottom = np.zeros(len(done))
        for part, name in PARTS.items():
            parts.bar(done.index, done[f"{part}_ms"], 0.6, bottom, label=name)
            bottom += done[f"{part}_ms"].to_numpy(float)
        speed.legend()
        parts.legend()
    speed.set_xscale("log", base=2)
    speed.set(xlabel=unit, ylabel="windows per second", ylim=(0, None))
    speed.set_xticks(table.gpus, labels)
    parts.set(xlabel=unit, ylabel="ms per step")
    parts.set_xticks(table.index, labels)
    with atomic(path) as partial:
        figure.savefig(partial, format="png", dpi=150)
