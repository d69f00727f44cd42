import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from recallboard import Gold, InputError, Store
from recallboard_runner import catalogue
from recallboard_runner.catalogue import lay_beside
from recallboard_runner.catalogue.demo import add_our_results
from recallboard_runner.catalogue.sources import (
    Originals,
    Source,
    shipped_cases,
    shipped_facts,
    sources,
)
from recallboard_runner.contracts.benchmark import RemoteFile
from recallboard_runner.judges import local
from recallboard_runner.judges.local import LocalJudge
from recallboard_runner.plugins.components import load_benchmark
from recallboard_store.caveats import caveats_of
from recallboard_store.formats import table_bytes
from recallboard_store.publish import read_run
from recallboard_store.published import AS_PUBLISHED, groups_in
from recallboard_store.tables.studies import field_tables

ROOT = Path(__file__).parents[3]
# Counted from the publishers' files by a separate script. A list has one for each repeat.
CORRECT = {
    "M-flow": 1260,
    "Cognee, run by M-flow": 1223,
    "Zep with 40 hits, run by M-flow": 1208,
    "Zep with 10 hits, run by M-flow": 1131,
    "Supermemory, run by M-flow": 991,
    "Mem0, run by M-flow": 776,
    "EverMemOS, run by TrueMemory": 1455,
    "TrueMemory": [1429, 1433, 1433],
    "RAG, run by TrueMemory": 1327,
    "Engram, run by TrueMemory": 1302,
    "BM25, run by TrueMemory": 1239,
    "Supermemory, run by TrueMemory": 1007,
    "Mem0, run by TrueMemory": 946,
    "MIRIX": [1293, 1345, 1307],
    "Full context, run by MIRIX": 1355,
    "RAG of 500-token chunks, run by MIRIX": 795,
    **{"LangMem, run by MIRIX": 1202, "Mem0, run by MIRIX": 962, "Zep, run by MIRIX": 756},
    "Full context, step by step": 1427,
    "Full context, short answers": 1264,
    "Full context, step by step (gpt-4o-mini)": 1231,
    **{"EverMemOS": 1425, "Backboard": 1386, "VAC": 1229, "Zep": 1157},
    **{"Memobase 0.0.37": 1167, "Memobase 0.0.32": 1092},
    "TrueMemory on LongMemEval": [433, 443, 441],
    **{"Engrava": 412, "Perseus, plain": 368, "Perseus, step by step": 400},
    **{"Full context, run by Chroma": 191, "Evidence only, run by Chroma": 267},
    "Full context (gemini-2.5-flash)": 443,
    **{"RAG with Stella": 264, "RAG with Stella and a time filter": 253},
    "TrueMemory on BEAM 1M": 525,
}


def only(monkeypatch, *names):
    monkeypatch.setattr(catalogue, "sources", lambda: [s for s in sources() if s.name in names])


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """The whole catalogue, without any text."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECALLBOARD_CACHE", str(tmp_path_factory.mktemp("empty")))
        store = Store(tmp_path_factory.mktemp("field"))
        catalogue.add_catalogue(store, offline=True)
    return store


@pytest.fixture(autouse=True)
def no_originals_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECALLBOARD_CACHE", str(tmp_path / "cache"))


def test_the_shipped_verdicts_are_the_published_ones_and_todays_judges():
    for source in sources():
        expected, cases = CORRECT[source.name], shipped_cases()[source.name]
        repeats = range(len(source.files) if source.repeats else 1)
        counts = [sum(bool(c["correct"]) for c in cases if c["repeat"] == r) for r in repeats]
        assert counts == (expected if source.repeats else [expected]), source.name
    assert shipped_facts()["judge_id"] == LocalJudge(load_benchmark("locomo")).id


@pytest.mark.parametrize(
    ("a", "b", "difference", "p"),
    [
        ("Zep", "Memobase 0.0.37", 0.0065, 0.736),
        ("Memobase 0.0.32", "Memobase 0.0.37", 0.0487, 0.002),
        ("EverMemOS", "Full context, step by step", 0.0013, 0.926),
        ("Cognee, run by M-flow", "M-flow", 0.0240, 0.082),
        ("Zep with 40 hits, run by M-flow", "Cognee, run by M-flow", 0.0097, 0.531),
        ("BM25, run by TrueMemory", "RAG, run by TrueMemory", 0.0571, 0.0098),
    ],
)
def test_paired_tests_by_the_published_verdicts(field, a, b, difference, p):
    result = field.compare(f"{a} (as published)", f"{b} (as published)")
    assert (result["difference"], result["p_value"]) == pytest.approx((difference, p), abs=6e-4)


def test_a_study_is_ranked_by_its_publisher_with_a_second_opinion(cli, field):
    ranked = cli.json("catalogue", "--offline", "--study", "TrueMemory", "--store", field.path)
    assert [row["memory"] for row in ranked[:3]] == ["EverMemOS", "TrueMemory", "RAG"]
    assert [row["band"] for row in ranked[:2]] == [1, 1]
    assert ranked[2]["band"] > 1
    assert (ranked[1]["repeats"], ranked[1]["correct"]) == (3, pytest.approx(4295 / 3))
    assert all(0.3 < row["second_opinion"]["value"] < 1 for row in ranked)
    bm25 = next(row for row in ranked if row["memory"] == "BM25")
    assert (round(bm25["p50_ms"], -1), bm25["latency_covers"]) == (2760, "the answer alone")


def test_answers_that_were_published_cut_short_are_not_graded_again(field):
    found = {run["name"]: run["second_opinion"] for run in groups_in(AS_PUBLISHED, field.ranked())}
    assert found["Supermemory, run by M-flow (as published)"] is None
    assert found["Supermemory, run by TrueMemory (as published)"]["value"] > 0.6


def test_each_judge_that_was_probed_has_its_own_rate(field):
    theirs = field.summary("Full context, short answers (as published)")
    assert theirs["judge_fpr"] == pytest.approx((164 + 966) / 3080)
    assert 0 < field.summary("Zep")["judge_fpr"] < 0.15
    assert field.summary("Zep (as published)")["judge_fpr"] is None


def test_the_grid_says_who_ran_each_cell_and_what_is_in_doubt(field):
    [grid], alone = field_tables(groups_in(AS_PUBLISHED, field.ranked()))
    headings, lines = grid.cells()
    assert [each.heading for each in headings[1:5]] == [
        "TrueMemory",
        "M-flow",
        "MIRIX",
        "LoCoMo audit",
    ]
    assert lines[0][:4] == [
        "Zep",
        "–",
        "73.4–78.4% by M-flow, a rival",
        "49.1% by MIRIX, a rival [disputed] [serious finding]",
    ]
    assert lines[0][-1] == "29.4 points"
    assert "Zep disputes" in table_bytes(grid, "markdown").decode()
    assert [table.title.split()[0] for table in alone] == ["locomo", "longmemeval-s", "beam-1m"]
    assert sum(len(table.rows) for table in alone) == len(sources()) - 22


def test_our_own_judges_leniency_marks_no_published_run(field):
    run = field.summary("TrueMemory")
    assert run["accuracy"] > 1441 / 1540
    assert run["findings"] == []


def test_only_runs_under_one_judge_say_that_their_readers_differ(field):
    def caveats(name):
        return " ".join(each.text for each in caveats_of(field.summary(name)))

    assert "Readers and prompts differ by study" in caveats("Zep")
    assert "differ by study" not in caveats("Zep (as published)")


def test_flaws_are_known_without_the_answers(field):
    def kinds(name):
        found = field.audit(f"{name} (as published)")["findings"]
        return {each["kind"]: each for each in found}

    assert kinds("Perseus, step by step")["gold_ids_in_answers"]["count"] == 250
    assert kinds("Mem0, run by M-flow")["dates_out_of_range"]["count"] == 160
    empty = kinds("Supermemory, run by TrueMemory")["empty_recalls"]
    assert (empty["count"], empty["accuracy_without"]) == (260, pytest.approx(0.779, abs=5e-4))
    flaws = {"gold_ids_in_answers", "dates_out_of_range", "empty_recalls", "errors_as_answers"}
    for source in sources():
        if source.run_by in ("LoCoMo audit", "Engrava") or source.name == "TrueMemory":
            assert not flaws & kinds(source.name).keys(), source.name


def test_originals_replace_the_runs_without_text(cli, store_folder, public_data, monkeypatch):
    only(monkeypatch, "Zep")
    store = Store(store_folder)
    [bare] = catalogue.add_catalogue(store, offline=True)
    store.label(bare, "conv-26_q0", "wrong", "A note")
    assert "downloads are off" in cli("catalogue", "--fetch", bare, expect=2).stderr
    full = cli.json("catalogue", "--fetch", bare, "--originals", public_data)["run_id"]
    assert bare in store.run_ids(archived=True)
    assert list(store.labels(full)["note"]) == ["A note"]
    assert catalogue.add_catalogue(store, offline=True) == [full]
    cases, judge = store.cases(full), LocalJudge(load_benchmark("locomo"))
    assert list(cases["correct"]) == list(store.cases(bare)["correct"])
    some = list(cases[::16].itertuples())
    verdicts = judge.verdicts([(c.question, Gold(c.gold, c.category), c.answer) for c in some])
    assert [each.correct for each in verdicts] == [case.correct for case in some]


def test_originals_need_no_dataset_and_a_folder_without_any_is_refused(
    store_folder, public_data, tmp_path, monkeypatch
):
    only(monkeypatch, "Zep")
    with pytest.raises(InputError, match="No answers were loaded"):
        catalogue.add_catalogue(store_folder, offline=True, originals=tmp_path)
    [full] = catalogue.add_catalogue(
        store_folder, offline=True, originals=public_data / "published/zep"
    )
    assert Store(store_folder).cases(full)["answer"].notna().all()


def test_beams_answers_load_with_its_dataset_on_the_machine(store_folder, public_data, monkeypatch):
    only(monkeypatch, "TrueMemory on BEAM 1M")
    monkeypatch.setenv("RECALLBOARD_DATA", str(public_data))
    store = Store(store_folder)
    catalogue.add_catalogue(store, offline=True, originals=public_data / "studies/truememory/beam")
    assert store.cases(store.run_ids()[0])["answer"].count() == 700


def test_a_releases_catalogue_runs_are_shown_and_then_replaced(tmp_path, monkeypatch):
    store = Store(shutil.copytree(ROOT / "tests/fixtures/format-1-350db8e", tmp_path / "runs"))
    assert len(field_tables(groups_in(AS_PUBLISHED, store.ranked()))[1][0].rows) == 1
    earlier = store.resolve("Zep")
    store.rename(earlier, "Zep, to beat")
    only(monkeypatch, "Zep")
    [later] = catalogue.add_catalogue(store, offline=True)
    assert (store.resolve("Zep, to beat"), earlier in store.run_ids(archived=True)) == (later, True)


def test_a_run_is_laid_beside_the_catalogue_only_on_its_cases(
    cli, store_folder, public_data, monkeypatch
):
    graded = []
    # The model's verdicts on these answers are checked above, and take long.
    monkeypatch.setattr(local, "log_odds", lambda *asked: graded.append(asked) or (1, 1))
    data, store = public_data / "locomo/locomo10.json", Store(store_folder)
    cli("import", public_data / "published/zep", "--data", data, "--name", "mine")
    beside, calls = lay_beside(store, "mine"), len(graded)
    assert (lay_beside(store, "mine"), len(graded)) == (beside, calls)
    only(monkeypatch, "Zep")
    [theirs] = catalogue.add_catalogue(store, offline=True)
    assert store.summary(beside)["group"] == store.summary(theirs)["group"]
    cli("import", public_data / "results/amb/locomo_cognee_locomo10.json.gz", "--data", data)
    with pytest.raises(InputError, match="1,540 cases"):
        lay_beside(store, "cognee")


def test_our_results_open_with_their_published_figures(store_folder):
    store = Store(store_folder)
    add_our_results(store)
    add_our_results(store)
    opened = {each["run_id"][len("our-results-") : -5]: each for each in store.summaries()}
    folders = [path.parent for path in ROOT.glob("results/*/summary.json")]
    assert opened.keys() == {each.name for each in folders}
    for folder in folders:
        stated, found = read_run(folder).summary, opened[folder.name]
        for key in ("metric", "value", "n", "interval"):
            assert found["primary"][key] == pytest.approx(stated["primary"][key]), folder.name
        assert found["p50_ms"] == pytest.approx(stated["p50_ms"], abs=1e-3), folder.name


@pytest.mark.parametrize("intact", [True, False])
def test_a_download_must_have_its_checksum(public_data, monkeypatch, intact):
    monkeypatch.setenv("RECALLBOARD_DATA", str(public_data))
    with monkeypatch.context() as online:
        online.delenv("RECALLBOARD_OFFLINE")
        originals = Originals(None)
    handler = partial(SimpleHTTPRequestHandler, directory=public_data / "published/zep")
    [zep] = [each for each in sources() if each.name == "Zep"]
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/zep_locomo_grades.json"
        checksum = zep.checksum if intact else hashlib.sha256().hexdigest()
        monkeypatch.setattr(Source, "remote_files", [RemoteFile("z.json", url, checksum, True)])
        try:
            if intact:
                assert len(originals.read(zep)[0].cases) == 1540
            else:
                with pytest.raises(InputError, match="checksum"):
                    originals.read(zep)
        finally:
            server.shutdown()
