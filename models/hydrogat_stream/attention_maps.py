"""The pixel path's attention. The catchment edges have fixed weights, and so no map."""

import torch
from torch import Tensor

from models.hydrogat_stream.forcing import PixelPath, flow_forest
from models.interface import Network
from models.layers.attention_maps import advance, on_edges, shares_by_age


def of_chunks(
    pixels: PixelPath, forcing: Tensor, network: Network, counted: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """Means over the steps that are `counted` (batch, steps), and the last state (nodes, batch, width).

    `forcing` is (batch, steps, nodes, channels).
    """
    forest = network.derived(flow_forest)
    x = pixels.embedded(forcing.permute(2, 1, 0, 3), network)
    shares = shares_by_age(pixels.query(x), pixels.key(x), pixels.age_bias)
    step_weight = counted.T / counted.sum(1)
    values = x.unflatten(-1, (len(pixels.age_bias), -1))
    attended = sum(share[..., None] * values.roll(age, 1) for age, share in enumerate(shares.unbind(-1)))

    state = torch.zeros_like(x[:, 0])
    on_flow = x.new_zeros(())
    for now, weight in zip((values + attended).flatten(-2).unbind(1), step_weight, strict=True):
        state, on_step = advance(pixels.route, forest, now, state)
        on_flow = on_flow + on_step * weight[:, None]
    by_age = (shares[network.gauge_node] * step_weight[..., None, None]).sum(1).transpose(0, 1)
    return {"flow": on_edges(forest, on_flow), "by_age": by_age}, state
