import re

import pytest

from pipeline import api
from pipeline.reference import reference
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_configuration_page_is_current():
    assert (ROOT / "docs/configuration.md").read_text() == reference() + "\n", "run make docs"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = {page: re.findall(r"]\((?!https?:|#)([^)#]+)", page.read_text()) for page in PAGES}
    assert [link for page, own in links.items() for link in own if not (page.parent / link).exists()] == []
    assert {ROOT / link for link in links[PAGES[0]]} >= set(PAGES[1:])


def test_the_api_gives_a_runs_results(shared_tiny):
    found = api.results(*shared_tiny.arguments[:2])  # its only run needs no name
    observed = found.stitched.observed.sel(gauge="SIM02").values[1:-2]
    error = abs(found.forecasts.discharge.sel(gauge="SIM02", lead=2) - observed).mean().item()
    assert found.scores.mae["SIM02", 2] == pytest.approx(error, rel=1e-4)
    assert (len(found.history), found.graph.gauges.id[0]) == (2, "SIM01")
    with pytest.raises(api.InputError, match="did you mean train"):
        api.run("trian")
    with pytest.raises(api.InputError, match="no such file"):
        api.results(*shared_tiny.arguments, "evaluate.period=val")
