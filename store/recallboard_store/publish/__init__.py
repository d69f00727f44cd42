"""Results that can be kept in git: no dataset text, answers, private ids, credentials or paths."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from recallboard_store import leaderboard
from recallboard_store.errors import InputError, StoreError
from recallboard_store.export.markup import markdown, markdown_text
from recallboard_store.export.scrub import scrub
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import Manifest, content_hash
from recallboard_store.format.names import distinct_labels, titles_of
from recallboard_store.publish import run_folder
from recallboard_store.publish.recomputing import RECORDS_FILE, write_records
from recallboard_store.publish.run_folder import SCORES_FILE, SUMMARY_FILE
from recallboard_store.results import RankedSummary, Summary
from recallboard_store.store import Store, open_run
from recallboard_store.tables.runs import by_category_table, by_group, leaderboard_table

MARK = "<!-- Written by `recallboard publish`, which overwrites any edit. -->"

_INTRODUCTION = f"""# Leaderboard

Each table holds runs on the same data and cases, with the same metric and judge. Figures from
different tables cannot be compared. Bands come from the paired test of `compare`, with Holm's
correction. Pareto marks the runs that no other run beats on
the metric, cost and latency together. Latency depends on the machine and its load.

Each run's folder has its figures in `{SUMMARY_FILE}`, and in `{SCORES_FILE}` the per-case values
from which its intervals can be recomputed. Commands give files by name, without their folders."""


def _leaderboard_page(ranked: Sequence[RankedSummary]) -> str:
    blocks = [MARK, _INTRODUCTION]
    for group in by_group(ranked):
        board, *others = leaderboard_table(group).parts
        others += [by_category_table(group)] * (len(group[0]["by_category"]) > 1)
        blocks += [markdown(board, 2), *map(markdown, others), "Files and commands:"]
        blocks.append("\n".join(map(_reproduction, group)))
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def _reproduction(summary: Summary) -> str:
    link = f"- [{markdown_text(scrub(summary['label']))}](<{summary['run_id']}/{SUMMARY_FILE}>)"
    if not (stored := scrub(summary.get("command"), "command")):
        return link
    command = " ".join(str(stored).splitlines())
    fence = "`" * (1 + max(map(len, re.findall("`+", command)), default=0))
    return f"{link}: {fence}{command}{fence}"


LEADERBOARD_FILE = "LEADERBOARD.md"


def publish(
    store: Store,
    runs: Sequence[str],
    folder: Path,
    *,
    latency: bool = True,
    bundle: Callable[[Manifest], dict[str, bytes]] | None = None,
) -> dict[str, Any]:
    """With no `runs`, every listed run that can be ranked. `bundle` gives a run's further files."""
    chosen, skipped = _choose(store, runs)
    stored = [open_run(store, summary["run_id"]) for summary in chosen]
    # Before anything is written, since a file may turn out to hold a key.
    further = [bundle(run.manifest) if bundle else {} for run in stored]
    page = folder / LEADERBOARD_FILE
    # Outside the folder, which is kept in git.
    lock = Path(tempfile.gettempdir()) / f"recallboard-{content_hash(str(folder.resolve()))}.lock"
    try:
        with FileLock(lock):
            if page.exists() and not page.read_bytes().startswith(MARK.encode()):
                raise InputError(
                    f"{page} was not written by `publish`. Move it, or choose another --out."
                )
            for run, summary, files in zip(stored, chosen, further, strict=True):
                place = folder / run.run_id
                run_folder.write_run(run, summary, place, latency=latency)
                if files or (place / RECORDS_FILE).exists():
                    write_records(run, summary, place, latency=latency)
                for name, content in files.items():
                    (place / name).parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(place / name, content, shared=True)
            published = filter(run_folder.is_published, sorted(folder.glob("*/")))
            entries = [run_folder.read_run(each) for each in published]
            if not entries and not page.exists():
                raise InputError(f"{store.path} has no complete, scored run to publish.")
            labels = distinct_labels(titles_of(each.summary for each in entries))
            for entry in entries:
                entry.summary["label"] = labels[entry.summary["run_id"]]
            write_bytes(page, _leaderboard_page(leaderboard.rank(entries)).encode(), shared=True)
    except OSError as error:
        raise StoreError(
            f"Cannot write to {folder}: {error.strerror or error}. Choose another --out."
        ) from error
    return {
        "leaderboard": str(page),
        "published": [summary["run_id"] for summary in chosen],
        "skipped": skipped,
        "runs": len(entries),
    }


def _choose(store: Store, runs: Sequence[str]) -> tuple[list[Summary], dict[str, str]]:
    summaries = [store.summary(run) for run in runs] if runs else store.summaries()
    chosen, skipped = [], dict(store.problems)
    for summary in summaries:
        if (obstacle := _obstacle(summary)) is None:
            chosen.append(summary)
            skipped.pop(summary["run_id"], None)
        elif runs:
            raise InputError(f"Run {summary['run_id']} cannot be published. {obstacle}")
        else:
            skipped[summary["run_id"]] = obstacle
    return chosen, skipped


def _obstacle(summary: Summary) -> str | None:
    if summary["status"] != "complete":
        return "It is not complete; `recallboard resume` finishes it."
    if summary["primary"]["value"] is None:
        return "It has no score to rank it by."
    return None
