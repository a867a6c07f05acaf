"""Graph attention for one tile of nodes.

A message is [values, a source score per head, a target score per head]. `heard` holds one tile of messages per slot:
the nodes' own first, then their inflows'. A slot's `weight` is 0 in lanes that have no such inflow.
"""

import math

from models.kernels.cpu.lanes import add_to, full, get, if_above, put
from models.kernels.cpu.tiles import Array, clear, helper
from models.kernels.forest import LEAKY_SLOPE


@helper
def mix(out: Array, heard: Array, weight: Array, share: Array, bias: Array) -> None:
    """Also leaves the softmax in `share` (heads, slots, LANES)."""
    width, heads, slots = len(out), len(share), len(weight)
    size = width // heads
    for head in range(heads):
        own, peak, total = share[head], full(out, -1e30), full(out, 0)
        for slot in range(slots):
            score = get(heard[slot], width + head) + get(heard[0], width + heads + head)
            score = if_above(get(weight, slot), 0, if_above(score, 0, score, score * LEAKY_SLOPE), -1e30)
            peak = if_above(score, peak, score, peak)
            put(own, slot, score)
        for slot in range(slots):
            put(own, slot, math.exp(get(own, slot) - peak))
            total += get(own, slot)
        total = 1 / total
        for slot in range(slots):
            put(own, slot, get(own, slot) * total)
            part, message, before = get(own, slot) * get(weight, slot), heard[slot], out if slot else bias
            for feature in range(head * size, (head + 1) * size):
                put(out, feature, get(before, feature) + part * get(message, feature))


@helper
def mix_backward(d_heard: Array, d_out: Array, heard: Array, weight: Array, share: Array) -> None:
    width, heads, slots = len(d_out), len(share), len(weight)
    size = width // heads
    for slot in range(slots):
        clear(d_heard[slot, width + heads :])
    for head in range(heads):
        own, mean = share[head], full(d_out, 0)
        for slot in range(slots):
            part, message, d_message, d_share = (
                get(own, slot) * get(weight, slot),
                heard[slot],
                d_heard[slot],
                full(d_out, 0),
            )
            for feature in range(head * size, (head + 1) * size):
                d_share += get(d_out, feature) * get(message, feature)
                put(d_message, feature, part * get(d_out, feature))
            put(d_message, width + head, part * d_share)
            mean += part * d_share
        for slot in range(slots):
            score = get(heard[slot], width + head) + get(heard[0], width + heads + head)
            d_score = (get(d_heard[slot], width + head) - get(own, slot) * mean) * if_above(score, 0, 1, LEAKY_SLOPE)
            put(d_heard[slot], width + head, d_score)
            add_to(d_heard[0], width + heads + head, d_score)
