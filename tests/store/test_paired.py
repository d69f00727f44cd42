from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.multitest import multipletests

from recallboard_store.stats import intervals, paired
from tests.support.stored_runs import LOCOMO_SIZES, clustered_sums

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
SIZES = LOCOMO_SIZES.astype(float)


@quick
@given(st.lists(st.integers(-9, 9), min_size=1, max_size=10), st.sampled_from([1, 1 / 3, 0.123]))
def test_sign_flip_equals_trying_every_sign(steps, scale):
    sums = np.array(list(product([1, -1], repeat=len(steps)))) @ steps
    expected = np.mean(np.abs(sums) >= abs(sum(steps)))
    assert paired.sign_flip_p(np.array(steps) * scale) == pytest.approx(expected)


def test_sampled_sign_flip_is_near_the_exact_one():
    steps = np.random.default_rng(0).integers(-5, 8, 80).astype(float)
    assert paired.sign_flip_p(steps * 0.123) == pytest.approx(paired.sign_flip_p(steps), abs=0.01)


@quick
@given(st.integers(0, 200), st.integers(0, 200))
def test_one_case_a_history_is_exact_mcnemar(wins, losses):
    changes = np.array([1.0] * wins + [-1.0] * losses + [0.0] * 5)
    expected = mcnemar([[5, wins], [losses, 0]], exact=True).pvalue
    assert paired.sign_flip_p(changes) == pytest.approx(expected)


def test_cluster_t_equals_statsmodels():
    generator = np.random.default_rng(0)
    histories, changes = generator.integers(12, size=400), generator.normal(0.1, 1, 400)
    fit = sm.OLS(changes, np.ones(400)).fit(
        cov_type="cluster", cov_kwds={"groups": histories}, use_t=True
    )
    sums, sizes = intervals.cluster_totals(changes, histories)
    assert paired.cluster_t_p(sums[None, :], sizes) == pytest.approx(fit.pvalues)
    assert paired.difference_interval(sums, sizes) == pytest.approx(fit.conf_int()[0])


def test_holm_equals_statsmodels():
    p_values = np.random.default_rng(0).random(30) ** 4
    assert paired.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize(
    ("sizes", "correlation"),
    [(LOCOMO_SIZES, 0), (LOCOMO_SIZES, 0.02), (LOCOMO_SIZES, 0.05), (np.ones(500, int), 0)],
)
def test_equal_systems_raise_at_most_six_percent_false_alarms(sizes, correlation):
    generator = np.random.default_rng(0)
    runs = np.array([clustered_sums(generator, 0.7, correlation, sizes) for _ in range(8000)])
    differences = runs[::2] - runs[1::2]
    by_flips = np.array([paired.sign_flip_p(each) for each in differences])
    for p_values in (by_flips, paired.cluster_t_p(differences, sizes.astype(float))):
        assert 0.02 <= np.mean(p_values <= paired.ALPHA) <= 0.06


def test_the_detectable_difference_is_detected_four_times_in_five():
    generator, sizes = np.random.default_rng(0), np.ones(500)

    def changes(gain):
        return generator.choice([1.0, -1.0, 0.0], 500, p=[0.1 + gain / 2, 0.1 - gain / 2, 0.8])

    gain = np.mean([paired.detectable_difference(changes(0), sizes) for _ in range(50)])
    power = np.mean([paired.sign_flip_p(changes(gain)) <= paired.ALPHA for _ in range(1000)])
    assert 0.74 <= power <= 0.85


def bands_of(rates, generator):
    runs = sorted((clustered_sums(generator, rate, 0.02) for rate in rates), key=sum, reverse=True)
    return paired.bands(np.array(runs), SIZES)


def test_sixty_spread_runs_fall_into_many_bands():
    assert max(bands_of(np.linspace(0.1, 0.9, 60), np.random.default_rng(0))) >= 6


def test_equal_runs_mostly_share_the_first_band():
    generator = np.random.default_rng(0)
    assert np.mean([np.equal(bands_of([0.7] * 8, generator), 1) for _ in range(200)]) > 0.95


def test_five_histories_separate_nothing():
    sums = np.array([[10.0] * 5, [0.0] * 5])
    assert paired.bands(sums, np.full(5, 10.0)) == [1, 1]


@quick
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=25))
def test_pareto_front_is_what_nothing_beats(points):
    costs = np.array(points, dtype=float)
    unbeaten = [not ((costs <= each).all(1) & (costs < each).any(1)).any() for each in costs]
    assert paired.pareto_front(costs).tolist() == unbeaten


def test_kappa_equals_statsmodels():
    value, interval = intervals.kappa(300, 40, 25, 135)
    expected = cohens_kappa(np.array([[300, 40], [25, 135]]))
    assert [value, *interval] == pytest.approx(
        [expected.kappa, expected.kappa_low, expected.kappa_upp]
    )


def test_kappa_at_the_edges():
    assert intervals.kappa(50, 0, 0, 0) is None
    value, (low, high) = intervals.kappa(30, 0, 0, 20)
    assert (value, high) == (1, 1)
    assert low < 1
    assert intervals.kappa(30, 20, 0, 0)[0] == pytest.approx(0)


@pytest.mark.parametrize("labels", [30, 100])
def test_corrected_accuracy_is_unbiased_and_covers(labels):
    generator, estimates, covered = np.random.default_rng(0), [], 0
    for _ in range(400):
        right = generator.random(500) < 0.6
        accepted = generator.random(500) < np.where(right, 0.97, 0.3)
        strata = [right[:labels][accepted[:labels] == verdict] for verdict in (True, False)]
        value, (low, high) = intervals.corrected_rate(
            accepted.mean(), 500, *((each.sum(), len(each)) for each in strata)
        )
        estimates.append(value)
        covered += low <= 0.6 <= high
    assert np.mean(estimates) == pytest.approx(0.6, abs=0.01)
    assert 0.92 <= covered / 400 <= 0.99
