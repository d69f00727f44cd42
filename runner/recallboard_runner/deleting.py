"""Deleting a run, with every copy of its text that the store and the caches hold."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import orjson

from recallboard_runner.benchmarks import inventory, user_cache
from recallboard_runner.llm.job import JOBS_FOLDER
from recallboard_store import cache, index
from recallboard_store.audit.labels import read_marks
from recallboard_store.display import count, listed
from recallboard_store.errors import StoreError
from recallboard_store.format import disk, names
from recallboard_store.format.journal import Journal
from recallboard_store.format.manifest import Manifest
from recallboard_store.store import Store, open_run

# The second form is of earlier releases.
_OF_A_SWEEP = re.compile(r".+_.+_[0-9a-f]{10}|sweep-.+")


def consequences(store: Store, run: str) -> list[str]:
    """One sentence for each thing that depends on the run."""
    run_id, labels = store.resolve(run), names.run_labels(store.path)
    others = _manifests(store)
    own, found = others.pop(run_id, None), []
    if children := [labels[id] for id, each in others.items() if each.parent_run == run_id]:
        found.append(f"Rejudged from it: {listed(children)}. They keep their own answers.")
    if any((store.path / run_id / "audit").glob("probes*")):
        judge = own and own.judge_id and (own.benchmark, own.judge_id)
        users = [
            labels[id] for id, each in others.items() if (each.benchmark, each.judge_id) == judge
        ]
        also = f" The error rates of {listed(users)} rest on them too." if users else ""
        found.append(f"Its probes of the judge go with it.{also}")
    with suppress(StoreError):
        if marked := len(read_marks(open_run(store, run_id))):
            found.append(f"Your labels and notes on {count(marked, 'case')} of it go with it.")
    if _OF_A_SWEEP.fullmatch(run_id):
        found.append("It belongs to a sweep, which would run it again.")
    return found


def _manifests(store: Store) -> dict[str, Manifest]:
    found = {}
    for run_id in [*store.run_ids(), *store.run_ids(archived=True)]:
        with suppress(StoreError):
            found[run_id] = Manifest.load(store.path / run_id)
    return found


def delete_run(store: Store, run: str) -> None:
    """A damaged run can be deleted too. Raises StoreError while the run is being written."""
    folder = store.path / store.resolve(run)
    # Hidden first, so that a kill cannot leave half a run in the listings.
    hidden = folder.with_name(f".deleted-{folder.name}")
    with disk.writing_to(store.path):
        lock = disk.lock_run(folder)
        try:
            # Before the run itself, so that a deletion that is cut short can be repeated.
            _clear_copies(store, folder.name)
            _remove(hidden)
            if os.name == "nt":  # Windows cannot move a folder while its lock is open.
                (folder / disk.MANIFEST_FILE).unlink()
                lock.release()
            folder.rename(hidden)
        finally:
            lock.release()
        names.forget(store.path, folder.name)
        for leftover in store.path.glob(".deleted-*"):
            _remove(leftover)


def _clear_copies(store: Store, run_id: str) -> None:
    others = _manifests(store)
    own = others.pop(run_id, None)
    checksum = own.dataset_checksum if own else None
    in_use = any(each.dataset_checksum == checksum for each in others.values())
    datasets = [checksum] if checksum and not in_use else []
    users = [run_id, *datasets]
    if own is None or own.benchmark == "custom":
        users.append("draft")  # What `draft` cached quotes the user's chats, and belongs to no run.
    for job in (store.path / JOBS_FOLDER).glob("*/"):
        # A stopped rejudging or probing names its run in a journal, and a page's job in a file.
        about = list(Journal(job).rows("attempts"))
        with suppress(OSError, ValueError):
            about.append(dict(orjson.loads((job / "job.json").read_bytes())))
        if orjson.dumps(run_id) in orjson.dumps(about):
            if disk.has_writer(job):
                raise StoreError(f"Run {run_id} is being judged. Wait for that, or stop it first.")
            users += [row["user"] for row in about if row.get("user") not in (None, *others)]
            _remove(job)
    cache.forget(store.path / disk.CACHE_FOLDER, *users)
    if own is None:
        # Nothing says which dataset it used, so what is cached of any dataset goes.
        datasets = [each.name for each in (user_cache() / "plans").glob("*")]
        for vectors in (store.path / disk.CACHE_FOLDER).glob(f"{cache.VECTORS}*"):
            vectors.unlink()
    for each in datasets:
        inventory.forget(each)
    index.forget(store.path, run_id)


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink() if path.is_symlink() else shutil.rmtree(path)
