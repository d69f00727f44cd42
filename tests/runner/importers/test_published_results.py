"""Other tools' real files give the figures that were computed from them independently."""

import pytest

from recallboard import Store
from recallboard_runner.importing.api import ImportRequest, preview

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


@pytest.mark.parametrize(
    ("name", "correct"),
    [
        ("backboard", 1386),
        ("evermemos/judged.json", 1425),
        ("memobase/memobase_eval_0710_3000.json", 1167),
        ("mirix/evaluation_metrics_run1.json", 1293),
        ("suspect", 1446),
    ],
)
def test_locomo_results_need_only_the_data(public_data, name, correct):
    data = public_data / "locomo/locomo10.json"
    shown, results, manifest = preview(ImportRequest(public_data / "published" / name, data=data))
    assert (shown["correct"], shown["n"], shown["histories"]) == (correct, 1540, 10)
    assert manifest.subset is None
    assert sum(case.record.answer == case.record.gold for case in results.run.cases) < 200


def test_mempalace_is_retrieval_and_its_answer_is_the_gold(cli, public_data, store_folder):
    data = public_data / "locomo/locomo10.json"
    summary = cli.json("import", public_data / "published/mempalace", "--data", data)
    assert (summary["n"], summary["primary"]["metric"]) == (1986, "session_recall@10")
    assert summary["metrics"]["published_recall"] == pytest.approx(0.6029, abs=5e-5)
    assert summary["primary"]["value"] == pytest.approx(0.6029, abs=0.002)
    assert Store(store_folder).cases("mempalace")["answer"].isna().all()


def test_cognee_ranks_by_its_rubric_score(cli, public_data):
    summary = cli.json("import", public_data / "published/cognee", "--data", public_data / "beam")
    assert summary["primary"]["value"] == pytest.approx(0.7917, abs=5e-5)
