"""HydroGAT's attention, as in section 4.6."""

import torch
from torch import Tensor

from models.attention_maps import Maps, advance, as_matrix, on_edges, shares_by_age
from models.hydrogat.encoder import TemporalEncoder
from models.hydrogat.model import HydroGat
from models.hydrogat.routing import GruGat
from models.interface import Inputs
from models.kernels.blocking import node_blocks


def attention_maps(model: HydroGat, inputs: Inputs) -> Maps:
    """Means over the steps of each window."""
    series = inputs.node_series(model.gauge_node)
    shares = step_shares(model, series[model.gauge_node].transpose(1, 2))
    past, window = shares.shape[1], shares.shape[-1]
    # A step near the window's start has fewer before it to choose from, and would favour the young ages.
    by_age = shares[:, window - 1 :].mean(1).transpose(0, 1)
    received = torch.stack([shares[..., age].roll(-age, 1) for age in range(window)]).sum(0) / past
    maps = routing_maps(model, model.flow, series)[0] if isinstance(model.flow, GruGat) else Maps()
    return maps._replace(by_age=by_age, by_past_step=received.flip(1).permute(2, 0, 3, 1))


def step_shares(model: HydroGat, series: Tensor) -> Tensor:
    """The encoder's weights, from (nodes, past, batch, channels) to (nodes, past, batch, heads, window)."""
    encoder = model.encoder
    embedded = encoder.get_submodule("embed")(series)
    if isinstance(encoder, TemporalEncoder):
        query, key, _ = encoder.query_key_value(embedded + encoder.position[:, None]).chunk(3, -1)
        unbiased = series.new_zeros(encoder.heads, encoder.window)
        return shares_by_age(query, key, unbiased, series[..., :1] * encoder.rain_bias)
    attention, window = encoder.attention, int((~encoder.get_buffer("hidden")[-1]).sum())
    assert isinstance(attention, torch.nn.MultiheadAttention)
    query, key, _ = (embedded @ attention.in_proj_weight.T + attention.in_proj_bias).chunk(3, -1)
    return shares_by_age(query, key, series.new_zeros(attention.num_heads, window))


def routing_maps(model: HydroGat, flow: GruGat, series: Tensor) -> tuple[Maps, Tensor]:
    """Both branches' maps, and the gauges' final state (gauges, batch, width) that they lead to."""
    (nodes, batch, past, _), at = series.shape, model.gauge_node
    blocks = (block.transpose(1, 2).flatten(0, 1) for block in node_blocks(series.transpose(1, 2)))
    encoded = torch.cat([model.encoder(block) for block in blocks]).unflatten(0, (nodes, batch))
    catchment = model.catchment if isinstance(model.catchment, GruGat) else None
    state = torch.zeros_like(encoded[:, :, 0])
    on_flow = on_catchment = state.new_zeros(())
    for now in encoded.unbind(2):
        before, (state, shares) = state, advance(flow, now, state)
        on_flow = on_flow + shares / past
        if catchment:
            by_catchment, shares = advance(catchment, now[at], before[at])
            on_catchment = on_catchment + shares / past
            if model.fusion:
                state[at] = model.fusion(state[at], by_catchment)
            else:
                state[at] = by_catchment.lerp(state[at], model._alpha())
    matrix = as_matrix(catchment.forest, on_catchment) if catchment else None
    return Maps(on_edges(flow.forest, on_flow), matrix), state[at]
