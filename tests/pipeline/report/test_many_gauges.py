"""The run report of a large sample, of weights from elsewhere, and of a basin with no observations."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from pipeline import api
from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import load_checkpoint
from pipeline.inference.runs import TrainedRun
from pipeline.metrics.hindcast import Hindcast
from pipeline.metrics.tables import lead_scores, summary_scores
from pipeline.report import packing, page, sample
from pipeline.report.run_report import write_report
from tests.pipeline.preparation.table_basins import STEPS, lone_catchments, write_basin
from tests.pipeline.report.pages import choose, rows_of, traces_of, words
from tests.support import QUICK, RIVER, wait_for

COUNT = 64
TAG = '<a href="x">wet</a>'
NAMES = {5: "Rhône at Sion", 6: f"</script>{TAG}"}
ATTRIBUTE = np.arange(COUNT) % 7


class Evaluation:
    """A prepared basin, made-up forecasts for it, and weights that were trained on another."""

    def __init__(self, site, checkpoint, *arguments):
        arguments = ("basin.runoff.enabled=false", *arguments)
        self.prepared, self.settings = site.preprocess(*arguments), load(Settings, site.arguments(*arguments))
        self.run = TrainedRun(site.root / "elsewhere/weights.pt", checkpoint, {}, trained_future=4)
        issued, ids, rng = STEPS[-120:-3], self.prepared.graph.gauges.id, np.random.default_rng(0)
        flow = rng.lognormal(size=(120, len(ids))).astype(np.float32)
        truth = np.lib.stride_tricks.sliding_window_view(flow[1:], 3, 0)
        forecast = (truth * rng.lognormal(0, np.linspace(0.1, 1, len(ids))[:, None], truth.shape)).astype(np.float32)
        quantiles = forecast[..., None] * np.float32([0.5, 0.8, 1, 1.2, 2])
        observed = flow[1:].copy()
        observed[100:103] = observed[:, 1] = np.nan
        self.cast = Hindcast(issued, 86400, ids, forecast, flow[:-3], observed, 0, False, "weights.pt", quantiles)

    def report(self, folder, **changes):
        cast = dataclasses.replace(self.cast, **changes)
        scores = lead_scores(cast)
        assert len(summary_scores(cast)) == 3 * (1 + len(cast.gauge_ids))
        write_report(folder, self.settings, self.run, self.prepared, cast, scores, xr.Dataset())
        return scores


@pytest.fixture(scope="module")
def checkpoint(shared_tiny):
    return load_checkpoint(shared_tiny.run() / "best.pt")


@pytest.fixture(scope="module")
def many(tmp_path_factory, checkpoint):
    number = np.arange(COUNT)
    gauges = pd.DataFrame({"id": [f"g{own}" for own in number[::-1]], "area_km2": 100 + number})
    gauges = gauges.assign(name=pd.Series(NAMES), lon=2 * (number % 8), lat=40 + number // 8)
    site = write_basin(tmp_path_factory.mktemp("many"), gauges.to_csv(index=False))
    gauges[["id"]].assign(**{"<b>wet": ATTRIBUTE}).to_csv(site.root / "attributes.csv", index=False)
    return Evaluation(site, checkpoint, "basin.attributes.file=" + str(site.root / "attributes.csv"))


@pytest.fixture(scope="module")
def written(many, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return folder, many.report(folder)


def test_the_choosers_plot_the_scores_on_the_map_as_curves_and_against_an_attribute(written, opened):
    folder, scores = written
    browser, own = opened(folder), scores[scores.lead == 1].reset_index()
    *_, crosses, dots, _ = traces_of(browser, "score-map", score="KGE", lead="1 d")
    gauges = np.array(dots["customdata"])
    assert crosses["customdata"] == [1] and len(gauges) == COUNT - 1
    np.testing.assert_allclose(dots["marker"]["color"], own.kge[gauges], atol=1e-3)
    np.testing.assert_allclose([dots["x"], dots["y"]], [2 * (gauges % 8), 40 + gauges // 8])

    curves = {trace["name"]: trace for trace in traces_of(browser, "distributions", score="NSE")}
    assert list(curves) == ["1 d", "Persistence, 1 d", "3 d", "Persistence, 3 d"]
    for name, values in (("1 d", own.nse), ("Persistence, 1 d", own.persistence_nse)):
        np.testing.assert_allclose(curves[name]["x"][1:], np.sort(values.dropna()), atol=1e-3)
        np.testing.assert_allclose(curves[name]["y"], np.linspace(0, 1, COUNT), atol=1e-3)

    dots, medians, _ = traces_of(browser, "against-attribute", attribute="<b>wet")
    np.testing.assert_allclose(dots["x"], ATTRIBUTE[dots["customdata"]])
    np.testing.assert_allclose(dots["y"], own.nse.clip(-1)[dots["customdata"]], atol=1e-3)
    assert medians["y"][0] == pytest.approx(own.nse[ATTRIBUTE == 0].clip(-1).median(), abs=1e-3)
    assert browser.find_element("css selector", "#against-attribute .xtitle").text == "<b>wet"


def test_the_search_finds_a_gauge_by_id_or_name_and_shows_its_hydrograph(many, written, opened):
    browser = opened(written[0])
    search, gauge = browser.find_element("id", "search"), Select(browser.find_element("id", "gauge"))
    for query, label, count in (
        ("g1", "g1", 11),
        ("SION rhone", "g58 Rhône at Sion", 1),
        ("(", "g58 Rhône at Sion", 0),
    ):
        search.send_keys(Keys.CONTROL, "a")
        search.send_keys(query, Keys.ENTER)
        assert (gauge.first_selected_option.text, len(rows_of(browser, "#gauge-table"))) == (label, count)
        assert browser.find_element("id", "found").text == f"{count} found"
    box = browser.find_element("id", "hydrograph")
    assert 0 < browser.execute_script("return arguments[0].getBoundingClientRect().top", box) < 300
    plotted = {trace["name"]: trace["y"] for trace in traces_of(browser, "hydrograph") if "name" in trace}
    np.testing.assert_allclose(np.array(plotted["Observed"], float), many.cast.observed[:, 5], rtol=1.1e-3)
    # Also just after the gap in the observations.
    np.testing.assert_allclose(plotted["Persistence"][2:], many.cast.persistence[:, 5], rtol=1.1e-3)


def test_a_click_on_the_map_or_in_the_sorted_table_chooses_a_gauge_whose_name_stays_text(written, opened):
    folder, scores = written
    browser = opened(folder)
    dots = traces_of(browser, "score-map")[-2]
    mark = browser.find_elements("css selector", "#score-map .trace")[-2].find_elements("css selector", ".point")
    ActionChains(browser).move_to_element(mark[dots["customdata"].index(6)]).pause(0.3).click().perform()
    wait_for(lambda: f"g57 {NAMES[6]}, forecast" in browser.find_element("tag name", "body").text, 30)
    assert NAMES[6] in browser.find_element("css selector", "#score-map .hovertext").text
    assert browser.find_elements("css selector", "section a") == []

    heading = browser.find_elements("css selector", "#gauge-table th")[3]
    browser.execute_script("arguments[0].click()", heading)
    worst, rows = scores[scores.lead == 3].sort_values("nse").iloc[0], rows_of(browser, "#gauge-table")
    assert (rows[0][0], rows[0][3]) == (worst.gauge, f"{worst.nse:.2f} ({worst.persistence_nse:.2f})")
    assert rows[-1] == ["g62", "101", "", "", ""]
    browser.execute_script("document.querySelector('#gauge-table td').click()")
    assert Select(browser.find_element("id", "gauge")).first_selected_option.text == worst.gauge


def test_a_page_is_thinned_to_its_limit_and_says_what_it_lacks(many, written, tmp_path, opened, monkeypatch):
    assert "To keep this page small" not in words(written[0])
    most_bytes = (written[0] / "report.html").stat().st_size - 250_000
    monkeypatch.setattr(packing, "LEAST_STEPS", 50)
    monkeypatch.setattr(sample, "MOST_BYTES", 10_000)
    monkeypatch.setattr(page, "MOST_BYTES", most_bytes)
    many.report(tmp_path)
    assert (tmp_path / "report.html").stat().st_size <= most_bytes
    said = words(tmp_path)
    assert "names and marks 32 of the 64 gauges" in said and "of the 64 gauges have their own charts" in said
    assert "forecasts are drawn only 3 d ahead; the band is left out; hydrographs begin on 2020-11-12" in said

    browser = opened(tmp_path)
    forecast = choose(browser, COUNT - 1, 3)["Forecast"]
    assert forecast.index[[0, -1]].tolist() == [pd.Timestamp("2020-11-12"), pd.Timestamp("2020-12-31")]
    np.testing.assert_allclose(forecast, many.cast.forecast[-50:, -1, 2], rtol=0.011)
    for gauge, lead in ((COUNT - 1, 1), (5, 3)):
        assert "Forecast" not in choose(browser, gauge, lead)
        assert "no room for this forecast" in browser.find_element("id", "hydrograph").text


def test_many_gauges_on_one_river_are_drawn_on_its_links(checkpoint, tmp_path, opened):
    links = "".join(f"g{number},100,low\n" for number in range(COUNT))
    site = write_basin(tmp_path, f"id,area_km2,downstream_id\nlow,9000,\n{links}")
    Evaluation(site, checkpoint).report(tmp_path)
    *backdrop, crosses, dots, _ = traces_of(opened(tmp_path), "score-map")
    assert sum(trace["x"].count(None) for trace in backdrop) == COUNT  # a gap ends each link
    assert len(crosses["x"] + dots["x"]) == COUNT + 1 and "This is a diagram" in words(tmp_path)


def test_weights_from_elsewhere_need_no_history(checkpoint, tmp_path):
    evaluation = Evaluation(write_basin(tmp_path), checkpoint, "evaluate.period=train")
    evaluation.report(tmp_path)
    assert "Loss by epoch" in words(tmp_path) and "was fitted to this period" not in words(tmp_path)
    bare = dataclasses.replace(checkpoint, progress={"history": []})
    evaluation.run = dataclasses.replace(evaluation.run, checkpoint=bare)
    evaluation.report(tmp_path)
    assert "<h2>Training" not in (tmp_path / "report.html").read_text() and "Scores at" in words(tmp_path)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning", "error::FutureWarning")
@pytest.mark.parametrize("is_large", [False, True])
def test_without_any_observation_the_forecasts_are_still_shown(many, checkpoint, tmp_path, opened, is_large):
    evaluation = many if is_large else Evaluation(write_basin(tmp_path), checkpoint)
    cast = evaluation.cast
    scores = evaluation.report(tmp_path, observed=np.nan * cast.observed, persistence=np.nan * cast.persistence)
    assert scores[["nse", "kge", "skill", "coverage"]].isna().all(axis=None)
    assert "nothing to score against" in words(tmp_path) and "Skill" not in words(tmp_path)
    np.testing.assert_allclose(choose(opened(tmp_path), 2, 1)["Forecast"], cast.forecast[:, 2, 0], rtol=1.1e-3)


def test_lone_catchments_get_no_river_section(tmp_path):
    site = write_basin(tmp_path, lone_catchments(2))
    site.preprocess()
    api.run("train", *site.arguments(*QUICK, *RIVER))
    api.run("evaluate", *site.arguments("device=cpu"))
    text = (site.folder / "runs/routed/report.html").read_text()
    assert "<h2>Skill" in text and "<h2>River" not in text
