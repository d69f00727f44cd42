import re

import pytest

from recallboard_store import display
from tests.support.made_up_store import MARKUP, made_up_store, run_name
from tests.support.pages import Page
from tests.support.stored_runs import case, cases, write_run

PAGES = ("", "overview", "compare", "cases", "judge", "cost", "history", "runs")
VIEWS = (
    *("?chart=intervals", "?chart=categories", "?by=origin&sort=cost"),
    *(f"compare?run=bare&run=run-0&tab={tab}" for tab in ("flips", "settings", "cost", "latency")),
    *(f"cases?run=bare&case=q1&tab={tab}" for tab in ("evidence", "prompt", "cost", "runs")),
    *(f"judge?run=bare&tab={tab}" for tab in ("probes", "agreement", "label")),
    *(f"runs?run=bare&tab={tab}" for tab in ("figures", "calls", "about", "log")),
)


@pytest.fixture(scope="module")
def sparse_store(tmp_path_factory):
    """An import that knows nothing but its verdicts, beside a run that knows everything."""
    store = made_up_store(tmp_path_factory.mktemp("sparse"), 1)
    rows = cases([1, 0] * 60, question=None, gold=None, answer=None)
    write_run(store, "bare", rows, benchmark="locomo", origin="imported", judge_id=None)
    return store


@pytest.mark.parametrize("address", [*PAGES, *VIEWS])
def test_missing_values_are_never_shown_raw(sparse_store, address):
    text = Page(sparse_store.path, address).text
    assert not re.search(r"\b(None|nan|NaN|null)\b|<NA>", text)
    assert "No runs yet" not in text


@pytest.mark.parametrize("name", PAGES)
def test_a_mangled_link_falls_back_on_defaults(five_runs, name):
    junk = "benchmark group category where by sort page chart tab metric outcome cause against"
    page = Page(five_runs.path, f"{name}?" + "&".join(f"{each}=-1" for each in junk.split()))
    assert "<tbody><tr" in page.html
    assert "rb-notice rb-bad" not in page.html


def test_a_link_to_an_unknown_run_or_case_says_so(five_runs):
    assert "left out: run '../gone'" in Page(five_runs.path, "cases?run=../gone").text
    assert "has no case 'gone'" in Page(five_runs.path, "cases?run=run-0&case=gone").text


def test_a_damaged_run_is_named_while_the_rest_loads(own_store):
    (own_store.path / "run-1" / "cases.parquet").write_bytes(b"broken")
    page = Page(own_store.path, "")
    assert re.search(r"1 run could not be read.*run-1.cases\.parquet is damaged", page.text)
    assert len(page.rows("Leaderboard")) == 4


def test_a_run_keeps_its_colour_on_every_page_as_the_store_changes(own_store):
    def colour(address):
        pattern = rf'color:(#\w+)"[^>]*>.</span><a[^>]*>{re.escape(run_name(3))}'
        return set(re.findall(pattern, Page(own_store.path, address).html))

    before = colour("")
    own_store.archive("run-0")
    write_run(own_store, "a-newer-run", cases([1]))
    assert len(before) == 1
    assert colour("runs") == colour("compare?run=run-3&run=run-1") == before


def test_markup_in_names_is_text(own_store):
    rows = [case(number, category=MARKUP) for number in range(4)]
    write_run(own_store, MARKUP, rows, run_id="odd", benchmark=MARKUP, judge_id=MARKUP)
    for address in ("runs", "runs?run=odd", "cases?run=odd", "compare?run=odd&run=run-0"):
        page = Page(own_store.path, address)
        assert MARKUP in page.text
        assert "<img" not in page.html
        assert all(
            "<img" not in chart.proto.spec.encode().decode("unicode_escape")
            for chart in page.app.get("plotly_chart")
        )


def test_cases_are_filtered_and_searched(five_runs):
    page = Page(five_runs.path, "cases?run=run-2").set("multiselect", "Outcome", ["error"])
    [row] = page.rows("Cases")
    assert row[2:] == ["HTTP 400: too long", "! Error Infrastructure error"]
    page.set("multiselect", "Outcome", []).set("text_input", "Search", "GOLD 117")
    assert [row[1] for row in page.rows("Cases")] == ["gold 117"]


def test_next_follows_the_flips_of_a_comparison(five_runs):
    flips = five_runs.compare("run-1", "run-0")["flipped"]
    first = next(
        each
        for each in Page(five_runs.path, "compare?run=run-1&run=run-0").links
        if "case=" in each
    )
    page = Page(five_runs.path, first)
    assert f"1 of {len(flips)}" in page.text
    assert any(f"case={flips[1]['case_id']}&" in f"{each}&" for each in page.links)


def test_a_case_shows_every_other_runs_answer(five_runs):
    rows = Page(five_runs.path, "cases?run=run-0&case=q1&tab=runs").rows("Other runs")
    assert sorted(row[1] for row in rows) == ["HTTP 400: too long", *["answer 1"] * 3]


def test_a_label_and_its_note_are_stored_and_removed_apart(own_store):
    def stored():
        return own_store.labels("run-0")[["label", "note"]].fillna("").values.tolist()

    page = Page(own_store.path, "cases?run=run-0&case=q3").set("text_input", "Your note", "Vague")
    assert stored() == [["", "Vague"]]
    page.press("Wrong").press("Wrong")
    assert stored() == [["wrong", "Vague"]]
    page.press("Remove label")
    assert stored() == [["", "Vague"]]
    [row] = Page(own_store.path, "cases?run=run-0&label=note").rows("Cases")
    assert row[-1] == "Vague"


def test_blind_labels_feed_corrected_accuracy(own_store):
    for each in own_store.label_queue("run-0", 19):
        own_store.label("run-0", each["case_id"], "right")
    page = Page(own_store.path, "judge?run=run-0&tab=label")
    assert "needs 1 more label" in page.text
    assert own_store.label_queue("run-0")[0]["question"] in page.text
    assert not re.search("[✓✗]|Accepted|Rejected", page.text)
    page.press("Wrong")
    corrected = own_store.summary("run-0")["corrected_accuracy"]
    assert corrected and f"Corrected {display.percent(corrected)}" in page.text
    assert "needs 1 more label" in page.press("Undo").text


def test_two_judges_are_compared_on_the_same_answers(own_store):
    write_run(own_store, "strict", cases([1, 0, 0, 0]))
    write_run(own_store, "lenient", cases([1, 1, 0, 0]), judge_id="other", parent_run="strict")
    page = Page(own_store.path, "judge?run=strict&tab=agreement")
    assert "The judges agree on 75.0% of 4 answers" in page.text
    assert [row[0] for row in page.rows("Disputed cases")] == ["Question 1? odd"]


def test_archiving_hides_a_run_and_can_be_undone(own_store):
    page = Page(own_store.path, "runs?run=run-1").press("Archive")
    assert len(Page(own_store.path, "").rows("Leaderboard")) == 4
    assert len(Page(own_store.path, "runs?tab=archived").rows("Runs")) == 1
    page.press("Unarchive")
    assert len(own_store.summaries()) == 5


@pytest.mark.parametrize(
    "address",
    ["runs?run=run-0", "runs?tab=import", "judge?tab=label", "judge", "cases?run=run-0&case=q1"],
)
def test_a_read_only_dashboard_has_nothing_that_changes_the_store(five_runs, address):
    # These pages are served on no particular address, which counts as every interface.
    page = Page(five_runs.path, address, mode="auto")
    assert "read-only" in page.text
    assert not (len(page.app.button) or len(page.app.get("file_uploader")))
