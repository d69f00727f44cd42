"""Figures say only what the stored evidence shows, and name what they are about."""

import pytest

from recallboard import InputError, Store
from recallboard_runner.cli.judging import print_agreement
from recallboard_runner.cli.terminal import print_summary, show
from recallboard_store.caveats import run_caveats
from recallboard_store.format.names import Title, distinct_labels
from recallboard_store.format.records import CallRecord, EvidenceItem, EvidenceRecord
from recallboard_store.formats import table_bytes
from recallboard_store.tables.comparisons import comparison_table
from recallboard_store.tables.runs import leaderboard_table
from tests.support.stored_runs import case, cases, write_run

RETRIEVAL = {"primary": "recall", "top_k": 10, "judge_id": None}
ASKED = {"gold_turns": 1, "gold_sessions": 1, "recalled": 10, "session_only": 0}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def by_turn(number):
    """Finds the turn in a quarter of the cases, and its session in half."""
    turn, session = [1] * (number % 4 == 0), [1] * (number % 2 == 0)
    found = {"turn_ranks": turn, "session_ranks": session, "turns_returned": 10}
    return case(number, None, **ASKED | found)


def by_session(number):
    found = {"turn_ranks": [], "session_ranks": [2] * (number < 30), "turns_returned": 0}
    return case(number, None, **ASKED | found | {"session_only": 10})


def test_a_memory_that_cites_sessions_is_ranked_and_compared_by_session(store, capsys):
    write_run(store, "turns", [by_turn(n) for n in range(40)], **RETRIEVAL)
    write_run(store, "facts", [by_session(n) for n in range(40)], **RETRIEVAL)
    facts = store.summary("facts")
    assert (facts["recall"], facts["retrieval"]["turn"]) == (None, None)
    assert (facts["primary"]["metric"], facts["primary"]["value"]) == ("session_recall@10", 0.75)
    assert facts["causes"] == {"not_retrieved": 10}

    def board(**narrowed):
        return [(row["name"], row["primary"]["value"]) for row in store.ranked(**narrowed)]

    assert board() == [("facts", 0.75), ("turns", 0.5)]
    assert board(categories=["even"]) == [("turns", 1.0), ("facts", 0.75)]
    assert board(runs=["turns"]) == [("turns", 0.25)]
    assert store.summary("turns")["primary"]["value"] == 0.25
    show(leaderboard_table(store.ranked()))
    assert "Session recall@10" in capsys.readouterr().out

    comparison = store.compare("turns", "facts")
    assert (comparison["metric"], comparison["difference"]) == ("session_recall@10", 0.25)
    with pytest.raises(InputError, match="Use session_recall@3"):
        store.compare("turns", "facts", metric="recall@3")


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"session_only": 3, "session_ranks": [1], "gold_turns_recalled": 0}, "unknown"),
        ({"session_only": 3, "session_ranks": [1], "abstained": True}, "unknown"),
        ({"session_only": 3, "session_ranks": []}, "not_retrieved"),
        ({"session_only": 3, "session_ranks": [1], "gold_turns_in_prompt": 1}, "reader_wrong"),
        ({"gold_turns_recalled": 1, "gold_turns_cut": 0}, "unknown"),
        ({"gold_turns_recalled": 1, "gold_turns_cut": 0, "prompt_cut": True}, "unknown"),
        ({"gold_turns_recalled": 1, "gold_turns_cut": 1}, "cut_from_prompt"),
        ({"gold_turns_recalled": 0, "gold_turns_in_prompt": 1}, "reader_wrong"),
        ({"gold_turns_in_prompt": 1, "abstained": True}, "wrongly_abstained"),
    ],
)
def test_the_reader_is_blamed_only_with_the_evidence_in_its_prompt(store, stored, cause):
    write_run(store, "run", [case(0, False, **ASKED | stored)], top_k=10)
    assert store.summary("run")["causes"] == {cause: 1}


@pytest.mark.parametrize(
    ("returned", "empty", "short", "warned"),
    [([2] * 30, 0, 1, True), ([0] * 27 + [10] * 3, 0.9, 0, True), ([9] + [10] * 9, 0, 0.1, False)],
)
def test_short_and_empty_recalls_are_shown(store, capsys, returned, empty, short, warned):
    rows = [case(n, recalled=each, recall_wanted=10) for n, each in enumerate(returned)]
    summary = store.summary(write_run(store, "run", rows, top_k=10))
    assert summary["recalls"] == {"n": len(returned), "empty": empty, "short": short}
    assert bool(summary["warnings"]) == warned
    print_summary(summary)
    assert f"{empty:.1%} of {len(returned)} recalls were empty" in capsys.readouterr().out


def test_the_known_amount_is_shown_apart_from_calls_with_no_reply(store, capsys):
    call = {"phase": "answer", "stage": "read"}
    calls = [
        CallRecord(call_id="a", **call, paid_usd=0.12, budget_usd=0.12),
        CallRecord(call_id="b", **call, budget_usd=0.03, error="timed out"),
    ]
    print_summary(store.summary(write_run(store, "run", cases([True]), calls=calls)))
    assert "paid $0.1200, and at most $0.0300 for 1 call with no reply" in capsys.readouterr().out


def test_too_few_histories_give_no_bands_and_the_reason(store, capsys):
    for name, right in (("good", 30), ("poor", 12), ("bad", 0)):
        write_run(store, name, cases([n < right for n in range(30)], per_history=10))
    ranked = store.ranked()
    assert [(row["rank"], row["band"]) for row in ranked] == [(1, None), (2, None), (3, None)]
    show(leaderboard_table(ranked))
    for text in (capsys.readouterr().out, table_bytes(leaderboard_table(ranked), "csv").decode()):
        assert "these cases have 3 histories" in text
        assert "told apart" not in text


def test_a_slice_is_named_in_every_output(store):
    write_run(store, "a", cases([True] * 40), subset="sample of 40")
    write_run(store, "b", cases([False] * 40), subset="sample of 40")
    comparison = store.compare("a", "b", categories=["odd"])
    assert "only odd" in comparison_table([comparison], store.summaries()).title
    assert "accuracy in odd" in comparison["sentence"]
    title = leaderboard_table(store.ranked(categories=["odd"])).title
    assert "20 cases of a subset, only odd" in title
    assert "40" not in title


def test_runs_that_share_a_name_keep_one_label_each(store):
    write_run(store, "bm25", cases([True] * 10), run_id="day-aaaa", warnings=["Odd."])
    write_run(store, "bm25", cases([False] * 10), run_id="day-bbbb")
    assert store.summary("bm25 (aaaa)")["run_id"] == "day-aaaa"
    assert [row["label"] for row in store.ranked()] == ["bm25 (aaaa)", "bm25 (bbbb)"]
    assert "bm25 (aaaa): Odd." in run_caveats(store.ranked())
    sentence = store.compare("day-aaaa", "day-bbbb")["sentence"]
    assert sentence.startswith("bm25 (bbbb) is worse than bm25 (aaaa)")
    store.archive("day-aaaa")
    assert [store.summary(run)["label"] for run in ("day-a", "day-b")] == ["bm25 (aaaa)", "bm25"]
    clashing = {"x-1": "run", "y-1": "run", "z": "run (1)"}
    titles = {run_id: Title(name, "quiz") for run_id, name in clashing.items()}
    assert len(set(distinct_labels(titles).values())) == 3


def test_a_name_that_is_shared_across_benchmarks_is_labelled_by_the_benchmark():
    on = {"a-1": "locomo", "a-2": "beam", "a-3": "beam"}
    titles = {run_id: Title("bm25", each) for run_id, each in on.items()}
    assert list(distinct_labels(titles).values()) == ["bm25 (locomo)", "bm25 (2)", "bm25 (3)"]
    assert distinct_labels(titles, archived={"a-3"})["a-2"] == "bm25 (beam)"


def test_agreement_counts_the_answers_that_a_judge_failed_on(store, capsys):
    write_run(store, "first", cases([True] * 40))
    failed = {"status": "error", "error_stage": "judge"}
    write_run(store, "second", [case(n, n < 9, **({} if n < 9 else failed)) for n in range(40)])
    agreement = store.agreement("first", "second")
    assert [agreement[key] for key in ("n", "shared", "ungraded_a", "ungraded_b")] == [9, 40, 0, 31]
    print_agreement(agreement)
    assert "second failed or gave no verdict on 31 of 40 answers" in capsys.readouterr().out


@pytest.mark.parametrize(("text", "doubted"), [("banana", True), ("Hi.\nAl:  I moved.", False)])
def test_an_old_run_says_when_its_turn_recall_came_from_session_ids(store, text, doubted):
    old = {"session_only": None, "turn_ranks": [2], "session_ranks": [1], "turns_returned": 2}
    evidence = EvidenceRecord(
        case_id="q0",
        recalled=[EvidenceItem(text=text, turn_ids=["t1", "t2"], gold=True)],
        gold_evidence=[EvidenceItem(text="Al: I moved.", turn_ids=["t2"], gold=True)],
    )
    write_run(store, "old", [case(0, None, **ASKED | old)], [evidence], **RETRIEVAL)
    write_run(store, "new", [by_turn(0)], **RETRIEVAL)
    summary = store.summary("old")
    assert summary["recall"]["10"] == 1
    assert any("unreliable" in each for each in summary["warnings"]) == doubted
    metric = "session_recall@10" if doubted else "recall@10"
    assert store.compare("old", "new")["metric"] == metric
    assert {row["primary"]["metric"] for row in store.ranked()} == {metric}


@pytest.mark.parametrize(
    ("judge", "benchmark", "warned"),
    [
        ("match", "custom", True),
        ("match-v2", "custom", False),
        ("f1", "locomo", False),
        ("f1", "custom", True),
        ("rule", "memoryagentbench", True),
        ("rule (whole-words)", "memoryagentbench", False),
        ("rule", "personamem", True),
        ("rule", "decisions", False),
    ],
)
def test_a_run_graded_by_a_flawed_judge_says_so(store, judge, benchmark, warned):
    write_run(store, "run", cases([True]), judge_id=judge, benchmark=benchmark)
    assert any("earlier version" in each for each in store.summary("run")["warnings"]) == warned


def test_old_and_new_runs_on_one_gzipped_file_rank_together(store):
    write_run(store, "old", cases([True] * 8), dataset_checksum="gzip")
    write_run(store, "new", cases([False] * 8), packed_checksum="gzip")
    write_run(store, "plain", cases([False] * 8))
    for categories in ([], ["odd"]):
        assert [row["rank"] for row in store.ranked(categories=categories)] == [1, 2, 2]
    assert store.compare("old", "new")["notes"] == []
