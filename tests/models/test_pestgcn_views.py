import numpy as np
import pytest

from models.interface import TrainingData
from models.pestgcn.views import Views, dtw_distances, gauge_views
from tests.models.cases import network_of

# Gauge 0 flows to 1, and 1 and 2 to 3; they lie 30, 10, 20 and 0 km from the outlet. Node 0 has a dam and no gauge.
NETWORK = network_of([1, 2, 4, 4, -1], [1, 2, 3, 4], [1, 3, 3, -1], [35.0, 30, 10, 20, 0])
STATIONS = np.array([[1, 0], [1, 0], [0, 1], [3 / 7, 4 / 7]])
WAVE = np.sin(np.arange(40) * np.pi / 10)
FLOW = np.column_stack([WAVE, 5 * WAVE + 3, -WAVE, np.ones(40)])


def views(**settings):
    return gauge_views(
        Views(dtw_band_hours=1, **settings), TrainingData(NETWORK, FLOW, None, 3600, np.array([0, 2]), STATIONS)
    )


def test_the_graphs_of_a_small_basin():
    found = views(kernel_km=10, dtw_threshold=0.5)
    a, b, c = np.exp([-1, -4, -9])
    expected = {
        "river": [[0, b, 0, c], [b, 0, 0, a], [0, 0, 0, b], [c, a, b, 0]],
        "dynamic": [[0, 1, 0, 0], [1, 0, 0, 0], [0] * 4, [0] * 4],
        "shared_dam": [[1, 1, 0, 1], [1, 2, 0, 2], [0] * 4, [1, 2, 0, 2]],
        "shared_rain": [[1, 1, 0, 0], [1, 1, 0, 0], [0] * 4, [0.6, 0.6, 0, 0]],
        "second_order": [[0] * 4, [0] * 4, [0] * 4, [1, 0, 0, 0]],
        "correlation": [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0] * 4],
    }
    assert tuple(found) == tuple(expected)
    for name, matrix in expected.items():
        np.testing.assert_allclose(found[name], matrix, atol=1e-9, err_msg=name)


def test_thresholds_default_to_quantiles_and_switches_drop_views():
    assert views()["river"][0, 1] == pytest.approx(np.exp(-1))  # the median of 10, 20, 20 and 30 km
    assert [views(dtw_quantile=share)["dynamic"].sum() for share in (0, 1)] == [2, 6]
    assert tuple(views(meta_paths=False, dynamic=False)) == ("river", "correlation")


@pytest.mark.parametrize("band", [0, 2, 50])
def test_dtw_is_equation_8_within_its_band_on_shared_steps(band):
    flow = np.random.default_rng(band).random((36, 2))
    flow[[3, 20], [0, 1]] = np.nan
    shared = np.delete(flow, [3, 20], 0)
    one, other = ((shared - shared.mean(0)) / shared.std(0)).T
    total = np.full((35, 35), np.inf)
    total[0, 0] = 0
    for p, q in np.ndindex(34, 34):
        if abs(p - q) <= band:
            total[p + 1, q + 1] = abs(one[p] - other[q]) + min(total[p, q + 1], total[p + 1, q], total[p, q])
    assert dtw_distances(flow, band)[0, 1] == pytest.approx(total[-1, -1] / 34)
