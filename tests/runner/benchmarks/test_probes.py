from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallboard import Query, Recalled, Response, RunSpec, Session, run
from recallboard_runner.benchmarks.probes import Probes
from recallboard_runner.benchmarks.probes_world import codes_in
from recallboard_runner.contracts.benchmark import Case
from tests.support import probe_memories

SMALL = {"histories": 2, "cases": 12, "size": 30, "scales": [200]}
STALE = ["stale-volatile", "stale-medium", "stale-stable"]


def histories(seed=42, **options):
    return list(Probes(Probes.Options(**options), seed).histories(Path()))


@pytest.fixture(scope="module")
def generated():
    return histories(**SMALL)


def verdicts(memory_class, history):
    memory = getattr(probe_memories, memory_class)()
    for step in history.steps:
        if isinstance(step, Session):
            memory.add(step)
        elif isinstance(step, Query):
            memory.recall(step, 10)
        else:
            asked = step.query, step.top_k
            found = memory.recall_as_of(*asked, step.as_of) if step.as_of else memory.recall(*asked)
            recalled = [Recalled(each) if isinstance(each, str) else each for each in found]
            yield Probes(None, 42).grade(step, Response(recalled=recalled))


@pytest.fixture
def mean(generated):
    """Of a metric, or else of the passes, with the memory driven directly."""

    def take(memory, *categories, metric=None):
        chosen = [each for each in generated if each.cases[0].gold.category in categories]
        found = [each for history in chosen for each in verdicts(memory, history)]
        return fmean(each.metrics[metric] if metric else each.correct for each in found)

    return take


@pytest.fixture
def probe(store_folder, generated, monkeypatch):
    """The summary of a whole run."""

    def take(memory, *categories):
        chosen = [each for each in generated if each.cases[0].gold.category in categories]
        monkeypatch.setattr(Probes, "histories", lambda *_: iter(chosen or generated))
        name = f"{probe_memories.__file__}:{memory}" if memory[0].isupper() else memory
        return run(RunSpec(benchmark="probes", memory=name, bootstrap_resamples=100), store_folder)

    return take


PASS_AND_FAIL = [
    ("recall", "Thesaurus", "RecencyAlone"),
    *((category, "Freshest", "Keyword") for category in STALE),
    ("as-of", "Timeline", "IgnoresTheMoment"),
    ("salience", "Reinforcing", "Keyword"),
    ("forgetting", "Freshest", "LastWritten"),
    ("importance", "Prioritising", "Freshest"),
    ("capacity", "Keyword", "Bounded"),
    ("association", "Linking", "Keyword"),
    ("consolidation", "MergesRepeats", "MergesTooMuch"),
    ("scale-200", "Keyword", "Bounded"),
]


@pytest.mark.parametrize(("category", "passes", "fails"), PASS_AND_FAIL)
def test_one_memory_passes_each_probe_and_another_fails(mean, category, passes, fails):
    assert mean(passes, category) == 1
    assert mean(fails, category) <= 0.5


def test_a_run_gives_a_memory_the_moments_and_the_unscored_reads(probe):
    assert probe("Timeline", "as-of")["accuracy"] == 1
    assert probe("Reinforcing", "salience")["metrics"]["salience_lift"] == 1


def test_that_list_covers_every_probe(generated):
    categories = {case.gold.category for history in generated for case in history.cases}
    assert categories == {category for category, _, _ in PASS_AND_FAIL}


def test_keyword_match_alone_fails_every_probe_of_time_use_and_links(probe):
    summary = probe("bm25")
    rates = {name: figures["accuracy"] for name, figures in summary["by_category"].items()}
    weak = {*STALE, "salience", "forgetting", "importance", "association", "consolidation"}
    assert {name for name, rate in rates.items() if rate is not None and rate <= 0.6} == weak
    assert summary["metrics"]["salience_lift"] == 0
    assert summary["metrics"]["as_of_exact"] is None
    assert summary["metrics"]["recall_ms_200"] > 0


@pytest.mark.parametrize("category", [each for each, _, _ in PASS_AND_FAIL if each != "as-of"])
def test_recency_alone_fails_every_probe(mean, category):
    assert mean("RecencyAlone", category) < 0.25


@pytest.mark.parametrize(
    ("memory", "leaks"), [("Freshest", 0), ("LastWritten", 0.5), ("AnswerCache", 0.5)]
)
def test_late_writes_and_cached_reads_each_leak(mean, memory, leaks):
    for metric in ("stale_leak_rate", "stale_leak_rate_medium"):
        assert mean(memory, "stale-medium", metric=metric) == leaks


def test_an_error_is_a_leak(probe):
    metrics = probe("Broken", "stale-medium")["metrics"]
    assert metrics["stale_leak_rate"] == metrics["stale_leak_rate_medium"] == 1


def test_only_a_memory_that_learns_from_use_has_a_salience_lift(mean):
    memories = ("Keyword", "Freshest", "LastWritten", "Reinforcing")
    assert [mean(each, "salience", metric="salience_lift") for each in memories] == [0, 0, 0, 1]


def test_the_forgetting_curve_has_a_point_for_each_age(mean):
    metrics = [f"retained_{age}d" for age in (1, 7, 30, 90, 365)]
    assert [mean("Freshest", "forgetting", metric=each) for each in metrics] == [1, 1, 1, 0, 0]


def test_returning_everything_in_one_text_gains_nothing(mean):
    assert mean("OneBigChunk", "recall", "capacity") < 0.1


def test_returning_nothing_leaks_nothing_but_does_not_pass(probe):
    summary = probe("none", "stale-stable")
    assert (summary["accuracy"], summary["metrics"]["correction_recall"]) == (0, 0)


def test_codes_are_found_in_a_paraphrase():
    texts = ["Her code: **kv48210**, was BX10000.", "KV48210 again, not XKV48211 or KV482109"]
    assert codes_in(texts) == ["KV48210", "BX10000"]


def test_the_seed_decides_the_facts(generated):
    assert generated == histories(42, **SMALL) != histories(2, **SMALL)


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(1, 5), st.integers(0, 20), st.integers(1, 30))
def test_every_question_follows_its_evidence_and_hides_its_answer(seed, cases, size, scale):
    for history in histories(seed, histories=1, cases=cases, size=size, scales=[scale]):
        written = {}
        for step in history.steps:
            if isinstance(step, Session):
                assert not written.keys() & {turn.id for turn in step.turns}
                assert all(set(turn.meta) <= {"importance"} for turn in step.turns)
                written |= {turn.id: turn.text for turn in step.turns}
            elif isinstance(step, Case):
                evidence = [written[turn_id] for turn_id in step.gold.turn_ids]
                assert codes_in(evidence) == step.gold.details["wanted"]
                assert not codes_in([step.query.text])


def test_scales_are_set_from_the_command_line(cli):
    arguments = ("run", "probes", "--set", "benchmark.histories=1", "--set")
    summary = cli.json(*arguments, "benchmark.scales=50,2000", "--categories", "scale-50,scale-2k")
    assert set(summary["metrics"]) == {"recall_ms_50", "recall_ms_2k"}
    assert "1000000" in cli(*arguments, "benchmark.size=5000000", expect=2).stderr
