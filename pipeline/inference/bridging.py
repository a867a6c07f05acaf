"""Standing in for weather that is late or has a hole, from an earlier weather forecast or else from the climate."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.conf.clock import label
from pipeline.conf.rain_forecast import TEMPERATURES
from pipeline.data.climate import usual_values
from pipeline.data.scaler import Scaler
from pipeline.errors import InputError
from pipeline.inference.weather_ahead import WeatherAhead


def _gaps_in(values: np.ndarray) -> list[range]:
    """The runs of rows of (steps, nodes) at which any node is missing."""
    edges = np.flatnonzero(np.diff(np.isnan(values).any(1), prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


class StandIns:
    def __init__(
        self, scalers: Sequence[Scaler], step_s: int, read_forecast: Callable[[int, int], WeatherAhead] | None
    ) -> None:
        """`read_forecast` takes an issue step and a number of steps."""
        self._scalers = scalers
        self._step_s = step_s
        self._read_forecast = functools.cache(read_forecast) if read_forecast else None

    def usual(self, name: str, steps: range, past: np.ndarray) -> np.ndarray | None:
        """(steps, nodes) from the training period, if a run has kept that. `past` holds recent values."""
        if name == "rain":
            means = [scaler.mean_forcing[name] for scaler in self._scalers if name in scaler.mean_forcing]
            return np.tile(means[0], (len(steps), 1)) if means else None
        climates = [scaler.climate[name] for scaler in self._scalers if name in scaler.climate]
        if not climates or np.isnan(past).any(1).all():
            return None
        usual = usual_values(climates[0], np.array(steps), self._step_s, past)
        never_negative = name not in TEMPERATURES and min(np.nanmin(past), climates[0].min()) >= 0
        return usual.clip(0) if never_negative else usual

    def bridge(self, name: str, values: np.ndarray, first_step: int, most_steps: int) -> list[tuple[int, str]]:
        """Fill the gaps of up to `most_steps` in (steps, nodes), in place. Returns each one's last step, and a note."""
        bridged = []
        for rows in _gaps_in(values):
            # A gap that is open at the first row may be the end of a long break, such as a winter.
            if rows.start == 0 or len(rows) > most_steps:
                continue
            steps = range(first_step + rows.start, first_step + rows.stop)
            stand_in, source = self._as_forecast(name, steps), "the weather forecast of the time"
            if stand_in is None:
                stand_in, source = self.usual(name, steps, values), "the training period's climatology"
            if stand_in is None:
                continue
            gap = values[rows.start : rows.stop]
            gap[np.isnan(gap)] = stand_in[np.isnan(gap)]
            span = f"from {label(steps[0] * self._step_s)} to {label(steps[-1] * self._step_s)}"
            bridged.append((steps[-1], f"missing {span}, and bridged with {source}"))
        return bridged

    def _as_forecast(self, name: str, steps: range) -> np.ndarray | None:
        """The mean of the members that were current when the gap began."""
        if self._read_forecast is None:
            return None
        try:
            members = self._read_forecast(steps.start - 1, len(steps)).members.get(name)
        except InputError:  # no forecast that old has been kept
            return None
        return None if members is None or np.isnan(members).any() else members.mean(0)
