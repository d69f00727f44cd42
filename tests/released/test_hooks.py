"""Plug-ins written as the first release's docs describe them keep working."""

import json
import os

import pytest

from recallboard import InputError, RunSpec, Store, open_assistant, run

PLUG_INS = """
from datetime import datetime

from pydantic import BaseModel

from recallboard import (
    Answer, Benchmark, Case, Decision, Gold, History, Model, Query, Recalled, Session,
    TransientError, Turn, Verdict, chat,
)
from recallboard import InputError


def record(event):
    with open("events.txt", "a") as events:
        print(event, file=events)


class Colours(Benchmark):
    synthetic = True

    def histories(self, data):
        said = Session("first", [Turn("t1", "Ida", "My kayak is orange.")], datetime(2020, 1, 1))
        query, gold = Query("What colour is the kayak?"), Gold("orange", "facts", ["t1"])
        yield History("ida", [said, Case("kayak", query, gold)])


class Abilities(Colours):
    needs_reader = False

    def histories(self, data):
        said, case = next(super().histories(data)).steps
        asked = [
            Case(action, case.query, case.gold, action, datetime(2021, 1, 1))
            for action in ("as_of", "decide", "stored")
        ]
        yield History("ida", [said, *asked])

    def grade(self, case, response):
        return Verdict(correct=bool(response.recalled))


class Plain:
    def __init__(self, prefix=""):
        self.prefix, self.turns = prefix, []

    def add(self, session):
        self.turns += session.turns

    def recall(self, query, k):
        return [Recalled(self.prefix + turn.line, [turn.id]) for turn in self.turns[:k]]


class Able(Plain):
    def wait_until_indexed(self, timeout):
        record("wait_until_indexed")

    def recall_as_of(self, query, k, moment):
        record("recall_as_of")
        return self.recall(query, k)

    def decide(self, query):
        record("decide")
        return Decision("replay")

    def stored(self):
        record("stored")
        return self.recall(None, 9)

    def close(self):
        record("close")


class Declared(Plain):
    ranked = False
    max_parallel = 2
    cost_visible = False
    version = "7.1"
    label = "my label"


class Computed(Plain):
    class Options(BaseModel):
        model: str = "writer"
        ready: bool = True

    def __init__(self, options, context):
        super().__init__()
        self.options, self.context = options, context

    @classmethod
    def label(cls, options):
        return f"noted by {options.model}"

    @classmethod
    def version(cls, options):
        return f"{options.model} 2"

    @classmethod
    def check(cls, options):
        if not options.ready:
            raise InputError("Not ready.")

    @classmethod
    def models(cls, options):
        return [Model(options.model)]

    def add(self, session):
        self.context.send(chat(Model(self.options.model), "Note it.", stage="note", max_tokens=9))
        with self.context.timed("index"):
            super().add(session)


class Empty(Plain):
    may_be_empty = True

    def recall(self, query, k):
        return []


class Flaky(Plain):
    def recall(self, query, k):
        raise TransientError("Try again.")


class FirstText:
    async def read(self, query, recalled, models):
        return Answer(recalled[0].text)


class EndsWithGold:
    async def grade(self, case, response, models):
        return Verdict(correct=response.text.rstrip(".").endswith(case.gold.answer))
"""

ENTRY_POINTS = """
[recallboard.benchmarks]
colours = mine:Colours
[recallboard.memories]
plain = mine:Plain
[recallboard.readers]
first-text = mine:FirstText
[recallboard.judges]
ends-with-gold = mine:EndsWithGold
"""


@pytest.fixture(autouse=True)
def plug_ins(cli, tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_INS)


def run_with(memory, benchmark="Colours", **settings):
    return run(RunSpec(benchmark=f"mine.py:{benchmark}", memory=f"mine.py:{memory}", **settings))


def test_options_fill_the_constructor_and_a_reader_and_judge_are_awaited():
    summary = run_with(
        "Plain",
        memory_options={"prefix": "> "},
        reader="mine.py:FirstText",
        judge="mine.py:EndsWithGold",
    )
    assert (summary["accuracy"], summary["recall"]["1"], summary["usd"]) == (1, 1, 0)
    assert list(Store().cases(summary["run_id"])["answer"]) == ["> Ida: My kayak is orange."]


def test_optional_methods_are_found_without_a_declaration(tmp_path):
    assert run_with("Able", "Abilities")["correct"] == 3
    called = set((tmp_path / "events.txt").read_text().split())
    assert called == {"wait_until_indexed", "recall_as_of", "decide", "stored", "close"}


def test_class_attributes_describe_the_memory():
    summary = run_with("Declared")
    assert summary["name"] == "Declared (my label) + extractive"
    assert summary["usd"] is None
    assert not summary["recall"]
    assert "7.1" in Store().manifest(summary["run_id"])["versions"].values()


def test_classmethods_take_the_options_and_the_context_calls_models(server):
    summary = run_with("Computed", base_url=server.url, prices={"writer": (1, 1)})
    assert summary["name"] == "Computed (noted by writer) + extractive"
    manifest = Store().manifest(summary["run_id"])
    assert "writer 2" in manifest["versions"].values()
    assert "writer" in json.dumps(manifest["models"])
    assert {"note", "index"} <= set(Store().calls(summary["run_id"])["stage"])
    with pytest.raises(InputError, match="Not ready"):
        run_with("Computed", base_url=server.url, memory_options={"ready": False})


def test_a_memory_may_be_empty_or_ask_to_be_tried_again():
    assert not any("empty throughout" in each for each in run_with("Empty")["warnings"])
    assert run_with("Flaky")["status"] == "incomplete"


def test_the_assistant_takes_a_runs_settings():
    with open_assistant(memory="mine.py:Plain", top_k=1) as assistant:
        assistant.remember([{"role": "user", "content": "My kayak is orange."}])
        assert "orange" in assistant.recall("Which colour?")[0].text
        assert "orange" in assistant.answer("Which colour is my kayak?").text
        assert assistant.usd == 0


def test_installed_packages_register_through_entry_points(cli, tmp_path):
    package = tmp_path / "mine-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    process = cli.start(
        *("run", "colours", "--memory", "plain", "--reader", "first-text"),
        *("--judge", "ends-with-gold", "--json"),
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    assert cli.finish(process).json["accuracy"] == 1
