"""The `local` judge's rate on two cores, for answers of 20 words and ones that reason for 200."""

import os
import random
import time

from recallboard_runner.contracts.benchmark import Gold
from recallboard_runner.judges.local import LocalJudge
from recallboard_runner.judges.probes import minimal_pairs
from recallboard_runner.plugins.components import load_benchmark
from tests.perf.measuring import report

ANSWERS = 400

if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    judge, generator = LocalJudge(load_benchmark("locomo")), random.Random(0)
    vocabulary = [
        word for right, _ in minimal_pairs("any") for word in right.case.query.text.split()
    ]

    def text(words):
        return " ".join(generator.choices(vocabulary, k=words))

    judge.verdict("Is the model loaded?", Gold("Yes", "any"), "Yes")
    # In the catalogue, about one answer in five is long.
    for name, lengths, target in (
        ("short", [20], 50),
        ("mixed", [20] * 4 + [200], 50),
        ("long", [200], None),
    ):
        cases = [
            (text(10), Gold(text(4), "any"), text(lengths[at % len(lengths)]))
            for at in range(ANSWERS)
        ]
        start = time.perf_counter()
        judge.verdicts(cases)
        rate = ANSWERS / (time.perf_counter() - start)
        report(f"{name} answers a second", rate, "two cores", at_least=target)
