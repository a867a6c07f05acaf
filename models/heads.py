"""From the gauges' final state to forecasts: HydroGAT's predictor, which baselines share, and the anchor."""

import torch
from torch import Tensor, nn

from models.interface import Inputs


class Predictor(nn.Module):
    """HydroGAT, section 3.4: the final state and the forecast rain give every lead at once."""

    def __init__(self, future: int, width: int) -> None:
        super().__init__()
        self.rain = nn.Conv1d(1, width, future)
        self.lead = nn.Parameter(torch.randn(width, future))
        self.head = nn.Sequential(nn.Conv1d(2 * width, width, 1), nn.ReLU(), nn.Conv1d(width, 1, 1))

    def forward(self, state: Tensor, rain: Tensor) -> Tensor:
        """Map state (series, width) and rain (series, future) to (series, future)."""
        future = rain.shape[-1]
        ahead = self.rain(nn.functional.pad(rain[:, None], (future - 1, 0))) + self.lead
        return self.head(torch.cat([state[..., None].expand(-1, -1, future), ahead], 1))[:, 0]


class Anchor(nn.Module):
    """In no paper: mixes each lead's forecast with the latest discharge, which alone is hard to beat at first."""

    def __init__(self, future: int) -> None:
        super().__init__()
        # Starts near persistence at the first lead, and lets go of it over a third of the horizon.
        self.log_release = nn.Parameter((3 * torch.arange(1, future + 1) / future).log())

    def forward(self, forecast: Tensor, latest: Tensor, first: int = 0) -> Tensor:
        """Map forecast (..., leads from `first`) and latest (...) to (..., leads)."""
        return forecast.lerp(latest[..., None], (-self.log_release[first : first + forecast.shape[-1]].exp()).exp())


def predict(predictor: Predictor, anchor: Anchor | None, state: Tensor, inputs: Inputs) -> Tensor:
    """Map state (gauges, batch, width) to (batch, gauges, future)."""
    with torch.autocast(state.device.type, enabled=False):  # bf16 would round a forecast to two digits
        rain = inputs.future_rain.mT.flatten(0, 1)
        forecast = predictor(state.transpose(0, 1).flatten(0, 1).to(rain.dtype), rain)
    forecast = forecast.unflatten(0, (len(inputs.forcing), -1))
    return forecast if anchor is None else anchor(forecast, inputs.discharge[:, -1])
