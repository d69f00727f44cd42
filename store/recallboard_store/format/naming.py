"""One distinct label for each run of a store, although several runs may share a name."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import orjson

from recallboard_store.format.archive import archived_ids, renamed
from recallboard_store.format.manifest import MANIFEST_FILE
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.results import RunIdentity, Summary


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
