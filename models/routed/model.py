"""The routed model: runoff, routing and assimilation, put together."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from models import QUANTILES
from models.contract import Model, pinball
from models.interface import Batch, Error, Forecast, Network, SampleSpec, Shape
from models.routed.assimilation import Assimilation, Evidence
from models.routed.filters import from_each_issue, route_ahead
from models.routed.head import Corrected, Head
from models.routed.links import Links
from models.routed.reaches import Reaches, Zoning
from models.routed.river import River
from models.routed.routing import Kernels, Routing
from models.routed.runoff import PLACE_WIDTH, UNIT_MM_PER_DAY, Places, Runoff
from models.routed.water import Water
from models.settings import Count, ModelError, Steps, Width

DAY_S = 86_400
M3S_PER_KM2 = UNIT_MM_PER_DAY * 1000 / DAY_S  # of one unit of runoff
# The loss's other parts, beside the forecast's error: the simulation's error, the percentage error, and the band's.
SIMULATION_WEIGHT = 0.05
RELATIVE_WEIGHT = 0.2
PINBALL_WEIGHT = 0.05
STRIDE = 1


@dataclass(frozen=True)
class Outcome:
    water: Water
    simulated_past: Tensor  # (gauges, batch, steps)
    simulated_ahead: Tensor  # (gauges, batch, issues, 1 + future)
    evidence: Evidence
    corrected: Corrected


class Routed(Model):
    """Moves water, and not hidden states. With Q the flow, i a gauge, j a zone at or above it, and * a convolution:

        simulation   S[i] = sum over j of kernel[j, i] * (area[j] x runoff[j])          runoff.py, routing.py
        own error    e[i] = Q[i] - S[i] - sum over gauges k above of kernel[k, i] * e[k]    assimilation.py
        forecast     F[i] = S[i] + e'[i] + sum over gauges k above of kernel[k, i] * e'[k]

    e' is e up to the issue time, and `head.py`'s forecast of it afterwards. A silent gauge borrows its e' from the
    gauges below and nearby. `river.py` spreads F to every node. The routing follows DiffRoute (Hascoet et al. 2025),
    and the use of recent flow Nearing et al. 2022.
    """

    class Config(Model.Config):
        SIZES = ("width", "members")

        physics: bool = True
        """Also read the runoff model's channels."""
        width: Width = 48
        """Hidden features of the runoff network."""
        dropout: float = Field(default=0.15, ge=0, lt=1)
        """Share of features dropped in training."""
        members: Count = 1
        """How many runoff networks are trained side by side and averaged."""
        graph: bool = True
        """false forecasts each gauge alone, from its catchment's means."""
        zone_km2: PositiveFloat = 200
        """The area on which runoff is computed as one, where the basin has 4 to 400 times as much."""
        warm_up: Steps = 128
        """Steps before a chunk's first issue time."""
        chunk: Steps = 128
        """Issue times in a chunk."""
        outages: float = Field(default=0.25, ge=0, le=1)
        """The chance that training hides a gauge for part or all of a chunk."""

    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {
            "train": {
                "epochs": 5,
                "epoch_steps": "auto",
                "loss": "huber",
                "scaling": "standard",
                "lr": 0.008,
                "weight_decay": 0.03,
                "clip_norm": 3,
            }
        }
    }
    tied_weights = ("by_gauge", "routing.by_gauge")
    weather_columns: Tensor

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        if shape.channel_units is None:
            raise ModelError("adds up water, which train.scaling=log does not allow; choose standard or linear")
        self._units = shape.channel_units
        weather = tuple(name for name in shape.channels if name not in shape.inflows)
        self.register_buffer("weather_columns", torch.tensor([*map(shape.channels.index, weather)]), persistent=False)
        self._zoning = Zoning(config.zone_km2, config.graph, tuple(map(shape.channels.index, shape.inflows)))
        self.places = Places(shape.attributes, weather, config.dropout)
        self.by_gauge = nn.Parameter(torch.zeros(shape.gauges, PLACE_WIDTH))  # what only a gauge's record can tell
        self.members = nn.ModuleList(Runoff(weather, config.width, config.dropout) for _ in range(config.members))
        self.log_flood_runoff = nn.Parameter(torch.tensor(-0.35))  # runoff well above this travels as a flood
        self.routing = Routing(shape.gauges, PLACE_WIDTH, shape.step_s)
        self.assimilation = Assimilation()
        self.head = Head(config.width, config.width + PLACE_WIDTH + 2)

    def needs(self) -> SampleSpec:
        config = self.config
        return SampleSpec(
            history=config.warm_up + 1,
            issues=config.chunk,
            forcing_at="zones" if config.graph else "catchments",
            ahead=self.shape.known_ahead,
            ahead_at="zones" if config.graph else "catchments",
            outages=config.outages,
            least_stride=STRIDE,
            zones=self._zoning,
        )

    def forward(self, batch: Batch) -> Forecast:
        network = batch.network
        outcome = self._run(batch)
        corrected = outcome.corrected

        in_m3s = [corrected.point, outcome.simulated_ahead[..., 1:], corrected.band_scale]
        in_m3s = torch.cat([torch.stack(in_m3s), corrected.quantiles])
        # (values, members, batch, issues, gauges, future), in units of the scaled flow
        scaled = in_m3s.movedim(1, -2).unflatten(1, (-1, len(batch))) / network.flow_unit_m3s[:, None]
        error_scale = corrected.error_scale.movedim(0, -2).unflatten(0, (-1, len(batch)))
        together = scaled.mean(1).clamp(min=0) + network.no_flow[:, None]
        return Forecast(together[0], together[3:].movedim(0, -1), details=(scaled, error_scale))

    def loss(self, forecast: Forecast, batch: Batch, error: Error) -> Tensor:
        """Every member learns by itself. Errors count by their usual size, or the first leads would teach nothing."""
        scaled, scale = forecast.details
        points, simulated, band_scale, quantiles = scaled.split([1, 1, 1, len(QUANTILES)])
        no_flow = batch.network.no_flow[:, None]  # its size is the mean flow
        flow, target = batch.target - no_flow, batch.target.expand_as(points)
        each = (
            error(points + no_flow, target, scale)
            + (points - flow).abs() * (RELATIVE_WEIGHT / ((flow.clamp(min=0) + no_flow.abs() / 10 + 0.01) * scale))
            + PINBALL_WEIGHT * pinball((quantiles - flow) / (band_scale.detach() + 0.02 * scale))
        )
        # Late leads are many and alike, and would outvote the first.
        lead_weight = torch.arange(1, self.shape.future + 1, device=scale.device) ** -0.5
        each = each * (lead_weight / lead_weight.mean()) + SIMULATION_WEIGHT * error(simulated + no_flow, target)
        return (each * batch.weight).sum() / self.config.members

    def simulated(self, batch: Batch) -> Tensor:
        """(batch, steps, gauges) in m3/s, from the forcing alone."""
        return self._run(batch).simulated_past.unflatten(1, (-1, len(batch))).mean(1).permute(1, 2, 0)

    @property
    def knows_the_river(self) -> bool:
        return self.config.graph

    def at_nodes(self, batch: Batch, nodes: Tensor) -> Tensor:
        outcome = self._run(batch)
        reaches, water = batch.network.derived(Reaches, self._zoning), outcome.water
        river = batch.network.derived(River, self._zoning)
        zones = torch.arange(len(reaches.owner), device=nodes.device)
        target, source = river.within_gauges
        local = water.arriving(source, target, zones)[1]
        own_land = water.arriving(zones, zones, zones)[1]

        # Each gauge's hydrograph, as observed and then as forecast, runs on to the next gauge.
        evidence, forecast = outcome.evidence, outcome.corrected.point.clamp(min=0)
        so_far = (outcome.simulated_past + evidence.from_above + evidence.own_error).clamp(min=0)
        gauge, zone = river.zones.source, river.zones.site
        pairs = torch.arange(len(gauge), device=nodes.device)
        kernels = water.kernels.from_outlet(reaches.gauge_zone[gauge], zone)
        in_transit = route_ahead(so_far, forecast, batch.issued, kernels, gauge, pairs, len(pairs))[1].clamp(min=0)

        def mean(by_member: Tensor) -> Tensor:
            return by_member.unflatten(1, (self.config.members, len(batch))).mean(1).double()

        at_gauges = mean(outcome.corrected.point).clamp(min=0)
        flow = river.flow(nodes, at_gauges, mean(local[..., 1:]), mean(in_transit), mean(own_land[..., 1:]))
        return flow.movedim(0, 2).to(forecast.dtype)

    def travel_hours(self, network: Network) -> Tensor:
        reaches = network.derived(Reaches, self._zoning)
        channel = self.routing(reaches, self._places(reaches), network.has_record)
        return channel.steps_to_outlet(reaches, network.to_outlet_km) * self.shape.step_s / 3600

    def _places(self, reaches: Reaches) -> Tensor:
        return self.places(reaches, reaches.mean_forcing.index_select(1, self.weather_columns))

    def _run(self, batch: Batch) -> Outcome:
        with torch.autocast(batch.forcing.device.type, enabled=False):  # bf16 would round a forecast to two digits
            return self._in_full_precision(batch)

    def _in_full_precision(self, batch: Batch) -> Outcome:
        network, shape, members = batch.network, self.shape, self.config.members
        reaches = network.derived(Reaches, self._zoning)
        links = network.derived(Links, self._zoning)
        gauge_zone, issued = reaches.gauge_zone, batch.issued
        # A Fourier transform spreads its rounding over all steps. In float64, no forecast can tell.
        precision = batch.forcing.dtype if self.training else torch.float64

        def for_members(series: Tensor) -> Tensor:
            return torch.cat([series] * members, 1) if members > 1 else series

        known = torch.cat([batch.forcing[..., : len(shape.known_ahead)], batch.ahead], 1).permute(2, 0, 1, 3)
        rain_mm = ((known[..., 0] - shape.no_rain) * self._units[0]).clamp(min=0)
        weather = known.index_select(-1, self.weather_columns) if shape.inflows else known

        general = self._places(reaches)
        is_familiar = self._familiar_gauges(batch)
        place = general[:, None] + (self.by_gauge[:, None] * is_familiar[..., None])[reaches.owner]
        rain = rain_mm * (DAY_S / shape.step_s / UNIT_MM_PER_DAY)
        depths, states = zip(*(member(weather, rain, place, precision) for member in self.members), strict=True)
        depth = torch.cat(depths, 1)
        low_flow = depth / (1 + depth / self.log_flood_runoff.exp())
        runoff = torch.stack([low_flow, depth - low_flow], 2) * (M3S_PER_KM2 * reaches.area_km2.view(-1, 1, 1, 1))

        channel = self.routing(reaches, general, network.has_record)
        kernels = Kernels(channel, reaches, self.routing.taps(reaches), precision)
        known_inflow = self._inflow_m3s(known, range(len(shape.known_ahead)))
        observed_inflow = self._inflow_m3s(
            batch.forcing.permute(2, 0, 1, 3), range(len(shape.known_ahead), len(shape.channels))
        )
        water = Water(runoff, known_inflow, observed_inflow, kernels, issued, shape.future)
        gauge, zone = reaches.to_gauges
        past, ahead = water.arriving(zone, gauge, gauge_zone)

        flow = for_members(((batch.discharge - network.no_flow) * network.flow_unit_m3s).permute(2, 0, 1))
        observed = for_members(batch.observed.permute(2, 0, 1))
        usual = M3S_PER_KM2 * reaches.drained_km2[gauge_zone].view(-1, 1, 1)
        between = kernels.from_outlet(gauge_zone[links.upper], gauge_zone[links.lower])
        evidence = self.assimilation(past, flow, observed, usual, general[gauge_zone], links, between)

        size = (usual.log() / 2 - 1.5).expand(-1, len(batch), 1)
        of_gauge = for_members(torch.cat([place[gauge_zone], is_familiar[..., None], size], -1))
        state = torch.cat([own.index_select(0, gauge_zone) for own in states], 1)
        description = torch.cat(
            [state.index_select(2, issued), of_gauge[:, :, None].expand(-1, -1, len(issued), -1)], -1
        )
        rain_to_come_mm = for_members(from_each_issue(rain_mm[gauge_zone], issued, shape.future)[..., 1:].cumsum(-1))
        corrected = self.head(evidence, ahead, rain_to_come_mm, state, description, usual, issued, links, between)
        return Outcome(water, past, ahead, evidence, corrected)

    def _familiar_gauges(self, batch: Batch) -> Tensor:
        """(gauges, batch): whose own weights are used. Training treats most gauges that it hides as never gauged."""
        has_record = batch.network.has_record[:, None].expand(-1, len(batch))
        if not self.training:
            return has_record
        # The draw follows from the sample's time, so that it is the same on any rank.
        gauge = torch.arange(len(has_record), device=has_record.device)[:, None]
        is_drawn = ((batch.time_of_year * 9973).long() + gauge) % 4 > 0
        return has_record & ~(is_drawn & (batch.observed.sum(1).T == 0))

    def _inflow_m3s(self, forcing: Tensor, columns: range) -> Tensor | None:
        """The sum of the inflows among some columns, once for each member."""
        each = [forcing[..., at] * self._units[at] for at in columns if at in self._zoning.inflow_columns]
        return torch.stack(each).sum(0).repeat(1, self.config.members, 1) if each else None
