"""The leaderboard: ranks, bands and fronts, means by a setting, and what it all shows."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import fmean, median
from typing import Any, cast

import numpy as np

from recallboard_store import display, results
from recallboard_store.index import RunEntry
from recallboard_store.published import AS_PUBLISHED, ONE_JUDGE, view_of
from recallboard_store.results import Conclusion, RankedSummary, SettingGroup, Summary, copied
from recallboard_store.slices import unpack
from recallboard_store.stats import intervals
from recallboard_store.stats.paired import MIN_HISTORIES, bands, pareto_front
from recallboard_store.view import is_retrieval

# What each front weighs against the primary metric.
_FRONTS = {
    "pareto": ("share_usd", "p50_ms"),
    "pareto_cost": ("share_usd",),
    "pareto_latency": ("p50_ms",),
}
# Each run's sums by history, and the histories' sizes.
_Packed = tuple[tuple[str, ...], str]
_COVERS = {"share_usd": "cost_covers", "p50_ms": "latency_covers"}
_UNRANKED = cast(RankedSummary, dict.fromkeys(results.Place.__annotations__))


def to_rank_by_session(summaries: Iterable[Summary]) -> set[str]:
    """The ids of the retrieval-only runs that share a group with one that has no turn recall."""
    runs = [run for run in summaries if is_retrieval(run["primary"]["metric"])]
    groups = {run["group"] for run in runs if run["retrieval_level"] == "session"}
    return {run["run_id"] for run in runs if run["group"] in groups}


def is_as_published(summary: Mapping[str, Any]) -> bool:
    return view_of(summary) == AS_PUBLISHED


def second_opinions(summaries: Iterable[Summary]) -> dict[str | None, str]:
    """By a published run's id, the id of the newest run that grades its answers again."""
    children = (run for run in summaries if view_of(run) == ONE_JUDGE)
    newest_last = sorted(children, key=lambda run: run["created_at"])
    return {run["parent_run"]: run["run_id"] for run in newest_last}


def with_second_opinions(entries: list[RunEntry], pool: Sequence[RunEntry]) -> list[RunEntry]:
    if not (children := second_opinions(each.summary for each in pool)):
        return entries
    by_id = {each.summary["run_id"]: each for each in pool}
    seconds = {parent: by_id[child] for parent, child in children.items()}
    return [replace(each, second=seconds.get(each.summary["run_id"])) for each in entries]


def ranking_groups(entries: Iterable[RunEntry]) -> list[list[RunEntry]]:
    """Group by group, best first, and then the controls and unfinished runs."""
    groups: dict[str, list[RunEntry]] = defaultdict(list)
    for entry in entries:
        groups[entry.summary["group"]].append(entry)
    return [sorted(group, key=_run_order) for group in sorted(groups.values(), key=_group_order)]


def rank(entries: Iterable[RunEntry]) -> list[RankedSummary]:
    """Summaries with their `rank`, `band` and Pareto marks, which are null when unranked."""
    return [row for group in ranking_groups(entries) for row in _rank_group(group)]


def ranked_value(entry: RunEntry) -> float | None:
    value = entry.summary["primary"]["value"]
    return round(value, 12) if value is not None and entry.summary["status"] == "complete" else None


def pairable(entries: Sequence[RunEntry]) -> list[RunEntry]:
    """The largest set of runs that agree on which cases share a history; nearly always all."""
    [(usual, _)] = Counter(entry.totals["pairing"] for entry in entries).most_common(1)
    return [entry for entry in entries if entry.totals["pairing"] == usual]


def _group_order(group: list[RunEntry]) -> tuple[str, int, int, str]:
    first = group[0].summary
    return first["benchmark"], -len(group), -first["n"], first["group"]


def _run_order(entry: RunEntry) -> tuple[bool, bool, float, str]:
    value = ranked_value(entry)
    return value is None, bool(entry.summary["control"]), -(value or 0), entry.summary["run_id"]


def _rank_group(group: list[RunEntry]) -> list[RankedSummary]:
    rows = {entry: copied(RankedSummary, entry.summary) for entry in group}
    for entry, row in rows.items():
        row.update(_UNRANKED)
        if primary := entry.second and entry.second.summary["primary"]:
            row["second_opinion"] = {"value": primary["value"], "interval": primary["interval"]}
    scored = {entry: value for entry in group if (value := ranked_value(entry)) is not None}
    ranked = [entry for entry in scored if not rows[entry]["control"]]
    if not ranked:
        return list(rows.values())
    banded, why_none = _banded(ranked)
    first_place: dict[float, int] = {}
    leaders: dict[int, str] = {}
    for place, entry in enumerate(ranked, 1):
        row = rows[entry]
        row["rank"] = first_place.setdefault(scored[entry], place)
        if band := banded.get(entry):
            row["band"], row["band_leader"] = band, leaders.setdefault(band, row["run_id"])
        else:
            row["band_note"] = why_none
    _mark_fronts([rows[entry] for entry in scored], list(scored.values()))
    return list(rows.values())


def _banded(ranked: Sequence[RunEntry]) -> tuple[dict[RunEntry, int], str]:
    """The band of each run that has one, and why the others have none."""
    paired = pairable(ranked)
    sizes = paired[0].totals["sizes"]
    if (histories := len(unpack(sizes))) < MIN_HISTORIES:
        return {}, (
            f"No bands: the test needs {MIN_HISTORIES} histories, and these cases have "
            f"{display.count(histories, 'history')}. The order is untested."
        )
    second = None
    if seconds := [entry.second for entry in paired if entry.second]:
        alike = pairable(seconds)
        sums = (e.second.totals["sums"] if e.second and e.second in alike else "" for e in paired)
        second = tuple(sums), alike[0].totals["sizes"]
    found = _bands((tuple(entry.totals["sums"] for entry in paired), sizes), second)
    why_none = "No band: its cases fall into other histories than those of the other runs."
    return dict(zip(paired, found, strict=True)), why_none


@lru_cache(maxsize=64)
def _bands(first: _Packed, second: _Packed | None) -> list[int]:
    def unpacked(sums: tuple[str, ...], sizes: str) -> tuple[intervals.Floats, intervals.Floats]:
        lacking = np.full_like(unpack(sizes), np.nan)
        return np.stack([unpack(each) if each else lacking for each in sums]), unpack(sizes)

    return bands(*unpacked(*first), second and unpacked(*second))


def _like_ours(run: Mapping[str, Any], key: str) -> float | None:
    """None for an import's figure that covers only part of the work."""
    return None if run.get(_COVERS[key]) else run[key]


def _mark_fronts(rows: list[Any], values: list[float]) -> None:
    """A run with an unknown figure is neither on nor off a front that weighs that figure."""
    columns = {key: np.array([_like_ours(row, key) for row in rows], float) for key in _COVERS}
    # A control costs next to nothing, and would push real memories off the front.
    usable = np.array([not row["control"] for row in rows])
    for name, keys in _FRONTS.items():
        weighed = [columns[key].round(12) for key in keys if not np.isnan(columns[key]).all()]
        if weighed:
            costs = np.column_stack([np.negative(values), *weighed])
            known = ~np.isnan(costs).any(axis=1)
            front = np.zeros(len(rows), dtype=np.bool_)
            front[known & usable] = pareto_front(costs[known & usable])
            for place in np.flatnonzero(known).tolist():
                rows[place][name] = bool(front[place])


# Fields that every run has, imported ones too, beside those of its `config`.
RUN_FIELDS = ("memory", "reader", "judge_id", "origin", "top_k", "seed")


def setting(summary: Summary, field: str) -> Any:
    return summary.get(field) if field in RUN_FIELDS else summary["config"].get(field)


def group_by(entries: Iterable[RunEntry], field: str) -> list[SettingGroup]:
    """One row per ranking group and value, best first, and then the controls."""
    rows = []
    for group in ranking_groups(entries):
        by_value = defaultdict(list)
        for entry in group:
            if ranked_value(entry) is not None:
                value = json.dumps(setting(entry.summary, field))
                by_value[value, entry.summary["control"]].append(entry)
        found = [_figures(members, field) for members in by_value.values()]
        rows += sorted(found, key=lambda row: (bool(row["control"]), -row["value"]))
    return rows


def _figures(members: Sequence[RunEntry], field: str) -> SettingGroup:
    runs = [entry.summary for entry in members]
    best = runs[0]
    values = _all(run["primary"]["value"] for run in runs)
    usd, correct = _all(run["usd"] for run in runs), _all(run["correct"] for run in runs)
    shares = _all(run["share_usd"] for run in runs)
    p50, p95 = _all(run["p50_ms"] for run in runs), _all(run["p95_ms"] for run in runs)
    return {
        "group": best["group"],
        "benchmark": best["benchmark"],
        "field": field,
        "setting": setting(best, field),
        "control": best["control"],
        "runs": [run["run_id"] for run in runs],
        "n": best["n"],
        "errors": sum(run["errors"] for run in runs),
        "metric": best["primary"]["metric"],
        "value": fmean(values),
        "interval": _interval(members),
        "best": max(values),
        "worst": min(values),
        "usd": fmean(usd) if usd else None,
        "usd_per_correct": sum(shares) / sum(correct) if shares and sum(correct) else None,
        "p50_ms": median(p50) if p50 else None,
        "p95_ms": median(p95) if p95 else None,
        "by_category": {name: _category_mean(runs, name) for name in best["by_category"]},
    }


def _all(figures: Iterable[float | None]) -> list[float]:
    """Every run's figure, or none if one is unknown."""
    values = list(figures)
    return [] if None in values else cast(list[float], values)


def _category_mean(runs: Sequence[Summary], name: str) -> float | None:
    parts = (run["by_category"].get(name) for run in runs)
    values = _all(part["primary"]["value"] if part else None for part in parts)
    return fmean(values) if values else None


def _interval(members: Sequence[RunEntry]) -> list[float] | None:
    """The runs answer the same cases, so they are averaged like repeats and do not raise n."""
    first = members[0]
    if len(members) == 1:
        return first.summary["primary"]["interval"]
    if len(pairable(members)) < len(members):
        return None
    sums = np.mean([unpack(entry.totals["sums"]) for entry in members], axis=0)
    method = intervals.effective_wilson if first.summary["slice"] else intervals.cluster_interval
    return method(sums, unpack(first.totals["sizes"]))


_MOST_NAMED = 3


def conclusion(board: Sequence[RankedSummary]) -> Conclusion:
    """Of the rows of one ranking group: the best run, those tied with it, and their cheapest."""
    ranked = sorted((run for run in board if run["rank"]), key=lambda run: run["rank"] or 0)
    if not ranked:
        controls = all(run["control"] for run in board)
        why = "controls are not ranked" if controls else "none has a final result"
        sentence = f"No run here has a rank: {why}."
        return {"best": None, "tied": [], "cheapest": None, "sentences": [sentence]}
    best, *others = ranked
    tied = [run for run in others if best["band"] and run["band"] == best["band"]]
    cheapest = _cheapest([best, *tied])
    sentences = [_lead(best, others, tied)]
    if cheapest:
        name = _named([cheapest])
        known = all(_like_ours(run, "share_usd") is not None for run in (best, *tied))
        least, usual = (_like_ours(run, "share_usd") for run in (cheapest, best))
        against = "" if cheapest is best or usual is None else f" against {display.dollars(usual)}"
        sentences.append(
            f"The cheapest of these{'' if known else ' with a known cost'} is {name}, "
            f"at {display.dollars(least)} a run{against}."
        )
    return {
        "best": best["run_id"],
        "tied": [run["run_id"] for run in tied],
        "cheapest": cheapest["run_id"] if cheapest else None,
        "sentences": sentences,
    }


def _lead(
    best: RankedSummary, others: Sequence[RankedSummary], tied: Sequence[RankedSummary]
) -> str:
    name, metric = _named([best]), display.words(best["primary"]["metric"]).lower()
    metric = metric.replace("f1", "F1")
    value = display.percent(best["primary"]["value"])
    if not others:
        return f"{name} is the only ranked run, with {metric} of {value}."
    level = [run for run in others if run["rank"] == best["rank"]]
    leaders = f"{_named([best, *level])} share" if level else f"{name} has"
    lead = f"{leaders} the highest {metric}, {value}"
    if best["band"] is None:
        return f"{lead}, but the order could not be tested, so it may be chance."
    if below := [run for run in tied if run["rank"] != best["rank"]]:
        return f"{lead}, but {_named(below)} cannot be told apart from {'them' if level else 'it'}."
    tested = [run for run in others if run["band"] and run["band"] != best["band"]]
    if not tested:
        return f"{lead}."
    kind = "tested" if len(tested) + len(tied) < len(others) else "ranked"
    rest = _named(tested) if len(tested) == 1 else f"every other {kind} run"
    return f"{lead}, and {'are' if level else 'is'} measurably ahead of {rest}."


def _cheapest(runs: Sequence[RankedSummary]) -> RankedSummary | None:
    """None unless their known costs differ."""
    shares = (_like_ours(run, "share_usd") for run in runs)
    costs = {at: round(usd, 12) for at, usd in enumerate(shares) if usd is not None}
    return runs[min(costs, key=costs.__getitem__)] if len(set(costs.values())) > 1 else None


def _named(runs: Sequence[RankedSummary]) -> str:
    names = [f"“{run['label']}”" if "," in run["label"] else run["label"] for run in runs]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1:,} other runs"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
