"""One made-up result, written in layouts that no part of the importer names."""

import json
from pathlib import Path

import pandas as pd
import pytest

from recallboard import InputError, Store
from recallboard_runner.importing import ImportRequest, import_results, preview
from recallboard_runner.importing.reading import read_results

PETS = ("newt", "ferret", "gecko", "parrot", "beetle", "rabbit")
CASES = [
    {
        "talk": talk,
        "id": f"conv-{talk}_q{at}",
        "q": f"Which pet did neighbour {talk}{at} adopt?" if at else "Which pet came first?",
        "gold": f"a {PETS[at % 6]} called Pip{talk}{at}",
        "said": f"It was a {PETS[at % 6]} called Pip{talk}{at}." if at % 3 else "Some bird.",
        "ok": bool(at % 3),
        "kind": 1 + at % 4,
    }
    for talk in (1, 2)
    for at in range(12)
]
UNANSWERABLE = [{"talk": 1, "q": CASES[5]["q"]}, {"talk": 2, "q": "Which boat sank last winter?"}]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    def talk(number):
        sessions = {
            f"session_{at}": [{"speaker": "Ida", "dia_id": f"D{at}:1", "text": "Hello."}]
            for at in (1, 2)
        }
        dates = {f"{key}_date_time": "1:00 pm on 2 May, 2023" for key in sessions}
        qa = [
            {"question": c["q"], "answer": c["gold"], "category": c["kind"], "evidence": ["D2:1"]}
            for c in CASES
            if c["talk"] == number
        ]
        qa.append({"question": UNANSWERABLE[number - 1]["q"], "category": 5, "evidence": []})
        return {"sample_id": f"conv-{number}", "conversation": sessions | dates, "qa": qa}

    path = tmp_path_factory.mktemp("data") / "talks.json"
    path.write_text(json.dumps([talk(1), talk(2)]))
    return path


def row(c):
    return {"question": c["q"], "answer": c["gold"], "response": c["said"], "llm_score": +c["ok"]}


def by_talk(make):
    return {f"user_{talk}": [make(c) for c in CASES if c["talk"] == talk] for talk in (2, 1)}


def opaque(c):
    return {"c1": c["q"], "c2": c["said"], "c3": c["gold"], "c4": c["ok"], "c5": c["kind"] > 2}


def nested(c):
    grading = {"raw": json.dumps({"label": "CORRECT" if c["ok"] else "WRONG"}), "f1": 1}
    found = [{"id": "m1", "text": "A memory", "score": 0.4}]
    return {
        "qa": {"question": c["q"]},
        "sys": {"reply": c["said"], "found": found},
        "judge": grading,
    }


def votes(c):
    return {"query": c["q"], "pred": c["said"], "judge_1": not c["ok"]} | {
        f"judge_{at}": "yes" if c["ok"] else "no" for at in (2, 3)
    }


LAYOUTS = {
    "rows by conversation": by_talk(row),
    "deep, beside settings": {"config": {"query": "top 5"}, "out": {"all": {"x": by_talk(row)}}},
    "a summary of its own": {"correct": 16, "question": "all", "details": list(map(row, CASES))},
    "opaque headings": by_talk(opaque),
    "the gold named like an answer": [
        {"question": c["q"], "output": c["gold"], "text": c["said"], "grade": c["ok"]}
        for c in CASES
    ],
    "fields inside objects": [{"talk": k, "items": v} for k, v in by_talk(nested).items()],
    "keyed by id": {c["id"]: {"model_output": c["said"], "success": c["ok"]} for c in CASES},
    "a vote in each column": by_talk(votes),
    "listed twice": {
        "failures": [{"question": c["q"], "llm_score": 0} for c in CASES if not c["ok"]],
        "all": list(map(row, CASES)),
    },
    "answers apart from verdicts": {
        "answers": [{"qid": c["id"], "prediction": c["said"]} for c in CASES],
        "grades": [{"qid": c["id"], "verdict": "PASS" if c["ok"] else "FAIL"} for c in CASES],
    },
    "wrapped questions": [
        {"question": f"Be brief. {c['q']} Answer:", "pred": c["said"], "acc": float(c["ok"])}
        for c in CASES
    ],
    "a map for each column": json.loads(pd.DataFrame(map(row, CASES)).to_json()),
    "columns and data": json.loads(pd.DataFrame(map(row, CASES)).to_json(orient="split")),
    "swapped names": [
        {"question": c["q"], "gold": c["said"], "prediction": c["gold"], "correct": c["ok"]}
        for c in CASES
    ],
    "verdicts in another language": [
        {"Frage": c["q"], "Ist": c["said"], "Urteil": "gut" if c["ok"] else "schlecht", "f1": 0.5}
        for c in CASES
    ],
    "arrays": [[c["q"], c["gold"], c["said"], "✓" if c["ok"] else "✗"] for c in CASES],
    "chat messages": [
        {"input": [{"role": "user", "content": c["q"]}], "out": c["said"], "mark": 100 * c["ok"]}
        for c in CASES
    ],
    "positions": [
        {"conv_idx": c["talk"] - 1, "nr": at % 12, "gold": c["gold"], "pred": c["said"]}
        | {"correct": c["ok"]}
        for at, c in enumerate(CASES)
    ],
    "an unjudged category": [
        *(row(c) | {"category": c["kind"]} for c in CASES),
        *({"question": c["q"], "category": 5, "llm_score": "skip"} for c in UNANSWERABLE),
    ],
}


def assert_read_rightly(path, data):
    run = read_results(ImportRequest(path, data=data))
    shown, records, manifest = preview(run), run.records, run.manifest
    read = {each.case_id: (each.answer, each.correct) for each in records}
    assert read == {c["id"]: (c["said"], c["ok"]) for c in CASES}
    assert (shown["n"], shown["histories"]) == (24, 2)
    assert not manifest.missing_cases + manifest.duplicated_cases


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_in_any_layout(tmp_path, data, name):
    (path := tmp_path / "result.json").write_text(json.dumps(LAYOUTS[name]))
    assert_read_rightly(path, data)


@pytest.mark.parametrize("split", ["conversation", "case", "table"])
def test_a_folder(tmp_path, data, split):
    (tmp_path / "summary.json").write_text('{"accuracy": 0.67, "correct": 16}')
    (tmp_path / "scores.csv").write_text("kind,share\ndates,0.5\nOverall,0.67")
    (tmp_path / "errors.csv").write_text("question,error")
    (tmp_path / "README.md").write_text("Results")
    (tmp_path / data.name).write_bytes(data.read_bytes())
    for name, rows in by_talk(row).items() if split != "case" else ():
        if split == "table":
            pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv")
        else:
            (tmp_path / f"{name}.json").write_text(json.dumps({"rows": rows}))
    for c in CASES if split == "case" else ():
        (tmp_path / f"{c['id']}.json").write_text(json.dumps(row(c)))
    assert_read_rightly(tmp_path, data)


def test_two_runs_in_one_file_are_refused(tmp_path, data):
    other = [row(c | {"ok": not c["ok"]}) for c in CASES]
    (path := tmp_path / "both.json").write_text(
        json.dumps({"a": list(map(row, CASES)), "b": other})
    )
    with pytest.raises(InputError, match="Import each run on its own"):
        import_results(path, tmp_path / "runs", data=data)


def test_a_result_for_another_dataset_is_refused(tmp_path, data):
    (path := tmp_path / "other.csv").write_text("question,correct\nWho wrote the letter?,yes")
    with pytest.raises(InputError, match="nor any other is in talks"):
        import_results(path, tmp_path / "runs", data=data)


@pytest.mark.parametrize(
    ("found", "metric"),
    [(("session_2", "session_1"), "session_recall@1"), (("D2:1", "D1:1"), "recall@1")],
)
def test_retrieval_alone(tmp_path, data, found, metric):
    rows = [
        {"question": c["q"], "answer": c["gold"], "top_k_ids": [found[not c["ok"]]]} for c in CASES
    ]
    (path := tmp_path / "found.json").write_text(json.dumps(rows))
    summary = import_results(path, tmp_path / "runs", data=data)
    assert (summary["primary"]["metric"], summary["accuracy"]) == (metric, None)
    assert summary["primary"]["value"] == pytest.approx(2 / 3)
    assert Store(tmp_path / "runs").cases("found")["answer"].isna().all()


def test_a_dry_run_shows_the_columns_and_stores_nothing(cli, data):
    Path("r.json").write_text(json.dumps(by_talk(opaque)))
    shown = cli.json("import", "r.json", "--data", data, "--dry-run")
    assert [shown["columns"][each] for each in ("question", "answer", "gold", "correct")] == [
        *("c1", "c2", "c3", "c4")
    ]
    overruled = cli(
        "import", "r.json", "--data", data, "--dry-run", "--column", "correct=c5"
    ).stdout
    assert "24 cases in 2 histories, 12 correct" in overruled
    lost = json.loads(cli("import", "r.json", "--dry-run", "--json", expect=2).stdout)
    assert "c4" in lost["headings"]
    assert cli.json("runs") == []
    assert "correct=c4" in cli("import", "r.json", "--data", data).stderr
