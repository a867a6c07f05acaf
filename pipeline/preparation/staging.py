"""Where new prepared files gather. They replace the old ones only when all are good, and outlast a failure."""

import shutil
from pathlib import Path

import h5py
import pandas as pd

from pipeline.files import remove_partials, write_csv, write_text
from pipeline.preparation import network
from pipeline.store import hdf5
from pipeline.store.index import Index, description, read_index, write_index
from pipeline.store.layout import GRAPH, INDEX, PREPARED, SET_ASIDE, SHARDS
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

    def commit(
        self, prepared: Prepared, graph_file: Path, resolved_basin: str, tables: dict[str, pd.DataFrame]
    ) -> None:
        """`resolved_basin` is the text of prepared.yaml, and `tables` are by file name.

        All is written before anything moves, since a full disk fails a write but no move.
        """
        write_text(self.path / PREPARED, resolved_basin)
        for name, table in tables.items():
            write_csv(self.path / name, table.assign(data="simulated") if prepared.index.simulated else table)
        before = self.earlier_index()
        has_new_index = before is None or description(before) != description(prepared.index)
        if has_new_index:
            write_index(self.path / INDEX, prepared.index)

        shards = self.folder / SHARDS
        shards.mkdir(exist_ok=True)
        listed = {file for files in prepared.index.shards.values() for file in files}
        for file in listed:
            self.shard(file).replace(shards / file)
        if graph_file != self.folder / GRAPH:
            network.remove(self.folder)  # first, so that they never show another graph
            graph_file.replace(self.folder / GRAPH)
        for name in (PREPARED, *tables):
            new, old = self.path / name, self.folder / name
            if not old.exists() or old.read_bytes() != new.read_bytes():
                new.replace(old)
        if has_new_index:
            (self.path / INDEX).replace(shards / INDEX)
        if SET_ASIDE not in tables:
            (self.folder / SET_ASIDE).unlink(missing_ok=True)
        for path in shards.glob(f"*-*-{'?' * 16}.h5"):
            if path.name not in listed:
                path.unlink()
        for folder in (self.folder, shards):
            remove_partials(folder)
        shutil.rmtree(self.path, ignore_errors=True)
