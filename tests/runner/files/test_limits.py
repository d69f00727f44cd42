"""A small file that unpacks to a huge one is refused by a limit, before it fills the memory."""

import gzip
import tracemalloc

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recallboard_runner import files as json_records
from recallboard_runner.chatlogs import read_log
from recallboard_runner.files import MEGABYTE, tables
from recallboard_store.errors import InputError


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Far below the real ones, so that the files are quick to write."""
    for module, names in {
        tables: ["FILE_BYTES", "ROWS"],
        json_records: ["RECORD_VALUES", "WINDOW"],
    }.items():
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name) // 256)
    monkeypatch.setattr(json_records, "RECORD_BYTES", 4 * MEGABYTE)


def assert_refused(path, limit):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=rf"{path.name}.* over the limit of {limit}"):
            read_log([path], {}, None)
        assert tracemalloc.get_traced_memory()[1] < 16 * MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "repeated", "megabytes", "limit"),
    [
        ("text\n", "a", 3, "2 MB"),
        ("text\n", "a", 1.5, "1 MB a line"),
        ("user,text\n", "u,hi\n", 3, "2 MB"),
        ("user,text\n", "u,hi\n", 1, "7,812 rows"),
        ("", '{"text": "hi"}\n', 3, "7,812 rows"),
        ("[", '{"text": "hi"},', 3, "7,812 rows"),
        ('{"text": "', "a", 5, "4 MB a record"),
        ('{"messages": [', "{},", 3, "62,500 values a record"),
        ('{"messages": [', "[],", 3, "62,500 values a record"),
    ],
)
def test_text(tmp_path, start, repeated, megabytes, limit):
    content = start + repeated * int(megabytes * MEGABYTE / len(repeated))
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(content.encode(), 1))
    assert_refused(path, limit)


@pytest.mark.parametrize(
    ("text", "rows", "limit"),
    [("hi", 10_000, "7,812 rows"), ("a" * 100_000, 1_000, "2 MB")],
    ids=range(2),
)
def test_parquet(tmp_path, text, rows, limit):
    column = pa.DictionaryArray.from_arrays([0] * rows, [text])
    pq.write_table(pa.table({"text": column}), tmp_path / "log.parquet", store_schema=False)
    assert_refused(tmp_path / "log.parquet", limit)


@pytest.mark.parametrize("far", ["XFD3", "A10000"])
def test_workbook(tmp_path, far):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active[far] = "text", "hi", 1
    book.save(tmp_path / "log.xlsx")
    assert_refused(tmp_path / "log.xlsx", "7,812 rows and 2,000 columns")
