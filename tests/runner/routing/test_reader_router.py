import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard import Store, resume
from recallboard_runner.routing import load_table, read_category
from tests.support.fake_openai import error
from tests.support.routing import is_classifying, table, when_is_temporal

CATEGORIES = ["temporal", "temporal-reasoning", "single-session-user", "multi_session"]


def test_each_question_goes_to_its_category_s_model(routed, server, store_folder, cli):
    server.respond = when_is_temporal
    prices = {"gpt-6-luna": [1, 1], "big": [10, 10], "small": [2, 2]}
    summary = routed(
        reader="router", reader_options={"table": table("big", "small")}, prices=prices
    )
    cases = Store(store_folder).cases(summary["run_id"])
    assert ((cases["reader_model"] == "big") == (cases["category"] == "temporal")).all()
    figures = summary["routing"]["reader"]
    assert figures["shares"] == {"small": 32 / 36, "big": 4 / 36}
    # Only the 16 questions of the two categories on offer can be marked.
    assert (figures["classifier_accuracy"], figures["classifier_n"]) == (1, 16)
    stages = [stage for stage in summary["stages"] if stage["phase"] == "answer" and stage["model"]]
    assert {stage["stage"] for stage in stages} == {"classify", "read"}
    assert summary["usd"] == pytest.approx(sum(stage["usd"] for stage in stages))
    assert (
        "small 88.9%, big 11.1%; classifier right on 100.0%"
        in cli("show", summary["run_id"]).stdout
    )


def test_the_classifier_sees_the_question_and_nothing_else(routed, server, store_folder):
    summary = routed(reader="router", reader_options={"table": table("big", "small")})
    questions = set(Store(store_folder).cases(summary["run_id"])["question"])
    calls = list(filter(is_classifying, server.calls))
    frames = set()
    for call in calls:
        (question,) = [each for each in questions if f"Question: {each}\n" in call.prompt]
        frames.add(call.prompt.replace(question, ""))
    assert len(frames) == 1
    assert {call.model for call in calls} == {"gpt-6-luna"}


def test_an_unreadable_label_takes_the_fallback_and_counts_as_wrong(routed, server):
    server.respond = lambda request: "No idea." if is_classifying(request) else None
    options = {"table": table("big", "extractive", fallback="temporal")}
    figures = routed(reader="router", reader_options=options)["routing"]["reader"]
    assert figures["shares"] == {"big": 1}
    assert (figures["unreadable"], figures["classifier_accuracy"]) == (36, 0)


def test_a_failed_classifier_fails_the_case(routed, server):
    def respond(request):
        broken = is_classifying(request) and "Question: When" in request.prompt
        return error(400, "bad request") if broken else when_is_temporal(request)

    server.respond = respond
    assert routed(reader="router", reader_options={"table": table("big", "small")})["errors"] == 4


def test_a_stopped_run_resumes_without_its_table_s_file(routed, server, store_folder, tmp_path):
    server.respond = when_is_temporal
    (path := tmp_path / "routes.json").write_text(json.dumps(table("gpt-4o", "gpt-5-mini")))
    stopped = routed(reader="router", reader_options={"table": str(path)}, max_usd=0)
    assert stopped["status"] == "incomplete"
    path.unlink()
    finished = resume(stopped["run_id"], store_folder, max_usd=100)
    assert finished["routing"]["reader"]["shares"] == {"gpt-5-mini": 32 / 36, "gpt-4o": 4 / 36}


def test_a_run_records_the_table_itself(routed, server, store_folder, tmp_path):
    path = tmp_path / "routes.json"
    hashes = set()
    for model in ("big", "bigger"):
        path.write_text(json.dumps(table(model, "small")))
        summary = routed(reader="router", reader_options={"table": str(path)}, sample=2)
        stored = Store(store_folder).manifest(summary["run_id"])["spec"]["reader_options"]
        assert stored["table"]["categories"]["temporal"]["route"] == model
        hashes.add(summary["spec_hash"])
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("reply", "category"),
    [
        ("temporal", "temporal"),
        ("**Temporal Reasoning**", "temporal-reasoning"),
        ('{"kind": "multi-session"}', "multi_session"),
        ("temporal-reasoning, that is, temporal reasoning", "temporal-reasoning"),
        ("temporal or temporal-reasoning", None),
        ("single-session", None),
        ("atemporal", None),
        ("", None),
    ],
)
def test_a_label_is_read_only_when_there_is_exactly_one(reply, category):
    assert read_category(reply, CATEGORIES) == category


@given(st.text(), st.lists(st.text(), max_size=4))
def test_no_reply_invents_a_category(reply, categories):
    assert read_category(reply, categories) in (None, *categories)


def test_the_shipped_reader_table_sends_two_categories_to_gpt_4o():
    picks = load_table("min-cost-best-cat-2026-04-28").picks("balanced")
    large = {"temporal-reasoning", "single-session-user"}
    assert len(picks) == 6
    assert picks == {name: "gpt-4o" if name in large else "gpt-5-mini" for name in picks}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "not a routing table"),
        ({"categories": {}}, "at least 1"),
        (table("a", "b", fallback="other"), "the fallback must be"),
        (table("a", "b", role="memory"), "is for the memory router"),
        (table("router", "b"), "cannot be a route"),
        (table({"minimize-cost": "a"}, "b"), "no balanced route for temporal"),
        (
            table("a", "b", routes={"a": {"options": {"api_key": "sk-1"}}}),
            "holds a password or key",
        ),
        (table("a", "b", routes={"a": {"options": {"max_token": 1}}}), "Did you mean"),
    ],
)
def test_a_bad_table_is_explained(cli, content, message):
    Path("t.json").write_text(json.dumps(content))
    result = cli("run", "synthetic", "--reader", "router", "--set", "reader.table=t.json", expect=2)
    assert message in result.stderr
    assert "sk-1" not in result.stderr
