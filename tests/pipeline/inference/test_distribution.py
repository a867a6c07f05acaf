import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from models import QUANTILES
from pipeline.inference.distribution import Forecasts, mixture
from pipeline.metrics import band_scores


def normal(mean, spread):
    return Forecasts(np.array([mean], float), norm.ppf([QUANTILES], mean, spread))


@given(st.floats(-10, 30))
def test_normal_quantiles_give_the_normal_chance_also_in_the_tails(flow):
    assert normal(10, 3).chance_above(np.array([flow])).item() == pytest.approx(norm.sf(flow, 10, 3), rel=1e-6)


def test_a_band_of_no_width_and_a_point_are_certain():
    for forecasts in (Forecasts(np.full(2, 4.0), np.full((2, 5), 4.0)), Forecasts(np.full(2, 4.0), None)):
        assert forecasts.chance_above(np.array([3.0, 4.0])).tolist() == [1, 0]


def test_a_mixture_has_the_quantiles_of_the_pooled_distributions():
    mixed = mixture([normal(10, 1), normal(20, 4)])
    assert mixed.point.item() == 15
    np.testing.assert_allclose(
        (norm.cdf(mixed.quantiles[0], 10, 1) + norm.cdf(mixed.quantiles[0], 20, 4)) / 2, QUANTILES, atol=1e-5
    )


def test_pinball_and_coverage_by_hand():
    scores = band_scores(
        np.array([2, 5, np.nan, 9]), np.array([1, 2, 3, 4]), np.array([[1, 3], [1, 3], [0, 0], [10, 12]]), (0.1, 0.9)
    )
    expected = {"pinball": (0.2 + 2.2 + 1.2) / 6, "coverage": 1 / 3, "pinball_high": 0.6, "coverage_high": 0}
    assert scores == pytest.approx(expected)
