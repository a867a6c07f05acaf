"""PESTGCN's graphs of the gauges (section 2.3 and equation 22). Row i lists the gauges that gauge i hears."""

import itertools

import numpy as np
import pandas as pd

from pipeline.conf.learning import Views
from pipeline.terrain.graph import BasinGraph

VIEW_NAMES = ("river", "dynamic", "shared_dam", "shared_rain", "second_order", "correlation")
LEAST_SHARED_STEPS = 30


def gauge_views(
    settings: Views, graph: BasinGraph, rain_stations: np.ndarray, discharge: np.ndarray, step_s: int
) -> dict[str, np.ndarray]:
    """`rain_stations` (gauges, stations) holds shares of catchments; `discharge` is the training period's."""
    gauges = graph.gauges
    next_above = np.arange(len(gauges.node))[:, None] == gauges.downstream
    above = np.linalg.inv(np.eye(len(next_above)) - next_above).round()  # sums the paths of every length
    views = {"river": _river_kernel(settings, above, graph.attributes["to_outlet_km"][gauges.node])}
    if settings.dynamic or settings.meta_paths:
        similar = _similar(settings, dtw_distances(discharge, int(settings.dtw_band_hours * 3600 // step_s)))
    if settings.dynamic:
        views["dynamic"] = similar
    if settings.meta_paths:
        regulated, rained_on = above[:, graph.nearest_gauge()[graph.dams.node]], rain_stations.astype(np.float64)
        # Unit rows, so that a finer rain grid does not make the path fainter beside the self-loops.
        rained_on /= np.linalg.norm(rained_on, axis=1, keepdims=True).clip(1e-30)
        views["shared_dam"] = regulated @ regulated.T
        views["shared_rain"] = rained_on @ rained_on.T @ similar
        views["second_order"] = np.linalg.matrix_power(next_above.astype(float), 2)
    correlation = pd.DataFrame(discharge).corr(min_periods=LEAST_SHARED_STEPS).to_numpy()
    return views | {"correlation": np.where(correlation > settings.correlation_threshold, correlation, 0)}


def dtw_distances(discharge: np.ndarray, band_steps: int) -> np.ndarray:
    """Equations 7 and 8 on the standardised steps that two gauges share, per step. NaN if they share too few."""
    from dtaidistance import dtw

    distances = np.full((discharge.shape[1],) * 2, np.nan)
    for one, other in itertools.combinations(range(len(distances)), 2):
        pair = discharge[:, [one, other]].astype(np.float64)
        pair = pair[~np.isnan(pair).any(1)]
        if len(pair) >= LEAST_SHARED_STEPS and np.ptp(pair, axis=0).all():
            series = np.ascontiguousarray(((pair - pair.mean(0)) / pair.std(0)).T)
            cost = dtw.distance_fast(*series, window=band_steps + 1, inner_dist="euclidean", use_pruning=False)
            distances[one, other] = distances[other, one] = cost / len(pair)
    return distances


def _river_kernel(settings: Views, above: np.ndarray, to_outlet_km: np.ndarray) -> np.ndarray:
    """Equation 6, between gauges of which one's water passes the other."""
    linked = (above + above.T > 0) & ~np.eye(len(above), dtype=bool)
    if not linked.any():
        return np.zeros(above.shape)
    distance_km = np.abs(to_outlet_km[:, None] - to_outlet_km)
    width_km = settings.kernel_km or np.quantile(distance_km[np.triu(linked)], settings.kernel_quantile)
    return linked * np.exp(-((distance_km / width_km) ** 2))


def _similar(settings: Views, distances: np.ndarray) -> np.ndarray:
    """Equation 9."""
    known = distances[np.triu(~np.isnan(distances))]
    if not len(known):
        return np.zeros(distances.shape)
    return (distances <= (settings.dtw_threshold or np.quantile(known, settings.dtw_quantile))).astype(float)
