import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import Keys

from pipeline.report.overview import write_overview
from pipeline.report.world import world_map
from tests.pipeline.report.pages import rows_of, traces_of, words

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::FutureWarning")
TAG = "<img src=x onerror=alert(1)>"
# The id 01 comes in both groups, as in a cross-validation in time.
GAUGES = pd.DataFrame(
    {
        "id": ["01", "02", "01", TAG],
        "name": ["Aare", None, "Aare", ""],
        "lon": [8, 20, 8, np.nan],
        "lat": [47, 50, 47, np.nan],
        "area_km2": [10, 20, 10, 4000],
        "group": ["north", "north", TAG, TAG],
    },
    index=[0, 1, 0, 1],
)
NO_ATTRIBUTES = GAUGES[[]]


def scores(skill):
    """The same at both leads, except that the skill halves."""
    skill = np.outer(skill, [1, 0.5]).ravel()
    table = pd.DataFrame({"gauge": GAUGES.id.repeat(2).to_numpy(), "lead": [1, 2] * len(GAUGES), "skill": skill})
    known = 0 * skill
    table = table.assign(skill_low=skill - 0.01, skill_high=skill + 0.01, count=known + 9, coverage=np.nan)
    return table.assign(nse=known + 0.9, persistence_nse=known + 0.8, kge=known + 0.7, persistence_kge=known + 0.6)


def test_an_overview_pools_the_groups_links_to_them_and_finds_a_gauge(tmp_path, opened):
    attributes = pd.DataFrame({TAG: [1, 2, 3, np.nan], "empty": np.nan}, GAUGES.index)
    table, links = scores([0.2, 0.6, np.nan, -0.4]), {"north": "basin #1/report.html"}
    headline = write_overview(tmp_path, TAG, table, GAUGES, attributes, 86400, links, [f"Mind {TAG}"], True)
    assert headline == "Better than persistence at 2 of 3 gauges, at every lead up to 2 d."
    page = opened(tmp_path)
    text = page.find_element("tag name", "body").text
    assert all(own in text for own in (headline, f"Mind {TAG}", "SIMULATED", "not on the map: 1."))
    assert "nan" not in text.lower() and page.find_elements("css selector", "img, #hydrograph") == []

    dots = traces_of(page, "against-attribute", attribute=TAG, lead="1 d")[0]
    assert (dots["x"], dots["y"]) == ([1, 2], [0.2, 0.6])
    assert rows_of(page, "#part2 table") == [
        ["north", "2", "2", "2", "0", "0.40", "0.90 (0.80)", "0.70 (0.60)"],
        [TAG, "2", "1", "0", "1", "-0.40", "0.90 (0.80)", "0.70 (0.60)"],
    ]
    addresses = [link.get_property("href") for link in page.find_elements("css selector", "section a")]
    assert addresses == [(tmp_path / links["north"]).as_uri()]
    page.find_element("id", "search").send_keys("aare", Keys.ENTER)
    assert [row[:4] for row in rows_of(page, "#gauge-table")] == [
        ["01 Aare", "north", "10", "0.20"],
        ["01 Aare", TAG, "10", ""],
    ]


def test_an_overview_needs_no_positions_attributes_links_or_scores(tmp_path, opened):
    gauges = GAUGES.assign(lon=np.nan, lat=np.nan, area_km2=np.nan)
    headline = write_overview(
        tmp_path / "new", "Bare", scores([np.nan] * 4), gauges, NO_ATTRIBUTES, 3600, {}, [], False
    )
    assert "nothing to score against" in headline and "There is no map" in words(tmp_path / "new")
    assert len(rows_of(opened(tmp_path / "new"), "#gauge-table")) == 4


def test_a_map_runs_on_over_the_date_line_and_has_coasts_only_if_it_is_large():
    pacific = world_map(np.array([175, -172.0]), np.array([-40, -14.0]))
    assert pacific.places[:, 0].tolist() == [175, 188]
    assert np.nanmax(pacific.backdrop[0]["x"]) > 180
    assert world_map(np.array([-1, 1.0]), np.array([51, 52.0])).backdrop == []
