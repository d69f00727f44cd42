"""The run being composed in the sidebar, and what a page may choose for it.

That is an allow-list: numbers, switches, fixed choices and names. Addresses, key variables,
programs and files stay on the command line.
"""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Self, Union, get_args, get_origin

from pydantic import BaseModel

from recallboard_runner.contracts.benchmark import Benchmark
from recallboard_runner.options import dump_options, parse_options
from recallboard_runner.plugins import BENCHMARKS, JUDGES, MEMORIES, READERS
from recallboard_runner.plugins.loading import is_reference
from recallboard_runner.presets import describe_presets, load_preset
from recallboard_runner.spec import NONE, ROLES, RunSpec, overlay, parse_spec
from recallboard_store.display import setting_text, words
from recallboard_store.errors import InputError

_DEFAULTS = parse_spec({"benchmark": "synthetic"}).model_dump(mode="json")
_TYPED_SETTINGS = ("name", "categories", "tags", "prices")
_REGISTRIES = dict(zip(ROLES, (BENCHMARKS, MEMORIES, READERS, JUDGES), strict=True))
_NUMBERS = (bool, int, float)
_NAME_FIELD = re.compile(r"(^|_)(model|effort)$")
_MODEL_NAME = re.compile(
    r"(?!sk-|gsk_|AIza)[A-Za-z0-9][\w.:@+-]*(/[A-Za-z0-9][\w.:@+-]*)*", re.ASCII
)
# What cannot stay when a field changes. A preset is first of all a memory.
_GOES_WITH = {"benchmark": ("data", "categories"), "preset": ("memory", "memory_options")}


class Option(NamedTuple):
    # bool, int, float, str for a model's name, a tuple of choices, or a class of further options.
    kind: Any
    optional: bool
    description: str

    @property
    def group(self) -> type[BaseModel] | None:
        is_model = isinstance(self.kind, type) and issubclass(self.kind, BaseModel)
        return self.kind if is_model else None

    def takes(self, value: Any) -> bool:
        if value is None or self.kind is str:
            return value is None or is_model_name(value)
        return value in self.kind if isinstance(self.kind, tuple) else type(value) in _NUMBERS


def is_model_name(text: Any) -> bool:
    """Not a path, an address, a Python reference, or a key pasted in the wrong place."""
    return isinstance(text, str) and bool(_MODEL_NAME.fullmatch(text)) and not is_reference(text)


def not_offered(name: str) -> InputError:
    return InputError(
        f"Cannot use that {name}: give a listed choice or a model's name. Python files and "
        "addresses go on the command line, and keys in the environment or .env."
    )


def half_a_price(model: str) -> InputError:
    return InputError(f"Give both prices of {model}, in and out. Either may be 0.")


def judges_for(benchmark: str) -> list[str]:
    """The listed judges, without `rule` where the benchmark has no scorer of its own."""
    own = getattr(component("benchmark", benchmark), "grade", Benchmark.grade)
    return [name for name in JUDGES.names() if name != "rule" or own is not Benchmark.grade]


def component(role: str, name: str) -> Any:
    """The class behind a registered name or a model's name. Never one from a file."""
    if name in _REGISTRIES[role].names():
        return _REGISTRIES[role].load(name)
    if not _is_model(role, name):
        return None
    from recallboard_runner.judges.llm import ModelJudge
    from recallboard_runner.readers.llm import ModelReader

    return ModelReader if role == "reader" else ModelJudge


def _is_model(role: str, name: str) -> bool:
    listed = name == NONE or name in _REGISTRIES[role].names()
    return role in ("reader", "judge") and not listed and is_model_name(name)


@cache
def options_of(model: type[BaseModel] | None) -> dict[str, Option]:
    """Those that a page may choose."""
    offered = {}
    for name, about in model.model_fields.items() if model else ():
        hint = about.annotation
        members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        kind, *others = (each for each in members if each is not NoneType)
        kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
        kind = get_args(kind) if get_origin(kind) is Literal else kind
        option = Option(kind, NoneType in members, about.description or "")
        is_name = kind is str and _NAME_FIELD.search(name)
        is_plain = kind in _NUMBERS or isinstance(kind, tuple) or is_name
        if not others and (is_plain or (option.group and _can_be_filled_in(option.group))):
            offered[name] = option
    return offered


def _can_be_filled_in(model: type[BaseModel]) -> bool:
    required = {key for key, each in model.model_fields.items() if each.is_required()}
    return bool(options_of(model)) and required <= options_of(model).keys()


@dataclass
class Draft:
    """The user's choices, on top of a preset and the defaults."""

    chosen: dict[str, Any] = field(default_factory=lambda: {"benchmark": _DEFAULTS["benchmark"]})
    # Of a clone: the run's id, and the settings that it could not bring along.
    original: str | None = None
    left_out: list[str] = field(default_factory=list)
    # Whatever else the last choice changed.
    also_changed: list[str] = field(default_factory=list)
    # By field, what was typed and cannot be read, and why.
    unreadable: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def effective(self) -> dict[str, Any]:
        preset = self.chosen.get("preset")
        return _DEFAULTS | overlay(load_preset(preset) if preset else {}, self.chosen)

    def components(self) -> dict[str, str]:
        effective = self.effective
        return {role: effective[role] or NONE for role in ROLES}

    def model(self, role: str) -> type[BaseModel] | None:
        """Of that component's options."""
        return getattr(component(role, self.components()[role]), "Options", None)

    def options(self, role: str) -> dict[str, Any]:
        """A component's options with their defaults, or as they were given if they are wrong."""
        name, given = self.components()[role], self.effective[f"{role}_options"]
        try:
            target = component(role, name)
            return dump_options(parse_options(target, given, name)) if target else {}
        except InputError:
            return dict(given)

    def models(self) -> list[str]:
        """The reader and the judge, where they are models, and whatever has been given a price."""
        named = [name for role, name in self.components().items() if _is_model(role, name)]
        return list(dict.fromkeys([*named, *self.chosen.get("prices", ())]))

    def overruled(self) -> list[str]:
        """The preset's settings that the user's own choices replace."""
        preset = load_preset(self.chosen["preset"]) if "preset" in self.chosen else {}
        return [
            f"{words(key)} is {value}"
            for key, value in preset.items()
            if not key.endswith("_options") and self.chosen.get(key, value) != value
        ]

    def choose(self, key: str, value: Any) -> None:
        was, mine = self.effective, deepcopy(self.chosen)
        for each in (key, f"{key}_options", *_GOES_WITH.get(key, ())):
            self.chosen.pop(each, None)
        # A choice that is also the default is kept where a preset could otherwise undo it.
        if value not in (None, "") and (key in ROLES or value != self.effective.get(key)):
            self.chosen[key] = value
        if key == "preset" and self.original:
            # A clone's settings count as the user's own, even those that came from its preset.
            for each in ("reader", "reader_options", "judge", "judge_options", "top_k"):
                if was[each] not in (None, self.effective[each]):
                    self.chosen[each] = was[each]
        if key in ("reader", "judge") and (options := mine.get(f"{key}_options")):
            # One model's options suit another.
            known = options.keys() & options_of(self.model(key))
            self.chosen[f"{key}_options"] = {name: options[name] for name in known}
        if key in (*ROLES, "preset"):
            # The fields of options and prices, whose keys have dots, go with their component.
            self.unreadable = {k: each for k, each in self.unreadable.items() if "." not in k}
        if self.effective["reader"] == NONE:
            for each in ("judge", "judge_options"):
                self.chosen.pop(each, None)
        self._note_changes(key, was, mine)

    def _note_changes(self, touched: str, was: Mapping[str, Any], mine: Mapping[str, Any]) -> None:
        now = self.effective
        self.also_changed = [
            f"{words(key)} from {setting_text(was[key])} to {setting_text(now[key])}"
            for key in _DEFAULTS
            if key != touched and not key.endswith("_options") and was[key] != now[key]
        ]
        for role in ROLES:
            options = f"{role}_options"
            lost = mine.get(options, {}).keys() - self.chosen.get(options, {}).keys()
            self.also_changed += [f"{role}.{name} no longer applies" for name in sorted(lost)]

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
                raise half_a_price(model)
        _, refused = self._offered(may_name_files)
        if refused:
            raise not_offered(refused[0])
        return parse_spec(self.chosen)

    @classmethod
    def cloned(cls, run_id: str, spec: Mapping[str, Any], *, may_name_files: bool) -> Self:
        """From a run's stored spec, keeping only what differs from the defaults."""
        draft = cls({"benchmark": spec["benchmark"]})
        if spec.get("preset") in describe_presets():
            draft.chosen["preset"] = spec["preset"]
        settings = {key: value for key, value in spec.items() if not key.endswith("_options")}
        if settings.get("judge") == NONE:
            del settings["judge"]
        draft.chosen |= _differences(settings, draft.effective)
        for role in ROLES:
            if changed := _differences(spec.get(f"{role}_options") or {}, draft.options(role)):
                draft.chosen[f"{role}_options"] = changed
        kept, left_out = draft._offered(may_name_files)
        return cls(cls().chosen | deepcopy(kept), run_id, left_out)

    def _offered(self, may_name_files: bool) -> tuple[dict[str, Any], list[str]]:
        """The chosen fields that a page may choose, and the names of the others."""
        kept: dict[str, Any] = {}
        refused: list[str] = []
        for key, value in self.chosen.items():
            if (role := key.removesuffix("_options")) != key:
                own = {name: each for name, each in value.items() if not _ships(key, name, each)}
                shipped = {name: each for name, each in value.items() if name not in own}
                kept[key] = shipped | _offered_options(own, self.model(role), role, refused)
            elif _is_offered(key, value) or (key == "data" and may_name_files):
                kept[key] = value
            else:
                refused.append(key)
        return kept, refused


def _is_offered(key: str, value: Any) -> bool:
    if key in ROLES:
        return (key, value) == ("reader", NONE) or component(key, value) is not None
    if key == "preset":
        return value in describe_presets()
    return key in _TYPED_SETTINGS or key in options_of(RunSpec)


def _ships(table: str, name: str, value: Any) -> bool:
    """A clone may keep an option of its preset when it is given another preset."""
    presets = map(load_preset, describe_presets())
    return any((name, value) in each.get(table, {}).items() for each in presets)


def _offered_options(
    given: Mapping[str, Any], model: type[BaseModel] | None, path: str, refused: list[str]
) -> dict[str, Any]:
    kept, options = {}, options_of(model)
    for key, value in given.items():
        option = options.get(key)
        if option and option.group and isinstance(value, dict):
            kept[key] = _offered_options(value, option.group, f"{path}.{key}", refused)
        elif option and option.takes(value):
            kept[key] = value
        else:
            refused.append(f"{path}.{key}")
    return kept


def _differences(given: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    changed = {}
    for key, value in given.items():
        if value != (inner := usual.get(key)):
            nested = isinstance(value, dict) and key != "prices"
            inner = inner if isinstance(inner, dict) else {}
            changed[key] = _differences(value, inner) if nested else value
    return changed
