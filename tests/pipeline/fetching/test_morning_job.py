"""The manual's cron line, run as it is written."""

import os
import re

import pandas as pd
import xarray as xr

from tests.samples import write_sample
from tests.support import BIN, ROOT, TRUSTED, call, run

MANUAL = (ROOT / "docs/forecast.md").read_text()


def run_job(home, thalweg, *arguments):
    """`thalweg` is the body of the script that stands where the line expects the command."""
    (line,) = set(re.findall(r"^\d+ \d+ \* \* \* (.*)$", MANUAL, re.MULTILINE))  # cron's and scrontab's are alike
    (home / "thalweg").symlink_to(ROOT)
    (home / "venv/bin").mkdir(parents=True)
    (home / "venv/bin/thalweg").write_text(f"#!/bin/bash\n{thalweg}\n")
    (home / "venv/bin/thalweg").chmod(0o755)
    return run("sh", "-c", " ".join([line, *arguments]), env=os.environ | {"HOME": str(home)})


def test_the_job_fetches_and_forecasts_in_silence(archives, tmp_path):
    assert (ROOT / "jobs/morning.sh").read_text() in MANUAL
    today, day = pd.Timestamp.now("UTC").tz_localize(None).normalize(), pd.Timedelta("1D")
    basin = write_sample(tmp_path / "river/my", ["a", "b"], first=today - 730 * day, window={"past": 10, "future": 1})
    call("preprocess", f"basin={basin}", f"out={tmp_path / 'river/out'}", TRUSTED)
    archives.ecmwf.publish(today)

    from_loopback = f'[ "$1" = fetch ] && set -- "$@" weather.url={archives.url}/ecmwf weather.members=2'
    done = run_job(tmp_path, f'{from_loopback}\nexec "{BIN}/thalweg" "$@"', "weights=pretrained")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    live = xr.load_dataset(tmp_path / f"river/out/my/runs/pretrained/forecasts/{today - day:%F}T0000/forecast.nc")
    assert live.status == "clean" and f"ecmwf-{today:%Y%m%d}T00.nc" in live.weather_ahead


def test_it_goes_on_after_a_failed_fetch_and_ends_with_the_forecasts_status(tmp_path):
    (tmp_path / "river/out/my").mkdir(parents=True)
    done = run_job(tmp_path, '[ "$1" = fetch ] && exit 1\nexit 3')
    assert (done.returncode, done.stderr) == (3, "fetch failed with status 1\n")
