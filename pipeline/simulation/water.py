"""Made-up weather and rivers: moving storms, a soil bucket in every rain cell, and routing by travel time."""

import numpy as np
from scipy import signal, sparse

STORMS_PER_DAY = 0.45
STORM_MM_KM2 = 44_000  # the mean volume of one
SOIL_MM, EVAPORATION_MM_H, PERCOLATION_MM_H = 120, 0.14, 0.06
HILLSLOPE_H, GROUNDWATER_H, RIVER_KM_H = 9, 300, 3.0
DRAWDOWN_H = 240


def storms(
    x_km: np.ndarray, y_km: np.ndarray, hours: int, rng: np.random.Generator, mm_day: float | None = None
) -> np.ndarray:
    """Rain (hours, y, x) in mm: cells that drift east, grow and decay; if given, about `mm_day` on average."""
    rain = np.zeros((hours, len(y_km), len(x_km)), np.float32)
    extent = max(np.ptp(x_km), np.ptp(y_km))
    count = hours / 24 * STORMS_PER_DAY * max(1, extent / 80)
    if mm_day:
        count = hours / 24 * mm_day * np.ptp(x_km) * np.ptp(y_km) / STORM_MM_KM2
    for _ in range(rng.poisson(count)):
        middle, life, peak_mm = rng.uniform(0, hours), rng.uniform(3, 14), rng.lognormal(0.9, 0.7)
        radius, speed, heading = rng.uniform(8, 35), rng.uniform(2, 12), rng.normal(0.3, 0.6)
        x, y = rng.uniform(x_km.min(), x_km.max()), rng.uniform(y_km.min(), y_km.max())
        for hour in range(max(0, int(middle - life / 2) + 1), min(hours, int(middle + life / 2) + 1)):
            moved = speed * (hour - middle)
            along_x = np.exp(-(((x_km - x - moved * np.cos(heading)) / radius) ** 2) / 2)
            along_y = np.exp(-(((y_km - y - moved * np.sin(heading)) / radius) ** 2) / 2)
            rain[hour] += peak_mm * np.cos(np.pi * (hour - middle) / life) ** 2 * np.outer(along_y, along_x)
    return rain.round(1)


def temperature_extremes(lat: np.ndarray, days: np.ndarray, rain_mm: np.ndarray) -> dict[str, np.ndarray]:
    """tmin and tmax (days, y, x) in degC, from latitude and season. A rainy day has a narrower range."""
    day_of_year = (days - days.astype("datetime64[Y]")).astype(int)
    summer = np.cos(2 * np.pi * (day_of_year - 200) / 365.25)[:, None]
    mean = (28 - 0.011 * lat**2 + 0.33 * lat * summer).clip(-35)[..., None]
    half_range = 3 + 3.5 * np.exp(-rain_mm / 5)
    return {name: (mean + sign * half_range).round(1).astype(np.float32) for name, sign in (("tmin", -1), ("tmax", 1))}


def runoff(rain_mm: np.ndarray) -> np.ndarray:
    """What reaches the streams (hours, cells) in mm: wetter soil sheds more of the rain."""
    soil = np.full(rain_mm.shape[1], 0.6 * SOIL_MM)
    hillslope, groundwater = np.zeros_like(soil), np.full_like(soil, PERCOLATION_MM_H * 0.6**2 * GROUNDWATER_H)
    out = np.empty_like(rain_mm)
    for hour, rain in enumerate(rain_mm):
        wetness = np.minimum(soil / SOIL_MM, 1)
        shed, percolation = rain * wetness**2, PERCOLATION_MM_H * wetness**2
        soil += rain - shed - percolation - EVAPORATION_MM_H * wetness
        out[hour] = hillslope / HILLSLOPE_H + groundwater / GROUNDWATER_H
        hillslope += shed - hillslope / HILLSLOPE_H
        groundwater += percolation - groundwater / GROUNDWATER_H
    return out


def discharge(
    runoff_mm: np.ndarray, rain_cell: np.ndarray, distance_km: np.ndarray, area_km2: np.ndarray | float
) -> np.ndarray:
    """Flow (hours,) in m3/s at a gauge whose catchment cells lie under `rain_cell`, `distance_km` upstream."""
    lag = (distance_km / RIVER_KM_H).astype(int)
    area = sparse.csr_array((np.full(len(lag), area_km2), (rain_cell, lag)), (runoff_mm.shape[1], lag.max() + 1))
    by_lag, hours = runoff_mm @ area.toarray().astype(np.float32) / 3.6, np.arange(len(runoff_mm))
    arriving = sum(by_lag[(hours - delay).clip(0), delay] for delay in range(area.shape[1]))
    return _flattened(np.asarray(arriving), lag.max(), by_lag[0].sum())


def travelled(flow: np.ndarray, distance_km: float) -> np.ndarray:
    lag = int(distance_km / RIVER_KM_H)
    return _flattened(flow[(np.arange(len(flow)) - lag).clip(0)], lag, flow[0])


def _flattened(flow: np.ndarray, lag_h: int, at_first: float) -> np.ndarray:
    kept = np.exp(-1 / (1 + lag_h / 10))  # a longer river flattens the wave more
    return signal.lfilter([1 - kept], [1, -kept], flow, zi=[kept * at_first])[0]


def released(inflow: np.ndarray, storage_m3: float) -> np.ndarray:
    """A flood-control dam's outflow. Its gates are set once a day by how full it is, and when full it spills."""
    stored, outflow = min(inflow[0] * DRAWDOWN_H * 3600, storage_m3 / 2), np.empty(len(inflow))
    for hour, flow in enumerate(inflow):
        if hour % 24 == 0:
            gates = stored / (DRAWDOWN_H * 3600)
        outflow[hour] = max(gates, flow - (storage_m3 - stored) / 3600)
        stored += (flow - outflow[hour]) * 3600
    return outflow


def as_measured(flow: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a slowly drifting rating error and a few outages."""
    measured = flow * np.exp(signal.lfilter([0.005], [1, -0.98], rng.normal(size=len(flow))))
    for start in rng.integers(len(flow), size=rng.poisson(len(flow) / 2000)):
        measured[start : start + rng.integers(1, 36)] = np.nan
    return measured
