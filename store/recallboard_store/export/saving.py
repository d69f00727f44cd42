"""A run as one document, and a store as one database."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from recallboard_store import sql
from recallboard_store.errors import InputError, StoreError, unknown_name
from recallboard_store.export import views
from recallboard_store.export.caveats import run_caveats
from recallboard_store.export.formats import FORMATS, json_bytes, plain
from recallboard_store.format.disk import replacing
from recallboard_store.format.manifest import MANIFEST_FILE
from recallboard_store.format.stored_run import SCHEMAS
from recallboard_store.reported import reported_rows, reported_table
from recallboard_store.store import Store, compared_runs, open_run


def run_document(store: Store, run: str, *, evidence: bool = False) -> dict[str, Any]:
    """Evidence is left out unless asked for: it can hold a whole history for every case."""
    stored, summary = open_run(store, run), store.summary(run)
    frames = {
        "cases": store.cases(run),
        "checks": stored.checks(),
        "calls": stored.calls(),
        "probes": store.probes(run),
        "labels": store.labels(run),
    }
    return {
        "summary": summary,
        "caveats": run_caveats([summary]),
        "manifest": stored.manifest.model_dump(mode="json"),
        **{name: plain(frame.to_dict("records")) for name, frame in frames.items()},
        "evidence": stored.table("evidence").to_pylist() if evidence else None,
    }


def hypotheses(store: Store, run: str) -> bytes:
    """The JSONL that LongMemEval's own judge script reads. A failed case has an empty answer."""
    cases = open_run(store, run).cases()
    cases = cases[cases["repeat"] == 0]
    if cases["answer"].isna().all():
        raise InputError(f"Run {run} holds no answers, so it has no hypotheses to export.")
    lines = (
        json.dumps({"question_id": case_id, "hypothesis": answer}) + "\n"
        for case_id, answer in zip(cases["case_id"], cases["answer"].fillna(""), strict=True)
    )
    return "".join(lines).encode()


def write_database(store: Store, path: Path) -> None:
    """The tables of `recallboard sql`, one run at a time. Damaged runs go to `store.problems`."""
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(path, config={**offline}) as database:
            created = set()
            for name, table in _tables(store):
                database.register("incoming", table)
                target = (
                    f"INSERT INTO {name} BY NAME" if name in created else f"CREATE TABLE {name} AS"
                )
                database.execute(f"{target} SELECT * FROM incoming")
                created.add(name)
    except duckdb.IOException as error:
        raise OSError(str(error)) from error


def _tables(store: Store) -> Iterator[tuple[str, pa.Table | pd.DataFrame]]:
    yield from ((name, sql.stack(name, [])) for name in SCHEMAS)
    readable = []
    for summary in store.summaries():
        run_id = summary["run_id"]
        try:
            run = open_run(store, run_id)
            tables = [(name, sql.stack(name, [(run_id, run.table(name))])) for name in SCHEMAS]
        except StoreError as error:
            store.problems[run_id] = str(error)
        else:
            readable.append(summary)
            yield from tables
    runs = sql.runs_table(readable)
    caveats = pa.array([run_caveats([summary]) for summary in readable], pa.list_(pa.string()))
    yield "runs", runs.append_column("caveats", caveats)
    reported = reported_table(reported_rows(store.path))
    yield "reported", pa.Table.from_pandas(reported, preserve_index=False)


# Subject → the fewest runs that it takes, and its only format if it is not a table.
SUBJECTS: dict[str, tuple[int, str | None]] = {
    "leaderboard": (0, None),
    "runs": (0, None),
    "reported": (0, None),
    "categories": (1, None),
    "cases": (1, None),
    "calls": (1, None),
    "compare": (2, None),
    "run": (1, "json"),
    "hypotheses": (1, "jsonl"),
    "store": (0, "duckdb"),
}
TEXT_FORMATS = ("csv", "markdown", "latex", "json", "jsonl")

_TAKE_MORE_RUNS = ("leaderboard", "runs", "compare")
_BY_SUFFIX = {each.suffix[1:]: name for name, each in FORMATS.items()}
_OPTION_SUBJECTS = {
    "benchmark": ("leaderboard", "runs", "reported"),
    "categories": ("leaderboard", "compare"),
    "evidence": ("run",),
}


@dataclass(frozen=True)
class Export:
    subject: str
    runs: Sequence[str] = ()
    benchmark: str | None = None
    categories: Collection[str] = ()
    evidence: bool = False

    def __post_init__(self) -> None:
        if self.subject not in SUBJECTS:
            raise unknown_name("thing to export", self.subject, SUBJECTS)
        needed, takes_more = SUBJECTS[self.subject][0], self.subject in _TAKE_MORE_RUNS
        if len(self.runs) < needed or (len(self.runs) > needed and not takes_more):
            usage = ("no run", "one run", "two runs")[needed] + " or more" * takes_more
            raise InputError(f"`export {self.subject}` takes {usage}.")
        for option, subjects in _OPTION_SUBJECTS.items():
            if getattr(self, option) and self.subject not in subjects:
                raise InputError(f"--{option} applies only to: {', '.join(subjects)}.")

    def format(self, given: str | None, out: Path | None) -> str:
        """From --format, else from the file's suffix, else CSV."""
        asked = (given or (out.suffix[1:] if out else "")).lower()
        asked = _BY_SUFFIX.get(asked, asked)
        if only := SUBJECTS[self.subject][1]:
            if asked != only and (given or asked in FORMATS):
                raise InputError(f"`export {self.subject}` writes only .{only} files.")
            return only
        if asked and asked not in FORMATS:
            raise unknown_name("format", asked, FORMATS)
        return asked or "csv"

    def to_bytes(self, store: Store, format_name: str) -> bytes:
        if self.subject == "run":
            return json_bytes(run_document(store, self.runs[0], evidence=self.evidence))
        if self.subject == "hypotheses":
            return hypotheses(store, self.runs[0])
        view: dict[str, Callable[[], views.View]] = {
            "leaderboard": lambda: views.leaderboard_view(
                store, self.benchmark, self.categories, self.runs
            ),
            "runs": lambda: views.runs_view(store, self.benchmark, self.runs),
            "reported": lambda: views.reported_view(store, self.benchmark),
            "categories": lambda: views.categories_view(store, *self.runs),
            "cases": lambda: views.cases_view(store, *self.runs),
            "calls": lambda: views.calls_view(store, *self.runs),
            "compare": lambda: views.comparisons_view(
                compared_runs(store, self.runs, self.categories)
            ),
        }
        return view[self.subject]().to_bytes(format_name)

    def save(self, store: Store, format_name: str, out: Path) -> None:
        if self.subject == "store":
            with new_file(store, out) as path:
                write_database(store, path)
        else:
            content = self.to_bytes(store, format_name)
            with new_file(store, out) as path:
                path.write_bytes(content)


@contextmanager
def new_file(store: Store, out: Path) -> Iterator[Path]:
    """The file that was there stays until the new one is whole."""
    out = out.resolve()
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a regular file. Give --out a file name, or leave it out.")
    if out.parent.parent == store.path.resolve() and (out.parent / MANIFEST_FILE).exists():
        raise InputError(f"{out.parent} is a run's own folder. Export to somewhere else.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as path:
            yield path
    except OSError as error:
        raise StoreError(
            f"Cannot write {out}: {error.strerror or error}. Choose another --out."
        ) from error
