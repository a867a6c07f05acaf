"""`attention.nc`: what a run's model attends to, as means over a sample of a hindcast's issue times."""

import numpy as np
import torch
import xarray as xr

from models.attention_maps import GATES, Maps
from models.hydrogat import HydroGat
from models.hydrogat import attention_maps as of_windows
from models.hydrogat_stream import HydroGatStream
from models.hydrogat_stream import attention_maps as of_streams
from models.interface import Inputs
from models.pestgcn.spatial import MultiViewConvolution
from pipeline.conf.clock import times
from pipeline.conf.settings import Settings
from pipeline.inference.forecaster import Forecaster, TrainedRun
from pipeline.store.prepared import Prepared
from pipeline.training.discharge import visible_discharge, without_gauges

ATTENTION = "attention.nc"
# A sample is a window, or a stream's chunk. Large graphs get fewer, so that the maps cost seconds.
MOST_SAMPLES, MOST_NODE_STEPS, NODE_STEPS_PER_PASS = 64, 2_500_000, 300_000
_VARIABLES = {
    "flow": (("gate", "head", "node"), "share that the node downstream gives this one"),
    "catchment": (("gate", "head", "source", "gauge"), "share that a gauge gives a source gauge, or itself"),
    "by_age": (("gauge", "head", "age"), "share that a step gives the one so many steps before it"),
    "by_past_step": (("gauge", "head", "past_step"), "share of the window's attention that each of its steps gets"),
}


def attention(
    settings: Settings, run: TrainedRun, prepared: Prepared, issue_steps: np.ndarray, device: torch.device
) -> xr.Dataset:
    """Empty for a model that has no such weights."""
    forecaster = Forecaster(run, prepared.graph, device, settings)
    model, graph = forecaster.model, prepared.graph
    if not (isinstance(model, HydroGat) or (isinstance(model, HydroGatStream) and model.pixels)):
        return _view_weights(model)
    layout, discharge = forecaster.layout, visible_discharge(prepared.index, settings.basin, settings.evaluate.period)
    discharge = without_gauges(discharge, graph.gauges.id, settings.evaluate.hide, "evaluate.hide")
    anchors, size = layout.anchored(issue_steps), len(graph.downstream) * (layout.past + layout.issues - 1)
    samples = np.unique(anchors)
    count = min(len(samples), MOST_SAMPLES, max(1, MOST_NODE_STEPS // size))
    samples = samples[((np.arange(count) + 0.5) * len(samples) / count).astype(int)]
    cutter, per_pass = forecaster.cutter(prepared, discharge, samples), max(1, NODE_STEPS_PER_PASS // size)
    # Which of the steps that each sample reads, up to its last issue time, are the hindcast's issue times.
    steps = samples[:, None] + layout.span[: -layout.future]
    counted = np.isin(steps, issue_steps) & (layout.anchored(steps) == samples[:, None])

    @torch.no_grad()
    def maps(own: slice) -> Maps:
        inputs = cutter.cut(samples[own]).inputs
        if isinstance(model, HydroGat):
            assert isinstance(inputs, Inputs)
            return of_windows.attention_maps(model, inputs)
        assert model.pixels
        forcing = inputs.forcing[:, : -layout.future]
        return of_streams.attention_maps(model.pixels, forcing, forcing.new_tensor(counted[own]))[0]

    passes = [maps(slice(first, first + per_pass)) for first in range(0, count, per_pass)]
    data = xr.Dataset(coords={"issue_time": times(steps[counted], prepared.index.step_s)})
    for name, parts in zip(Maps._fields, zip(*passes, strict=True), strict=True):
        if parts[0] is not None:
            mean = np.average(torch.cat(parts).cpu().numpy(), 0, counted.sum(1)).astype(np.float32)
            data[name] = (_VARIABLES[name][0], mean, {"long_name": _VARIABLES[name][1], "units": "1"})
    return _labelled(data, prepared)


def _labelled(data: xr.Dataset, prepared: Prepared) -> xr.Dataset:
    graph, step = prepared.graph, f"steps of {prepared.index.step_s} s"
    coordinates = {
        "head": ("head", 1 + np.arange(data.sizes["head"])),
        "gate": ("gate", list(GATES)),
        "source": ("source", graph.gauges.id),
        "age": ("age", np.arange(data.sizes["age"]), {"long_name": f"{step} before the attending one"}),
        "past_step": ("past_step", np.arange(data.sizes.get("past_step", 0)), {"long_name": f"{step} before issue"}),
        "lon": ("node", graph.lon, {"units": "degrees_east"}),
        "lat": ("node", graph.lat, {"units": "degrees_north"}),
        "downstream": ("node", graph.downstream, {"long_name": "the node that this one drains to, or -1"}),
    }
    return data.assign_coords({name: own for name, own in coordinates.items() if own[0] in data.dims})


def _view_weights(model: torch.nn.Module) -> xr.Dataset:
    layers = {
        f"{name.split('.')[0]} {int(name.split('.')[1]) + 1}": module.view_weights()
        for name, module in model.named_modules()
        if isinstance(module, MultiViewConvolution)
    }
    if not layers:
        return xr.Dataset()
    weights = np.array([list(own.values()) for own in layers.values()], np.float32)
    described = {"long_name": "factor of each graph of the gauges in a layer's fusion", "units": "1"}
    coordinates = {"layer": list(layers), "view": list(next(iter(layers.values())))}
    return xr.Dataset({"view_weight": (("layer", "view"), weights, described)}, coordinates)
