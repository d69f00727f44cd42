"""Results are dicts that match their declared types, and show as tables in a notebook."""

import copy
import json
import pickle
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints

import pytest

from recallboard import Store
from recallboard_store import results
from tests.support.made_up_store import made_up_store
from tests.support.stored_runs import cases, write_run


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return made_up_store(tmp_path_factory.mktemp("store"), 2)


def fits(value, hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType, NotRequired):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (list, dict):
        members = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(fits(each, arguments[-1]) for each in members)
    if hint in (Any, NoneType, float):
        return hint is Any or isinstance(value, int | float if hint is float else hint)
    if not issubclass(hint, results.Result):
        return isinstance(value, hint)
    if not isinstance(value, dict):
        return False
    hints = get_type_hints(hint)
    required = {key for key, each in hints.items() if get_origin(each) is not NotRequired}
    assert required - {"p_adjusted"} <= value.keys() <= hints.keys()
    assert [key for key in value if not fits(value[key], hints[key])] == []
    return True


def test_results_hold_exactly_their_declared_keys(store):
    assert fits(store.summary("run-0"), results.Summary)
    assert fits(store.ranked(categories=["temporal", "multi-hop"]), list[results.RankedSummary])
    assert fits(store.grouped("memory"), list[results.SettingGroup])
    assert fits(store.compare("run-0", "run-1"), results.Comparison)
    assert fits(store.agreement("run-0", "run-1"), results.Agreement)


def test_a_result_is_still_a_dict(store):
    summary = store.summary("run-0")
    assert isinstance(summary, dict)
    assert isinstance(summary, results.Summary)
    assert summary["n"] == summary.get("n") == (summary | {"x": 1})["n"] == 120
    assert json.loads(json.dumps(summary)) == summary == copy.deepcopy(summary)
    assert pickle.loads(pickle.dumps(summary)) == summary
    assert not hasattr(summary, "n")


def test_a_notebook_shows_a_small_table_in_which_text_stays_text(tmp_path):
    store = Store(tmp_path)
    write_run(store, "<b>a</b>", cases([True] * 6 + [False] * 2), run_id="a")
    write_run(store, "b", cases([True] * 8))
    shown = store.summary("a"), store.compare("a", "b"), store.agreement("a", "b")
    for result in shown:
        html = result._repr_html_()
        assert "75.0%" in html
        assert "<b>" not in html
        assert html.count("<tr>") <= 6
