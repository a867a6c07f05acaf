"""Keeping the shards that were staged before a damaged file stopped preprocessing, once that file is mended.

A shard's name follows from all of its forcing's files, so it would otherwise be made again.
"""

import contextlib
import json
from pathlib import Path

from pipeline.conf.basin import DAY_S, Basin
from pipeline.errors import InputError
from pipeline.files import scratch_file, write_text
from pipeline.forcing.nodes import NodeForcing
from pipeline.preparation.staging import Staging
from pipeline.sources.paths import digest, matching_files, named_files
from pipeline.store.graph import read_footprint, read_graph
from pipeline.store.index import READING_METHOD


def salvage(basin: Basin, name: str, graph_file: Path, staging: Staging, shards: dict[range, str]) -> None:
    """Give the names in `shards` to staged ones that end before any changed file begins. Call it before each try."""
    source = basin.forcing[name]
    if basin.is_from_dataset(source):  # each of its files reaches into every shard
        return
    files = matching_files(source.file)
    if len(files) == 1 or not all(path.is_file() for path in files):  # a folder's time does not follow its contents
        return
    places = [_state(path) for key, paths in named_files(source).items() if key != "file" for path in paths]
    rules = [source.model_dump(mode="json"), places, basin.step_s, read_graph(graph_file).fingerprint, READING_METHOD]
    states = {str(path): _state(path) for path in files}
    names = {str(span.start): file for span, file in shards.items()}

    note = staging.path / f"{name}.json"
    was = json.loads(note.read_text()) if note.exists() else None
    if was and was["rules"] == digest(*rules) and was["files"].keys() == states.keys():
        staged = {span: staging.path / was["shards"].get(str(span.start), shards[span]) for span in shards}
        renamed = {span: path for span, path in staged.items() if path.exists() and path.name != shards[span]}
        changed = [Path(path) for path, state in states.items() if state != was["files"][path]]
        if renamed and changed:
            with contextlib.suppress(InputError):  # a file cannot be read on its own, so it may hold any step
                first = min(_first_step(basin, name, graph_file, path) for path in changed)
                # Gaps are interpolated, and running totals taken apart, across a shard's end.
                reach = int(source.max_gap_hours * 3600 + 2 * DAY_S) // basin.step_s
                for span, path in renamed.items():
                    if span.stop + reach <= first:
                        path.replace(staging.path / shards[span])
    write_text(note, json.dumps({"rules": digest(*rules), "files": states, "shards": names}))


def _state(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


def _first_step(basin: Basin, name: str, graph_file: Path, path: Path) -> int:
    alone = basin.forcing[name].model_copy(update={"file": path})
    graph, footprint = read_graph(graph_file), read_footprint(graph_file)
    with scratch_file(path) as scratch:
        return NodeForcing(name, alone, basin.step_s, graph, footprint, scratch).record.start
