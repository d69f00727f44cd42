"""The terminal, the page, each export and the report tell one story."""

import csv
import html
import io
import json
import re
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

from recallboard import Store
from recallboard_store.formats import FORMATS
from tests.support.downloads import page_with_downloads
from tests.support.stored_runs import case, write_run

DISPUTE = "Its makers dispute the way it was set up."
TUNED = "Its ranker was tuned on 3 of these 8 histories."
CAVEATS = [
    "Run by Acme, a rival of the system's makers.",
    DISPUTE,
    TUNED,
    "1 case failed, counted as not correct.",
    "The interval is 95%, clustered by history",
]
RIVAL = {"run_by": "Acme", "by_rival": True, "disputed": DISPUTE, "url": "https://example.org"}


@pytest.fixture
def store(store_folder):
    """Of the 40 even cases, `best` gets 36 and `theirs` 20. The filter removes the third run."""
    store = Store(store_folder)
    for name, right, usd, more in (
        ("best", 72, 0.009, {"reader": "large", "tuned_on": TUNED}),
        ("theirs", 40, 0.001, {"reader": "large", "origin": "imported", "published": RIVAL}),
        ("left-out", 80, 0.001, {"reader": "small"}),
    ):
        spent = {"answer_usd": usd, "ingest_usd": 0.0, "latency_ms": 250.0}
        rows = [case(at, at < right, history_id=f"h{at // 2 % 8}", **spent) for at in range(80)]
        if name == "best":
            rows[78].status, rows[78].correct, rows[78].error = "error", None, "Timed out"
        write_run(store, name, rows, run_tags={"reader": more["reader"]}, **more)
    return store


def words(text):
    """Without the markup of HTML, Markdown, LaTeX or the terminal."""
    text = html.unescape(re.sub(r"</?[a-z][^>]*>", " ", text))
    text = text.replace("$-$", "−").replace("$\\cdot$", "·").replace("{[}", "[")
    return " ".join(
        re.sub(r"[\\|&]", " ", re.sub(r"\\(?=\S)", "", text.replace("--", "–"))).split()
    )


def for_programs(name, content):
    """The rows, and the title with the caveats."""
    if name == "csv":
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
        return rows, rows[0]["table_caveats"]
    if name == "json":
        document = json.loads(content)
        return document["rows"], " ".join([document["title"], *document["caveats"]])
    if name == "parquet":
        table = pq.read_table(io.BytesIO(content))
        about = table.schema.metadata
        return table.to_pylist(), " ".join(
            [about[b"title"].decode(), *json.loads(about[b"caveats"])]
        )
    book = openpyxl.load_workbook(io.BytesIO(content))
    keys, *rows = book["Table"].values
    notes = " ".join(text for [text] in book["Caveats"].values)
    return [dict(zip(keys, row, strict=False)) for row in rows], notes


def in_order(text, pieces):
    return re.search(".*?".join(map(re.escape, pieces)), words(text))


def check(texts, files, shown, records, said):
    """`shown` is what people read, in order, and `records` what programs read."""
    for name in FORMATS:
        if name in ("markdown", "latex"):
            texts[name] = files[name]().decode()
        else:
            rows, notes = for_programs(name, files[name]())
            for row, expected in zip(rows, records, strict=True):
                found = {key: type(value)(row[key]) for key, value in expected.items()}
                assert found == pytest.approx(expected), name
            assert [each for each in said if each not in notes] == [], name
    for name, text in texts.items():
        assert in_order(text, shown), name
        assert [each for each in said if each not in words(text)] == [], name


def test_a_filtered_leaderboard(cli, store):
    page, files = page_with_downloads(store.path, "?category=even&where=reader=large")
    texts = {
        "terminal": cli("leaderboard", "--categories", "even", "--tag", "reader=large").stdout,
        "page": page.html,
        "report": files["export_report_figures"]().decode(),
    }
    exports = {name: files[f"export_leaderboard_{name}"] for name in FORMATS}
    shown = [
        *(
            "best",
            "tuned on these cases",
            "90.0%",
            "large",
            "$0.0100",
            "250 ms",
            "250 ms",
            "not probed",
            "36",
        ),
        *(
            "theirs",
            "disputed",
            "50.0%",
            "large",
            "$0.0020",
            "250 ms",
            "250 ms",
            "not probed",
            "20",
        ),
    ]
    records = [
        {"label": "best", "rank": 1, "value": 0.9, "usd_per_correct": 0.01},
        {"label": "theirs", "rank": 2, "value": 0.5, "usd_per_correct": 0.002, "run_by": "Acme"},
    ]
    said = [*CAVEATS, "40 cases, only even", "best has the highest accuracy, 90.0%"]
    check(texts, exports, shown, records, said)
    for name, text in texts.items():
        assert re.search("reader ?= ?large", text), name
        assert "left-out" not in text, name


def test_exports_and_the_report_keep_the_pages_order(store):
    page, files = page_with_downloads(store.path, "?sort=cost&where=reader=large")
    assert [row[0] for row in page.rows("Leaderboard")] == ["2", "1"]
    for key in ("leaderboard_markdown", "report_figures"):
        pieces = ["lowest $/correct first", "Rank", "2 theirs", "1 best"]
        assert in_order(files[f"export_{key}"]().decode(), pieces)


def test_a_comparison(cli, store):
    page, files = page_with_downloads(store.path, "compare?run=theirs&run=best")
    cli("report", "theirs", "best", "-o", "report.html")
    report = Path("report.html").read_text("utf-8").partition("(B) minus")[2].partition("<h3>")[0]
    texts = {
        "terminal": cli("compare", "theirs", "best").stdout,
        "page": page.html,
        "report": report,
    }
    exports = {name: files[f"export_comparison_{name}"] for name in FORMATS}
    figures = ("50.0%", "90.0%", "+40.0")
    shown = ["overall", *figures, "32/0", "even", *figures, "16/0", "odd", *figures, "16/0"]
    records = [
        {"category": name, "value_a": 0.5, "value_b": 0.9, "wins": wins}
        for name, wins in (("overall", 32), ("even", 16), ("odd", 16))
    ]
    check(texts, exports, shown, records, [*CAVEATS, "best is better than theirs"])
