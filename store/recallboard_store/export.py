"""What can be exported, and how it reaches a file."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from recallboard_store import reported, sql
from recallboard_store.caveats import run_caveats
from recallboard_store.errors import InputError, StoreError, unknown_name
from recallboard_store.facts import cases_with_facts
from recallboard_store.format.disk import MANIFEST_FILE, replacing
from recallboard_store.format.records import TABLES
from recallboard_store.format.stored_run import schema, to_frame
from recallboard_store.formats import FORMATS, json_bytes, plain, table_bytes
from recallboard_store.leaderboard import rank
from recallboard_store.scrub import scrub
from recallboard_store.store import Store, open_run, ranked_entries
from recallboard_store.tables import Table, details
from recallboard_store.tables.comparisons import comparison_table
from recallboard_store.tables.runs import leaderboard_table, reported_table, runs_table

# Subject → the fewest runs that it takes, and its only format if it is not a table.
SUBJECTS: dict[str, tuple[int, str | None]] = {
    **dict.fromkeys(("leaderboard", "runs", "reported"), (0, None)),
    **dict.fromkeys(("categories", "cases", "calls"), (1, None)),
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
            usage, more = (
                ("no run", "one run", "two runs")[needed],
                " or more" if takes_more else "",
            )
            raise InputError(f"`export {self.subject}` takes {usage}{more}.")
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
            return json_bytes(scrub(_run_document(store, self.runs[0], evidence=self.evidence)))
        if self.subject == "hypotheses":
            return _hypotheses(store, self.runs[0])
        table = self._table(store)
        unread = [f"Run {run} could not be read in full." for run in store.problems]
        parts = [replace(part, notes=[*unread, *part.notes]) for part in table.parts]
        return table_bytes(replace(table, notes=[*unread, *table.notes], parts=parts), format_name)

    def _table(self, store: Store) -> Table:
        if self.subject == "leaderboard":
            entries = ranked_entries(store, self.runs, self.benchmark, self.categories)
            return leaderboard_table(rank(entries))
        if self.subject == "reported":
            return reported_table(reported.reported_rows(store.path, self.benchmark))
        runs = list(map(store.summary, self.runs)) or store.summaries()
        match self.subject:
            case "compare":
                results = store.compare_all(self.runs, categories=self.categories)
                return comparison_table(results, runs)
            case "categories":
                return details.categories_table(runs[0])
            case "cases":
                return details.cases_table(runs[0], store.cases(self.runs[0]))
            case "calls":
                return details.calls_table(runs[0], store.calls(self.runs[0]))
        if not (runs := [run for run in runs if self.benchmark in (None, run["benchmark"])]):
            raise InputError(f"No run in {store.path} matches. `recallboard runs` lists them.")
        return runs_table(runs)

    def save(self, store: Store, format_name: str, out: Path) -> None:
        if self.subject == "store":
            with _new_file(out) as path:
                _write_database(store, path)
        else:
            save(out, self.to_bytes(store, format_name))


def table_writer(out: Path) -> Callable[[Table], None]:
    """Checks the file's name now, so that a mistake in it does not wait for the work."""
    if (format_name := _BY_SUFFIX.get(out.suffix[1:].lower())) is None:
        raise InputError(f"--out takes a file that ends in .{', .'.join(_BY_SUFFIX)}.")
    return lambda table: save(out, table_bytes(table, format_name))


def chart_writer(out: Path, *, titled: bool = True) -> Callable[..., None]:
    """As `table_writer`, for a chart or for several one above the other."""
    from recallboard_store.printing import chart_bytes

    if (format_name := out.suffix[1:].lower()) not in ("svg", "pdf"):
        raise InputError("A chart is SVG or PDF, so end its name in .svg or .pdf.")
    return lambda *charts: save(out, chart_bytes(*charts, format_name=format_name, titled=titled))


def save(out: Path, content: bytes) -> None:
    with _new_file(out) as path:
        path.write_bytes(content)


@contextmanager
def _new_file(out: Path) -> Iterator[Path]:
    """The file that was there stays until the new one is whole, and passes on its permissions."""
    out = out.expanduser().resolve()
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a regular file. Give --out a file name, or leave it out.")
    if all((out.parent / name).exists() for name in (MANIFEST_FILE, "cases.parquet")):
        raise InputError(f"{out.parent} is a run's own folder. Export to somewhere else.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as path:
            yield path
    except OSError as error:
        cause = error.strerror or error
        raise StoreError(f"Cannot write {out}: {cause}. Choose another --out.") from error


def _run_document(store: Store, run: str, *, evidence: bool) -> dict[str, Any]:
    """Evidence is left out unless asked for: it can hold a whole history for every case."""
    stored, summary = open_run(store, run), store.summary(run)
    frames = {
        "cases": store.cases(run),
        "checks": to_frame(stored.table("checks")),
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


def _hypotheses(store: Store, run: str) -> bytes:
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


def _write_database(store: Store, path: Path) -> None:
    """The tables of `recallboard sql`, one run at a time. Damaged runs go to `store.problems`."""
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # DuckDB opens no empty file, so the one that holds the permissions must make way.
    mode = path.stat().st_mode
    path.unlink()
    try:
        with duckdb.connect(path, config={**offline}) as database:
            path.chmod(mode)
            for name, table in _stored_tables(store):
                database.register("incoming", table)
                rows = f"SELECT {sql.columns_of(name)} FROM incoming"
                database.execute(f"CREATE TABLE IF NOT EXISTS {name} AS {rows} LIMIT 0")
                database.execute(f"INSERT INTO {name} BY NAME {rows}")
    except duckdb.IOException as error:
        raise OSError(str(error)) from error


def _stored_tables(store: Store) -> Iterator[tuple[str, pa.Table]]:
    def labelled(name: str, run_id: str, table: pa.Table) -> tuple[str, pa.Table]:
        for key in {"error", "model", "served_model", "reader_model"} & set(table.column_names):
            texts = pa.array(scrub(table[key].to_pylist()), pa.string())
            table = table.set_column(table.column_names.index(key), key, texts)
        return name, sql.with_run_id(table, run_id)

    yield from (labelled(name, "", schema(name).empty_table()) for name in TABLES)
    readable = []
    for summary in store.summaries():
        run_id = summary["run_id"]
        try:
            run = open_run(store, run_id)
            rows = {name: run.table(name) for name in TABLES} | {"cases": cases_with_facts(run)}
            tables = [labelled(name, run_id, table) for name, table in rows.items()]
        except StoreError as error:
            store.problems[run_id] = str(error)
        else:
            readable.append(scrub(summary))
            yield from tables
    caveats = pa.array([run_caveats([summary]) for summary in readable], pa.list_(pa.string()))
    yield "runs", sql.runs_table(readable).append_column("caveats", caveats)
    quoted = reported.reported_table(reported.reported_rows(store.path))
    yield "reported", pa.Table.from_pandas(quoted, preserve_index=False)
