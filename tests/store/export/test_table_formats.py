import csv
import io
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from recallboard_runner.cli import terminal
from recallboard_store.figures import Column
from recallboard_store.formats import FORMATS, table_bytes
from recallboard_store.scrub import scrub
from recallboard_store.tables import Table

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "{=1+1}"]
CAVEAT = "The judge is lenient"
TABLE = pd.DataFrame(
    {
        "text": FORMULAS,
        "rate": [-0.25, 1 / 3, np.nan, 0, 1, np.inf],
        "count": pd.array([1, None, 3, 4, 5, 6], "Int64"),
        "ranks": [np.array([1, 2]), None, None, None, None, None],
        "tags": [{}, {"a": "b"}, None, None, None, None],
    }
)


def export(name, table=TABLE):
    return table_bytes(Table("Runs", [Column(key, key) for key in table], table, [CAVEAT]), name)


def test_csv_disarms_text_and_leaves_numbers_alone():
    rows = list(csv.DictReader(io.StringIO(export("csv").decode())))
    assert [row["text"] for row in rows[:5]] == [f"'{text}" for text in FORMULAS[:5]]
    assert [row["rate"] for row in rows[:3]] == ["-0.25", repr(1 / 3), ""]
    assert (rows[0]["ranks"], rows[0]["table_caveats"]) == ("[1, 2]", f"Runs. {CAVEAT}")


def test_xlsx_holds_text_as_text_and_numbers_as_numbers():
    book = openpyxl.load_workbook(io.BytesIO(export("xlsx")))
    cells = book["Table"]["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in FORMULAS]
    assert (book["Table"]["B2"].value, book["Table"]["B4"].value) == (-0.25, None)
    assert book["Caveats"]["A2"].value == CAVEAT


def test_xlsx_says_when_it_cuts_a_cell():
    book = openpyxl.load_workbook(io.BytesIO(export("xlsx", pd.DataFrame({"a": ["x" * 40_000]}))))
    assert "cut" in book["Caveats"]["A3"].value


def test_json_and_parquet_keep_values_nulls_and_caveats():
    document = json.loads(export("json"), parse_constant=pytest.fail)
    table = pq.read_table(io.BytesIO(export("parquet")))
    for rows in (document["rows"], table.to_pylist()):
        assert [row["text"] for row in rows] == FORMULAS
        assert [row["rate"] for row in rows] == [-0.25, 1 / 3, None, 0, 1, None]
        assert [row["count"] for row in rows[:2]] == [1, None]
    assert document["caveats"] == json.loads(table.schema.metadata[b"caveats"]) == [CAVEAT]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("markdown", r"| \[a\](b) \| \<i\> \$5 \& 9% a_b \\ | 0.3333 |"),
        (
            "latex",
            r"{[}a](b) \textbar{} \textless{}i\textgreater{} \$5 \& 9\% a\_b \textbackslash{} "
            r"& 0.3333 \\",
        ),
    ],
)
def test_markup_is_escaped(name, row):
    text = export(name, pd.DataFrame({"a": ["[a](b) | <i>\n$5 & 9% a_b \\"], "b": [1 / 3]}))
    assert row in text.decode().splitlines()
    assert CAVEAT in text.decode()


@pytest.mark.parametrize("name", FORMATS)
def test_a_table_without_rows_keeps_its_columns(name):
    content = export(name, TABLE[:0])
    if name == "xlsx":
        assert openpyxl.load_workbook(io.BytesIO(content))["Table"]["B1"].value == "rate"
    elif name == "json":
        assert json.loads(content)["rows"] == []
    else:
        assert b"rate" in content


def test_a_narrow_terminal_breaks_tables_between_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    row = {"run": "first", "a": "10.9–15.3%", "b": "1,234 ms", "c": "$0.001234"}
    terminal.show(Table("Runs", [Column("run"), *(Column(key, write=str) for key in "abc")], [row]))
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "first" in line]
    assert rows == [["first", "10.9–15.3%", "1,234", "ms"], ["first", "$0.001234"]]


@pytest.mark.parametrize(
    ("warning", "public"),
    [
        ("2 cases failed. Most common cause: HTTP 400: my chat", "2 cases failed."),
        ("The judge's reply to 'Ann's biopsy' was cut.", "The judge's reply to … was cut."),
        ('No history of "ann" or bob@example.org was found.', "No history of … or … was found."),
    ],
)
def test_what_a_warning_quotes_stays_in_the_store(warning, public):
    assert scrub({"warnings": [warning], "answer": warning}) == {
        "warnings": [public],
        "answer": warning,
    }
