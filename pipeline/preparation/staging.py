"""Where new prepared files gather. They replace the old ones only when all are good."""

import shutil
from pathlib import Path

import h5py

from pipeline.files import remove_partials, write_csv, write_text
from pipeline.preparation import network
from pipeline.store import hdf5
from pipeline.store.graph import gauge_listing
from pipeline.store.index import Index, description, read_index, write_index
from pipeline.store.layout import GRAPH, INDEX, PREPARED, SHARDS
from pipeline.store.prepared import Prepared


def verified_attributes(path: Path) -> dict[str, object] | None:
    """The file's attributes, if all of it is whole."""

    def verify(_: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            item[()]  # reading checks the stored checksums

    def read(path: Path) -> dict[str, object]:
        with hdf5.read(path) as file:
            file.visititems(verify)
            return dict(file.attrs)

    return hdf5.if_readable(read, path)


class Staging:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / ".staging"

    def earlier_index(self) -> Index | None:
        return hdf5.if_readable(read_index, self.folder / SHARDS / INDEX)

    def shard(self, file: str) -> Path:
        return self.path / file if (self.path / file).exists() else self.folder / SHARDS / file

    def lacks(self, file: str) -> bool:
        return verified_attributes(self.shard(file)) is None

    def commit(self, prepared: Prepared, graph_file: Path, resolved_basin: str) -> None:
        """`resolved_basin` is the text of prepared.yaml."""
        shards = self.folder / SHARDS
        shards.mkdir(exist_ok=True)
        listed = {file for files in prepared.index.shards.values() for file in files}
        for file in listed:
            self.shard(file).replace(shards / file)
        if graph_file != self.folder / GRAPH or not (self.folder / "gauges.csv").exists():
            listing = gauge_listing(prepared.graph.gauges)
            write_csv(
                self.folder / "gauges.csv", listing.assign(data="simulated") if prepared.index.simulated else listing
            )
            network.remove(self.folder)  # first, so that they never show another graph
            graph_file.replace(self.folder / GRAPH)
        write_text(self.folder / PREPARED, resolved_basin)
        before = self.earlier_index()
        if before is None or description(before) != description(prepared.index):
            write_index(shards / INDEX, prepared.index)
        for path in shards.glob(f"*-*-{'?' * 16}.h5"):
            if path.name not in listed:
                path.unlink()
        for folder in (self.folder, shards):
            remove_partials(folder)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
