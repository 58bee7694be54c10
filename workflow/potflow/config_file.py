"""Reads a config, and words its faults for the person who wrote it."""

import difflib
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from potflow.config import Config
from potflow.errors import PotflowError
from potflow.io.values import as_text

_NAMED_ENTRIES = ("datasets", "runs", "test_sets")

Settings = TypeVar("Settings", bound=BaseModel)


class _StrictLoader(yaml.SafeLoader):
    """Refuses a key given twice, where YAML would keep the last and say nothing."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"`{key.value}` is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Leaves as text what YAML would alter: 010 to 8, a name 1.10 to 1.1, a name to a date.

        The schema reads a number from text wherever it expects one.
        """
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind == "timestamp":
            return node.value
        value = super().construct_object(node, deep)
        return node.value if kind in ("int", "float") and str(value) != node.value else value


def config_text(path: Path) -> str:
    """As YAML wants it: from UTF-16 or Latin-1 too, and with no tab after a line's first word."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise PotflowError(
            f"{path}: {error.strerror}. Give a config file; `potflow init DIR` writes one."
        ) from None
    wide = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    text = content.decode("utf-16", errors="replace") if wide else as_text(content)
    # A tab that indents has no one width, and stays to be refused.
    return re.sub(
        r"\S.*|^[ \t]+(?=#|\r?$)", lambda rest: rest[0].replace("\t", " "), text, flags=re.M
    )


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(config_text(path), _StrictLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        hint = " Indent with spaces, not tabs." if "'\\t'" in cause else ""
        raise PotflowError(f"{where}: {cause}. Mend the YAML there.{hint}") from None
    if not isinstance(content, dict):
        raise PotflowError(f"{path}: holds no settings. A config starts with `datasets:`.")
    return content


def check_config(given: Mapping[str, Any], origin: str) -> Config:
    """The config with every default filled in. `origin` names the file in errors."""
    return check_settings(Config, given, origin)


def check_settings(section: type[Settings], given: Mapping[str, Any], origin: str) -> Settings:
    try:
        return section.model_validate(dict(given))
    except ValidationError as error:
        faults = [f for f in error.errors() if f["type"] != "default_factory_not_called"]
        lines = (f"{origin}: {_describe(fault, section)}" for fault in faults)
        raise PotflowError("\n".join(lines)) from None


def _describe(fault: ErrorDetails, top: type[BaseModel]) -> str:
    location = [step for step in fault["loc"] if step != "[key]"]
    # A number is a place in a list, which is left out, unless the user wrote it as a key.
    where = ".".join(
        str(step)
        for before, step in pairwise([None, *location])
        if isinstance(step, str) or before in _NAMED_ENTRIES
    )
    if fault["type"] == "invalid_key":
        where = f"{where}.{location[-1]}".lstrip(".")
    given = fault["input"]
    match fault["type"]:
        case "extra_forbidden" | "invalid_key":
            cause = f"unknown key. {_suggest(location, top)}"
        case "missing":
            cause = "required, but not given."
        case "value_error":
            cause = f"{fault['ctx']['error']}."
        case "model_type" | "dict_type":
            cause = f"expected `key: value` pairs, not {given!r}."
        case "too_short":
            cause = "is empty. Give at least one."
        case _:
            cause = f"{fault['msg'].replace('Input should be', 'expected')}, not {given!r}."
    return f"{where}: {cause}" if where else cause


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def _homes(section: type[BaseModel], key: str, path: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if name == key:
            yield path or "the top level"
        for inner in _sections_in(field.annotation):
            step = f"{name}.<name>" if section is Config and name in _NAMED_ENTRIES else name
            yield from _homes(inner, key, f"{path}.{step}".lstrip("."))


def _suggest(location: list[int | str], top: type[BaseModel]) -> str:
    *parents, key = location
    section = top
    steps = iter(parents)
    for step in steps:
        if isinstance(step, str):
            annotation = section.model_fields[step].annotation
            section = next(_sections_in(annotation))
            if getattr(annotation, "__origin__", None) is dict:
                next(steps)  # the user's own name for an entry
    known = list(section.model_fields)
    word = str(key).lower()
    # A slip such as `seed` for `seeds` is likelier than the same word in the wrong section.
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.85)
    if not nearest and (homes := list(_homes(top, word))):
        depth = min(home.count(".") for home in homes)
        return f"`{key}` belongs under {' or '.join(h for h in homes if h.count('.') == depth)}."
    nearest = (
        nearest
        or [name for name in known if len(word) > 1 and name.startswith(word)]
        or difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    )
    if nearest:
        return f"Did you mean `{nearest[0]}`?"
    return f"The keys here are: {', '.join(known)}."
