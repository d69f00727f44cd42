"""The run being composed in the sidebar: the user's choices, on top of a preset and defaults."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

from recallboard_dashboard.launch.offered import component, is_model, split_offered
from recallboard_runner.config.options import dump_options, parse_options
from recallboard_runner.config.presets import describe_presets, load_preset
from recallboard_runner.config.spec import NONE, ROLES, RunSpec, overlay, parse_spec
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS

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
