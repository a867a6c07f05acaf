"""From the gauges' final state to forecasts: HydroGAT's predictor, which baselines share, and the anchor."""

import torch
from torch import Tensor, nn

from models.interface import Forecast


class Predictor(nn.Module):
    """HydroGAT, section 3.4: the final state and the forecast rain give every lead at once."""

    def __init__(self, ahead_channels: int, future: int, width: int) -> None:
        super().__init__()
        self.rain = nn.Conv1d(ahead_channels, width, future)
        self.lead = nn.Parameter(torch.randn(width, future))
        self.head = nn.Sequential(nn.Conv1d(2 * width, width, 1), nn.ReLU(), nn.Conv1d(width, 1, 1))

    def forward(self, state: Tensor, ahead: Tensor) -> Tensor:
        """Map state (gauges, batch, width) and ahead (batch, future, gauges, channels) to (batch, gauges, future)."""
        batch, future, gauges, _ = ahead.shape
        with torch.autocast(state.device.type, enabled=False):  # bf16 would round a forecast to two digits
            series = ahead.permute(0, 2, 3, 1).flatten(0, 1)
            # Padding on the left makes the convolution causal: a lead sees no later rain.
            by_lead = self.rain(nn.functional.pad(series, (future - 1, 0))) + self.lead
            state = state.transpose(0, 1).flatten(0, 1).to(ahead.dtype)
            flow = self.head(torch.cat([state[..., None].expand(-1, -1, future), by_lead], 1))
        return flow.view(batch, gauges, future)


class Anchor(nn.Module):
    """In no paper: mixes each lead's forecast with the latest discharge, which alone is hard to beat at first.

    With `enabled` false it has no weights, and changes nothing.
    """

    def __init__(self, future: int, enabled: bool) -> None:
        super().__init__()
        # Starts near persistence at the first lead, and lets go of it over a third of the horizon.
        release = 3 * torch.arange(1, future + 1) / future
        self.log_release = nn.Parameter(release.log()) if enabled else None

    def forward(self, flow: Tensor, latest: Tensor, first: int = 0) -> Tensor:
        """Map flow (..., leads from `first`) and latest (...) to (..., leads)."""
        if self.log_release is None:
            return flow
        release = self.log_release[first : first + flow.shape[-1]].exp()
        return flow.lerp(latest[..., None], (-release).exp())

    def forecast(self, flow: Tensor, discharge: Tensor) -> Forecast:
        """A window's forecast, from flow (batch, gauges, future) and its discharge (batch, past, gauges)."""
        return Forecast(self(flow, discharge[:, -1])[:, None])
