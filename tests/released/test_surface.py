"""What the docs of a release show is still offered. Additions are free."""

import json
import re
import shutil

import pytest

from recallboard import RunSpec, Store
from tests.released import surface

RELEASES = ("350db8e",)
# Intervals that counted cases, and now count histories.
CORRECTED = re.compile(r"(usd_per_correct_ci|p50_ci|p95_ci|judge_audit\..*\.ci)\[")


@pytest.fixture(params=RELEASES)
def pinned(request):
    return lambda name: json.loads((surface.HERE / request.param / f"{name}.json").read_text())


@pytest.fixture
def store(tmp_path):
    return Store(shutil.copytree(surface.FORMAT_1, tmp_path / "format-1"))


def lost(then, now):
    """Of each list in `then`, what its twin in `now` lacks."""
    gaps = {key: sorted({*items} - {*now.get(key, ())}) for key, items in then.items()}
    return {key: gap for key, gap in gaps.items() if gap or key not in now}


def breaks(then, now):
    """The parameters that would stop an old call from working as it did."""
    changed = [
        name
        for name, old in then.items()
        if name not in now
        or old["position"] not in (None, now[name]["position"])
        or old["default"] not in ("required", now[name]["default"])
    ]
    return changed + [name for name in now.keys() - then if now[name]["default"] == "required"]


def test_commands_keep_their_arguments_and_flags(pinned):
    current = surface.commands()
    for name, then in pinned("commands").items():
        now = current[name]
        assert then["flags"].items() <= now["flags"].items(), name
        assert len(now["arguments"]) >= len(then["arguments"]), name
        assert len(now["required"]) <= len(then["required"]), name


def test_names_keep_their_parameters_and_members(pinned):
    for name, then in pinned("names").items():
        now = surface.describe(*name.split(":"))
        if name == "recallboard:resume":  # It takes any field of a spec as a keyword.
            now["parameters"] |= {
                k: v for k, v in then["parameters"].items() if k in RunSpec.model_fields
            }
        assert breaks(then["parameters"], now["parameters"]) == [], name
        assert then["members"].keys() - now["members"].keys() == set(), name
        for member, parameters in then["members"].items():
            assert breaks(parameters, now["members"][member]) == [], f"{name}.{member}"


def test_built_ins_keep_their_names_and_options(pinned):
    assert lost(pinned("components"), surface.components()) == {}


def test_tables_keep_their_columns(pinned, store):
    assert lost(pinned("columns"), surface.columns(store)) == {}


def test_commands_keep_their_json_keys(pinned, tmp_path):
    # A key that held nothing then may hold keys of its own now.
    now = {
        command: {path[:end] for path in paths for end in _ends_of_steps(path)}
        for command, paths in surface.json_keys(tmp_path).items()
    }
    assert lost(pinned("json_keys"), now) == {}


def _ends_of_steps(path):
    return [*(index for index, letter in enumerate(path) if letter in ".["), len(path)]


def test_the_format_1_store_keeps_its_figures(pinned, store):
    then = {path: value for path, value in pinned("figures").items() if not CORRECTED.search(path)}
    now = surface.figures(store)
    assert {path: now.get(path) for path in then} == pytest.approx(then)


def test_results_are_dicts(store):
    for result in (store.summary("complete"), store.compare("complete", "rejudged")):
        assert isinstance(result, dict)
        assert json.loads(json.dumps(result)).keys() == {**result}.keys()
        assert (result | {"mine": 1})["mine"] == 1
        assert result.get("no such key") is None
        result["mine"] = 2
        assert dict(result)["mine"] == 2
    assert store.summary("complete")["by_category"].keys() == {*store.cases("complete")["category"]}
