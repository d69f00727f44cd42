"""The data files that a run's plug-ins depend on, such as weights, so that a change is noticed.

They are the files that an option names, and those that a plug-in's code opens for reading.
"""

import hashlib
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from recallboard_runner.plugins.setup import Setup
from recallboard_store.format.manifest import content_hash

_HASHED_BYTES = 64_000_000
_MOST_IN_A_FOLDER = 1000
_OURS = ("recallboard_runner", "recallboard_store")
_CODE = (".py", ".pyc", ".so", ".pyd")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", *map(sysconfig.get_path, ("stdlib", "purelib")))

# By the source file whose code opened them, since a module is imported once for all its runs.
_opened: dict[str, set[Path]] = defaultdict(set)


@cache
def watch_opened_files() -> None:
    """From now on, for the life of the process."""
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    reads = event == "sqlite3.connect" or (event == "open" and not arguments[2] & os.O_WRONLY)
    if not reads or not isinstance(arguments[0], str | os.PathLike):
        return
    if (name := os.fsdecode(arguments[0])).endswith(_CODE) or name.startswith(_SYSTEM):
        return
    frame = sys._getframe().f_back
    with suppress(OSError):  # The working folder may be gone.
        while frame and not str(frame.f_globals.get("__package__")).startswith(_OURS):
            _opened[frame.f_code.co_filename].add(Path(name).absolute())
            frame = frame.f_back


def named_paths(options: Any) -> Iterator[Path]:
    """The files and folders that options name, whole or as a word of a command."""
    if isinstance(options, dict | list):
        for each in options.values() if isinstance(options, dict) else options:
            yield from named_paths(each)
    elif isinstance(options, str):
        for word in {options, *options.replace("=", " ").split()}:
            with suppress(OSError, ValueError, RuntimeError):  # Most words are no paths.
                if word.strip("./~") and (path := Path(word).expanduser()).exists():
                    yield path


def files_read(setup: Setup, folder: Path, since: float) -> dict[str, str]:
    """Path from `folder` → fingerprint. What has changed `since` the run began is its output."""
    spec, found = setup.spec, {}
    named = named_paths([spec.memory_options, spec.reader_options, spec.judge_options])
    sources = (source for code in setup.code.values() for source in code.files.values())
    for path in {*named, *(path for source in sources for path in _opened[str(source)].copy())}:
        path = folder / path
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        # Such as .env: a new key must not keep a run from being resumed.
        if any(part.startswith(".") and part != ".." for part in name.parts):
            continue
        with suppress(OSError):
            if max(each.stat().st_mtime for each in (path, *_inside(path))) < since:
                found[str(name)] = _fingerprint(path)
    return found


def changed_files(before: Mapping[str, str]) -> list[str]:
    """Those that differ or are gone."""
    same = set()
    for name, fingerprint in before.items():
        with suppress(OSError):
            if _fingerprint(Path(name)) == fingerprint:
                same.add(name)
    return sorted(before.keys() - same)


def _inside(path: Path) -> list[Path]:
    found = islice(path.rglob("*"), _MOST_IN_A_FOLDER) if path.is_dir() else ()
    return sorted(each for each in found if "__pycache__" not in each.parts)


def _fingerprint(path: Path) -> str:
    if path.is_file() and path.stat().st_size <= _HASHED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    files = filter(Path.is_file, (path, *_inside(path)))
    return content_hash([(each.name, each.stat().st_size, each.stat().st_mtime) for each in files])
