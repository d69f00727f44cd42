"""One published run: `summary.json`, and `scores.csv` with the values behind its intervals."""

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
from recallboard_store.audit.annotations import Annotations, bad_keys
from recallboard_store.cases import Cases, pack_totals, per_case, values_of
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import Manifest, content_hash
from recallboard_store.format.names import distinct_labels, titles_of
from recallboard_store.format.stored_run import StoredRun, read_table, schema
from recallboard_store.formats import inert, json_bytes, markdown, markdown_text
from recallboard_store.index import RunEntry
from recallboard_store.metrics.figures import estimate, figures, timed
from recallboard_store.metrics.summary import in_categories
from recallboard_store.results import RankedSummary, Summary
from recallboard_store.scrub import aliases, is_public, scrub
from recallboard_store.store import Store, open_run
from recallboard_store.tables.runs import by_category_table, by_group, leaderboard_table

IDS = ("case_id", "history_id", "category")


def id_aliases(run: StoredRun, *, private: bool) -> dict[str, dict[str, str]]:
    """By column, what stands for each id of a private dataset. Those are often users' names."""
    tables = run.table("cases"), run.table("checks")
    keys = ("case_id", "history_id", "cluster_id") if private else ()
    return {key: aliases(key, *(table[key].to_pylist() for table in tables)) for key in keys}


def _score_sheet(run: StoredRun, summary: Summary) -> pd.DataFrame:
    """One row per case, averaged over repeats. Latency has a column for each repeat."""
    cases = Cases.of(run).scored
    columns = {"value": values_of(cases)}
    if run.manifest.primary != "accuracy" and cases.judged:
        columns["correct"] = values_of(cases, "accuracy")
    if summary["usd"]:
        usd = np.nansum([cases.floats("ingest_usd"), cases.floats("answer_usd")], axis=0)
        columns["usd"] = per_case(cases, usd)
    if summary["errors"]:
        columns["error"] = per_case(cases, cases.having("error").astype(np.float64))
    answered = timed(cases)
    for repeat in np.unique(answered.floats("repeat")).astype(int).tolist():
        part = answered.where(answered.floats("repeat") == repeat)
        name = f"latency_ms_{repeat + 1}" if repeat else "latency_ms"
        columns[name] = per_case(part, part.floats("latency_ms").round(3))

    sheet = cases.select("case_id", cases.cluster, "category").to_pandas()
    sheet = sheet.set_axis(IDS, axis="columns").drop_duplicates("case_id")
    for name, each in columns.items():
        sheet[name] = sheet["case_id"].map(pd.Series(each.values, each.cases.texts("case_id")))
    if errata := Annotations.of(run).errata:
        sheet["bad_key"] = sheet["case_id"].isin(list(bad_keys(errata))).astype(int)
    if names := id_aliases(run, private=not is_public(summary)):
        sheet["case_id"] = sheet["case_id"].map(names["case_id"])
        sheet["history_id"] = sheet["history_id"].map(names[cases.cluster])
    return sheet.assign(**{name: sheet[name].map(inert) for name in IDS})


def sheet_cases(sheet: pd.DataFrame, resamples: int = 10_000) -> Cases:
    """A run that is known only by its sheet, with the primary metric as each case's score."""
    known = sheet.dropna(subset="value")
    columns = {name: pa.array(known[name], pa.string()) for name in IDS}
    scores, statuses = pa.array(known["value"], pa.float64()), pa.repeat("ok", len(known))
    by_score = Manifest(
        name="", benchmark="", case_set="", primary="score", bootstrap_resamples=resamples
    )
    return Cases(pa.table(columns | {"score": scores, "status": statuses}), by_score)


SUMMARY_FILE = "summary.json"
SCORES_FILE = "scores.csv"
PUBLISHED_FORMAT = 1

_PROVENANCE = {"prompt_hashes", "versions", "commit", "bootstrap_resamples"}
# Error messages can quote a dataset or a model.
_MAY_HOLD_TEXT = {"stop_reason", "audit_problems"}
_LABEL = re.compile(r"[^\s@]{1,60}")
_MADE_INERT = r"^'(\s*[=+@-])"
_MOST_LABELS = 30
_TIME = re.compile(r"(.+_)?ms|p\d+_ci|baseline_ratio|latency_cv")


def write_run(run: StoredRun, summary: Summary, folder: Path, *, latency: bool = True) -> None:
    if not is_published(folder) and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds files that `publish` did not write. Move them away.")
    sheet, public = _score_sheet(run, summary), _public_summary(summary, run)
    if not latency:
        sheet = sheet.drop(columns=[name for name in sheet if name.startswith("latency_ms")])
        public = _without_times(public)
        public["warnings"].append("Its latency was left out when it was published.")
    scores = sheet.to_csv(index=False, float_format="%.12g", lineterminator="\n")
    folder.mkdir(parents=True, exist_ok=True)
    # The summary marks the folder as ours, so an interrupted publish can be repeated.
    write_bytes(folder / SUMMARY_FILE, json_bytes(public), shared=True)
    write_bytes(folder / SCORES_FILE, scores.encode(), shared=True)


def is_published(folder: Path) -> bool:
    try:
        with (folder / SUMMARY_FILE).open("rb") as file:
            return b'"published_format"' in file.read(100)
    except OSError:
        return False


def read_scores(folder: Path) -> pd.DataFrame:
    scores = pd.read_csv(
        folder / SCORES_FILE,
        dtype=dict.fromkeys(IDS, "str") | {"value": "float64"},
        keep_default_na=False,
        na_values={"value": [""]},
    )
    exact = {name: scores[name].str.replace(_MADE_INERT, r"\1", regex=True) for name in IDS}
    return scores.assign(**exact)


def read_run(folder: Path) -> RunEntry:
    """As the leaderboard takes a run, so that runs from different stores get their bands."""
    try:
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        if summary["published_format"] > PUBLISHED_FORMAT:
            raise StoreError(f"{folder} was published by a newer Recallboard. Upgrade to read it.")
        scores = read_scores(folder)
        if scores["value"].count() != summary["primary"]["n"]:
            raise ValueError(f"{SCORES_FILE} does not have the cases that its summary counts")
        totals = pack_totals(sheet_cases(scores))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{folder} is damaged ({error}). Publish that run again, or remove its folder."
        ) from error
    if summary["primary"]["metric"].startswith("session"):
        # The other runs' scores are by turn, so these need a table of their own.
        summary["group"] += "-session"
    return RunEntry(summary | {"run_id": folder.name}, totals)


def _without_times(value: Any, key: str = "") -> Any:
    if _TIME.fullmatch(key):
        return None
    if isinstance(value, list):
        return [_without_times(each) for each in value]
    if isinstance(value, dict) and key not in ("config", "metrics"):
        return {name: _without_times(each, name) for name, each in value.items()}
    return value


def rerun_command(run: StoredRun) -> str | None:
    """A child run's command follows its parent's, and names the parent: ids differ on a rerun."""
    manifest = run.manifest
    own: str | None = scrub(manifest.command, "command")
    if own and manifest.parent_run:
        with suppress(StoreError):
            parent = StoredRun(run.folder.with_name(manifest.parent_run))
            if parent.manifest.created_at < manifest.created_at and (
                first := rerun_command(parent)
            ):
                name = shlex.quote(scrub(parent.manifest.name))
                return " && ".join(dict.fromkeys([first, own.replace(parent.run_id, name)]))
    return own


def _public_summary(summary: Summary, run: StoredRun) -> dict[str, Any]:
    names = id_aliases(run, private=not is_public(summary))
    private_ids = {each for column in names.values() for each in column}

    def without_free_text(figures: Mapping[str, Any]) -> dict[str, Any]:
        tags = {
            name: counts
            for name, counts in figures["tags"].items()
            if len(counts) <= _MOST_LABELS and all(map(_LABEL.fullmatch, counts))
            if private_ids.isdisjoint(counts)
        }
        return {key: figures[key] for key in figures if key not in _MAY_HOLD_TEXT} | {"tags": tags}

    public = without_free_text(summary) | run.manifest.model_dump(include=_PROVENANCE)
    public["by_category"] = {
        name: without_free_text(part) for name, part in summary["by_category"].items()
    }
    del public["label"]
    return {
        "published_format": PUBLISHED_FORMAT,
        "command": rerun_command(run),
        "opaque_ids": bool(names),
        **scrub(public),
    }


RECORDS_FILE = "records.parquet"

_ONCE_BY_CASE = ("usd_per_correct_ci", "p50_ci", "p95_ci")
_WORDS_KEPT = {
    *("run_id", "case_id", "history_id", "cluster_id", "category"),
    *("status", "error_stage", "metrics"),
}
# These rest on labels, errata, probes or free text, none of which is published.
_NOT_FROM_RECORDS = {
    *("causes", "audited", "audited_accuracy", "corrected", "corrected_accuracy"),
    *("judge_fpr", "judge_fnr", "tags"),
}


def write_records(run: StoredRun, summary: Summary, folder: Path, *, latency: bool = True) -> None:
    """Every number of every case, and no text."""
    table = pa.concat_tables([run.table("cases"), run.table("checks")])
    names = id_aliases(run, private=not is_public(summary))
    for at, field in enumerate(table.schema):
        if field.name in names:
            ids = [names[field.name].get(each) for each in table[field.name].to_pylist()]
            table = table.set_column(at, field, pa.array(ids, field.type))
        has_text = "string" in str(field.type) and field.name not in _WORDS_KEPT
        if has_text or (field.name.endswith("_ms") and not latency):
            table = table.set_column(at, field, pa.nulls(len(table), field.type))
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    write_bytes(folder / RECORDS_FILE, sink.getvalue().to_pybytes(), shared=True)


def recompute(folder: Path) -> tuple[int, list[str]]:
    """How many figures were recomputed, and a sentence for each that differs from the summary."""
    try:
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        scores = read_scores(folder)
        pairs = list(_from_scores(summary, scores))
        if (folder / RECORDS_FILE).exists():
            pairs += _from_records(summary, scores, folder / RECORDS_FILE)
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


def differing_cases(folder: Path, rerun: StoredRun) -> list[str]:
    """The ids of the cases that a rerun scores otherwise than the published run."""
    private = json.loads((folder / SUMMARY_FILE).read_bytes()).get("opaque_ids", False)
    names = id_aliases(rerun, private=private).get("case_id", {})
    scores = read_scores(folder)
    real = {alias: case_id for case_id, alias in names.items()}
    scores["case_id"] = scores["case_id"].map(lambda each: real.get(each, each))
    return _differing(scores, Cases.of(rerun))


def _differing(scores: pd.DataFrame, cases: Cases) -> list[str]:
    values = values_of(cases.scored)
    found = dict(zip(values.cases.texts("case_id"), values.values.tolist(), strict=True))
    stated = scores.dropna(subset="value").set_index("case_id")["value"].to_dict()
    return sorted(id for id in stated | found if not _same(stated.get(id), found.get(id)))


Pair = tuple[str, Any, Any]


def _from_scores(summary: Mapping[str, Any], scores: pd.DataFrame) -> Iterator[Pair]:
    cases = sheet_cases(scores, summary["bootstrap_resamples"])
    yield from _pairs("primary", summary["primary"], estimate(values_of(cases)))
    for name, part in cases.by_category().items():
        stated = summary["by_category"][name]["primary"]
        yield from _pairs(f"by_category.{name}.primary", stated, estimate(values_of(part), True))


def _from_records(summary: Mapping[str, Any], scores: pd.DataFrame, path: Path) -> Iterator[Pair]:
    metric = summary["primary"]["metric"]
    manifest = Manifest(
        **{key: summary[key] for key in ("name", "origin", "benchmark", "case_set", "top_k")},
        repeats=summary["repeats"],
        bootstrap_resamples=summary["bootstrap_resamples"],
        primary=metric if metric in ("accuracy", "score") else "recall",
        spec={"baseline_ms": summary["baseline_ms"]},
    )
    table = read_table(path, schema("cases"), None)
    is_check = table["auxiliary"].to_numpy(zero_copy_only=False).astype(bool)
    cases, checks = (Cases(table.filter(rows), manifest) for rows in (~is_check, is_check))
    yield (
        f"The number of cases where {SCORES_FILE} departs from the records",
        0,
        len(_differing(scores, cases)),
    )
    yield from _pairs("", summary, figures(cases, checks, sliced=False))
    for name, part in cases.by_category().items():
        found = figures(part, in_categories(checks, [name]), sliced=True)
        yield from _pairs(f"by_category.{name}", summary["by_category"][name], found)


def _pairs(name: str, stated: Any, found: Any) -> Iterator[Pair]:
    """A figure that the summary does not have is one that its release did not compute."""
    if isinstance(found, Mapping) and isinstance(stated, Mapping):
        for key in (key for key in found if key in stated and key not in _NOT_FROM_RECORDS):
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
                write_run(run, summary, place, latency=latency)
                if files or (place / RECORDS_FILE).exists():
                    write_records(run, summary, place, latency=latency)
                for name, content in files.items():
                    (place / name).parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(place / name, content, shared=True)
            published = filter(is_published, sorted(folder.glob("*/")))
            entries = [read_run(each) for each in published]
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
