"""Prints docs/configuration.md from the schema."""

import json

from pipeline.conf.learning import Model, Train
from pipeline.conf.load import flattened
from pipeline.conf.recipes import RECIPES
from pipeline.conf.schema import Key, keys
from pipeline.conf.settings import Settings
from pipeline.console import COMMANDS, command_module, settings_class

INTRODUCTION = """# Configuration

`make docs` writes this page from the schema. Arguments are `key=value`, lists are `[a,b]`, and `null` unsets a key. An
argument overrides the recipe, which overrides the basin file. Keys under `basin` are also those of the basin file.
The defaults are those of the default model; [Recipes](#recipes) has the others'.
"""


def _table(title: str, listed: list[Key]) -> str:
    rows = [
        f"| `{key.name}` | {f'`{key.default}`' * bool(key.default)} | "
        + " ".join(filter(None, [key.meaning.replace("<", "&lt;"), ", ".join(f"`{choice}`" for choice in key.choices)]))
        + " |"
        for key in listed
    ]
    return "\n".join([f"## {title}\n", "| key | default | meaning |", "|---|---|---|", *rows, ""])


def _recipes() -> str:
    schema = flattened({"model": Model().model_dump(), "train": Train().model_dump()})
    shown = schema | flattened(RECIPES["default"].get(Model().name, {}))
    rows: dict[tuple[str, str], list[str]] = {}
    for recipe, by_model in RECIPES.items():
        for model in keys(Model)[0].choices:
            own = {key: v for key, v in (schema | flattened(by_model.get(model, {}))).items() if shown.get(key) != v}
            if own:
                text = " ".join(f"`{key}={json.dumps(value).replace(chr(34), '')}`" for key, value in own.items())
                rows.setdefault((recipe, text), []).append(model)
    lines = [f"| {recipe} | {', '.join(models)} | {text} |" for (recipe, text), models in rows.items()]
    return "\n".join(["## Recipes\n", "| recipe | models | where it differs from the above |", "|---|---|---|", *lines])


def reference() -> str:
    common = keys(Settings)
    sections: dict[str, list[Key]] = {}
    for key in common:
        parts = key.name.split(".")
        depth = 2 if parts[0] == "basin" and len(parts) > 2 and parts[1] not in ("periods", "window") else 1
        sections.setdefault(".".join(parts[:depth]) if len(parts) > 1 else "General", []).append(key)
    names = {key.name for key in common}
    for command in COMMANDS:
        if own := [key for key in keys(settings_class(command_module(command))) if key.name not in names]:
            sections[f"Only for {command}"] = own
    general = sections.pop("General")
    return "\n".join(
        [INTRODUCTION, _table("General", general), *(_table(*item) for item in sections.items()), _recipes()]
    )


if __name__ == "__main__":
    print(reference())
