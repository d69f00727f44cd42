import json

import pytest

from recallboard import Store
from tests.support.planted_memories import planted

SAMPLES = {
    "longmemeval-oracle": ("oracle_sample_97.json", 97),
    "longmemeval-s": ("s_original_sample_5.json", 5),
}


def test_bm25_on_locomo_meets_the_published_baseline(cli, public_data):
    data = public_data / "locomo" / "locomo10.json"
    summary = cli.json("run", "locomo", "--data", data, "--memory", "bm25", "--reader", "none")
    assert (summary["status"], summary["n"], summary["accuracy"]) == ("complete", 1540, None)
    assert summary["recall"]["10"] >= 0.53
    assert summary["retrieval"]["no_evidence"] == 4
    assert {name: each["n"] for name, each in summary["by_category"].items()} == {
        "multi-hop": 282,
        "temporal": 321,
        "open-domain": 96,
        "single-hop": 841,
    }


def test_data_is_found_through_the_environment_and_adversarial_means_abstention(
    cli, public_data, monkeypatch
):
    monkeypatch.setenv("RECALLBOARD_DATA", str(public_data))
    summary = cli.json(
        "run", "locomo", "--memory", "none", "--judge", "match", "--categories", "all"
    )
    assert (summary["n"], summary["subset"]) == (1986, "all categories")
    adversarial = summary["by_category"]["adversarial"]
    assert (adversarial["n"], adversarial["accuracy"]) == (446, 1.0)
    assert summary["by_category"]["temporal"]["accuracy"] == 0.0


@pytest.mark.parametrize("benchmark", SAMPLES)
def test_no_label_reaches_a_memory_or_a_reader(
    cli, public_data, server, tmp_path, store_folder, benchmark
):
    name, size = SAMPLES[benchmark]
    data, log = public_data / "longmemeval" / name, tmp_path / "seen.jsonl"
    summary = cli.json(
        *("run", benchmark, "--data", data, "--memory", planted("Spy"), "--set", f"log={log}"),
        *("--reader", "writer", "--judge", "match", "--base-url", server.url),
    )
    assert (summary["status"], summary["n"], summary["errors"]) == ("complete", size, 0)
    assert len(server.calls) == size

    records = json.loads(data.read_text())
    labels = {"has_answer", "_abs"}
    for record in records:
        labels |= {record["question_id"], record["question_type"], *record["haystack_session_ids"]}
    said = json.dumps(
        [turn["content"] for r in records for s in r["haystack_sessions"] for turn in s]
    )
    seen = log.read_text() + json.dumps([(call.body, call.headers) for call in server.requests])
    assert [label for label in labels if label in seen and label not in said] == []
    assert "_abs" not in said

    steps = [json.loads(line) for line in log.read_text().splitlines()]
    given = [step.get("add") or step["recall"] for step in steps if "close" not in step]
    assert all(each["date"].startswith("202") for each in given)
    assert not any(turn["meta"] for each in given for turn in each.get("turns", ()))
    assert Store(store_folder).cases(summary["run_id"])["unanswerable"].any()
