import re
from pathlib import Path

import pytest

from recallboard import InputError, open_assistant
from recallboard_runner.llm.failures import RunStopped
from tests.support.routing import is_classifying

PAGE = Path(__file__).parents[3] / "docs/guides/assistant.md"
CAT = [{"role": "user", "content": "My cat is called Miso."}]


def test_the_examples_in_the_docs_run(server, monkeypatch, capsys):
    def respond(request):
        if is_classifying(request):
            return "single-session-user"
        return "Miso" if "called Miso" in request.prompt else None

    server.respond = respond
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    keyless, routed, _ = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    names = {}
    exec(keyless, names)
    assert "My cat is called Miso." in capsys.readouterr().out
    assert not server.requests
    exec(routed, names)
    assert re.match(r"Miso gpt-6-sol 0\.000\d+", capsys.readouterr().out)


def test_writes_after_a_read_are_found():
    with open_assistant() as assistant:
        assert assistant.recall("What is my cat called?") == []
        assistant.remember(CAT)
        assert assistant.answer("What is my cat called?").text == "My cat is called Miso."
        assert assistant.usd == 0


@pytest.mark.parametrize(
    "budget", [{"context_tokens": 3}, {"reader_options": {"max_context_tokens": 3}}]
)
@pytest.mark.parametrize(
    ("memory", "kept"), [("bm25", "user: My cat"), ("full-context", "called Miso.")]
)
def test_a_context_budget_cuts_a_recall_as_in_a_run(budget, memory, kept):
    with open_assistant(memory=memory, **budget) as assistant:
        assistant.remember(CAT)
        assert [item.text for item in assistant.recall("cat")] == [kept]


def test_the_method_seed_reaches_the_memory():
    class Seeded:
        def __init__(self, seed):
            self.seed = seed

        def add(self, session): ...

        def recall(self, query, k): ...

    with open_assistant(memory=Seeded, method_seed=7) as assistant:
        assert assistant.memory.seed == 7


def test_the_spending_cap_holds(server):
    with open_assistant(reader="gpt-6-sol", base_url=server.url, max_usd=0.000001) as assistant:
        assistant.remember(CAT)
        with pytest.raises(RunStopped):
            assistant.answer("What is my cat called?")
    assert not server.requests


def test_mistakes_are_explained():
    with open_assistant(reader="none") as assistant:
        with pytest.raises(InputError, match="each message"):
            assistant.remember("My cat is called Miso.")
        with pytest.raises(InputError, match="must be a datetime"):
            assistant.recall("Who?", "2024-05-01")
        with pytest.raises(InputError, match="no reader"):
            assistant.answer("Who?")
    with pytest.raises(InputError, match="OPENAI_API_KEY"), open_assistant(reader="router"):
        pass


def test_content_in_parts_and_tool_calls_are_accepted():
    call = {"id": "1", "type": "function", "function": {"name": "find_vet", "arguments": "{}"}}
    with open_assistant() as assistant:
        assistant.remember(
            [
                {"role": "user", "content": [{"type": "text", "text": "My cat is called Miso."}]},
                {"role": "assistant", "content": None, "tool_calls": [call]},
            ]
        )
        assert assistant.recall("cat")[0].text == "user: My cat is called Miso."
