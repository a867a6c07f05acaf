"""Time a run's hindcast in one process, with reading the shards and writing forecasts.nc.

Takes the arguments of pipeline.evaluate."""

import sys
import tempfile
import time
from pathlib import Path

from hpc.group import process_group
from pipeline.cli import settings_of
from pipeline.conf.settings import Settings
from pipeline.evaluation import checked
from pipeline.inference.hindcast import hindcast, opened

settings = settings_of(Settings, sys.argv[1:])
with process_group(settings.device, settings.timeout_minutes) as group, tempfile.TemporaryDirectory() as folder:
    (basin,) = checked(settings, sys.argv[1:], group.device)
    started = time.perf_counter()
    used = time.process_time()
    with opened(Path(folder), hindcast(basin.settings, basin.forecasters, basin.prepared, group, Path(folder))) as cast:
        print(
            f"{len(cast.issue_steps)} issue times: {time.perf_counter() - started:.1f} s, "
            f"{time.process_time() - used:.1f} s of CPU"
        )
