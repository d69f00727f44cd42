"""Other tools' real files give the figures that were computed from them independently."""

import pytest

from recallboard_store import Store

VERDICTS = "results/longmemeval/memory_agents_oracle.jsonl.eval-results-gpt-4o"


def correct_of(summary):
    return {name: (part["correct"], part["n"]) for name, part in summary["by_category"].items()}


def test_locomo_audit_results_keep_every_verdict(cli, public_data, store_folder):
    path = public_data / "results/locomo-audit/full_context_gpt-4o-mini-cot.json"
    summary = cli.json("import", path)
    assert (summary["correct"], summary["n"], summary["subset"]) == (1231, 1540, None)
    sizes = {category: part["n"] for category, part in summary["by_category"].items()}
    assert sizes == {"multi-hop": 282, "temporal": 321, "open-domain": 96, "single-hop": 841}
    assert summary["usd"] is summary["p50_ms"] is summary["recall"] is None
    assert set(map(len, Store(store_folder).cases(summary["run_id"])["verdicts"])) == {3}


@pytest.mark.parametrize("with_data", [False, True])
def test_amb_gets_the_right_category_names(cli, public_data, with_data):
    data = ["--data", public_data / "locomo/locomo10.json"] if with_data else []
    summary = cli.json("import", public_data / "results/amb/locomo_cognee_locomo10.json.gz", *data)
    assert (summary["correct"], summary["n"], summary["cluster_ci"]) == (122, 152, None)
    assert correct_of(summary) == {
        "multi-hop": (27, 32),
        "temporal": (17, 37),
        "open-domain": (11, 13),
        "single-hop": (67, 70),
    }
    assert (summary["subset"], summary["p50_ms"]) == ("part of the usual 1,540", None)


def test_longmemeval_verdicts(cli, public_data):
    questions = public_data / "longmemeval/amb_s_queries_500.json.gz"
    summary = cli.json("import", public_data / VERDICTS, "--data", questions)
    assert (summary["correct"], summary["n"]) == (362, 500)
    assert summary["benchmark"] == "longmemeval-oracle"
    assert correct_of(summary) == {
        "single-session-assistant": (54, 56),
        "multi-session": (89, 133),
        "single-session-preference": (12, 30),
        "temporal-reasoning": (79, 133),
        "knowledge-update": (62, 78),
        "single-session-user": (66, 70),
    }
    assert summary["metrics"] == pytest.approx(
        {"task_averaged_accuracy": 0.7275, "abstention_accuracy": 21 / 30}, abs=5e-5
    )


def test_rows_that_the_data_lacks_are_kept(cli, public_data):
    sample = public_data / "longmemeval/oracle_sample_97.json"
    summary = cli.json("import", public_data / VERDICTS, "--data", sample)
    assert (summary["correct"], summary["n"]) == (362, 500)
    assert summary["by_category"]["unknown"]["n"] == 403
    assert any("own ids: 403 cases" in warning for warning in summary["warnings"])


def test_agentos_bench(cli, public_data):
    summary = cli.json("import", public_data / "results/agentos-bench/longmemeval-oracle-20.json")
    assert (summary["correct"], summary["n"]) == (13, 20)
    assert (summary["p50_ms"], summary["p95_ms"]) == pytest.approx((723.5, 1296.5))
    assert summary["judge_usd"] is None


def test_a_plain_jsonl_needs_no_mapping(cli, public_data):
    path = public_data / "results/memoryagentbench/nous_conflict_resolution_n320.jsonl"
    summary = cli.json("import", path)
    assert (summary["correct"], summary["n"]) == (232, 320)
