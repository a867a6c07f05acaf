"""Timing the training step on random data, on a random river network of a paper basin's size."""

import heapq
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from hpc.gradients import clock
from hpc.group import Group
from hpc.memory import peak_gib
from models.interface import Inputs, Network, Statics, StreamInputs
from pipeline.conf.basin import Window
from pipeline.conf.bench import BenchSettings
from pipeline.conf.learning import Model, Train
from pipeline.terrain.graph import first_gauge_below
from pipeline.training.building import build_model, fitting_batch, require_buildable, trait
from pipeline.training.capture import EAGER_CALLS, map_tensors
from pipeline.training.engine import Engine
from pipeline.training.floor import best_rates, work
from pipeline.training.samples import Batch, Layout
from pipeline.training.views import VIEW_NAMES

SIZES = {
    "tiny": (100, 3),
    "crb": (1288, 18),
    "dsmrb": (2226, 33),
    "crb_x10": (12_880, 180),
    "100k": (100_000, 180),
}  # nodes, gauges
BASELINE_SIZES = ("tiny", "crb", "dsmrb")  # at the others it needs tens of GB
WARM_UP_STEPS = 2
RIVER_NODES = 15


def random_basin(nodes: int, gauges: int, seed: int = 0) -> Network:
    """Grow a D8 tree from its outlet, node 0, in a strip; put gauges at the outlet and on random rivers."""
    rng, half_width = np.random.default_rng(seed), round(math.sqrt(nodes / 12))
    taken: set[tuple[int, int]] = set()
    below: list[int] = []
    frontier = [(0.0, (0, 0), -1)]
    while len(below) < nodes:
        cost, (row, col), parent = heapq.heappop(frontier)
        if (row, col) in taken:
            continue
        taken.add((row, col))
        below.append(parent)
        for cell in ((row + down, col + across) for down in (-1, 0, 1) for across in (-1, 0, 1)):
            if cell not in taken and cell[0] >= 0 and abs(cell[1]) <= half_width:
                heapq.heappush(frontier, (cost + rng.exponential(), cell, len(below) - 1))
    downstream, drained = np.array(below), np.ones(nodes)
    for node in range(nodes - 1, 0, -1):
        drained[downstream[node]] += drained[node]
    sites = np.array([0, *np.sort(rng.choice(np.flatnonzero(drained >= RIVER_NODES)[1:], gauges - 1, replace=False))])
    # Numbered backwards, every node comes before the one it drains to.
    first_gauge = first_gauge_below(nodes - 1 - downstream[::-1], nodes - 1 - sites)[::-1]
    links = np.where(sites == 0, -1, first_gauge[downstream[sites]])
    return Network(torch.as_tensor(downstream), torch.as_tensor(sites), torch.as_tensor(links))


def _random_statics(network: Network) -> Statics:
    downstream, gauges = network.downstream.tolist(), len(network.gauge_node)
    inside = np.arange(len(downstream))[:, None] == network.gauge_node.numpy()
    for node in range(1, len(downstream)):
        inside[node] |= inside[downstream[node]]
    catchments = torch.tensor((inside / inside.sum(0)).T, dtype=torch.float32)
    return Statics(("rain",), catchments, torch.randn(len(downstream), 4), torch.randn(gauges, 3), torch.zeros(gauges))


def random_case(model: Model, nodes: int, gauges: int, window: Window, batch: int) -> tuple[Network, Batch]:
    """A basin and a batch for the model, with rain as the only forcing."""
    # Every view is full, as the slowest case.
    views = {name: torch.ones(gauges, gauges) for name in VIEW_NAMES}
    network = replace(random_basin(nodes, gauges), to_outlet_km=torch.rand(nodes), views=views)
    layout = Layout.of(model, window)
    inputs: Inputs | StreamInputs
    flow = torch.rand(batch, len(layout.span) - window.future, gauges)
    if trait(model, "streams"):
        network, issued = (
            replace(network, statics=_random_statics(network)),
            layout.issue_offsets(True) - layout.span[0],
        )
        forcing, target = (
            torch.rand(batch, len(layout.span), nodes, 1),
            torch.rand(batch, len(issued), gauges, window.future),
        )
        inputs = StreamInputs(forcing, flow, torch.ones_like(flow), torch.tensor(issued).expand(batch, -1))
    else:
        forcing = torch.rand(batch, window.past, gauges if trait(model, "lumped") else nodes, 1)
        target = torch.rand(batch, gauges, window.future)
        inputs = Inputs(forcing, flow, torch.ones_like(flow), torch.rand(batch, window.future, gauges))
    return network, Batch(inputs, target, torch.ones_like(target))


def time_step(settings: BenchSettings, device: torch.device) -> dict[str, Any]:
    """Forward, loss, backward and AdamW, exactly as training takes them."""
    torch.manual_seed(0)
    (nodes, gauges), window, batch, train = SIZES[settings.size], Window(), settings.batch, Train()
    require_buildable(settings.model, nodes)
    network, data = random_case(settings.model, nodes, gauges, window, batch)
    micro_batch = settings.micro_batch or fitting_batch(settings.model, network, window, device)
    engine = Engine(
        build_model(settings.model, network, 1, window), train, micro_batch, Group(0, 1, device), settings.speed
    )
    data, warm_up = map_tensors(lambda x: x.to(device), data), WARM_UP_STEPS + EAGER_CALLS * settings.speed.cuda_graph
    ms = []
    for _ in range(warm_up + settings.runs):
        started = clock(device)
        engine.step(data, data.target.numel(), train.lr)
        ms.append(1e3 * (clock(device) - started))
    median, peak = statistics.median(ms[warm_up:]), peak_gib(device)
    (operations, moved), (operations_per_s, bytes_per_s) = work(settings.model, engine, data), best_rates(device)
    return {
        "size": settings.size,
        "model": settings.model.name,
        "batch": batch,
        "micro_batch": min(batch, micro_batch),
        "device": device.type,
        **settings.speed.model_dump(),
        "threads": torch.get_num_threads(),
        "ms_per_step": round(median, 2),
        "windows_per_s": round(1e3 * batch / median, 3),
        "peak_gib": round(peak, 2),
        "floor_ms": round(1e3 * max(operations / operations_per_s, moved / bytes_per_s), 3),
        "gflop": round(operations / 1e9, 3),
        "best_gflop_per_s": round(operations_per_s / 1e9, 1),
        "best_gb_per_s": round(bytes_per_s / 1e9, 1),
    }


def beside_baseline(settings: BenchSettings, own: dict[str, Any], say: Callable[[str], None]) -> dict[str, Any]:
    """Time the literal baseline in a process of its own, so that its peak memory is its own too."""
    for obstacle, reason in (
        (settings.model != Model(name="hydrogat"), "it has only the default model.* settings"),
        (settings.size not in BASELINE_SIZES, f"it runs only at sizes {', '.join(BASELINE_SIZES)}"),
        (not find_spec("torch_geometric"), "it needs `pip install torch-geometric`"),
    ):
        if obstacle:
            say(f"the literal baseline is left out: {reason}")
            return {}
    say(f"{own['ms_per_step']} ms a step; now timing the literal baseline, which baseline=false skips")
    command = [sys.executable, "-m", "pipeline.training.literal_hydrogat", f"--basin={settings.size}"]
    command += [f"--batch={settings.batch}", f"--device={own['device']}", f"--runs={settings.runs}"]
    variants: dict[str, list[str]] = {"baseline": []}
    if own["device"] == "cuda":
        torch.cuda.empty_cache()
        variants["graph_baseline"] = ["--cuda-graph"]
    result: dict[str, Any] = {}
    for name, options in variants.items():
        done = subprocess.run([*command, *options], capture_output=True, text=True)
        if done.returncode:
            say(f"the {name} failed with status {done.returncode}: {''.join(done.stderr.splitlines()[-1:])}")
            continue
        figures = json.loads(done.stdout.splitlines()[-1])
        result |= {f"{name}_{key}": figures[key] for key in ("ms_per_step", "peak_gib")}
        result[f"speedup_over_{name}"] = round(figures["ms_per_step"] / own["ms_per_step"], 2)
    return result
