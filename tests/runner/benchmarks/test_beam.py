import math
from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard_runner.benchmarks import joint_checksum
from recallboard_runner.benchmarks.beam import order_metrics, without_markers
from recallboard_runner.contracts.benchmark import Response, UnreadableVerdictError
from recallboard_store.errors import InputError
from tests.support import benchmark_files as files
from tests.support.benchmark_files import benchmark, cases_of, judged, sessions_of, turns_of


@pytest.fixture
def history(tmp_path):
    [loaded] = benchmark("beam-100k").histories(files.beam_folder(tmp_path / "7"))
    return loaded


@pytest.fixture
def case(history):
    return {each.gold.category: each for each in cases_of(history)}


def test_batches_are_dated_sessions_and_evidence_is_flattened(history, case):
    assert [each.date for each in sessions_of(history)] == [
        datetime(2024, 3, 15),
        datetime(2024, 4, 2),
    ]
    assert [turn.text for turn in turns_of(history)][::2] == [
        "I chose leek seeds.",
        "I dug the bed",
    ]
    assert case["event_ordering"].gold.turn_ids == ["0", "2"]
    assert case["knowledge_update"].gold.turn_ids == ["0"]
    assert case["abstention"].gold.unanswerable
    assert len({(each.query.instructions, each.query.date) for each in case.values()}) == 1


def test_every_layout_gives_the_same_history(tmp_path, history):
    first, second = ([batch] for batch in files.beam_nested_chat())
    plans = [{"plan-1": first, "plan-2": None}, {"plan-1": None, "plan-2": second}]
    flat = files.beam_row("7", files.beam_batches())
    files.write_parquet(tmp_path / "100K-00000-of-00001.parquet", [flat])
    files.write_parquet(tmp_path / "10M-00000-of-00002.parquet", [files.beam_row("7", plans)])
    files.write_parquet(tmp_path / "10M-00001-of-00002.parquet", [files.beam_row("8", plans)])
    files.beam_folder(tmp_path / "github/chats/10M/7", plans)

    assert list(benchmark("beam-100k").histories(tmp_path)) == [history]
    assert list(benchmark("beam-10m").histories(tmp_path / "github")) == [history]
    seven, eight = benchmark("beam-10m").histories(tmp_path)
    assert (seven, eight.id) == (history, "8")


def test_another_sizes_data_is_refused(tmp_path):
    files.beam_folder(tmp_path / "500K/1")
    with pytest.raises(InputError, match="Run beam-500k"):
        list(benchmark("beam-100k").histories(tmp_path / "500K"))


def test_a_repeated_message_id_is_not_evidence(tmp_path):
    [history] = benchmark("beam-10m").histories(
        files.beam_folder(tmp_path, files.beam_nested_chat() * 2)
    )
    assert len({turn.id for turn in turns_of(history)}) == 8
    assert not any(each.gold.turn_ids for each in cases_of(history))


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("Is it 3? ->->  12,4", "Is it 3?"),
        ("Why? ->-> 2,", "Why?"),
        ("One ->-> 1,2\n\n3 more", "One\n\n3 more"),
        ("a->b -> 1,2", "a->b -> 1,2"),
    ],
)
def test_only_the_marker_is_stripped(text, clean):
    assert without_markers(text) == clean


@pytest.mark.parametrize(("scoring", "score"), [("corrected", 0.75), ("upstream", 0.5)])
def test_half_credit_and_the_question_are_lost_only_upstream(case, scoring, score):
    bench = benchmark("beam-100k", scoring=scoring)
    verdict, prompts = judged(bench, case["knowledge_update"], ["1", "**0.5**"], "Leeks")
    assert (verdict.score, verdict.correct) == (score, False)
    assert ("Which seeds" in prompts[0]) == (scoring == "corrected")
    assert bench.variant == (None if scoring == "corrected" else "upstream")


@pytest.mark.parametrize("reply", ["0.7", "1 or 0", "10", "", "yes", ".5 maybe"])
def test_an_unreadable_credit_is_a_judge_error(case, reply):
    with pytest.raises(UnreadableVerdictError):
        judged(benchmark("beam-100k"), case["abstention"], [reply])


def test_event_order_is_scored_by_tau_not_by_nuggets(case):
    replies = ["1", "1", "0.5", "2", "1", "3"]
    verdict, _ = judged(benchmark("beam-100k"), case["event_ordering"], replies, "dig\n\nsow\nwet")
    # Two of the three pairs are in order, so tau is 1/3.
    assert verdict.score == pytest.approx(2 / 3)
    assert verdict.metrics["nugget_score"] == pytest.approx(2.5 / 3)
    assert verdict.metrics["event_order_f1"] == 1


def test_upstream_counts_a_blank_line_as_an_event(case):
    bench = benchmark("beam-100k", scoring="upstream")
    replies = ["1", "1", "0.5", "1", "2", "3"]
    verdict, _ = judged(bench, case["event_ordering"], replies, "sow\n\ndig\nwet")
    # Of six pairs, the blank line's with the last two events are out of order.
    assert verdict.score == pytest.approx((2 / 6 + 1) / 2)
    assert verdict.metrics["event_order_tau_x_f1"] == pytest.approx(2 / 3 * 6 / 7)
    assert verdict.metrics["nugget_score"] == pytest.approx(2.5 / 3)


def test_missing_events_tie_last_and_a_repeat_earns_nothing(case):
    replies = ["0", "0", "0", "1", "1"]
    verdict, _ = judged(benchmark("beam-100k"), case["event_ordering"], replies, "sow\nsow again")
    # Three pairs agree, two disagree, and one of the six is tied in the answer.
    assert verdict.score == pytest.approx((1 / math.sqrt(6 * 5) + 1) / 2)


@given(st.integers(1, 5), st.lists(st.integers(1, 5) | st.sampled_from("xy"), unique=True))
def test_tau_is_always_defined_and_full_for_the_right_order(events, lines):
    lines = [each for each in lines if isinstance(each, str) or each <= events]
    assert all(0 <= value <= 1 for value in order_metrics(events, lines).values())
    assert set(order_metrics(events, list(range(1, events + 1))).values()) == {1}
    assert set(order_metrics(events, []).values()) == {0}


@pytest.mark.parametrize(
    ("ability", "answer", "score"),
    [
        ("knowledge_update", "Leek seeds.", 0.75),
        ("knowledge_update", "The response should state something.", 0),
        ("abstention", "That is not mentioned.", 1),
        ("abstention", "Clay.", 0),
        ("event_ordering", "\n".join(files.EVENTS), 1),
        ("event_ordering", "\n".join(reversed(files.EVENTS)), 0),
    ],
)
def test_the_keyless_scorer(case, ability, answer, score):
    verdict = benchmark("beam-100k").grade(case[ability], Response(answer))
    assert verdict.score == pytest.approx(score)


@pytest.mark.parametrize(
    ("size", "turns"), [("100k", [188, 232, 310]), ("500k", [1024]), ("1m", [1802])]
)
def test_the_real_conversations(public_data, size, turns):
    histories = list(benchmark(f"beam-{size}").histories(public_data / "beam"))
    assert [len(turns_of(each)) for each in histories] == turns
    for each in histories:
        abilities = Counter(case.gold.category for case in cases_of(each))
        assert list(abilities.values()) == [2] * 10
        assert sum(bool(case.gold.turn_ids) for case in cases_of(each)) == 18
        assert not any("->->" in turn.text for turn in turns_of(each))


@pytest.mark.parametrize(("size", "files"), [("100k", 1), ("1m", 1), ("10m", 2)])
def test_the_download_is_a_known_release(size, files):
    bench = benchmark(f"beam-{size}")
    assert len(bench.downloads) == files
    assert joint_checksum([each.sha256 for each in bench.downloads]) in bench.releases
