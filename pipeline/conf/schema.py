"""The keys of a settings class: for `--help`, and for saying what a mistyped key should have been."""

import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError


@dataclass(frozen=True)
class Key:
    name: str
    default: str
    choices: tuple[str, ...]
    meaning: str


def keys(settings: type[BaseModel], recipe: dict[str, Any] | None = None) -> list[Key]:
    """Every dotted key, with its default under `recipe`. NAME stands for any member of its section."""
    schema = settings.model_json_schema()

    def walk(name: str, node: dict[str, Any]) -> Iterator[Key]:
        options = [schema["$defs"][o["$ref"].split("/")[-1]] if "$ref" in o else o for o in node.get("anyOf", [node])]
        children = options[0].get("properties", {})
        if isinstance(member := options[0].get("additionalProperties"), dict):
            children = {"NAME": member | {"description": node.pop("description", "")}}
        if name and (not children or node.get("description")):
            section, _, leaf = name.partition(".")
            value = (recipe or {}).get(section, {}).get(leaf, node.get("default"))
            default = json.dumps(value).strip('"') if "default" in node else ""
            yield Key(name, default, tuple(options[0].get("enum", ())), node.get("description", ""))
        for child, child_node in children.items():
            yield from walk(f"{name}.{child}".lstrip("."), child_node)

    return list(walk("", schema))


def help_text(settings: type[BaseModel], recipe: dict[str, Any]) -> str:
    lines = []
    for key in keys(settings, recipe):
        choices = f"({' | '.join(key.choices)})" if key.choices else ""
        lines.append(f"  {f'{key.name}={key.default}':<38} {f'{key.meaning} {choices}'.strip()}".rstrip())
    return "\n".join(lines)


def nearest(word: str, valid: list[str]) -> str:
    return difflib.get_close_matches(word, valid, n=1, cutoff=0)[0]


def explain(error: ValidationError, settings: type[BaseModel]) -> list[tuple[str, str]]:
    """Each faulty key once, and what is wrong with it. Unknown keys come first."""
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    messages: dict[str, str] = {}
    for problem in problems:
        name, message = _explained(problem, settings)
        # A mistyped key also shows as a missing one; the typo is the cause.
        is_mistyped = problem["type"] == "missing" and any(f"mean {name}" in other for other in messages.values())
        if not is_mistyped:
            messages.setdefault(name, message)
    return list(messages.items())


def _explained(problem: Any, settings: type[BaseModel]) -> tuple[str, str]:
    name = ".".join(part for part in problem["loc"] if isinstance(part, str) and not part.endswith("]"))
    value, message = problem["input"], problem["msg"].removeprefix("Value error, ")
    forcing = name.split(".")[2] if name.startswith("basin.forcing.") else "NAME"
    known = {key.name.replace("forcing.NAME", f"forcing.{forcing}"): key for key in keys(settings)}
    if problem["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:
            child, value = next(iter(value.items()))
            name = f"{name}.{child}"
        if name.startswith("model.") and not difflib.get_close_matches(name, list(known), n=1, cutoff=0.9):
            listed = ", ".join(key.removeprefix("model.") for key in known if key.startswith("model."))
            return name, f"{name}: is not a setting of {known['model.name'].default}, which has {listed}"
        same_leaf = [key for key in known if key.rpartition(".")[2] == name.rpartition(".")[2]]
        close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.85)
        return name, f"unknown key {name}; did you mean {nearest(name, close or same_leaf or list(known))}?"
    if problem["loc"][-1:] == ("[key]",):
        member = nearest(value, re.findall(r"'(\w+)'", message))
        return name, f"unknown key {name}; did you mean {name.removesuffix(value)}{member}?"
    if problem["type"] == "missing":
        return name, f"{name} is missing" + (" a value" if isinstance(problem["loc"][-1], int) else "")
    if problem["type"] in ("model_type", "dict_type"):
        example = nearest(name, [key for key in known if key.startswith(f"{name}.")] or [name])
        return name, f"{name}={value}: is a section, with keys such as {example}"
    if problem["type"] == "tuple_type":
        message = f"should be a list, such as [{value}]"
    if isinstance(value, dict):
        return name, f"{name}: {message}".removeprefix(": ")
    hint = (
        f"; did you mean {nearest(str(value), list(known[name].choices))}?"
        if name in known and known[name].choices
        else ""
    )
    return name, f"{name}={value}: {message}{hint}"
