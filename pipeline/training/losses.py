"""What training minimises."""

from torch import Tensor

from pipeline.conf.settings import Train
from pipeline.training.windows import Batch


def summed_loss(output: Tensor, batch: Batch, train: Train) -> Tensor:
    """Over the batch's targets."""
    miss = output - batch.target
    return ((miss.square() if train.loss == "mse" else miss.abs()) * batch.weight).sum()
