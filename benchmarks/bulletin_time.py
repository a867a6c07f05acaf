"""The CPU time of writing a live forecast's files, with its members repeated up to fifty.

python benchmarks/bulletin_time.py basin=rhine/basin.yaml weights=pretrained issue_time=2013-05-30
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from pipeline.cli import settings_of
from pipeline.conf.settings import ForecastSettings
from pipeline.inference.live import issue
from pipeline.report.bulletin import write_bulletin

MEMBERS = 50

settings = settings_of(ForecastSettings, sys.argv[1:]).with_trained_run()
live = issue(settings, sys.argv[1:], torch.device("cpu"))
with tempfile.TemporaryDirectory() as root:
    live = replace(live, folder=Path(root, "forecast"), members=(live.members * MEMBERS)[:MEMBERS])
    start = time.process_time()
    write_bulletin(live, settings)
    print(f"{len(live.sites.id)} sites, {MEMBERS} members: {time.process_time() - start:.2f} s")
    print({path.name: f"{path.stat().st_size / 1e6:.2f} MB" for path in live.folder.iterdir()})
