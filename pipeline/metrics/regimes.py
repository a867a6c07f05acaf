"""Scores by flow regime, for comparing runs."""

import numpy as np
import pandas as pd

from pipeline.metrics.series import score

LOW_PERCENTILE = 10
FLOOD_PERCENTILE = 95
METRICS = ["nse", "kge", "mae", "rmse", "mape", "pbias", "skill"]
MEDIAN = "(median)"


class RegimeScores:
    """`discharge` is (steps, gauges), and `targets` (issue times, leads) holds the rows of it that are forecast."""

    def __init__(
        self, gauge_ids: list[str], discharge: np.ndarray, targets: np.ndarray, persistence: np.ndarray
    ) -> None:
        self._gauge_ids = gauge_ids
        self._observed = discharge[targets].mT
        self.persistence = np.broadcast_to(persistence[..., None], self._observed.shape)
        levels = [LOW_PERCENTILE / 100, FLOOD_PERCENTILE / 100]
        low, flood = pd.DataFrame(discharge[np.unique(targets)]).quantile(levels).to_numpy()
        self._regimes = {
            "all": ~np.isnan(self._observed),
            "flood": self._observed > flood[:, None],
            "low": self._observed < low[:, None],
        }

    def of(self, forecast: np.ndarray, median_over: list[str]) -> pd.DataFrame:
        """Of (issue times, gauges, leads): by regime, gauge and lead, after the medians over the gauges."""
        rows = []
        for regime, in_regime in self._regimes.items():
            for gauge, gauge_id in enumerate(self._gauge_ids):
                for lead in range(forecast.shape[2]):
                    chosen = (in_regime[:, gauge, lead], gauge, lead)
                    observed, own = self._observed[chosen], forecast[chosen]
                    count = int((~np.isnan(own)).sum())
                    row = {"regime": regime, "gauge": gauge_id, "lead": lead + 1, "count": count}
                    rows.append(row | score(observed, own) | {"skill": _skill(observed, own, self.persistence[chosen])})
        table = pd.DataFrame(rows)
        groups = table[table.gauge.isin(median_over)].groupby(["regime", "lead"], sort=False)
        medians = groups[METRICS].median().assign(count=groups["count"].sum(), gauge=MEDIAN).reset_index()
        return pd.concat([medians, table])


def _skill(observed: np.ndarray, forecast: np.ndarray, persistence: np.ndarray) -> float:
    """On the values for which persistence has a recent observation."""
    shared = ~np.isnan(persistence)
    own, reference = (np.square((values - observed)[shared], dtype=float).sum() for values in (forecast, persistence))
    return 1 - own / reference if reference > 0 else np.nan


def over_seeds(name: str, seeds: list[pd.DataFrame]) -> pd.DataFrame:
    """The mean and the standard deviation of each metric."""
    groups = pd.concat(seeds).groupby(["regime", "gauge", "lead"], sort=False)
    table = groups[["count"]].first().join([groups[METRICS].mean(), groups[METRICS].std().add_suffix("_std")])
    table = table.reset_index().assign(run=name, seeds=len(seeds))
    return table[["run", "seeds", *table.columns[:-2]]]
