"""Fine-tuning: starting from another run's weights."""

from torch import nn

from pipeline.conf.basin import PERIOD_NAMES
from pipeline.errors import InputError
from pipeline.training.checkpoint import Checkpoint, load_checkpoint, require_unseen
from pipeline.training.plan import Plan

SIZES = ("name", "width", "heads", "layers", "feed_forward", "pixel_width", "members")


def source_of(plan: Plan) -> Checkpoint | None:
    """The checkpoint to start from. On the same basin, it must not have seen what this run may not."""
    settings = plan.settings
    if (path := settings.train.start_from) is None:
        return None
    source = load_checkpoint(path / "best.pt" if path.is_dir() else path)
    config, where = source.config, f"train.start_from={path}"
    for key in SIZES:
        if (was := config["model"][key]) != getattr(settings.model, key):
            raise InputError(f"{where}: has model.{key}={was}; give this run the same")
    if source.graph_fingerprint == plan.prepared.graph.fingerprint or config["basin"]["name"] == settings.basin.name:
        for period in PERIOD_NAMES:
            require_unseen(source, settings.basin.periods, period, where)
        if known := set(settings.train.withhold) - set(config["train"]["withhold"]):
            raise InputError(f"{where}: was trained on gauge {min(known)}, which train.withhold lists")
    return source


def take_weights(model: nn.Module, source: Checkpoint) -> str:
    """Load every weight of the same name and shape. Returns a line on what was taken."""
    own = model.state_dict()
    taken = {name: value for name, value in source.model.items() if name in own and own[name].shape == value.shape}
    model.load_state_dict(taken, strict=False)
    anew = f"; new are {', '.join(name for name in own if name not in taken)}" * (len(taken) < len(own))
    return f"took {len(taken)} of {len(own)} weights from a run on {source.config['basin']['name']}{anew}"
