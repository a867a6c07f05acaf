"""The gauge table."""

import math
from dataclasses import dataclass
from pathlib import Path

from pyproj import CRS

from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.sources.sites import read_sites
from pipeline.sources.text import MISSING


@dataclass(frozen=True)
class Gauge:
    id: str
    name: str
    x: float
    y: float
    area_km2: float  # NaN if not stated
    downstream_id: str | None  # "" at a stated outlet; None if the table does not say
    flood_m3s: float = math.nan  # the flood threshold; NaN if not stated


@dataclass(frozen=True)
class GaugeTable:
    path: Path
    gauges: list[Gauge]
    crs: CRS


def read_gauges(settings: Gauges, terrain_crs: CRS, key: str = "basin.gauges") -> GaugeTable:
    """Read the table, less the excluded gauges."""
    numbers, texts = ("area_km2", "flood_m3s"), ("name", "downstream_id")
    sites = read_sites(settings, terrain_crs, key, "gauge", numbers, texts, settings.exclude)
    path, ids, area, flood = settings.file, sites.id, sites.numbers["area_km2"], sites.numbers["flood_m3s"]
    if not ids:
        raise InputError(f"{path}: lists no gauge")
    spelling = {gauge_id.lower(): gauge_id for gauge_id in ids}
    below = {
        gauge_id: spelling.get(link.lower(), "" if link.lower() in MISSING else link)
        for gauge_id, link in zip(ids, sites.texts["downstream_id"], strict=True)
    }
    for option, listed in (("accept", settings.accept), ("exclude", settings.exclude)):
        if unknown := [gauge_id for gauge_id in listed if gauge_id not in ids]:
            raise InputError(f"{path}: has no gauge {unknown[0]}, which {key}.{option} lists")

    gauges = []
    for row, (where, gauge_id, name) in enumerate(zip(sites.where, ids, sites.texts["name"], strict=True)):
        if gauge_id in settings.exclude:
            continue
        if area[row] <= 0:
            raise InputError(f"{where}: gauge {gauge_id} has an area of {area[row]:g}; leave it empty if unknown")
        if flood[row] <= 0 or math.isinf(flood[row]):
            raise InputError(f"{where}: gauge {gauge_id} has a flood_m3s of {flood[row]:g}; leave it empty if unknown")
        link = _next_kept(gauge_id, below, settings.exclude, where) if any(below.values()) else None
        gauges.append(Gauge(gauge_id, name, sites.x[row], sites.y[row], area[row], link, flood[row]))
    if not gauges:
        raise InputError(f"{path}: basin.gauges.exclude leaves no gauge")
    return GaugeTable(path, gauges, sites.crs)


def _next_kept(gauge_id: str, below: dict[str, str], excluded: tuple[str, ...], where: str) -> str:
    chain = [gauge_id]
    while link := below[chain[-1]]:
        if link not in below:
            raise InputError(f"{where}: downstream_id {link} of gauge {chain[-1]} is not in the table")
        if link in chain:
            raise InputError(f"{where}: downstream_id runs in a circle: {' -> '.join([*chain, link])}")
        chain.append(link)
    return next((link for link in chain[1:] if link not in excluded), "")
