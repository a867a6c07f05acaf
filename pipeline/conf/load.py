"""From `key=value` arguments and a basin file to validated settings."""

import glob
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from pipeline.conf.learning import Model
from pipeline.conf.recipes import RECIPES, Tree
from pipeline.conf.schema import explain, nearest
from pipeline.errors import InputError, reading

PACKAGED = Path(__file__).parent / "basins"
S = TypeVar("S", bound=BaseModel)


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text for the schema to type: YAML's own guesses turn 05465000 into octal."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def split_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """The value of each key; the last one wins."""
    for argument in arguments:
        if "=" not in argument or argument.startswith(("=", "-")):
            raise InputError(f"{argument}: arguments are written key=value; --help lists them")
    return dict(argument.split("=", 1) for argument in arguments)


def load(settings: type[S], arguments: Sequence[str]) -> S:
    """Arguments override the recipe, which overrides the basin file and the defaults."""
    given = split_arguments(arguments)
    takes_basin = "basin" in settings.model_fields
    overrides: Tree = {}
    for key, text in given.items():
        if not (key == "basin" and takes_basin):
            overrides = _merged(overrides, _nested(key, text))

    tree: Tree = {}
    basin_file, context = None, None
    if takes_basin and "basin" in given:
        basin_file, folders = _find_basin(given["basin"], Path(given.get("data", "data")).expanduser())
        tree = {"basin": _read_basin(basin_file)}
        context = {"locate": _locator(folders, set(given.values())), "typed_keys": list(given)}
    if "model" in settings.model_fields:
        if given.get("recipe") == "paper" or "gpus" in settings.model_fields:  # it is hydrogat that needs many GPUs
            tree["model"] = {"name": "hydrogat"}
        chosen = _merged(tree, overrides).get("model")
        model = str(chosen.get("name", Model().name) if isinstance(chosen, dict) else Model().name)
        recipe = RECIPES.get(given.get("recipe", "default"), {}).get(model, {})
        hourly = given.get("basin.step", tree.get("basin", {}).get("step")) in ("1h", "1H", "60min")
        taken = set(settings.model_fields) - (set() if hourly else {"basin"})
        tree = _merged(tree, {section: keys for section, keys in recipe.items() if section in taken})
    try:
        return settings.model_validate(_merged(tree, overrides), context=context)
    except ValidationError as error:
        key, message = explain(error, settings)
        if key.startswith("basin") and basin_file is None and takes_basin:
            raise InputError(f"basin is missing: give a basin file or one of {', '.join(packaged_names())}") from None
        raise InputError(f"{basin_file}: {message}" if key.startswith("basin") else message) from None


def packaged_names() -> list[str]:
    return sorted(path.stem for path in PACKAGED.glob("*.yaml"))


def flattened(tree: Tree, prefix: str = "") -> Tree:
    """The leaves by dotted key."""
    leaves: Tree = {}
    for key, value in tree.items():
        leaves |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return leaves


def _nested(key: str, text: str) -> Tree:
    value: Any = None if text == "null" else text
    if text.startswith(("[", "{")):
        try:
            value = yaml.load(text, _TextLoader)
        except yaml.YAMLError:
            raise InputError(f"{key}={text}: is not a list such as [1,2]") from None
    if key in ("out", "data") and value == text:
        value = Path(text).expanduser()
    # A sweep's own keys keep their dots.
    parts = key.split(".", 1 if key.startswith(("sweep.", "slurm.")) else -1)
    for part in reversed(["model", "name"] if key == "model" else parts):
        value = {part: value}
    return value


def _merged(base: Tree, over: Tree) -> Tree:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict)}
    return base | over | {key: _merged(base[key], over[key]) for key in both}


def _find_basin(name: str, data: Path) -> tuple[Path, list[Path]]:
    """The basin file, and the folders to look for its raw files in."""
    if name in packaged_names():
        return PACKAGED / f"{name}.yaml", [data / name, PACKAGED]
    path = Path(name).expanduser()
    if path.is_dir():
        path /= "basin.yaml"
    if not path.suffix and not path.exists():
        raise InputError(
            f"basin={name}: is no file and no packaged basin; did you mean {nearest(name, packaged_names())}?"
        )
    return path, [path.parent]


def _read_basin(path: Path) -> Tree:
    with reading(path, "YAML"):
        try:
            tree = yaml.load(path.read_text(encoding="utf-8-sig"), _TextLoader)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f", line {mark.line + 1}" if mark else ""
            raise InputError(f"{path}{where}: is not valid YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path}: is not a basin file; it should hold keys such as name, step and terrain")
    return tree


def _locator(folders: list[Path], typed: set[str]) -> Callable[[Path], Path]:
    """Paths in a basin file are relative to it; one typed as an argument is first sought from where it was typed."""
    typed_paths = {Path(text) for text in typed}

    def locate(path: Path) -> Path:
        bases = [Path(), *folders] if path in typed_paths else folders
        path = path.expanduser()
        found = (base for base in bases if (base / path).exists() or any(glob.iglob(str(path), root_dir=base)))
        return (next(found, bases[0]) / path).absolute()

    return locate
