"""The terrain steps in order."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline.conf.terrain import Dams, Gauges, Terrain
from pipeline.errors import InputError
from pipeline.sources.crs import WGS84, reproject
from pipeline.sources.dams import DamTable, read_dams
from pipeline.sources.gauges import GaugeTable, read_gauges
from pipeline.sources.raster import Raster, read_raster
from pipeline.sources.rivers import read_rivers
from pipeline.terrain import elevation, fitting, routing, snapping, upscaling
from pipeline.terrain.check import DisagreementError, problems, refusal, require_unnested
from pipeline.terrain.dams import REGULATED_RULE, place_dams, regulated
from pipeline.terrain.graph import BasinGraph, DamSites, Footprint, GaugeSites, first_gauge_below

CLOSE_AREA_MISS = 0.03


def build_graph(
    terrain: Terrain, gauges: Gauges, dams: Dams | None = None, say: Callable[[str], None] = print
) -> tuple[BasinGraph, Footprint]:
    raster = read_raster(terrain.file, terrain.crs, "basin.terrain")
    table = read_gauges(gauges, raster.lattice.crs)
    dam_table = read_dams(dams, raster.lattice.crs) if dams else None
    if terrain.cell_km < 0.7 * (raster_km := raster.lattice.cell_km()):
        raise InputError(
            f"{raster.path}: its cells are {raster_km:.2g} km, coarser than basin.terrain.cell_km={terrain.cell_km:g}"
        )
    radius_km = snapping.radius_km(raster.lattice, gauges.snap_km)
    around = snapping.surroundings(table, raster, radius_km)
    if terrain.dem:
        raster = elevation.land_surface(raster)
    original = raster
    if terrain.method == "paper":
        raster = elevation.resampled(original, terrain.cell_km)
    elif terrain.fit_to_gauges:
        raster = fitting.working_raster(raster, table, terrain.cell_km)
    if terrain.method == "paper" or terrain.fit_to_gauges:
        radius_km = max(radius_km, snapping.radius_km(raster.lattice, None))
        around = snapping.surroundings(table, raster, radius_km)

    burn_m = terrain.burn_m * read_rivers(terrain.rivers, raster.lattice).astype(np.float32) if terrain.rivers else 0
    drainage, cells, moved_km = _route_and_snap(raster, burn_m, terrain, table, around)
    if terrain.fit_to_gauges:
        require_unnested(table, drainage, cells)
        drainage, cells, moved_km = fitting.fit(drainage, raster.values - burn_m, table, around)
    factor = min(round(terrain.cell_km / raster.lattice.cell_km()), max(raster.values.shape))
    nodes = upscaling.upscale(drainage, cells, factor)
    sites = _gauge_sites(table, gauges.accept, drainage, nodes, cells, moved_km)
    rivers = upscaling.trace_rivers(drainage, nodes)
    attributes = upscaling.describe(drainage, nodes, rivers)
    own = [attributes.pop(name) for name in ("area_km2", "lon", "lat")]
    graph = BasinGraph(nodes.downstream, own[0], own[1], own[2], attributes, sites, rivers=rivers)
    footprint = upscaling.footprint(drainage, nodes)
    if raster is not original:
        footprint = upscaling.on_land(footprint, original)
    if message := refusal(table, sites, terrain, say):
        # The river that a gauge missed may drain to no gauge, and so be no part of the graph.
        least_km2 = np.fmin.reduce(sites.stated_area_km2[sites.problem != ""]) / 4
        raise DisagreementError(message, graph, footprint, upscaling.rivers_left_out(drainage, nodes, least_km2))
    if dam_table:
        graph = _with_dams(graph, place_dams(dam_table, table, cells, drainage, nodes, radius_km), dam_table, say)
    return graph, footprint


def _route_and_snap(
    raster: Raster, burn_m: np.ndarray | float, terrain: Terrain, table: GaugeTable, around: list[snapping.Surroundings]
) -> tuple[routing.Drainage, np.ndarray, np.ndarray]:
    """Take the likeliest drainage, unless the stated areas speak clearly for the other."""
    cell_km2 = raster.lattice.cell_km() ** 2
    if terrain.d8:
        drainage = routing.from_d8(raster)
        return drainage, *snapping.snap(table, around, drainage.upstream_km2, cell_km2)
    outlets = [
        (near.rows, near.cols) for near, gauge in zip(around, table.gauges, strict=True) if not gauge.downstream_id
    ]
    stated = np.array([gauge.area_km2 for gauge in table.gauges])
    least_miss = np.inf
    for codes in routing.from_dem(raster, burn_m, terrain.edge, outlets):
        # Only the codes outlive this, since a whole drainage beside the next routing would set the peak of memory.
        upstream_km2 = routing.drainage_of(codes, raster.lattice, None).upstream_km2
        cells, moved_km = snapping.snap(table, around, upstream_km2, cell_km2)
        misses = np.nan_to_num(np.abs(np.log(upstream_km2.flat[cells] / stated)))
        del upstream_km2
        if misses.sum() < least_miss - CLOSE_AREA_MISS:
            best, least_miss = (codes, cells, moved_km), misses.sum()
        if misses.max() <= CLOSE_AREA_MISS:
            break
    return routing.drainage_of(best[0], raster.lattice, raster.values), best[1], best[2]


def _gauge_sites(
    table: GaugeTable,
    accepted: tuple[str, ...],
    drainage: routing.Drainage,
    nodes: upscaling.Nodes,
    cells: np.ndarray,
    moved_km: np.ndarray,
) -> GaugeSites:
    node = nodes.of_cell.flat[cells].astype(np.int64)
    below = nodes.downstream[node]
    downstream = np.where(below < 0, -1, first_gauge_below(nodes.downstream, node)[below])
    area_km2 = drainage.upstream_km2.flat[cells]
    lon, lat = upscaling.lon_lat(drainage, cells)
    x, y = np.array([(gauge.x, gauge.y) for gauge in table.gauges]).T
    stated_lon, stated_lat = reproject(x, y, table.crs, WGS84)
    return GaugeSites(
        id=np.array([gauge.id for gauge in table.gauges], object),
        name=np.array([gauge.name for gauge in table.gauges], object),
        node=node,
        downstream=downstream,
        area_km2=area_km2,
        stated_area_km2=np.array([gauge.area_km2 for gauge in table.gauges]),
        moved_km=moved_km,
        lon=lon,
        lat=lat,
        flood_m3s=np.array([gauge.flood_m3s for gauge in table.gauges]),
        stated_lon=stated_lon,
        stated_lat=stated_lat,
        problem=problems(table, area_km2, downstream),
        accepted=np.array([gauge.id in accepted for gauge in table.gauges]),
    )


def _with_dams(graph: BasinGraph, dams: DamSites, listed: DamTable, say: Callable[[str], None]) -> BasinGraph:
    say(f"dams: {len(dams.id)} in the basin, {len(listed.id) - len(dams.id)} outside it dropped")
    if not len(dams.id):
        return graph
    flags = regulated(dams, graph.gauges, graph.downstream)
    say(f"regulated gauges ({REGULATED_RULE}): {', '.join(graph.gauges.id[flags]) or 'none'}")
    return replace(graph, dams=dams, gauges=replace(graph.gauges, regulated=flags))
