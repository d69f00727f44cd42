"""The report, the charts and the LaTeX tables, each opened by the program that a reader uses."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from recallboard import Store
from recallboard_store.export import charts, views
from recallboard_store.export.formats import table_bytes
from recallboard_store.export.sheet import Heading, Strong
from recallboard_store.report import report_html
from recallboard_store.store import compared_runs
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
    path.write_bytes(report_html(board, cases=True, title="<i>Ours</i>"))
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
    for expected in ("<i>Ours</i>", MARKUP, "12 of 40", "Evidence not retrieved", "run locomo"):
        assert expected in text


def test_a_report_holds_no_dataset_text_unless_asked(tmp_path):
    store = Store(tmp_path)
    failed = case(1, None, status="error", error="The model choked on Question 1?")
    about = {
        "command": "recallboard run custom --data /home/me/chats",
        "warnings": ["See /home/me/a"],
    }
    write_run(store, "run", [case(0), failed], **about)
    page = report_html(store).decode()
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
    page = report_html(store)
    assert len(page) < 40_000
    assert b"Not shown: 1 run" in page
    assert b"6 leaderboards" in page


def test_each_chart_names_its_runs_in_svg_and_pdf(board, tmp_path):
    ranked = [run | {"context_tokens": 100 * 9**at} for at, run in enumerate(board.ranked())]
    ranked[0]["label"] = ODD_NAME
    for kind in charts.BOARD_CHARTS:
        root = ElementTree.fromstring(charts.board_chart(kind, ranked).to_bytes("svg"))
        assert ODD_NAME in "".join(root.itertext()), kind
    require(shutil.which("pdftotext"), "Poppler is not installed")
    chart = charts.difference_chart(compared_runs(board, ["run-0", "run-1", "run-2"]))
    (tmp_path / "a.pdf").write_bytes(chart.to_bytes("pdf"))
    text = subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True)
    assert f"Difference from {run_name(0)}" in text
    assert "temporal" in text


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


def every_view(store):
    runs = store.ranked()
    return [
        views.leaderboard_view(store, runs=["run-0", "run-2"]),
        views.comparisons_view(compared_runs(store, ["run-0", "run-1", "run-2"])),
        views.groups_view("By memory", store.grouped("memory"), runs),
        views.categories_view(store, "run-0"),
        views.cases_view(store, "run-0"),
        views.calls_view(store, "run-0"),
        views.reported_view(store),
    ]


def test_markdown_has_words_for_headings_and_rounded_figures(board):
    text = "".join(view.to_bytes("markdown").decode() for view in every_view(board))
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
    odd = table_bytes(
        pd.DataFrame({"[a]": texts}, dtype=object), "latex", title=ODD_NAME, caveats=texts
    )
    tables = b"\\clearpage\n".join([odd, *(view.to_bytes("latex") for view in every_view(board))])
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_bytes(start.encode() + b"\n" + tables + rb"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1500:]
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert "Question 119?" in text
    assert f"{board.summary('run-0')['accuracy']:.1%}" in text
