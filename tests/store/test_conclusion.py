"""What a leaderboard says above its table, and which runs it ranks."""

import numpy as np
import pytest

from recallboard import Store
from recallboard_store.caveats import ranking_caveats
from recallboard_store.leaderboard import conclusion
from recallboard_store.stats import paired
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def add(store, name, right, usd=0.0, tokens=None, per_history=1, **fields):
    costs = {"answer_usd": usd, "ingest_usd": 0.0, "context_tokens": tokens}
    rows = cases([n < right for n in range(50)], per_history=per_history, **costs)
    write_run(store, name, rows, **fields)


def test_the_best_run_those_tied_with_it_and_their_cheapest(store):
    add(store, "gold", 50, sees_gold=True)
    add(store, "large", 40, 0.02)
    add(store, "small", 38, 0.002)
    add(store, "free", 10)
    add(store, "nothing", 0, memory="none")
    ranked = store.ranked()
    assert [(r["name"], r["control"], r["rank"], r["band"], r["band_leader"]) for r in ranked] == [
        ("large", None, 1, 1, "large"),
        ("small", None, 2, 1, "large"),
        ("free", None, 3, 2, "free"),
        ("gold", "ceiling", None, None, None),
        ("nothing", "floor", None, None, None),
    ]
    assert conclusion(ranked) == {
        "best": "large",
        "tied": ["small"],
        "cheapest": "small",
        "sentences": [
            "large has the highest accuracy, 80.0%, but small cannot be told apart from it.",
            "The cheapest of these is small, at $0.1000 a run against $1.00.",
        ],
    }


@pytest.mark.parametrize(
    ("runs", "fields", "said"),
    [
        ([40, 10], {}, "r0 has the highest accuracy, 80.0%, and is measurably ahead of r1."),
        ([40, 40], {}, "r0 and r1 share the highest accuracy, 80.0%."),
        ([40], {}, "r0 is the only ranked run, with accuracy of 80.0%."),
        ([50, 0], {"per_history": 20}, "could not be tested, so it may be chance."),
        ([50], {"memory": "oracle"}, "No run here has a rank: controls are not ranked."),
        ([40, 39, 39, 39, 38], {}, "but r1, r2 and 2 other runs cannot be told apart from it."),
    ],
)
def test_the_sentence_claims_only_what_was_tested(store, runs, fields, said):
    for number, right in enumerate(runs):
        add(store, f"r{number}", right, **fields)
    [sentence] = conclusion(store.ranked())["sentences"]
    assert sentence.endswith(said)


def test_a_lower_band_never_contradicts_the_comparison():
    generator, sizes, apart = np.random.default_rng(1), np.full(6, 50.0), 0
    for _ in range(300):
        differences = generator.integers(-2, 9, 6).astype(float)
        if paired.bands(np.stack([25 + differences, np.full(6, 25.0)]), sizes) == [1, 2]:
            assert paired.sign_flip_p(differences) <= paired.ALPHA
            apart += 1
    assert apart > 20
    # The t-test alone would part these two.
    close = np.array([5, 5, 5, 5, 5, -1.0])
    assert paired.cluster_t_p(close[None, :], sizes) < paired.ALPHA
    assert paired.bands(np.stack([25 + close, np.full(6, 25.0)]), sizes) == [1, 1]


def test_unequal_contexts_are_shown_and_warned_of(store):
    add(store, "long", 40, tokens=1308)
    add(store, "short", 38, tokens=349)
    add(store, "alike", 38, tokens=400)
    comparison = store.compare("long", "short")
    assert (comparison["context_tokens_a"], comparison["context_tokens_b"]) == (1308, 349)
    assert "1,308 tokens a case in A and 349 in B" in comparison["notes"][0]
    assert store.compare("short", "alike")["notes"] == []
    assert list(store.leaderboard()["context_tokens"]) == [1308, 400, 349]
    assert "from 349 to 1,308 tokens" in " ".join(ranking_caveats(store.ranked()))


def test_histories_of_one_cluster_count_as_one(store):
    for name, right in (("a", 30), ("b", 0)):
        rows = [case(n, n < right, cluster_id=f"persona{n // 10}") for n in range(40)]
        write_run(store, name, rows)
    summary = store.summary("a")
    assert (summary["histories"], summary["clusters"]) == (40, 4)
    assert summary["primary"]["interval"][0] < 0.1 < 0.55 < summary["ci"][0]
    assert store.compare("a", "b")["verdict"] == "too few histories to tell"
    assert [row["band"] for row in store.ranked()] == [None, None]


def test_runs_are_found_by_tag_and_commit(cli, store_folder):
    store = Store(store_folder)
    add(store, "main", 40, run_tags={"branch": "main"}, project_commit="abc123")
    add(store, "trial", 10, run_tags={"branch": "trial"}, project_commit="def456")
    [row] = cli.json("leaderboard", "--tag", "branch=trial")
    assert (row["name"], row["rank"]) == ("trial", 1)
    assert [run["name"] for run in cli.json("runs", "--tag", "branch", "--commit", "ab")] == [
        "main"
    ]
    query = "SELECT project_commit FROM runs WHERE tags['branch'] = 'main'"
    assert list(store.sql(query)["project_commit"]) == ["abc123"]


@pytest.mark.parametrize(
    ("again", "band", "verdict"), [(20, 2, "better"), (38, 1, "undecided"), (60, 1, "undecided")]
)
def test_a_published_lead_must_hold_under_the_second_judge(store, again, band, verdict):
    for name, right, regraded in (("leader", 50, 40), ("other", 25, again)):
        write_run(store, name, cases(np.arange(60) < right), published={"view": "as published"})
        about = {"published": {"view": "one judge"}, "parent_run": name, "judge_id": "local"}
        write_run(store, f"{name} again", cases(np.arange(60) < regraded), **about)
    for narrowed in ({}, {"runs": ["leader", "other"], "categories": ["odd"]}):
        ranked = {run["name"]: run for run in store.ranked(**narrowed)}
        assert ranked["other"]["band"] == band
        assert ranked["leader"]["second_opinion"]["value"] == pytest.approx(2 / 3)
    compared = store.compare("other", "leader")
    assert (compared["verdict"], compared["by_category"]["odd"]["verdict"]) == (verdict, verdict)
    assert compared["p_value"] < 0.001
