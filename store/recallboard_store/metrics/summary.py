"""Figures of older runs that are now known to be wrong. The runs stay as stored, and say so."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from recallboard_store import display
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS, Manifest, content_hash
from recallboard_store.format.stored_run import StoredRun, to_frame
from recallboard_store.metrics.benchmark_metrics import confusion
from recallboard_store.metrics.cases import Cases, primary_name
from recallboard_store.metrics.figures import figures, latency_standing, variation
from recallboard_store.metrics.routing import routing_figures, routing_warnings
from recallboard_store.metrics.spending import ledger_warnings, paid, stages
from recallboard_store.results import Control, Figures, Level, Summary

UNEARNED_TURNS = (
    "Turn recall and the causes of misses are unreliable: an earlier release counted every turn "
    "of a cited session as recalled, although the recalled text does not hold it. Session recall "
    "is sound. Run it again for the rest."
)


def judge_warnings(manifest: Manifest) -> list[str]:
    """A corrected judge has a new id, so its old id marks the runs that it graded badly."""
    judge = (manifest.judge_id or "").partition(" (")[0]
    if judge == "match":
        flaw = "ignored signs, single letters and vowel marks (it took Plan B for Plan A)"
    elif judge == "f1" and manifest.benchmark != "locomo":
        flaw = "misread punctuation outside ASCII, and text without spaces"
    elif manifest.judge_id == "rule" and manifest.benchmark.startswith("memoryagentbench"):
        flaw = "found the gold answer inside other words and inside refusals"
    elif manifest.judge_id == "rule" and manifest.benchmark.startswith("personamem"):
        flaw = "could take an option that an answer only mentions for the one that it chose"
    else:
        return []
    return [
        f"Graded by an earlier version of `{judge}`, which {flaw}. "
        f"`recallboard rejudge RUN --judge {judge}` grades it again."
    ]


def has_unearned_turns(run: StoredRun, cases: Cases) -> bool:
    """Whether the run is from when a session id stood for all its turns, and gained by it."""
    scored_the_old_way = np.isnan(cases.floats("session_only"))
    cited_several = cases.floats("turns_returned") > 1
    if not (scored_the_old_way & cited_several).any():
        return False
    return _credits_absent_text(run.folder, run.manifest.created_at, run.manifest.finished_at)


@lru_cache(maxsize=256)
def _credits_absent_text(folder: Path, *revision: str | None) -> bool:
    import pyarrow.compute as pc

    evidence = StoredRun(folder).table("evidence").select(["recalled", "gold_evidence"])
    items = pc.list_flatten(evidence["recalled"])
    several = pc.greater(pc.list_value_length(pc.struct_field(items, "turn_ids")), 1)
    suspect = pc.and_(several, pc.struct_field(items, "gold"))
    rows = pc.list_parent_indices(evidence["recalled"]).filter(suspect)
    golds = evidence["gold_evidence"].take(rows).to_pylist()
    for item, gold in zip(items.filter(suspect).to_pylist(), golds, strict=True):
        text = "".join(item["text"].split())
        # A gold turn is stored as "speaker: text".
        said = (
            "".join(turn["text"].split(": ", 1)[-1].split())
            for turn in gold or ()
            if turn["turn_ids"][0] in item["turn_ids"]
        )
        if any(each not in text for each in said):
            return True
    return False


_FROM_MANIFEST = {
    *("run_id", "name", "origin", "stop_reason", "created_at", "finished_at", "parent_run"),
    *("benchmark", "synthetic", "subset", "dataset_checksum", "dataset_release", "case_set"),
    *("packed_checksum", "published", "run_tags", "stop_kind"),
    *("project_commit", "project_dirty", "project_branch", "project_committed_at"),
    *("memory", "reader", "judge_id", "top_k", "seed", "repeats", "spec_hash"),
}
FAILED_CASES = "failed, counted as not correct"
# Shares of recalls from which a memory is more likely misconfigured than selective.
_MANY_EMPTY, _MANY_SHORT = 0.1, 0.5


def summarise(run: StoredRun, cases: Cases) -> Summary:
    """Everything that follows from the run's own tables."""
    manifest, checks, calls = run.manifest, Cases.of(run, "checks"), run.table("calls")
    overall = figures(cases, checks, sliced=False)
    spread = variation(cases)
    routing = None
    if overall["tags"]:
        routing = routing_figures(to_frame(cases.select("category", "tags")), manifest)
    packed = manifest.packed_checksum
    unearned = has_unearned_turns(run, cases)
    level: Level = "session" if unearned or cases.cites_sessions else "turn"
    return {
        **cast(Summary, manifest.model_dump(include=_FROM_MANIFEST) | paid(calls, manifest)),
        "status": run.status,
        "control": control_of(manifest.memory, manifest.origin, manifest.sees_gold),
        "group": _ranking_group(manifest, manifest.dataset_checksum, overall["unsupported"]),
        # Where earlier releases, which summed a gzipped file's own bytes, put the same run.
        "former_group": packed and _ranking_group(manifest, packed, overall["unsupported"]),
        "config": configuration(manifest),
        **overall,
        "retrieval_level": level if cases.ranked else None,
        "stages": stages(calls, manifest),
        "variation": spread,
        "latency_baseline": latency_standing(manifest, spread),
        "routing": routing,
        "confusion": confusion(cases),
        "slice": None,
        "by_category": {
            name: figures(part, in_categories(checks, [name]), sliced=True)
            for name, part in cases.by_category().items()
        },
        "warnings": [
            *manifest.warnings,
            *judge_warnings(manifest),
            *([UNEARNED_TURNS] if unearned else []),
            *_warnings(cases, checks, overall),
            *ledger_warnings(calls, manifest),
            *routing_warnings(routing),
        ],
    }


def control_of(memory: str | None, origin: str, sees_gold: bool = False) -> Control | None:
    """Runs from before `sees_gold` was recorded know the oracle by its name."""
    if sees_gold or (memory, origin) == ("oracle", "measured"):
        return "ceiling"
    return "floor" if (memory, origin) == ("none", "measured") else None


def without_quoted_errors(warnings: Iterable[str]) -> list[str]:
    """An error's message can quote a dataset or a model."""
    return ["".join(each.partition(f"{FAILED_CASES}.")[:2]) for each in warnings]


def in_categories(cases: Cases, categories: Collection[str]) -> Cases:
    return cases.where(cases.among("category", categories))


def configuration(manifest: Manifest) -> dict[str, Any]:
    """The settings that shape results, flattened to dotted names."""

    def flatten(prefix: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {prefix: value}
        return {
            name: leaf
            for key, child in value.items()
            for name, leaf in flatten(f"{prefix}.{key}", child).items()
        }

    settings: dict[str, Any] = {}
    for key, value in manifest.spec.items():
        if key not in OPERATIONAL_SETTINGS:
            settings |= flatten(key.removesuffix("_options"), value)
    return settings


def _ranking_group(manifest: Manifest, checksum: str | None, unsupported: int) -> str:
    """Runs rank together only on the same data, cases, metric and judge."""
    judge = None if manifest.primary == "recall" else manifest.judge_id or manifest.run_id
    data = manifest.benchmark, checksum, manifest.case_set, unsupported
    return content_hash([data, primary_name(manifest), judge])


def _warnings(cases: Cases, checks: Cases, overall: Figures) -> list[str]:
    warnings = []
    if cases.cites_sessions and cases.ranked:
        warnings.append(
            "The memory cites sessions without the text of their turns, so it has session recall "
            "only, and is compared with other runs at session level."
        )
    recalls = overall["recalls"]
    if recalls and (
        recalls["empty"] >= _MANY_EMPTY or recalls["empty"] + recalls["short"] >= _MANY_SHORT
    ):
        warnings.append(
            f"The memory often returned less than was asked for: {display.recalls_text(recalls)}. "
            "Check its own limits and thresholds before comparing it with others."
        )
    if overall["prompts_cut"]:
        warnings.append(
            f"The server appears to have cut {overall['prompts_cut']} prompts, so the model did "
            "not see all of them. Raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH) or "
            "lower --top-k."
        )
    for noun, part in (("case", cases), ("auxiliary check", checks)):
        failed = part.where(part.having("error"))
        if count := failed.distinct():
            [(cause, _)] = Counter(failed.select("error")["error"].to_pylist()).most_common(1)
            warnings.append(
                f"{count} {noun}{'s' * (count > 1)} {FAILED_CASES}. "
                f"Most common cause: {cause or 'none recorded'}"
            )
    return warnings
