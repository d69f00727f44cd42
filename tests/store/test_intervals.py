import duckdb
import numpy as np
import pytest
import pytrec_eval
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from recallboard_store.stats import intervals
from recallboard_store.view import RANK_METRICS, gold_ranks, metric_sql
from tests.support.stored_runs import LOCOMO_SIZES, clustered_sums

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def scipy_bootstrap(samples, statistic):
    result = stats.bootstrap(
        samples, statistic, paired=True, method="percentile", rng=np.random.default_rng(1)
    )
    return list(result.confidence_interval)


@quick
@given(st.integers(1, 3000), st.floats(0, 1))
def test_wilson_equals_statsmodels(n, share):
    successes = round(n * share)
    expected = proportion_confint(successes, n, method="wilson")
    assert intervals.wilson(successes, n) == pytest.approx(expected, abs=1e-12)


def test_none_or_all_correct_keeps_a_width():
    none, ones = np.zeros(100), np.ones(100)
    assert intervals.rate_interval(none) == pytest.approx([0, 0.037], abs=5e-4)
    assert intervals.rate_interval(ones) == pytest.approx([0.963, 1], abs=5e-4)
    for method in (intervals.cluster_interval, intervals.effective_wilson):
        assert method(np.zeros(10), np.full(10, 10.0))[1] > 0.03


@pytest.mark.parametrize("binary", [True, False])
def test_bootstrap_of_a_mean_matches_scipy(binary):
    values = np.random.default_rng(0).beta(2, 1, 400)
    values = values.round() if binary else values
    expected = scipy_bootstrap((values,), np.mean)
    assert intervals.bootstrap_mean(values) == pytest.approx(expected, abs=0.003)


def test_cost_per_success_is_near_the_bootstrap_for_independent_cases():
    generator = np.random.default_rng(0)
    usd, correct = generator.gamma(2, 1, 300), (generator.random(300) < 0.6).astype(float)
    expected = scipy_bootstrap((usd, correct), lambda a, b, axis: a.sum(axis) / b.sum(axis))
    found = intervals.cost_per_success_interval(usd, correct, np.ones(300))
    assert found == pytest.approx(expected, rel=0.01)


def test_a_ratio_without_an_upper_bound_has_no_interval():
    assert intervals.cost_per_success_interval(np.ones(20), np.eye(20)[0], np.ones(20)) is None


@pytest.mark.parametrize("quantile", [0.5, 0.95])
def test_a_quantiles_interval_is_near_the_bootstrap_for_independent_cases(quantile):
    times = np.sort(np.random.default_rng(0).lognormal(5, 0.3, 1000))
    expected = scipy_bootstrap((times,), lambda a, axis: np.quantile(a, quantile, axis=axis))
    found = intervals.quantile_interval(times, np.arange(1000), quantile, 1000)
    assert found == pytest.approx(expected, rel=0.01)


def test_cost_and_latency_intervals_hold_when_histories_differ():
    generator, sizes = np.random.default_rng(0), LOCOMO_SIZES.astype(float)
    histories, held = np.repeat(np.arange(10), LOCOMO_SIZES), []
    for _ in range(600):
        costs = sizes * generator.gamma(16, 1 / 16, 10)
        cost = intervals.cost_per_success_interval(
            costs, clustered_sums(generator, 0.5, 0.05), sizes
        )
        times = generator.normal(0, 1, 10)[histories] + generator.normal(0, 1, len(histories))
        order = np.argsort(times)
        median = intervals.quantile_interval(times[order], histories[order], 0.5, len(times))
        held.append([cost[0] <= 2 <= cost[1], median[0] <= 0 <= median[1]])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_cluster_interval_equals_statsmodels():
    generator = np.random.default_rng(0)
    histories = generator.integers(12, size=600)
    values = (generator.random(600) < 0.4 + histories / 40).astype(float)
    fit = sm.OLS(values, np.ones(600)).fit(
        cov_type="cluster", cov_kwds={"groups": histories}, use_t=True
    )
    found = intervals.cluster_interval(*intervals.cluster_totals(values, histories))
    assert found == pytest.approx(fit.conf_int()[0])


def test_one_history_has_no_cluster_interval():
    assert intervals.cluster_interval(np.array([5.0]), np.array([9.0])) is None


@pytest.mark.parametrize("rate", [0.5, 0.65, 0.8])
def test_ci_covers_500_independent_cases(rate):
    counts, runs = np.unique(
        np.random.default_rng(0).binomial(500, rate, 20_000), return_counts=True
    )
    bounds = np.array([intervals.rate_interval(np.arange(500) < count) for count in counts])
    covered = runs[(bounds[:, 0] <= rate) & (rate <= bounds[:, 1])].sum()
    assert 0.93 <= covered / runs.sum() <= 0.97


@pytest.mark.parametrize("correlation", [0, 0.02, 0.05])
@pytest.mark.parametrize("rate", [0.5, 0.65, 0.8])
def test_cluster_ci_covers_on_locomo_sizes(rate, correlation):
    generator, sizes = np.random.default_rng(0), LOCOMO_SIZES.astype(float)
    low, high = np.transpose(
        [
            intervals.cluster_interval(clustered_sums(generator, rate, correlation), sizes)
            for _ in range(5000)
        ]
    )
    assert 0.93 <= np.mean((low <= rate) & (rate <= high)) <= 0.97


@settings(quick, max_examples=30)
@given(
    st.lists(st.integers(0, 25), min_size=1, max_size=40),
    st.sets(st.integers(0, 25), min_size=1, max_size=8),
    st.integers(1, 20),
)
def test_retrieval_metrics_equal_trec_eval(returned, gold, k):
    returned, gold = list(map(str, returned)), set(map(str, gold))
    ranking = {item: -float(at) for at, item in enumerate(list(dict.fromkeys(returned))[:k])}
    evaluator = pytrec_eval.RelevanceEvaluator(
        {"q": dict.fromkeys(gold, 1)}, {f"recall.{k}", f"ndcg_cut.{k}", "recip_rank"}
    )
    trec = evaluator.evaluate({"q": ranking})["q"]
    ranks = gold_ranks(returned, gold)
    metrics = ", ".join(metric_sql(name, "turn", k) for name in RANK_METRICS)
    row = f"SELECT {ranks}::BIGINT[] AS turn_ranks, {len(gold)} AS gold_turns"
    with duckdb.connect(config={"threads": 1}) as database:
        [values] = database.execute(f"SELECT {metrics} FROM ({row})").fetchall()
    found = dict(zip(RANK_METRICS, values, strict=True))
    assert found == pytest.approx(
        {
            "recall": trec[f"recall_{k}"],
            "recall_all": float(trec[f"recall_{k}"] == 1),
            "mrr": trec["recip_rank"],
            "ndcg": trec[f"ndcg_cut_{k}"],
        }
    )
