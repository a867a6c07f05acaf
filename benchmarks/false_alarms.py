"""How many real readings a live forecast would set aside by their gauge's record, and how many faults it would catch.

    python benchmarks/false_alarms.py out/skjern out/rhine

Each prepared basin's record is cut into feeds of 260 steps. Those of its second half are judged by all that came
before them, once as they are, and once for each factor with their last reading multiplied by it.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from pipeline.forcing.discharge import drained_km2
from pipeline.forcing.record_screen import Record, unlike_record
from pipeline.forcing.screen import Supply
from pipeline.store.prepared import open_prepared

FEED_STEPS = 260
FACTORS = (10, 35.31, 100, 1000, 1 / 35.31)

for folder in map(Path, sys.argv[1:]):
    prepared = open_prepared(folder)
    graph, steps, step_s = prepared.graph, np.array(prepared.steps), prepared.index.step_s
    counts: Counter = Counter()
    for start in range(len(steps) // 2, len(steps) - FEED_STEPS, FEED_STEPS):
        rows = slice(start, start + FEED_STEPS)
        rain_mm = np.nan_to_num(prepared.read_forcing("rain", steps[rows])) @ graph.catchment_weights().T
        supply = Supply(rain_mm, np.zeros_like(rain_mm))
        for gauge, area_km2 in enumerate(drained_km2(graph)):
            before, feed = prepared.index.discharge[:start, gauge], prepared.index.discharge[rows, gauge]
            if np.isnan(before).all() or not feed[-1] > 0:
                continue
            record = Record(area_km2, np.nanmedian(before), np.nanmax(before), before)
            is_aside, is_record = unlike_record(feed, gauge, record, supply, step_s), feed > record.highest
            counts.update({"readings": np.isfinite(feed).sum(), "set aside": is_aside.sum(), "feeds": 1})
            counts.update({"record floods": is_record.sum(), "of those set aside": (is_record & is_aside).sum()})
            for factor in FACTORS:
                faulty = np.append(feed[:-1], feed[-1] * factor)
                counts[f"caught x{factor:.4g}"] += unlike_record(faulty, gauge, record, supply, step_s)[-1]
    print(f"{folder.name}: {', '.join(f'{name} {count}' for name, count in counts.items())}")
