"""Other tools' real files give the figures that were computed from them independently."""

import pytest

from recallboard_runner.importers.api import ImportRequest, import_probes, import_run
from recallboard_store import Store

# Correct of 1,540; bootstrap interval; cluster interval; correct without the 99 bad keys.
AUDIT_RUNS = {
    "gpt-4o-mini-cot": (1231, [0.779, 0.820], [0.7701, 0.8286], 1178),
    "gpt-4.1-mini-memos": (1264, [0.802, 0.840], [0.7941, 0.8475], 1220),
    "gpt-4.1-mini-cot": (1427, [0.914, 0.940], [0.9074, 0.9458], 1366),
}
VERDICTS = "results/longmemeval/memory_agents_oracle.jsonl.eval-results-gpt-4o"


@pytest.fixture(scope="module")
def audit(public_data, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("audit"))
    for name in AUDIT_RUNS:
        path = public_data / f"results/locomo-audit/full_context_{name}.json"
        import_run(store, ImportRequest(path, name=name))
    return store


def correct_of(summary):
    return {name: (part["correct"], part["n"]) for name, part in summary["by_category"].items()}


@pytest.mark.parametrize("name", AUDIT_RUNS)
def test_locomo_audit_runs(audit, name):
    correct, ci, cluster_ci, _ = AUDIT_RUNS[name]
    summary = audit.summary(name)
    assert (summary["correct"], summary["n"], summary["subset"]) == (correct, 1540, None)
    assert summary["ci"] == pytest.approx(ci, abs=0.003)
    assert summary["cluster_ci"] == pytest.approx(cluster_ci, abs=5e-5)
    sizes = {category: part["n"] for category, part in summary["by_category"].items()}
    assert sizes == {"multi-hop": 282, "temporal": 321, "open-domain": 96, "single-hop": 841}
    assert summary["usd"] is summary["p50_ms"] is summary["recall"] is None
    assert {len(verdicts) for verdicts in audit.cases(name)["verdicts"]} == {3}


@pytest.mark.parametrize(
    ("first", "difference", "flips", "mcnemar", "sign_flip", "ci"),
    [
        (0, 0.0214, (176, 143), 0.0730, 0.140625, [-0.0060, 0.0489]),
        (1, 0.1058, (186, 23), 7.04e-33, 0.001953, [0.0844, 0.1273]),
    ],
)
def test_locomo_audit_comparisons(audit, first, difference, flips, mcnemar, sign_flip, ci):
    result = audit.compare(*list(AUDIT_RUNS)[first : first + 2])
    assert result["difference"] == pytest.approx(difference, abs=5e-5)
    assert (result["wins"], result["losses"]) == flips
    assert result["case_p_value"] == pytest.approx(mcnemar, rel=1e-3, abs=0)
    assert result["p_value"] == pytest.approx(sign_flip, abs=1e-6)
    assert result["ci"] == pytest.approx(ci, abs=5e-5)


def test_the_audits_errata_join_to_imported_cases(audit, public_data, cli):
    errata = public_data / "locomo/audit_errors.json"
    cli("errata", "gpt-4o-mini-cot", errata, "--store", audit.path)
    for name, (*_, correct) in AUDIT_RUNS.items():
        audited = audit.summary(name)["audited"]
        assert (audited["correct"], audited["n"]) == (correct, 1441)


def test_judged_wrong_answers_import_as_probes_of_the_shared_judge(audit, public_data):
    for file, kind in (("v1", "specific"), ("v2", "vague"), ("v2", "vague")):
        request = ImportRequest(public_data / f"results/locomo-audit/ap_{file}_scored.json")
        import_probes(audit, request, "gpt-4o-mini-cot", kind)
    kinds = audit.summary("gpt-4.1-mini-cot")["judge_audit"]["by_kind"]
    assert {kind: (rate["misjudged"], rate["n"]) for kind, rate in kinds.items()} == {
        "specific": (164, 1540),
        "vague": (966, 1540),
    }
    assert kinds["specific"]["ci"] == pytest.approx([0.0921, 0.1229], abs=5e-5)
    assert kinds["vague"]["ci"] == pytest.approx([0.6028, 0.6511], abs=5e-5)
    assert len(audit.summaries()) == 3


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
    query = "SELECT count_if(correct) AS right, count(*) AS n FROM cases WHERE unanswerable"
    assert cli.json("sql", query) == [{"right": 21, "n": 30}]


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
