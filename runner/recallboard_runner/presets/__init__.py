"""Shipped configurations: TOML files of spec fields, each with a `description`.

A recipe for another's method lists the `models` that make it that method. A preset that
`substitutes` for a recipe holds only its changes to it. One with a fitted ranker says what that
was `tuned_on`, by the keys of tuning_histories.json.
"""

import json
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from recallboard_runner.files import load_toml
from recallboard_runner.spec import RunSpec, overlay
from recallboard_store.display import count
from recallboard_store.errors import unknown_name

_ABOUT = ("description", "models", "substitutes", "tuned_on")


@cache
def _presets() -> dict[str, dict[str, Any]]:
    paths = sorted(Path(__file__).parent.glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: load_toml(path) for path in paths}


def describe_presets() -> dict[str, str]:
    return {name: preset["description"] for name, preset in _presets().items()}


def load_preset(name: str) -> dict[str, Any]:
    if (preset := _presets().get(name)) is None:
        raise unknown_name("preset", name, _presets())
    recipe = load_preset(preset["substitutes"]) if "substitutes" in preset else {}
    return overlay(recipe, deepcopy({key: preset[key] for key in preset if key not in _ABOUT}))


def substitute_for(recipe: str | None) -> str | None:
    """The preset that runs a recipe on living models."""
    found = (name for name, preset in _presets().items() if preset.get("substitutes", "") == recipe)
    return next(found, None)


def run_name(preset: str, models: Iterable[str]) -> str:
    """A recipe whose memory or reader is given other models is no longer that recipe."""
    own = _presets().get(preset, {}).get("models")
    others = sorted(set(models).difference(own)) if own else []
    return f"{preset} (with {', '.join(others)})" if others else preset


def tuned_on(spec: RunSpec, history_ids: Iterable[str]) -> str:
    """A sentence, if the run uses a preset's fitted weights on histories that shaped them."""
    used, ids = set(_fitted_weights(spec.memory_options)), set(history_ids)
    presets = (each for each in _presets().values() if used.intersection(_fitted_weights(each)))
    for name in (name for each in presets for name in each["tuned_on"]):
        if spec.benchmark.startswith(name):
            listed = json.loads(Path(__file__).with_name("tuning_histories.json").read_bytes())
            if seen := len(ids.intersection(listed[name])):
                among = count(len(ids), "history")
                return f"Its ranker was tuned on {seen:,} of this run's {among}."
    return ""


def _fitted_weights(options: Any) -> Iterator[str]:
    """Also those of a router's routes."""
    if isinstance(options, dict):
        fusion = options.get("fusion")
        fusion = fusion if isinstance(fusion, dict) else {"method": fusion}
        if fusion.get("method") == "fitted":
            yield fusion.get("weights", "best-1")
        for nested in options.values():
            yield from _fitted_weights(nested)
