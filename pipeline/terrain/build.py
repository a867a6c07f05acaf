"""The four terrain steps in order."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline.conf.terrain import Dams, Gauges, Terrain
from pipeline.errors import InputError
from pipeline.sources.dams import DamTable, read_dams
from pipeline.sources.gauges import GaugeTable, read_gauges
from pipeline.sources.raster import Raster, read_raster
from pipeline.terrain import routing, snapping, upscaling
from pipeline.terrain.check import check
from pipeline.terrain.dams import REGULATED_RULE, place_dams, regulated
from pipeline.terrain.graph import BasinGraph, DamSites, Footprint, GaugeSites, first_gauge_below

CLOSE_AREA_MISS = 0.03


def build_graph(
    terrain: Terrain, gauges: Gauges, dams: Dams | None = None, say: Callable[[str], None] = print
) -> tuple[BasinGraph, Footprint]:
    raster = read_raster(terrain.file, terrain.crs, "basin.terrain")
    table = read_gauges(gauges, raster.lattice.crs)
    dam_table = read_dams(dams, raster.lattice.crs) if dams else None
    radius_km = snapping.radius_km(raster.lattice, gauges.snap_km)
    raster_km = float(np.sqrt(np.prod(raster.lattice.central_spacing_km())))
    if terrain.cell_km < 0.7 * raster_km:
        raise InputError(
            f"{raster.path}: its cells are {raster_km:.2g} km, coarser than basin.terrain.cell_km={terrain.cell_km:g}"
        )
    drainage, cells, moved_km = _route_and_snap(raster, terrain, table, radius_km, raster_km**2)
    nodes = upscaling.upscale(drainage, cells, min(round(terrain.cell_km / raster_km), max(raster.values.shape)))

    gauge_node = nodes.of_cell.flat[cells].astype(np.int64)
    below = nodes.downstream[gauge_node]
    lon, lat = upscaling.lon_lat(drainage, cells)
    sites = GaugeSites(
        id=np.array([gauge.id for gauge in table.gauges], object),
        name=np.array([gauge.name for gauge in table.gauges], object),
        node=gauge_node,
        downstream=np.where(below < 0, -1, first_gauge_below(nodes.downstream, gauge_node)[below]),
        area_km2=drainage.upstream_km2.flat[cells],
        stated_area_km2=np.array([gauge.area_km2 for gauge in table.gauges]),
        moved_km=moved_km,
        lon=lon,
        lat=lat,
    )
    check(table, sites, gauges.accept)
    attributes = upscaling.describe(drainage, nodes)
    own = [attributes.pop(name) for name in ("area_km2", "lon", "lat")]
    graph = BasinGraph(nodes.downstream, own[0], own[1], own[2], attributes, sites)
    if dam_table:
        graph = _with_dams(graph, place_dams(dam_table, table, cells, drainage, nodes, radius_km), dam_table, say)
    return graph, upscaling.footprint(drainage, nodes)


def _with_dams(graph: BasinGraph, dams: DamSites, listed: DamTable, say: Callable[[str], None]) -> BasinGraph:
    say(f"dams: {len(dams.id)} in the basin, {len(listed.id) - len(dams.id)} outside it dropped")
    if not len(dams.id):
        return graph
    flags = regulated(dams, graph.gauges, graph.downstream)
    say(f"regulated gauges ({REGULATED_RULE}): {', '.join(graph.gauges.id[flags]) or 'none'}")
    return replace(graph, dams=dams, gauges=replace(graph.gauges, regulated=flags))


def _route_and_snap(
    raster: Raster, terrain: Terrain, table: GaugeTable, radius_km: float, cell_km2: float
) -> tuple[routing.Drainage, np.ndarray, np.ndarray]:
    """Take the likeliest drainage, unless the stated areas speak clearly for the other."""
    around = snapping.surroundings(table, raster, radius_km)
    outlets = [
        (near.rows, near.cols) for near, gauge in zip(around, table.gauges, strict=True) if not gauge.downstream_id
    ]
    stated = np.array([gauge.area_km2 for gauge in table.gauges])
    best, least_miss = None, np.inf
    for drainage in [routing.from_d8(raster)] if terrain.d8 else routing.from_dem(raster, terrain.edge, outlets):
        cells, moved_km = snapping.snap(table, around, drainage.upstream_km2, cell_km2)
        misses = np.nan_to_num(np.abs(np.log(drainage.upstream_km2.flat[cells] / stated)))
        if misses.sum() < least_miss - CLOSE_AREA_MISS:
            best, least_miss = (drainage, cells, moved_km), misses.sum()
        if misses.max() <= CLOSE_AREA_MISS:
            break
    assert best is not None
    return best
