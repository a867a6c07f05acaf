import numpy as np
import pytest

from pipeline.metrics import score


def test_every_metric_on_a_case_worked_by_hand():
    scores = score(np.array([1, 2, np.nan, 3]), np.array([2, 4, 9, 6.0]))
    rmse = (14 / 3) ** 0.5
    expected = {"nse": -6, "kge": 1 - 2**0.5, "nrmse": 50 * rmse, "nmae": 100, "mape": 100, "pbias": 100, "mae": 2}
    assert scores == pytest.approx(expected | {"rmse": rmse, "peak_time_error_h": np.nan}, nan_ok=True)


def test_the_mean_flow_scores_its_textbook_values():
    scores = score(np.array([0, 2, 4.0]), np.full(3, 2.0))
    assert (scores["nse"], scores["kge"], scores["mape"]) == pytest.approx((0, 1 - 2**0.5, 25))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, 0, 0.1])
def test_empty_and_constant_gauges_score_nan(value):
    scores = score(np.full(7, value, float), np.arange(7.0), 1)
    assert np.isnan([scores["nse"], scores["kge"], scores["peak_time_error_h"]]).all()


def test_peak_time_error_is_the_mean_shift_of_the_floods():
    def floods(*peaks):
        return sum(np.exp(-(((np.arange(600) - peak) / 5) ** 2)) for peak in peaks)

    assert score(floods(100, 400), floods(104, 398), 3)["peak_time_error_h"] == 9
