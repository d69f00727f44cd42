"""Finding runs by id, name or label. New names and archiving are kept outside a run's folder."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import orjson

from recallboard_store.errors import Command, InputError, Remedy, StoreError
from recallboard_store.format.disk import private_folder, write_bytes, writing_to
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.results import RunIdentity, Summary

LONGEST_NAME = 200
LIST_THEM = Remedy("{} lists them.", Command("runs"))

_ARCHIVED = ".archived"
# One file for each renamed run, named by its id and holding the name as UTF-8.
_NAMES = ".names"


def folders(store: Path) -> list[str]:
    try:
        return [name for name in os.listdir(store) if name[0] != "."]  # noqa: PTH208 - thousands
    except FileNotFoundError:
        return []
    except OSError as error:
        message = f"Cannot read the store {store}: {error.strerror}. Check --store."
        raise InputError(message) from error


def run_ids(store: Path, archived: bool) -> list[str]:
    hidden = archived_ids(store)
    wanted = (name for name in folders(store) if (name in hidden) == archived)
    return sorted(name for name in wanted if os.access(f"{store}/{name}/{MANIFEST_FILE}", os.F_OK))


def resolve(store: Path, run: str) -> str:
    is_plain_name = run == Path(run).name and not run.startswith(".")
    if run and is_plain_name and os.path.isfile(store / run / MANIFEST_FILE):  # noqa: PTH113
        return run
    titles, hidden, namesakes = run_titles(store), archived_ids(store), []
    for run_id in (id for id, title in titles.items() if title.name == run):
        with suppress(StoreError):
            created_at = Manifest.load(store / run_id).created_at
            namesakes.append((run_id not in hidden, created_at, run_id))
    if namesakes:
        return max(namesakes)[2]
    every_id = run_ids(store, False) + run_ids(store, True)
    matches = [run_id for run_id, label in distinct_labels(titles, hidden).items() if label == run]
    matches = matches or [run_id for run_id in every_id if run and run_id.startswith(run)]
    if len(matches) > 1:
        some = ", ".join(matches[:3])
        raise InputError(f"'{run}' begins {len(matches)} run ids ({some}…). Give more of the id.")
    if not matches:
        raise InputError(f"No run '{run}' in {store}.", remedy=LIST_THEM)
    return matches[0]


def archived_ids(store: Path) -> set[str]:
    return {marker.name for marker in (store / _ARCHIVED).glob("*")}


def set_archived(store: Path, run_id: str, archived: bool) -> None:
    marker = store / _ARCHIVED / run_id
    with writing_to(store):
        if archived:
            private_folder(marker.parent)
            marker.touch()
        else:
            marker.unlink(missing_ok=True)


def renamed(store: Path) -> dict[str, str]:
    """By run id, the names that replace those in the manifests."""
    names = {}
    for path in (store / _NAMES).glob("[!.]*"):
        with suppress(OSError):
            names[path.name] = path.read_text("utf-8", errors="replace").strip()
    return {run_id: name for run_id, name in names.items() if name}


def rename(store: Path, run_id: str, name: str) -> None:
    name = " ".join(name.split())
    if not 0 < len(name) <= LONGEST_NAME:
        raise InputError(f"A name must have 1 to {LONGEST_NAME} characters.")
    with writing_to(store):
        private_folder(store / _NAMES)
        write_bytes(store / _NAMES / run_id, name.encode(errors="replace"))


def forget(store: Path, run_id: str) -> None:
    for folder in (_ARCHIVED, _NAMES):
        (store / folder / run_id).unlink(missing_ok=True)


class Title(NamedTuple):
    name: str
    benchmark: str


def distinct_labels(titles: Mapping[str, Title], archived: Collection[str] = ()) -> dict[str, str]:
    """By run id. A shared name gets the benchmark, or else the end of the id, or the whole id.

    An archived run does not change the label of a listed one.
    """
    labels = {run_id: title.name for run_id, title in titles.items()}
    twins = _sharing(titles, archived)
    for step in range(3):
        for run_id in _sharing(labels, archived):
            (name, benchmark), end = titles[run_id], run_id.rpartition("-")[2]
            marks = (end if run_id in twins else benchmark, end, run_id)
            labels[run_id] = f"{name} ({marks[step]})"
    return labels


def _sharing(values: Mapping[str, Hashable], archived: Collection[str]) -> set[str]:
    everywhere = Counter(values.values())
    if len(everywhere) == len(values):
        return set()
    listed = Counter(value for run_id, value in values.items() if run_id not in archived)
    return {
        run_id
        for run_id, value in values.items()
        if (everywhere if run_id in archived else listed)[value] > 1
    }


def titles_of(runs: Iterable[Summary]) -> dict[str, Title]:
    return {run["run_id"]: Title(run["name"], run["benchmark"]) for run in runs}


def run_labels(store: Path, known: Mapping[str, Title] | None = None) -> dict[str, str]:
    return distinct_labels(run_titles(store, known), archived_ids(store))


def run_titles(store: Path, known: Mapping[str, Title] | None = None) -> dict[str, Title]:
    """By run id, for every run whose manifest can be read. A renamed run has its new name.

    `known` titles save reading those runs' manifests.
    """
    titles = dict(known or {})
    with suppress(OSError):
        for run_id in os.listdir(store) - titles.keys():  # noqa: PTH208 - thousands of runs a page
            with suppress(OSError, ValueError, KeyError, TypeError):
                path = f"{store}/{run_id}/{MANIFEST_FILE}"
                titles[run_id] = _title(path, os.stat(path).st_mtime_ns)  # noqa: PTH116
    for run_id, name in renamed(store).items():
        if run_id in titles:
            titles[run_id] = titles[run_id]._replace(name=name)
    return titles


def identities(*runs: StoredRun) -> list[RunIdentity]:
    """Of runs in one store."""
    store, fields = runs[0].folder.parent, set(RunIdentity.__annotations__)
    labels, names = run_labels(store), renamed(store)
    found = [cast(RunIdentity, run.manifest.model_dump(include=fields)) for run in runs]
    for each in found:
        each["name"] = names.get(each["run_id"], each["name"])
        each["label"] = labels.get(each["run_id"], each["name"])
    return found


@lru_cache(maxsize=65_536)
def _title(manifest: str, changed: int) -> Title:
    fields = orjson.loads(Path(manifest).read_bytes())
    return Title(str(fields["name"]), str(fields["benchmark"]))
