from collections import Counter
from datetime import datetime

import pytest

from recallboard import Store
from recallboard_runner.contracts import Recalled
from recallboard_runner.contracts.benchmark import Response, UnreadableVerdictError
from recallboard_store.format.records import CaseRecord
from tests.support.benchmark_files import (
    benchmark,
    calls_in_first_round,
    cases_of,
    halumem_file,
    judged,
    sessions_of,
)
from tests.support.stored_runs import write_run

HALUMEM = benchmark("halumem-long")


@pytest.fixture
def history(tmp_path):
    [loaded] = HALUMEM.histories(halumem_file(tmp_path / "users.jsonl"))
    return loaded


@pytest.fixture
def case(history):
    return {each.id.removeprefix("u1_"): each for each in cases_of(history)}


@pytest.fixture
def pooled(tmp_path):
    def run_metrics(*metrics):
        rows = [
            CaseRecord(case_id=str(at), history_id="u1", category="any", status="ok", metrics=each)
            for at, each in enumerate(metrics)
        ]
        store = Store(tmp_path / "runs")
        write_run(store, "run", rows)
        return store.summary("run")["metrics"]

    return run_metrics


def notes(count):
    return [Recalled(f"note {number}") for number in range(count)]


def test_questions_follow_their_session_and_filler_is_not_scored(history, case):
    assert [step.id.removeprefix("u1_") for step in history.steps] == [
        *("session-0", "s0_writes", "s0_q0", "s0_q1"),
        *("session-1", "session-2", "s2_writes", "s2_q0"),
    ]
    assert case["s2_q0"].query.date == datetime(2031, 9, 3, 19)
    assert case["s2_q0"].gold.session_ids == ["session-0"]
    assert [each.gold.unanswerable for each in (case["s0_q0"], case["s0_q1"])] == [False, True]


def test_write_checks_can_be_left_out(tmp_path):
    bench = benchmark("halumem-medium", check_writes=False)
    [history] = bench.histories(halumem_file(tmp_path / "users.jsonl"))
    assert [each.auxiliary for each in cases_of(history)] == [False] * 3


def test_answer_rates_with_and_without_failed_verdicts(case, pooled):
    replies = ["Correct.", "hallucination", "Omission"]
    verdicts = [judged(HALUMEM, case["s0_q0"], [reply], "Ghent")[0] for reply in replies]
    assert [each.correct for each in verdicts] == [True, False, False]
    with pytest.raises(UnreadableVerdictError):
        judged(HALUMEM, case["s0_q0"], ["incorrect"])
    rates = pooled(*(each.metrics for each in verdicts), HALUMEM.metrics_on_error(case["s0_q0"]))
    for outcome in ("correct", "hallucination", "omission"):
        assert rates[f"qa_{outcome}"] == 1 / 4
        assert rates[f"qa_{outcome}_valid"] == 1 / 3


def test_extraction_and_updates_pool_items_over_sessions(case, pooled):
    first, _ = judged(HALUMEM, case["s0_writes"], ["2", "1", "0", "2 yes", "1, yes"], "", notes(2))
    second, prompts = judged(HALUMEM, case["s2_writes"], ["correct", "0", "0 no"], "", notes(1))
    assert "Before: SECRET lives in Ghent" in prompts[0]
    assert pooled(first.metrics, second.metrics) == pytest.approx(
        {
            "extraction_recall": 1 / 3,
            "extraction_weighted_recall": (1 * 1 + 0.5 * 0.5 + 0 * 0.5) / 2,
            "false_memory_resistance": 1,
            "extraction_accuracy": (1 + 0.5 + 0) / 3,
            "extraction_precision": (1 + 0.5) / 2,
            "extraction_f1": 6 / 13,
            "update_correct": 1,
            "update_hallucination": 0,
            "update_omission": 0,
            "update_other": 0,
        }
    )


def test_one_unreadable_verdict_costs_one_item(case, pooled):
    verdict, _ = judged(HALUMEM, case["s0_writes"], ["2", "hmm", "2", "2 yes"], "", notes(1))
    rates = pooled(verdict.metrics)
    assert (rates["extraction_recall"], rates["extraction_recall_valid"]) == (0.5, 1)
    assert rates["false_memory_resistance"] == 0


def test_only_a_verbatim_turn_is_judged_without_its_session(case):
    kept = [Recalled("user: I keep bees."), Recalled("I keep")]
    _, prompts = judged(HALUMEM, case["s0_writes"], ["0"] * 3 + ["2 yes"] * 2, "", kept)
    assert ["user: I live in Ghent." in each for each in prompts[3:]] == [False, True]


def test_a_check_takes_one_round_of_a_batch_job(case):
    assert calls_in_first_round(HALUMEM, case["s0_writes"], Response("", notes(2))) == 3 + 2


def test_storing_nothing_needs_no_judge(case, pooled):
    rates = pooled(judged(HALUMEM, case["s2_writes"], [])[0].metrics)
    assert (rates["update_omission"], rates["extraction_recall"], rates["extraction_f1"]) == (
        1,
        0,
        0,
    )


def test_a_failed_check_stays_in_the_denominator(case, pooled):
    verdict, _ = judged(HALUMEM, case["s2_writes"], ["correct", "2", "2 yes"], "", notes(1))
    rates = pooled(verdict.metrics, HALUMEM.metrics_on_error(case["s0_writes"]))
    assert (rates["extraction_recall"], rates["extraction_precision"]) == (1 / 3, 1)


@pytest.mark.parametrize(
    ("name", "answer", "outcome"),
    [
        ("s0_q0", "In secret, Ghent.", "correct"),
        ("s0_q0", "Paris.", "hallucination"),
        ("s0_q0", "I don't know.", "omission"),
        ("s0_q1", "I don't know.", "correct"),
        ("s0_q1", "Size 40.", "hallucination"),
    ],
)
def test_the_keyless_scorer(case, name, answer, outcome):
    assert HALUMEM.grade(case[name], Response(answer)).metrics[f"qa_{outcome}"] == 1


def test_the_real_user(public_data):
    [history] = benchmark("halumem-medium").histories(public_data / "halumem")
    checks = [each for each in cases_of(history) if each.auxiliary]
    assert len(sessions_of(history)) == len(checks) == 62
    assert sum(len(each.gold.details["points"]) for each in checks) == 686
    assert Counter(each.gold.category for each in cases_of(history) if not each.auxiliary) == {
        "Basic Fact Recall": 32,
        "Dynamic Update": 3,
        "Generalization & Application": 38,
        "Memory Boundary": 43,
        "Memory Conflict": 38,
        "Multi-hop Inference": 7,
    }
