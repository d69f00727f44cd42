"""How far a judge can be trusted: agreement with another, and correction by people's labels."""

from math import sqrt

import numpy as np

from recallboard_store.stats.intervals import RESAMPLES, SEED, Interval, Z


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
