import csv
from pathlib import Path
from statistics import fmean, stdev

import pytest

from recallboard import Store
from recallboard_runner.plugins.setup import resolve
from recallboard_runner.sweep_file import load_sweep
from recallboard_store.formats import table_bytes
from recallboard_store.reported import ReportedRow, add_rows
from recallboard_store.tables.overview import overview, overview_table, suite_table
from tests.support.stored_runs import cases, write_run

GUESSING = """
import random
from recallboard import Recalled

class Guessing:
    def __init__(self, seed):
        self.random, self.turns = random.Random(seed), []

    def add(self, session):
        self.turns += [Recalled(turn.line, [turn.id]) for turn in session.turns]

    def recall(self, query, k):
        return self.random.sample(self.turns, k)
"""
BASE = """
[base]
reader = "none"
bootstrap_resamples = 100
benchmark = "synthetic"
benchmark_options = { histories = 8, sessions = 3 }
"""
SUITE = f"""seeds = [1, 2]
{BASE}sample = 24

[benchmarks.short]
benchmark = "synthetic"

[benchmarks.long]
benchmark = "synthetic"
benchmark_options.sessions = 5

[variants.guessing]
memory = "guessing.py:Guessing"

[variants.oracle]
memory = "oracle"
only = ["short"]
"""


@pytest.fixture
def suite(cli):
    def run(text, *flags, expect=0):
        Path("guessing.py").write_text(GUESSING)
        Path("suite.toml").write_text(text)
        return cli("sweep", "suite.toml", *flags, expect=expect)

    return run


def test_seeds_vary_the_method_on_the_same_questions(suite, store_folder):
    report = suite(SUITE, "--json", "--out", "table.csv").json
    table, store = report["table"], Store(store_folder)
    assert [column["title"] for column in table["columns"]] == ["short", "long"]
    bm25, guessing, oracle = table["rows"]
    assert (bm25["name"], oracle["kind"], oracle["cells"][1]) == ("bm25", "control", None)
    assert (oracle["cells"][0]["mean"], oracle["cells"][0]["mark"]) == (1, None)
    assert [(cell["sd"], cell["mark"]) for cell in bm25["cells"]] == [(0, "best")] * 2

    cell = guessing["cells"][1]
    runs = [store.summary(run) for run in cell["run_ids"]]
    values = [run["primary"]["value"] for run in runs]
    assert len(set(values)) == 2
    assert (cell["mean"], cell["sd"], cell["mark"]) == (fmean(values), stdev(values), None)
    assert len({(run["case_set"], run["dataset_checksum"]) for run in runs}) == 1

    with Path("table.csv").open(encoding="utf-8-sig") as file:
        assert cell["mean"] in [float(row["mean"]) for row in csv.DictReader(file)]
    seen = overview(store)
    assert cell in [each for row in seen["rows"] for each in row["cells"]]

    printed = suite(SUITE, "--by-category", "--out", "table.md").stdout
    assert len(store.run_ids()) == 10
    assert f"{cell['mean'] * 100:.1f}% ± {cell['sd'] * 100:.1f}" in printed
    assert "long: single-hop" in Path("table.md").read_text()


def test_each_seed_buys_its_own_replies_under_the_one_budget(suite, server):
    text = f"""seeds = [1, 2]
{BASE.replace("none", "small")}sample = 4
concurrency = 1
base_url = "{server.url}"
reader_options = {{ max_tokens = 3, temperature = 1 }}
prices.small = [0, {1e4 / 3}]
"""
    stopped = suite(text, "--json", "--max-usd", 0.025, expect=1).json
    assert stopped["paid_usd"] <= 0.025
    assert "lack 2 runs" in stopped["table"]["notes"][0]
    assert "unfinished" in suite(text, "--max-usd", 0.025, expect=1).stdout
    finished = suite(text, "--json", "--max-usd", 1).json
    assert finished["table"]["rows"][0]["cells"][0]["seeds"] == 2
    assert len(server.calls) == 2 * 4


def test_benchmark_and_seed_can_be_listed_among_the_settings_to_vary(tmp_path):
    text = '[base]\n[grid]\nbenchmark = ["locomo", "probes"]\nseed = [1, 2]\nk1 = [1]'
    (path := tmp_path / "suite.toml").write_text(text)
    loaded = load_sweep(path)
    runs = [loaded.base, *loaded.variants]
    assert len({(run.column, run.name, run.spec.method_seed) for run in runs}) == 8
    assert {run.spec.seed for run in runs} == {42}


def test_ties_are_marked_and_published_rows_stand_beneath(store_folder):
    results = {
        "first": [1] * 50 + [0] * 10,
        "close": [0] + [1] * 49 + [0] * 10,
        "far": [1] * 10 + [0] * 50,
    }
    for name, correct in results.items():
        write_run(Store(store_folder), name, cases(correct))
    benchmark = Store(store_folder).summary("first")["benchmark"]
    published = [
        ReportedRow(name="Theirs", benchmark=benchmark, accuracy=0.99, source="Paper"),
        ReportedRow(name="Elsewhere", benchmark="other", accuracy=0.5, source="Paper"),
    ]
    add_rows(store_folder, published)
    run_ids = {"Main": {name: [Store(store_folder).resolve(name)] for name in results}}
    main = suite_table(Store(store_folder), run_ids, published=["Theirs", "Elsewhere"])
    lines = table_bytes(overview_table(main, "T"), "markdown").decode().splitlines()
    rows = [line for line in lines if line.startswith("|")][2:]
    assert rows[:3] == ["| first | **83.3%** |", "| close | 81.7%† |", "| far | 16.7% |"]
    assert "Published figures" in rows[3]
    assert rows[4:] == ["| Theirs (Paper) | 99.0% |"]
    assert r"\textbf{83.3\%}" in table_bytes(overview_table(main, "T"), "latex").decode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = [1, 1]" + BASE, "each once"),
        ("seeds = [-1]" + BASE, "seeds"),
        ("seeds = [1]\nscreen = 5" + BASE, "remove 'screen'"),
        ('seeds = [1]\npublished = ["Nobody"]' + BASE, "Unknown published row"),
        (SUITE.replace('["short"]', '["shrt"]'), "Did you mean 'short'"),
        (SUITE + "[variants.bm25]\nk1 = 1", "Two rows are called 'bm25'"),
        (SUITE + "[benchmarks.locomoo]", "on locomoo: Unknown benchmark"),
    ],
    ids=lambda value: value if "[base]" not in value else "",
)
def test_a_mistake_is_named_before_anything_runs(suite, store_folder, text, message):
    assert message in suite(text, expect=2).stderr
    assert not Store(store_folder).run_ids()


def test_the_suite_in_the_docs_is_valid(tmp_path):
    page = (Path(__file__).parents[3] / "docs/guides/sweeps.md").read_text()
    (path := tmp_path / "main.toml").write_text(page.split("```toml\n")[2].split("```")[0])
    assert 1 + len(load_sweep(path).variants) == 3 * (3 + 3 + 1)


def test_a_variants_preset_replaces_the_bases_memory(tmp_path):
    text = BASE + 'memory = "bm25"\nmemory_options.k1 = 1\n[vary]\npreset = ["best-local"]'
    (path := tmp_path / "suite.toml").write_text(text)
    spec = resolve(load_sweep(path).variants[0].spec).spec
    assert (spec.memory, spec.memory_options["fusion"]["method"]) == ("hybrid", "fitted")


def test_a_sweep_over_lengths_gives_a_curve_and_draws_it(suite, server):
    text = f"""{BASE.replace("none", "small").replace("sessions = 3", "sessions = 10")}sample = 6
memory = "full-context"
base_url = "{server.url}"
prices.small = [1, 1]
[vary]
history_tokens = [2000, 300]
memory = ["bm25"]
"""
    report = suite(text, "--json", "--chart", "curve.svg").json
    cost = {(each["name"], each["history_tokens"]): each["usd"] for each in report["curve"]}
    assert cost["full-context", 2000] > 3 * cost["full-context", 300]
    assert cost["memory=bm25", 2000] < 1.5 * cost["memory=bm25", 300]
    assert "full-context" in Path("curve.svg").read_text()
    assert "history_tokens" in suite(SUITE, "--chart", "curve.svg", expect=2).stderr
