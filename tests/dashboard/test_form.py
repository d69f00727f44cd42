import re

import pytest

from recallboard import InputError
from recallboard_dashboard.launch.draft import Draft, component, judges_for, options_of
from recallboard_dashboard.ui.forms import parse_dollars
from recallboard_runner.llm import DEFAULT_MODEL, STRONG_MODEL
from recallboard_runner.plugins import MEMORIES, READERS
from recallboard_runner.plugins.setup import resolve
from recallboard_runner.presets import describe_presets
from recallboard_runner.spec import parse_spec
from tests.support.pages import Page


def command(page):
    return page.app.sidebar.code[0].value


def resolved(spec):
    return resolve(spec).spec.model_dump(mode="json")


def with_options(store):
    page = Page(store, "runs")
    page.app.session_state["form_options"] = True
    return page.redraw()


def test_the_command_follows_the_form(store_folder):
    page = Page(store_folder, "runs")
    assert command(page) == "recallboard run synthetic"
    page.set("selectbox", "Memory", "oracle").set("text_input", "Budget, $", "2,5")
    assert command(page) == "recallboard run synthetic --memory oracle --max-usd 2.5"


def test_options_come_from_the_memorys_model_and_go_with_it(store_folder):
    page = with_options(store_folder)
    assert page.widget("text_input", "k1").value == "1.5"
    assert command(page.set("text_input", "k1", "0.9")).endswith("--set k1=0.9")
    assert "k1" not in command(page.set("selectbox", "Memory", "none"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("memory", name) for name in MEMORIES.names()),
        *(("preset", name) for name in describe_presets()),
    ],
)
def test_every_shipped_configuration_has_a_form(store_folder, key, value):
    page = Page(store_folder, "runs")
    page.app.session_state["draft"] = Draft({"benchmark": "locomo", key: value})
    page.app.session_state["form_options"] = True
    assert command(page.redraw()) == f"recallboard run locomo --{key} {value}"


def test_no_option_on_the_form_is_an_address_a_key_or_a_file():
    def texts(model):
        for name, option in options_of(model).items():
            if option.kind is str:
                yield name
            yield from texts(option.group)

    classes = [component("memory", name) for name in MEMORIES.names()]
    classes += [component("reader", name) for name in (*READERS.names(), "any-model")]
    classes.append(component("judge", "any-model"))
    typed = {name for each in classes for name in texts(getattr(each, "Options", None))}
    assert typed == {"model", "reasoning_effort"}


@pytest.mark.parametrize(
    "chosen",
    [
        {"memory": "mine.py:Memory"},
        {"reader": "plugins/mine.py:Reader"},
        {"judge": "mine.py:Judge"},
        {"reader": "http://127.0.0.1:9/v1"},
        {"reader": "sk-pasted-in-the-wrong-box"},
        {"base_url": "http://127.0.0.1:9/v1"},
        {"reader": "gpt-4o", "reader_options": {"base_url": "http://127.0.0.1:9/v1"}},
        {"memory": "observational", "memory_options": {"observer": {"api_key_env": "OTHER"}}},
        {"memory": "program", "memory_options": {"command": ["true"]}},
        {"data": "questions.json"},
    ],
)
def test_a_draft_refuses_what_only_the_command_line_may_set(chosen):
    with pytest.raises(InputError, match="command line") as refusal:
        Draft({"benchmark": "synthetic", **chosen}).spec(may_name_files=False)
    assert "pasted" not in str(refusal.value)


@pytest.mark.parametrize(
    "fields",
    [
        {"memory_options": {"k1": 0.9}, "sample": 30, "top_k": 5, "categories": ["temporal"]},
        {"memory": "none", "reader": "none"},
        {"cache": False, "tags": {"team": "ml"}, "concurrency": 2, "rpm": 30, "name": "Mine"},
        {"tpm": 9000, "timeout": 5, "retries": 1, "repeat": 3, "method_seed": 7},
        {"split": "dev", "history_tokens": 2000},
        {"reader": "gpt-4o", "judge": "gpt-4o", "prices": {"gpt-4o": [1, 2]}, "max_usd": 3},
        {"memory": "observational", "memory_options": {"reflector": "gpt-4o"}},
        {"preset": "canonical-hybrid", "memory_options": {"rerank": {"pool": 20}}},
        {"preset": "canonical-hybrid", "memory": "bm25", "reader": "none"},
        *({"preset": name} for name in describe_presets()),
    ],
)
def test_a_clone_resolves_to_the_same_run(fields):
    stored = resolved(parse_spec({"benchmark": "synthetic", **fields}))
    draft = Draft.cloned("first", stored, may_name_files=True)
    assert draft.left_out == []
    assert resolved(draft.spec(may_name_files=True)) == stored


def test_a_clone_names_what_it_leaves_out():
    stored = resolved(parse_spec({"benchmark": "synthetic", "reader": "gpt-4o"}))
    stored |= {"memory": "mine.py:Memory", "base_url": "http://127.0.0.1:9/v1"}
    draft = Draft.cloned("first", stored, may_name_files=True)
    assert {"memory", "base_url"} <= set(draft.left_out)
    spec = draft.spec(may_name_files=True)
    assert (spec.memory, spec.base_url, spec.reader) == ("bm25", None, "gpt-4o")


def test_clone_fills_the_form(own_store):
    page = Page(own_store.path, "runs?run=run-2").press("Clone")
    assert command(page) == "recallboard run locomo --reader medium-model-2031-01-01 --top-k 5"


@pytest.mark.parametrize(
    ("label", "value", "problem"),
    [
        ("Reader", DEFAULT_MODEL, "OPENAI_API_KEY is not set"),
        ("Benchmark", "locomo", "not on this machine"),
    ],
)
def test_a_missing_key_or_dataset_is_named_before_launch(store_folder, label, value, problem):
    page = Page(store_folder, "runs").set("selectbox", label, value).press("Check and estimate")
    assert problem in page.text
    assert "Start run" not in [button.label for button in page.app.button]


def test_a_changed_form_needs_a_new_estimate(store_folder):
    page = Page(store_folder, "runs").press("Check and estimate")
    assert page.widget("button", "Start run")
    page.set("number_input", "Sample", 5)
    assert [button.label for button in page.app.button] == ["Check and estimate"]


@pytest.mark.parametrize(
    ("typed", "usd"), [("0,5", 0.5), (" $1.10 ", 1.1), (".5", 0.5), ("0,125", 0.125), ("", None)]
)
def test_an_amount_is_read_as_it_was_meant(typed, usd):
    assert parse_dollars(typed, "Budget") == usd


@pytest.mark.parametrize("typed", ["1,500", "1.000,5", "five", "nan", "inf", "1e999", "-1", "1_0"])
def test_an_unclear_amount_is_refused(typed):
    with pytest.raises(InputError, match="Budget"):
        parse_dollars(typed, "Budget")


def test_a_budget_that_cannot_be_read_keeps_the_run_from_starting(store_folder):
    page = Page(store_folder, "runs").set("text_input", "Budget, $", "lots")
    page.set("selectbox", "Memory", "none")
    assert page.widget("text_input", "Budget, $").value == "lots"
    assert "'lots' is not a number" in page.text
    assert not page.app.sidebar.button


def test_a_bad_number_is_called_by_its_field(store_folder):
    page = with_options(store_folder).set("text_input", "Budget, $", "-1")
    assert "Budget, $ cannot be negative" in page.text
    page.set("text_input", "Budget, $", "").set("number_input", "Top k", 0)
    assert "“Top k”" in page.text
    assert not re.search("max.usd|top.k", page.text)


def test_another_reader_keeps_the_options_that_it_has_and_names_the_others(store_folder):
    page = Page(store_folder, "runs")
    chosen = {"reader": STRONG_MODEL, "reader_options": {"max_tokens": 500}}
    page.app.session_state["draft"] = Draft({"benchmark": "synthetic", **chosen})
    assert "max_tokens=500" in command(page.redraw().set("selectbox", "Reader", DEFAULT_MODEL))
    assert "also changed" not in page.text
    assert "reader.max_tokens no longer applies" in page.set("selectbox", "Reader", "none").text


def test_a_preset_leaves_the_chosen_reader_and_judge_and_names_what_it_changes(store_folder):
    page = Page(store_folder, "runs").set("selectbox", "Reader", DEFAULT_MODEL)
    page.set("selectbox", "Judge", "f1").set("selectbox", "Preset", "emergence-simple-fast")
    assert [page.widget("selectbox", each).value for each in ("Reader", "Judge")] == [
        DEFAULT_MODEL,
        "f1",
    ]
    assert "also changed: Memory from bm25 to hybrid; Top k from 10 to 42." in page.text
    assert "In the preset, Reader is two-call" in page.text


@pytest.mark.parametrize(
    "fields", [{}, {"reader": STRONG_MODEL, "judge": "f1"}, {"preset": "canonical-hybrid"}]
)
@pytest.mark.parametrize("preset", ["fast-local", "emergence-simple-fast"])
def test_a_preset_changes_only_the_memory_of_a_clone(fields, preset):
    stored = resolved(parse_spec({"benchmark": "synthetic", **fields}))
    draft = Draft.cloned("first", stored, may_name_files=True)
    draft.choose("preset", preset)
    now = resolved(draft.spec(may_name_files=True))
    changed = {key for key in stored if now[key] != stored[key]}
    assert changed - {"memory"} == {"preset", "memory_options"}


def test_another_benchmark_names_what_went_with_the_old_one():
    draft = Draft({"benchmark": "synthetic", "categories": ["temporal"], "sample": 5})
    draft.choose("benchmark", "locomo")
    assert draft.chosen == {"benchmark": "locomo", "sample": 5}
    assert draft.also_changed == ["Categories from temporal to not set"]


def test_the_form_names_living_models(store_folder):
    offered = Page(store_folder, "runs").widget("selectbox", "Reader").options
    assert [name for name in offered if name.startswith("gpt")] == [DEFAULT_MODEL, STRONG_MODEL]


def test_a_password_in_the_form_is_refused_unshown(store_folder):
    page = with_options(store_folder).set("text_input", "Tags", "db=postgres://bob:hunter22@db")
    assert not page.app.sidebar.button
    assert not page.app.sidebar.code
    assert "hunter22" not in page.text


def test_rule_is_offered_only_where_the_benchmark_has_a_scorer():
    assert "rule" in judges_for("decisions")
    assert "rule" not in judges_for("longmemeval-s")
    assert "rule" not in judges_for("an-imported-benchmark")


def test_the_form_offers_a_split_and_a_length_of_history(store_folder):
    page = with_options(store_folder).set("selectbox", "Split", "dev")
    page.set("number_input", "History tokens", 2000)
    assert all(each in command(page) for each in ("--split dev", "--history-tokens 2000"))
