import csv
import shutil
import signal
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from recallboard import Store
from recallboard_runner.deleting import consequences
from recallboard_runner.sweep_file import load_sweep
from tests.support.fake_openai import completion, usual
from tests.support.planted_memories import planted

RETRIEVAL = """
[base]
benchmark = "synthetic"
reader = "none"
bootstrap_resamples = 100
benchmark_options = { histories = 10, sessions = 10 }
"""


def paid(server, top=""):
    """Every call costs a cent: three tokens out, and input is free."""
    return f"""{top}
[base]
benchmark = "synthetic"
reader = "small"
base_url = "{server.url}"
benchmark_options = {{ histories = 1, sessions = 3 }}
sample = 10
concurrency = 1
retries = 0
bootstrap_resamples = 100
reader_options.max_tokens = 3
prices = {{ small = [0, {1e4 / 3}], large = [0, {1e4 / 3}] }}

[variants.large]
reader = "large"
reader_options.max_tokens = 3
"""


@pytest.fixture
def sweep(cli):
    def run(text, *flags, expect=0):
        Path("trial.toml").write_text(text)
        if expect == 2:
            return cli("sweep", "trial.toml", *flags, expect=2).stderr
        return cli.json("sweep", "trial.toml", *flags, expect=expect)

    return run


def verdicts(report):
    return {row["name"]: row["verdict"] for row in report["variants"]}


def test_each_variant_is_better_worse_or_undecided(sweep, cli, store_folder):
    report = sweep(
        RETRIEVAL + '[vary]\nmemory = ["oracle", "none", "full-context"]\nk1 = [1.49, 1.5]'
    )
    assert verdicts(report) == {
        "memory=oracle": "better",
        "memory=none": "worse",
        "memory=full-context": "not comparable",
        "k1=1.49": "undecided",
        "k1=1.5": "same as base",
    }
    assert len(Store(store_folder).run_ids()) == 5
    oracle = report["variants"][0]
    alone = cli.json("compare", report["base"]["run_id"], oracle["run_id"])
    assert (oracle["difference"], oracle["ci"]) == (alone["difference"], alone["ci"])
    assert oracle["value"] == 1 > report["base"]["value"] == alone["value_a"]


def test_a_grid_runs_every_combination(sweep, store_folder):
    report = sweep(RETRIEVAL + "[grid]\nk1 = [1, 2]\nmemory.b = [0, 1]")
    options = [
        Store(store_folder).manifest(row["run_id"])["spec"]["memory_options"]
        for row in report["variants"]
    ]
    assert options == [{"k1": k1, "b": b} for k1 in (1, 2) for b in (0, 1)]


def test_a_smaller_top_k_is_compared_at_its_own_depth(sweep):
    (row,) = sweep(RETRIEVAL + "[vary]\ntop_k = [3]")["variants"]
    assert (row["metric"], row["difference"]) == ("recall@3", 0)


def test_screening_stops_only_the_variants_found_worse(sweep, store_folder):
    text = "screen = 60\n" + RETRIEVAL + '[vary]\nmemory = ["oracle", "none"]'
    report = sweep(text)
    oracle, none = report["variants"]
    assert (oracle["verdict"], oracle["screened_out"]) == ("better", False)
    assert (none["verdict"], none["screened_out"]) == ("worse", True)
    assert none["n"] <= 60 < oracle["n"]
    names = sorted(summary["name"] for summary in Store(store_folder).summaries())
    assert [name for name in names if "none" in name] == ["trial: memory=none (screen)"]
    assert sweep(text) == report


def test_a_second_go_runs_only_what_is_new(sweep, server):
    first = sweep(paid(server))
    calls = len(server.requests)
    assert sweep(paid(server)) == first
    assert len(server.requests) == calls
    wider = sweep(paid(server) + "[variants.deep]\ntop_k = 1")
    assert wider["variants"][0] == first["variants"][0]
    assert {call.model for call in server.requests[calls:]} == {"small"}


def test_the_full_set_reuses_the_screen_s_replies(sweep, server):
    sweep(paid(server, "screen = 4"))
    assert len(server.calls) == 2 * 10


def test_one_budget_covers_every_run_and_a_higher_one_resumes(sweep, server):
    stopped = sweep(paid(server, "max_usd = 0.165"), expect=1)
    assert (stopped["status"], verdicts(stopped)) == ("incomplete", {"large": "not finished"})
    assert stopped["paid_usd"] == pytest.approx(len(server.requests) * 0.01)
    assert 0.11 <= stopped["paid_usd"] <= 0.165
    assert "of its $0.1650" in stopped["stop_reason"]
    assert sweep(paid(server, "max_usd = 0.165"), expect=1)["paid_usd"] <= 0.165

    assert sweep(paid(server, "max_usd = 0.165"), "--max-usd", 5)["status"] == "complete"
    assert len(server.calls) == 2 * 10


def test_a_stopped_run_resumes_under_the_rate_limits_that_the_file_now_gives(
    sweep, server, store_folder
):
    sweep(paid(server), "--max-usd", 0.05, expect=1)
    limited = paid(server).replace("retries = 0", "retries = 0\nrpm = 90000\ntpm = 1e9")
    sweep(limited, "--max-usd", 5)
    store = Store(store_folder)
    specs = [store.manifest(run_id)["spec"] for run_id in store.run_ids()]
    assert [(spec["rpm"], spec["tpm"]) for spec in specs] == [(90_000, 1e9)] * 2


def test_a_cap_stays_until_another_is_given(sweep, server):
    def paid_after(top, *flags, expect=1):
        return sweep(paid(server, top), *flags, expect=expect)["paid_usd"]

    assert paid_after("", "--max-usd", 0.05) == paid_after("") <= 0.05
    assert 0.05 < paid_after("max_usd = 0.15") == paid_after("") <= 0.15
    assert paid_after("max_usd = 5", "--max-usd", 0.17) == paid_after("max_usd = 5") <= 0.17
    assert paid_after("max_usd = 5", "--max-usd", "none", expect=0) > 0.2


def test_a_dear_sweep_of_cheap_runs_asks_once_for_all(sweep, server):
    dear = paid(server).replace(str(1e4 / 3), str(7e5 / 3))
    assert "--max-usd" in sweep(dear, expect=2)
    assert not server.requests
    assert sweep('max_usd = "none"' + dear)["status"] == "complete"


def test_archived_and_dropped_variants_still_count_against_the_budget(sweep, server, cli):
    first = sweep(paid(server, "max_usd = 0.26"))
    cli("archive", first["variants"][0]["run_id"])
    other = paid(server, "max_usd = 0.26").replace("large", "other")
    sweep(other, expect=1)
    assert len(server.requests) <= 26


def test_a_dry_run_calls_and_stores_nothing(sweep, server, store_folder):
    estimate = sweep(paid(server), "--dry-run")
    assert (estimate["calls"], estimate["usd"]) == (20, pytest.approx(0.2))
    assert not server.requests
    assert not store_folder.exists()


def test_the_table_is_printed_and_written(cli):
    Path("trial.toml").write_text(RETRIEVAL + '[variants.nothing]\nmemory = "none"')
    assert "worse" in cli("sweep", "trial.toml", "--out", "out/table.csv").stdout
    with Path("out/table.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["name"], row["verdict"]) for row in csv.DictReader(file)]
    assert rows == [("base", "base"), ("nothing", "worse")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RETRIEVAL, "no variants"),
        ("[vary]\nk1 = [1]", "'base'"),
        ("screan = 5\n" + RETRIEVAL, "Did you mean 'screen'"),
        (RETRIEVAL + "max_usd = 1\n[vary]\nk1 = [1]", "Move it above [base]"),
        (RETRIEVAL + "[vary]\nk1 = []", "no values"),
        (RETRIEVAL + "[vary]\nk1 = [1, 1]", "Two variants are called 'k1=1'"),
        (RETRIEVAL + "[vary]\nk1 = [1]\nk2 = [1]", "Variant 'k2=1': Unknown bm25 option"),
        (RETRIEVAL + "[vary]\ntop_k = [0]", "Variant 'top_k=0'"),
        (RETRIEVAL + "[vary]\nsample = [5]", "cannot vary"),
        (RETRIEVAL + "[vary]\nbenchmark.sessions = [5]", "cannot vary"),
        (RETRIEVAL + '[vary]\nk1 = [1]\nreader = ["gpt-4o"]', "OPENAI_API_KEY"),
        (RETRIEVAL + f"[grid]\nk1 = {list(range(99))}\nb = {list(range(99))}", "9,801 variants"),
    ],
    ids=lambda value: value if "[base]" not in value[:20] else "",
)
def test_a_mistake_is_named_before_anything_runs(sweep, store_folder, text, message):
    assert message in sweep(text, expect=2)
    assert not Store(store_folder).run_ids()


def test_the_file_in_the_docs_is_valid(tmp_path):
    page = (Path(__file__).parents[3] / "docs/guides/sweeps.md").read_text()
    (path := tmp_path / "depth.toml").write_text(page.split("```toml\n")[1].split("```")[0])
    assert len(load_sweep(path).variants) == 8


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_stopped_sweep_continues_without_paying_again(sweep, server, cli, stop):
    Path("trial.toml").write_text(paid(server))

    def respond(request):
        if len(server.calls) == 14:
            process.send_signal(stop)
            return replace(completion(request, "late"), delay=1)
        return None

    server.respond = respond
    process = cli.start("sweep", "trial.toml")
    result = cli.finish(process, expect=1 if stop == signal.SIGINT else -stop)
    assert stop == signal.SIGKILL or "Run the same command again" in result.stderr
    server.respond = usual
    assert sweep(paid(server))["status"] == "complete"
    # Only a call that was in flight at the kill can be bought twice.
    assert len(server.calls) <= 20 + (stop == signal.SIGKILL)


def test_a_memory_runs_again_once_a_module_that_it_imports_has_changed(sweep):
    Path("wrapped.py").write_text("from chosen import Chosen\nclass Mine(Chosen): pass")
    text = RETRIEVAL + '[variants.mine]\nmemory = "wrapped.py:Mine"'
    source = "from recallboard_runner.memories{} as Chosen"
    Path("chosen.py").write_text(source.format(" import NoMemory"))
    before = sweep(text)
    Path("chosen.py").write_text(source.format(".bm25 import Bm25"))
    after = sweep(text)
    assert before["variants"][0]["value"] == 0
    assert after["variants"][0]["value"] == after["base"]["value"] > 0
    assert after["base"]["run_id"] == before["base"]["run_id"]


def test_a_reader_option_that_cannot_act_is_noted(sweep):
    report = sweep(RETRIEVAL + "[vary]\nreader.max_tokens = [50]")
    assert "reader.max_tokens had no effect" in " ".join(report["notes"])


WEIGHED = """
from pathlib import Path
from recallboard_runner.memories.bm25 import Bm25
{at_import}
class Mine:
    def __init__(self, weights=None):
        self.inner, self.works = Bm25(), {works}
        with open("log.txt", "a+") as log:
            log.write("made")
    def add(self, session):
        self.inner.add(session)
    def recall(self, query, k):
        return self.inner.recall(query, k) if self.works else ["nothing"]
"""


@pytest.mark.parametrize(
    ("at_import", "works", "option"),
    [
        ("", "Path('weights/w').read_text() == 'good'", ""),
        ("GOOD = Path('weights/w').read_text() == 'good'", "GOOD", ""),
        ("", "Path(weights).stat().st_size == 4", 'weights = "weights/w"'),
        ("", "Path(weights, 'w').stat().st_size == 4", 'weights = "weights"'),
    ],
    ids=["opened", "opened on import", "named", "in a named folder"],
)
def test_a_result_is_reused_only_while_the_files_it_read_are_unchanged(
    sweep, at_import, works, option
):
    Path("weights").mkdir()
    Path("weights/w").write_text("good")
    Path("mine.py").write_text(WEIGHED.format(at_import=at_import, works=works))
    text = RETRIEVAL + f'[variants.mine]\nmemory = "mine.py:Mine"\n{option}'
    before = sweep(text)
    assert before["variants"][0]["value"] == before["base"]["value"]
    assert sweep(text) == before
    Path("weights/w").write_text("bad")
    after = sweep(text)
    assert after["variants"][0]["run_id"] != before["variants"][0]["run_id"]
    assert after["base"]["run_id"] == before["base"]["run_id"]


def test_weights_in_a_hidden_folder_count_wherever_the_sweep_is_run_from(
    cli, tmp_path, monkeypatch
):
    (weights := tmp_path / ".models" / "w").parent.mkdir()
    weights.write_text("good")
    works = "Path(__file__).with_name('.models').joinpath('w').read_text() == 'good'"
    Path("mine.py").write_text(WEIGHED.format(at_import="", works=works))
    Path("trial.toml").write_text(
        RETRIEVAL + f'[variants.mine]\nmemory = "{tmp_path}/mine.py:Mine"'
    )

    def run_id():
        return cli.json("sweep", tmp_path / "trial.toml")["variants"][0]["run_id"]

    first = run_id()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run_id() == first
    weights.write_text("bad")
    assert run_id() != first


def test_ctrl_c_during_a_run_s_last_call_stops_the_sweep(sweep, server):
    def respond(request):
        if len(server.calls) == 10:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return replace(completion(request, "late"), delay=0.3)
        return None

    server.respond = respond
    assert sweep(paid(server), expect=1)["stop_reason"] == "Interrupted."
    assert len(server.calls) == 10


def test_the_winner_on_dev_is_confirmed_on_test(sweep, store_folder):
    base = RETRIEVAL + f'memory = "{planted("Latest")}"\n'
    report = sweep(base + '[vary]\nmemory = ["oracle", "bm25", "none"]', "--confirm")
    confirmed, store = report["confirmation"], Store(store_folder)
    assert (confirmed["variant"]["name"], confirmed["variant"]["verdict"]) == (
        "memory=bm25",
        "better",
    )
    dev, test = (
        set(store.cases(row["run_id"])["case_id"]) for row in (report["base"], confirmed["base"])
    )
    assert len(dev) == len(test) == 90
    assert dev.isdisjoint(test)
    assert len(store.run_ids()) == 4 + 2


def test_the_test_split_stays_unseen_if_nothing_beats_the_base(sweep, store_folder):
    report = sweep("confirm = true" + RETRIEVAL + f'[vary]\nmemory = ["{planted("Latest")}"]')
    assert report["confirmation"] is None
    assert "test split is unused" in " ".join(report["notes"])
    assert {each["subset"] for each in Store(store_folder).summaries()} == {"dev split"}


def test_run_ids_say_what_was_run(sweep):
    report = sweep(RETRIEVAL + "[vary]\nk1 = [1]")
    assert report["variants"][0]["run_id"].startswith("trial_synthetic_k1-1_")


def test_a_kill_before_a_run_had_its_manifest_does_not_block_the_sweep(sweep, store_folder):
    text = RETRIEVAL + '[variants.nothing]\nmemory = "none"'
    folder = store_folder / sweep(text)["variants"][0]["run_id"]
    shutil.rmtree(folder)
    folder.mkdir()
    assert verdicts(sweep(text)) == {"nothing": "worse"}


def test_deleting_a_sweeps_run_says_that_it_would_run_again(sweep, store_folder):
    report, store = sweep(RETRIEVAL + "[vary]\nk1 = [1.2]"), Store(store_folder)
    assert "belongs to a sweep" in " ".join(consequences(store, report["base"]["run_id"]))
