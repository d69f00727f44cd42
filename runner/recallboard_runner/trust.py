"""A run from elsewhere gets no key and runs no code until the user has agreed to what it names.

A mark for each trusted run is kept in the user's own state folder, so that a store which is
copied or cloned cannot bring marks with it.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from recallboard_runner.plugins import REGISTRIES
from recallboard_runner.plugins.components import load_memory
from recallboard_runner.secrets import variables_in
from recallboard_store.credentials import hide_credentials
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.manifest import Manifest, content_hash

# Built-ins that call no model and start nothing, whatever their options.
_SELF_CONTAINED = {
    "memory": {"bm25", "none", "full-context", "oracle"},
    "reader": {"extractive", "none"},
    "judge": {"match", "f1", "rule", "local", "none"},
}
_PLACES = {"base_url": "sends keys to", "scheduler": "sends its work to", "data": "reads"}


def trust(store: Path, manifest: Manifest) -> None:
    """Remembers that this store made the run, or that the user has agreed to it."""
    with suppress(OSError):  # The user is then asked.
        (mark := _mark(store, manifest)).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def untrusted(store: Path, manifest: Manifest) -> list[str]:
    """What the user has yet to agree to, a line each. No plug-in is loaded."""
    if _mark(store, manifest).exists():
        return []
    lines, folder = named_by(manifest.spec), manifest.working_folder
    # Another folder's .env could say where this process sends its keys from then on.
    if folder and (lines or (Path(folder) != Path.cwd() and Path(folder, ".env").is_file())):
        lines.append(f"looks for its files, and a .env, in {folder!r}")
    return lines


def require_trust(store: Path, manifest: Manifest, agreed: bool = False) -> None:
    if lines := untrusted(store, manifest):
        require_agreement(f"Run {manifest.run_id} was not made in this store", lines, agreed)
        trust(store, manifest)


def require_agreement(origin: str, lines: Sequence[str], agreed: bool) -> None:
    """Asks in a terminal. Elsewhere, it raises InputError unless `agreed`."""
    if agreed or not lines:
        return
    listed = "\n".join([f"{origin}. It:", *(f"  - {line}" for line in lines), ""])
    if sys.stdin and sys.stdin.isatty():
        print(f"{listed}Let it run that code and use your keys? [y/N] ", end="", file=sys.stderr)
        sys.stderr.flush()
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
        listed = "You did not agree, so nothing was run."
    remedy = Remedy("To let it run that code and use your keys, add {}.", Setting("trust"))
    raise InputError(listed, remedy=remedy)


def named_by(spec: Mapping[str, Any]) -> list[str]:
    """The code, models, addresses and variables that a stored spec names."""
    lines = [*_components(spec), *(f"reads the variable {name}" for name in variables_in(spec))]
    if not (lines or spec.get("scheduler") or spec.get("base_url")):
        return []
    return lines + [f"{does} {_shown(spec[key])}" for key, does in _PLACES.items() if spec.get(key)]


def _components(spec: Mapping[str, Any]) -> Iterator[str]:
    for role, registry in REGISTRIES.items():
        name, options = str(spec.get(role) or "none"), spec.get(f"{role}_options") or {}
        if registry.is_plug_in(name):
            does = "runs the code of"
        elif role == "benchmark" or name in _SELF_CONTAINED[role] or _is_local(name, options):
            continue
        else:
            does = "uses"
        given = {key: value for key, value in options.items() if value is not None}
        yield f"{does} the {role} {_shown(name)}" + (f" with {_shown(given)}" if given else "")


def _is_local(name: str, options: dict[str, Any]) -> bool:
    with suppress(InputError):
        return name == "hybrid" and not load_memory(name, options).capabilities.models
    return False


def _shown(value: Any) -> str:
    """As JSON, in which no control character can hide a line."""
    return json.dumps(hide_credentials(value), default=str)


def _mark(store: Path, manifest: Manifest) -> Path:
    names = [f"{role}{part}" for role in REGISTRIES for part in ("", "_options")]
    spec = [manifest.spec.get(key) for key in (*names, *_PLACES)]
    identity = [str(store.resolve()), manifest.created_at, manifest.working_folder, spec]
    return user_state_path("recallboard") / "trusted" / content_hash(identity)
