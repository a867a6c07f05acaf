"""The same figures as the `neuralhydrology` package, on Posina's record at other steps and with gaps."""

import numpy as np
import pandas as pd
import pytest

from pipeline.metrics import all_scores
from tests.pipeline.metrics.peer import neuralhydrology_scores


@pytest.mark.parametrize(("step_h", "lead"), [(1, 1), (1, 9), (1, 72), (3, 2), (24, 2)])
@pytest.mark.parametrize("gaps", [False, True])
def test_the_metrics_agree(real_data, step_h, lead, gaps):
    record = pd.read_csv(real_data / "posina/discharge.csv", index_col=0, parse_dates=True).iloc[:, 0]
    observed = record.tz_localize(None).resample(f"{step_h}h").mean()
    rng = np.random.default_rng(0)
    # Late, damped, noisy and sometimes dry, so that no metric is at its ideal.
    forecast = (observed.shift(lead).ewm(3).mean() ** 0.9 * rng.lognormal(0, 0.05, len(observed)) - 0.3).clip(0)
    if gaps:
        observed = observed.mask(rng.random(len(observed)) < 0.02)
    expected = neuralhydrology_scores(observed, forecast, step_h)
    ours = all_scores(observed.to_numpy(), forecast.to_numpy(), step_h)
    assert {name: ours[name] for name in expected} == pytest.approx(expected, rel=1e-5)
