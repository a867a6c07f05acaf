"""Models with a random batch, on any device."""

from dataclasses import replace

import torch

from hpc.group import Group
from models.finding import settings_class
from pipeline.benchmark.random_case import random_basin, random_batch, random_model
from pipeline.conf.basin import Window
from pipeline.conf.learning import Train
from pipeline.data.cutter import on_device
from pipeline.data.ready_model import choose_kernels
from pipeline.training import losses
from pipeline.training.step import Objective, OptimiserStep

SHORT = Window(past=6, future=4)


def step_and_batch(name, device, speed, sizes, window, samples, **settings):
    """Those of the `settings` that the model does not have are left out."""
    choose_kernels(speed, device)
    schema, network = settings_class(name), random_basin(*sizes)
    model = random_model(schema(**{k: v for k, v in settings.items() if k in schema.model_fields}), network, window)
    batch = replace(on_device(random_batch(model, network, samples), device), network=network.to(device))
    objective = Objective(model.to(device), lambda _: losses.squared)
    return OptimiserStep(objective, Train(), 3, Group(0, 1, device), speed), batch


def small_step(name, device, speed, seed=0, window=SHORT, dropout=0.0):
    torch.manual_seed(seed)
    return step_and_batch(name, device, speed, (100, 3), window, 4, dropout=dropout, warm_up=12, chunk=6)
