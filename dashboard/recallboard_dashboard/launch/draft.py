"""Which settings a page may choose. This is an allow-list: numbers, switches, fixed choices and
model names. Addresses, key variables, programs and files stay on the command line.
"""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel

from recallboard_runner.contracts.benchmark import Benchmark
from recallboard_runner.options import dump_options, parse_options
from recallboard_runner.plugins.loading import is_reference
from recallboard_runner.plugins.registry import BENCHMARKS, JUDGES, MEMORIES, READERS
from recallboard_runner.presets import describe_presets, load_preset
from recallboard_runner.spec import NONE, ROLES, RunSpec, overlay, parse_spec
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS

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


BUDGET_FIELD = "form_max_usd"

_DEFAULTS = parse_spec({"benchmark": "synthetic"}).model_dump(mode="json")
_NOT_CLONED = OPERATIONAL_SETTINGS - {"data", "max_usd"}
_FROM_PRESET = ("memory", "reader", "judge", "top_k")


@dataclass
class Draft:
    chosen: dict[str, Any] = field(default_factory=lambda: {"benchmark": _DEFAULTS["benchmark"]})
    # What a clone could not bring along.
    left_out: list[str] = field(default_factory=list)
    # Options that went with the memory, reader or judge that was last replaced.
    dropped: list[str] = field(default_factory=list)
    # By field, what was typed in place of a number, and why it cannot be read.
    unreadable: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def effective(self) -> dict[str, Any]:
        preset = self.chosen.get("preset")
        return _DEFAULTS | overlay(load_preset(preset) if preset else {}, self.chosen)

    def components(self) -> dict[str, str]:
        effective = self.effective
        return {role: effective[role] or NONE for role in ROLES}

    def options(self, role: str) -> dict[str, Any]:
        """A component's options with their defaults. Raises InputError if they are not valid."""
        name = self.components()[role]
        target = component(role, name)
        if not hasattr(target, "Options"):
            return {}
        return dump_options(parse_options(target, self.effective[f"{role}_options"], name))

    def choose(self, key: str, value: Any) -> None:
        before = {role: self.chosen.get(f"{role}_options") or {} for role in ROLES}
        stale = [key, f"{key}_options"]
        if key == "benchmark":
            stale += ["data", "categories"]
        if key == "preset":
            stale += [each + suffix for each in _FROM_PRESET for suffix in ("", "_options")]
        for each in stale:
            self.chosen.pop(each, None)
        if value not in (None, "") and (key == "benchmark" or value != self.effective.get(key)):
            self.chosen[key] = value
        if key in (*ROLES, "preset"):
            gone = [name for name in self.unreadable if name != BUDGET_FIELD]
            for name in gone:
                del self.unreadable[name]
            self.dropped = [name for role in ROLES for name in self._carry_over(role, before[role])]

    def _carry_over(self, role: str, options: Mapping[str, Any]) -> list[str]:
        """One model's options suit another. Returns the names of those that are lost."""
        if not options or f"{role}_options" in self.chosen:
            return []
        lost = []
        for name, value in options.items():
            kept = dict(self.chosen.get(f"{role}_options", {}))
            self.chosen[f"{role}_options"] = kept | {name: value}
            if not (role in ("reader", "judge") and self._accepts(role, name)):
                self.chosen[f"{role}_options"] = kept
                lost.append(f"{role}.{name}")
        return lost

    def _accepts(self, role: str, option: str) -> bool:
        try:
            return option in self.options(role)
        except InputError:
            return False

    def models(self) -> list[str]:
        """The reader and the judge, where they are models, and whatever has been given a price."""
        named = [name for role, name in self.components().items() if is_model(role, name)]
        return list(dict.fromkeys([*named, *self.chosen.get("prices", ())]))

    def choose_option(self, role: str, path: Sequence[str], value: Any) -> None:
        table = self.chosen.setdefault(f"{role}_options", {})
        for part in path[:-1]:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        table[path[-1]] = value

    def choose_price(self, model: str, side: str, usd: float | None) -> None:
        prices = self.chosen.setdefault("prices", {})
        given = prices.get(model, {}) | {side: usd}
        prices[model] = {side: usd for side, usd in given.items() if usd is not None}
        if not prices[model]:
            del prices[model]

    def spec(self, *, may_name_files: bool) -> RunSpec:
        for _, problem in self.unreadable.values():
            raise InputError(problem)
        for model, price in self.chosen.get("prices", {}).items():
            if len(price.keys() & {"input", "output"}) == 1:
                raise InputError(f"Give both prices of {model}, in and out. Either may be 0.")
        _, refused = split_offered(self.chosen, self.components(), may_name_files=may_name_files)
        if refused:
            raise InputError(
                f"Cannot use that {refused[0]}: give a listed choice or a model's name. Python "
                "files and addresses go on the command line, and keys in the environment or .env."
            )
        return parse_spec(self.chosen)

    @classmethod
    def cloned(cls, spec: Mapping[str, Any], *, may_name_files: bool) -> Self:
        """From a run's resolved spec, keeping only what differs from the defaults."""
        draft = cls({"benchmark": spec["benchmark"]})
        if spec.get("preset") in describe_presets():
            draft.chosen["preset"] = spec["preset"]
        settings = {
            key: value
            for key, value in spec.items()
            if key in _DEFAULTS and key not in _NOT_CLONED and not key.endswith("_options")
        }
        if not may_name_files:
            settings.pop("data", None)
        if settings.get("judge") == NONE:
            del settings["judge"]
        draft.chosen |= _differences(settings, draft.effective)
        for role in ROLES:
            try:
                defaults = draft.options(role)
            except InputError:
                defaults = {}
            if changed := _differences(spec.get(f"{role}_options") or {}, defaults):
                draft.chosen[f"{role}_options"] = changed
        kept, left_out = split_offered(
            draft.chosen, draft.components(), may_name_files=may_name_files
        )
        return cls(cls().chosen | deepcopy(kept), left_out)


def _differences(given: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    changed = {}
    for key, value in given.items():
        if value != usual.get(key):
            inner = usual.get(key)
            nested = isinstance(value, dict) and key != "prices"
            changed[key] = (
                _differences(value, inner if isinstance(inner, dict) else {}) if nested else value
            )
    return changed
