"""Step 4: holding the network to what the gauge table states."""

import pandas as pd

from pipeline.errors import InputError
from pipeline.sources.gauges import GaugeTable
from pipeline.terrain.graph import GaugeSites
from pipeline.terrain.snapping import AREA_TOLERANCE


def check(table: GaugeTable, sites: GaugeSites, accepted: tuple[str, ...]) -> None:
    faults = []
    for gauge, area, below, moved in zip(table.gauges, sites.area_km2, sites.downstream, sites.moved_km, strict=True):
        problems = []
        if abs(miss := area / gauge.area_km2 - 1) > AREA_TOLERANCE:
            problems.append(f"area off by {miss:+.0%}")
        found = sites.id[below] if below >= 0 else ""
        if gauge.downstream_id not in (None, found):
            problems.append(f"wrong nesting: drains to {found or 'no gauge'}, not to {gauge.downstream_id or 'none'}")
        if problems and gauge.id not in accepted:
            faults.append((gauge.id, area, gauge.area_km2, moved, "; ".join(problems)))
    if faults:
        listing = pd.DataFrame(faults, columns=["id", "area_km2", "stated_area_km2", "moved_km", "problem"])
        raise InputError(
            f"{table.path}: the river network disagrees with {len(faults)} of {len(table.gauges)} gauges\n"
            f"{listing.to_string(index=False, float_format='%.1f')}\n"
            "Check their positions, areas and downstream_id. Then try a larger basin.gauges.snap_km, or a finer raster "
            "that holds the whole basin. If the network is right (karst, potholes), list them in basin.gauges.accept; "
            "to drop them, in basin.gauges.exclude."
        )
