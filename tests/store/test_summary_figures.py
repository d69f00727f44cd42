import pytest

from recallboard import InputError, Store
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.records import CallRecord, IngestRecord
from recallboard_store.format.writer import RunWriter
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def summary_of(store, rows, **fields):
    return store.summary(write_run(store, "run", rows, **fields))


def test_errors_count_against_accuracy_and_stay_out_of_latency(store):
    rows = [case(at, at < 2, latency_ms=100.0 * (at + 1)) for at in range(3)]
    rows.append(case(3, None, status="error", error="refused", latency_ms=9000.0))
    summary = summary_of(store, rows)
    assert [summary[key] for key in ("n", "correct", "errors", "accuracy")] == [4, 2, 1, 0.5]
    assert (summary["p50_ms"], summary["p95_ms"]) == (200, 290)
    assert summary["by_category"]["odd"]["errors"] == 1


def test_cost_per_correct_counts_ingest_and_answers_but_not_the_judge(store):
    paid = {"ingest_usd": 0.1, "ingest_ms": 1.0, "answer_usd": 0.2, "judge_usd": 5.0}
    summary = summary_of(store, cases([1, 1, 0, 0], **paid))
    assert [summary[key] for key in ("usd", "usd_per_correct", "judge_usd")] == pytest.approx(
        [1.2, 0.6, 20]
    )


def test_one_unknown_price_makes_the_cost_unknown(store):
    summary = summary_of(store, [case(0, answer_usd=0.2), case(1)])
    assert summary["usd"] is summary["usd_per_correct"] is None


def test_the_shown_interval_is_clustered_when_cases_share_a_history(store):
    summary = summary_of(store, cases([1] * 50 + [0] * 50, per_history=10))
    assert summary["primary"]["interval"] == summary["cluster_ci"]
    assert summary["cluster_ci"][0] < 0.2 < 0.38 < summary["ci"][0]


def test_repeats_do_not_raise_n_and_their_spread_is_recorded(store):
    rows = cases([1, 1, 1, 0], latency_ms=100.0) + cases([1, 0, 0, 0], latency_ms=104.0, repeat=1)
    summary = summary_of(store, rows, seed=1)
    assert (summary["n"], summary["correct"], summary["causes"]) == (4, 2, {"unknown": 2})
    spread = summary["variation"]
    assert (spread["values"], spread["unstable_cases"]) == ([0.75, 0.25], 2)
    assert spread["latency_cv"] == pytest.approx(8**0.5 / 102)
    assert summary["latency_baseline"] == {"label": "eligible", "reason": None}


@pytest.mark.parametrize(
    ("times", "seed", "reason"),
    [([100], 1, "not repeated"), ([100, 100], None, "no fixed seed"), ([100, 110], 1, "6.7%")],
)
def test_other_latencies_are_one_off(store, times, seed, reason):
    rows = [case(0, repeat=at, latency_ms=float(ms)) for at, ms in enumerate(times)]
    standing = summary_of(store, rows, seed=seed)["latency_baseline"]
    assert standing["label"] == "one-off"
    assert reason in standing["reason"]


def test_retrieval_only_runs_have_recall_and_no_accuracy(store):
    found = {"recalled": 5, "turns_returned": 5}
    rows = [
        case(0, None, gold_turns=2, turn_ranks=[1, 4], **found),
        case(1, None, gold_turns=2, turn_ranks=[5], **found),
        case(2, None, gold_turns=0, turn_ranks=[], **found),
        case(3, None, gold_turns=1, status="error", error="down"),
    ]
    summary = summary_of(store, rows, primary="recall", top_k=5)
    assert summary["accuracy"] is None
    assert summary["recall"] == pytest.approx({"1": 0.5 / 3, "3": 0.5 / 3, "5": 0.5})
    assert (summary["primary"]["value"], summary["retrieval"]["no_evidence"]) == (0.5, 1)
    assert summary["causes"] == {"infrastructure_error": 1, "partly_retrieved": 1}


def test_own_metrics_action_counts_and_the_baseline_ratio(store):
    rows = [
        case(0, metrics={"lenient": 1.0}, tags={"action": "replay"}, latency_ms=10.0),
        case(1, metrics={"lenient": 0.0}, tags={"action": "replay"}, latency_ms=30.0),
        case(2, None, status="unsupported", metrics={"listing": 0.0}),
    ]
    summary = summary_of(store, rows, spec={"baseline_ms": 80})
    assert summary["metrics"] == {"lenient": 0.5, "listing": None}
    assert summary["tags"] == {"action": {"replay": 2}}
    assert (summary["n"], summary["baseline_ratio"]) == (2, 0.25)


@pytest.mark.parametrize("primary", ["accuracy", "score", "recall"])
@pytest.mark.parametrize("status", ["pending", "error", "unsupported"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_a_run_without_results_still_lists(store, primary, status, repeats):
    rows = [case(0, None, status=status, repeat=at) for at in range(repeats)]
    summary = summary_of(store, rows, primary=primary, top_k=5)
    assert not summary["accuracy"]
    assert b"NaN" not in encode(summary)
    assert len(store.leaderboard()) == len(store.runs()) == 1


EVIDENCE = {"gold_turns": 2, "gold_turns_recalled": 2, "gold_turns_in_prompt": 2, "recalled": 5}
UNTRACED = {"gold_turns": 2, "recalled": 5}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"status": "error", "error": "timeout"}, "infrastructure_error"),
        ({**EVIDENCE, "gold_turns_recalled": 0, "abstained": True}, "not_retrieved"),
        ({**EVIDENCE, "gold_turns_recalled": 1}, "partly_retrieved"),
        ({**EVIDENCE, "gold_turns_in_prompt": 1}, "cut_from_prompt"),
        ({**EVIDENCE, "prompt_cut": True}, "cut_from_prompt"),
        (EVIDENCE, "reader_wrong"),
        ({**EVIDENCE, "abstained": True}, "wrongly_abstained"),
        ({**EVIDENCE, "unanswerable": True, "abstained": False}, "should_have_abstained"),
        ({"unanswerable": True, "abstained": True}, "unknown"),
        ({"recalled": 0}, "not_retrieved"),
        (UNTRACED, "unknown"),
        ({**UNTRACED, "gold_sessions": 2, "session_ranks": [3]}, "partly_retrieved"),
        ({**UNTRACED, "gold_sessions": 1, "session_ranks": [3]}, "unknown"),
    ],
)
def test_each_miss_gets_one_cause(store, fields, cause):
    summary = summary_of(store, [case(0, False, **fields), case(1, True, **EVIDENCE)])
    assert summary["causes"] == {cause: 1}
    assert store.cases("run")["cause"].fillna("none").tolist() == [cause, "none"]


def test_an_import_without_verdicts_has_no_accuracy_and_no_rank(store):
    summary = summary_of(store, cases([None] * 4), origin="imported", has_verdicts=False)
    assert [summary[key] for key in ("n", "accuracy", "correct", "ci")] == [4, None, None, None]
    assert (summary["causes"], store.ranked()[0]["rank"]) == ({}, None)
    with pytest.raises(InputError, match="rejudge"):
        store.compare("run", "run")


def test_the_ledger_is_summed_by_stage(store):
    def call(number, stage, **fields):
        return CallRecord(call_id=str(number), phase="answer", stage=stage, model="m", **fields)

    calls = [
        call(0, "read", usd=0.5, paid_usd=0.0, listed=True, cached=True, tokens_in=7),
        call(1, "read", usd=0.25, paid_usd=0.25, error="cut off"),
        call(2, "rerank", listed=True),
    ]
    summary = summary_of(store, cases([1]), calls=calls)
    read, rerank = summary["stages"]
    keys = ("calls", "cached", "failed", "tokens_in", "usd", "paid_usd")
    assert [read[key] for key in keys] == [2, 1, 1, 7, 0.5, 0.25]
    assert rerank["usd"] is summary["paid_usd"] is None


def test_a_few_histories_that_agree_by_luck_do_not_narrow_the_shown_interval(store):
    summary = summary_of(store, cases(([1] * 7 + [0] * 3) * 3 + [1] * 8 + [0] * 2, per_history=10))
    assert summary["cluster_ci"][0] > 0.64
    assert summary["primary"]["interval"] == summary["ci"]


def test_a_small_category_shows_wilson(store):
    category = summary_of(store, cases([1, 1, 0, 1, 0, 1]))["by_category"]["even"]
    assert category["primary"]["interval"] == pytest.approx([0.0615, 0.7923], abs=1e-4)


@pytest.mark.parametrize("asked", [2, 10])
def test_a_sample_is_charged_ingest_as_the_whole_benchmark_would_be(store, asked):
    rows = cases([1, 0] * (asked // 2), per_history=10, answer_usd=0.1, history_questions=10)
    manifest = Manifest(name="run", benchmark="quiz", case_set="some")
    with RunWriter.create(store.path, manifest, rows) as writer:
        writer.journal.append("ingests", IngestRecord(history_id="h0", usd=2.0))
        writer.finish()
    summary = store.summary("run")
    assert summary["usd"] == pytest.approx(2 + 0.1 * asked)
    assert summary["usd_per_correct"] == pytest.approx(0.6)


def test_an_import_that_prices_only_its_answers_has_that_cost_and_stays_off_the_front(store):
    fields = {"origin": "imported", "cost_covers": "answering"}
    summary = summary_of(store, cases([1, 0], answer_usd=0.5), **fields)
    assert [summary[key] for key in ("usd", "ingest_usd", "usd_per_correct")] == [1, None, 1]
    assert store.ranked()[0]["pareto_cost"] is None


def test_f1_is_never_an_accuracy(store):
    summary = summary_of(store, cases([1, 0], score=0.4), primary="score", judge_id="f1-v2")
    assert (summary["primary"]["metric"], summary["primary"]["value"]) == ("f1", 0.4)
    assert summary["accuracy"] is summary["correct"] is summary["ci"] is None
    write_run(store, "judged", cases([1, 1]))
    compared = store.compare("run", "judged")
    assert [compared[key] for key in ("value_a", "value_b", "judges_differ")] == [0.4, 1, True]


def test_a_case_without_a_verdict_keeps_its_recall_and_the_run_says_so(store):
    found = {"gold_turns": 1, "recalled": 5, "turns_returned": 5}
    rows = [
        case(0, turn_ranks=[], **found),
        case(1, None, status="unsupported", turn_ranks=[1], **found),
    ]
    summary = summary_of(store, rows, top_k=5)
    assert (summary["n"], summary["accuracy"], summary["recall"]["5"]) == (1, 1, 0.5)
    assert "no verdict on 1 case" in summary["warnings"][0]


def test_a_run_known_only_by_its_recalls_ranks_and_pairs_with_measured_ones(store):
    retrieval = {"primary": "recall", "top_k": 10, "judge_id": None}
    found = {"gold_turns": 2, "recalled": 5, "turns_returned": 5, "turn_ranks": [1]}
    write_run(store, "ours", cases([None] * 8, **found), **retrieval)
    write_run(store, "scores", cases([None] * 8, score=1.0), score_name="recall@10", **retrieval)
    assert [(run["name"], run["band"]) for run in store.ranked()] == [("scores", 1), ("ours", 2)]
    assert store.compare("ours", "scores")["difference"] == 0.5
