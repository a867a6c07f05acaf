import json
import shutil

import pytest
from selenium import webdriver

from tests.support import need, wait_for


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    need(program and driver, "install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{argument}")
    options.add_argument("--window-size=1366,900")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "America/Chicago"})  # times stay UTC
        yield browser


@pytest.fixture
def opened(browser):
    """Opens a report and draws all of it. Afterwards the console must be silent, and nothing else requested."""
    pages = []

    def open_report(folder, name="report.html"):
        pages.append((folder / name).as_uri())
        browser.get(pages[-1])
        for box in browser.find_elements("css selector", ".chart"):
            browser.execute_script("arguments[0].scrollIntoView()", box)
            wait_for(lambda box=box: box.get_attribute("data-drawn"), 60)
        return browser

    browser.get("about:blank")
    browser.get_log("performance")
    yield open_report
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith(("data:", "blob:", "chrome:"))} == set(pages)
