"""The reports in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.text import Text
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from pipeline.inference import flood
from pipeline.store.graph import read_graph
from tests.pipeline.report.pages import choose
from tests.support import QUICK, forecasts, wait_for, write_places

NAMES = {"SIM01": "<script>alert(1)</script>", "SIM02": "=1+1", "SIM03": r'<a href="x">$\oops$</a>'}


def assert_plotted(plotted, stored, lead=0):
    stored = stored.to_series().dropna()
    assert plotted.index.tolist() == (stored.index + pd.Timedelta(hours=lead)).tolist()
    np.testing.assert_allclose(plotted, stored, rtol=1.1e-3, atol=2e-5)


def test_a_choice_of_gauge_and_lead_plots_the_stored_values(shared_stream, opened):
    run = shared_stream.run("s")
    page, stored = opened(run), xr.load_dataset(run / "forecasts.nc")
    scores = pd.read_csv(run / "scores.csv").set_index(["gauge", "lead"])
    for gauge, lead in ((1, 1), (2, 4)):
        traces, own = choose(page, gauge, lead), stored.isel(gauge=gauge).sel(lead=lead)
        assert_plotted(traces["Forecast"], own.discharge, lead)
        assert_plotted(traces["Observed"], forecasts(run, "observed", "stitched.nc")[:, gauge])
        band = traces["5\N{EN DASH}95% band"].groupby(level=0)
        assert_plotted(band.min(), own.discharge_quantile[:, 0], lead)
        assert_plotted(band.max(), own.discharge_quantile[:, -1], lead)
        row, errors = scores.loc[own.gauge.item(), lead], (traces["Persistence"] - traces["Observed"]).abs()
        assert errors.mean() == pytest.approx(row.persistence_mae, rel=0.05)
        text = page.find_element("tag name", "body").text
        assert f"{own.gauge.item()} simulated, forecast {lead} h ahead" in text
        assert f"{row.nse:z.2f} ({row.persistence_nse:z.2f})" in text
    assert "SIMULATED" in text and "This is a hindcast" in text and "Attention on flow edges" in text

    largest = page.find_element("css selector", "tr[data-zoom]:not([hidden])")
    peak, observed_m3s = (cell.text for cell in largest.find_elements("tag name", "td")[:2])
    assert float(observed_m3s) == pytest.approx(traces["Observed"].max(), rel=0.01)
    page.execute_script("arguments[0].click()", largest)
    start = (pd.Timestamp(peak) - pd.Timedelta(days=4)).tz_localize("UTC").timestamp() * 1000
    shown = "const axis = hydrograph._fullLayout.xaxis; return axis.r2l(axis.range[0])"
    wait_for(lambda: page.execute_script(shown) == start, 60)
    whole = traces["Observed"].index[0].tz_localize("UTC").timestamp() * 1000
    page.execute_script("Plotly.relayout(hydrograph, {'xaxis.autorange': true})")  # as a double click does
    wait_for(lambda: page.execute_script(shown) == whole, 60)


def test_a_comparison_plots_each_run(shared_stream, tmp_path, opened):
    site = shared_stream.copy(tmp_path / "site")
    site.call("compare")
    page = opened(site.folder / "compare/all")
    traces = choose(page, 2, 1)
    for run in ("s", "hydrogat"):
        assert_plotted(traces[run], forecasts(site.run(run))[:, 2, 0], 1)
    skill = {run: pd.read_csv(site.run(run) / "scores.csv").groupby("lead").skill.median() for run in ("s", "hydrogat")}
    drawn = page.execute_script("return charts[0].traces[0].z")
    np.testing.assert_allclose(drawn, [skill["hydrogat"], skill["s"]], rtol=1e-3, atol=1e-4)


def test_names_stay_text(tiny, opened, monkeypatch):
    gauges = pd.read_csv(tiny.root / "gauges.csv").replace(NAMES).assign(name="</script><!--")
    gauges.to_csv(tiny.root / "gauges.csv", index=False)
    with tiny.discharge() as table:
        table.columns = table.columns.map(NAMES)
    drawn, save = [], Figure.savefig

    def recorded(figure, *arguments, **options):
        save(figure, *arguments, **options)  # fails on the dollars, if they are read as a formula
        drawn.extend(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", recorded)
    shutil.rmtree(tiny.run())
    tiny.call("preprocess")
    tiny.call("train", *QUICK)
    tiny.call("evaluate", "device=cpu")
    tiny.call("compare")
    labels = [f"{name} </script><!--" for name in NAMES.values()]
    assert set(labels) <= set(drawn)
    for folder, table in ((tiny.run(), "scores.csv"), (tiny.folder / "compare/all", "compare.csv")):
        page = opened(folder)  # an alert would make the next command fail
        assert [option.text for option in Select(page.find_element("id", "gauge")).options] == labels
        ticks = page.execute_script("return [...document.querySelectorAll('.ytick')].map((tick) => tick.textContent)")
        assert all(any(tick.startswith(name) for tick in ticks) for name in NAMES.values())
        assert page.find_elements("css selector", ".chart a") == []
        assert "'=1+1" in set(pd.read_csv(folder / table).gauge)


def test_the_river_map_plays_the_flood_and_a_click_gives_a_reachs_hydrograph(river, opened, monkeypatch):
    graph = read_graph(river.folder / "graph.h5")
    ungauged = np.setdiff1d(np.argsort(graph.attributes["upstream_area_km2"])[-8:], graph.gauges.node)
    node, name = ungauged[0], NAMES["SIM03"]
    monkeypatch.setattr(flood, "MOST_REACHES", 8)
    monkeypatch.setattr(flood, "MOST_FRAMES", 20)
    places = write_places(river.root / "places.csv", graph.outlets()[[node]], id=[name], name=NAMES["SIM01"])
    river.call("evaluate", "device=cpu", "run=r", places)
    page, stored = opened(river.run("r")), forecasts(river.run("r")).sel(lead=1)
    chart, clock = (page.find_element("id", own) for own in ("reach", "clock"))
    text = page.find_element("tag name", "body").text
    assert f"Of {len(graph.downstream)} reaches" in text and "Learned travel times" in text
    assert f"{name} {NAMES['SIM01']}" in text
    peak = forecasts(river.run("r"), "observed", "stitched.nc").sel(gauge="SIM01")[:-3].to_series().idxmax()
    assert clock.text == f"{peak:%Y-%m-%d %H:%M} UTC"

    def assert_shows(site):
        wait_for(lambda: site in chart.text, 30)
        x, y = page.execute_script("return [arguments[0].data[0].x, arguments[0].data[0].y]", chart)
        assert 5 < len(x) <= 20
        expected = stored.sel(gauge=site, issue_time=pd.to_datetime(x) - pd.Timedelta("1h"))
        np.testing.assert_allclose(y, expected, rtol=1.2e-3, atol=2e-5)

    assert_shows("SIM01")
    box = page.find_element("id", "river-map")
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", box)
    midway = graph.outlets()[[node, graph.downstream[node]]].mean(0).tolist()
    to_pixels = """const [box, [x, y]] = arguments, {xaxis, yaxis, width, height} = box._fullLayout;
        return [xaxis._offset + xaxis.l2p(x) - width / 2, yaxis._offset + yaxis.l2p(y) - height / 2]"""
    ActionChains(page).move_to_element_with_offset(box, *page.execute_script(to_pixels, box, midway)).click().perform()
    assert_shows(name)
    assert page.find_elements("css selector", ".chart a") == []
    Select(page.find_element("id", "gauge")).select_by_value("2")
    assert_shows("SIM03")

    def drawn():
        return page.execute_script("return JSON.stringify(arguments[0].data.map(({x}) => x))", box)

    at_peak, slider = drawn(), page.find_element("id", "frame")
    slider.send_keys(Keys.HOME)
    wait_for(lambda: drawn() != at_peak, 30)
    assert pd.Timestamp(clock.text) < peak.tz_localize("UTC")
    button = page.find_element("id", "play")
    button.click()
    wait_for(lambda: slider.get_property("value") == slider.get_property("max") and button.text == "Play", 60)
