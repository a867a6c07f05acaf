"""Naming all raw files that a basin lacks, and the command that makes them. Imports no GIS library."""

import shlex
from pathlib import Path

import pandas as pd

from pipeline.conf.basin import Basin
from pipeline.conf.section import Section, Table
from pipeline.errors import InputError
from pipeline.fetching.folder import Folder
from pipeline.fetching.plan import GRIDS, archive_files, labelled
from pipeline.sources.datasets.catchments import gauge_table
from pipeline.sources.datasets.fingerprints import files_of
from pipeline.sources.paths import matching_files
from pipeline.sources.simulated import is_simulated


def require_raw_files(basin: Basin, arguments: list[str]) -> None:
    sections: dict[str, Section | None] = {
        "terrain": basin.terrain,
        "gauges": basin.gauges,
        "dams": basin.dams,
        "attributes": basin.attributes,
        "discharge": basin.discharge,
    }
    sections |= {f"forcing.{name}": source for name, source in basin.forcing.items()}
    sections |= {f"inflows.{name}": source for name, source in basin.inflows.items()}
    faults: dict[Path, str] = {}
    optional = []
    # A data set names what it lacks itself.
    if basin.has_dataset_gauges:
        gauge_table(basin)
    for name in basin.dataset_series:
        files_of(basin, name)
    for key, section in sections.items():
        if isinstance(section, Table) and basin.is_from_dataset(section):
            continue
        for path in (value for _, value in section or () if isinstance(value, Path)):
            try:
                matching_files(path)
            except InputError as error:
                faults[path] = str(error)
                if key not in ("terrain", "gauges", "discharge", "forcing.rain"):
                    optional.append(f"basin.{key}=null")
    fetched = archive_files(basin)
    for item, pattern in fetched.items():
        if item in GRIDS and (absent := _unfetched(basin, pattern, "M" if item == "rain" else "Y")):
            more = f" and {len(absent) - 3} more" if len(absent) > 3 else ""
            faults[pattern] = f"{pattern}: is incomplete, without {', '.join(absent[:3])}{more}"
    if (flows := fetched.get("discharge")) and (folder := Folder(flows.parent)).lists(flows) and folder.owns(flows):
        for name, period in basin.periods:
            if not all(folder.spans(flows, *days) for days in period):
                faults.setdefault(flows, f"{flows}: was fetched for other dates than the {name} period's")
    if not faults:
        return

    lines = list(faults.values())
    own = shlex.join(text for text in arguments if text.startswith(("basin=", "basin.", "data=")))
    if basin.simulation:
        lines.append(f"Simulate them first: python -m pipeline.simulate {own}")
    elif is_simulated(basin):
        lines.append("This basin's series are simulated: repeat the basin arguments that pipeline.simulate was given.")
    elif faults.keys() & set(fetched.values()):
        supplied = [item for item, path in fetched.items() if path not in faults and not _fetched_files(path)]
        skip = f"basin.fetch.skip=[{','.join([*basin.fetch.skip, *supplied])}]" if basin.fetch and supplied else ""
        lines.append(f"Download them with: python -m pipeline.fetch {own} {skip and shlex.quote(skip)}".rstrip())
    if optional and not basin.simulation:
        lines.append(f"To go without those that are optional, add: {' '.join(dict.fromkeys(optional))}")
    if len(lines) > 1:
        lines.insert(0, f"basin {basin.name} lacks raw files")
    raise InputError("\n".join(lines))


def _fetched_files(pattern: Path) -> list[Path]:
    """Empty if any of them is the user's own."""
    folder = Folder(pattern.parent)
    present = folder.matching(pattern)
    return present if all(folder.lists(path) for path in present) else []


def _unfetched(basin: Basin, pattern: Path, unit: str) -> list[str]:
    """The periods' months or years that an interrupted download has yet to bring."""
    if not (present := _fetched_files(pattern)):
        return []
    labels = {str(label) for days in basin.periods.ranges for label in pd.period_range(*days, freq=unit)}
    return sorted(label for label in labels if labelled(pattern, label) not in present)
