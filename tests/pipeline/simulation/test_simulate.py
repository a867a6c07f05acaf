import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.simulation import water
from tests.support import snapshot


def test_routing_conserves_water():
    runoff = np.zeros((400, 2), np.float32)
    runoff[5] = [1, 3]
    flow = water.discharge(runoff, np.array([0, 1, 1]), np.array([0, 10, 40]), 2)
    assert flow.sum() * 3600 == pytest.approx(7 * 2 * 1000)


def test_the_same_seed_gives_the_same_files(tiny):
    before = snapshot(tiny.root)
    tiny.call("simulate")
    after = snapshot(tiny.root)
    assert all(
        before[path][1] == after[path][1] for path in (tiny.rain, tiny.root / "discharge.csv", tiny.root / "dem.tif")
    )


def test_a_file_that_was_not_simulated_is_never_replaced(tiny):
    (tiny.root / "discharge.csv").write_text("real measurements")
    before = snapshot(tiny.root)
    with pytest.raises(InputError, match=r"discharge\.csv: was not simulated"):
        tiny.call("simulate")
    assert snapshot(tiny.root) == before
