"""The wiring of the hosted recipes, on a fake server. These tests say nothing about scores."""

from collections import Counter

import pytest

from recallboard_runner.presets import describe_presets
from tests.support.routing import is_classifying

HOSTED = ("canonical-hybrid", "m-tuned", "emergence-simple-fast")


def classify(request):
    if is_classifying(request):
        return "temporal-reasoning" if "Question: When" in request.prompt else "multi-session"
    return None


@pytest.fixture
def preset(routed, server):
    def go(name):
        server.respond = classify
        options = {"histories": 1, "sessions": 12}
        summary = routed(preset=name, benchmark_options=options, prices={"rerank-v3.5": [0, 0]})
        assert (summary["status"], summary["errors"]) == ("complete", 0), summary["warnings"]
        stages = Counter()
        for each in summary["stages"]:
            if each["phase"] != "preflight" and each["model"]:
                stages[each["stage"], each["model"]] += each["calls"]
        return summary, stages

    return go


def excerpts(call):
    return sum(line.startswith("[20") for line in call.prompt.splitlines())


@pytest.mark.parametrize(
    ("name", "top_k", "pool", "drafts"), [("canonical-hybrid", 10, 30, 0), ("m-tuned", 5, 25, 18)]
)
def test_the_hybrid_recipes(preset, server, name, top_k, pool, drafts):
    summary, stages = preset(name)
    assert stages.pop(("embed", "text-embedding-3-small")) > 0
    assert stages == +Counter(
        {
            ("hyde", "gpt-4o"): drafts,
            ("rerank", "rerank-v3.5"): 18,
            ("classify", "gpt-5-mini"): 18,
            ("read", "gpt-4o"): 2,
            ("read", "gpt-5-mini"): 16,
            ("judge", "gpt-4o-2024-08-06"): 18,
        }
    )
    reranks = [call.body for call in server.calls if call.path.endswith("/rerank")]
    assert {len(body["documents"]) for body in reranks if body["query"].endswith("?")} == {pool}
    assert {excerpts(call) for call in server.calls if call.prompt.endswith("Answer:")} >= {top_k}
    assert summary["routing"]["reader"]["shares"] == {"gpt-5-mini": 16 / 18, "gpt-4o": 2 / 18}


def test_emergence_simple_fast(preset, server):
    _, stages = preset("emergence-simple-fast")
    assert (stages["extract", "gpt-4o"], stages["read", "gpt-4o"]) == (18, 18)
    assert not any(call.path.endswith(("/embeddings", "/rerank")) for call in server.calls)
    for ending, limit, dated in (("Facts:", 512, False), ("Answer:", 256, True)):
        calls = [call for call in server.calls if call.prompt.endswith(ending)]
        limits = {
            call.body.get("max_tokens") or call.body["max_completion_tokens"] for call in calls
        }
        assert limits == {limit}
        assert {(excerpts(call), "Today is" in call.prompt) for call in calls} == {(42, dated)}


@pytest.mark.parametrize("name", HOSTED)
def test_a_recipe_can_be_priced_without_a_key_and_claims_no_score(cli, name):
    estimate = cli.json("run", "synthetic", "--preset", name, "--sample", 5, "--dry-run")
    assert estimate["usd"] > 0
    reads = [stage["calls"] for stage in estimate["stages"] if stage["stage"] == "read"]
    assert sum(reads) == 5
    assert "_API_KEY" in estimate["problems"][0]
    assert "%" not in describe_presets()[name]


def test_the_shipped_reader_table_is_in_sample_on_longmemeval(routed, server, public_data):
    data = public_data / "longmemeval" / "oracle_sample_97.json"
    summary = routed(
        benchmark="longmemeval-oracle", benchmark_options={}, data=data, reader="router", sample=6
    )
    assert summary["routing"]["reader"]["classifier_n"] == 6
    assert any("in-sample" in warning for warning in summary["warnings"])
