"""The same plug-ins give the same recalls to a run, a check, an assistant and the router."""

import asyncio
import sqlite3
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from recallboard import (
    Benchmark,
    Case,
    Gold,
    History,
    InputError,
    Model,
    Query,
    RunSpec,
    Session,
    Store,
    Turn,
    chat,
    run,
)
from recallboard_runner.assistant import open_assistant
from recallboard_runner.check_memory import check_memory
from recallboard_runner.contracts import Capabilities, Recalled

SAID = ["My kayak is orange.", "My cat is called Miso.", "The kayak lives in the shed."]
QUESTION = "Where is the kayak, the shed?"
EXPECTED = [SAID[2], SAID[0]]


class Tiny(Benchmark):
    synthetic = True

    def histories(self, data):
        said = Session("s", [Turn(f"t{n}", "user", text) for n, text in enumerate(SAID)])
        yield History("h", [said, Case("c", Query(QUESTION), Gold("shed", "facts", ["t2"]))])


def words(text):
    return set(text.lower().translate(str.maketrans("", "", ".,?")).split())


class Plain:
    def __init__(self):
        self.turns = []

    def add(self, session):
        self.turns += [Recalled(each.text, [each.id], date=session.date) for each in session.turns]

    def recall(self, query, k):
        return sorted(self.turns, key=lambda each: -len(words(query.text) & words(each.text)))[:k]


class Async(Plain):
    """Its connection works in one thread only, and it must be closed by the task that opened it."""

    def __init__(self):
        super().__init__()
        self.connection, self.task = sqlite3.connect(":memory:"), asyncio.current_task()
        self.waiting = []

    async def add(self, session):
        await asyncio.sleep(0)
        self.connection.execute("SELECT 1")
        self.waiting.append(session)

    async def wait_until_indexed(self, timeout):
        while self.waiting:
            super().add(self.waiting.pop(0))

    async def recall(self, query, k):
        return super().recall(query, k)

    async def close(self):
        assert asyncio.current_task() is self.task
        self.connection.close()


class Streaming(Plain):
    async def recall(self, query, k):
        for item in super().recall(query, k):
            yield item


class Seeded(Plain):
    def __init__(self, seed, name, context):
        super().__init__()
        assert seed == context.seed == 42
        assert "Seeded" in name


class Colliding(Plain):
    models = ("small", "large")
    capabilities = ("search", "write")
    Options = ("fast", "exact")

    def __init__(self, context=3, name="notes"):
        super().__init__()
        assert (context, name) == (3, "notes")
        self.stored, self.close, self.decide, self.version = [], False, {}, 0
        self.wait_until_indexed, self.missing_parts = None, ["a"]

    def check(self, first, second):
        raise AssertionError

    def ranked(self, text):
        raise AssertionError

    @classmethod
    def label(cls, text, colour):
        raise AssertionError


class Indexed(dict):
    """Its constructor has no signature, and its ids are in arrays."""

    def add(self, session):
        self.setdefault("plain", Plain()).add(session)

    def recall(self, query, k):
        found = self.get("plain", Plain()).recall(query, k)
        return [replace(each, source_ids=np.repeat(each.source_ids, 2)) for each in found]


def factory(seed):
    return Streaming()


async def async_factory():
    return Async()


def recalled_in_a_run(store, **fields):
    summary = run(RunSpec(benchmark=Tiny, reader="none", top_k=2, **fields), store)
    assert (summary["status"], summary["errors"]) == ("complete", 0)
    assert not [each for each in summary["warnings"] if "Closing" in each]
    return [item["text"] for item in Store(store).evidence(summary["run_id"], "c")["recalled"]]


def only_manifest(store):
    return Store(store).manifest(*Store(store).run_ids())


def router_to(name):
    table = {"routes": {"only": {"use": name}}, "categories": {"any": {"route": "only"}}}
    return {"memory": "router", "memory_options": {"table": table, "classifier": "sorter"}}


@pytest.mark.parametrize(
    "memory", [Plain, Async, Streaming, Seeded, Colliding, Indexed, factory, async_factory]
)
def test_every_user_of_a_memory_gets_the_same_recalls(memory, store_folder, server):
    assert recalled_in_a_run(store_folder, memory=memory) == EXPECTED

    with open_assistant(memory=memory, top_k=2) as assistant:
        assistant.remember([{"role": "user", "content": text} for text in SAID])
        assert [item.text for item in assistant.recall(QUESTION)] == EXPECTED

    routed = router_to(f"{__file__}:{memory.__name__}")
    assert recalled_in_a_run(store_folder, base_url=server.url, **routed) == EXPECTED

    report = check_memory(memory)
    assert [each.check for each in report.checks if each.status != "pass"] == []


class Hidden(Plain):
    def __init__(self):
        super().__init__()
        self.cost_visible = False


def test_spend_that_a_memory_hides_once_built_is_unknown_to_every_user(store_folder, server):
    with open_assistant(memory=Hidden) as assistant:
        assert assistant.usd is None
    spec = RunSpec(benchmark=Tiny, memory=Hidden, reader="none")
    assert check_memory(Hidden).usd is None
    assert run(spec, store_folder)["usd"] is None
    routed = router_to(f"{__file__}:Hidden") | {"prices": {"sorter": (1, 1)}}
    spec = RunSpec(benchmark=Tiny, reader="none", base_url=server.url, **routed)
    assert run(spec, store_folder)["usd"] is None


class Told(Plain):
    capabilities = Capabilities(sees_gold=True)

    def recall(self, query, k, evidence):
        return [each for each in self.turns if each.source_ids[0] in evidence]


def test_a_control_is_known_by_its_capability(store_folder, server):
    assert recalled_in_a_run(store_folder, memory=Told) == [SAID[2]]
    assert only_manifest(store_folder)["sees_gold"]
    with pytest.raises(InputError, match="cannot be a route"):
        recalled_in_a_run(store_folder, base_url=server.url, **router_to(f"{__file__}:Told"))


class OwnWords:
    """A reader and a judge, neither async, whose names are those of hooks."""

    def __init__(self):
        self.models, self.prompts, self.id, self.template = ["a"], ["b"], object(), object()

    def check(self, answer):
        raise AssertionError

    def read(self, query, recalled, models):
        return recalled[0].text

    def grade(self, case, response, models):
        return case.gold.answer in response.text


@pytest.mark.parametrize("given", [OwnWords, OwnWords(), lambda: OwnWords()])
def test_readers_and_judges_may_be_plain_classes_objects_or_factories(given, store_folder):
    spec = RunSpec(benchmark=Tiny, memory=Plain, reader=given, judge=given)
    assert run(spec, store_folder)["accuracy"] == 1


def test_a_plain_reader_calls_models_without_await(store_folder, server):
    class Asks:
        def read(self, query, recalled, models):
            return models.send(chat(Model("m"), query.text, stage="read", max_tokens=5)).text

    summary = run(RunSpec(benchmark=Tiny, reader=Asks, base_url=server.url), store_folder)
    assert summary["errors"] == 0
    assert list(Store(store_folder).calls(summary["run_id"])["stage"]) == ["read"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"recall": lambda self, query: []}, r"wrong parameters.*recall\(self, query, k\)"),
        ({"add": None}, "has no add method"),
        ({"wait_until_indexed": lambda self: None}, r"wait_until_indexed\(self, timeout\)"),
        ({"max_parallel": "many"}, "'max_parallel'"),
        ({"cost_visible": []}, "'cost_visible'"),
        ({"capabilities": {"ranked": False}}, r"Use Capabilities"),
        ({"capabilities": classmethod(lambda cls, _: Capabilities(rankd=1))}, "mean 'ranked'"),
        ({"capabilities": Capabilities(sees_gold=True)}, "k, evidence"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(members, message, store_folder):
    with pytest.raises(InputError, match=message):
        run(RunSpec(benchmark=Tiny, memory=type("Mine", (Plain,), members)), store_folder)
    assert not store_folder.exists()


def test_a_memory_that_is_built_already_is_refused(store_folder):
    with pytest.raises(InputError, match="Give its class"):
        run(RunSpec(benchmark=Tiny, memory=Plain()), store_folder)


def test_a_partial_keeps_its_arguments_and_its_classs_capabilities(store_folder):
    class Short(Plain):
        capabilities = Capabilities(label="short")

        def __init__(self, most):
            super().__init__()
            self.most = most

        def recall(self, query, k):
            return super().recall(query, self.most)

    assert recalled_in_a_run(store_folder, memory=partial(Short, most=1)) == EXPECTED[:1]
    assert only_manifest(store_folder)["name"].startswith("Short (short")


@pytest.mark.parametrize("name", ["langgraph_store.py:LangGraphMemory", "mcp_client.py:McpMemory"])
def test_the_examples_keep_the_contract_with_their_real_libraries(name, store_folder):
    memory = str(Path(__file__).parents[3] / "examples" / "memories" / name)
    report = check_memory(memory)
    assert [each for each in report.checks if each.status != "pass"] == []
    assert recalled_in_a_run(store_folder, memory=memory) == [f"user: {t}" for t in EXPECTED]
