"""Time a run's hindcast in one process, reading the shards included. Takes the arguments of pipeline.evaluate."""

import sys
import time

from hpc.group import process_group
from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.inference.hindcast import checked_runs, hindcast

settings = load(Settings, sys.argv[1:])
with process_group(settings.device, settings.timeout_minutes) as group:
    runs, prepared = checked_runs(settings)
    started, used = time.perf_counter(), time.process_time()
    cast = hindcast(settings, runs, prepared, group)
    assert cast is not None
    print(
        f"{len(cast.issue_steps)} issue times: {time.perf_counter() - started:.1f} s, "
        f"{time.process_time() - used:.1f} s of CPU"
    )
