"""Other tools' real files give the figures that were computed from them independently."""

from statistics import median

import pytest

from recallboard import Store
from recallboard_runner.importing import ImportRequest, preview
from recallboard_runner.importing.reading import read_results
from recallboard_store.errors import InputError

VERDICTS = "results/longmemeval/memory_agents_oracle.jsonl.eval-results-gpt-4o"


def correct_of(summary):
    return {name: (part["correct"], part["n"]) for name, part in summary["by_category"].items()}


def test_locomo_audit_results_keep_every_verdict(cli, public_data, store_folder):
    path = public_data / "results/locomo-audit/full_context_gpt-4o-mini-cot.json"
    summary = cli.json("import", path)
    assert (summary["correct"], summary["n"], summary["subset"]) == (1231, 1540, None)
    sizes = {category: part["n"] for category, part in summary["by_category"].items()}
    assert sizes == {"multi-hop": 282, "temporal": 321, "open-domain": 96, "single-hop": 841}
    assert summary["p50_ms"] is summary["recall"] is None
    assert summary["cost_covers"] == "answering, at list price"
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


MFLOW, TRUE = "studies/mflow/locomo-", "studies/truememory/"
LOCOMO = {
    "published/backboard": 1386,
    "published/evermemos": 1425,
    "published/memobase/*0710*": 1167,
    "published/memobase/*0503*": 1092,
    "published/mirix/*run1*": 1293,
    "published/mirix/*run2*": 1345,
    "published/mirix/*run3*": 1307,
    "published/mirix/langmem*": 1202,
    "published/mirix/mem0*": 962,
    "published/mirix/rag_results_-1*": 1355,
    "published/mirix/rag_results_500*": 795,
    "published/mirix/zep*": 756,
    "published/suspect": 1446,
    "published/vac": 1229,
    "published/zep": 1157,
    "results/locomo-audit/*4.1-mini-cot*": 1427,
    f"{MFLOW}mflow": 1260,
    f"{MFLOW}cognee": 1223,
    f"{MFLOW}zep/round1*": 1208,
    f"{MFLOW}zep/round2*": 1131,
    f"{MFLOW}supermemory": 991,
    f"{MFLOW}mem0": 776,
    f"{TRUE}locomo/evermemos*": 1455,
    f"{TRUE}locomo/truememory*run1*": 1429,
    f"{TRUE}locomo/truememory*run2*": 1433,
    f"{TRUE}locomo/truememory*run3*": 1433,
    f"{TRUE}locomo/rag*": 1327,
    f"{TRUE}locomo/engram*": 1302,
    f"{TRUE}locomo/bm25*": 1239,
    f"{TRUE}locomo/supermemory*": 1007,
    f"{TRUE}locomo/mem0*": 946,
}


def read(public_data, pattern, **options):
    [path] = public_data.glob(pattern)
    run = read_results(ImportRequest(path, **options))
    return preview(run), run.records, run.manifest


@pytest.mark.parametrize("name", LOCOMO)
def test_locomo_results_import_to_their_counts(public_data, name):
    shown, records, manifest = read(public_data, name, data=public_data / "locomo/locomo10.json")
    assert (shown["correct"], shown["n"], shown["histories"]) == (LOCOMO[name], 1540, 10)
    assert manifest.subset is None
    assert {record.status for record in records} == {"ok"}
    assert sum(record.answer == record.gold for record in records) < 400


@pytest.mark.parametrize(
    ("name", "benchmark", "correct", "cases"),
    [
        ("published/longmemeval/gemini*", "longmemeval-s", 443, 500),
        ("published/longmemeval/*0340*", "longmemeval-s", 264, 500),
        ("published/longmemeval/*1054*", "longmemeval-s", 253, 500),
        ("studies/engrava", "longmemeval-s", 412, 500),
        ("studies/perseus/*results-gpt*", "longmemeval-s", 368, 500),
        ("studies/perseus/*cot*", "longmemeval-s", 400, 500),
        (f"{TRUE}longmemeval/*run1*", "longmemeval-s", 433, 500),
        (f"{TRUE}longmemeval/*run2*", "longmemeval-s", 443, 500),
        (f"{TRUE}longmemeval/*run3*", "longmemeval-s", 441, 500),
        ("studies/chroma/*full*", "longmemeval-s", 191, 306),
        ("studies/chroma/*focused*", "longmemeval-s", 267, 306),
        (f"{TRUE}beam", "beam-1m", 525, 700),
    ],
)
def test_other_results_need_no_options(public_data, name, benchmark, correct, cases):
    shown, records, _ = read(public_data, name)
    assert (shown["benchmark"], shown["correct"], shown["n"]) == (benchmark, correct, cases)
    assert "unknown" not in {record.category for record in records}


@pytest.mark.parametrize("name", ["published/zep", f"{MFLOW}zep/round1*", f"{MFLOW}mflow"])
def test_locomo_is_known_without_its_dataset(public_data, name):
    def cases(**options):
        shown, records, _ = read(public_data, name, **options)
        assert shown["benchmark"] == "locomo"
        return {(e.case_id, e.history_id, e.category, e.correct) for e in records}

    assert cases() == cases(data=public_data / "locomo/locomo10.json")


@pytest.mark.parametrize(
    "name",
    [
        "locomo/locomo10.json",
        "longmemeval/oracle_sample_97.json",
        "beam/100K/1/probing_questions/probing_questions.json",
        "halumem/medium_user12_complete.jsonl",
        "personamem/queries.json.gz",
    ],
)
def test_a_dataset_is_named_for_what_it_is(public_data, name):
    with pytest.raises(InputError, match="a benchmark's dataset, not a file of results"):
        read(public_data, name)


@pytest.mark.parametrize(
    ("name", "covers", "search", "answer"),
    [
        (f"{MFLOW}mflow", "search and answer", 1.05, 6.12),
        (f"{MFLOW}supermemory", "search and answer", 10.0, 35.7),
        (f"{TRUE}locomo/bm25*", "the answer alone", 0, 2.76),
    ],
)
def test_published_latencies(public_data, name, covers, search, answer):
    def seconds(field):
        times = [getattr(each, field) for each in records]
        return median(each or 0 for each in times) / 1000

    _, records, manifest = read(public_data, name)
    assert manifest.latency_covers == covers
    assert (seconds("recall_ms"), seconds("read_ms")) == pytest.approx((search, answer), rel=0.01)
    assert all(each.latency_ms == each.read_ms + (each.recall_ms or 0) for each in records)


def test_empty_recalls_count_only_where_they_were_recorded(public_data):
    def recalled(name):
        return [each.recalled for each in read(public_data, f"{TRUE}locomo/{name}*")[1]]

    assert recalled("supermemory").count(0) == 260
    assert set(recalled("evermemos")) == {None}
    mem0 = read(public_data, "studies/mflow/locomo-mem0/conv0_eval.json")[1]
    assert [each.recalled for each in mem0].count(0) == 9


def test_a_files_total_tokens_give_its_list_price(public_data):
    _, records, manifest = read(public_data, "results/locomo-audit/*4.1-mini-cot*")
    usd = (38_354_836 * 0.4 + 1_321_112 * 1.6) / 1e6
    assert sum(each.answer_usd for each in records) == pytest.approx(usd, rel=1e-4)
    assert manifest.cost_covers == "answering, at list price"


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
