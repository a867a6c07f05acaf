"""WaveNet's stack of causal convolutions, for models that read only its last step.

With kernel 2 and dilations 1, 2, 4, ..., that step depends on every second output of the layer below. So each layer
computes only those, and halves the series.
"""

from torch import Tensor, nn


def depth(past: int) -> int:
    """How many layers reach over the whole window."""
    return max(1, (past - 1).bit_length())


def paired(x: Tensor) -> Tensor:
    """Map (..., steps, width) to (..., half the steps, 2 * width), ending with the last two steps."""
    return nn.functional.pad(x, (0, 0, x.shape[-2] % 2, 0)).unflatten(-2, (-1, 2)).flatten(-2)
