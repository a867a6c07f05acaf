"""What training minimises."""

import torch
from torch import Tensor, nn

from models.hydrogat_stream.gauges import lead_scale
from models.interface import QUANTILES, StreamInputs
from pipeline.conf.learning import Train
from pipeline.training.samples import Batch

HUBER_DELTA = 1.5
PINBALL_WEIGHT = 0.1


def summed_loss(output: Tensor, batch: Batch, train: Train) -> Tensor:
    """Over the batch's targets."""
    if not isinstance(batch.inputs, StreamInputs):
        return (_of_miss(output - batch.target, train.loss) * batch.weight).sum()
    # Without the scale, the small errors of the first leads would teach nothing.
    miss = (output - batch.target[..., None, None]) / lead_scale(batch.target.shape[-1], output)[:, None, None]
    pinball = torch.stack(
        [over.relu() - level * over for level, over in zip(QUANTILES, miss.unbind(-1)[1:], strict=True)]
    )
    # Late leads are many and alike, and would outvote the first.
    of_lead = torch.arange(1, batch.target.shape[-1] + 1, device=miss.device) ** -0.5
    each = (_of_miss(miss[..., 0], train.loss) + PINBALL_WEIGHT * pinball.mean(0)).mean(-1)
    return (each * batch.weight * (of_lead / of_lead.mean())).sum()


def _of_miss(miss: Tensor, loss: str) -> Tensor:
    if loss == "huber":
        return nn.functional.huber_loss(miss, torch.zeros_like(miss), "none", HUBER_DELTA)
    return miss.square() if loss == "mse" else miss.abs()
