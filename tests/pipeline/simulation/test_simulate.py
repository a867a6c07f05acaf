import numpy as np
import pandas as pd
import pytest

from pipeline.errors import InputError
from pipeline.simulation import water
from pipeline.store.graph import read_graph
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


def test_a_reservoir_holds_back_a_flood_and_spills_when_full():
    inflow = np.zeros(5000)
    inflow[10:20] = 100
    held, spilled = (water.released(inflow, storage_m3) for storage_m3 in (1e7, 1e6))
    assert held.max() < 5
    assert spilled.max() == pytest.approx(100)
    np.testing.assert_allclose([held.sum(), spilled.sum()], inflow.sum(), rtol=1e-6)


def test_a_dam_changes_the_flow_below_it_and_nowhere_else(tiny):
    tiny.call("simulate", "basin.simulation.gauges=5")
    natural = pd.read_csv(tiny.root / "discharge.csv", index_col=0)
    for command in ("simulate", "preprocess"):
        tiny.call(
            command, "basin.simulation.gauges=5", f"basin.dams.file={tiny.root / 'dams.csv'}", "replace_graph=true"
        )
    dammed = pd.read_csv(tiny.root / "discharge.csv", index_col=0)
    graph = read_graph(tiny.folder / "graph.h5")
    below = graph.catchment_weights()[:, graph.dams.node[0]] > 0
    assert 2 <= below.sum() < 5
    assert [not dammed[name].equals(natural[name]) for name in graph.gauges.id] == below.tolist()
    (regulated,) = pd.read_csv(tiny.folder / "gauges.csv").query("regulated").id
    assert dammed[regulated].std() < 0.6 * natural[regulated].std()
    np.testing.assert_allclose(dammed.mean(), natural.mean(), rtol=0.15)
