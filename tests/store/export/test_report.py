"""The report, the charts and the LaTeX tables, each opened by the program that a reader uses."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from recallboard import Store
from recallboard_store import charts as kinds
from recallboard_store.charts import amounts
from recallboard_store.display import Heading, Strong
from recallboard_store.export import Export
from recallboard_store.figures import Column
from recallboard_store.formats import table_bytes
from recallboard_store.printing import chart_bytes
from recallboard_store.report import report_html
from recallboard_store.tables import Table
from recallboard_store.tables.runs import groups_table
from tests.support.made_up_store import MARKUP, made_up_store, run_name
from tests.support.requirements import require
from tests.support.stored_runs import case, cases, write_run

ODD_NAME = "_$x^2$ <b>&</b> 100% 記憶"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return made_up_store(tmp_path_factory.mktemp("board"), 3)


def test_the_report_opens_offline_and_keeps_text_as_text(board, tmp_path):
    from playwright.sync_api import sync_playwright

    require(shutil.which("chromium"), "Chromium is not installed")
    path = tmp_path / "report.html"
    path.write_bytes(report_html(board, board.ranked(), cases="all", title="<i>Ours</i>"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requested = browser.new_context(offline=True).new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(path.as_uri())
        text = page.inner_text("main")
        drawn = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 0)")
        assert page.locator("b, i, script").count() == 0
        assert page.pdf().startswith(b"%PDF")
    assert [url for url in requested if not url.startswith("data:")] == [path.as_uri()]
    assert drawn == [True] * 3
    best = board.ranked()[0]
    assert f"{best['label']} has the highest accuracy, {best['accuracy']:.1%}" in text
    for expected in (
        "<i>Ours</i>",
        MARKUP,
        "Judge error rates",
        "Evidence not retrieved",
        "run locomo",
    ):
        assert expected in text


def test_a_report_holds_no_dataset_text_unless_asked(tmp_path):
    store = Store(tmp_path)
    failed = case(1, None, status="error", error="The model choked on Question 1?")
    about = {
        "command": "recallboard run custom --data /home/me/chats",
        "warnings": ["See /home/me/a"],
    }
    write_run(store, "run", [case(0), failed], **about)
    page = report_html(store, store.ranked()).decode()
    assert "1 case failed" in page
    assert "--data chats" in page
    for secret in ("Question", "gold 0", "answer 0", "/home"):
        assert secret not in page


def test_a_report_of_a_large_store_stays_small_and_says_what_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("recallboard_store.report._MOST_BYTES", 20_000)
    monkeypatch.setattr("recallboard_store.report._MOST_ROWS", 2)
    store = Store(tmp_path)
    for number in range(9):
        write_run(store, f"r{number}", cases([1, 0]), judge_id=f"judge {max(number, 2)}")
    page = report_html(store, store.ranked())
    assert len(page) < 40_000
    assert b"Not shown: 1 run" in page
    assert b"6 leaderboards" in page


def test_each_chart_names_its_runs_in_svg_and_pdf(board, tmp_path):
    ranked = [run | {"context_tokens": 100 * 9**at} for at, run in enumerate(board.ranked())]
    ranked[0]["label"] = f"{ODD_NAME}\x1b"
    for kind in kinds.BOARD_CHARTS:
        root = ElementTree.fromstring(
            chart_bytes(kinds.board_chart(kind, ranked), format_name="svg")
        )
        assert ODD_NAME in "".join(root.itertext()), kind
    require(shutil.which("pdftotext"), "Poppler is not installed")
    chart = kinds.difference_chart(board.compare_all(["run-0", "run-1", "run-2"]))
    (tmp_path / "a.pdf").write_bytes(chart_bytes(chart, format_name="pdf"))
    text = subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True)
    assert f"Difference from {run_name(0)}" in text
    assert "temporal" in text


@pytest.mark.parametrize("values", [[0.02, 0.9], [3, 3], [0], [1e-7, 2e-7], [0.5, 40_000], [-3, 8]])
@pytest.mark.parametrize("zero", [True, False])
def test_an_axis_holds_its_values_between_two_ticks_or_more(values, zero):
    axis = amounts("Cost", values, str, zero=zero)
    assert 2 <= len(axis.ticks) <= 8
    assert all(0 < axis.share(each) < 1 for each in (*values, *axis.ticks))


def test_a_charts_front_is_the_leaderboards(board):
    for kind in ("cost", "latency"):
        chart = kinds.board_chart(kind, board.ranked())
        front = {run["run_id"]: run[f"pareto_{kind}"] for run in board.ranked()}
        assert {point.series: point.strong for point in chart.points} == front


def test_a_report_of_misses_holds_no_other_case(cli, store_folder):
    write_run(Store(store_folder), "run", cases([1, 0]))
    cli("report", "--misses")
    page = Path("report.html").read_text()
    assert ("Question 0?" in page, "Question 1?" in page) == (False, True)


def test_the_default_file_is_replaced_only_if_it_is_a_report(cli, store_folder):
    write_run(Store(store_folder), "run", cases([1, 0]))
    Path("report.html").write_text("mine")
    assert "--out" in cli("report", expect=2).stderr
    assert Path("report.html").read_text() == "mine"
    cli("report", "-o", "report.html")
    cli("report", "--title", "Again")
    assert "Again" in Path("report.html").read_text()


def test_the_commands_write_files_and_refuse_what_they_cannot_draw(cli, store_folder):
    store = Store(store_folder)
    for name, judge in (("a", "one"), ("b", "one"), ("c", "other")):
        write_run(store, name, cases([1, 0], latency_ms=5.0), judge_id=judge)
    store.archive("b")
    cli("chart", "latency-spread", "a", "b", "-o", "out/spread.svg")
    assert Path("out/spread.svg").read_text().count("<svg") == 1
    assert cli.json("report", "c")["path"] == "report.html"
    assert "judge other" in Path("report.html").read_text()
    assert [row["name"] for row in cli.json("leaderboard", "a", "b")] == ["a", "b"]
    for arguments, message in [
        ("chart intervals -o a.svg", "on 2 leaderboards"),
        ("chart cost a -o a.svg", "no ranked run has a known cost"),
        ("chart compare a -o a.svg", "two runs or more"),
        ("chart pie -o a.svg", "Unknown chart 'pie'"),
        ("chart cost -o a.png", ".svg or .pdf"),
        ("report -o a.pdf", "print it from a browser"),
        ("report --benchmark nothing", "No run in"),
        ("report a --categories od", "Did you mean 'odd'"),
    ]:
        assert message in cli(*arguments.split(), expect=2).stderr
    assert not Path("a.svg").exists()


def every_table(store, format_name):
    requests = [
        Export("leaderboard", ["run-0", "run-2"]),
        Export("compare", ["run-0", "run-1", "run-2"]),
        *(Export(subject, ["run-0"]) for subject in ("categories", "cases", "calls")),
        Export("reported"),
    ]
    groups = table_bytes(groups_table(store.grouped("memory"), store.ranked()), format_name)
    return [groups, *(request.to_bytes(store, format_name) for request in requests)]


def test_markdown_has_words_for_headings_and_rounded_figures(board):
    text = b"".join(every_table(board, "markdown")).decode()
    lines = text.splitlines()
    headings = [lines[at - 1] for at, line in enumerate(lines) if line.startswith("| ---")]
    assert len(headings) == 8
    assert [line for line in headings if "_" in line] == []
    assert "run-0" not in text
    assert not pd.Series(lines).str.contains(r"\| -?\d\.\d{7}").any()


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(board, tmp_path, packages):
    require(shutil.which("pdflatex"), "LaTeX is not installed")
    every_character = ["".join(map(chr, range(at, at + 40))) for at in range(0, 0x240, 40)]
    texts = [Heading("Part"), Strong("1 ± 2†"), ODD_NAME, "“नमस्ते” 😀 … €", *every_character]
    odd = table_bytes(Table(ODD_NAME, [Column("[a]")], [{"[a]": t} for t in texts], texts), "latex")
    tables = b"\\clearpage\n".join([odd, *every_table(board, "latex")])
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_bytes(start.encode() + b"\n" + tables + rb"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1500:]
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert "Question 119?" in text
    assert f"{board.summary('run-0')['accuracy']:.1%}" in text


def test_a_quoted_claim_stands_beside_a_run_and_is_not_ranked(cli, store_folder):
    write_run(Store(store_folder), "mine", cases([1, 0]), benchmark="longmemeval-s")
    cli("report", "--quote", "AgentOS hybrid, reader router")
    page = Path("report.html").read_text("utf-8")
    board, _, beside = page.partition("Beside quoted claims")
    assert "AgentOS" not in board
    assert re.search(r"mine.*50.0%.*reader router \[reported\].*85.6%.*\$0.0090", beside, re.DOTALL)
    assert "fitted on the same 500 questions" in beside
    assert "Did you mean" in cli("report", "--quote", "AgentOS hybrid", expect=2).stderr


def test_the_chart_against_length_has_a_line_for_each_method(store_folder):
    store = Store(store_folder)
    for length, verdicts in ((8000, [1, 0]), (1000, [1, 1])):
        rows = cases(verdicts, latency_ms=length / 100, context_tokens=50)
        write_run(store, f"at-{length}", rows, spec={"history_tokens": length})
    panels = kinds.length_chart({"bm25": store.summaries()})
    assert [panel.lines for panel in panels] == [
        {"bm25": [(1000, short), (8000, long)]} for short, long in ([1, 0.5], [50, 50], [10, 80])
    ]
    assert b"Context tokens" in chart_bytes(*panels, format_name="svg")
