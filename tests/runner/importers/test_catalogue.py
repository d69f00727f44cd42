import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from recallboard import InputError, Store
from recallboard_runner import catalogue
from recallboard_runner.catalogue import lay_beside
from recallboard_runner.catalogue.sources import Originals, Source, shipped_verdicts, sources
from recallboard_runner.contracts.benchmark import Gold, RemoteFile
from recallboard_runner.judges.local import LocalJudge, model
from recallboard_runner.plugins.components import load_benchmark
from recallboard_store import published

# Counted from the publishers' files by a separate script.
CORRECT = {
    "Full context, step by step": 1427,
    "Full context, short answers": 1264,
    "Full context, step by step (gpt-4o-mini)": 1231,
    **{"EverMemOS": 1425, "Backboard": 1386, "VAC": 1229, "Zep": 1157},
    **{"MIRIX, run 1": 1293, "MIRIX, run 2": 1345, "MIRIX, run 3": 1307},
    **{"Memobase 0.0.37": 1167, "Memobase 0.0.32": 1092},
    "Full context, run by MIRIX": 1355,
    "RAG of 500-token chunks, run by MIRIX": 795,
    **{"LangMem, run by MIRIX": 1202, "Mem0, run by MIRIX": 962, "Zep, run by MIRIX": 756},
    "Full context (gemini-2.5-flash)": 443,
    **{"RAG with Stella": 264, "RAG with Stella and a time filter": 253},
}


def only(monkeypatch, *names):
    monkeypatch.setattr(catalogue, "sources", lambda: [s for s in sources() if s.name in names])


def test_the_shipped_verdicts_are_the_published_ones_and_todays_judges():
    shipped = shipped_verdicts()
    counts = {s.name: sum(each.published for each in shipped.marks(s.checksum)) for s in sources()}
    assert counts.items() >= CORRECT.items()
    assert shipped.judge_id == model()["id"]


def test_both_views_offline(cli, store_folder):
    ranked = cli.json("catalogue", "--offline", "--benchmark", "locomo")
    assert [row["rank"] for row in ranked] == sorted(row["rank"] for row in ranked)
    assert {(row["n"], row["histories"], row["band"] > 0) for row in ranked} == {(1540, 10, True)}
    assert 0 < ranked[0]["judge_fpr"] < 0.15
    store = Store(store_folder)
    theirs = published.as_published(store)
    assert len(store.run_ids()) == 2 * len(theirs) == 2 * len(sources())
    assert not any("band" in row for row in theirs)
    assert "MIRIX (a rival)" in cli("catalogue", "--offline", "--as-published").stdout
    for a, b, difference, p in [
        ("Zep", "Memobase 0.0.37", 0.0065, 0.736),
        ("Memobase 0.0.32", "Memobase 0.0.37", 0.0487, 0.002),
        ("EverMemOS", "Full context, step by step", 0.0013, 0.926),
        ("MIRIX, run 2", "Full context, run by MIRIX", 0.0065, 0.605),
    ]:
        result = store.compare(f"{a} (as published)", f"{b} (as published)")
        assert (result["difference"], result["p_value"]) == pytest.approx((difference, p), abs=6e-4)


def test_originals_replace_the_runs_without_text(cli, store_folder, public_data, monkeypatch):
    only(monkeypatch, "Zep")
    store = Store(store_folder)
    [bare] = catalogue.add_catalogue(store, offline=True)
    [full] = catalogue.add_catalogue(store, offline=True, originals=public_data)
    assert bare in store.run_ids(archived=True)
    cases, judge = store.cases(full), LocalJudge(load_benchmark("locomo"))
    assert list(cases["correct"]) == list(store.cases(bare)["correct"])
    for case in cases[::4].itertuples():
        gold = Gold(case.gold, case.category)
        assert judge.verdict(case.question, gold, case.answer).correct == case.correct

    data = public_data / "locomo/locomo10.json"
    cli("import", public_data / "published/vac", "--data", data, "--name", "mine")
    assert lay_beside(store, "mine") == lay_beside(store, "mine")
    assert [bool(row["published"]) for row in published.under_one_judge(store)].count(False) == 1
    cli("import", public_data / "results/amb/locomo_cognee_locomo10.json.gz", "--data", data)
    with pytest.raises(InputError, match="1,540 cases"):
        lay_beside(store, "cognee")


@pytest.mark.parametrize("intact", [True, False])
def test_a_download_must_have_its_checksum(cli, tmp_path, public_data, monkeypatch, intact):
    monkeypatch.setenv("RECALLBOARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RECALLBOARD_DATA", str(public_data))
    handler = partial(SimpleHTTPRequestHandler, directory=public_data / "published/zep")
    [zep] = [each for each in sources() if each.name == "Zep"]
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/zep_locomo_grades.json"
        checksum = zep.checksum if intact else hashlib.sha256().hexdigest()
        monkeypatch.setattr(Source, "remote_files", [RemoteFile("z.json", url, checksum, True)])
        results = Originals(None, download=True).read(zep)
        server.shutdown()
    assert (results and len(results.run.cases)) == (1540 if intact else None)
