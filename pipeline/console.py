"""The `thalweg` script."""

import importlib
import os
import sys
from types import ModuleType
from typing import get_type_hints

from pydantic import BaseModel

from pipeline import cli
from pipeline.conf.schema import nearest
from pipeline.errors import InputError

COMMANDS = ["fetch", "simulate", "preprocess", "train", "evaluate", "forecast", "compare", "submit", "scaling", "bench"]


def command_module(name: str) -> ModuleType:
    if name not in COMMANDS:
        raise InputError(f"{name}: is no command; did you mean {nearest(name, COMMANDS)}?")
    return importlib.import_module(f"pipeline.{name}")


def settings_class(command: ModuleType) -> type[BaseModel]:
    return get_type_hints(command.main)["settings"]


def main() -> None:
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        lines = [f"  {name:<11} {(command_module(name).__doc__ or '').splitlines()[0]}" for name in COMMANDS]
        return print("usage: thalweg COMMAND key=value ...   (COMMAND --help lists the keys)\n", *lines, sep="\n")
    try:
        module = command_module(name)
    except InputError as error:
        sys.exit(f"error: {error}")
    # Ranks and jobs start as `python -m`, which would take a models.py in the current folder for Thalweg's.
    os.environ["PYTHONSAFEPATH"] = "1"
    return cli.run(module.__doc__, settings_class(module), module.main)
