"""Time the DTW distances of 33 gauges over four summers of hours. The work does not depend on the values."""

import time

import numpy as np

from models.pestgcn.views import Views, dtw_distances

discharge = np.random.default_rng(0).normal(size=(4 * 153 * 24, 33)).cumsum(0)
started = time.perf_counter()
dtw_distances(discharge, int(Views().dtw_band_hours))
print(f"{time.perf_counter() - started:.1f} s")
