"""Planted weaknesses are found first, chance is not, and the facts slice like categories."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from recallboard import InputError, Store
from recallboard_store import diagnosis
from recallboard_store.export import Export
from recallboard_store.format.records import EvidenceItem, EvidenceRecord
from tests.support.stored_runs import LOCOMO_SIZES, case, write_run

RETRIEVAL = {"primary": "recall", "top_k": 10, "judge_id": None}
FOUND = {"gold_turns": 1, "recalled": 10, "turns_returned": 10, "session_only": 0}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def planted(misses, per_history=50, seed=0):
    """Misses a fifth of its evidence at random, and all of which `misses` holds."""
    facts, luck, rows = np.random.default_rng(0), np.random.default_rng(seed + 1), []
    for at in range(500):
        history, speaker = at // per_history, int(facts.integers(2))
        row = case(at, None, per_history=per_history, **FOUND)
        row.evidence_age, row.evidence_overlap = facts.random(2).tolist()
        row.evidence_length, row.history_tokens = int(facts.integers(5, 90)), 9000
        # Who speaks first has nothing to do with the name.
        row.evidence_role = f"speaker {1 + (speaker + history) % 2}"
        row.evidence_speaker = f"{('Ann', 'Bob')[speaker]} {history}"
        row.turn_ranks = [] if luck.random() < 0.2 or misses(row) else [1 + at % 10]
        rows.append(row)
    return rows


@pytest.mark.parametrize(
    ("misses", "per_history", "factor", "said"),
    [
        (lambda row: row.evidence_age > 0.5, 50, "age", "older or oldest turns"),
        (lambda row: row.evidence_age > 0.75, 1, "age", "the oldest turns"),
        (lambda row: row.evidence_length >= 48, 50, "length", "48 to 96 tokens"),
        (lambda row: row.evidence_role == "speaker 2", 50, "role", "said by speaker 2"),
        (lambda row: row.evidence_speaker == "Bob 3", 50, "role", "said by Bob 3"),
        (lambda row: "Bob" in row.evidence_speaker, 50, "role", "Bob 0 or Bob 1"),
    ],
)
def test_a_planted_weakness_is_the_first_finding(store, misses, per_history, factor, said):
    rows = planted(misses, per_history)
    first = store.diagnose(write_run(store, "run", rows, **RETRIEVAL))["findings"][0]
    assert (first["factor"], said in first["text"]) == (factor, True)
    assert first["interval"][0] < 0.8 * np.mean(list(map(misses, rows))) < first["interval"][1]
    assert set(first["case_ids"]) <= {row.case_id for row in rows if misses(row)}
    assert store.ranked(categories=first["slice"])[0]["n"] == first["n"]


@pytest.mark.parametrize(
    ("sizes", "rate", "between"),
    [(LOCOMO_SIZES // 3, 0.7, 0), (LOCOMO_SIZES // 3, 0.7, 0.1), (np.ones(200, int), 0.93, 0)],
)
def test_random_misses_give_a_finding_at_most_once_in_twenty(sizes, rate, between):
    generator, history = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    table = pd.DataFrame({"history_id": history})
    for name, factor in diagnosis.facts.FACTORS.items():
        levels = list(factor.levels) or ["a", "b"]
        drawn = generator.choice(levels, len(history), p=generator.dirichlet([1] * len(levels)))
        table[name] = drawn[history] if name == "history_size" else drawn
    splits = [each for name in table.columns[1:] for each in diagnosis._splits(table, name)]

    def alarm():
        rates = rate + between * generator.standard_normal(len(sizes))
        misses = (generator.random(len(history)) > rates[history]).astype(float)
        return min(diagnosis._adjusted_p(splits, misses, history)) <= diagnosis._ALPHA

    assert np.mean([alarm() for _ in range(200)]) <= 0.05


def test_a_difference_is_explained_whichever_run_is_ahead(store, cli):
    write_run(store, "whole", planted(lambda row: False), **RETRIEVAL)
    write_run(store, "forgetful", planted(lambda row: row.evidence_age > 0.5, seed=1), **RETRIEVAL)
    assert store.diagnose("whole")["findings"] == []
    for run, other in (("whole", "forgetful"), ("forgetful", "whole")):
        [found] = cli.json("diagnose", run, "--against", other, "--store", store.path)["findings"]
        assert found["slice"] == ["age=older", "age=oldest"]
    assert (
        "1. age: Where the evidence" in cli("diagnose", "forgetful", "--store", store.path).stdout
    )

    old = ["age=oldest", "odd"]
    assert store.compare("whole", "forgetful", categories=old)["value_b"] == 0
    best, worst = store.ranked(categories=old)
    assert (best["band"], worst["band"], worst["primary"]["value"]) == (1, 2, 0)
    query = "SELECT count(*) AS n FROM cases WHERE age = 'oldest' AND category = 'odd'"
    assert store.sql(query)["n"][0] == 2 * best["n"]
    with pytest.raises(InputError, match="Did you mean 'oldest'"):
        store.ranked(categories=["age=oldst"])


def test_cases_that_share_an_id_but_not_a_question_explain_no_difference(store):
    rows = planted(lambda row: False)
    write_run(store, "before", rows, **RETRIEVAL)
    for row in rows[:100]:
        row.question, row.turn_ranks = "Another question?", []
    write_run(store, "after", rows, dataset_checksum="edited", **RETRIEVAL)
    found = store.diagnose("after", "before")
    assert (found["n"], found["value"]) == (400, 0)


def test_under_six_histories_there_are_figures_and_no_findings(store):
    write_run(store, "run", planted(lambda row: row.evidence_age > 0.5, 200), **RETRIEVAL)
    found = store.diagnose("run")
    assert (found["findings"], found["factors"]["age"][-1]["value"]) == ([], 0)
    assert "6 histories" in found["notes"][1]


def test_an_older_run_gets_the_facts_and_slots_that_its_evidence_gives(store):
    def turn(number, text, session="s1", **fields):
        return EvidenceItem(text=text, turn_ids=[f"D:{number}"], session_ids=[session], **fields)

    long = " and that went on for quite a while, as these things always seem to do"
    gold = turn(5, f"user: We adopted a parrot{long}", gold=True)
    recalled = [
        turn(6, "user: Thanks!"),
        turn(20, f"assistant: Parrots are loud{long}"),
        turn(3, f"assistant: Parrots are  loud{long}", "s2"),
        turn(4, f"user: Something else{long}", "s2"),
    ]
    row = case(0, None, question="When did I adopt the cat?", turn_ranks=[12], **FOUND)
    evidence = EvidenceRecord(case_id="q0", recalled=recalled, gold_evidence=[gold])
    write_run(store, "old", [row], [evidence], **RETRIEVAL | {"top_k": 20})
    found = store.diagnose("old")
    levels = {name: [each["level"] for each in rows] for name, rows in found["factors"].items()}
    assert levels == {
        "length": ["16-24"],
        "role": ["user"],
        "speaker": ["user"],
        "overlap": ["some"],
        "turns": ["1"],
    }
    quarters = dict.fromkeys(diagnosis.SLOTS, 0.25) | {"gold": 0, "n": 4}
    assert found["slots"] == {"misses": quarters, "hits": None}
    assert found["depth"]["gain"] == 1
    assert store.ranked(categories=["overlap=some"])[0]["n"] == 1
    assert store.sql("SELECT role FROM cases")["role"].tolist() == ["user"]
    Export("store").save(store, "duckdb", store.path / "all.duckdb")
    with duckdb.connect(store.path / "all.duckdb") as exported:
        assert exported.execute("SELECT role, overlap FROM cases").fetchall() == [("user", "some")]
