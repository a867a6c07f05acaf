"""Reading a report, as a file and in the browser."""

import html
import json
import re

import pandas as pd
from selenium.webdriver.support.select import Select

from tests.support import wait_for


def words(folder):
    page = (folder / "report.html").read_text()
    return html.unescape(re.sub("<[^>]*>", " ", page[page.index("<body>") : page.index("<script")]))


def choose(page, gauge, lead):
    """The hydrograph's traces by name, as series."""
    for name, value in (("gauge", gauge), ("lead", lead)):
        Select(page.find_element("id", name)).select_by_value(str(value))
    box = page.find_element("id", "hydrograph")
    wait_for(lambda: (box.get_attribute("data-drawn") or "").split()[:2] == [str(gauge), str(lead)], 60)
    # What plotly has placed on its axes, and not what it was given.
    traces = page.execute_script(
        """Plotly.restyle(hydrograph, {visible: true});
        return JSON.stringify(hydrograph.calcdata.map((points) =>
            ({name: points[0].trace.name, x: points.map(({x}) => x), y: points.map(({y}) => y)})))"""
    )
    return {
        own["name"]: pd.Series(own["y"], pd.to_datetime(own["x"], unit="ms"), float).dropna()
        for own in json.loads(traces)
    }


def traces_of(page, chart, **choices):
    """A chart's traces, once the options with these texts are chosen."""
    for name, text in choices.items():
        Select(page.find_element("id", name)).select_by_visible_text(text)
    box = page.find_element("id", chart)
    page.execute_script("arguments[0].scrollIntoView()", box)
    wait_for(lambda: page.execute_script("return arguments[0].dataset.drawn === choiceNow()", box), 60)
    return json.loads(page.execute_script("return JSON.stringify(arguments[0].data)", box))


def rows_of(page, table):
    """The cells' texts in the table that a CSS selector finds."""
    script = "return [...arguments[0].tBodies[0].rows].map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.execute_script(script, page.find_element("css selector", table))
