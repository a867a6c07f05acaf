"""One whole set of weights: runoff, routing and assimilation, put together. The model averages several."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.interface import Network, Shape
from models.routed.assimilation import Assimilation, Evidence
from models.routed.filters import route_ahead
from models.routed.head import Corrected, Head
from models.routed.links import Links
from models.routed.reaches import Reaches
from models.routed.river import River
from models.routed.routing import Kernels, Routing
from models.routed.runoff import M3S_PER_KM2, PLACE_WIDTH, Places, Runoff, Signatures
from models.routed.water import Water


@dataclass(frozen=True)
class Inputs:
    """A batch as every member reads it. Flows are in m3/s."""

    reaches: Reaches
    links: Links
    mean_weather: Tensor  # (zones, channels)
    weather: Tensor  # (zones, batch, steps and future, channels), scaled
    is_absent: Tensor | None  # the same shape, for the optional channels alone
    rain: Tensor  # (zones, batch, steps and future) in units of runoff
    rain_to_come_mm: Tensor  # (gauges, batch, issues, future) since the issue time
    known_inflow: Tensor | None  # as in `Water`
    observed_inflow: Tensor | None
    flow: Tensor  # (gauges, batch, steps)
    observed: Tensor
    gauge_row: Tensor  # (gauges,) of its own weights, or -1 if it has none
    signatures: Tensor  # (gauges, SIGNATURES)
    is_familiar: Tensor  # (gauges, batch): whether these two are used
    issued: Tensor


@dataclass(frozen=True)
class Outcome:
    water: Water
    simulated_past: Tensor  # (gauges, batch, steps)
    simulated_ahead: Tensor  # (gauges, batch, issues, 1 + future)
    evidence: Evidence
    corrected: Corrected

    def at_zones(self, reaches: Reaches, river: River) -> list[Tensor]:
        """What `River.flow` needs: the gauges' forecasts, and the zones' local flow, flow in transit and runoff."""
        water, evidence = self.water, self.evidence
        zones = torch.arange(len(reaches.owner), device=water.issued.device)
        target, source = river.within_gauges
        local = water.arriving(source, target, zones)[1]
        own_land = water.arriving(zones, zones, zones)[1]

        # Each gauge's hydrograph, as observed and then as forecast, runs on to the next gauge.
        so_far = (self.simulated_past + evidence.from_above + evidence.own_error).clamp(min=0)
        forecast = self.corrected.point
        gauge, zone = river.zones.source, river.zones.site
        pairs = torch.arange(len(gauge), device=zones.device)
        kernels = water.kernels.from_outlet(reaches.gauge_zone[gauge], zone)
        in_transit = route_ahead(so_far, forecast.clamp(min=0), water.issued, kernels, gauge, pairs, len(pairs))[1]
        return [forecast, local[..., 1:], in_transit.clamp(min=0), own_land[..., 1:]]


class Member(nn.Module):
    def __init__(
        self, shape: Shape, weather: tuple[str, ...], rows: int, reads_signatures: bool, width: int, dropout: float
    ) -> None:
        """So many `rows` of weights belong to single gauges."""
        super().__init__()
        self.future = shape.future
        self.places = Places(shape.attributes, weather, dropout)
        self.by_gauge = nn.Parameter(torch.zeros(rows, PLACE_WIDTH))  # what only a gauge's record can tell
        self.runoff = Runoff(weather, shape.optional, width, dropout)
        self.log_flood_runoff = nn.Parameter(torch.tensor(-0.35))  # runoff well above this travels as a flood
        self.routing = Routing(rows, PLACE_WIDTH, shape.step_s)
        self.assimilation = Assimilation()
        self.signatures = Signatures() if reads_signatures else None
        self.head = Head(width, PLACE_WIDTH + 2, shape.trained_future or shape.future)

    def forward(self, inputs: Inputs) -> Outcome:
        reaches, links, issued = inputs.reaches, inputs.links, inputs.issued
        gauge_zone = reaches.gauge_zone
        # A Fourier transform spreads its rounding over all steps. In float64, no forecast can tell.
        precision = inputs.rain.dtype if self.training else torch.float64

        # Runoff
        general = self.places(reaches, inputs.mean_weather)
        own = self.by_gauge[inputs.gauge_row] * (inputs.gauge_row >= 0)[:, None]
        if self.signatures:
            own = own + self.signatures(inputs.signatures)
        place = general[:, None] + (own[:, None] * inputs.is_familiar[..., None])[reaches.owner]
        depth, state = self.runoff(inputs.weather, inputs.is_absent, inputs.rain, place, precision)
        low_flow = depth / (1 + depth / self.log_flood_runoff.exp())
        runoff = torch.stack([low_flow, depth - low_flow], 2) * (M3S_PER_KM2 * reaches.area_km2.view(-1, 1, 1, 1))

        # Routing
        channel = self.routing(reaches, general, inputs.gauge_row)
        kernels = Kernels(channel, reaches, self.routing.taps(reaches), precision)
        water = Water(runoff, inputs.known_inflow, inputs.observed_inflow, kernels, issued, self.future)
        gauge, zone = reaches.to_gauges
        past, ahead = water.arriving(zone, gauge, gauge_zone)

        # Assimilation
        usual = M3S_PER_KM2 * reaches.drained_km2[gauge_zone].view(-1, 1, 1)
        between = kernels.from_outlet(gauge_zone[links.upper], gauge_zone[links.lower])
        evidence = self.assimilation(past, inputs.flow, inputs.observed, usual, general[gauge_zone], links, between)
        size = (usual.log() / 2 - 1.5).expand(-1, past.shape[1], 1)
        of_gauge = torch.cat([place[gauge_zone], inputs.is_familiar[..., None], size], -1)
        state = state.index_select(0, gauge_zone)
        corrected = self.head(evidence, ahead, inputs.rain_to_come_mm, state, of_gauge, usual, issued, links, between)
        return Outcome(water, past, ahead, evidence, corrected)

    def steps_to_outlet(self, network: Network, reaches: Reaches, mean_weather: Tensor, gauge_row: Tensor) -> Tensor:
        channel = self.routing(reaches, self.places(reaches, mean_weather), gauge_row)
        return channel.steps_to_outlet(reaches, network.to_outlet_km)
