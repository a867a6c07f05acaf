"""Models with a random batch, on any device."""

import torch

from hpc.group import Group
from pipeline.conf.basin import Window
from pipeline.conf.learning import Model, Train
from pipeline.training.benchmark import random_case
from pipeline.training.building import build_model
from pipeline.training.capture import map_tensors
from pipeline.training.engine import Engine

SHORT = Window(past=6, future=4)


def engine_and_batch(settings, device, speed, sizes, window, batch):
    network, data = random_case(settings, *sizes, window, batch)
    engine = Engine(build_model(settings, network, 1, window), Train(), 3, Group(0, 1, device), speed)
    return engine, map_tensors(lambda x: x.to(device), data)


def small_engine(name, device, speed, seed=0, window=SHORT, dropout=0.0):
    torch.manual_seed(seed)
    settings = Model(name=name, dropout=dropout, warm_up=12, chunk=6)
    return engine_and_batch(settings, device, speed, (100, 3), window, batch=4)
