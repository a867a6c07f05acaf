"""Small terrains whose rivers are known."""

import numpy as np
import pandas as pd

from pipeline.conf.terrain import Gauges, Terrain
from pipeline.simulation.landscape import make_landscape, place_gauges
from pipeline.terrain.build import build_graph
from tests.support import write_raster

ROWS, COLS = np.mgrid[:60, :61]


def valley(centre=30, fall=0.5):
    """Drains south along one column. Cells are 0.01 km2, to within UTM's distortion."""
    return 100.0 + 2 * np.abs(COLS - centre) + fall * (59 - ROWS)


def valley_d8():
    """The valley in ESRI's codes: each row drains to column 30."""
    return np.select([COLS < 30, COLS > 30], [1, 16], 4).astype(np.int16)


def random_basin(seed, noise_m):
    """A DEM of 500 m cells, and the true table of five gauges on it."""
    rng = np.random.default_rng(seed)
    land = make_landscape(300, 0.5, rng)
    cells, first_gauge = place_gauges(land, 5, rng)
    below = ["", *(f"g{n}" for n in first_gauge[land.downstream[cells[1:]]])]
    listed = [
        gauge(f"g{n}", *divmod(cell, land.elevation_m.shape[1]), area_km2=land.upstream_km2[cell], downstream_id=link)
        for n, (cell, link) in enumerate(zip(cells, below, strict=True))
    ]
    return np.nan_to_num(land.elevation_m, nan=300) + rng.normal(0, noise_m, land.elevation_m.shape), listed


def links(sites):
    return np.where(sites.downstream < 0, "", sites.id[sites.downstream]).tolist()


def build(*arguments, **keywords):
    return build_with_footprint(*arguments, **keywords)[0]


def build_with_footprint(
    folder, dem, gauges, cell_km=1, kind="dem", options=None, terrain=None, dams=None, **raster_options
):
    write_raster(folder / "t.tif", dem, **raster_options)
    cell, (west, north) = raster_options.get("cell", 100), raster_options.get("corner", (500_000, 5_000_000))
    table = pd.DataFrame(gauges)
    table = table.assign(x=west + cell * (table.col + 0.5), y=north - cell * (table.row + 0.5))
    table.to_csv(folder / "g.csv", index=False)
    terrain = Terrain(**{kind: folder / "t.tif"}, cell_km=cell_km, **terrain or {})
    return build_graph(terrain, Gauges(file=folder / "g.csv", **options or {}), dams)


def gauge(name, row, col, **columns):
    return {"id": name, "row": row, "col": col} | columns
