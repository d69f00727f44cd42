"""Shipped configurations: TOML files of spec fields, each with a `description`."""

from pathlib import Path
from typing import Any

from recallboard_runner.files.text import load_toml
from recallboard_store.errors import unknown_name

_FOLDER = Path(__file__).parent


def describe_presets() -> dict[str, str]:
    paths = sorted(_FOLDER.glob("*.toml"))
    return {path.stem: str(load_toml(path).get("description", "")) for path in paths}


def load_preset(name: str) -> dict[str, Any]:
    paths = {path.stem: path for path in _FOLDER.glob("*.toml")}
    if name not in paths:
        raise unknown_name("preset", name, paths)
    return {key: value for key, value in load_toml(paths[name]).items() if key != "description"}
