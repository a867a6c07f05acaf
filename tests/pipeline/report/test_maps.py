"""Maps and grids of basins without terrain, and of very many gauges."""

from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.report import charts
from pipeline.report.cautions import cautions
from pipeline.report.outline import outline
from tests.pipeline.preparation.table_basins import GAUGES, PLACED, write_basin


@pytest.mark.parametrize(
    ("gauges", "places", "legend"),
    [
        (PLACED, [[10, 50], [10, 50.2], [10.3, 50]], "A straight line joins"),
        (GAUGES, [[0.5, 0], [0, 1], [1, 1]], "This is a diagram"),
    ],
)
def test_links_join_the_gauges_on_a_map_or_in_a_diagram(tmp_path, gauges, places, legend):
    shape = outline(write_basin(tmp_path, gauges).preprocess("basin.runoff.enabled=false"))
    low, left, right = places
    np.testing.assert_allclose(shape.gauges, places)
    np.testing.assert_allclose(shape.edges, [[left, low], [right, low]])
    assert shape.legend.startswith(legend)
    assert ("ticksuffix" in charts.map_layout(shape)["xaxis"]) == (gauges == PLACED)  # a diagram has no degrees


def test_a_grid_of_482_gauges_fits_a_screen_and_keeps_every_name_as_text():
    layout = charts.grid_layout("", [f"<b>{number}" for number in range(482)])
    assert layout["height"] < 600
    assert 482 / layout["yaxis"]["dtick"] <= charts.THINNED_LABELS
    assert layout["yaxis"]["labelalias"]["481"] == "&lt;b&gt;481"


def test_odd_gauges_and_those_without_a_record_are_among_the_cautions(tmp_path):
    site = write_basin(tmp_path)
    site.edit("discharge.csv", lambda table: table.assign(left=3 * table.left, right=np.nan))
    prepared = site.preprocess("basin.runoff.enabled=false")
    assert cautions(site.basin(), "test", prepared, SimpleNamespace(observed=prepared.index.discharge)) == [
        "No observations in this period, so no score: right.",
        "More runoff than rain in the training period: left.",
    ]
