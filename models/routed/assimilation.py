"""What the observations so far say about the simulation's error at each gauge, also at one that is silent.

All series are (gauges, batch, steps) in m3/s, and each step uses nothing that was observed after it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.layers.embedding import squashed
from models.routed.filters import convolve, lagged, running_mean, summed_at
from models.routed.links import NEIGHBOUR_FEATURES, Links
from models.routed.runoff import PLACE_WIDTH

# In a gap, the last observation's weight falls by a factor of e in so many steps.
FADING_STEPS = 20
MEMORY_STEPS = 20
# Ratios of flows get this share of the usual flow added to both sides, so that a dry river gives no infinity.
TRICKLE = 0.03
# How many series `Evidence` has of each kind.
TRENDS, BORROWED, CONTEXT = 8, 4, 6
FEATURES = 2 + TRENDS + BORROWED + CONTEXT
LIKENESS_WIDTH = 8


@dataclass(frozen=True)
class Evidence:
    freshness: Tensor  # 1 at an observation, fading to 0 after it
    from_above: Tensor  # the errors of the gauges upstream, routed down to here
    own_error: Tensor  # what is left: it arose in the gauge's own sub-catchment
    sent_down: Tensor  # the error that this gauge sends down the river
    trends: Tensor  # (TRENDS, ...) how the error and the flow have changed of late
    borrowed: Tensor  # (BORROWED, ...) errors of the gauges below and nearby, as far as this one is silent
    level: Tensor  # the size of the flow; never 0
    features: Tensor  # (..., FEATURES) all of these over the level, and their context


class Assimilation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.likeness = nn.Linear(PLACE_WIDTH, LIKENESS_WIDTH)
        self.attention = nn.Sequential(nn.Linear(NEIGHBOUR_FEATURES + LIKENESS_WIDTH, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(
        self,
        simulated: Tensor,
        flow: Tensor,
        observed: Tensor,
        usual: Tensor,
        place: Tensor,
        links: Links,
        kernels: Tensor,
    ) -> Evidence:
        """`usual` (gauges, 1, 1) is the flow of one unit of runoff. `kernels` lead from `links.upper` to `lower`."""
        gauges, lower, upper = len(flow), links.lower, links.upper
        step = torch.arange(flow.shape[2], device=flow.device)
        latest = (step * (observed > 0)).cummax(2).values
        freshness = observed.gather(2, latest) * ((latest - step) / FADING_STEPS).exp()
        silence = 1 - freshness
        trickle = TRICKLE * usual

        def as_last_seen(series: Tensor) -> Tensor:
            return series.gather(2, latest) * freshness

        # Two gauges hear each other as far as all between them are silent.
        log_silence = (silence + 1e-4 * freshness).log()
        silent_below = summed_at(upper, log_silence[lower], gauges)
        heard = (silent_below[upper] - (silent_below + log_silence)[lower]).exp()

        # Each gauge sends down only the error that did not reach it from above, so that none is counted twice.
        error = flow - simulated
        sent = as_last_seen(error).index_select(0, upper) * heard
        arrived = convolve(sent[:, :, None], kernels, torch.arange(len(upper), device=flow.device), lower, gauges)
        sent_down = as_last_seen(error - arrived)
        from_above = convolve(sent_down[:, :, None], kernels, upper, lower, gauges)
        own_error = as_last_seen(error - from_above)
        now = simulated + from_above + own_error

        # Errors from below and nearby are shared out by the local flow: that which has passed no gauge.
        with torch.no_grad():
            heard_above = freshness[upper] * heard
            local_share = (1 - summed_at(lower, heard_above * usual[upper], gauges) / usual).clamp(0.005, 1)
            local = simulated - summed_at(lower, heard_above * simulated[upper], gauges)
            local = local.maximum(local_share * simulated / 2) + local_share * trickle
            share_below = heard * (local[upper] / local[lower]).clamp(max=1.2)
            known_below = heard * freshness[lower] * (local[upper] / (simulated + trickle)[lower]).clamp(max=1)
            level = (now.clamp(min=0) + simulated) / 2 + trickle
        from_below = summed_at(upper, own_error.index_select(0, lower) * share_below, gauges)
        log_ratio = as_last_seen(((flow.clamp(min=0) + trickle) / (simulated + trickle)).log().clamp(-2, 2))
        log_ratios, known_nearby = self._at_neighbours(log_ratio, freshness, place, links)
        nearby, also_nearby = (log_ratios.expm1() * local[:, None]).unbind(1)

        twice_observed = observed * lagged(observed)
        error_change = (own_error - lagged(own_error)) * twice_observed
        flow_change = (flow - lagged(flow)) * twice_observed
        slow_error, slow_log_ratio, unrest = running_mean(
            torch.stack([own_error, log_ratios[:, 0], error_change.detach().abs() / level]), MEMORY_STEPS
        )
        trends = [error_change, lagged(error_change), lagged(error_change, 2), flow_change, lagged(flow_change)]
        trends += [slow_error * freshness, nearby * freshness, nearby - lagged(nearby)]
        borrowed = [series * silence for series in (from_below, nearby, also_nearby, slow_log_ratio * local)]
        errors = torch.stack([*trends, *borrowed, own_error, from_above])
        context = [(level / usual).log() / 2, (unrest.detach() + 1e-3).log() / 3 + 1, freshness, local_share]
        context += [summed_at(upper, known_below, gauges), known_nearby]
        return Evidence(
            freshness=freshness,
            from_above=from_above,
            own_error=own_error,
            sent_down=sent_down,
            trends=errors[:TRENDS],
            borrowed=errors[TRENDS : TRENDS + BORROWED],
            level=level,
            features=torch.cat([squashed(8 * errors.detach() / level), torch.stack(context).detach()]).movedim(0, -1),
        )

    def _at_neighbours(self, values: Tensor, freshness: Tensor, place: Tensor, links: Links) -> tuple[Tensor, Tensor]:
        """Two weighted means (gauges, 2, batch, steps) of the neighbours' values, and how much the first rests on.

        Before training, the weights fall with distance and with the difference in size, as in top-kriging.
        """
        likeness = self.likeness(place)
        features = links.neighbour_features
        scores = 2 * self.attention(torch.cat([features, (likeness[:, None] - likeness[links.neighbours]).abs()], -1))
        scores = scores - 1.5 * features[..., :1] - features[..., 1:2]
        weights = scores.clamp(max=8).exp() * links.is_neighbour[..., None]
        of_neighbours = torch.stack([values, freshness], 1).flatten(1).index_select(0, links.neighbours.flatten())
        sums = weights.mT @ of_neighbours.unflatten(0, links.neighbours.shape)
        total, weight = sums.unflatten(2, (2, *values.shape[1:])).unbind(2)
        # With few or far neighbours, the mean shrinks towards no correction.
        return total / (weight + 0.2), weight[:, 0] / (weight[:, 0] + 1)
