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

        from dotenv import dotenv_values

        from recallboard_runner.files.text import text_chunks

        text = "".join(text_chunks(path)).lstrip("\ufeff") if path.stat().st_size else ""
        for name, value in dotenv_values(stream=StringIO(text, newline=None)).items():
            if value is not None:
                os.environ.setdefault(_for_the_system(name), _for_the_system(value))
    for name in os.environ:
        if _SECRET_NAME.search(name):
            read_key(name)


def _for_the_system(text: str) -> str:
    """Under an ASCII locale, the environment and file names take other letters only as bytes."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="replace"))
    return text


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
    """Without keys, and without lone surrogates, which are not valid in UTF-8."""
    return redact(text).encode(errors="replace").decode()


def describe(error: BaseException) -> str:
    """An exception as one short line that is safe to store."""
    ours = type(error).__module__.startswith("recallboard_")
    text = str(error) if ours and str(error) else f"{type(error).__name__}: {error}"
    return " ".join(storable(text).split())[:600]
