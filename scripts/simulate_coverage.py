"""Prints how often the intervals hold, for docs/reference/numbers.md. Takes about a minute."""

from functools import cache

import numpy as np

from recallboard_store.stats import intervals, paired

TRIALS = 4000
LOCOMO = np.array([152, 81, 152, 199, 178, 123, 150, 191, 156, 158])
OPEN_DOMAIN = np.array([13, 8, 11, 14, 7, 13, 10, 13, 7])
UNEVEN = np.array([4, 4, 24, 4])

generator = np.random.default_rng(42)


def draw(sizes, rate, correlation):
    """Correct cases in each history."""
    if correlation:
        weight = 1 / correlation - 1
        rate = generator.beta(rate * weight, (1 - rate) * weight, len(sizes))
    return generator.binomial(sizes, rate).astype(float)


@cache
def bootstrap_of_count(correct, n):
    return intervals.rate_interval(np.arange(n) < correct)


def bootstrap(sums, sizes):
    return bootstrap_of_count(sums.sum(), sizes.sum())


def coverage(method, sizes, rate, correlation):
    bounds = np.array([method(draw(sizes, rate, correlation), sizes) for _ in range(TRIALS)])
    return np.mean((bounds[:, 0] <= rate) & (rate <= bounds[:, 1]))


def corrected_coverage(labels, rate):
    """A judge that accepts 97% of right answers and 30% of wrong ones, on 500 cases."""
    covered = []
    for _ in range(TRIALS // 4):
        right = generator.random(500) < rate
        accepted = generator.random(500) < np.where(right, 0.97, 0.3)
        strata = [right[:labels][accepted[:labels] == verdict] for verdict in (True, False)]
        counts = [(each.sum(), len(each)) for each in strata]
        low, high = intervals.corrected_rate(accepted.mean(), 500, *counts)[1]
        covered.append(low <= rate <= high)
    return np.mean(covered)


def row(*cells):
    print("|", " | ".join(f"{c:.1%}" if isinstance(c, float) else c for c in cells), "|")


def main():
    rates = (0.5, 0.65, 0.8, 0.95)
    cluster, slices = intervals.cluster_interval, intervals.effective_wilson
    row("Interval", "Cases", "Correlation", *(f"Accuracy {rate}" for rate in rates))
    for name, method, about, sizes, correlations in (
        ("`ci`", bootstrap, "500 independent", np.ones(500, int), [0]),
        ("`ci`", bootstrap, "30 independent", np.ones(30, int), [0]),
        ("`ci`", bootstrap, "LoCoMo", LOCOMO, [0.02]),
        ("`cluster_ci`", cluster, "LoCoMo", LOCOMO, [0, 0.02, 0.05, 0.2]),
        ("`cluster_ci`", cluster, "histories of 4, 4, 24 and 4", UNEVEN, [0.05]),
        ("slice", slices, "96 in 9 histories", OPEN_DOMAIN, [0.05]),
    ):
        for correlation in correlations:
            found = (coverage(method, sizes, rate, correlation) for rate in rates)
            row(name, about, str(correlation), *found)
    for labels in (20, 100):
        found = (corrected_coverage(labels, rate) for rate in rates)
        row("corrected", f"500, {labels} labelled", "0", *found)

    print()
    row("Cases", "Correlation", "Told apart", "Of 8 equal runs, banded below the first")
    for about, sizes, correlation in (
        ("500 independent", np.ones(500, int), 0),
        *(("LoCoMo", LOCOMO, each) for each in (0, 0.02, 0.05)),
    ):
        runs = np.array([draw(sizes, 0.7, correlation) for _ in range(2 * TRIALS)])
        differences = runs[::2] - runs[1::2]
        flips = np.array([paired.sign_flip_p(each) for each in differences])
        groups = (each[np.argsort(-each.sum(axis=1))] for each in runs.reshape(-1, 8, len(sizes)))
        split = np.mean([np.greater(paired.bands(each, sizes), 1) for each in groups])
        row(about, str(correlation), np.mean(flips <= paired.ALPHA), split)

    spread = sorted((draw(LOCOMO, rate, 0.02) for rate in np.linspace(0.1, 0.9, 60)), key=sum)
    print(f"\n60 runs from 10% to 90%: {max(paired.bands(np.array(spread[::-1]), LOCOMO))} bands")


if __name__ == "__main__":
    main()
