"""One published run: `summary.json`, and `scores.csv` with the values behind its intervals."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recallboard_store.audit.annotations import Annotations, bad_keys
from recallboard_store.errors import InputError, StoreError
from recallboard_store.export.formats import inert, json_bytes
from recallboard_store.export.scrub import aliases, is_public, scrub
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.index import RunEntry
from recallboard_store.metrics.cases import Cases, pack_totals, per_case, values_of
from recallboard_store.metrics.figures import timed
from recallboard_store.results import Summary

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
