"""From `model.*` settings and a basin's graph to a model."""

import inspect
import pkgutil
from typing import Any

import numpy as np
import torch
from torch import nn

from models import REGISTRY
from models.interface import Network, Statics
from pipeline.conf.basin import Window
from pipeline.conf.learning import Model
from pipeline.errors import InputError
from pipeline.terrain.graph import BasinGraph
from pipeline.training.scaler import Scaler

# What training keeps for the backward pass, per node, past step and hidden feature, in float32.
ACTIVATION_BYTES = 200
# The same with the CPU's kernels. hydrogat needs less, but larger tensors would be too large for `keep_freed_memory`.
FUSED_BYTES = {"hydrogat": 40, "hydrogat_stream": 50}
CPU_ACTIVATION_BUDGET = 2.5e9
# Keys that choose a model's inputs, and sizes that a sweep over models gives to all.
_FOR_ANY_MODEL = ("name", "forcing", "physics", "future_rain", "width", "heads", "layers", "dropout", "anchor")


def trait(settings: Model, name: str) -> Any:
    """What the model's class says of itself: `streams`, `lumped`, `needs_views` or `most_nodes`."""
    return getattr(pkgutil.resolve_name(REGISTRY[settings.name]), name, None)


def _options(settings: Model) -> dict[str, Any]:
    """A model gets those of the `model.*` settings that its constructor names."""
    named = inspect.signature(pkgutil.resolve_name(REGISTRY[settings.name])).parameters
    return {name: value for name, value in settings if name in named}


def require_buildable(settings: Model, nodes: int) -> None:
    """An ablation that switched nothing would pass for a finding."""
    used = {*_FOR_ANY_MODEL, *_options(settings), *["views"] * bool(trait(settings, "needs_views"))}
    if trait(settings, "streams"):
        used = used - {"future_rain", "anchor"} | {"warm_up", "chunk", "outages"}
    for key in settings.model_dump(exclude_defaults=True, exclude=used):
        raise InputError(f"model.{key}: is not a setting of {settings.name}")
    if settings.fusion != "alpha" and not settings.catchment_edges:
        raise InputError("model.fusion: there is nothing to fuse without model.catchment_edges")
    if nodes > (most := trait(settings, "most_nodes") or nodes):
        raise InputError(f"{settings.name} takes at most {most:,} nodes, not {nodes:,}; raise basin.terrain.cell_km")


def statics_of(graph: BasinGraph, scaler: Scaler) -> Statics:
    known, area_km2, mean = graph.attributes, graph.gauges.area_km2, scaler.mean_discharge.clip(1e-6)
    flat = np.zeros(len(graph.downstream))  # flow directions alone give no relief
    nodes = np.array(
        [
            np.log(known["upstream_area_km2"]),
            known["reach_km"],
            known.get("elevation_m", flat),
            known.get("slope", flat),
        ]
    ).T
    nodes = (nodes - nodes.mean(0)) / nodes.std(0).clip(1e-6)
    gauges = np.log([area_km2 / 300, mean / area_km2 * 86.4, scaler.discharge.span / mean]).T * [0.5, 1, 1]
    arrays = (graph.catchment_weights(), nodes, gauges.clip(-3, 3), scaler.discharge.apply(np.zeros(len(mean))))
    return Statics(tuple(scaler.forcing), *(torch.tensor(array, dtype=torch.float32) for array in arrays))


def build_model(settings: Model, network: Network, channels: int, window: Window) -> nn.Module:
    constructor = pkgutil.resolve_name(REGISTRY[settings.name])
    return constructor(network, channels, window.past, window.future, **_options(settings))


def fitting_batch(settings: Model, network: Network, window: Window, device: torch.device) -> int:
    """How many windows fit in one pass. It is a power of two, so that batches and threads share them evenly."""
    budget = torch.cuda.mem_get_info(device)[1] / 2 if device.type == "cuda" else CPU_ACTIVATION_BUDGET
    parts = settings.encoder, settings.convolution, settings.fusion
    fused = FUSED_BYTES if device.type == "cpu" and parts == ("transformer", "gat", "alpha") else {}
    each, nodes, gauges = fused.get(settings.name, ACTIVATION_BYTES), len(network.downstream), len(network.gauge_node)
    if trait(settings, "streams"):
        at_nodes = nodes * (settings.warm_up + settings.chunk + window.future) * settings.pixel_width
        at_gauges = gauges * settings.members * settings.chunk * (window.future + 8) * settings.width
        size = each * at_nodes + ACTIVATION_BYTES * at_gauges // 20
    elif trait(settings, "lumped"):  # a decoder's cache grows with the square of the horizon
        size = each * gauges * settings.layers * (window.past + window.future + window.future**2 // 40) * settings.width
    else:
        size = each * nodes * window.past * settings.width
    return 2 ** (max(1, int(budget / size)).bit_length() - 1)
