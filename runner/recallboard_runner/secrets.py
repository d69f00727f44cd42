"""Keys come from the environment or `.env`, and never go into anything we write."""

import json
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

from recallboard_store.credentials import HIDDEN, find_credential, hide_credentials
from recallboard_store.errors import InputError

_SECRET_NAME = re.compile(r"API_?KEY|(^|_)(KEY|TOKEN|SECRET|PASSWORD)$")
_VARIABLE = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")
# Shorter values are placeholders such as "ollama": hiding them would mangle ordinary text.
_SHORTEST_KEY = 8
_keys: list[str] = []


def load_environment() -> None:
    """Read `.env` in the working folder. Variables that are already set win."""
    path = Path(".env")
    if path.is_file():
        from dotenv import dotenv_values

        from recallboard_runner.files import read_text

        text = read_text(path, empty_ok=True)
        for name, value in dotenv_values(stream=StringIO(text, newline=None)).items():
            if value is not None:
                # By way of bytes, which is all that the environment takes under an ASCII locale.
                os.environ.setdefault(os.fsdecode(name.encode()), os.fsdecode(value.encode()))
    for name in os.environ:
        if _SECRET_NAME.search(name):
            read_key(name)


def read_key(variable: str) -> str | None:
    """A key, which `redact` hides from then on."""
    key = os.environ.get(variable, "").strip()
    is_word = key.isalpha() and len(key) < 2 * _SHORTEST_KEY
    if len(key) >= _SHORTEST_KEY and not is_word and key not in _keys:
        _keys[:] = sorted([*_keys, key], key=len, reverse=True)
    return key or None


def redact(text: str) -> str:
    for key in _keys:
        text = text.replace(key, HIDDEN)
    return text


def storable(text: str) -> str:
    """Without credentials, and without lone surrogates, which are not valid in UTF-8."""
    return str(hide_credentials(redact(text))).encode(errors="replace").decode()


def describe(error: BaseException) -> str:
    """An exception as one short line that is safe to store."""
    ours = type(error).__module__.startswith("recallboard_")
    text = str(error) if ours and str(error) else f"{type(error).__name__}: {error}"
    return " ".join(storable(text).split())[:600]


def refuse_credentials(fields: Mapping[str, Any]) -> None:
    """Raises ValueError if settings that are to be stored hold one."""
    if (place := find_credential(fields)) is None:
        written = {key: json.dumps(value, default=str) for key, value in fields.items()}
        place = next((key for key, text in written.items() if redact(text) != text), None)
    if place is None:
        return
    if "_options" in place or place.startswith("options"):
        remedy = "write ${ITS_NAME} in its place, in single quotes in a shell"
    elif place == "base_url":
        remedy = "give it as OPENAI_API_KEY, or the whole address as OPENAI_BASE_URL"
    else:
        remedy = "leave it out here"
    raise ValueError(
        f"'{place.replace('_options.', '.')}' holds a password or key, which would be stored with "
        f"the run. Keep it in the environment or .env, and {remedy}"
    )


def variables_in(value: Any) -> list[str]:
    return sorted(set(_VARIABLE.findall(json.dumps(value, default=str))))


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(change, each) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(change, each) for each in value]
    return change(value) if type(value) is str else value


def expand(value: Any) -> Any:
    """Options with each ${NAME} replaced by that variable's value."""
    return map_texts(partial(_VARIABLE.sub, lambda name: require_key("an option", name[1])), value)


def unexpanded(filled: Any, given: Any) -> Any:
    """`filled` options, as they may be stored: where `given` names a variable, it is kept."""
    if not variables_in(given):
        return filled
    if isinstance(filled, dict) and isinstance(given, dict):
        return filled | {key: unexpanded(filled.get(key), each) for key, each in given.items()}
    return given


def require_key(user: str, variable: str) -> str:
    if not (key := read_key(variable)):
        raise InputError(
            f"{variable} is not set, and {user} needs it. Set it in the environment or in .env."
        )
    return key
