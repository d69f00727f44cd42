"""One axis has one metric, the user's runs come first, and a run with no result shows none."""

import pytest

from recallboard import Store
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.writer import RunWriter
from tests.support.pages import Page
from tests.support.stored_runs import case, cases, write_run

PUBLISHED = {"system": "Theirs", "run_by": "Others", "by_rival": False, "url": None, "note": None}
PUBLISHED |= {"view": "as published"}


@pytest.fixture
def store(store_folder):
    return Store(store_folder)


def link(page, start):
    return next(each for each in page.links if each.startswith(start))


def test_history_keeps_metrics_apart_follows_a_rename_and_opens_the_track_in_view(store):
    found = {"gold_turns": 1, "recalled": 1, "turns_returned": 1, "turn_ranks": [1]}
    for day in (1, 2, 3):
        write_run(store, "ours", cases([1, 0] * 6), run_id=f"graded-{day}")
    for day in (1, 2):
        rows = cases([None] * 12, **found)
        write_run(store, "ours", rows, run_id=f"recall-{day}", primary="recall", top_k=10)
    store.rename("graded-2", "the good one")
    page = Page(store.path, "history")
    assert [row[1].split()[0] for row in page.rows("History")] == ["50.0%"] * 3
    page = Page(store.path, link(Page(store.path, "runs?run=recall-1"), "./history"))
    assert [row[1].split()[0] for row in page.rows("History")] == ["100.0%"] * 2
    assert "Accuracy" not in page.app.get("plotly_chart")[0].proto.spec


def test_the_users_runs_come_before_published_ones(store):
    for name in ("z-older", "a-newer"):
        write_run(store, name, cases([1, 0] * 6))
    for name in ("pub-1", "pub-2", "pub-3"):
        about = {"origin": "imported", "published": PUBLISHED, "judge_id": "theirs"}
        write_run(store, name, cases([1] * 12), **about)

    def names(address, table):
        return [row[0].split()[1] for row in Page(store.path, address).rows(table)]

    assert names("cases?run=pub-1&case=q0&tab=runs", "Other runs") == [
        *("a-newer", "z-older", "pub-3", "pub-2")
    ]
    assert names("runs", "Runs")[:2] == ["a-newer", "z-older"]
    assert Page(store.path, "cases").widget("multiselect", "Run").value == ["a-newer"]
    assert Page(store.path, "judge").widget("selectbox", "Run").value == "a-newer"
    methods = [row[0].split()[0] for row in Page(store.path, "overview").rows("Overview")]
    assert set(methods[:2]) == {"a-newer", "z-older"}
    assert len(methods) == 5


def test_agreement_opens_on_no_unrelated_run(store):
    write_run(store, "mine", cases([1, 0]))
    write_run(store, "unrelated", cases([1, 1], answer="other"), judge_id="other")
    page = Page(store.path, "judge?run=mine&tab=agreement")
    assert page.widget("selectbox", "Against").value == ""
    assert "No other judge has graded this run's answers" in page.text


def test_with_repeats_the_flips_and_their_list_agree(store):
    def rows(*verdicts):
        return [
            case(n, correct, repeat=repeat, answer="good" if correct else "poor")
            for repeat, each in enumerate(verdicts)
            for n, correct in enumerate(each)
        ]

    write_run(store, "base", rows(*[[0, 0, 1]] * 3))
    write_run(store, "new", rows([0, 0, 1], [1, 0, 1], [1, 0, 1]))
    page = Page(store.path, "compare?run=base&run=new")
    [flip] = page.rows("Flipped cases")
    assert flip[-1] == "Accuracy 67%; repeat 2 is shown good"
    listed = next(each for each in page.links if "against" in each and "case=" not in each)
    assert len(Page(store.path, listed).rows("Cases")) == 1
    opened = next(each for each in page.links if "case=" in each)
    assert "1 of 1" in Page(store.path, opened).text


def test_a_run_cancelled_before_its_first_case_shows_no_score(store):
    planned = [case(n, None, status="pending", answer=None) for n in range(4)]
    manifest = Manifest(run_id="unborn", name="unborn", benchmark="quiz", case_set="four")
    with RunWriter.create(store.path, manifest, planned) as writer:
        writer.finish()
    for address in ("runs", "runs?run=unborn", ""):
        assert "0.0%" not in Page(store.path, address).text


def test_more_runs_use_the_same_test(five_runs):
    def first_row(runs):
        page = Page(five_runs.path, "compare?" + "&".join(f"run=run-{each}" for each in runs))
        return page.rows("Comparison")[0]

    pair, among_four = first_row("01"), first_row("0123")
    # The difference and its interval are the same, and p can only rise.
    assert pair[-4] == among_four[-4]
    assert float(pair[-3].strip("< ")) <= float(among_four[-3].strip("< "))


def test_the_same_answers_under_two_judges_get_no_verdict(store):
    write_run(store, "lenient", cases([1] * 30))
    write_run(store, "strict", cases([0] * 30), judge_id="other")
    page = Page(store.path, "compare?run=lenient&run=strict")
    assert "worse" not in page.text.partition("Difference by category")[0].partition("Won/")[0]
    assert "Grade the answers again" in page.buttons


def test_the_overview_does_not_open_on_a_ranking_across_studies(store):
    for name, view in (
        ("study", "as published"),
        ("mixed-1", "one judge"),
        ("mixed-2", "one judge"),
    ):
        about = {"origin": "imported", "published": PUBLISHED | {"view": view}, "judge_id": view}
        write_run(store, name, cases([1, 0] * 6), **about)
    assert [row[0].split()[0] for row in Page(store.path, "overview").rows("Overview")] == ["study"]
