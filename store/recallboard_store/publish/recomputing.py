"""Recomputes a published run's figures from its per-case files."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recallboard_store.errors import StoreError
from recallboard_store.export.scrub import is_public
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.stored_run import StoredRun, read_table, schema
from recallboard_store.metrics.cases import Cases, values_of
from recallboard_store.metrics.figures import estimate, figures
from recallboard_store.metrics.summary import in_categories
from recallboard_store.publish.run_folder import (
    SCORES_FILE,
    SUMMARY_FILE,
    id_aliases,
    read_scores,
    sheet_cases,
)
from recallboard_store.results import Summary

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
