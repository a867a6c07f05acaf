"""Timing real training steps on one rank count: one point of a scaling sweep."""

import itertools
import os
import platform
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from hpc.gradients import clock
from hpc.group import Group
from pipeline.conf.settings import ScalingSettings
from pipeline.training.learner import EpochOrder, Learner
from pipeline.training.plan import make_plan, settle_batch


@dataclass(frozen=True)
class Timing:
    batch: int
    epoch_windows: int  # in one pass over the training period
    seconds: list[float]  # per repeat
    windows: list[int]  # per repeat, padding left out
    split_ms: dict[str, float]  # of one step, averaged over the ranks
    system: dict[str, str]
    simulated: bool


def log_nccl_to(path: Path) -> None:
    """NCCL names its transport only in its log. Call before the process group starts."""
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=str(path))


def nccl_transport(log: str) -> str:
    networks = re.findall(r"NCCL INFO Using network (.+)", log)
    paths = re.findall(r" via (P2P|SHM|NET)\b", log)
    return ", ".join(dict.fromkeys([*map(str.strip, networks), *paths])) or "not named in NCCL's log"


def time_training(settings: ScalingSettings, group: Group, nccl_log: Path) -> Timing:
    learner = Learner(make_plan(settle_batch(settings, group.size)), group)
    sampler, device, gradient_sum = learner.plan.sampler, group.device, learner.engine.gradient_sum
    steps = settings.train.epochs * sampler.steps_per_epoch if settings.mode == "paper" else settings.steps
    coming = enumerate(_endless(learner))

    def run(count: int, split: bool = False) -> tuple[float, int, float]:
        """Seconds, windows, and with `split` the seconds spent on cutting batches."""
        group.sum([0])
        started, windows, data_s = clock(device), 0, 0.0
        for done, (order, step) in itertools.islice(coming, count):
            before = clock(device) if split else 0
            batch = learner.batch(order, step)
            data_s += clock(device) - before if split else 0
            learner.step(batch, int(order.targets[step]), done, [])
            windows += int(order.real[step].sum())
        return clock(device) - started, round(group.sum([windows])[0]), data_s

    run(settings.warmup)
    seconds, windows, _ = zip(*(run(steps) for _ in range(settings.repeats)), strict=True)
    # Timing the parts stalls a GPU, so they get steps of their own.
    if gradient_sum:
        gradient_sum.timed = True
    total_s, _, data_s = run(settings.steps, split=True)
    reduce_s = gradient_sum.seconds if gradient_sum else 0.0
    parts = group.to_first({"data": data_s, "compute": total_s - data_s - reduce_s, "all_reduce": reduce_s})
    split_ms = {
        name: 1e3 * statistics.mean(rank[name] for rank in parts) / settings.steps for name in (parts or [{}])[0]
    }
    return Timing(
        sampler.lanes,
        len(sampler.issue_steps),
        list(seconds),
        list(windows),
        split_ms,
        _system(group, nccl_log),
        learner.plan.prepared.index.simulated,
    )


def _endless(learner: Learner) -> Iterator[tuple[EpochOrder, int]]:
    for epoch in itertools.count():
        order = learner.order(epoch)
        yield from ((order, step) for step in range(len(order.targets)))


def _system(group: Group, nccl_log: Path) -> dict[str, str]:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    if group.device.type == "cuda":
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
        return {
            "hardware": torch.cuda.get_device_name(group.device),
            "transport": f"NCCL: {nccl_transport(nccl_log.read_text())}" if nccl_log.exists() else "none",
            "versions": f"{versions}, CUDA {torch.version.cuda}, NCCL {nccl}",
        }
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return {
        "hardware": f"{model[1] if model else platform.machine()} CPU, threads per rank: {torch.get_num_threads()}",
        "transport": "gloo, no NCCL" if group.joined else "none",
        "versions": versions,
    }
