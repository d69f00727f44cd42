"""Finds passwords, keys and tokens inside settings and text, by their shape and by their name."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

HIDDEN = "[hidden]"

_PASSWORD = r"pass(?:word|wd|phrase)|pwd|(?<![a-z])pass"
_SECRET = rf"{_PASSWORD}|(?:api|access|account|secret|private)[_-]?key|token|secret|authorization"
# These names have innocent uses too, so they count only with a value that looks random.
_MAYBE_SECRET = r"key|auth|credentials?|cookie|sig(?:nature)?"
_RANDOM = r"(?=[\w.+/:%=-]*\d)(?=[\w.+/:%=-]*[A-Za-z])(?:[\w+:%=-][\w.+/:%=-]{11,}+)"
# Such as ${DB_PASSWORD}, which says where the secret is and is not one.
_STAND_IN = rf"\$?\{{|\$[A-Z_]+\b|{re.escape(HIDDEN)}"
_PYTHON_ARGUMENT = r"[A-Za-z_][\w.]*(?:[()\[]|,\s)"
_SCHEME = r"(?i:bearer|basic|token|api-key) "

# In each, the one group is the secret.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # In an address: after the user's name, in its place, in the query or in the path.
        rf"://[^\s/:@]*+:(?!\d+[/?#]|{_STAND_IN})([^\s\"']{{1,256}})@",
        rf"\bhttps?://(?!{_STAND_IN})([^\s/:@]++):?@",
        rf"\w:(?!/|{_STAND_IN})([^\s\"':@]{{1,256}})@(?:tcp\(|[\w.-]+:\d)",
        rf"(?i:[?&][\w-]{{0,40}}(?:{_SECRET}|{_MAYBE_SECRET}))=(?!{_STAND_IN})([^\s\"'&#]+)",
        r"\bhttps?://[^\s\"'?]{1,256}?/(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)((?:\w+-)?[^\W_]{20}[\w-]*)",
        # After its name: in a connection string, a command line, a header, JSON or code.
        rf"(?i:{_SECRET})=(?!{_STAND_IN}|{_PYTHON_ARGUMENT}|=)([^\s\"';&]+)",
        rf"(?i:--[\w-]{{0,40}}?(?:{_SECRET})) +[\"']?(?!{_STAND_IN}|-)([^\s\"']+)",
        rf"\s(?:-u|--user) +[\"']?[^\s:]++:(?!{_STAND_IN}|\d+\s)([^\s\"']+)",
        rf"(?i:{_PASSWORD})[\"']?\s*[:=]\s*[\"'](?!{_STAND_IN})([^\s\"']+)[\"']",
        rf"(?i:{_SECRET})[\"']?(?:\s*[:=]\s*[\"']|: )(?![A-Z\d_]+_[A-Z]+\b)({_RANDOM})",
        rf"\b(?:Bearer|(?i:authorization)\W+\w+) ({_RANDOM})",
        # Known by their makers' prefixes.
        r"(?<![\w-])((?:sk|pk|rk|xai|pplx|glpat|xox[a-z]|m0)[-_](?=[\w-]*\d|[\w-]*[A-Z])[\w-]{16,})",
        r"\b((?:AIza|(?:gsk|hf|gh[opsu]|github_pat)_)(?=[\w-]*[A-Z\d])[\w-]{30,}|AKIA[A-Z\d]{16})",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]*)",
    )
]


def find_credential(value: Any) -> str | None:
    """Where the first one is, as dotted keys; "the text" if there are none. Never the secret."""
    return next((".".join(keys) or "the text" for keys in _places(value)), None)


def hide_credentials(value: Any, name: str = "") -> Any:
    """A copy of a text, or of nested dicts and lists, with each one replaced by "[hidden]"."""
    if name and _is_secret(name, value):
        return HIDDEN
    if isinstance(value, Mapping):
        return {key: hide_credentials(each, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [hide_credentials(each, _flag(before)) for before, each in pairwise([None, *value])]
    if isinstance(value, str):
        for pattern in _PATTERNS:
            value = pattern.sub(_without_secret, value)
    return value


def _places(value: Any, keys: tuple[str, ...] = (), name: str = "") -> Iterator[tuple[str, ...]]:
    if _is_secret(name, value) or (isinstance(value, str) and hide_credentials(value) != value):
        yield keys
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _places(each, (*keys, str(key)), str(key))
    elif isinstance(value, list | tuple):
        for before, each in pairwise([None, *value]):
            yield from _places(each, keys, _flag(before))


def _flag(word: Any) -> str:
    """In a command's words, a flag names the word after it."""
    return word if isinstance(word, str) and word.startswith("--") else ""


def _is_secret(name: str, value: Any) -> bool:
    if type(value) is int:
        return bool(re.search(f"(?i)({_PASSWORD})$", name)) and value > 999
    if not isinstance(value, str) or re.match(f"({_SCHEME})?({_STAND_IN})|$", value):
        return False
    if re.search(f"(?i)({_SECRET})$", name):
        return True
    return bool(re.search(f"(?i)({_MAYBE_SECRET})$", name) and re.fullmatch(_RANDOM, value))


def _without_secret(found: re.Match[str]) -> str:
    text = found.string
    return text[found.start() : found.start(1)] + HIDDEN + text[found.end(1) : found.end()]
