"""A live feed beside its gauge's own record."""

import numpy as np
import pytest
from scipy import signal

from pipeline.forcing.record_screen import Record, unlike_record
from pipeline.forcing.screen import Supply

DAY_S = 86_400
RAIN = np.random.default_rng(0).exponential(3, 2000)
FLOW = 20 + signal.lfilter([2], [1, -0.85], RAIN)  # about 60 m3/s, and never 120
RECORD = Record(5000, np.median(FLOW), FLOW.max(), FLOW)


def set_aside(flow, rain=RAIN[-60:]):
    supply = Supply(rain[:, None], np.zeros((len(rain), 1)))
    return np.flatnonzero(unlike_record(flow, 0, RECORD, supply, DAY_S)).tolist()


@pytest.mark.parametrize("factor", [0, 0.001, 1 / 35.31, 20, 35.31, 100, 1000])
@pytest.mark.parametrize("rows", [range(59, 60), range(50, 60), range(30, 34)])
def test_a_spike_or_a_slip_of_units_is_set_aside_and_its_end_is_believed(factor, rows):
    flow = FLOW[-60:].copy()
    flow[rows] *= factor
    assert set_aside(flow) == list(rows)


@pytest.mark.parametrize("factor", [0.001, 1 / 35.31, 35.31, 1000])
def test_a_feed_that_is_in_other_units_throughout_is_set_aside(factor):
    assert set_aside(FLOW[-60:] * factor) == list(range(60))


def test_a_record_flood_gets_through():
    flow, rain = FLOW[-60:].copy(), RAIN[-60:].copy()
    flow[-4:] = [300, 900, 2500, 1500]  # it builds up, as from melt
    assert set_aside(flow) == []
    flow[-4:] = [60, 60, 5000, 2000]
    assert set_aside(flow) == [58, 59]
    rain[-2] = 120
    assert set_aside(flow, rain) == []
