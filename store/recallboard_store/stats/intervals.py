"""95% intervals for means, ratios and quantiles."""

from concurrent.futures import ThreadPoolExecutor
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
_CACHE_SIZED_CELLS = 32_768
_SHARED_WEIGHT_CELLS = 40_000_000
_THREADS = 4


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


def _draw_weights(n: int, start: int, rows: int) -> NDArray[np.uint8]:
    """How often each of n cases is drawn, in each of `rows` resamples."""
    generator, weights = np.random.default_rng([SEED, start]), np.empty((rows, n), np.uint8)
    step = max(1, _CACHE_SIZED_CELLS // n)
    offsets = np.arange(step)[:, None] * n
    for at in range(0, rows, step):
        part = weights[at : at + step]
        draws = generator.integers(n, size=part.shape, dtype=np.int32) + offsets[: len(part)]
        part[:] = np.bincount(draws.ravel(), minlength=part.size).reshape(part.shape)
    return weights


_shared_weights = lru_cache(maxsize=64)(_draw_weights)


def resampled_sums(columns: Floats, resamples: int) -> Floats:
    """Column sums of each resample of the rows. Runs of one size share their weights."""
    n = len(columns)
    weights = _shared_weights if n * resamples <= _SHARED_WEIGHT_CELLS else _draw_weights
    sums = np.empty((resamples, columns.shape[1]))
    step = max(1, _CACHE_SIZED_CELLS // n)

    def fill(start: int, rows: int) -> None:
        block, into = weights(n, start, rows), sums[start : start + rows]
        for at in range(0, rows, step):
            np.dot(block[at : at + step].astype(np.float64), columns, out=into[at : at + step])

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(fill, *zip(*blocks(n, resamples), strict=True)))
    return sums


def bootstrap_mean(values: ArrayLike, resamples: int = RESAMPLES) -> Interval:
    """Percentile bootstrap of a mean (Efron 1979)."""
    sample = np.asarray(values, dtype=np.float64)
    n = len(sample)
    distinct, counts = np.unique(sample, return_counts=True)
    if len(distinct) * 8 > n:
        return _percentiles(resampled_sums(np.sort(sample)[:, None], resamples)[:, 0] / n)
    # With few distinct values, drawing their counts is the same resampling, done far faster.
    drawn = np.random.default_rng(SEED).multinomial(n, counts / n, size=resamples)
    return _percentiles(drawn @ distinct / n)


def rate_interval(values: Floats, resamples: int = RESAMPLES) -> Interval:
    """`ci` for per-case values from 0 to 1: bootstrap, or Wilson where all are alike."""
    if values.min() == values.max():
        return wilson(float(values.sum()), len(values))
    return bootstrap_mean(values, resamples)


def bootstrap_ratio(
    numerators: Floats, denominators: Floats, resamples: int = RESAMPLES
) -> Interval | None:
    """Percentile bootstrap of sum ÷ sum. None when the upper bound is unlimited."""
    if not numerators.any():
        return [0.0, 0.0]
    sums = resampled_sums(np.column_stack([numerators, denominators]), resamples)
    ratios = np.full(resamples, np.inf)
    np.divide(sums[:, 0], sums[:, 1], out=ratios, where=sums[:, 1] > 0)
    low, high = np.quantile(ratios, [0.025, 0.975], method="inverted_cdf")
    return [float(low), float(high)] if np.isfinite(high) else None


def bootstrap_quantile(values: Floats, quantile: float, resamples: int = RESAMPLES) -> Interval:
    """Percentile bootstrap of a linearly interpolated quantile.

    The r-th smallest of n uniform draws is Beta(r, n − r + 1), so the two order statistics that
    each resample needs are drawn directly.
    """
    ordered = np.sort(values)
    place = quantile * (len(values) - 1)
    low, high = (ordered[at] for at in _drawn_places(len(values), floor(place) + 1, resamples))
    return _percentiles(low + (high - low) * (place - floor(place)))


@lru_cache(maxsize=64)
def _drawn_places(n: int, rank: int, resamples: int) -> list[NDArray[np.int64]]:
    generator = np.random.default_rng(SEED)
    lower = generator.beta(rank, n - rank + 1, resamples)
    upper = lower + (1 - lower) * generator.beta(1, n - rank, resamples) if rank < n else lower
    return [np.minimum((each * n).astype(np.int64), n - 1) for each in (lower, upper)]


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

    value = accepted * rate(*right_of_accepted, 1.0) + (1 - accepted) * rate(
        *right_of_rejected, 0.0
    )
    share = draws(accepted * effective_n, effective_n)
    drawn = share * draws(*right_of_accepted) + (1 - share) * draws(*right_of_rejected)
    low, high = np.quantile(drawn, [0.025, 0.975])
    return value, [min(value, float(low)), max(value, float(high))]
