"""Whether the raw series serve the basin's periods, and what is missing from them."""

import numpy as np
import pandas as pd

from pipeline.conf.basin import DAY_S, PERIOD_NAMES, Basin
from pipeline.conf.clock import label, season_steps
from pipeline.conf.series import Forcing
from pipeline.errors import InputError
from pipeline.store.prepared import Prepared


def require_record(basin: Basin, source: Forcing, record: range) -> None:
    """A record may start or end within a period's first or last day, as hour-ending ones do, but no further in."""
    slack = DAY_S // basin.step_s - 1
    for period in PERIOD_NAMES:
        steps = season_steps(basin, period)
        if len(steps) and (record.start > steps[0] + slack or record[-1] < steps[-1] - slack):
            first, last = getattr(basin.periods, period)
            raise InputError(
                f"{source.file}: does not cover the {period} period, {first} to {last}: "
                f"it runs from {label(record.start * basin.step_s)} to {label(record[-1] * basin.step_s)}"
            )


def checked_coverage(basin: Basin, prepared: Prepared) -> pd.DataFrame:
    """Counts per period. A period that cannot be used is an error."""
    index, columns = prepared.index, {}
    for period in PERIOD_NAMES:
        rows = season_steps(basin, period) - index.steps.start
        counts = {"steps": len(rows)}
        for name, source in basin.forcing.items():
            summary = index.summaries[name][rows]
            usable, left_out = index.issue_steps(basin, period, [name])
            if left_out and not len(usable):
                patchy = not summary["complete"].any() and np.isfinite(summary["low"]).any()
                cause = "the basin: part of it has no data in" if patchy else "one whole window of"
                raise InputError(f"{source.file}: does not cover {cause} the {period} period")
            counts[f"{name}: steps with filled values"] = int((summary["filled"] & summary["complete"]).sum())
            counts[f"{name}: steps missing"] = int((~summary["complete"]).sum())
        usable, left_out = prepared.issue_steps(basin, period, list(basin.forcing))
        missing = np.isnan(index.discharge[rows])
        if missing.all() and period != "test":
            raise InputError(f"{basin.discharge.file}: does not cover the {period} period: it has no discharge in it")
        counts["discharge: gauge-steps missing"] = int(missing.sum())
        columns[period] = counts | {"issue times": len(usable), "left out for want of forcing": left_out}
    return pd.DataFrame(columns)
