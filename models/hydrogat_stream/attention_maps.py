"""The pixel path's attention. The catchment edges have fixed weights, and so no map."""

import torch
from torch import Tensor

from models.attention_maps import Maps, advance, on_edges, shares_by_age
from models.hydrogat_stream.forcing import PixelPath


def attention_maps(pixels: PixelPath, forcing: Tensor, counted: Tensor) -> tuple[Maps, Tensor]:
    """Means over the steps that are `counted` (batch, steps), and the last state (nodes, batch, width).

    `forcing` is (batch, steps, nodes, channels).
    """
    x = pixels.embed(forcing.permute(2, 1, 0, 3)) + pixels.place(pixels.attributes)
    shares, weight = shares_by_age(pixels.query(x), pixels.key(x), pixels.age_bias), (counted.T / counted.sum(1))
    values = x.unflatten(-1, (len(pixels.age_bias), -1))
    attended = sum(share[..., None] * values.roll(age, 1) for age, share in enumerate(shares.unbind(-1)))
    state, on_flow = torch.zeros_like(x[:, 0]), x.new_zeros(())
    for now, own_weight in zip((values + attended).flatten(-2).unbind(1), weight, strict=True):
        state, on_step = advance(pixels.route, now, state)
        on_flow = on_flow + on_step * own_weight[:, None]
    at_gauges = shares[pixels.readout[:, 0].argmax(1)]
    by_age = (at_gauges * weight[..., None, None]).sum(1).transpose(0, 1)
    return Maps(on_edges(pixels.route.forest, on_flow), by_age=by_age), state
