"""`graph.h5` and `gauges.csv`."""

from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.store import hdf5
from pipeline.terrain.graph import BasinGraph, DamSites, Footprint, GaugeSites, Rivers

_NODE_FIELDS = ("downstream", "area_km2", "lon", "lat")


def write_graph(path: Path, graph: BasinGraph, footprint: Footprint, inputs: str, simulated: bool) -> None:
    with hdf5.create(path) as file:
        file.attrs.update(fingerprint=graph.fingerprint, inputs=inputs, simulated=simulated)
        for name, values in ({name: getattr(graph, name) for name in _NODE_FIELDS} | graph.attributes).items():
            hdf5.put(file, f"nodes/{name}", values)
        for group, sites in (("gauges", graph.gauges), ("dams", graph.dams), ("rivers", graph.rivers)):
            for name, values in vars(sites).items():
                if values is not None and len(values):
                    hdf5.put(file, f"{group}/{name}", values)
        hdf5.put(file, "footprint", footprint.node)
        file["footprint"].attrs.update(transform=footprint.transform, crs_wkt=footprint.crs_wkt)


def read_graph(path: Path) -> BasinGraph:
    with hdf5.read(Path(path)) as file:
        nodes, gauges, dams, rivers = (
            {name: hdf5.get(dataset) for name, dataset in group.items()}
            for group in (file["nodes"], file["gauges"], file.get("dams", {}), file.get("rivers", {}))
        )
        own = {name: nodes.pop(name) for name in _NODE_FIELDS}
    return BasinGraph(
        **own, attributes=nodes, gauges=GaugeSites(**gauges), dams=DamSites(**dams), rivers=Rivers(**rivers)
    )


def read_footprint(path: Path) -> Footprint:
    with hdf5.read(path) as file:
        stored = file["footprint"]
        return Footprint(stored[:], tuple(stored.attrs["transform"]), stored.attrs["crs_wkt"])


def gauge_listing(gauges: GaugeSites) -> pd.DataFrame:
    listing = pd.DataFrame(
        {
            "id": gauges.id,
            "node": gauges.node,
            "area_km2": gauges.area_km2.round(3),
            "stated_area_km2": gauges.stated_area_km2,
            "downstream_id": np.where(gauges.downstream < 0, "", gauges.id[gauges.downstream]),
            "moved_km": gauges.moved_km.round(3),
        }
    )
    return listing if gauges.regulated is None else listing.assign(regulated=gauges.regulated)
