"""Deleting a run, and what would go or change with it."""

import shutil

from recallboard_store.audit.labels import read_marks
from recallboard_store.display import count
from recallboard_store.format.disk import lock_run, writing_to
from recallboard_store.format.names import forget
from recallboard_store.store import Store, open_run

_NAMED = 3


def consequences(store: Store, run: str) -> list[str]:
    """One sentence for each thing that depends on the run."""
    stored, own = open_run(store, run), store.summary(run)
    others = [*store.summaries(), *store.summaries(archived=True)]
    others = [each for each in others if each["run_id"] != stored.run_id]
    found = []
    if children := [each["label"] for each in others if each["parent_run"] == stored.run_id]:
        found.append(f"Rejudged from it: {_listed(children)}. They keep their own answers.")
    if any((stored.folder / "audit").glob("probes*")):
        judge = own["benchmark"], own["judge_id"]
        users = [each["label"] for each in others if (each["benchmark"], each["judge_id"]) == judge]
        also = (
            f" The error rates of {_listed(users)} rest on them too." if users and judge[1] else ""
        )
        found.append(f"Its probes of the judge go with it.{also}")
    if marked := len(read_marks(stored)):
        found.append(f"Your labels and notes on {count(marked, 'case')} of it go with it.")
    if stored.run_id.startswith("sweep-"):
        found.append("It belongs to a sweep, which would run it again.")
    return found


def _listed(labels: list[str]) -> str:
    more = len(labels) - _NAMED
    return "; ".join(labels[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def delete_run(store: Store, run: str) -> None:
    """Raises StoreError while the run is being written."""
    folder = store.path / store.resolve(run)
    # Hidden first, so that a kill cannot leave half a run in the listings.
    hidden = folder.with_name(f".deleted-{folder.name}")
    with writing_to(store.path):
        lock_run(folder).release()
        shutil.rmtree(hidden, ignore_errors=True)
        folder.rename(hidden)
        forget(store.path, folder.name)
        if hidden.is_symlink():
            hidden.unlink()
        else:
            shutil.rmtree(hidden)
