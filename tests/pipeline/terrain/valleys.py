"""Small terrains whose rivers are known."""

import numpy as np
import pandas as pd

from pipeline.conf.terrain import Gauges, Terrain
from pipeline.terrain.build import build_graph
from tests.support import write_raster

ROWS, COLS = np.mgrid[:60, :61]


def valley(centre=30, fall=0.5):
    """Drains south along one column. Cells are 0.01 km2, to within UTM's distortion."""
    return 100.0 + 2 * np.abs(COLS - centre) + fall * (59 - ROWS)


def build(folder, dem, gauges, cell_km=1, kind="dem", options=None, terrain=None, dams=None, **raster_options):
    write_raster(folder / "t.tif", dem, **raster_options)
    cell, (west, north) = raster_options.get("cell", 100), raster_options.get("corner", (500_000, 5_000_000))
    table = pd.DataFrame(gauges)
    table = table.assign(x=west + cell * (table.col + 0.5), y=north - cell * (table.row + 0.5))
    table.to_csv(folder / "g.csv", index=False)
    terrain = Terrain(**{kind: folder / "t.tif"}, cell_km=cell_km, **terrain or {})
    return build_graph(terrain, Gauges(file=folder / "g.csv", **options or {}), dams)[0]


def gauge(name, row, col, **columns):
    return {"id": name, "row": row, "col": col} | columns
