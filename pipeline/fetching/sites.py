"""The gauges: from the basin's own table, or looked up by their USGS site numbers."""

import io

import numpy as np
import pandas as pd
import shapely

from pipeline.conf.fetch import Fetch, site_number
from pipeline.conf.terrain import Gauges
from pipeline.errors import InputError
from pipeline.fetching.folder import Folder
from pipeline.fetching.usgs import KM2_PER_SQUARE_MILE, ask_usgs
from pipeline.fetching.web import Web
from pipeline.sources.crs import WGS84, reproject
from pipeline.sources.gauges import read_gauges
from pipeline.sources.paths import digest

NESTED_SHARE = 0.9


def tabled_sites(settings: Gauges) -> pd.DataFrame:
    table = read_gauges(settings, WGS84)
    for gauge in table.gauges:
        try:
            site_number(gauge.id)
        except ValueError as error:
            raise InputError(f"{table.path}: the id {gauge.id} {error}") from None
    sites = pd.DataFrame([vars(gauge) for gauge in table.gauges])
    sites["lon"], sites["lat"] = reproject(sites.x.to_numpy(), sites.y.to_numpy(), table.crs, WGS84)
    return sites.fillna({"downstream_id": ""})


def looked_up_sites(settings: Fetch, folder: Folder, web: Web) -> pd.DataFrame:
    """The columns of a gauge table, without links."""
    numbers = sorted(set(settings.sites))
    text = folder.piece(
        f"sites-{digest(numbers)}", lambda: np.array(_look_up(numbers, settings, web).to_csv(index=False))
    )
    return pd.read_csv(io.StringIO(text.item()), dtype={"id": str, "name": str}).assign(downstream_id="")


def _look_up(numbers: list[str], settings: Fetch, web: Web) -> pd.DataFrame:
    names, columns = [f"USGS-{number}" for number in numbers], ["monitoring_location_name", "drainage_area"]
    query = {"monitoring_location_id": names, "properties": ["monitoring_location_id", *columns]}
    found = ask_usgs("get_monitoring_locations", settings, web, **query)
    found = found.set_index("monitoring_location_id").reindex(names, columns=[*columns, "geometry"])
    if unknown := [number for number, absent in zip(numbers, found.geometry.isna(), strict=True) if absent]:
        raise InputError(f"basin.fetch.sites: USGS knows no site {', '.join(unknown)}")
    lon, lat = shapely.get_coordinates([shapely.Point(point) for point in found.geometry]).T
    area = found.drainage_area.astype(float) * KM2_PER_SQUARE_MILE
    name = found.monitoring_location_name
    return pd.DataFrame({"id": numbers, "name": name, "lon": lon, "lat": lat, "area_km2": area.where(area > 0)})


def downstream_ids(sites: pd.DataFrame, catchments: dict[str, shapely.Geometry]) -> list[str]:
    """Each site's smallest enclosing catchment. Sites on one reach share an outline, and go by stated area."""
    stated = dict(zip(sites.id, sites.area_km2.fillna(0), strict=True))
    order = sorted(catchments, key=lambda site: (round(catchments[site].area, 9), stated[site], site))

    def below(site: str) -> str:
        own, larger = catchments[site], order[order.index(site) + 1 :]
        return next((other for other in larger if (own & catchments[other]).area >= NESTED_SHARE * own.area), "")

    return [below(site) for site in sites.id]
