import shutil

import pytest

from recallboard import InputError, Store
from recallboard_store import browse, index
from recallboard_store.format.records import EvidenceItem, EvidenceRecord
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def store(tmp_path):
    """`top` and `near` cannot be told apart; `cheap` is right only in category a."""
    store = Store(tmp_path)
    for name, right, usd, ms, k in (
        ("top", range(6, 60), 0.2, 50.0, 10),
        ("near", range(8, 60), 0.3, 10.0, 10),
        ("cheap", range(20), 0.1, 90.0, 5),
        ("beaten", range(40, 59), 0.4, 99.0, 5),
    ):
        rows = [
            case(at, at in right, category="abc"[at // 20], answer_usd=usd, latency_ms=ms)
            for at in range(60)
        ]
        write_run(store, name, rows, spec={"memory_options": {"depth": k}})
    return store


def column(rows, key):
    return {row["name"]: row[key] for row in rows}


def test_bands_and_fronts(store):
    rows = store.ranked()
    assert column(rows, "rank") == {"top": 1, "near": 2, "cheap": 3, "beaten": 4}
    assert [row["band"] for row in rows] == [1, 1, 2, 2]
    assert [row["pareto"] for row in rows] == [True, True, True, False]
    assert [row["pareto_cost"] for row in rows] == [True, False, True, False]
    assert [row["pareto_latency"] for row in rows] == [True, True, False, False]
    assert store.leaderboard()["band"].tolist() == [1, 1, 2, 2]


def test_the_oracle_pushes_no_memory_off_the_front(store):
    write_run(store, "gold", cases([1] * 60, answer_usd=0.0, latency_ms=0.1), memory="oracle")
    assert [row["pareto"] for row in store.ranked()] == [True, True, True, False, False]


def test_an_unknown_cost_is_not_a_free_one(store):
    write_run(store, "unpriced", cases([1] * 60, latency_ms=1.0))
    rows = store.ranked()
    assert (rows[0]["name"], rows[0]["pareto"], rows[0]["pareto_latency"]) == (
        "unpriced",
        None,
        True,
    )
    assert column(rows, "pareto")["top"]


def test_other_judges_rank_apart_and_unfinished_runs_not_at_all(store):
    write_run(store, "lenient", cases([1] * 60), judge_id="other")
    write_run(store, "unfinished", [*cases([1] * 59), case(59, None, status="pending")])
    rows = store.ranked()
    assert [row["name"] for row in rows[-2:]] == ["unfinished", "lenient"]
    assert [(row["rank"], row["band"]) for row in rows[-2:]] == [(None, None), (1, 1)]


def test_a_slice_is_ranked_on_its_own_cases(store):
    one, two = store.ranked(categories=["a"]), store.ranked(categories=["b", "a"])
    assert column(one, "correct") == {"cheap": 20, "top": 14, "near": 12, "beaten": 0}
    assert (one[0]["name"], one[0]["n"], one[-1]["band"] > 1) == ("cheap", 20, True)
    assert column(two, "correct") == {"top": 34, "near": 32, "cheap": 20, "beaten": 0}
    assert (two[0]["usd"], two[0]["subset"]) == (pytest.approx(8), "a, b")
    assert column(store.ranked(runs=["cheap", "beaten"]), "band") == {"cheap": 1, "beaten": 1}
    with pytest.raises(InputError, match="Choose from: a, b, c"):
        store.ranked(categories=["a", "z"])


def test_grouping_by_a_setting_averages_runs_without_raising_n(store):
    deep, shallow = store.grouped("memory.depth")
    assert (deep["setting"], deep["runs"], deep["n"]) == (10, ["top", "near"], 60)
    assert (deep["value"], deep["usd_per_correct"]) == pytest.approx((106 / 120, 30 / 106))
    assert deep["interval"][0] < 0.81
    assert shallow["by_category"]["a"] == 0.5


def test_a_control_is_not_averaged_into_a_setting(store):
    write_run(
        store, "gold", cases([1] * 60), memory="oracle", spec={"memory_options": {"depth": 5}}
    )
    found = [(row["runs"], row["control"]) for row in store.grouped("memory.depth")]
    assert found == [(["top", "near"], None), (["cheap", "beaten"], None), (["gold"], "ceiling")]


def test_the_cache_changes_nothing_even_when_damaged(store):
    fresh = store.ranked(categories=["a", "b"]), store.ranked()
    index._remembered.clear()
    assert (store.ranked(categories=["a", "b"]), store.ranked()) == fresh
    index._remembered.clear()
    for path in store.path.glob(".cache/**/*.json"):
        path.write_text("[1")
    assert store.ranked() == fresh[1]


def test_a_damaged_run_is_named_and_the_rest_load(store):
    (store.path / "near" / "cases.parquet").write_bytes(b"torn")
    assert len(store.ranked()) == 3
    assert list(store.problems) == ["near"]


def test_archiving_hides_a_run_and_leaves_its_files(store):
    def contents():
        return {path: path.read_bytes() for path in (store.path / "top").iterdir()}

    before = contents()
    store.archive("top")
    assert store.ranked()[0]["name"] == "near"
    assert [each["name"] for each in store.summaries(archived=True)] == ["top"]
    assert store.sql("select count(distinct run_id) n from cases")["n"][0] == 3
    assert store.summary("top")["correct"] == 54
    store.archive("top", False)
    assert (store.ranked()[0]["name"], contents()) == ("top", before)


def test_one_case_in_detail_and_across_runs(store):
    gold = [EvidenceItem(text=turn, turn_ids=[turn], gold=True) for turn in ("t1", "t2")]
    evidence = EvidenceRecord(case_id="q7", recalled=gold[:1], gold_evidence=gold)
    rows = cases([0] * 8, gold_turns=2, gold_turns_recalled=1, turn_ranks=[1], tags={"a": "b"})
    write_run(store, "shown", rows, [evidence])
    detail = browse.case_detail(store, "shown", "q7")
    assert (detail["cause"], detail["score"], detail["tags"]) == (
        "partly_retrieved",
        None,
        {"a": "b"},
    )
    assert [item["text"] for item in detail["missed_evidence"]] == ["t2"]
    others = browse.case_across_runs(store, "shown", "q7", limit=2)
    assert len(others) == 2
    with pytest.raises(InputError, match="no case 'nope'"):
        browse.case_detail(store, "shown", "nope")


def test_cases_that_every_run_misses(store):
    shutil.rmtree(store.path / "cheap")
    write_run(store, "broken", cases([None] * 60, status="error"))
    missed = browse.missed_by_all(store, browse.runs_like(store, "top"))
    assert missed["case_id"].tolist() == [f"q{at}" for at in range(6)]
    assert set(missed["runs"]) == {3}
