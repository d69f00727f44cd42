"""Which facts about the evidence go with a run's misses, or with its difference from another."""

import re
from collections import Counter
from collections.abc import Iterator
from math import sqrt
from statistics import NormalDist
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from recallboard_store import display, facts
from recallboard_store.cases import Cases
from recallboard_store.compare import case_table, compare, paired_cases
from recallboard_store.format.names import identities
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.results import Level
from recallboard_store.stats import intervals, paired
from recallboard_store.stats.intervals import Floats
from recallboard_store.view import cutoffs, headline_cutoff, recall_name

Diagnosis = dict[str, Any]

SLOTS = {
    "gold": "A gold turn",
    "duplicate": "A duplicate of an earlier result",
    "short": "A very short turn",
    "neighbour": "Within two turns of a gold turn",
    "right_session": "The right session, but further off",
    "other_speaker": "Said by someone other than the gold's speaker",
}

# With ten histories the test below is approximate, so half of the usual 5% is kept in hand.
_ALPHA = paired.ALPHA / 2
_FLIPS = 2000
_LEAST_CASES, _LEAST_STAKE = 10, 0.01
_SHORT_CHARACTERS, _NEIGHBOURHOOD = 60, 2
# Names differ from one history to the next, so no test over histories can single one out. A speaker
# counts as ignored only this many standard errors below the others of the same history.
_IGNORED_ERRORS = 4.5


class _Split(NamedTuple):
    """The cases in some levels of a factor, against its other cases."""

    factor: str
    levels: list[str]
    # Of every case: 1 inside, 0 outside, and NaN where the fact is unknown.
    inside: Floats


def diagnose(run: StoredRun, against: StoredRun | None, metric: str | None) -> Diagnosis:
    cases = Cases.of(run, with_facts=True)
    view, comparison = cases.view, against and compare(against, run, metric)
    level: Level = "session" if view.cites_sessions else "turn"
    recall = view.top_k and recall_name(level, headline_cutoff(view.top_k))
    if recall and not (cases.floats(f"gold_{level}s") > 0).any():
        recall = None
    # The facts are about the evidence, so they bear on recall more directly than on answers.
    metric = comparison["metric"] if comparison else metric or recall or view.metric
    table = paired_cases(run, against, metric) if against else case_table(run, metric)
    levels = _levels(cases)
    if against:
        table["value"] = table["a"] - table["b"]
        levels = levels.combine_first(_levels(Cases.of(against, with_facts=True)))
    table = table.join(levels, on="case_id").reset_index(drop=True)
    known = [name for name in facts.FACTORS if table[name].notna().any()]
    result = {
        "run": identities(run)[0],
        "against": comparison and comparison["a"],
        "metric": metric,
        "n": len(table),
        "histories": table["history_id"].nunique(),
        "value": float(table["value"].mean()) if len(table) else None,
        "comparison": comparison and comparison["sentence"],
        "findings": [],
        "factors": {name: _by_level(table, name, bool(against)) for name in known},
        "slots": _slots(run, cases, recall) if recall else None,
        "depth": _depth(cases, recall) if recall else None,
        "notes": ["Findings are associations, not causes: change one thing, and compare the runs."],
    }
    if result["histories"] < paired.MIN_HISTORIES:
        result["notes"].append(f"Findings need {paired.MIN_HISTORIES} histories to be tested.")
    elif not (comparison and comparison["judges_differ"]):
        result["findings"] = _findings(table, known, result)
    if unknown := [name for name in facts.FACTORS if name not in known]:
        result["notes"].append(f"The run does not record its evidence's {', '.join(unknown)}.")
    return result


def _levels(cases: Cases) -> pd.DataFrame:
    columns = cases.viewed(cases.view, *(factor.sql for factor in facts.FACTORS.values()))
    named = {name: each.tolist() for name, each in zip(facts.FACTORS, columns, strict=True)}
    return pd.DataFrame(named, index=cases.texts("case_id"), dtype=object).groupby(level=0).first()


def _present(table: pd.DataFrame, factor: str) -> list[str]:
    found = set(table[factor].dropna())
    return [level for level in facts.FACTORS[factor].levels or sorted(found) if level in found]


def _by_level(table: pd.DataFrame, factor: str, is_difference: bool) -> list[dict[str, Any]]:
    rows = []
    for level in _present(table, factor):
        part = table[table[factor] == level]
        sums, sizes = intervals.cluster_totals(part["value"].to_numpy(), part["history_id"])
        method = paired.difference_interval if is_difference else intervals.effective_wilson
        figures = {"value": float(part["value"].mean()), "interval": method(sums, sizes)}
        rows.append({"level": level, "n": len(part), "histories": len(sizes), **figures})
    return rows


def _splits(table: pd.DataFrame, factor: str) -> Iterator[_Split]:
    """Each cut of an ordered factor from either end, or each level of another against the rest."""
    levels = _present(table, factor)
    sides = [[level] for level in levels if level != "mixed"]
    if facts.FACTORS[factor].levels:
        sides = [side for at in range(1, len(levels)) for side in (levels[:at], levels[at:])]
    for side in sides:
        inside = np.where(table[factor].notna(), table[factor].isin(side), np.nan)
        if min((inside == 1).sum(), (inside == 0).sum()) >= _LEAST_CASES:
            yield _Split(factor, side, inside)


def _findings(table: pd.DataFrame, factors: list[str], about: Diagnosis) -> list[dict[str, Any]]:
    """For each factor, its sharpest significant split. The most points at stake come first."""
    values = table["value"].to_numpy()
    # Of a run that is ahead, what wants explaining is where it gains.
    sign = 1 if about["against"] and values.mean() > 0 else -1
    clusters = np.unique(table["history_id"], return_inverse=True)[1]
    splits = [split for name in factors if name != "speaker" for split in _splits(table, name)]
    tested = list(zip(splits, _adjusted_p(splits, sign * values, clusters), strict=True))
    if not any(split.factor == "role" and p <= _ALPHA for split, p in tested):
        tested += _ignored_speakers(table, sign * values)
    best: dict[str, dict[str, Any]] = {}
    for split, p in sorted(tested, key=lambda each: -_covariance(each[0], sign * values)):
        if p <= _ALPHA:
            each = _finding(split, p, table, clusters, about)
            best.setdefault(each["factor"], each)
    worth_it = (each for each in best.values() if each["at_stake"] >= _LEAST_STAKE)
    return sorted(worth_it, key=lambda each: -each["at_stake"])


def _covariance(split: _Split, values: Floats) -> float:
    """In units of the split's own spread."""
    known = ~np.isnan(split.inside)
    x = split.inside[known] - split.inside[known].mean()
    return float(x @ values[known]) / sqrt(x @ x)


def _adjusted_p(splits: list[_Split], values: Floats, clusters: np.ndarray) -> list[float]:
    """Whether each split's cases have higher values, allowing for all of the splits at once.

    A history's covariance of split and value is as likely to be negative if they are unrelated. So
    histories' signs are flipped, and each split is held to the best of any (Westfall and Young).
    """
    scores = np.zeros((len(splits), clusters.max() + 1))
    for score, (_, _, inside) in zip(scores, splits, strict=True):
        known = ~np.isnan(inside)
        x, y = inside[known] - inside[known].mean(), values[known] - values[known].mean()
        score += np.bincount(clusters[known], x * y, len(score))
        # A few cases that all went one way show no spread, but are no surer than independent ones.
        score /= sqrt(max(score @ score, (x @ x) * y.var(), paired.TIE))
    signs = np.random.default_rng(intervals.SEED).choice([-1.0, 1.0], (_FLIPS, scores.shape[1]))
    best = np.einsum("fh,sh->fs", signs, scores).max(axis=1, initial=0)
    return [(1 + (best >= each - paired.TIE).sum()) / (1 + _FLIPS) for each in scores.sum(axis=1)]


def _ignored_speakers(table: pd.DataFrame, values: Floats) -> list[tuple[_Split, float]]:
    named = table.assign(value=values)[table["speaker"].notna() & (table["speaker"] != "mixed")]
    ignored, tests = [], []
    for _, history in named.groupby("history_id"):
        for _, own in history.groupby("speaker")["value"]:
            others = history["value"].drop(own.index)
            if min(len(own), len(others)) >= _LEAST_CASES:
                error = history["value"].std() * sqrt(1 / len(own) + 1 / len(others))
                tests.append((own.mean() - others.mean()) / max(error, paired.TIE))
                if tests[-1] >= _IGNORED_ERRORS:
                    ignored += list(own.index)
    if not ignored:
        return []
    inside = np.where(table.index.isin(named.index), table.index.isin(ignored), np.nan)
    p_value = len(tests) * (1 - NormalDist().cdf(max(tests)))
    return [(_Split("speaker", sorted(set(table["speaker"][ignored])), inside), p_value)]


def _finding(
    split: _Split, p_value: float, table: pd.DataFrame, clusters: np.ndarray, about: Diagnosis
) -> dict[str, Any]:
    values, inside, outside = table["value"].to_numpy(), split.inside == 1, split.inside == 0
    value, elsewhere = float(values[inside].mean()), float(values[outside].mean())
    within = inside * (values - value) / inside.sum()
    by_history = np.bincount(clusters, within - outside * (values - elsewhere) / outside.sum())
    groups, share = len(by_history), float(inside.mean())
    error = sqrt(groups / (groups - 1) * (by_history @ by_history))
    half = intervals.t_critical(groups - 1) * error
    stake = share * abs(value - elsewhere)
    bounds = [max(0.0, stake - share * half), stake + share * half]
    factor = "role" if split.factor == "speaker" else split.factor
    write = (lambda x: f"{display.points(x)} points") if about["against"] else display.percent
    figure = "the difference" if about["against"] else about["metric"].replace("_", " ")
    moved = values * (value - elsewhere) > paired.TIE if about["against"] else values < 1
    size = display.count(int(inside.sum()), "case")
    other = about["against"]["run_id"] if about["against"] else []
    link = {"run": about["run"]["run_id"], "versus": other, "by": about["metric"], "factor": factor}
    return {
        "factor": factor,
        "slice": [f"{split.factor}={level}" for level in split.levels],
        "n": int(inside.sum()),
        "value": value,
        "elsewhere": elsewhere,
        "at_stake": stake,
        "interval": bounds,
        "p_adjusted": float(p_value),
        "text": f"Where {_in_words(split)} ({size}), {figure} is {write(value)}, against "
        f"{write(elsewhere)} elsewhere. That gap is worth {stake * 100:.1f} points overall "
        f"(95% interval {bounds[0] * 100:.1f} to {bounds[1] * 100:.1f}).",
        "link": f"cases?{urlencode(link, doseq=True)}",
        "case_ids": table["case_id"][inside & moved].tolist(),
    }


def _in_words(split: _Split) -> str:
    first, last = split.levels[0], split.levels[-1]
    levels = " or ".join(split.levels)
    if first != last and "-" in first:
        low = first.partition("-")[0] + ("k" if first.endswith("k") else "")
        levels = f"{low} or more" if last.endswith("+") else f"{low} to {last.partition('-')[2]}"
    return facts.FACTORS[split.factor].words.format(levels)


def _slots(run: StoredRun, cases: Cases, recall: str) -> dict[str, Any]:
    """The share of results of each kind, in the misses and in the hits. One can be of several."""
    keys = zip(cases.texts("case_id"), cases.floats("repeat").tolist(), strict=True)
    recalled = dict(zip(keys, cases.values(recall).tolist(), strict=True))
    rows = run.table("evidence", columns=["case_id", "repeat", "recalled", "gold_evidence"])
    counts, k = {"misses": Counter[str](), "hits": Counter[str]()}, int(recall.partition("@")[2])
    for row in rows.to_pylist():
        share = recalled.get((row["case_id"], row["repeat"]), -1)
        if row["gold_evidence"] and share >= 0:
            kinds = _kinds_of_slot((row["recalled"] or [])[:k], row["gold_evidence"])
            counts["hits" if share == 1 else "misses"].update(kinds)
    # The first release's runs name no sessions.
    items = (turn for row in rows["gold_evidence"].to_pylist() for turn in row or ())
    unknown = () if any(map(_sessions, items)) else ("neighbour", "right_session")
    return {
        side: {"n": n} | {kind: None if kind in unknown else each[kind] / n for kind in SLOTS}
        if (n := each["slot"])
        else None
        for side, each in counts.items()
    }


def _kinds_of_slot(items: list[dict[str, Any]], gold: list[dict[str, Any]]) -> Iterator[str]:
    speakers = {facts.speaker_and_text(turn["text"])[0] for turn in gold}
    places = [(session, _place(turn)) for turn in gold for session in _sessions(turn)]
    seen = set()
    for item in items:
        speaker, text = facts.speaker_and_text(item["text"])
        gaps = [abs(_place(item) - at) for session, at in places if session in _sessions(item)]
        near = any(gap <= _NEIGHBOURHOOD for gap in gaps)
        kinds = {
            "short": len(text) < _SHORT_CHARACTERS,
            "neighbour": near,
            "right_session": bool(gaps) and not near,
            "other_speaker": (item.get("speaker") or speaker) not in {*speakers, None},
        }
        yield "slot"
        if (said := " ".join(text.casefold().split())) in seen:
            yield "duplicate"
        else:
            yield from ["gold"] if item["gold"] else (kind for kind in kinds if kinds[kind])
        seen.add(said)


def _sessions(item: dict[str, Any]) -> list[str]:
    return item["session_ids"] or []


def _place(item: dict[str, Any]) -> float:
    """Older runs have no positions, but datasets number the turns of a session."""
    if item.get("position") is not None:
        return float(item["position"])
    number = item["turn_ids"] and re.search(r"\d{1,6}$", item["turn_ids"][0])
    return float(number[0]) if number else np.nan


def _depth(cases: Cases, recall: str) -> dict[str, Any]:
    """Recall at each cutoff that was stored, and what that says about a larger k."""
    name, _, k = recall.partition("@")
    tried, top_k = cases.where(~cases.having("pending")), cases.view.top_k or 0
    curve = {
        str(at): float(np.nanmean(tried.values(f"{name}@{at}"))) if len(tried) else 0.0
        for at in cutoffs(top_k)
    }
    deeper = top_k > int(k)
    start = k if deeper else [k, *curve][-2]
    gain = curve[str(top_k)] - curve[start]
    recovered = f"Raising k from {start} to {top_k} recovers {gain * 100:.1f} points of recall. "
    text = recovered if top_k > 1 else ""
    if not deeper:
        text += f"To see what lies past {top_k}, run it with a top-k of {top_k * 5}."
    return {"recall": curve, "gain": gain if deeper else None, "text": text.strip()}
