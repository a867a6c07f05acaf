"""Fine-tuning: starting from another run's weights."""

from models.contract import Model
from pipeline.conf.periods import PERIOD_NAMES
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import BEST, Checkpoint, load_checkpoint, require_unseen
from pipeline.errors import InputError
from pipeline.terrain.graph import BasinGraph


def source_of(settings: Settings, graph: BasinGraph) -> Checkpoint | None:
    """The checkpoint to start from. On the same basin, it must not have seen what this run may not."""
    path = settings.train.start_from
    if path is None:
        return None
    source = load_checkpoint(path / BEST if path.is_dir() else path)
    where = f"train.start_from={path}"
    for key in ("name", *settings.model.SIZES):
        was = source.config["model"].get(key)
        if was != getattr(settings.model, key, None):
            raise InputError(f"{where}: has model.{key}={was}; give this run the same")
    if source.graph_fingerprint == graph.fingerprint or source.basin.name == settings.basin.name:
        for period in PERIOD_NAMES:
            require_unseen(source, settings.basin.periods, period, where)
        if seen := set(settings.train.withhold) - set(source.train.withhold):
            raise InputError(f"{where}: was trained on gauge {min(seen)}, which train.withhold lists")
    return source


def take_weights(model: Model, graph: BasinGraph, source: Checkpoint) -> str:
    """Load every weight of the same name and shape, unless it is tied to another network. Returns a line on that."""
    tied = () if source.graph_fingerprint == graph.fingerprint else tuple(f"{name}." for name in model.tied_weights)
    weights = model.state_dict()
    taken = {
        name: value
        for name, value in model.inherited(source.model).items()
        if name in weights and weights[name].shape == value.shape and not f"{name}.".startswith(tied)
    }
    model.load_state_dict(taken, strict=False)
    line = f"took {len(taken)} of {len(weights)} weights from a run on {source.basin.name}"
    new = [name for name in weights if name not in taken]
    return f"{line}; new are {', '.join(new)}" if new else line
