"""Time how long a report.html takes to draw in headless Chromium, from the request for the file.

Wall time, and the CPU time of all the browser's processes, which a busy machine changes less.
Each repeat starts a new browser. Needs selenium, chromium and chromedriver."""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
from selenium import webdriver

# Each script ends when its charts are painted: two frames after they are drawn.
PAINTED = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
FIRST_SCREEN = f"""const isDrawn = (box) => box.dataset.drawn || box.getBoundingClientRect().top > innerHeight;
    const wait = () => (boxes.every(isDrawn) ? {PAINTED} : setTimeout(wait, 10));
    wait()"""
EVERY_CHART = f"Promise.all(boxes.map(draw)).then(() => {PAINTED})"
ANOTHER_GAUGE = f"""chooseGauge(choices.gauge.options[choices.gauge.length >> 1].value);
    Promise.all(boxes.map(draw)).then(() => {PAINTED})"""


def cpu_s(driver_pid: int) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in psutil.Process(driver_pid).children(recursive=True))


def measure(report: Path) -> np.ndarray:
    """(the three stages, wall and CPU seconds). The second stage includes the first."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{argument}")
    options.add_argument("--window-size=1366,900")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get("about:blank")
        time.sleep(3)  # the browser's own start is not the page's

        def now() -> np.ndarray:
            return np.array([time.perf_counter(), cpu_s(browser.service.process.pid)])

        start = now()
        browser.get(report.resolve().as_uri())
        ends = []
        for script in (FIRST_SCREEN, EVERY_CHART, ANOTHER_GAUGE):
            browser.execute_async_script(script)
            ends.append(now())
    return np.array([ends[0] - start, ends[1] - start, ends[2] - ends[1]])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("report", type=Path)
parser.add_argument("--repeats", type=int, default=5)
arguments = parser.parse_args()
seconds = np.array([measure(arguments.report) for _ in range(arguments.repeats)])
print(f"{arguments.report.stat().st_size / 1e6:.1f} MB; median (and highest) of {arguments.repeats}")
stages = ("first screen", "every chart", "every chart again, for another gauge")
for stage, median, highest in zip(stages, np.median(seconds, 0), seconds.max(0), strict=True):
    print(f"{stage}: {median[0]:.2f} ({highest[0]:.2f}) s, {median[1]:.2f} ({highest[1]:.2f}) s of CPU")
