"""How many questions, histories and dollars it takes to tell two runs apart."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.benchmarks.selection import prepare, stratified_sample
from recallboard_runner.estimate import estimate
from recallboard_runner.llm.ledger import total
from recallboard_runner.spec import RunSpec, overlay, parse_spec, run_command
from recallboard_runner.trust import named_by, require_trust
from recallboard_store.compare import case_table, compare
from recallboard_store.display import count, percent
from recallboard_store.errors import InputError
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.stats import paired
from recallboard_store.stats.intervals import Floats
from recallboard_store.stats.paired import MIN_HISTORIES, POWER, TIE, Spread, power

DISAGREEMENT = 0.2
CORRELATION = 0.01

_FEWEST_PILOT_FLIPS = 5
_SOUND_PILOT_FLIPS = 30
_MOST_HISTORIES = 100_000
# What makes a pilot's questions the questions to plan for.
_FROM_PILOT = ("benchmark", "benchmark_options", "data", "categories", "split", "seed")


def plan_sample(
    asked: RunSpec,
    detect: float,
    pilot: Sequence[StoredRun],
    metric: str | None,
    disagreement: float | None,
    correlation: float | None,
    trust: bool,
) -> dict[str, Any]:
    """If no sample is enough, the figures are for every question."""
    if not 0 < detect < 1:
        raise InputError("Give --detect as a share between 0 and 1: 0.03 is 3 points.")
    if not all(0 <= (each or 0) <= 1 for each in (disagreement, correlation)):
        raise InputError("Give --disagreement and --correlation as numbers from 0 to 1.")
    for run in pilot:
        if run.manifest.benchmark != asked.benchmark:
            raise InputError(
                f"Run {run.run_id} is on {run.manifest.benchmark}, so it is no pilot for "
                f"{asked.benchmark}."
            )
    stored = pilot[0].manifest.spec if pilot else {}
    if named_by(inherited := {key: stored[key] for key in _FROM_PILOT if key in stored}):
        require_trust(pilot[0].folder.parent, pilot[0].manifest, trust)
    spec = parse_spec(overlay(inherited, asked.model_dump(exclude_unset=True)) | {"sample": None})
    spread, metric, assumptions = _spread(detect, pilot, metric, disagreement, correlation)
    cases = prepare(spec).selection.counted
    if not len(everything := _sizes(cases, metric)):
        raise InputError(f"These questions name no evidence, so they have no {metric}.")

    def sample(size: int) -> list[ListedCase]:
        return stratified_sample(cases, size, spec.seed) if size < len(cases) else cases

    def is_enough(size: int) -> bool:
        return power(detect, spread, _sizes(sample(size), metric)) >= POWER

    possible = is_enough(len(cases))
    size = bisect_left(range(len(cases)), True, 1, key=is_enough) if possible else len(cases)
    histories = len({each.history_id for each in sample(size)})
    sampled = spec.model_copy(update={"sample": size}) if size < len(cases) else spec
    if pilot:
        usd = total(_pilot_cost(run, size, histories) for run in pilot)
    else:
        usd = total([estimate(sampled)["usd"]] * 2)
    return {
        "benchmark": spec.benchmark,
        "metric": metric,
        "detect": detect,
        "possible": possible,
        "questions": size,
        "histories": histories,
        "power": power(detect, spread, _sizes(sample(size), metric)),
        "usd": usd,
        "available_questions": len(cases),
        "available_histories": len(everything),
        "detectable": paired.smallest_detectable(spread, everything),
        "histories_needed": None if possible else _histories_needed(detect, spread, everything),
        "variance": spread.variance,
        "correlation": spread.correlation,
        "pilot": [run.run_id for run in pilot],
        "assumptions": assumptions,
        "command": None if pilot else run_command(sampled),
    }


def _sizes(cases: Sequence[ListedCase], metric: str) -> Floats:
    """How many cases each history has a value for. Recall needs the evidence to be known."""
    if "recall" in metric:
        cases = [c for c in cases if (c.gold_sessions if "session" in metric else c.gold_turns)]
    return np.array(list(Counter(case.cluster for case in cases).values()), dtype=float)


def _spread(
    detect: float,
    pilot: Sequence[StoredRun],
    metric: str | None,
    disagreement: float | None,
    correlation: float | None,
) -> tuple[Spread, str, list[str]]:
    """What is given comes first, then what the pilot shows, then the defaults."""
    said, variance, seen = [], None, None
    if pilot:
        metric = compare(pilot[0], pilot[1], metric)["metric"]
        pairs = case_table(pilot[0], metric).merge(case_table(pilot[1], metric), on="case_id")
        differences = (pairs["value_y"] - pairs["value_x"]).to_numpy()
        flips = int((np.abs(differences) > TIE).sum())
        found = f"The pilot runs differ on {flips:,} of {count(len(pairs), 'question')}"
        if flips < _FEWEST_PILOT_FLIPS:
            raise InputError(f"{found}, too few to plan from. Use a larger pilot, or none.")
        variance, seen = paired.estimate_spread(differences, pairs["history_id_x"])
        rough = ", so this plan is rough" if flips < _SOUND_PILOT_FLIPS else ""
        said.append(f"{found} ({percent(flips / len(pairs))}){rough}.")
    if disagreement is not None or variance is None:
        share = max(DISAGREEMENT if disagreement is None else disagreement, detect)
        variance = share - detect**2
        said.append(
            f"Assumed: two runs disagree on {percent(share)} of questions (--disagreement)."
        )
    if correlation is None and seen is not None:
        said.append(f"In the pilot, differences within a history have a correlation of {seen:.3f}.")
    else:
        seen = CORRELATION if correlation is None else correlation
        said.append(
            f"Assumed: differences within a history have a correlation of {seen:g} (--correlation)."
        )
    return Spread(variance, seen), metric or "accuracy", said


def _histories_needed(detect: float, spread: Spread, sizes: Floats) -> int | None:
    """In a larger benchmark whose histories are like these."""

    def is_enough(histories: int) -> bool:
        return power(detect, spread, np.resize(sizes, histories)) >= POWER

    needed = bisect_left(range(_MOST_HISTORIES), True, MIN_HISTORIES, key=is_enough)
    return needed if needed < _MOST_HISTORIES else None


def _pilot_cost(run: StoredRun, questions: int, histories: int) -> float | None:
    """At list prices: each history is ingested, and each question answered and judged."""
    cases = run.cases().query("status != 'pending' and repeat == 0")
    per_question = cases[["answer_usd", "judge_usd"]].sum(axis=1, skipna=False).mean(skipna=False)
    per_history = cases["ingest_usd"].sum(skipna=False) / cases["history_id"].nunique()
    usd = per_question * questions + per_history * histories
    return None if pd.isna(usd) else float(usd)
