"""How often the 90% interval of a return period's flow holds the true one, on records drawn from a known GEV."""

import numpy as np
from scipy.stats import genextreme

from pipeline.inference.return_periods import return_flows

RECORDS = 1000
PERIODS = np.array([2, 5, 20, 100])

print(f"return periods {PERIODS}")
for shape in (0.1, -0.1, -0.3):
    river = genextreme(shape, 100, 35)
    truth = river.isf(1 / PERIODS)[:, None]
    for years in (10, 30):
        flows = return_flows(list(river.rvs((RECORDS, years), random_state=1)), PERIODS.tolist())
        print(f"shape {shape}, {years} years: {((flows.low <= truth) & (truth <= flows.high)).mean(1)}")
