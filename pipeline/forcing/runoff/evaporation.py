"""Potential evaporation by Hargreaves. Equation numbers are those of FAO Irrigation and Drainage Paper 56."""

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import times

SOLAR_MJ_M2_MIN = 0.0820
MM_PER_MJ_M2 = 0.408


def hargreaves_mm(radiation_mj_m2: np.ndarray, mean_c: np.ndarray, range_c: np.ndarray) -> np.ndarray:
    """Equation 52, over whatever time the radiation is summed."""
    return 0.0023 * MM_PER_MJ_M2 * radiation_mj_m2 * np.maximum(mean_c + 17.8, 0) * np.sqrt(np.maximum(range_c, 0))


def radiation_mj_m2(steps: np.ndarray, step_s: int, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Extraterrestrial radiation (steps, nodes) during each step: equations 21 to 25 and 28."""
    starts = times(steps if step_s == DAY_S else steps - 1, step_s)
    days, day = np.unique(starts.astype("datetime64[D]"), return_inverse=True)
    season = 2 * np.pi / 365 * ((days - days.astype("datetime64[Y]")).astype(int)[:, None] + 1)
    declination, latitude = 0.409 * np.sin(season - 1.39), np.radians(lat)
    steady, turning = np.sin(latitude) * np.sin(declination), np.cos(latitude) * np.cos(declination)
    sunset = np.arccos((-steady / turning).clip(-1, 1))
    whole_day = 2 * (steady * sunset + turning * np.sin(sunset))

    def so_far(seconds: np.ndarray) -> np.ndarray:
        """The sine of the sun's elevation, integrated over the hour angle."""
        turns = seconds[:, None] / DAY_S + lon / 360
        midnights = np.floor(turns)
        angle = (2 * np.pi * (turns - midnights - 0.5)).clip(-sunset[day], sunset[day])
        return midnights * whole_day[day] + steady[day] * angle + turning[day] * np.sin(angle)

    seconds = starts.astype(np.int64) % DAY_S
    nearness = 1 + 0.033 * np.cos(season[day])
    return 12 * 60 / np.pi * SOLAR_MJ_M2_MIN * nearness * (so_far(seconds + step_s) - so_far(seconds)).clip(0)
