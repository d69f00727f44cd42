import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallboard_runner import files as json_records
from recallboard_runner.files import count_objects, iter_records, load_json, numbered_records
from recallboard_store.errors import InputError

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("json") / "data.json"


def tiny_window(size):
    """Makes the window end inside every kind of token."""
    return patch.object(json_records, "WINDOW", size)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 2]), st.integers(4, 40))
def test_streaming_agrees_with_the_standard_library(path, records, indent, size):
    path.write_text(json.dumps(records, indent=indent))
    with tiny_window(size):
        assert list(iter_records(path)) == records
    assert load_json(path) == records


@given(st.lists(st.text('"\\{}é', max_size=4), max_size=30), st.integers(60, 70))
def test_objects_are_counted_whatever_their_texts_hold(path, texts, size):
    path.write_text(json.dumps([{"a": {"b": text}} for text in texts]))
    with patch.object(json_records, "MEGABYTE", size):
        assert count_objects(path, 100) == len(texts)


def test_a_file_cut_anywhere_is_refused(path):
    text = json.dumps([{"id": 1.5, "ok": True, "text": "é\n"}, {"list": [None, -2e-9]}], indent=1)
    for length in range(1, len(text)):
        path.write_text(text[:length])
        with pytest.raises(InputError, match=r"data\.json, line \d+.*truncated"):
            list(iter_records(path))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1}\r\n\r\n\ufeff{"a": 2}', [(1, {"a": 1}), (3, {"a": 2})]),
        ('\n{\n"a": 1\n}\n', [(2, {"a": 1})]),
        ("[1, 2]\n[3]\n", [(1, [1, 2]), (2, [3])]),
        ("[\n[1, 2],\n[3]\n]", [(2, [1, 2]), (3, [3])]),
        ("[]", []),
        (f"[{2**70}]", [(1, str(2**70))]),
        ('[NaN, "cut \\ud83d"]', [(1, None), (1, "cut \ufffd")]),
    ],
)
def test_layouts(path, text, expected):
    path.write_bytes(text.encode())
    assert list(numbered_records(path)) == expected


def test_a_fault_far_into_the_file_is_placed_exactly(path):
    path.write_text('{"a": "some text"}\n' * 500 + '{"a": 1, oops}\n' + '{"a": 1}\n' * 50)
    with tiny_window(64), pytest.raises(InputError, match="line 501: not valid JSON"):
        list(iter_records(path))


@pytest.mark.parametrize("depth", [300, 200_000])
@pytest.mark.parametrize("read", [load_json, lambda path: list(iter_records(path))])
def test_deep_nesting_is_refused(path, depth, read):
    path.write_text("[" * depth + "]" * depth)
    with pytest.raises(InputError, match="limit of 254 levels"):
        read(path)


def test_load_json_refuses_jsonl(path):
    path.write_text("{}\n{}")
    with pytest.raises(InputError, match="line 2: the file must hold one"):
        load_json(path)


def test_memory_stays_far_below_the_size_of_the_file(path):
    record = json.dumps({"text": "word " * 20_000})
    path.write_text("[" + ",".join([record] * 900) + "]")
    tracemalloc.start()
    count = sum(1 for _ in iter_records(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 900
    assert peak < path.stat().st_size / 2
