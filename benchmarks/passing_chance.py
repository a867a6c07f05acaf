"""Checks the chance of passing a level within the horizon against hindcasts, under several dependences between leads.

    python benchmarks/passing_chance.py out/rhine/runs/pretrained/val ...

Each folder holds a hindcast. A gauge's level is the 95th percentile of its flow there, and cases that start above it
are left out.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.inference.distribution import Forecasts
from pipeline.inference.passing import DECORRELATION, chance_by_lead

MOST_CASES = 20_000
DEPENDENCES = {"highest single lead": 0, "as issued": DECORRELATION, "independent leads": np.inf}

for folder in map(Path, sys.argv[1:]):
    forecasts = xr.load_dataset(folder / "forecasts.nc")
    observed = xr.load_dataset(folder / "stitched.nc").observed
    step = np.diff(observed.time).min()
    leads = forecasts.sizes["lead"]
    at_lead = [observed.reindex(time=forecasts.issue_time.values + lead * step) for lead in range(leads + 1)]
    flow = np.stack(at_lead, -1).reshape(-1, leads + 1)  # (cases, the issue time and then the leads)
    level = np.tile(observed.quantile(0.95, "time").values, forecasts.sizes["issue_time"])
    cases = np.flatnonzero(~np.isnan(flow).any(1) & (flow[:, 0] <= level))
    cases = np.random.default_rng(0).permutation(cases)[:MOST_CASES]
    passed = flow[cases, 1:].max(1) > level[cases]
    point = forecasts.discharge.values.reshape(1, -1, leads)[:, cases]
    quantiles = forecasts.discharge_quantile.values.reshape(1, len(flow), leads, -1)[:, cases]
    scores = {}
    for name, decorrelation in DEPENDENCES.items():
        chance = chance_by_lead([Forecasts(point, quantiles)], level[cases], decorrelation)[:, -1]
        scores[name] = {"mean chance": chance.mean(), "Brier": np.square(chance - passed).mean()}
    print(f"{folder}: {len(cases)} cases, of which {passed.mean():.4f} passed")
    print(pd.DataFrame(scores).round(4))

    # The rank correlation of where the observations fell in their forecasts, as that of a Gaussian copula.
    places = pd.DataFrame(Forecasts(point, quantiles).chance_above(flow[None, cases, 1:])[0])
    correlation = 2 * np.sin(np.pi / 6 * places.corr("spearman").to_numpy())
    earlier, later = np.triu_indices(leads, 1)
    exponents = np.linspace(0, 2, 201)
    misfit = np.square(((earlier + 1) / (later + 1)) ** exponents[:, None] - correlation[earlier, later]).sum(1)
    print(f"the exponent that fits the errors' correlation best: {exponents[misfit.argmin()]:.2f}")
