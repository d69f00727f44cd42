"""The paired test, and the bands and fronts that rank runs.

The input is each history's summed difference and its number of cases.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recallboard_store.results import Difference
from recallboard_store.stats import intervals
from recallboard_store.stats.intervals import Floats, Interval

ALPHA = 0.05
POWER = 0.8
# With five histories the smallest possible sign-flip p is 2/32, which is above ALPHA.
MIN_HISTORIES = 6
TIE = 1e-9

_ENUMERATED_HISTORIES = 20
_CONVOLUTION_CELLS = 200_000_000
_RANDOM_FLIPS = 19_999
# Averages over a few repeats, and shares of a few gold turns, are whole multiples of these.
_DENOMINATORS = (1, 2, 3, 4, 5, 6, 10, 12, 60)


def sign_test(wins: int, losses: int) -> float:
    """Two-sided exact binomial test. On paired binary cases this is McNemar's exact test."""
    from scipy.special import bdtr

    tail = float(bdtr(min(wins, losses), wins + losses, 0.5))
    return 1.0 if wins == losses else min(1.0, 2 * tail)


def sign_flip_p(differences: Floats) -> float:
    """Two-sided p: the share of sign assignments whose sum is as far from 0 as the observed one.

    Exact, unless many histories differ by irregular amounts; then it is sampled with a fixed seed.
    """
    moved = differences[np.abs(differences) > TIE]
    amounts, observed = np.sort(np.abs(moved)), abs(float(moved.sum()))
    if observed <= TIE:
        return 1.0
    if amounts[-1] - amounts[0] <= TIE:
        return sign_test(int((moved > 0).sum()), int((moved < 0).sum()))
    for denominator in _DENOMINATORS:
        steps = np.rint(amounts * denominator)
        whole = np.abs(steps - amounts * denominator).max() <= TIE
        if whole and steps.sum() * len(steps) <= _CONVOLUTION_CELLS:
            return _convolved_p(steps.astype(np.int64).tolist(), round(observed * denominator))
    if len(amounts) <= _ENUMERATED_HISTORIES:
        sums = np.zeros(1)
        for amount in amounts:
            sums = np.concatenate([sums + amount, sums - amount])
        return float((np.abs(sums) >= observed - TIE).mean())
    return _sampled_p(amounts, observed)


def _sign_flips_differ(differences: Floats) -> NDArray[np.bool_]:
    """Whether `sign_flip_p` is at most ALPHA, for each row of `differences` (runs × histories)."""
    # Hoeffding's bound, p ≤ 2 exp(−sum² ÷ 2 Σd²), settles most rows without the exact test.
    squares = np.einsum("ij,ij->i", differences, differences)
    differ: NDArray[np.bool_] = differences.sum(axis=1) ** 2 > 2 * np.log(2 / ALPHA) * squares + TIE
    differ[~differ] = [sign_flip_p(row) <= ALPHA for row in differences[~differ]]
    return differ


def _convolved_p(steps: list[int], observed: int) -> float:
    # The observed sum is reached when the negative steps add up to `tail` or less.
    tail = (sum(steps) - observed) // 2
    chances = np.zeros(tail + 1)
    chances[0] = 1.0
    for step in steps:
        chances[step:] += chances[: max(0, tail + 1 - step)].copy()
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))


def _sampled_p(amounts: Floats, observed: float) -> float:
    generator = np.random.default_rng(intervals.SEED)
    as_far = 0
    for _, rows in intervals.blocks(len(amounts), _RANDOM_FLIPS):
        positive = generator.integers(2, size=(rows, len(amounts)), dtype=np.bool_)
        as_far += int((np.abs(2 * (positive @ amounts) - amounts.sum()) >= observed - TIE).sum())
    return (as_far + 1) / (_RANDOM_FLIPS + 1)


def difference_interval(differences: Floats, sizes: Floats) -> Interval | None:
    """Cluster t interval of a mean difference between rates. None under two histories."""
    if len(sizes) < 2:
        return None
    n = float(sizes.sum())
    mean = float(differences.sum()) / n
    error = intervals.cluster_standard_error(differences, sizes)
    half = intervals.t_critical(len(sizes) - 1) * error
    if error <= TIE:
        # Seeing no variation in n cases bounds how often it occurs; it does not rule it out.
        half = intervals.wilson(0, n)[1]
    return [max(-1.0, mean - half), min(1.0, mean + half)]


def detectable_difference(differences: Floats, sizes: Floats) -> float | None:
    """The smallest true difference that a sample like this detects four times in five."""
    if len(sizes) < MIN_HISTORIES:
        return None
    error = intervals.cluster_standard_error(differences, sizes)
    degrees = len(sizes) - 1
    by_spread = (intervals.t_critical(degrees) + intervals.t_critical(degrees, POWER)) * error
    # However alike the runs are, MIN_HISTORIES cases must flip before the test can fire.
    return max(by_spread, MIN_HISTORIES / float(sizes.sum()))


def cluster_t_p(differences: Floats, sizes: Floats) -> Floats:
    """Two-sided paired cluster t-test of each row of `differences` (runs × histories).

    A row in which fewer than MIN_HISTORIES histories differ gets 1, as no exact test could fire.
    """
    from scipy.special import stdtr

    groups = len(sizes)
    enough = np.count_nonzero(np.abs(differences) > TIE, axis=1) >= MIN_HISTORIES
    if not enough.any():
        return np.ones(len(differences))
    totals = differences.sum(axis=1)
    means = totals / sizes.sum()
    squares = np.einsum("ij,ij->i", differences, differences)
    squares += means * (means * (sizes @ sizes) - 2 * (differences @ sizes))
    errors = np.sqrt(np.maximum(squares, TIE**2) * groups / (groups - 1))
    return np.where(enough, 2 * stdtr(groups - 1, -np.abs(totals) / errors), 1.0)


def holm(p_values: Floats) -> Floats:
    """Holm's (1979) step-down adjustment for testing several differences at once."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def adjusted_p(p_values: Floats, interval_p_values: Floats) -> Floats:
    """The one rule for several runs against one. It never gives less than a run's own p.

    Holm's correction is applied to the p of each difference's t interval, because ten histories
    cannot give a sign-flip p below 2/1024, which no long list of runs would survive.
    """
    return np.maximum(p_values, holm(interval_p_values)) if len(p_values) > 1 else p_values


def verdict(difference: float, p_value: float, histories: int) -> str:
    if histories < MIN_HISTORIES:
        return "too few histories to tell"
    if p_value > ALPHA:
        return "undecided"
    return "better" if difference > 0 else "worse"


def paired_figures(a: Floats, b: Floats, histories: ArrayLike) -> Difference:
    """B against A, from their values on the same cases and each case's history."""
    changes = b - a
    differences, sizes = intervals.cluster_totals(changes, histories)
    wins, losses = int((changes > TIE).sum()), int((changes < -TIE).sum())
    difference, p_value = float(changes.mean()), sign_flip_p(differences)
    return {
        "n": len(changes),
        "histories": len(sizes),
        "value_a": float(a.mean()),
        "value_b": float(b.mean()),
        "difference": difference,
        "ci": difference_interval(differences, sizes),
        "p_value": p_value,
        "case_p_value": sign_test(wins, losses),
        "wins": wins,
        "losses": losses,
        "ties": len(changes) - wins - losses,
        "detectable": detectable_difference(differences, sizes),
        "verdict": verdict(difference, p_value, len(sizes)),
    }


def bands(sums: Floats, sizes: Floats, second: tuple[Floats, Floats] | None = None) -> list[int]:
    """The band of each row of `sums` (runs × histories, best run first).

    The best run left leads a band, which takes every run left that is not significantly below it.
    `second` has the sums and sizes under another judge, under which a lead must hold too. There,
    a run without that judge's verdicts has a row of NaN.
    """
    result = np.zeros(len(sums), dtype=np.int64)
    left, band = np.arange(len(sums)), 0
    while len(left):
        result[left] = band = band + 1
        below = _below_first(sums[left], sizes)
        if second and (known := ~np.isnan(second[0][left, 0]))[0]:
            below[known[1:]] &= _below_first(second[0][left[known]], second[1])
        left = left[1:][below]
    return [int(each) for each in result]


def _below_first(sums: Floats, sizes: Floats) -> NDArray[np.bool_]:
    """Whether `adjusted_p` calls each later row worse, with few exact tests."""
    differences = sums[1:] - sums[0]
    differ = adjusted_p(np.zeros(len(differences)), cluster_t_p(differences, sizes)) <= ALPHA
    differ &= differences.sum(axis=1) < 0
    differ[differ] = _sign_flips_differ(differences[differ])
    return differ


def pareto_front(costs: Floats) -> NDArray[np.bool_]:
    """Which rows no other row beats: at most as high in every column, and lower in one."""
    front = np.zeros(len(costs), dtype=np.bool_)
    left = np.lexsort(costs.T)
    while len(left):
        best, rest = costs[left[0]], costs[left]
        front[left[(rest == best).all(axis=1)]] = True
        left = left[(rest < best).any(axis=1)]
    return front


# Up to here the sign-flip test is clearly weaker than a t-test, so it is simulated.
_FEW_HISTORIES = 10
_SIMULATIONS = 4000


class Spread(NamedTuple):
    """Of the per-question differences between two runs."""

    variance: float
    # Between two questions of one history.
    correlation: float


def estimate_spread(differences: Floats, histories: ArrayLike) -> tuple[float, float | None]:
    """Variance, and one-way ANOVA's intraclass correlation if the sample can show one."""
    sums, sizes = intervals.cluster_totals(differences, histories)
    n, groups, variance = len(differences), len(sizes), float(differences.var(ddof=1))
    if groups < 2 or n - groups < groups or not variance:
        return variance, None
    between = float((sums**2 / sizes).sum() - sums.sum() ** 2 / n)
    within = (variance * (n - 1) - between) / (n - groups)
    typical_size = (n - float(sizes @ sizes) / n) / (groups - 1)
    shared = max(0.0, (between / (groups - 1) - within) / typical_size)
    return variance, shared / (shared + within)


def power(difference: float, spread: Spread, sizes: Floats) -> float:
    """The chance that `compare` names the better run. `sizes` counts each history's cases."""
    from scipy.special import nctdtr

    if len(sizes) < MIN_HISTORIES:
        return 0.0
    # Verdicts cannot differ by this much on average with less variance.
    variance = max(spread.variance, difference * (1 - difference), 1e-12)
    variances = variance * sizes * (1 + (sizes - 1) * spread.correlation)
    # Verdicts move in whole steps, which costs an exact test about one of them.
    means = sizes * max(0.0, difference - 1 / sizes.sum())
    if len(sizes) <= _FEW_HISTORIES:
        noise, signs = _draws(len(sizes))
        sums = means + noise * np.sqrt(variances)
        as_far = (sums @ signs >= sums.sum(axis=1, keepdims=True) - 1e-9).mean(axis=1)
        return float((2 * as_far <= ALPHA).mean())
    degrees = max(1.0, variances.sum() ** 2 / (variances @ variances) - 1)
    shift = min(means.sum() / np.sqrt(variances.sum()), 30.0)
    return 1 - float(np.nan_to_num(nctdtr(degrees, shift, intervals.t_critical(degrees))))


@lru_cache(maxsize=2)
def _draws(histories: int) -> tuple[Floats, Floats]:
    noise = np.random.default_rng(intervals.SEED).standard_normal((_SIMULATIONS, histories))
    return noise, 1.0 - 2 * (np.arange(2**histories) >> np.arange(histories)[:, None] & 1)


def smallest_detectable(spread: Spread, sizes: Floats) -> float | None:
    if power(1.0, spread, sizes) < POWER:
        return None
    low, high = 0.0, 1.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if power(middle, spread, sizes) >= POWER else (middle, high)
    return high
