import numpy as np
import pytest
import torch
from scipy.special import ndtri

from models import QUANTILES
from pipeline.data.calibration import covered_counts, fit_stretch, stretched

BAND = np.broadcast_to(ndtri(QUANTILES), (4000, 3, 2, 5))


def fitted(spread, weight=1.0):
    """A standard normal band, and targets (gauges, leads) of another spread."""
    target = torch.tensor(np.random.default_rng(0).normal(size=BAND.shape[:3]) * spread)[None]
    counts = covered_counts(torch.tensor(BAND)[None], target, torch.ones_like(target) * weight, torch.full((3,), -1e3))
    return fit_stretch(counts.numpy()), target[0]


def test_each_leads_band_comes_to_cover_nine_tenths():
    stretch, target = fitted([0.8, 2])
    np.testing.assert_allclose(stretch, [[0.8, 2]] * 3, rtol=0.04)
    band = stretched(BAND, stretch)
    np.testing.assert_allclose(((band[..., 0] < target.numpy()) & (target.numpy() < band[..., -1])).mean(0), 0.9, 0.02)
    assert np.diff(band).min() > 0


def test_dry_spells_do_not_shrink_the_band():
    band = torch.tensor(BAND)[None] + 10
    target = torch.tensor(np.random.default_rng(0).normal(10, size=BAND.shape[:3]))[None]
    band[:, 1000:] = target[:, 1000:] = 0
    counts = covered_counts(band, target, torch.ones_like(target), no_flow=torch.zeros(3))
    np.testing.assert_allclose(fit_stretch(counts.numpy()), 1, rtol=0.07)


def test_a_gauge_leans_on_the_others_and_an_empty_one_takes_theirs():
    low, high, empty = fitted([[1], [2], [50]], torch.tensor([[1], [1], [0]]))[0][:, 0]
    assert 1 < low < empty < high < 2


@pytest.mark.parametrize(("spread", "weight", "stretch"), [(0, 1, 0.4), (100, 1, 4), (2, 0, 1)])
def test_the_stretch_has_limits_and_needs_observations(spread, weight, stretch):
    np.testing.assert_allclose(fitted(spread, weight)[0], stretch, rtol=1e-6)
