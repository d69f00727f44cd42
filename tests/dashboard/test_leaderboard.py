import re

from recallboard import Store
from recallboard_store import display
from recallboard_store.charts import board_chart
from tests.support.pages import Page
from tests.support.stored_runs import cases, write_run


def test_a_slice_shows_the_stores_figures_for_it(five_runs):
    filters = ["reader=small-model", "memory=mem0", "memory=observational", "memory=bm25"]
    address = "?category=temporal&category=multi-hop&where=" + "&where=".join(filters)
    page = Page(five_runs.path, address)
    assert re.search("60 cases, only .*temporal.* · where reader = small-model", page.text)
    ranked = five_runs.ranked(categories=["temporal", "multi-hop"], runs=["run-1", "run-4"])
    for row, run in zip(page.rows("Leaderboard"), ranked, strict=True):
        interval = display.percent_range(run["primary"]["interval"])
        assert run["name"] in row[1]
        assert row[2] == f"{display.percent(run['accuracy'])} {interval}"
        assert row[3:5] == [str(run["band"]), display.dollars(run["usd_per_correct"])]
        assert str(run["correct"]) in row


def test_a_group_leads_to_its_runs(five_runs):
    page = Page(five_runs.path, "").set("selectbox", "Group by", "reader")
    assert [row[:2] for row in page.rows("Leaderboard")] == [
        [group["setting"], str(len(group["runs"]))] for group in five_runs.grouped("reader")
    ]
    address = next(each for each in page.links if "where=reader%3Dsmall-model" in each)
    assert len(Page(five_runs.path, address).rows("Leaderboard")) == 2


def test_controls_stand_apart_from_the_groups(store_folder):
    for memory, verdicts in (("oracle", [1, 1]), ("bm25", [1, 0]), ("dense", [0, 0])):
        reader = "small" if memory == "dense" else "large"
        write_run(Store(store_folder), memory, cases(verdicts * 6), memory=memory, reader=reader)
    rows = Page(store_folder, "?by=reader").rows("Leaderboard")
    assert [(row[0], row[2].split()[0]) for row in rows] == [
        ("large", "50.0%"),
        ("small", "0.0%"),
        ("large [control: ceiling]", "100.0%"),
    ]


def test_reported_rows_stay_out_of_the_ranking(five_runs):
    page = Page(five_runs.path, "")
    assert "Reported by others" not in page.text
    page.set("toggle", "Reported rows", True)
    assert len(page.rows("Leaderboard")) == 5
    assert all("reported" in row[0] and row[-1] for row in page.rows("Reported rows"))


def test_retrieval_only_runs_rank_by_recall_on_a_board_of_their_own(own_store):
    for name, ranks in (("worse", []), ("better", [1])):
        rows = cases([None] * 12, gold_turns=1, recalled=1, turns_returned=1, turn_ranks=ranks)
        write_run(own_store, name, rows, benchmark="locomo", primary="recall", top_k=10)
    page = Page(own_store.path, "")
    [[_, metric, names]] = page.rows("Other leaderboards")
    assert (metric, names) == ("Recall@10", "better; worse")
    address = [each for each in page.links if "group=" in each][-1]
    rows = Page(own_store.path, address).rows("Leaderboard")
    assert [(row[0], row[2].split()[0]) for row in rows] == [("1", "100.0%"), ("2", "0.0%")]


def test_too_few_histories_give_no_bands_and_the_reason(store_folder):
    for name, verdict in (("good", 1), ("bad", 0)):
        write_run(Store(store_folder), name, cases([verdict] * 30, per_history=10))
    text = Page(store_folder, "").text
    assert "No bands: the test needs" in text
    assert "cannot be told apart" not in text


def test_a_session_level_board_shows_short_recalls_and_compares_by_session(store_folder):
    found = {"gold_turns": 1, "gold_sessions": 1, "session_ranks": [1], "recall_wanted": 10}
    for name, more in (
        ("turns", {"recalled": 10, "turns_returned": 10, "turn_ranks": [1], "session_only": 0}),
        ("sessions", {"recalled": 2, "turns_returned": 0, "turn_ranks": [], "session_only": 2}),
    ):
        rows = cases([None] * 12, **found, **more)
        write_run(Store(store_folder), name, rows, primary="recall", top_k=10)
    page = Page(store_folder, "")
    assert "Session recall@10" in page.text
    assert "Short recalls" in page.text
    comparison = next(each for each in page.links if each.startswith("./compare?run"))
    assert "session recall@10 +0.0 points" in Page(store_folder, comparison).text


def test_a_crowded_trade_off_keeps_the_runs_that_no_other_beats(five_runs):
    [run, *_] = five_runs.ranked()
    board = [run | {"run_id": f"r{at}", "p50_ms": 200.0 - at} for at in range(101)]
    chart = board_chart("latency", board, most=100)
    assert "Only 30 of 101 runs are drawn." in chart.notes
    assert [point.series for point in chart.points if point.strong] == ["r100"]
    assert len(board_chart("latency", board).points) == 101
