"""Which gauges can tell something about each other: those on one river, and those whose catchments lie close."""

import torch
from torch import Tensor

from models.interface import Network
from models.routed.reaches import Reaches, Tables, Zoning

NEIGHBOURS = 8
NEIGHBOUR_FEATURES = 5


class Links(Tables):
    # Every pair of gauges of which one lies upstream of the other:
    lower: Tensor  # (pairs,)
    upper: Tensor  # (pairs,)
    neighbours: Tensor  # (gauges, NEIGHBOURS) the nearest other gauges that have a record
    # (gauges, NEIGHBOURS, NEIGHBOUR_FEATURES): distance, difference in size without and with its sign, above, below
    neighbour_features: Tensor
    is_neighbour: Tensor  # (gauges, NEIGHBOURS) false for padding

    def __init__(self, network: Network, zoning: Zoning) -> None:
        super().__init__()
        reaches = Reaches(network, zoning)
        zone = reaches.gauge_zone
        gauges = len(zone)
        is_above = reaches.drains_to[zone][:, zone] - torch.eye(gauges)
        lower, upper = is_above.nonzero().T

        # Catchments are near if their centres are. Without positions, only the river and their sizes tell.
        drained_km2 = reaches.drained_km2[zone]
        distance_km = (reaches.centre_km[zone, None] - reaches.centre_km[zone]).norm(dim=-1)
        same_river = reaches.drains_to.T[zone] @ reaches.drains_to[:, zone] > 0
        guessed_km = (drained_km2[:, None] + drained_km2).sqrt().where(same_river, torch.inf)
        distance_km = distance_km.where(distance_km.isfinite(), guessed_km)
        size = (drained_km2 / drained_km2[:, None]).log()
        remoteness = (distance_km + 5).log() + size.abs() / 4
        remoteness[:, ~network.has_record] = torch.inf
        remoteness, neighbours = remoteness.fill_diagonal_(torch.inf).topk(min(NEIGHBOURS, gauges), largest=False)
        distance = (distance_km.clamp(max=1e4) / 20 + 0.25).log()
        features = [distance, size.abs() / 2, size / 2, is_above, is_above.T]
        self.keep(
            lower=lower,
            upper=upper,
            neighbours=neighbours,
            neighbour_features=torch.stack([feature.gather(1, neighbours) for feature in features], -1),
            is_neighbour=remoteness.isfinite(),
        )
