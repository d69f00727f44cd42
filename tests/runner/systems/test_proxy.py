"""The metering proxy, as a system that uses the openai SDK meets it."""

from contextlib import closing

import openai
import pytest

from recallboard_runner.embeddings.minilm import MiniLM
from recallboard_runner.llm.context import open_context
from recallboard_runner.memories.systems.metering.proxy import MeteringProxy
from tests.support.fake_openai import Response, completion, error

PRICES = {"m": {"input": 1000, "output": 2000}, "free": {"input": 0, "output": 0}}
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 10}
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
DOLLARS = (11 * 1000 + 7 * 2000) / 1e6


@pytest.fixture
def context(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key-0123")
    server.respond = lambda request: completion(request, "Grüße", usage=USAGE)
    with open_context(base_url=server.url, prices=PRICES, max_usd=0.2, retries=0) as opened:
        yield opened


@pytest.fixture
def proxy(context):
    with closing(MeteringProxy(context)) as opened:
        yield opened


@pytest.fixture
def client(proxy):
    with openai.OpenAI(base_url=proxy.url, api_key=proxy.key) as opened:
        yield opened


def test_calls_go_up_as_written_with_the_real_key_and_are_never_cached(client, context, server):
    for _ in range(2):
        reply = client.chat.completions.create(**ASK, temperature=0.3)
    assert reply.choices[0].message.content == "Grüße"
    assert [call.body for call in server.calls] == [ASK | {"temperature": 0.3}] * 2
    assert server.calls[0].headers["authorization"] == "Bearer the-real-key-0123"
    assert [call["paid_usd"] for call in context.calls] == pytest.approx([DOLLARS] * 2)


@pytest.mark.parametrize("wishes", [{}, {"stream_options": {"include_usage": True}}])
def test_a_stream_is_metered_whether_or_not_it_asks_for_usage(client, context, wishes):
    chunks = list(client.chat.completions.create(**ASK, stream=True, **wishes))
    assert "".join(c.choices[0].delta.content or "" for c in chunks if c.choices) == "Grüße"
    assert [c.usage.completion_tokens for c in chunks if c.usage] == ([7] if wishes else [])
    assert [(call["tokens_in"], call["tokens_out"]) for call in context.calls] == [(11, 7)]


def test_streamed_tool_calls_arrive_whole(client, server):
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": '{"a": 1}'}}
        for name in ("save", "link")
    ]
    server.respond = lambda r: completion(r, None, finish_reason="tool_calls", tool_calls=calls)
    with client.chat.completions.stream(**ASK) as stream:
        (choice,) = stream.get_final_completion().choices
    assert choice.finish_reason == "tool_calls"
    functions = [call.function for call in choice.message.tool_calls]
    assert [(f.name, f.arguments) for f in functions] == [
        ("save", '{"a": 1}'),
        ("link", '{"a": 1}'),
    ]


def test_the_budget_holds(client, context, server):
    with pytest.raises(openai.APIStatusError) as refused:
        for _ in range(20):
            client.chat.completions.create(**ASK)
    assert refused.value.status_code == 402
    assert 0 < len(server.calls) * DOLLARS <= 0.2


def test_an_upstream_fault_is_passed_on_once(client, server):
    server.respond = lambda request: error(500, "overloaded")
    with pytest.raises(openai.InternalServerError, match="overloaded"):
        client.chat.completions.create(**ASK)
    assert len(server.calls) == 1


def test_it_serves_only_its_own_run(client, context, proxy, server):
    with closing(MeteringProxy(context)) as other, pytest.raises(openai.AuthenticationError):
        client.with_options(api_key=other.key).chat.completions.create(**ASK)
    client.chat.completions.create(**ASK)
    proxy.close()
    with pytest.raises(openai.APIError):
        client.chat.completions.create(**ASK)
    assert len(server.calls) == 1


def test_a_route_that_cannot_be_metered_is_refused(client, server):
    with pytest.raises(openai.NotFoundError, match="/chat/completions and /embeddings"):
        client.responses.create(model="m", input="Hello")
    assert not server.requests


@pytest.mark.parametrize("encoding", ["float", openai.omit])
def test_the_local_embedder_is_served_free(client, context, server, encoding):
    texts = ["one text", "another"]
    reply = client.embeddings.create(model="minilm", input=texts, encoding_format=encoding)
    expected = context.shared("minilm", MiniLM).embed(texts).tolist()
    assert [row.embedding for row in reply.data] == expected
    assert [(call["stage"], call["usd"]) for call in context.calls] == [("system-embed", 0)]
    assert not server.requests


def test_the_local_embedder_refuses_token_ids(client):
    with pytest.raises(openai.BadRequestError, match="takes a text"):
        client.embeddings.create(model="minilm", input=[[1, 2]])


def test_a_text_too_long_for_an_embedder_is_embedded_in_pieces(client, server):
    def respond(request):
        texts = request.body["input"]
        if max(map(len, texts)) > 30_000:
            return error(400, "maximum context length is 8192 tokens")
        rows = [[float("a" in text), float("b" in text)] for text in texts]
        data = [{"index": index, "embedding": row} for index, row in enumerate(rows)]
        return Response({"data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}})

    server.respond = respond
    texts = ["a" * 24_000 + "b" * 24_000, "b"]
    long, short = client.embeddings.create(model="free", input=texts).data
    assert long.embedding == pytest.approx([0.5**0.5] * 2)
    assert short.embedding == [0, 1]
