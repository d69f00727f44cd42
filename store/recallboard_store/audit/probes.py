"""Answers whose truth is known, graded by a run's judge, and the error rates that they show."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from recallboard_store import audit as files
from recallboard_store.cases import Cases
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import writing_to
from recallboard_store.format.manifest import content_hash, now
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.stats.intervals import share_interval, wilson

_PREFIX = "probes-"
# How two groups of kinds begin. They have figures of their own, outside the error rates.
WORDING, PAIR = "wording: ", "pair: "


@dataclass(frozen=True, kw_only=True)
class Probe:
    case_id: str
    category: str
    # "specific", "vague", "swapped", "paraphrase", or an imported file's own name for its kind.
    kind: str
    answer: str | None
    # The judge's verdict; null when the judge failed.
    accepted: bool | None
    # For a reworded answer, the verdict that the judge gave its plain form.
    known_right: bool = False
    question: str | None = None
    gold: str | None = None
    judge_reply: str | None = None
    verdicts: list[bool] | None = None
    error: str | None = None
    # Its history, or that one's cluster. Looked up in the run's cases when the probe is read.
    history_id: str | None = None


class _ProbeSet(NamedTuple):
    created_at: str
    run_id: str
    # Who wrote the answers: a model, "rules", or an imported file.
    source: str
    probes: list[Probe]


def judge_key(benchmark: str, judge_id: str | None, run_id: str) -> tuple[str, str]:
    """Probes speak for every run of one benchmark and judge. An unknown judge stands alone."""
    return benchmark, judge_id or run_id


def check_writable(run: StoredRun) -> None:
    """Before anything is paid for."""
    folder = run.folder / files.AUDIT_FOLDER
    with writing_to(folder):
        tempfile.TemporaryFile(dir=folder if folder.exists() else run.folder).close()


def save_probes(
    run: StoredRun, probes: Sequence[Probe], source: str, details: dict[str, Any] | None = None
) -> None:
    """Keep judged probes beside a run. The same probes are kept twice only if bought twice."""
    if run.manifest.primary == "recall":
        raise InputError(f"Run {run.run_id} is retrieval only, so it has no judge to probe.")
    rows = [{k: v for k, v in vars(each).items() if k != "history_id"} for each in probes]
    bought = [call["call_id"] for call in (details or {}).get("calls", ()) if not call["cached"]]
    path = run.folder / files.AUDIT_FOLDER / f"{_PREFIX}{content_hash([*rows, *bought])}.json"
    if not path.exists():
        about = {"benchmark": run.manifest.benchmark, "judge_id": run.manifest.judge_id}
        made = {"source": source, "created_at": now(), "details": details or {}}
        files.save(path, {**about, **made, "probes": rows})


@lru_cache(maxsize=256)
def _load(path: Path, _revision: tuple[int, ...]) -> tuple[tuple[str, str], _ProbeSet]:
    run = StoredRun(path.parent.parent)
    cases = Cases(run.table("cases", columns=["case_id", "history_id", "cluster_id"]), run.manifest)
    histories = dict(zip(cases.texts("case_id"), cases.texts(cases.cluster), strict=True))
    known = {field.name for field in fields(Probe)}
    with files.reading(path) as content:
        rows = (row | {"history_id": histories.get(row["case_id"])} for row in content["probes"])
        probes = [Probe(**{key: row[key] for key in known & row.keys()}) for row in rows]
        key = judge_key(content["benchmark"], content["judge_id"], run.run_id)
        return key, _ProbeSet(content["created_at"], run.run_id, content["source"], probes)


class JudgeAudits:
    """The probes of a store, by benchmark and judge."""

    def __init__(self, store: Path, listings: Iterable[tuple[str, files.Listing]]) -> None:
        self.problems: dict[str, list[str]] = {}
        self._sets: dict[tuple[str, str], list[_ProbeSet]] = defaultdict(list)
        self.figures = cache(self._figures)
        for run_id, listing in listings:
            for name, *revision in listing:
                if not name.startswith(_PREFIX):
                    continue
                try:
                    key, found = _load(store / run_id / files.AUDIT_FOLDER / name, tuple(revision))
                    self._sets[key].append(found)
                except StoreError as error:
                    self.problems.setdefault(run_id, []).append(str(error))

    def probes(self, key: tuple[str, str]) -> list[Probe]:
        """Each distinct probe once, with its first verdict: asking again cannot improve a rate."""
        distinct: dict[tuple[str, str, str | None], Probe] = {}
        for found in sorted(self._sets.get(key, ()), key=lambda each: each.created_at):
            for probe in found.probes:
                same = probe.case_id, probe.kind, probe.answer
                if same not in distinct or distinct[same].accepted is None:
                    distinct[same] = probe
        return list(distinct.values())

    def _figures(self, key: tuple[str, str], categories: tuple[str, ...]) -> dict[str, Any] | None:
        if key not in self._sets:
            return None
        probes = [one for one in self.probes(key) if not categories or one.category in categories]
        return probe_figures(probes) | {
            "sources": sorted({each.source for each in self._sets[key]}),
            "probed_runs": sorted({each.run_id for each in self._sets[key]}),
        }


def probe_figures(probes: Sequence[Probe]) -> dict[str, Any]:
    """False-positive and false-negative rates: overall, by kind, and by category."""

    def both_rates(part: Sequence[Probe]) -> dict[str, Any]:
        return {
            "fpr": _error_rate([probe for probe in part if not probe.known_right]),
            "fnr": _error_rate([probe for probe in part if probe.known_right]),
            "by_kind": {
                kind: {"known_right": each[0].known_right, **_error_rate(each)}
                for kind, each in _split(part, lambda probe: probe.kind).items()
            },
        }

    known = [probe for probe in probes if not probe.kind.startswith((WORDING, PAIR))]
    categories = _split(known, lambda probe: probe.category)
    return {
        **both_rates(known),
        "wording": _wording(_judged(probes, WORDING)),
        "pairs": _pairs(_judged(probes, PAIR)),
        "by_category": {name: both_rates(part) for name, part in categories.items()},
    }


def _judged(probes: Sequence[Probe], group: str) -> dict[str, list[Probe]]:
    own = [each for each in probes if each.kind.startswith(group) and each.accepted is not None]
    return _split(own, lambda probe: probe.kind.removeprefix(group))


def _wording(kinds: dict[str, list[Probe]]) -> dict[str, Any] | None:
    """How far each wording moves the share of answers that pass, and the largest such move."""
    changes = {
        kind: [bool(probe.accepted) - probe.known_right for probe in each]
        for kind, each in kinds.items()
    }
    if not changes:
        return None
    moves = {kind: fmean(each) for kind, each in changes.items()}
    return {
        "shift": max(map(abs, moves.values())),
        "by_wording": moves,
        "flipped": sum(abs(change) for each in changes.values() for change in each),
        "n": sum(map(len, changes.values())),
    }


def _pairs(kinds: dict[str, list[Probe]]) -> dict[str, Any] | None:
    """The share of minimal pairs with both halves graded rightly."""

    def share(part: Sequence[Probe]) -> dict[str, Any]:
        halves = _split(part, lambda half: half.case_id).values()
        whole = [each for each in halves if len(each) == 2]
        right = sum(all(half.accepted == half.known_right for half in each) for each in whole)
        n = len(whole)
        return {"rate": right / n, "ci": wilson(right, n), "n": n} if whole else {}

    overall = share([probe for each in kinds.values() for probe in each])
    by_kind = {kind: found for kind, each in kinds.items() if (found := share(each))}
    return overall | {"by_kind": by_kind} if overall else None


def _split(probes: Sequence[Probe], key: Callable[[Probe], str]) -> dict[str, list[Probe]]:
    parts = defaultdict(list)
    for probe in probes:
        parts[key(probe)].append(probe)
    return dict(sorted(parts.items()))


def _error_rate(probes: Sequence[Probe]) -> dict[str, Any]:
    judged = [probe for probe in probes if probe.accepted is not None]
    wrongly = [probe.accepted != probe.known_right for probe in judged]
    histories = [probe.history_id or probe.case_id for probe in judged]
    return {
        "rate": sum(wrongly) / len(judged) if judged else None,
        "ci": share_interval(wrongly, histories) if judged else None,
        "misjudged": sum(wrongly),
        "n": len(judged),
        "errors": len(probes) - len(judged),
    }
