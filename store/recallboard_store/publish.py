"""Results that can be kept in git, and the check of their figures against their cases.

They hold no dataset text, answers, private ids, credentials or paths.
"""

import json
import math
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from recallboard_store import leaderboard
from recallboard_store.audit.annotations import Annotations
from recallboard_store.cases import Cases
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import Manifest, content_hash
from recallboard_store.format.names import distinct_labels, titles_of
from recallboard_store.format.stored_run import StoredRun, read_table, schema
from recallboard_store.formats import inert, json_bytes, markdown, markdown_text
from recallboard_store.index import RunEntry
from recallboard_store.metrics.figures import add_own_metrics, estimate, figure_slices, figures_of
from recallboard_store.metrics.summary import control_of
from recallboard_store.results import Summary
from recallboard_store.scrub import aliases, is_public, scrub
from recallboard_store.slices import Rates, pack
from recallboard_store.store import Store, open_run
from recallboard_store.tables.runs import by_category_table, by_group, leaderboard_table
from recallboard_store.view import F1, is_retrieval

LEADERBOARD_FILE = "LEADERBOARD.md"
SUMMARY_FILE = "summary.json"
SCORES_FILE = "scores.csv"
RECORDS_FILE = "records.parquet"
PUBLISHED_FORMAT = 1

_IDS = ("case_id", "history_id", "category")
_WORDS_KEPT = {*_IDS, "run_id", "cluster_id", "status", "error_stage", "metrics"}
_PROVENANCE = {"prompt_hashes", "versions", "commit", "bootstrap_resamples"}
# Error messages can quote a dataset or a model, and a label depends on the folder's other runs.
_LEFT_OUT = {"stop_reason", "audit_problems", "label"}
_LABEL = re.compile(r"[^\s@]{1,60}")
_MOST_LABELS = 30
_MADE_INERT = r"^'(\s*[=+@-])"
_TIME = re.compile(r"(.+_)?ms|p\d+_ci|baseline_ratio|latency_cv")
# These rest on labels, errata, probes or free text, none of which is published.
_NOT_FROM_RECORDS = re.compile(r"causes|(audited|corrected)(_accuracy)?|judge_f[pn]r|tags")
_ONCE_BY_CASE = ("usd_per_correct_ci", "p50_ci", "p95_ci")
_MARK = "<!-- Written by `recallboard publish`, which overwrites any edit. -->"
_INTRODUCTION = f"""# Leaderboard

Each table holds runs on the same data and cases, with the same metric and judge. Figures from
different tables cannot be compared. Bands come from the paired test of `compare`, with Holm's
correction. Pareto marks the runs that no other run beats on the metric, cost and latency together.
Latency depends on the machine and its load.

Each run's folder has its figures in `{SUMMARY_FILE}`, and in `{SCORES_FILE}` the per-case values
from which its intervals can be recomputed. Commands give files by name, without their folders."""


def publish(
    store: Store,
    runs: Sequence[str],
    folder: Path,
    *,
    latency: bool = True,
    bundle: Callable[[Manifest], dict[str, bytes]] | None = None,
) -> dict[str, Any]:
    """With no `runs`, every listed run that can be ranked. `bundle` gives a run's further files."""
    summaries = list(map(store.summary, runs)) or store.summaries()
    skipped = dict(store.problems)
    # All is made before anything is written, since a file may turn out to hold a key.
    files: dict[str, dict[str, bytes]] = {}
    for summary in summaries:
        run, place = open_run(store, summary["run_id"]), folder / summary["run_id"]
        if obstacle := _obstacle(summary):
            if runs:
                raise InputError(f"Run {run.run_id} cannot be published. {obstacle}")
            skipped[run.run_id] = obstacle
            continue
        if not is_published(place) and any(place.glob("[!.]*")):
            raise InputError(f"{place} holds files that `publish` did not write. Move them away.")
        skipped.pop(run.run_id, None)
        further = bundle(run.manifest) if bundle else {}
        records = bool(further) or (place / RECORDS_FILE).exists()
        files[run.run_id] = _run_files(run, summary, latency=latency, records=records) | further
    page = folder / LEADERBOARD_FILE
    # Outside the folder, which is kept in git.
    lock = Path(tempfile.gettempdir()) / f"recallboard-{content_hash(str(folder.resolve()))}.lock"
    try:
        with FileLock(lock):
            if page.exists() and not page.read_bytes().startswith(_MARK.encode()):
                raise InputError(
                    f"`publish` did not write {page}. Move it, or choose another --out."
                )
            for run_id, its in files.items():
                for name, content in its.items():
                    (folder / run_id / name).parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(folder / run_id / name, content, shared=True)
            entries = list(map(read_run, filter(is_published, sorted(folder.glob("*/")))))
            if not entries and not page.exists():
                raise InputError(f"{store.path} has no complete, scored run to publish.")
            write_bytes(page, _leaderboard_page(entries).encode(), shared=True)
    except OSError as error:
        cause = error.strerror or error
        raise StoreError(f"Cannot write to {folder}: {cause}. Choose another --out.") from error
    listed = {"leaderboard": str(page), "runs": len(entries)}
    return listed | {"published": list(files), "skipped": skipped}


def _obstacle(summary: Summary) -> str | None:
    if summary["status"] != "complete":
        return "It is not complete; `recallboard resume` finishes it."
    return "It has no score to rank it by." if summary["primary"]["value"] is None else None


def _leaderboard_page(entries: Sequence[RunEntry]) -> str:
    labels = distinct_labels(titles_of(each.summary for each in entries))
    for entry in entries:
        entry.summary["label"] = scrub(labels[entry.summary["run_id"]])
    blocks = [_MARK, _INTRODUCTION]
    for group in by_group(leaderboard.rank(entries)):
        board, *others = leaderboard_table(group).parts
        if len(group[0]["by_category"]) > 1:
            others.append(by_category_table(group))
        blocks += [markdown(board, 2), *map(markdown, others), "Files and commands:"]
        blocks.append("\n".join(map(_reproduction, group)))
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def _reproduction(summary: Summary) -> str:
    link = f"- [{markdown_text(summary['label'])}](<{summary['run_id']}/{SUMMARY_FILE}>)"
    command = " ".join(scrub(summary.get("command") or "", "command").splitlines())
    fence = "`" * (1 + max(map(len, re.findall("`+", command)), default=0))
    return f"{link}: {fence}{command}{fence}" if command else link


def rerun_command(run: StoredRun) -> str | None:
    """A child run's command follows its parent's, and names the parent: ids differ on a rerun."""
    own: str | None = scrub(run.manifest.command, "command")
    if own and run.manifest.parent_run:
        with suppress(StoreError):
            parent = StoredRun(run.folder.with_name(run.manifest.parent_run))
            is_older = parent.manifest.created_at < run.manifest.created_at
            if is_older and (first := rerun_command(parent)):
                name = shlex.quote(scrub(parent.manifest.name))
                return " && ".join(dict.fromkeys([first, own.replace(parent.run_id, name)]))
    return own


def _records(run: StoredRun, *, private: bool) -> pa.Table:
    """The cases and then the checks. A private dataset's ids, often users' names, are numbered."""
    tables = run.table("cases"), run.table("checks")
    records = pa.concat_tables(tables)
    for key in ("case_id", "history_id", "cluster_id") if private else ():
        names = aliases(key, *(table[key].to_pylist() for table in tables))
        ids = pa.array(map(names.get, records[key].to_pylist()), pa.string())
        records = records.set_column(records.column_names.index(key), key, ids)
    return records


def _cases_and_checks(records: pa.Table, manifest: Manifest) -> tuple[Cases, Cases]:
    is_check = records["auxiliary"].to_numpy(zero_copy_only=False).astype(bool)
    return Cases(records.filter(~is_check), manifest), Cases(records.filter(is_check), manifest)


def _run_files(
    run: StoredRun, summary: Summary, *, latency: bool, records: bool
) -> dict[str, bytes]:
    table = _records(run, private=not is_public(summary))
    for at, field in enumerate(table.schema):
        has_text = "string" in str(field.type) and field.name not in _WORDS_KEPT
        if has_text or (field.name.endswith("_ms") and not latency):
            table = table.set_column(at, field, pa.nulls(len(table), field.type))
    sheet = _score_sheet(run, _cases_and_checks(table, run.manifest)[0], summary)
    public = _public_summary(summary, run)
    if not latency:
        public = _without_times(public)
        public["warnings"].append("Its latency was left out when it was published.")
    scores = sheet.to_csv(index=False, float_format="%.12g", lineterminator="\n")
    # The summary is first: it marks the folder as ours, so an interrupted publish can be repeated.
    files = {SUMMARY_FILE: json_bytes(public), SCORES_FILE: scores.encode()}
    if records:
        pq.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
        files[RECORDS_FILE] = sink.getvalue().to_pybytes()
    return files


def _score_sheet(run: StoredRun, cases: Cases, summary: Summary) -> pd.DataFrame:
    """One row per case, averaged over repeats. Latency has a column for each repeat."""
    ids = map(cases.texts, ("case_id", cases.cluster, "category"))
    rows = pd.DataFrame(dict(zip(_IDS, ids, strict=True))).map(inert).assign(value=cases.values())
    if cases.manifest.primary != "accuracy" and cases.view.judged:
        rows["correct"] = cases.values("accuracy")
    if summary["usd"]:
        rows["usd"] = np.nansum([cases.floats("ingest_usd"), cases.floats("answer_usd")], axis=0)
    if summary["errors"]:
        rows["error"] = cases.having("error")
    times = pd.Series(cases.floats("latency_ms").round(3))[cases.having("ok")].dropna()
    for repeat, its in times.groupby(cases.floats("repeat")[times.index]):
        rows[f"latency_ms_{repeat + 1:.0f}" if repeat else "latency_ms"] = its
    if (bad_keys := Annotations.of(run).bad_keys) is not None:
        rows["bad_key"] = Cases.of(run).among("case_id", bad_keys)
    return rows[~cases.having("unsupported")].groupby(list(_IDS), sort=False, as_index=False).mean()


def _public_summary(summary: Summary, run: StoredRun) -> dict[str, Any]:
    private, cases = not is_public(summary), run.table("cases")
    ids = {each for key in _IDS[:2] if private for each in cases[key].to_pylist()}

    def without_free_text(figures: Mapping[str, Any]) -> dict[str, Any]:
        tags = {
            name: counts
            for name, counts in figures["tags"].items()
            if len(counts) <= _MOST_LABELS and all(map(_LABEL.fullmatch, counts))
            if ids.isdisjoint(counts)
        }
        return {key: figures[key] for key in figures if key not in _LEFT_OUT} | {"tags": tags}

    parts = {name: without_free_text(part) for name, part in summary["by_category"].items()}
    public = without_free_text(summary) | run.manifest.model_dump(include=_PROVENANCE)
    about = {"published_format": PUBLISHED_FORMAT, "command": rerun_command(run)}
    return {**about, "opaque_ids": private, **scrub(public | {"by_category": parts})}


def _without_times(value: Any, key: str = "") -> Any:
    if _TIME.fullmatch(key):
        return None
    if isinstance(value, list):
        return [_without_times(each) for each in value]
    if isinstance(value, dict) and key not in ("config", "metrics"):
        return {name: _without_times(each, name) for name, each in value.items()}
    return value


def is_published(folder: Path) -> bool:
    try:
        with (folder / SUMMARY_FILE).open("rb") as file:
            return b'"published_format"' in file.read(100)
    except OSError:
        return False


def read_scores(folder: Path) -> pd.DataFrame:
    types, blank = dict.fromkeys(_IDS, "str") | {"value": "float64"}, {"value": [""]}
    scores = pd.read_csv(folder / SCORES_FILE, dtype=types, keep_default_na=False, na_values=blank)
    exact = {name: scores[name].str.replace(_MADE_INERT, r"\1", regex=True) for name in _IDS}
    return scores.assign(**exact)


def _clusters(scores: pd.DataFrame) -> tuple[Rates, list[str]]:
    """A sheet's values and totals, and each history's first case, in the order of those."""
    known = scores.dropna(subset="value").sort_values("case_id")
    histories = known.groupby("history_id", sort=False)
    columns = known["value"], histories["value"].sum(), histories.size()
    return Rates(*(each.to_numpy(float) for each in columns)), list(histories["case_id"].first())


def read_run(folder: Path) -> RunEntry:
    """As the leaderboard takes a run, so that runs from different stores get their bands."""
    try:
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        if summary["published_format"] > PUBLISHED_FORMAT:
            raise StoreError(f"{folder} was published by a newer Recallboard. Upgrade to read it.")
        rates, first_cases = _clusters(read_scores(folder))
        if len(rates.values) != summary["primary"]["n"]:
            raise ValueError(f"{SCORES_FILE} does not have the cases that its summary counts")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{folder} is damaged ({error}). Publish it again, or remove it."
        ) from error
    if summary["primary"]["metric"].startswith("session"):
        # The other runs' scores are by turn, so these need a table of their own.
        summary["group"] += "-session"
    # What earlier releases did not publish.
    older = {
        "control": control_of(summary["memory"], summary["origin"]),
        "share_usd": summary["usd"],
    }
    totals = pack(rates.sums, rates.sizes, first_cases)
    return RunEntry(older | summary | {"run_id": folder.name}, totals)


def recompute(folder: Path) -> tuple[int, list[str]]:
    """How many figures were recomputed, and a sentence for each that differs from the summary."""
    try:
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        pairs = list(_stated_and_found(folder, summary))
    except (OSError, ValueError, KeyError, TypeError, StoreError) as error:
        return 0, [f"Its files cannot be read: {error}"]
    if "opaque_ids" not in summary:
        # Published before these intervals counted histories.
        pairs = [pair for pair in pairs if not pair[0].endswith(_ONCE_BY_CASE)]
    problems = [
        f"{name} is published as {stated}, but the cases give {found}."
        for name, stated, found in pairs
        if not _same(stated, found)
    ]
    return len(pairs), list(dict.fromkeys(problems))


def _stated_and_found(folder: Path, summary: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    scores, resamples = read_scores(folder), summary["bootstrap_resamples"]
    found = estimate(_clusters(scores)[0], resamples, sliced=False)
    yield from _pairs("primary", summary["primary"], found)
    for name, part in scores.dropna(subset="value").groupby("category"):
        stated = summary["by_category"][name]["primary"]
        found = estimate(_clusters(part)[0], resamples, sliced=True)
        yield from _pairs(f"by_category.{name}.primary", stated, found)
    if not (folder / RECORDS_FILE).exists():
        return
    metric = summary["primary"]["metric"]
    kept = ("name", "origin", "benchmark", "case_set", "top_k", "repeats", "bootstrap_resamples")
    manifest = Manifest(
        **{key: summary[key] for key in kept},
        primary="recall" if is_retrieval(metric) else "score" if metric == F1 else metric,
        judge_id=F1 if metric == F1 else None,
        cost_covers=summary.get("cost_covers"),
        spec={"baseline_ms": summary["baseline_ms"]},
    )
    cases, checks = _cases_and_checks(read_table(folder / RECORDS_FILE, schema("cases")), manifest)
    departing = len(_differing(scores, cases))
    yield f"The number of cases where {SCORES_FILE} departs from the records", 0, departing
    [whole] = figure_slices(cases.table, cases.view, "category")
    figures = add_own_metrics(figures_of(whole, manifest, sliced=False), cases, checks)
    yield from _pairs("", summary, figures)
    for name, part in whole.parts().items():
        rows = cases.in_categories([name]), checks.in_categories([name])
        figures = add_own_metrics(figures_of(part, manifest, sliced=True), *rows)
        yield from _pairs(f"by_category.{name}", summary["by_category"][name], figures)


def differing_cases(folder: Path, rerun: StoredRun) -> list[str]:
    """The published ids of the cases that a rerun scores otherwise than the published run."""
    private = json.loads((folder / SUMMARY_FILE).read_bytes()).get("opaque_ids", False)
    cases, _ = _cases_and_checks(_records(rerun, private=private), rerun.manifest)
    return _differing(read_scores(folder), cases)


def _differing(scores: pd.DataFrame, cases: Cases) -> list[str]:
    found = cases.by_case().set_index("case_id")["value"].to_dict()
    stated = scores.dropna(subset="value").set_index("case_id")["value"].to_dict()
    return sorted(id for id in stated | found if not _same(stated.get(id), found.get(id)))


def _pairs(name: str, stated: Any, found: Any) -> Iterator[tuple[str, Any, Any]]:
    """A figure that the summary does not have is one that its release did not compute."""
    if isinstance(found, Mapping) and isinstance(stated, Mapping):
        for key in (key for key in found if key in stated and not _NOT_FROM_RECORDS.fullmatch(key)):
            yield from _pairs(f"{name}.{key}".lstrip("."), stated[key], found[key])
    # A cost that was published as unknown claims nothing.
    elif stated is not None or (found is not None and "usd" not in name):
        yield name, stated, found


def _same(stated: Any, found: Any) -> bool:
    if isinstance(stated, list) and isinstance(found, list):
        return len(stated) == len(found) and all(map(_same, stated, found))
    if isinstance(stated, int | float) and isinstance(found, int | float):
        return math.isclose(stated, found, rel_tol=1e-9, abs_tol=1e-9)
    return bool(stated == found)
