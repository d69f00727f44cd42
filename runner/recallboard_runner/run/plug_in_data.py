"""The data files that plug-ins read, such as weights, so that a change to one is noticed."""

import hashlib
import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.selection import Prepared
from recallboard_runner.plugins.setup import Setup
from recallboard_store.format.manifest import (
    Manifest,
    content_hash,
)

_HASHED_BYTES = 64_000_000
_MOST_IN_A_FOLDER = 1000
# A new key must not keep a run from being resumed.
_KEY_FILE = re.compile(r"/(\.[^/]*|token|[^/]*credentials[^/]*|\.(aws|azure|git|kube|ssh)/.*)$")
_OURS = ("recallboard_runner", "recallboard_store")
_CODE = (".py", ".pyc", ".so", ".pyd")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", *map(sysconfig.get_path, ("stdlib", "purelib")))

# By the source file whose code opened them, since a module is imported once for all its runs.
_opened: dict[str, set[Path]] = defaultdict(set)


def source_files(setup: Setup) -> list[Path]:
    return [path for code in setup.code.values() for path in code.files.values()]


@cache
def watch_opened_files() -> None:
    """From now on, for the life of the process, so that `files_read` knows them."""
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


def named_paths(options: Any, folder: Path) -> Iterator[Path]:
    """The files and folders that options name, whole or as a word of a command."""
    if isinstance(options, dict | list):
        for each in options.values() if isinstance(options, dict) else options:
            yield from named_paths(each, folder)
    elif isinstance(options, str):
        for word in {options, *options.replace("=", " ").split()}:
            with suppress(OSError, ValueError, RuntimeError):  # Most words are no paths.
                if word.strip("./~") and (folder / (path := Path(word).expanduser())).exists():
                    yield path


def files_read(run: Prepared, since: float) -> dict[str, str]:
    """Fingerprints of the data that plug-ins opened or their options name, such as weights.

    What has changed `since` the run began is its output.
    """
    spec, folder, found = run.setup.spec, run.folder, {}
    named = named_paths([spec.memory_options, spec.reader_options, spec.judge_options], folder)
    opened = (path for source in source_files(run.setup) for path in _opened[str(source)].copy())
    for path in {folder / each for each in (*named, *opened)}:
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        with suppress(OSError):
            is_key = path.is_file() and _KEY_FILE.search(path.as_posix())
            if not is_key and all(each.stat().st_mtime < since for each in _within(path)):
                found[str(name)] = _fingerprint(path)
    return found


def changed_files(manifest: Manifest, folder: Path) -> list[Path]:
    """Those that differ or are gone. Each is looked for in `folder`, then where the run began."""
    changed, began_in = [], Path(manifest.working_folder or "")
    for name, fingerprint in manifest.files_read.items():
        path = folder / name if (folder / name).exists() else began_in / name
        if _fingerprint(path) != fingerprint:
            changed.append(path)
    return changed


def _within(path: Path) -> list[Path]:
    """The path, and what it holds if it is a folder."""
    found = islice(path.rglob("*"), _MOST_IN_A_FOLDER) if path.is_dir() else ()
    return [path, *sorted(each for each in found if "__pycache__" not in each.parts)]


def _fingerprint(path: Path) -> str:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _HASHED_BYTES:
            return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    files = filter(os.path.isfile, _within(path))
    return content_hash([(each.name, each.stat().st_size, each.stat().st_mtime) for each in files])
