from collections import Counter

import pytest

from recallboard import Store, TransientError
from recallboard_runner.embeddings.minilm import CrossEncoder
from tests.support.fake_openai import Response, error
from tests.support.hybrid import holding, recalled, said, talk
from tests.support.small_runs import small

EVERY_STAGE = [
    *("--memory", "hybrid", "--reader", "none", "--set=embedder=vectors", "--set=rerank=sorter"),
    *("--set=hyde=helper", "--set=summaries=helper", "--set=entities=0.2"),
    *("--set=sessions_first=3", "--price=vectors=1,0", "--price=helper=3,3", "--price=sorter=0,0"),
]


def preferring(word, high=1.0, low=0.0):
    def respond(request):
        scores = [high if word in text else low for text in request.body["documents"]]
        results = [{"index": at, "relevance_score": score} for at, score in enumerate(scores)]
        return Response({"results": results[::-1]})

    return respond


@pytest.mark.parametrize(("high", "low"), [(0.9, 0.1), (-3.0, -11.0)])
def test_the_reranker_sees_the_pool_and_decides_the_order(hosted, server, high, low):
    server.respond = preferring("Basil", high, low)
    memory = holding(hosted, said("My kayak is orange."), rerank={"model": "m", "pool": 5})
    assert recalled(memory, "kayak", 2) == [
        "Ada: Basil grows best on a sunny sill.",
        "Ada: My kayak is orange.",
    ]
    assert [len(call.body["documents"]) for call in server.calls] == [5]


def test_the_pool_is_never_smaller_than_top_k(hosted):
    assert len(recalled(holding(hosted, rerank={"model": "m", "pool": 1}), "ferry", 4)) == 4


def test_a_keyword_only_hit_survives_reranking(hosted, server):
    server.respond = preferring("kayaks")
    chatter = [said(f"Where is it, where is it {number}") for number in range(40)]
    facts = *chatter, said("Both kayaks sank.")
    fusion = {"method": "rrf", "dense": 0.95, "keyword": 0.05}
    assert "kayaks" not in str(
        recalled(holding(hosted, *facts, fusion=fusion), "Where is it, kayak?", 10)
    )
    memory = holding(hosted, *facts, fusion=fusion, rerank={"model": "m", "pool": 10})
    assert "kayaks" in recalled(memory, "Where is it, kayak?")[0]


@pytest.mark.parametrize("result", [{"index": 0, "relevance_score": 1}, {"index": 0}, None])
def test_a_garbled_rerank_is_an_error(hosted, server, result):
    server.respond = lambda request: Response(
        {"results": [result] * len(request.body["documents"])}
    )
    with pytest.raises(TransientError, match="score for each text"):
        recalled(holding(hosted, rerank="m"), "ferry")


def test_hyde_searches_with_the_draft_and_reranks_with_the_question(hosted, server):
    server.respond = lambda request: "An orange kayak." if request.prompt else None
    rerank = {"model": "m", "weight": 0}
    memory = holding(hosted, said("My kayak is orange."), hyde="helper", rerank=rerank)
    assert "kayak" in recalled(memory, "Which boat?")[0]
    assert "Which boat?" in server.calls[0].prompt
    assert server.calls[1].body["query"] == "Which boat?"


def test_a_summary_is_written_once_and_prefixes_each_chunk(hosted, server):
    server.respond = lambda request: "On boats." if "leaks" in request.prompt else "On nothing."
    memory = holding(hosted, talk("Ada: It leaks.", "Bo: Patch it."), summaries="helper")
    assert set(recalled(memory, "boats", 2)) == {
        "(Session summary: On boats.)\nAda: It leaks.",
        "(Session summary: On boats.)\nBo: Patch it.",
    }
    assert len(server.calls) == 5


def test_a_failed_write_loses_nothing(hosted, server):
    memory = holding(hosted, said("My kayak is orange."), embedder="vectors", fusion="fitted")
    server.respond = lambda request: error(400, "no") if "kayak" in request.body["input"] else None
    with pytest.raises(Exception, match="400"):
        memory.wait_until_indexed()
    server.respond = lambda request: None
    assert len(memory.stored()) == 5 and "kayak" in recalled(memory, "orange kayak")[0]


def test_every_stage_is_in_the_ledger_and_the_estimate(cli, server, store_folder):
    arguments = [*small(), *EVERY_STAGE, "--base-url", server.url]
    estimate = cli.json(*arguments, "--dry-run")
    summary = cli.json(*arguments)
    calls = Store(store_folder).calls(summary["run_id"]).query("phase != 'preflight'")
    stages = Counter(calls["stage"])
    assert set(stages) == {
        *("summarise", "embed", "index", "hyde", "keyword", "dense", "fuse"),
        *("sessions", "entities", "rerank", "signals"),
    }
    assert (stages["summarise"], stages["hyde"], stages["rerank"]) == (
        8,
        summary["n"],
        summary["n"],
    )
    assert summary["usd"] == pytest.approx(calls["usd"].sum()) and summary["usd"] > 0
    assert estimate["usd"] > summary["usd"] / 2


def test_a_failed_reranker_fails_the_case(cli, server):
    def refuse_questions(request):
        return error(400, "no") if request.body.get("query", "").endswith("?") else None

    server.respond = refuse_questions
    arguments = [*small(1), *EVERY_STAGE, "--base-url", server.url, "--sample", 2]
    summary = cli.json(*arguments, expect=None)
    assert summary["errors"] == summary["n"] == 2


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-3), (True, 0.3)])
def test_the_cross_encoder_gives_the_scores_on_its_model_card(int8, tolerance):
    texts = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
        "kilometers.",
        "Berlin is well known for its museums.",
        "\ud800 word" * 5000,
    ]
    pairs = [CrossEncoder.pair("How many people live in Berlin?", text) for text in texts]
    scores = CrossEncoder(int8=int8).embed(pairs)[:, 0]
    assert scores[:2] == pytest.approx([8.607138, -4.320078], abs=tolerance)
    assert scores[2] < 0


def test_the_real_cross_encoder_reads_for_meaning(context):
    facts = said("I wonder what the capital of Norway is."), said("Oslo is Norway's capital city.")
    memory = holding(context, *facts, rerank={"model": "cross-encoder", "weight": 1}, signals=False)
    assert "Oslo" in recalled(memory, "What is the capital of Norway?")[0]
