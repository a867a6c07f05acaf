"""From a zone's weather to its runoff. One network serves all zones, and runs once through past and future alike."""

import torch
from torch import Tensor, nn

from models import SIGNATURES
from models.layers.embedding import AttributeEmbedding, ChannelEmbedding
from models.routed.filters import store_outflow
from models.routed.reaches import Reaches

# Rain and runoff are counted in this unit, which is of the order of a humid catchment's runoff.
UNIT_MM_PER_DAY = 3.0
DAY_S = 86_400
M3S_PER_KM2 = UNIT_MM_PER_DAY * 1000 / DAY_S  # of one unit of runoff
PLACE_WIDTH = 16
INPUT_WIDTH = 24
# A short record gives other signatures than a long one, so training must not lean on their last digit.
SIGNATURE_NOISE = 0.15
# A catchment turns from dry to wet within one storm, so the shares must answer sharply to the state.
SHARE_STEEPNESS = 2
# The time constants of the linear stores that carry the rain's shares.
STORE_STEPS = (0.4, 1.5, 4, 12, 36, 108)


class Places(nn.Module):
    """Describes each zone by a vector, from its attributes, climate and size."""

    def __init__(self, attributes: tuple[str, ...], weather: tuple[str, ...], dropout: float) -> None:
        super().__init__()
        hidden = 2 * PLACE_WIDTH
        self.attributes = AttributeEmbedding(attributes, hidden)
        self.climate = ChannelEmbedding(weather, hidden)
        self.geometry = nn.Linear(4, hidden)
        self.out = nn.Sequential(nn.Tanh(), nn.Dropout(dropout), nn.Linear(hidden, PLACE_WIDTH))

    def forward(self, reaches: Reaches, mean_weather: Tensor) -> Tensor:
        sizes = torch.stack([reaches.area_km2 / 200, reaches.drained_km2 / 500], 1).log() / 2
        geometry = self.geometry(torch.cat([sizes, reaches.terrain], 1))
        return self.out(self.attributes(reaches.attributes) + self.climate(mean_weather) + geometry)


class Signatures(nn.Module):
    """What the statistics of a gauge's record add to the description of its zones."""

    def __init__(self) -> None:
        super().__init__()
        hidden = 4 * PLACE_WIDTH
        self.layers = nn.Sequential(nn.Linear(SIGNATURES, hidden), nn.Tanh(), nn.Linear(hidden, PLACE_WIDTH))

    def forward(self, signatures: Tensor) -> Tensor:
        noise = SIGNATURE_NOISE * torch.randn_like(signatures) if self.training else 0
        return self.layers(signatures.nan_to_num() + noise) * signatures[:, :1].isfinite()


class Runoff(nn.Module):
    """runoff = gain * (slow + the outflow of linear stores, each of which gets a share of the rain).

    An LSTM gives the slow part and the shares. Since they are shares, a record storm gives a record flood.
    """

    store_steps: Tensor

    def __init__(self, weather: tuple[str, ...], optional: tuple[str, ...], width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.weather = ChannelEmbedding(weather, INPUT_WIDTH)
        self.rain = nn.Parameter(torch.randn(INPUT_WIDTH) * 0.3)
        self.place = nn.Linear(PLACE_WIDTH, INPUT_WIDTH)
        self.lstm = nn.LSTM(INPUT_WIDTH, width, batch_first=True)
        self.out = nn.Linear(width, 1 + len(STORE_STEPS))
        self.offsets = nn.Linear(PLACE_WIDTH, 2 + len(STORE_STEPS))
        with torch.no_grad():  # the forget gates start with memories of 2 to 50 steps
            self.lstm.get_parameter("bias_hh_l0")[width : 2 * width] = torch.linspace(0, 4, width)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)
        self.absent = ChannelEmbedding(optional, INPUT_WIDTH) if optional else None
        self.register_buffer("store_steps", torch.tensor(STORE_STEPS), persistent=False)

    def forward(
        self, weather: Tensor, is_absent: Tensor | None, rain: Tensor, place: Tensor, precision: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """The runoff (zones, batch, steps), and the LSTM's state (zones, batch, steps, width).

        `weather` is (zones, batch, steps, channels), `rain` (zones, batch, steps) and `place` (zones, batch, width).
        """
        inputs = self.weather(weather) + self.rain * rain.log1p()[..., None] + self.place(place)[:, :, None]
        if self.absent:  # an absent channel holds its mean, which must not pass for mild weather
            inputs = inputs + self.absent(is_absent)
        state = self.lstm(inputs.flatten(0, 1) / 2)[0].unflatten(0, rain.shape[:2])
        # The same features are dropped all along a chunk, or the runoff would flicker. None is dropped for the shares:
        # they are convex in the state, and would come out larger in training than afterwards.
        kept = nn.functional.dropout(state.new_ones(*rain.shape[:2], 1, state.shape[-1]), self.dropout, self.training)
        kept = nn.functional.pad(kept, (0, 0, 0, len(STORE_STEPS)), value=1)
        log_gain, offsets = self.offsets(place)[..., None].tensor_split([1], 2)
        slow, shares = ((self.out.weight * kept) @ state.mT + self.out.bias[:, None] + offsets).tensor_split([1], 2)
        # Before training, each store gets 8% of the rain.
        quick = store_outflow(
            (SHARE_STEEPNESS * shares - 2.5).sigmoid() * rain[:, :, None], self.store_steps.to(precision)
        )
        return log_gain[:, :, 0].exp() * (nn.functional.softplus(2 * slow[:, :, 0] - 1) + quick.clamp(min=0)), state
