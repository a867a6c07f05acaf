"""Timing the training step on random data."""

import statistics
from dataclasses import replace
from typing import Any

import torch

from hpc.gradients import clock
from hpc.group import Group
from hpc.memory import peak_gib
from pipeline.benchmark.floor import best_rates, work
from pipeline.benchmark.random_case import SIZES, random_basin, random_batch, random_model
from pipeline.conf.basin import Window
from pipeline.conf.bench import BenchSettings
from pipeline.conf.learning import Train
from pipeline.data.cutter import on_device
from pipeline.data.memory import samples_per_pass
from pipeline.data.ready_model import choose_kernels
from pipeline.errors import about_model
from pipeline.training import losses
from pipeline.training.capture import EAGER_CALLS
from pipeline.training.step import Objective, OptimiserStep
from pipeline.training.trial import trial_pass

WARM_UP_STEPS = 2


def time_step(settings: BenchSettings, device: torch.device) -> tuple[dict[str, Any], str | None]:
    """Forward, loss, backward and AdamW, exactly as training takes them. Also returns the model's literal baseline."""
    torch.manual_seed(0)
    choose_kernels(settings.speed, device)
    network = random_basin(*SIZES[settings.size])
    model = random_model(settings.model, network, Window()).to(device)
    batch = replace(on_device(random_batch(model, network, settings.batch), device), network=network.to(device))
    with about_model(settings.model.name):
        size = trial_pass(model, losses.squared, batch.split(1)[0])
    micro_batch = settings.micro_batch or samples_per_pass(size, device)
    objective = Objective(model, lambda _: losses.squared)
    train = Train()
    optimise = OptimiserStep(objective, train, micro_batch, Group(0, 1, device), settings.speed)

    warm_up = WARM_UP_STEPS + (EAGER_CALLS if settings.speed.cuda_graph else 0)
    ms = []
    for _ in range(warm_up + settings.runs):
        started = clock(device)
        optimise([batch], batch.target.numel(), train.lr)
        ms.append(1e3 * (clock(device) - started))
    median = statistics.median(ms[warm_up:])
    peak = peak_gib(device)
    operations, moved = work(objective, batch)
    operations_per_s, bytes_per_s = best_rates(device)
    figures = {
        "size": settings.size,
        "model": settings.model.name,
        "batch": settings.batch,
        "micro_batch": min(settings.batch, micro_batch),
        "device": device.type,
        **settings.speed.model_dump(exclude={"cache_mb"}),
        "threads": torch.get_num_threads(),
        "ms_per_step": round(median, 2),
        "windows_per_s": round(1e3 * settings.batch / median, 3),
        "peak_gib": round(peak, 2),
        "floor_ms": round(1e3 * max(operations / operations_per_s, moved / bytes_per_s), 3),
        "gflop": round(operations / 1e9, 3),
        "best_gflop_per_s": round(operations_per_s / 1e9, 1),
        "best_gb_per_s": round(bytes_per_s / 1e9, 1),
    }
    return figures, model.literal_baseline()
