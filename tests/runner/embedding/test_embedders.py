import os
import subprocess
import sys

import numpy as np
import pytest

from recallboard import Model, TransientError
from recallboard_runner.embeddings.embedder import open_embedder
from recallboard_runner.embeddings.minilm import MiniLM
from recallboard_runner.llm.context import open_context
from tests.support.fake_openai import FakeOpenAI, Response, usual

TEXTS = ["a small cat", "a young kitten", "quarterly tax returns"]


def embed(texts, model="vectors", batch=100, **settings):
    """In a context of its own, like a separate run. Gives the vectors and the ledger."""
    with open_context(retries=0, **settings) as context:
        return open_embedder(Model(model), batch, context)(texts), context.calls


def total(calls, field):
    return sum(call[field] for call in calls)


def test_minilm_knows_meaning_and_a_vector_depends_on_its_text_alone():
    model = MiniLM()
    vectors = model.embed([*TEXTS, "", "word " * 9000, "\ud800"])
    assert vectors[0] @ vectors[1] > 0.5 > vectors[0] @ vectors[2]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert (model.embed(TEXTS[1:2])[0] == vectors[1]).all()
    model.close()


def test_a_warm_run_loads_no_model_and_keeps_the_original_time(tmp_path, monkeypatch):
    cold, first = embed(TEXTS, "minilm", cache_folder=tmp_path)
    monkeypatch.setattr(MiniLM, "tokenizer", None)
    warm, (entry,) = embed(TEXTS[::-1], "minilm", cache_folder=tmp_path)
    assert (warm[::-1] == cold).all()
    assert entry["cached"] and 0 < entry["ms"] <= total(first, "ms")


def test_hashing_counts_words_whatever_their_case_or_order():
    vectors, _ = embed(["Red kite", "kite, red!", "blue whale", ""], "hash")
    assert vectors @ vectors[0] == pytest.approx([1, 1, 0, 0])


def test_requests_stay_within_the_endpoints_limits(server):
    texts = [*(f"text {n}" for n in range(120)), *(f"{n}{'語' * 9000}" for n in range(50)), " "]
    vectors, _ = embed(texts, batch=64, base_url=server.url)
    sent = [[len(text.encode()) for text in call.body["input"]] for call in server.calls]
    assert len(vectors) == sum(map(len, sent)) == len(texts)
    assert max(map(len, sent)) == 64 and max(map(sum, sent)) <= 300_000
    assert all(0 < size <= 8192 for sizes in sent for size in sizes)


def test_vectors_follow_their_index_not_their_place_in_the_reply(server):
    expected, _ = embed(TEXTS, base_url=server.url)
    server.respond = lambda request: Response({"data": usual(request).body["data"][::-1]})
    assert (embed(TEXTS, base_url=server.url)[0] == expected).all()


@pytest.mark.parametrize("vector", [[], "AAAA", None, [float("1e39")], [[1.0]]])
def test_a_garbled_vector_is_an_error(server, vector):
    server.respond = lambda request: Response({"data": [{"index": 0, "embedding": vector}]})
    with pytest.raises(TransientError, match="vector for each text"), np.errstate(over="ignore"):
        embed(["text"], base_url=server.url)


def test_a_text_is_paid_for_once_and_listed_at_each_runs_price(server, tmp_path):
    settings = {"base_url": server.url, "cache_folder": tmp_path}
    _, first = embed(TEXTS * 2, prices={"vectors": (1, 0)}, **settings)
    _, second = embed(TEXTS, prices={"vectors": (3, 0)}, **settings)
    _, unpriced = embed([*TEXTS, "new"], **settings)
    assert [call.body["input"] for call in server.calls] == [TEXTS, ["new"]]
    assert total(second, "usd") == pytest.approx(3 * total(first, "usd"))
    assert total(second, "paid_usd") == 0 < total(first, "paid_usd")
    assert [call["usd"] for call in unpriced] == [None, None]


def test_another_model_or_endpoint_does_not_share_vectors(server, tmp_path):
    with FakeOpenAI() as other:
        for url, model in [(server.url, "a"), (server.url, "b"), (other.url, "a")]:
            embed(TEXTS, model, base_url=url, cache_folder=tmp_path)
        assert (len(server.calls), len(other.calls)) == (2, 1)


def test_a_damaged_cache_costs_only_time(server, tmp_path, capsys):
    (tmp_path / "embeddings.sqlite").write_bytes(b"not a database" * 100)
    vectors, _ = embed(TEXTS, base_url=server.url, cache_folder=tmp_path)
    assert "cache cannot be used" in capsys.readouterr().err
    assert (vectors == embed(TEXTS, base_url=server.url)[0]).all()


def test_static_vectors_know_meaning_and_depend_on_their_text_alone():
    vectors, _ = embed([*TEXTS, "", "?", "\ud800", "Kitten"], "static")
    assert vectors[0] @ vectors[1] > 0.3 > vectors[0] @ vectors[2]
    assert not vectors[3:6].any()
    alone = [embed([text], "static")[0][0] for text in (TEXTS[1], "Kitten")]
    assert vectors[[1, 6]] == pytest.approx(np.array(alone), abs=1e-6)


def test_a_downloaded_model_is_opened_without_a_word_to_the_hub(tmp_path):
    MiniLM.tokenizer()
    from huggingface_hub.constants import HF_HUB_CACHE

    code = "from recallboard_runner.embeddings.minilm import MiniLM; MiniLM.tokenizer()"
    with FakeOpenAI() as hub:
        places = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE}
        others = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        subprocess.run([sys.executable, "-c", code], env=others | places, check=True)
        assert not hub.requests
