"""The first screen answers, and every list can be stepped through."""

import json
import re

import pytest

from recallboard import Store
from recallboard_dashboard.ui import charts as painted
from recallboard_store.format.records import EvidenceRecord
from tests.support.downloads import page_with_downloads
from tests.support.pages import Page
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def store(store_folder):
    return Store(store_folder)


def link(page, pattern):
    return next(each for each in page.links if re.search(pattern, each))


def test_the_first_screen_ranks_real_runs_and_compares_the_two_best(store):
    for name, right in (("oracle", 40), ("good", 30), ("poor", 10), ("none", 0)):
        write_run(store, name, cases([1] * right + [0] * (40 - right)), memory=name)
    page = Page(store.path, "")
    assert re.search('rb-answer">[^<]*good', page.html)
    rows = page.rows("Leaderboard")
    assert [row[0] for row in rows] == ["1", "2", "–", "–"]
    assert ("ceiling" in rows[2][1], "floor" in rows[3][1]) == (True, True)
    assert rows[0][-1] == "30"
    assert all("run=good" in each for each in page.links if each.startswith("./compare"))
    assert "good is better than poor" in Page(store.path, "compare").text
    assert Page(store.path, "cases").widget("multiselect", "Run").value == ["poor"]
    assert Page(store.path, "judge").widget("selectbox", "Run").value == "poor"


def test_a_caveat_sits_on_the_row_that_it_concerns(store):
    write_run(store, "plain", cases([1, 0] * 10))
    write_run(store, "flawed", cases([1, 1] * 10), warnings=["Half of it is missing."])
    page = Page(store.path, "")
    assert ["Half of it" in row[1] for row in page.rows("Leaderboard")] == [True, False]
    assert page.text.count("Half of it") == 1


@pytest.mark.parametrize("query", ["group=gone", "category=gone", "where=memory%3Dgone", "by=gone"])
def test_a_link_that_no_longer_applies_says_so(five_runs, query):
    assert re.search(r"left out: [\w ]+ '[\w=]*gone'", Page(five_runs.path, f"?{query}").text)


def test_with_repeats_cases_are_counted_once_and_misses_as_the_store_counts_them(store):
    rows = [case(n, n > repeat, repeat=repeat) for repeat in (0, 1) for n in range(4)]
    write_run(store, "twice", rows)
    page = Page(store.path, "cases")
    assert "4 cases, 8 answers" in page.text
    bars = json.loads(page.app.get("plotly_chart")[0].proto.spec)["data"][-1]["x"]
    assert bars == list(store.summary("twice")["causes"].values()) == [1.5]


def test_links_from_a_slice_by_a_fact_keep_to_it(store):
    for name, ranks in (("worse", []), ("better", [1])):
        found = {"gold_turns": 1, "recalled": 1, "turns_returned": 1, "turn_ranks": ranks}
        rows = [
            case(n, None, evidence_age=n / 40, evidence_length=5, latency_ms=n, **found)
            for n in range(40)
        ]
        write_run(store, name, rows, primary="recall", top_k=10)
    board = Page(store.path, "?category=age=oldest&chart=categories")
    assert "10 misses" in board.text
    assert "10 cases" in Page(store.path, link(board, "outcome=wrong")).text
    assert "5 cases" in Page(store.path, link(board, "category=even")).text
    pair = Page(store.path, "compare?run=worse&run=better&category=age=oldest&tab=latency")
    assert "10 cases" in Page(store.path, link(pair, "against=worse")).text
    assert json.loads(pair.app.get("plotly_chart")[-1].proto.spec)["data"][-1]["x"] == [34.5] * 2


def test_misses_by_cause_follow_the_filters(five_runs):
    page = Page(five_runs.path, "cases?run=run-2&q=question+11")
    bars = json.loads(page.app.get("plotly_chart")[0].proto.spec)["data"][-1]["x"]
    assert sum(bars) == sum("Correct" not in row[-1] for row in page.rows("Cases")) > 0


def test_disputed_cases_are_stepped_through_with_both_replies(store):
    write_run(store, "strict", cases([1, 0, 0, 0], judge_reply="Too vague."))
    rows = cases([1, 1, 0, 1], judge_reply="Close enough.")
    write_run(store, "lenient", rows, judge_id="other", parent_run="strict")
    page = Page(store.path, link(Page(store.path, "judge?run=strict&tab=agreement"), "case=q1"))
    assert all(each in page.text for each in ("1 of 2", "Too vague.", "Close enough."))
    assert "2 of 2" in Page(store.path, link(page, "case=q3")).text


def test_a_label_that_moves_a_case_out_of_its_list_keeps_the_place(own_store):
    listed = Page(own_store.path, "cases?run=run-4&cause=not_retrieved").links
    before, opened, after = [each for each in listed if "case=" in each][3:6]
    page = Page(own_store.path, opened).press("Bad key")
    assert "not among the" in page.text
    assert {before, after} <= set(page.links)


def test_a_case_shows_its_rubric_and_why_its_cause_is_unknown(store):
    details = json.dumps({"rubric": ["Names the dog"], "evidence": ["Rex is Ann's dog."]})
    write_run(store, "only", [case(0, False)], [EvidenceRecord(case_id="q0", gold_details=details)])
    text = Page(store.path, "cases?run=only&case=q0").text
    assert "Gold rubric • Names the dog Gold evidence • Rex is Ann's dog." in text
    assert "unknown. The run does not record what was recalled." in text


def test_a_judges_error_rate_leads_to_its_probes(five_runs):
    page = Page(five_runs.path, "judge?run=run-0")
    assert (
        "2 wrong answers that it accepted" in Page(five_runs.path, link(page, "kind=specific")).text
    )
    assert (
        "1 right answer that it rejected"
        in Page(five_runs.path, link(page, "kind=paraphrase")).text
    )


def test_a_renamed_run_has_its_new_name_everywhere(own_store):
    page = Page(own_store.path, "runs?run=run-1")
    assert "1 to 200 characters" in page.submit("Save the name", **{"New name": " "}).text
    page.submit("Save the name", **{"New name": "The one"})
    assert own_store.resolve("The one") == "run-1"
    for address in ("", "runs", "compare"):
        assert "The one" in Page(own_store.path, address).text
    _, files = page_with_downloads(own_store.path, "cases?run=run-1")
    assert b"The one" in files["export_cases_csv"]()


def test_a_read_only_dashboard_gives_no_advice_for_its_owner(five_runs):
    text = Page(five_runs.path, "", mode="read-only").text
    assert "It was started that way" in text
    assert "loopback" not in text


def test_a_finding_marks_its_row_and_opens_its_cases(store):
    rows = [case(n, answer="I don't know." if n < 30 else f"answer {n}") for n in range(40)]
    write_run(store, "suspect", rows, origin="imported")
    write_run(store, "plain", cases([1, 0] * 20))
    assert ["finding" in row[1] for row in Page(store.path, "").rows("Leaderboard")] == [
        True,
        False,
    ]
    cases_behind = link(Page(store.path, "runs?run=suspect"), "finding=")
    assert "30 cases" in Page(store.path, cases_behind).text


def test_the_overview_has_a_column_for_each_benchmark_and_the_spread_over_seeds(store):
    for benchmark in ("one", "two"):
        for seed, right in enumerate((10, 20)):
            spec = {"benchmark": benchmark, "memory": "bm25", "method_seed": seed}
            rows = cases([1] * right + [0] * (40 - right))
            write_run(
                store, "bm25", rows, run_id=f"{benchmark}-{seed}", benchmark=benchmark, spec=spec
            )
    [row] = Page(store.path, "overview").rows("Overview")
    assert row == ["bm25", *["37.5% ± 17.7"] * 2]


def test_a_wide_overview_goes_on_in_a_table_without_empty_rows(store):
    for number in range(3):
        write_run(store, f"method-{number}", cases([1, 0]), benchmark=f"quiz-{number}")
    page = Page(store.path, "overview?categories=1")
    assert (len(page.rows("Overview")), page.html.count("<tr><td")) == (2, 3)


def test_results_are_shown_against_their_context(store):
    for name, tokens in (("long", 1308), ("short", 349)):
        write_run(store, name, cases([1, 0] * 10, context_tokens=tokens))
    page = Page(store.path, "?chart=context")
    assert {row[-2] for row in page.rows("Leaderboard")} == {"1,308", "349"}
    assert "1308" in page.app.get("plotly_chart")[0].proto.spec


def test_every_chart_can_be_saved(five_runs, monkeypatch):
    charts = []
    monkeypatch.setattr(painted, "download_menu", lambda *given: charts.append(given))
    tabs = (f"?chart={tab}&by=reader" for tab in ("costs", "categories", "intervals"))
    for address in (*tabs, "compare?tab=latency", "cases?run=run-1&run=run-2", "judge"):
        Page(five_runs.path, address)
    saved = {name: make("svg") for title, name, _, make in charts if title == "Save chart"}
    assert len(saved) == 7
    assert all(b"<svg" in each for each in saved.values())
    assert b"Evidence not retrieved" in saved["causes-chart"]
