"""Prints the figures of docs/reference/judges.md: `local` on what it was not fitted on.

cd scripts && python -m judge_training.measure FOLDER
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

from judge_training.verdicts import HELD_OUT_SYSTEMS, Example, graded_answers
from judge_training.written import Pair, Writer, lines
from sklearn.metrics import cohen_kappa_score

from recallboard_runner.judges.local import log_odds
from recallboard_runner.judges.probes import WORDINGS, minimal_pairs

TERSE_WORDS = 10
SAMPLES = {"nq301": 1490, "locomo": 4000, "longmemeval": 1500, "preference": 180}
REWORDED = {"mirix/langmem_results": 778, "zep/zep_locomo_grades": 300, "engrava/hypotheses": 100}
_log_odds = cache(log_odds)


def passes(each: Example) -> bool:
    is_locomo = each.category.isdecimal()
    return _log_odds(each.question, each.key, each.answer)[is_locomo] > 0


def rate(given: Iterable[Example]) -> float:
    return fmean(map(passes, given))


def sample(given: Iterable[Example], most: int) -> list[Example]:
    every = list(given)
    return random.Random(0).sample(every, min(most, len(every)))


def agreement(name: str, given: Sequence[Example]) -> None:
    parts: dict[str, Callable[[Example], bool]] = {
        "all": lambda _: True,
        "terse": lambda each: len(each.answer.split()) <= TERSE_WORDS,
        "wordy": lambda each: len(each.answer.split()) > TERSE_WORDS,
        "held-out systems": lambda each: any(s in each.system for s in HELD_OUT_SYSTEMS),
    }
    for part, belongs in parts.items():
        if own := list(filter(belongs, given)):
            ours, theirs = list(map(passes, own)), [each.label > 0.5 for each in own]
            differs = fmean(a != b for a, b in zip(ours, theirs, strict=True))
            print(
                f"{name}, {part}: n {len(own)}, kappa {cohen_kappa_score(ours, theirs):.3f}, "
                f"differs {differs:.1%}, passes {fmean(ours):.1%} against {fmean(theirs):.1%}"
            )


def both_right(name: str, pairs: Iterable[Pair]) -> None:
    kinds = defaultdict(list)
    for right, wrong in pairs:
        for kind in ("all", right.system or right.category):
            kinds[kind].append(passes(right) and not passes(wrong))
    print(name, {kind: f"{sum(each)}/{len(each)}" for kind, each in kinds.items()})


def probe_pairs(category: str) -> Iterable[Pair]:
    for right, wrong in minimal_pairs(category):
        asked = right.case.query.text, right.case.gold.answer
        passed = Example(*asked, right.answer, 1, "pair", "test", right.kind, category)
        yield passed, replace(passed, answer=wrong.answer)


def wording(system: str, given: Sequence[Example]) -> None:
    moves = [
        rate(replace(e, answer=form.format(question=e.question, answer=e.answer)) for e in given)
        - rate(given)
        for forms in WORDINGS.values()
        for form in forms
    ]
    print(
        f"{system}: n {len(given)}, {rate(given):.1%}, moved by",
        *(f"{100 * m:+.1f}" for m in moves),
    )


def main(folder: Path) -> None:
    held_out = [each for each in graded_answers(folder) if each.split == "test"]
    both_right("Minimal pairs, strict", probe_pairs("any"))
    both_right("Minimal pairs, generous", probe_pairs("4"))
    writer = Writer(held_out, random.Random(0))
    families = [line for line in lines("templates.txt") if line.split == "test"]
    both_right("Held-out templates", (writer.pair(line) for line in families for _ in range(10)))
    for source, most in SAMPLES.items():
        agreement(source, sample((each for each in held_out if each.source == source), most))
    for source in ("specific", "vague"):
        wrong = [each for each in held_out if each.source == source]
        print(f"Known wrong, {source}: n {len(wrong)}, accepted {rate(wrong):.1%}")
    failed = sample((e for e in held_out if e.source == "locomo" and e.label == 0), 600)
    print(f"Failed answers: {rate(failed):.1%}, padded {rate(map(writer.padded, failed)):.1%}")
    for system, most in REWORDED.items():
        own = (e for e in held_out if e.system == system and e.source != "preference")
        wording(system, sample(own, most))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
