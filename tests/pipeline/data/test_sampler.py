import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.discharge import carried_forward, imputed
from pipeline.data.fitting import fit_discharge_scale
from pipeline.data.sampler import LaneSampler
from pipeline.data.scaler import Scale

nan = np.nan


@given(st.integers(1, 200), st.integers(1, 4), st.integers(1, 5), st.booleans(), st.none() | st.integers(1, 9))
def test_ranks_share_one_global_batch_from_their_own_chunks(count, ranks, per_rank, shuffle, cap):
    sampler = LaneSampler(1000 + 3 * np.arange(count), ranks * per_rank, shuffle, 0, cap)
    steps, real = sampler.epoch(2)
    parts = [sampler.epoch(2, rank, ranks) for rank in range(ranks)]
    np.testing.assert_array_equal(np.hstack([part[0] for part in parts]), steps)
    np.testing.assert_array_equal(np.hstack([part[1] for part in parts]), real)
    assert len(set(steps[real])) == real.sum()
    if cap is None:
        np.testing.assert_array_equal(np.sort(steps[real]), sampler.issue_steps)
    if not shuffle:
        assert (np.diff(steps.T[real.T]) > 0).all()
    chunks = [sampler.chunk(rank, ranks) for rank in range(ranks)]
    assert all(np.isin(part[0], chunk).all() for part, chunk in zip(parts, chunks, strict=True))
    if count >= sampler.lanes:
        np.testing.assert_array_equal(np.concatenate(chunks), sampler.issue_steps)


def test_capped_epochs_reach_every_window_in_time():
    sampler = LaneSampler(np.arange(103), 4, True, 0, most_steps=5)
    assert len(np.unique([sampler.epoch(epoch)[0] for epoch in range(60)])) == 103


def test_scaling_is_log1p_then_min_max():
    scale = Scale.between(np.array([0.0]), np.array([np.e**2 - 1]), log=True)
    np.testing.assert_allclose(scale.apply(np.array([[-1], [np.e - 1], [np.e**2 - 1]]))[:, 0], [0, 0.5, 1])
    np.testing.assert_allclose(scale.invert(np.array([[-3], [0.5], [1e9]]))[:, 0], [0, np.e - 1, np.e**5 - 1])


def test_constant_and_empty_gauges_get_a_usable_scale():
    scale, mean = fit_discharge_scale(np.array([[5, 5], [nan, nan]]), np.array([10, 30]), "log")
    assert mean.tolist() == [5, 15]
    assert scale.apply(np.array([5, 15])).tolist() == pytest.approx([0, 0])


def test_gaps_carry_the_last_value_forward():
    assert carried_forward(np.array([[nan], [2], [nan], [7]]), np.array([4])).ravel().tolist() == [4, 2, 2, 7]


def test_imputation_interpolates_the_outlet_and_regresses_the_rest():
    discharge = np.array([[2, 2], [nan, nan], [4, 6], [nan, 10], [nan, nan]])
    filled = imputed(discharge, np.array([1, -1]), np.array([0, 5]))
    np.testing.assert_allclose(filled, [[2, 2], [3, 4], [4, 6], [6, 10], [nan, nan]])
