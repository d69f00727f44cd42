"""A run's summary: what `show`, the leaderboard, the dashboard and the exports display."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from recallboard_store import display, facts
from recallboard_store.audit import inspection
from recallboard_store.audit.annotations import Annotations
from recallboard_store.audit.labels import label_figures
from recallboard_store.cases import Cases
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS, Manifest, content_hash
from recallboard_store.format.stored_run import StoredRun, to_frame
from recallboard_store.metrics import figures
from recallboard_store.metrics.benchmark_metrics import confusion, routing_figures, routing_warnings
from recallboard_store.metrics.spending import Stage, ledger_warnings, paid, stages
from recallboard_store.results import Control, Figures, Level, Summary
from recallboard_store.slices import Slice
from recallboard_store.view import F1, View, is_retrieval, primary_name

UNEARNED_TURNS = (
    "Turn recall and the causes of misses are unreliable: an earlier release counted every turn "
    "of a cited session as recalled, although the recalled text does not hold it. Session recall "
    "is sound. Run it again for the rest."
)


def judge_warnings(manifest: Manifest) -> list[str]:
    """A corrected judge has a new id, so its old id marks the runs that it graded badly."""
    judge = (manifest.judge_id or "").partition(" (")[0]
    if judge == "local-3cba9e":
        return [
            "Graded by an earlier `local` judge, which was withdrawn because it graded wording: a "
            "polite prefix moved a score by over 20 points. `recallboard rejudge` grades it again."
        ]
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


def has_unearned_turns(run: StoredRun) -> bool:
    """Of a run from when a session id stood for all its turns: whether it gained by that."""
    import pyarrow.compute as pc

    evidence = run.table("evidence").select(["recalled", "gold_evidence"])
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


_FROM_MANIFEST = Manifest.model_fields.keys() & Summary.__annotations__
FAILED_CASES = "failed, counted as not correct"
# Shares of recalls from which a memory is more likely misconfigured than selective.
_MANY_EMPTY, _MANY_SHORT = 0.1, 0.5


class Reading(NamedTuple):
    """What is asked of the runs."""

    # Leaves out what no table of runs shows, which is most of the work.
    brief: bool = False
    # Ranks recall at session level, whatever the memory cites.
    by_session: bool = False
    # Only the cases of these categories and levels.
    categories: Collection[str] = ()


class Summariser:
    """Works from a run's totals, and opens its rows only for what totals cannot give."""

    # Set by `read_totals`. In parts by category; cases that were not asked for belong to none.
    totals: Slice
    by_repeat: Slice | None = None
    ledger: list[Stage]

    def __init__(self, run: StoredRun, reading: Reading) -> None:
        self.run, self.reading, self._brief = run, reading, reading.brief
        self._annotations = Annotations.of(run)
        keys = self._annotations.bad_keys
        self.bad_keys = frozenset(inspection.known_bad_keys(run.manifest) if keys is None else keys)

    def view(self, cited: Mapping[str, float] | None = None) -> View:
        view = View.of(self.run.manifest, cited, self.reading.by_session)
        return self._annotations.applied_to(view)

    @cached_property
    def _has_checks(self) -> bool:
        may_have = self.run.manifest.status == "running" or self.run.path("checks").exists()
        return may_have and len(self._checks) > 0

    @cached_property
    def cases(self) -> Cases:
        return Cases.of(self.run, with_facts=bool(facts.levels_in(self.reading.categories)))

    @cached_property
    def _checks(self) -> Cases:
        return Cases.of(self.run, "checks")

    def figures(self, part: Slice, categories: Collection[str] | None = None) -> Figures:
        """Of the whole run, or of the part that holds these categories."""

        def rows(cases: Cases) -> Cases:
            return cases if categories is None else cases.in_categories(categories)

        annotations, sliced = self._annotations, categories is not None
        found = figures.figures_of(part, self.run.manifest, sliced=sliced, brief=self._brief)
        if part.total["with_own_metrics"] or self._has_checks:
            figures.add_own_metrics(found, rows(self.cases), rows(self._checks))
        if found["audited"]:
            found["audited"]["sources"] = sorted({e["source"] for e in annotations.errata.values()})
        if annotations.labels and part.view.judged:
            found["corrected"] = corrected = label_figures(rows(self.cases), annotations.labels)
            found["corrected_accuracy"] = corrected["accuracy"]
        return found

    def summary(self, by_category: dict[str, Figures]) -> Summary:
        manifest, view = self.run.manifest, self.totals.view
        overall, total = self.figures(self.totals), self.totals.total
        unstable = int(total["unstable"])
        spread = figures.variation(self.by_repeat, unstable) if self.by_repeat else None
        routing = None
        if overall["tags"]:
            routing = routing_figures(to_frame(self.cases.select("category", "tags")), manifest)
        packed = manifest.packed_checksum
        unearned = bool(total["turns_by_session"]) and has_unearned_turns(self.run)
        level: Level = "session" if unearned or view.cites_sessions else "turn"
        return {
            **cast(Summary, manifest.model_dump(include=_FROM_MANIFEST)),
            **cast(Summary, paid(self.ledger, manifest)),
            "first_name": manifest.name,
            "tuned_on": _tuned_on(manifest),
            "status": self.run.status,
            "control": control_of(manifest.memory, manifest.origin, _sees_gold(manifest)),
            "group": _ranking_group(manifest, manifest.dataset_checksum, overall["unsupported"]),
            # Where earlier releases, which summed a gzipped file's own bytes, put the same run.
            "former_group": packed and _ranking_group(manifest, packed, overall["unsupported"]),
            "config": configuration(manifest),
            **overall,
            "retrieval_level": level if view.top_k else None,
            "stages": [] if self._brief else stages(self.ledger, manifest),
            "variation": spread,
            "latency_baseline": figures.latency_standing(manifest, spread),
            "routing": routing,
            "confusion": confusion(self.cases) if overall["tags"] else None,
            "slice": None,
            "by_category": by_category,
            "warnings": [
                *manifest.warnings,
                *judge_warnings(manifest),
                *([UNEARNED_TURNS] if unearned else []),
                *_case_warnings(self.totals, overall),
                *self._failures(overall["errors"]),
                *ledger_warnings(self.ledger),
                *routing_warnings(routing),
                *self._annotations.problems,
            ],
            "findings": self._findings(),
        }

    def _failures(self, errors: int) -> list[str]:
        failed = {"case": (errors, self.totals.listed("messages").tolist())}
        if self._has_checks:
            checks = self._checks.where(self._checks.having("error"))
            failed["auxiliary check"] = len(checks.failed), checks.texts("error")
        return [
            f"{display.count(count, noun)} {FAILED_CASES}. Most common cause: "
            f"{Counter(messages).most_common(1)[0][0] or 'none recorded'}"
            for noun, (count, messages) in failed.items()
            if count
        ]

    def _findings(self) -> list[dict[str, Any]]:
        cases, manifest = self.totals, self.run.manifest
        verdicts = np.sort(cases.listed("verdicts"))
        answers = np.floor(verdicts)
        disputed = np.isin(answers, answers[1:][np.diff(verdicts) == 0.5]).sum()
        size, suspects = cases.total["n"], cases.total["suspects"] + disputed
        above_ceiling = cases.total["accuracy"] > size - len(self.bad_keys)
        enough = max(1, inspection.SERIOUS_SHARE * size) if self._brief else 1
        from_a_file = manifest.origin == "imported" or manifest.parent_run
        if not (from_a_file or above_ceiling or suspects >= enough):
            return []
        found = inspection.inspect(self.cases, self._annotations.bad_keys)
        return inspection.brief(each for each in found if each.serious or not self._brief)


def control_of(memory: str | None, origin: str, sees_gold: bool = False) -> Control | None:
    """Runs from before `sees_gold` was recorded know the oracle by its name."""
    if sees_gold or (memory, origin) == ("oracle", "measured"):
        return "ceiling"
    return "floor" if (memory, origin) == ("none", "measured") else None


def _sees_gold(manifest: Manifest) -> bool:
    """Older imports of an oracle say so only in their settings."""
    oracle = (manifest.spec.get("memory_options") or {}).get("oracle") is True
    imported = manifest.origin == "imported" and manifest.benchmark != "longmemeval-oracle"
    return manifest.sees_gold or (imported and oracle)


def _tuned_on(manifest: Manifest) -> str | None:
    """Older runs do not say, but name the weights of the hybrid memory's ranker."""
    weights = manifest.versions.get("hybrid", "")
    if manifest.tuned_on is not None or not weights.startswith("weights"):
        return manifest.tuned_on or None
    on_both = len(weights.split()) == 3 and manifest.benchmark.startswith("longmemeval")
    tuned = manifest.benchmark == "locomo" or on_both
    return "Its ranker was tuned on part of this benchmark." if tuned else None


def configuration(manifest: Manifest) -> dict[str, Any]:
    """The settings that shape results, flattened to dotted names."""
    settings: dict[str, Any] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, child in value.items():
                add(f"{name}.{key}", child)
        else:
            settings[name] = value

    for key, value in manifest.spec.items():
        if key not in OPERATIONAL_SETTINGS:
            add(key.removesuffix("_options"), value)
    return settings


def _ranking_group(manifest: Manifest, checksum: str | None, unsupported: int) -> str:
    """Runs rank together only on the same data, cases, metric and judge."""
    metric = primary_name(manifest)
    judge = None if is_retrieval(metric) else manifest.judge_id or manifest.run_id
    data = [manifest.benchmark, checksum, manifest.case_set, unsupported]
    data += filter(None, [manifest.spec.get("history_tokens")])
    return content_hash([data, "score" if metric == F1 else metric, judge])


def _case_warnings(cases: Slice, overall: Figures) -> list[str]:
    warnings = []
    if cases.view.cites_sessions and cases.view.top_k:
        warnings.append(
            "The memory cites sessions without the text of their turns, so it has session recall "
            "only, and is compared with other runs at session level."
        )
    if ungraded := int(cases.total["ungraded"]):
        warnings.append(
            f"The judge gave no verdict on {display.count(ungraded, 'case')}. They read "
            "not supported, and are left out of the score."
        )
    recalls = overall["recalls"]
    empty, short = (recalls["empty"], recalls["short"]) if recalls else (0, 0)
    if recalls and (empty >= _MANY_EMPTY or empty + short >= _MANY_SHORT):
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
    return warnings
