"""What each recipe sets for each model, over the schema's defaults."""

from typing import Any

Tree = dict[str, Any]

# A window is in hours, so only hourly basins take it.
_HYDROGAT_PAPER: Tree = {
    "basin": {"window": {"past": 72, "future": 72}},
    "model": {"width": 32, "heads": 2, "dropout": 0.1, "anchor": False, "forcing": ["rain"]},
    "train": {
        "epochs": 100,
        "epoch_steps": None,
        "order": "sequential",
        "lr": 0.01,
        "schedule": "constant",
        "weight_decay": 1e-4,
        "clip_norm": None,
        "patience": 5,
        "val_windows": None,
        "impute": True,
    },
}
_PESTGCN_PAPER: Tree = {
    "model": {
        "width": 32,
        "heads": 8,
        "layers": 5,
        "dropout": 0.1,
        "anchor": False,
        "forcing": ["rain"],
        "physics": True,
        "future_rain": "none",
        "teacher_forcing": True,
    },
    # The paper states no budget, so it has HydroGAT's.
    "train": _HYDROGAT_PAPER["train"]
    | {"order": "random", "lr": 0.001, "weight_decay": 0, "impute": False, "loss": "mae", "scaling": "linear"},
}
_STREAM: Tree = {
    "model": {"heads": 1, "attention_window": 8, "physics": True},
    "train": {"epoch_steps": 30, "loss": "huber", "scaling": "standard", "weight_decay": 0.05},
}
# There is nothing to learn, and the log scale would cap a record flood.
_PERSISTENCE: Tree = {"model": {"forcing": ["rain"]}, "train": {"epochs": 1, "epoch_steps": 1, "scaling": "linear"}}

RECIPES: dict[str, dict[str, Tree]] = {
    "default": {
        "hydrogat_stream": _STREAM,
        "pestgcn": {"model": {"heads": 4, "physics": True}, "train": {"lr": 0.003, "loss": "mae"}},
        "persistence": _PERSISTENCE,
    },
    "paper": {
        **dict.fromkeys(["hydrogat", "lstm", "dcrnn", "graph_wavenet", "rgcn", "gcrnn", "stgcn_wave"], _HYDROGAT_PAPER),
        "hydrogat_stream": _STREAM,  # it has no paper
        "pestgcn": _PESTGCN_PAPER,
        "persistence": _PERSISTENCE,
    },
}
