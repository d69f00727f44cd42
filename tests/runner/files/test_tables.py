import gzip
import json
from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallboard_runner.files.tables import read_table
from recallboard_runner.files.values import as_label, as_number, as_texts, parse_date
from recallboard_store.errors import InputError

COLUMNS = {"id": ("question_id", "id"), "text": (), "cost": (), "day": ()}
EXPECTED = [
    ("1", 'Café, "blue"; open', 0.5, datetime(2024, 3, 25)),
    ("2", "two\nlines", 1234.0, datetime(2024, 4, 3)),
]
RECORDS = [
    {"question_id": 1, "text": EXPECTED[0][1], "cost": 0.5, "day": "2024-03-25"},
    {"question_id": 2, "text": EXPECTED[1][1], "cost": 1234, "day": "2024-04-03"},
]
FIRST, SECOND = '"Café, ""blue""; open"', '"two\nlines"'


def read(path):
    table = read_table(path, COLUMNS, ["id", "text"])
    return [(r.text("id"), r.text("text"), r.number("cost"), r.moment("day")) for r in table]


@pytest.mark.parametrize(
    "text",
    [
        f"question_id,text,cost,day\n1,{FIRST},0.5,2024-03-25\n2,{SECOND},1234,2024-04-03\n",
        f"sep=;\nQuestion ID;TEXT; Cost ;Day\n1;{FIRST};0,5;25.03.2024\n2;{SECOND};1.234;3.4.24",
        f"My run, March\n\nid\ttext\tcost\tday\n\n1\t{FIRST}\t$0.50\t3/25/2024\n\t\t\t\n"
        f"id\ttext\tcost\tday\n2\t{SECOND}\t1,234\t4/3/2024\t\t\n",
        f",day, text, id, cost\n, 25/03/2024, {FIRST}, 1, .5\n, 03/04/2024, {SECOND}, 2, 1 234",
        json.dumps(RECORDS),
        json.dumps({"title": "wrapped", "rows": RECORDS}, indent=2),
        "\n".join(map(json.dumps, RECORDS)),
    ],
    ids=["clean", "european", "title-tabs-blanks", "typed", "json", "wrapped", "jsonl"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_text_tables_read_alike(tmp_path, text, encoding):
    (tmp_path / "table").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode(encoding)))
    assert read(tmp_path / "table") == EXPECTED


def test_one_column_settles_anothers_decimal_mark(tmp_path):
    (tmp_path / "t.csv").write_text("id;text;cost\n7.0;0,5;1.540\0\n8;1,25;2\n")
    table = read_table(tmp_path / "t.csv", {"text": (), "cost": ()})
    assert [row.number("cost") for row in table] == [1540, 2]
    assert as_label(read_table(tmp_path / "t.csv", COLUMNS).rows[0].get("id")) == "7"


def test_parquet_and_a_workbook_with_a_cover_sheet(tmp_path):
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "t.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Cases")
    for row in [["Title"], [], ["ID", "Text", "Cost", "Day"], *EXPECTED]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.parquet") == read(tmp_path / "t.xlsx") == EXPECTED
    assert read_table(tmp_path / "t.xlsx", COLUMNS).rows[1].place.endswith("sheet 'Cases', row 5")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"key,text\n1,a", "no column 'question_id' or 'id'. Its columns are: key, text"),
        (b"id,text,Text\n1,a,b", "more than one column named 'text'"),
        (b"id,text\n", "has no rows below its header: id, text"),
        (b"id,text\n1,a\n2,hello, world", "row 3 has 3 cells"),
        (b'id,text\n1,"open\n2,b\n3,c\n', "line 2: a quotation mark is never closed"),
        (b'id,text\n1,"open\n2,"b"\n3,c\n', "line 2: a quotation mark is never closed"),
        (b'id,text\n1,a\n2,"cut', "line 3: a quotation mark is never closed"),
        (b'id,text\n1,"Mole" it is', "line 2: a quotation mark .* stands within a cell"),
        (b"id,text,day\n1,a,\n2,b,03/04/2024", "row 3, column 'day'.*day or the month first"),
        (b"id;text;cost\n1;a;1,234", "row 2, column 'cost'.*decimals or thousands"),
        (b"id,text,cost\n1,a,cheap", "row 2, column 'cost': 'cheap' is not a number"),
        (b'{"id": 1, "text": "a"}\n7', "line 2: each record must be an object"),
        (b"PK\x03\x04 cut", "not an xlsx workbook"),
        (b"PAR1 cut", "damaged Parquet"),
        (b"id,text" + b",x" * 3000, "limit of 2,000 columns"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_name_the_file_row_and_cause(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"cases\.csv.*{cause}"):
        read(tmp_path / "cases.csv")


@pytest.mark.parametrize(
    "written",
    [
        "2023-05-28T13:56:00+02:00",
        "2023/05/28 (Sun) 13:56",
        "1:56 pm on 28 May, 2023",
        "Sunday, May 28th, 2023 at 1:56 PM",
        "28-May-23 13:56",
        "28.05.2023 13:56",
        "5/28/23 1:56 PM",
        "2023年5月28日 13:56",
        "Sun, 28 May 2023 13:56:00 GMT",
        1685282160,
        1685282160000,
        45074 + (13 * 60 + 56) / 1440,
    ],
)
def test_date_spellings(written):
    assert parse_date(written, "here") == datetime(2023, 5, 28, 13, 56)


@pytest.mark.parametrize("written", ["May 2023", "28 May", "2023", "13:56", "31/02/2023", "soon"])
def test_a_date_is_never_completed_from_today(written):
    with pytest.raises(InputError, match=r"here: .* is not a date"):
        parse_date(written, "here")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dates(date(1990, 1, 1), date(2060, 1, 1)))
def test_any_date_survives_any_unambiguous_spelling(day):
    for style in ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y"):
        assert parse_date(day.strftime(style), "here").date() == day
    assert parse_date(f"{day:%d/%m/%Y}", "here", day_first=True).date() == day
    assert parse_date(f"{day:%m/%d/%Y}", "here", day_first=False).date() == day


@pytest.mark.parametrize(
    ("written", "number"),
    [
        *[(each, 1234.5) for each in ("1,234.5", "1.234,5", "1'234.50", "1234,5", "1.2345E+03")],
        *[("0,125", 0.125), ("12.5 %", 0.125), ("−3", -3), ("1,234,567", 1234567), ("n/a", None)],
    ],
)
def test_number_spellings(written, number):
    assert as_number(written, "here") == number


@pytest.mark.parametrize("cell", ["a, b", "a; b", "a|b", '["a", "b"]', "['a', 'b']", ["a", "b"]])
def test_list_cells(cell):
    assert as_texts(cell) == ["a", "b"]


def test_a_cell_of_many_brackets_is_only_text():
    assert as_texts("[" * 1200 + "]" * 1200) == ["[" * 1199 + "]" * 1199]
