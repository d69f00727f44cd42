"""Which settings a page may choose. This is an allow-list: numbers, switches, fixed choices and
model names. Addresses, key variables, programs and files stay on the command line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from recallboard_runner.config.presets import describe_presets
from recallboard_runner.config.spec import NONE, ROLES
from recallboard_runner.contracts.benchmark import Benchmark
from recallboard_runner.plugins.loading import is_reference
from recallboard_runner.plugins.registry import (
    BENCHMARKS,
    JUDGES,
    MEMORIES,
    READERS,
)
from recallboard_store.errors import InputError

_PLAIN_SETTINGS = {
    "top_k",
    "sample",
    "categories",
    "seed",
    "repeat",
    "name",
    "max_usd",
    "prices",
} | {"context_tokens", "method_seed", "batch"}
_REGISTRIES = dict(zip(ROLES, (BENCHMARKS, MEMORIES, READERS, JUDGES), strict=True))
_NAME_FIELD = re.compile(r"(^|_)(model|effort)$")
_MODEL_NAME = re.compile(
    r"(?!sk-|gsk_|AIza)[A-Za-z0-9][\w.:@+-]*(/[A-Za-z0-9][\w.:@+-]*)*", re.ASCII
)


@dataclass(frozen=True)
class Option:
    kind: Literal["switch", "whole", "number", "choice", "name", "group"]
    optional: bool
    description: str | None
    choices: tuple[Any, ...] = ()
    group: type[BaseModel] | None = None


def is_model_name(text: Any) -> bool:
    """Not a path, an address, a Python reference, or a key pasted in the wrong place."""
    return isinstance(text, str) and bool(_MODEL_NAME.fullmatch(text)) and not is_reference(text)


def is_model(role: str, name: str) -> bool:
    listed = name == NONE or name in _REGISTRIES[role].names()
    return role in ("reader", "judge") and not listed and is_model_name(name)


def judges_for(benchmark: str) -> list[str]:
    """The listed judges, without `rule` where the benchmark has no scorer of its own."""
    own = getattr(component("benchmark", benchmark), "grade", Benchmark.grade)
    return [name for name in JUDGES.names() if name != "rule" or own is not Benchmark.grade]


def require_model_name(role: str, text: str) -> str:
    if not is_model_name(text):
        raise InputError(
            f"The {role} must be a listed choice or a model's name. Python files and addresses go "
            "on the command line, and keys in the environment or .env."
        )
    return text


def component(role: str, name: str) -> Any:
    """The class behind a registered name or a model's name. Never one from a file."""
    if name in _REGISTRIES[role].names():
        return _REGISTRIES[role].load(name)
    if name != NONE and role == "reader":
        from recallboard_runner.readers.llm import ModelReader

        return ModelReader
    if name != NONE and role == "judge":
        from recallboard_runner.judges.llm import ModelJudge

        return ModelJudge
    return None


def options_of(model: type[BaseModel] | None) -> dict[str, Option]:
    fields = model.model_fields if model else {}
    found = {
        name: _option(name, each.annotation, each.description) for name, each in fields.items()
    }
    return {name: option for name, option in found.items() if option}


def _option(name: str, hint: Any, description: str | None) -> Option | None:
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    optional = NoneType in members
    hint, *others = (each for each in members if each is not NoneType)
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if others:
        return None
    if get_origin(hint) is Literal:
        return Option("choice", optional, description, get_args(hint))
    if hint in (bool, int, float):
        return Option(
            "switch" if hint is bool else "whole" if hint is int else "number",
            optional,
            description,
        )
    if hint is str and _NAME_FIELD.search(name):
        return Option("name", optional, description)
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        required = {key for key, each in hint.model_fields.items() if each.is_required()}
        if (inner := options_of(hint)) and required <= inner.keys():
            return Option("group", optional, description, group=hint)
    return None


def split_offered(
    fields: Mapping[str, Any], components: Mapping[str, str], *, may_name_files: bool
) -> tuple[dict[str, Any], list[str]]:
    """The spec fields that a page may choose, and the names of the others.

    `components` names the benchmark, memory, reader and judge that the options are for.
    """
    kept: dict[str, Any] = {}
    refused: list[str] = []
    for key, value in fields.items():
        role = key.removesuffix("_options")
        if key != role and role in ROLES:
            usable = _is_offered(role, components[role])
            model = getattr(component(role, components[role]), "Options", None) if usable else None
            kept[key] = _offered_options(value, model, role, refused)
        elif _is_offered(key, value) or (key == "data" and may_name_files):
            kept[key] = value
        else:
            refused.append(key)
    return kept, refused


def _is_offered(key: str, value: Any) -> bool:
    if key in ROLES:
        return value in _REGISTRIES[key].names() or (
            key in ("reader", "judge") and is_model_name(value)
        )
    return value in describe_presets() if key == "preset" else key in _PLAIN_SETTINGS


def _offered_options(
    given: Mapping[str, Any], model: type[BaseModel] | None, path: str, refused: list[str]
) -> dict[str, Any]:
    kept, options = {}, options_of(model)
    for key, value in given.items():
        option = options.get(key)
        if option and option.group and isinstance(value, dict):
            kept[key] = _offered_options(value, option.group, f"{path}.{key}", refused)
        elif option and (value is None or _fits(option, value)):
            kept[key] = value
        else:
            refused.append(f"{path}.{key}")
    return kept


def _fits(option: Option, value: Any) -> bool:
    if option.kind == "name":
        return is_model_name(value)
    return value in option.choices if option.kind == "choice" else isinstance(value, int | float)
