"""A post-norm transformer layer's weights as the kernels take them, and the hash behind its dropout.

A mask is a function of (seed, row, feature), so the backward pass draws it again and every backend draws the same.
Features are numbered through the three dropouts: after attention, inside the feed-forward block, and after it.
"""

from typing import NamedTuple

from torch import Tensor

NORM_EPSILON = 1e-5
LEVELS = 2**16  # a rate is rounded to so many
STRIDE, FIRST_FACTOR, SECOND_FACTOR = 0x61C88647, 0x21F0AAAD, 0x735A2D97  # odd, and below 2**31


class FeedForward(NamedTuple):
    """Everything after the attention."""

    merge: Tensor
    merge_bias: Tensor
    attention_gain: Tensor
    attention_shift: Tensor
    expand: Tensor
    expand_bias: Tensor
    contract: Tensor
    contract_bias: Tensor
    output_gain: Tensor
    output_shift: Tensor


class Layer(NamedTuple):
    project: Tensor  # (4 * width + heads, channels): to query, key, value, key biases and the embedding
    offset: Tensor  # (steps, 4 * width + heads), added to them
    age_bias: Tensor  # (heads, window)
    feed_forward: FeedForward


def _hashed(counter: Tensor, key: Tensor) -> Tensor:
    bits = (counter * STRIDE + key) % 2**32
    bits = (bits ^ bits >> 16) * FIRST_FACTOR % 2**32
    bits = (bits ^ bits >> 15) * SECOND_FACTOR % 2**32
    return bits ^ bits >> 15


def is_kept(seed: Tensor, row: Tensor, feature: Tensor, dropped: int) -> Tensor:
    """Drops `dropped` in `LEVELS`."""
    return _hashed(feature, _hashed(row, seed)) >> 16 >= dropped
