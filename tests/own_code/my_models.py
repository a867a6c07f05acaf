"""A user's models and losses, outside the package. The first two are the manual's."""

import os

import torch

from models.contract import Model
from models.interface import Forecast, SampleSpec


class Linear(torch.nn.Module):
    lumped = True

    def __init__(self, network, channels, past, future):
        super().__init__()
        self.map = torch.nn.Linear(past * (channels + 2) + future, future)

    def forward(self, inputs):
        return self.map(torch.cat([inputs.gauge_series().flatten(2), inputs.future_rain.mT], -1))


class Gru(Model):
    class Config(Model.Config):
        width: int = 48
        history: int = 10

    recipes = {"default": {"train": {"lr": 0.003}}}  # noqa: RUF012

    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.gru = torch.nn.GRU(len(shape.channels) + 2, config.width, batch_first=True)
        self.head = torch.nn.Linear(config.width + shape.future, shape.future)

    def needs(self):
        return SampleSpec(history=self.config.history, forcing_at="catchments")

    def forward(self, batch):
        series = batch.gauge_series()
        state = self.gru(series.flatten(0, 1))[0][:, -1].unflatten(0, series.shape[:2])
        change = self.head(torch.cat([state, batch.future_rain.mT], -1))
        return Forecast((batch.discharge[:, -1, :, None] + change)[:, None])


class Wide(Linear):
    def __init__(self, network, channels, past, future, dropout, width=256, gain: float = 1, note=None):
        super().__init__(network, channels, past, future)
        self.map = torch.nn.Sequential(torch.nn.Linear(self.map.in_features, width), torch.nn.Linear(width, future))


class Climatology(Model):
    """It learns nothing by descent, and has quantiles."""

    @classmethod
    def fit(cls, config, data):
        flow = torch.tensor(data.discharge)
        return {"steps": torch.tensor(len(flow)), "rain_mm": torch.tensor(data.read_forcing("rain").sum())}

    def forward(self, batch):
        point = torch.full_like(batch.target, self.shape.fitted["steps"] / 10_000) + batch.target
        return Forecast(point, point[..., None] + torch.linspace(-0.05, 0.05, 5))


class FailsOnRankOne(Linear):
    def forward(self, inputs):
        if os.environ.get("RANK") == "1":
            raise OSError("no luck")
        return super().forward(inputs)


class Transposed(Linear):
    def forward(self, inputs):
        return super().forward(inputs).mT


class Unused(Linear):
    def __init__(self, network, channels, past, future):
        super().__init__(network, channels, past, future)
        self.spare = torch.nn.Linear(1, 1)


class Normalised(Linear):
    def __init__(self, network, channels, past, future):
        super().__init__(network, channels, past, future)
        self.norm = torch.nn.BatchNorm1d(3)


class FewArguments(Linear):
    def __init__(self, channels):
        pass


class Misspelt(Linear):
    def forward(self, inputs):
        return inputs.rain


class NoForward(Model):
    pass


class BareTensor(Gru):
    def forward(self, batch):
        return super().forward(batch).point


class NotANumber(Gru):
    def forward(self, batch):
        return Forecast(super().forward(batch).point * torch.nan)


class Crossing(Gru):
    def forward(self, batch):
        point = super().forward(batch).point
        return Forecast(point, point[..., None] - torch.arange(5))


class WantsFlowAhead(Gru):
    def needs(self):
        return SampleSpec(history=3, ahead=("discharge",))


class Unsummed(Gru):
    def loss(self, forecast, batch, error):
        return error(forecast.point, batch.target)


class LooksAhead(Gru):
    def needs(self):
        return SampleSpec(history=3, issues=4, forcing_at="catchments")

    def forward(self, batch):
        return Forecast(super().forward(batch).point.expand_as(batch.target))


class FitsAnArray(Gru):
    @classmethod
    def fit(cls, config, data):
        return {"mean": data.discharge.mean(0)}


def squared(forecast, target):
    return (forecast - target) ** 2


def averaged(forecast, target):
    return squared(forecast, target).mean()
