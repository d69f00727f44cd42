"""95% intervals for means, ratios, quantiles, and the agreement of judges."""

from functools import lru_cache
from math import ceil, floor, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recallboard_store.results import Interval as Interval

Floats = NDArray[np.float64]

RESAMPLES = 10_000
SEED = 42
Z = 1.959963984540054
_BLOCK_CELLS = 2_000_000


@lru_cache(maxsize=1024)
def t_critical(degrees: float, probability: float = 0.975) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, probability))


def wilson(successes: float, n: float) -> Interval:
    """Wilson (1927) score interval. It keeps a width when all or none succeed."""
    rate = successes / n
    centre = (rate + Z * Z / (2 * n)) / (1 + Z * Z / n)
    half = Z * sqrt(max(rate * (1 - rate), 0) / n + Z * Z / (4 * n * n)) / (1 + Z * Z / n)
    return [0.0 if rate <= 0 else centre - half, 1.0 if rate >= 1 else centre + half]


def sorted_quantile(ordered: Floats, quantile: float) -> float:
    """By linear interpolation, as NumPy's default does, of values that are already in order."""
    place = quantile * (len(ordered) - 1)
    low, high = ordered[floor(place)], ordered[ceil(place)]
    return float(low + (high - low) * (place - floor(place)))


def _percentiles(statistics: Floats) -> Interval:
    ordered = np.sort(statistics)
    return [sorted_quantile(ordered, 0.025), sorted_quantile(ordered, 0.975)]


def blocks(n: int, resamples: int) -> list[tuple[int, int]]:
    """The start and length of each batch of resamples, sized to keep memory small."""
    rows = max(1, _BLOCK_CELLS // n)
    return [(start, min(rows, resamples - start)) for start in range(0, resamples, rows)]


def bootstrap_mean(values: ArrayLike, resamples: int = RESAMPLES) -> Interval:
    """Percentile bootstrap of a mean (Efron 1979)."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    n, (distinct, counts) = len(ordered), np.unique(ordered, return_counts=True)
    if len(distinct) * 8 <= n:
        return list(_bootstrap_of_counts(tuple(distinct), tuple(counts), resamples))
    means = [
        ordered[np.random.default_rng([SEED, start]).integers(n, size=(rows, n))].mean(axis=1)
        for start, rows in blocks(n, resamples)
    ]
    return _percentiles(np.concatenate(means))


@lru_cache(maxsize=8192)
def _bootstrap_of_counts(
    distinct: tuple[float, ...], counts: tuple[int, ...], resamples: int
) -> Interval:
    """With few distinct values, drawing their counts is the same resampling, done far faster."""
    n = sum(counts)
    drawn = np.random.default_rng(SEED).multinomial(n, np.divide(counts, n), size=resamples)
    # A matrix product would start threads, which cost more than they save here.
    return _percentiles(np.einsum("ij,j->i", drawn, np.array(distinct)) / n)


def rate_interval(values: Floats, resamples: int = RESAMPLES) -> Interval:
    """`ci` for per-case values from 0 to 1: bootstrap, or Wilson where all are alike."""
    if values.min() == values.max():
        return wilson(float(values.sum()), len(values))
    return bootstrap_mean(values, resamples)


def cost_per_success_interval(costs: Floats, successes: Floats, sizes: Floats) -> Interval | None:
    """Fieller's interval of a ratio, from each cluster's totals. None if it has no upper bound.

    It is never narrower than the successes alone make it, since clusters can agree by luck.
    """
    cost, right, n = float(costs.sum()), float(successes.sum()), float(sizes.sum())
    bounds = [cost / n / rate for rate in wilson(right, n)]
    if cost and (groups := len(sizes)) > 1:
        x, y = costs - sizes * cost / n, successes - sizes * right / n
        scale = t_critical(groups - 1) ** 2 * groups / (groups - 1)
        a, b = right**2 - scale * float(y @ y), cost * right - scale * float(x @ y)
        if a <= 0:
            return None
        half = sqrt(max(0.0, b * b - a * (cost**2 - scale * float(x @ x))))
        bounds += [max(0.0, (b - half) / a), (b + half) / a]
    return [min(bounds), max(bounds)]


def quantile_interval(
    ordered: Floats, clusters: NDArray[np.intp], quantile: float, cases: float
) -> Interval:
    """Woodruff's (1952): the interval of the share of values below the quantile, read as values.

    `clusters` numbers the cluster of each of the `ordered` values. Repeats of `cases` add nothing.
    """
    half = Z * sqrt(quantile * (1 - quantile) / cases)
    sizes = np.bincount(clusters).astype(np.float64)
    if (groups := np.count_nonzero(sizes)) > 1:
        below = np.bincount(clusters, ordered <= sorted_quantile(ordered, quantile))
        error = cluster_standard_error(below[sizes > 0].astype(np.float64), sizes[sizes > 0])
        half = max(half, t_critical(groups - 1) * error)
    shares = max(0.0, quantile - half), min(1.0, quantile + half)
    return [sorted_quantile(ordered, share) for share in shares]


def cluster_totals(values: Floats, clusters: ArrayLike) -> tuple[Floats, Floats]:
    """Each cluster's sum and size, in the order of the clusters' names."""
    _, codes = np.unique(np.asarray(clusters), return_inverse=True)
    sums = np.bincount(codes, weights=values).astype(np.float64)
    return sums, np.bincount(codes).astype(np.float64)


def cluster_standard_error(sums: Floats, sizes: Floats) -> float:
    """Cluster-robust standard error of a mean, with the G ÷ (G − 1) correction (CR1)."""
    groups, n = len(sums), sizes.sum()
    residuals = sums - sizes * sums.sum() / n
    return float(sqrt(groups / (groups - 1) * (residuals @ residuals)) / n)


def cluster_interval(sums: Floats, sizes: Floats) -> Interval | None:
    """`cluster_ci` for a rate: t with G − 1 degrees of freedom. None under two clusters."""
    if len(sums) < 2:
        return None
    total, n = float(sums.sum()), float(sizes.sum())
    error = cluster_standard_error(sums, sizes)
    if error < 1e-12:
        return wilson(total, n)
    half = t_critical(len(sums) - 1) * error
    return [max(0.0, total / n - half), min(1.0, total / n + half)]


def effective_size(sums: Floats, sizes: Floats) -> float:
    """How many independent cases the clusters are worth (Korn and Graubard 1998)."""
    n = float(sizes.sum())
    if len(sums) < 2 or (variance := cluster_standard_error(sums, sizes) ** 2) < 1e-24:
        return n
    rate = float(sums.sum()) / n
    few_clusters = (t_critical(n - 1) / t_critical(len(sums) - 1)) ** 2
    return min(n, rate * (1 - rate) / variance * few_clusters)


def share_interval(flags: ArrayLike, clusters: ArrayLike) -> Interval:
    """Of a share of yes-or-no cases. Within one cluster alone, they count as independent."""
    sums, sizes = cluster_totals(np.asarray(flags, dtype=np.float64), clusters)
    return effective_wilson(sums, sizes) or wilson(float(sums.sum()), float(sizes.sum()))


def effective_wilson(sums: Floats, sizes: Floats) -> Interval | None:
    """Wilson on the effective sample size, for slices of a run."""
    if len(sums) < 2:
        return None
    effective = effective_size(sums, sizes)
    return wilson(float(sums.sum() / sizes.sum()) * effective, effective)


def kappa(both: int, only_a: int, only_b: int, neither: int) -> tuple[float, Interval] | None:
    """Cohen's kappa, with the interval of Fleiss, Cohen and Everitt (1969).

    None when both judges always give one and the same verdict, which chance explains fully.
    """
    counts = np.array([[both, only_a], [only_b, neither]], dtype=np.float64)
    if max(both, neither) == counts.sum():
        return None
    value, variance = _kappa_and_variance(counts)
    if variance < 1e-12:
        # An empty row or diagonal shows no spread; half a case in each cell restores a width.
        variance = _kappa_and_variance(counts + 0.5)[1]
    half = Z * sqrt(variance)
    return value, [max(-1.0, value - half), min(1.0, value + half)]


def _kappa_and_variance(counts: np.ndarray) -> tuple[float, float]:
    shares = counts / counts.sum()
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    chance = rows @ columns
    value = (np.trace(shares) - chance) / (1 - chance)
    influence = np.eye(2) - (1 - value) * (columns[:, None] + rows[None, :])
    spread = (shares * influence**2).sum() - (value - chance * (1 - value)) ** 2
    return float(value), float(spread / (counts.sum() * (1 - chance) ** 2))


def corrected_rate(
    accepted: float,
    effective_n: float,
    right_of_accepted: tuple[int, int],
    right_of_rejected: tuple[int, int],
) -> tuple[float, Interval]:
    """The share of answers that are truly right, by double sampling (Tenenbein 1970).

    `accepted` is the judge's rate on all answers. Each pair is (labelled right, labelled) in a
    random sample of them. The interval draws all three rates from their Jeffreys posteriors.
    """
    generator = np.random.default_rng(SEED)

    def draws(successes: float, n: float) -> np.ndarray:
        return generator.beta(successes + 0.5, n - successes + 0.5, RESAMPLES)

    def rate(right: int, labelled: int, unlabelled: float) -> float:
        return right / labelled if labelled else unlabelled

    of_accepted, of_rejected = rate(*right_of_accepted, 1.0), rate(*right_of_rejected, 0.0)
    value = accepted * of_accepted + (1 - accepted) * of_rejected
    share = draws(accepted * effective_n, effective_n)
    drawn = share * draws(*right_of_accepted) + (1 - share) * draws(*right_of_rejected)
    low, high = np.quantile(drawn, [0.025, 0.975])
    return value, [min(value, float(low)), max(value, float(high))]
