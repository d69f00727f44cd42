"""Keys come from the environment or `.env`, and never go into anything we write."""

import os
import re
from pathlib import Path

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(r"API_?KEY|(^|_)(KEY|TOKEN|SECRET|PASSWORD)$")
# Shorter values are placeholders such as "ollama": hiding them would mangle ordinary text.
_SHORTEST_KEY = 8
_keys: list[str] = []


def load_environment() -> None:
    """Read `.env` in the working folder. Variables that are already set win."""
    path = Path(".env")
    if path.is_file():
        from io import StringIO

        from dotenv import load_dotenv

        from recallboard_runner.files.text import read_text

        if path.stat().st_size:
            load_dotenv(stream=StringIO(read_text(path)))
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


def describe(error: BaseException) -> str:
    """An exception as one short line that is safe to store."""
    ours = type(error).__module__.startswith("recallboard_")
    text = str(error) if ours and str(error) else f"{type(error).__name__}: {error}"
    return " ".join(redact(text).split())[:600]
