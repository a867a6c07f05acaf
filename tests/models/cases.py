"""Small networks, models and batches."""

import functools
from dataclasses import replace

import torch

from models import SIGNATURES, finding
from models.interface import Network, Shape
from pipeline.benchmark.random_case import random_batch


def network_of(downstream, gauge_node, gauge_downstream, to_outlet_km=None, dtype=torch.float32, attributes=0):
    """Its nodes have equal areas."""
    downstream, gauge_node, gauge_downstream = map(torch.as_tensor, (downstream, gauge_node, gauge_downstream))
    nodes, gauges = len(downstream), len(gauge_node)
    drains_to = gauge_node[:, None] == torch.arange(nodes)
    for node in reversed(range(nodes)):
        if downstream[node] >= 0:
            drains_to[:, node] |= drains_to[:, downstream[node]]
    random = functools.partial(torch.randn, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return Network(
        downstream=downstream,
        gauge_node=gauge_node,
        gauge_downstream=gauge_downstream,
        to_outlet_km=torch.as_tensor(to_outlet_km, dtype=dtype) if to_outlet_km else random(nodes).abs(),
        area_km2=torch.full((nodes,), 100, dtype=dtype),
        position_km=30 * random(nodes, 3),
        catchments=(drains_to / drains_to.sum(1, keepdim=True)).to(dtype),
        terrain=random(nodes, 4),
        flow_statistics=random(gauges, 3),
        no_flow=-torch.ones(gauges, dtype=dtype),
        flow_unit_m3s=drains_to.sum(1).to(dtype),
        has_record=torch.ones(gauges, dtype=torch.bool),
        gauge_row=torch.arange(gauges),
        mean_forcing=random(nodes, 3).abs(),
        node_attributes=random(nodes, attributes, 2),
        gauge_attributes=random(gauges, attributes, 2),
        signatures=random(gauges, SIGNATURES),
    )


def model_of(name, network, past, future, shape=None, **settings):
    """With two channels, unless `shape` says otherwise. A size that the model does not have is left out."""
    schema = finding.settings_class(name)
    sizes = {key: value for key, value in settings.items() if key in schema.model_fields}
    gauges, nodes = network.catchments.shape
    attributes = tuple(f"a.{number}" for number in range(network.node_attributes.shape[1]))
    usual = Shape(("rain", "pet"), ("rain", "pet"), (), attributes, 3600, past, future, 0.0, (1, 1, 1), nodes, gauges)
    return finding.build(schema(**sizes), replace(usual, **shape or {}), network).to(network.catchments.dtype)


def shaken(model):
    """So that no weight is at a start that would hide a fault, such as zero."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def batch_of(model, network, samples=2):
    dtype = network.catchments.dtype
    batch = random_batch(model, network, samples).map(lambda x: x.to(dtype) if x.is_floating_point() else x)
    return replace(batch, observed=torch.rand_like(batch.observed))


def point(model, batch):
    """A window model's forecast, as (batch, gauges, future)."""
    return model(batch).point[:, 0]
