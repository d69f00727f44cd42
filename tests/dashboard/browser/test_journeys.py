"""What a user does, in Chromium, against real dashboard and run processes."""

import csv
import io
import json
from contextlib import closing

from playwright.sync_api import expect

from recallboard_runner.llm import DEFAULT_MODEL
from recallboard_store import display
from tests.support.browser import Visitor, dashboard
from tests.support.fake_openai import usual
from tests.support.made_up_store import MARKUP, run_name


def test_a_failed_case_is_two_clicks_from_the_leaderboard(visitor, store):
    visitor.jump("?benchmark=locomo").follow("misses", then="Misses by cause")
    visitor.follow(MARKUP, then="Recalled memories")
    expect(visitor.main.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(visitor.main).to_contain_text("Wrong")
    expect(visitor.main).to_contain_text(f"The fact behind {MARKUP}")
    assert visitor.main.locator("img, b, .katex").count() == 0

    visitor.main.get_by_role("button", name="Bad key").first.click()
    visitor.sees("Bad answer key")
    assert store.labels("run-0")[["case_id", "label"]].values.tolist() == [["q0", "bad_key"]]

    visitor.follow("Prompt", then=f"Answer this: {MARKUP}")
    visitor.follow("Next", then="2 of 29")
    visitor.page.go_back()
    visitor.sees("1 of 29")


def test_widgets_keep_their_values_from_page_to_page(visitor):
    visitor.jump("compare?run=run-1").choose("Memory", "full-context", visitor.sidebar)
    expect(visitor.sidebar).to_contain_text("--memory full-context")
    for path in ("cases?run=run-1", "compare?run=run-1"):
        visitor.settle().jump(path).sees(run_name(1))
        expect(visitor.main.get_by_test_id("stMultiSelect").first).to_contain_text(run_name(1))
        for label, value in (("Benchmark", "synthetic"), ("Memory", "full-context")):
            expect(visitor.sidebar.get_by_role("combobox", name=label)).to_have_value(value)


def test_a_link_reopens_the_view(visitor):
    visitor.jump("?benchmark=locomo")
    visitor.choose("Category", "temporal")
    visitor.sees("only temporal")
    visitor.choose("Setting", "reader = small-model")
    expect(visitor.rows("Leaderboard")).to_have_count(2)
    visitor.settle().follow("Intervals", then="with 95% interval")
    address, rows = visitor.page.url, visitor.rows("Leaderboard").all_inner_texts()

    visitor.open(address).sees("with 95% interval")
    assert visitor.rows("Leaderboard").all_inner_texts() == rows


def test_a_downloaded_comparison_equals_the_command_lines(visitor, store, cli):
    visitor.jump("compare?run=run-2")
    visitor.choose("Runs, baseline first", run_name(0))
    visitor.sees("is better than")
    downloaded = visitor.download("comparison", "JSON")

    printed = cli.json("compare", "run-2", "run-0", "--store", store.path)
    parts = {"overall": printed, **printed["by_category"]}
    rows = json.loads(downloaded)["rows"]
    assert [row["category"] for row in rows] == list(parts)
    for row in rows:
        part = parts[row["category"]]
        assert [row["ci_low"], row["ci_high"]] == part["ci"]
        assert all(row[key] == part[key] for key in ("difference", "p_value", "wins", "losses"))


def test_imported_locomo_runs_are_compared_down_to_a_flipped_case(visitor, store, cli, public_data):
    results = public_data / "results" / "locomo-audit"
    first = results / "full_context_gpt-4o-mini-cot.json"
    base = cli.json(
        "import", first, "--benchmark", "locomo", "--name", "base", "--store", store.path
    )
    visitor.jump("runs?tab=import")
    visitor.main.locator("input[type=file]").set_input_files(
        results / "full_context_gpt-4.1-mini-cot.json"
    )
    visitor.sees("Cases1,540")
    for shown in (
        visitor.main.get_by_role("button", name="Import"),
        visitor.rows("First cases").first,
    ):
        expect(shown).to_be_in_viewport()
    visitor.sees("Benchmarklocomo")
    visitor.main.get_by_role("button", name="Import", exact=True).click()
    visitor.sees("92.7%")

    visitor.follow("On the leaderboard", then="1,540 cases")
    visitor.follow("compare with", then="base is worse than full_context_gpt-4.1-mini-cot")
    visitor.rows("Flipped cases").first.get_by_role("link").click()
    visitor.sees("All matching cases")
    expect(visitor.main).to_contain_text("Correct")
    expect(visitor.main).to_contain_text("Wrong")
    assert base["run_id"] in visitor.page.url


def test_an_imports_error_is_in_view(visitor):
    table = {"name": "mine.csv", "mimeType": "text/csv", "buffer": b"just,some\nwords,here\n"}
    visitor.jump("runs?tab=import").main.locator("input[type=file]").set_input_files(table)
    expect(visitor.main.get_by_role("alert")).to_be_in_viewport(ratio=1)


def _review(visitor, command):
    expect(visitor.sidebar).to_contain_text(command)
    visitor.settle().press("Check and estimate", visitor.sidebar)
    expect(visitor.sidebar).to_contain_text("Start run")
    visitor.settle()


def test_a_run_from_the_sidebar_reaches_the_leaderboard(visitor, new_store):
    visitor.open().sees("Run the demo")
    visitor.type("Sample", "40", visitor.sidebar)
    _review(visitor, "recallboard run synthetic --sample 40")
    expect(visitor.sidebar).to_contain_text("40 cases · 0 model calls")
    visitor.sidebar.get_by_role("button", name="Start run").dblclick()
    visitor.sees("Archive")
    [run] = new_store.summaries()
    assert len(list(new_store.path.glob(".jobs/*/job.json"))) == 1

    visitor.go_to("Leaderboard", then="What the columns mean")
    expect(visitor.rows("Leaderboard")).to_contain_text(display.percent(run["accuracy"]))
    [row] = csv.DictReader(io.StringIO(visitor.download("leaderboard", "CSV").decode("utf-8-sig")))
    assert (row["run_id"], float(row["accuracy"])) == (run["run_id"], run["accuracy"])
    visitor.follow("misses", then="Misses by cause")
    visitor.rows("Cases").first.get_by_role("link").click()
    visitor.sees("Recalled memories").sees("Wrong")


def test_a_run_outlives_tab_and_server_and_is_cancelled_and_resumed(
    browser, visitor, new_store, model_server, environment
):
    def stall_after_ten(request):
        response = usual(request)
        response.delay = 3600 if len(model_server.calls) > 10 else 0
        return response

    model_server.respond = stall_after_ten
    with (
        dashboard(new_store.path, **environment) as address,
        closing(Visitor(browser, address)) as first,
    ):
        first.open().choose("Reader", DEFAULT_MODEL, first.sidebar)
        expect(first.sidebar).to_contain_text(f"--reader {DEFAULT_MODEL}")
        first.settle().type("Sample", "30", first.sidebar)
        _review(first, "--sample 30")
        first.press("Start run", first.sidebar)
        path = first.sees("10 of 30 cases").page.url.removeprefix(f"{address}/")

    visitor.open(path).sees("10 of 30 cases").press("Cancel")
    visitor.sees("Waiting for the calls in flight").press("Stop now")
    visitor.sees("Incomplete: 20 pending")
    model_server.respond = usual
    visitor.press("Resume")
    visitor.sees("20 cases").press("Start at this estimate")
    visitor.sees("Rejudge").follow("Log", then="Continue with")
    assert environment["OPENAI_API_KEY"] not in visitor.page.content()
    [run] = new_store.summaries()
    assert (run["status"], run["n"], run["errors"]) == ("complete", 30, 0)
