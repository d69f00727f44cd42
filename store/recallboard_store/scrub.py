"""What is taken out of everything that leaves the store.

Credentials always go, and this machine's paths are cut to their file names. Dataset text leaves
only in the columns that are meant for it, and never by way of a warning, an error or an id.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from recallboard_store.credentials import hide_credentials

# Text that someone asked for by name. It stays exact.
_DATASET_TEXT = re.compile(
    r"(question|gold|answer|judge_reply|text|prompt|options|note|case_id|history_id)(_\w+)?"
)
_QUOTED = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.|'(?=\w))*'|"(?:[^"\\]|\\.)*"|“[^”]*”)|\S+@\S+\.\w+"""
)
_QUOTED_ERROR = re.compile(r" Most common cause:.*", re.DOTALL)
_ERROR_KIND = re.compile(r"\bHTTP \d{3}\b|^\w+(Error|Exception)\b")
# Within text, after a space, quote, bracket or "=". The slashes of a URL follow none of those.
_EMBEDDED_PATH = re.compile(r"""(?<![^\s'"=(\[,])(?:~?/|\.\./|[A-Za-z]:[\\/])[^\s'",;)\]]+""")
# Only a data file's suffix will do, since a folder may be named "acme.com Dropbox".
_FILE_IN_SENTENCE = re.compile(r"\.(csv|tsv|jsonl?|xlsx|parquet|gz)[:,]? ")
_ROOT = re.compile(r"(/[^/]+)/|~/|\.\./|[A-Za-z]:[\\/]")
_USUAL_ROOTS = {"/home", "/Users", "/root", "/tmp", "/var", "/mnt", "/private", "/Volumes"}


def scrub(value: Any, key: str = "") -> Any:
    """A copy that may leave the store. `key` is the value's column or field."""
    if isinstance(value, str):
        if key == "command":
            return _scrubbed_command(value)
        if key == "warnings":
            value = without_quotations(value)
        return value if _DATASET_TEXT.fullmatch(key) else _scrubbed_text(value)
    if isinstance(value, list):
        return [scrub(each, key) for each in value]
    if not isinstance(value, Mapping):
        return value
    if key in ("spec", "config"):
        # A setting may be secret by its name alone, and is never dataset text.
        return without_paths(hide_credentials(dict(value)))
    return {scrub(name): scrub(each, str(name)) for name, each in value.items()}


@lru_cache(maxsize=4096)
def _scrubbed_text(text: str) -> str:
    return str(without_paths(hide_credentials(text)))


def without_quotations(warning: str) -> str:
    """A warning may quote a server, which may quote the user's chat."""
    return _QUOTED.sub("…", _QUOTED_ERROR.sub("", warning))


def error_kind(message: str) -> str:
    kind = _ERROR_KIND.search(message)
    return kind[0] if kind else "failed"


def is_public(run: Mapping[str, Any]) -> bool:
    """Whether anyone can have the run's dataset, so that its ids and tags give nothing away.

    A benchmark's name does not tell, since --data takes any file in its format.
    """
    return bool(run["synthetic"] or run["dataset_release"] or run.get("published"))


def aliases(kind: str, *groups: Iterable[str | None]) -> dict[str, str]:
    """Numbers for private ids, in their order, so that runs of the same cases agree on them.

    A hash would not do: one of an email address can be guessed.
    """
    ids = dict.fromkeys(each for group in groups for each in sorted(filter(None, set(group))))
    return {each: f"{kind.removesuffix('_id')}-{at:06}" for at, each in enumerate(ids, 1)}


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {without_paths(key): without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    if not isinstance(value, str):
        return value
    # A value that is one path may have spaces in it. A sentence goes on after the file's suffix.
    if _is_local(value) and not _EMBEDDED_PATH.search(value, 2):
        ended = _FILE_IN_SENTENCE.search(value)
        end = ended.end() if ended else len(value)
        return _file_name(value[:end]) + value[end:]
    return _EMBEDDED_PATH.sub(lambda at: _file_name(at[0]) if _is_local(at[0]) else at[0], value)


def _scrubbed_command(command: str) -> str:
    try:
        words = iter(shlex.split(hide_credentials(command)))
    except ValueError:
        words = iter(hide_credentials(command).split())
    kept = []
    for word in words:
        if word == "--store":
            next(words, None)
        elif setting := re.fullmatch(r"([\w.-]+=)(.*)", word, re.DOTALL):
            kept.append(setting[1] + without_paths(setting[2]))
        else:
            kept.append(without_paths(word))
    return " ".join(word if word == "&&" else shlex.quote(word) for word in kept)


def _is_local(text: str) -> bool:
    """A route such as /v1/search is not: it starts at no folder that machines have."""
    root = _ROOT.match(text)
    if root is None or root[1] is None:
        return root is not None
    return root[1] in _USUAL_ROOTS or os.path.isdir(root[1])  # noqa: PTH112 - never raises


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]
