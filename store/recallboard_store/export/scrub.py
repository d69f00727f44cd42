"""Cuts this machine's paths down to their file names."""

import os
import re
import shlex
from typing import Any

# Within text, after a space, quote, bracket or "=". The slashes of a URL follow none of those.
_EMBEDDED_PATH = re.compile(r"""(?<![^\s'"=(\[,])(?:~?/|\.\./|[A-Za-z]:[\\/])[^\s'",;)\]]+""")
_ROOT = re.compile(r"(/[^/]+)/|~/|\.\./|[A-Za-z]:[\\/]")
_USUAL_ROOTS = {"/home", "/Users", "/root", "/tmp", "/var", "/mnt", "/private", "/Volumes"}


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {without_paths(key): without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    if not isinstance(value, str):
        return value
    # A value that is one path may have spaces in it.
    if _is_local(value) and not _EMBEDDED_PATH.search(value, 2):
        return _file_name(value)
    return _EMBEDDED_PATH.sub(lambda at: _file_name(at[0]) if _is_local(at[0]) else at[0], value)


def command_without_paths(command: str) -> str:
    try:
        words = iter(shlex.split(command))
    except ValueError:
        words = iter(command.split())
    kept = []
    for word in words:
        if word == "--store":
            next(words, None)
        elif setting := re.fullmatch(r"([\w.-]+=)(.*)", word, re.DOTALL):
            kept.append(setting[1] + without_paths(setting[2]))
        else:
            kept.append(without_paths(word))
    return shlex.join(kept)


def _is_local(text: str) -> bool:
    """A route such as /v1/search is not: it starts at no folder that machines have."""
    root = _ROOT.match(text)
    if root is None or root[1] is None:
        return root is not None
    return root[1] in _USUAL_ROOTS or os.path.isdir(root[1])  # noqa: PTH112 - never raises


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]
