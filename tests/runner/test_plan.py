"""`plan` names a size at which the real test of `compare` has about 80% power."""

import numpy as np
import pytest

from recallboard_runner.benchmarks.selection import prepare, stratified_sample
from recallboard_runner.planning import _sizes
from recallboard_runner.spec import RunSpec
from recallboard_store.stats.paired import ALPHA, estimate_spread, sign_flip_p
from tests.support.small_runs import small, with_models

SIMULATIONS = 1500


def chances(generator, histories, detect, disagreement, correlation):
    """Per history, of a win, a loss and a tie. Some histories suit a run more than others."""
    spread = np.sqrt(correlation * (disagreement - detect**2))
    effect = np.clip(generator.normal(detect, spread, histories), -disagreement, disagreement)
    wins, losses = (disagreement + effect) / 2, (disagreement - effect) / 2
    return np.column_stack([wins, losses, np.full(histories, 1 - disagreement)])


def simulated_power(sizes, *truth):
    generator, found = np.random.default_rng(0), 0
    for _ in range(SIMULATIONS):
        counts = generator.multinomial(sizes, chances(generator, len(sizes), *truth))
        sums = (counts[:, 0] - counts[:, 1]).astype(float)
        found += sums.sum() > 0 and sign_flip_p(sums) <= ALPHA
    return found / SIMULATIONS


def write_benchmark(folder, histories, questions):
    turns = [f"c{at},user,Hello {at}" for at in range(histories)]
    (folder / "talk.csv").write_text("\n".join(["conversation_id,role,content", *turns]))
    rows = [f"c{at},Question {n} of {at}?,yes" for at in range(histories) for n in range(questions)]
    (folder / "questions.csv").write_text("\n".join(["conversation_id,question,answer", *rows]))
    return ["custom", "--data", folder]


def sampled_sizes(arguments, size):
    cases = prepare(RunSpec(benchmark="custom", data=arguments[-1])).selection.counted
    return _sizes(stratified_sample(cases, size, 42), "accuracy").astype(int)


@pytest.mark.parametrize(
    ("histories", "questions", "detect", "disagreement", "correlation"),
    [
        (500, 1, 0.08, 0.2, 0.0),
        (500, 1, 0.2, 0.25, 0.0),
        (10, 150, 0.07, 0.2, 0.01),
        (10, 150, 0.12, 0.3, 0.0),
        (7, 150, 0.1, 0.3, 0.0),
        (20, 40, 0.1, 0.3, 0.02),
        (120, 20, 0.03, 0.15, 0.01),
    ],
)
def test_the_named_size_has_about_80_percent_power(
    cli, tmp_path, histories, questions, detect, disagreement, correlation
):
    (folder := tmp_path / "data").mkdir()
    benchmark = write_benchmark(folder, histories, questions)
    assumed = ["--disagreement", disagreement, "--correlation", correlation]
    plan = cli.json("plan", *benchmark, "--detect", detect, *assumed)
    assert plan["possible"]
    sizes = sampled_sizes(benchmark, plan["questions"])
    assert len(sizes) == plan["histories"]
    power = simulated_power(sizes, detect, disagreement, correlation)
    assert 0.75 <= power <= 0.85


def test_a_pilot_shows_the_true_spread():
    generator = np.random.default_rng(1)
    truth = chances(generator, 400, 0.05, 0.4, 0.03)
    differences = np.concatenate([generator.choice([1.0, -1.0, 0.0], 50, p=p) for p in truth])
    variance, correlation = estimate_spread(differences, np.repeat(np.arange(400), 50))
    assert (variance, correlation) == pytest.approx((0.4 - 0.05**2, 0.03), abs=0.008)
    assert estimate_spread(differences, np.arange(len(differences)))[1] is None


def test_a_benchmark_that_is_too_small_says_so(cli):
    few = ["plan", *small(3)[1:4]]
    assert "fewer than 6 histories" in cli(*few).stdout
    plan = cli.json("plan", *small(10)[1:4], "--detect", 0.03)
    assert (plan["possible"], plan["questions"], plan["detectable"] > 0.1) == (False, 180, True)
    larger = small(plan["histories_needed"])[1:4]
    assert cli.json("plan", *larger, "--detect", 0.03)["possible"]


def test_the_cost_is_that_of_two_runs_of_that_size(cli, server):
    arguments = [*small(12)[1:4], *with_models(server)]
    plan = cli.json("plan", *arguments, "--detect", 0.2)
    estimate = cli.json("run", *arguments, "--sample", plan["questions"], "--dry-run")
    assert plan["usd"] == pytest.approx(2 * estimate["usd"])
    assert (plan["histories"], server.requests) == (estimate["histories"], [])


def test_a_pilot_gives_the_spread_the_cost_and_the_questions(cli, server):
    arguments = [*small(8), *with_models(server), "--sample", 40]
    a = cli.json(*arguments, "--name", "a")
    b = cli.json(*arguments, "--name", "b", "--memory", "none")
    plan = cli.json("plan", "synthetic", "--pilot", "a", "b", "--detect", 0.3)
    comparison = cli.json("compare", "a", "b")
    flips = comparison["wins"] + comparison["losses"]
    assert f"differ on {flips} of 40" in plan["assumptions"][0]
    assert plan["variance"] == pytest.approx((flips - 40 * comparison["difference"] ** 2) / 39)
    assert plan["available_questions"] == 8 * 18
    spent = sum(run["usd"] + run["judge_usd"] for run in (a, b))
    assert plan["usd"] == pytest.approx(spent / 40 * plan["questions"])
    assert "too few" in cli("plan", "synthetic", "--pilot", "a", "a", expect=2).stderr
    assert "no pilot" in cli("plan", "locomo", "--pilot", "a", "b", expect=2).stderr


@pytest.mark.parametrize("detect", ["3", "0", "-0.1", "nan"])
def test_a_difference_that_is_not_a_share_is_refused(cli, detect):
    assert "3 points" in cli("plan", "synthetic", "--detect", detect, expect=2).stderr


@pytest.mark.parametrize("flag", ["--disagreement", "--correlation"])
@pytest.mark.parametrize("value", ["nan", "20", "-0.1"])
def test_an_assumption_that_is_not_a_share_is_refused(cli, flag, value):
    assert "from 0 to 1" in cli("plan", "synthetic", flag, value, expect=2).stderr


def test_recall_cannot_be_planned_without_evidence(cli, tmp_path):
    (folder := tmp_path / "data").mkdir()
    arguments = ["plan", *write_benchmark(folder, 20, 2), "--metric", "recall@10"]
    assert "name no evidence" in cli(*arguments, expect=2).stderr
