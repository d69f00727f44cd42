import gzip
import json
from pathlib import Path

import pytest

from recallboard import Store
from recallboard_runner.importing import import_results

QUESTIONS = [
    ("Where does Ida live?", "Bergen", 4),
    ("What boat does Ida own?", None, 5),
    ("When did Ida move?", "March", 2),
    ("Which pets does Tom have?", "a cat, a newt", 1),
]


def save(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.fixture
def locomo(cli):
    turn = {"speaker": "Ida", "dia_id": "D1:1", "text": "I moved to Bergen in March."}
    conversation = {"session_1": [turn], "session_1_date_time": "1:00 pm on 2 May, 2023"}
    qa = [
        {"question": question, "answer": answer, "category": category, "evidence": ["D1:1"]}
        for question, answer, category in QUESTIONS
    ]
    return save("talks.json", [{"sample_id": "conv-26", "conversation": conversation, "qa": qa}])


def evermemos(*rows, **more):
    results = [
        {"question_id": f"locomo_0_qa{at}", "llm_judgments": dict(enumerate(votes)), **fields}
        for at, votes, fields in rows
    ]
    return save("ever.json", {"detailed_results": {"user_0": results}, **more})


def test_an_import_pairs_with_a_measured_run(cli, locomo, store_folder):
    votes = [(0, [True, True, False], {}), (2, [True, False], {}), (3, [False], {"category": 4})]
    imported = cli.json("import", evermemos(*votes), "--data", locomo, "--name", "theirs")
    measured = cli.json("run", "locomo", "--data", locomo, "--judge", "match", "--name", "ours")
    for key in ("benchmark", "dataset_checksum", "case_set"):
        assert imported[key] == measured[key]
    assert Store(store_folder).compare("theirs", "ours")["n"] == 3
    cases = Store(store_folder).cases("theirs")
    assert list(cases["case_id"]) == ["conv-26_q0", "conv-26_q2", "conv-26_q3"]
    assert list(cases["category"]) == ["single-hop", "temporal", "multi-hop"]
    assert list(cases["correct"]) == [True, False, False]
    [gold] = Store(store_folder).evidence("theirs", "conv-26_q0")["gold_evidence"]
    assert "Bergen" in gold["text"]


def test_the_same_results_make_one_run(cli, locomo):
    first = cli.json("import", evermemos((0, [True], {})))
    Path("copy.gz").write_bytes(gzip.compress(Path("ever.json").read_text().encode("utf-16")))
    assert cli.json("import", "copy.gz", "--name", "again")["run_id"] == first["run_id"]
    joined = cli.json("import", "ever.json", "--data", locomo)
    assert joined["dataset_checksum"]
    for options in ([], ["--data", locomo]):
        assert cli.json("import", "ever.json", *options)["run_id"] == joined["run_id"]
    assert [run["run_id"] for run in cli.json("runs")] == [joined["run_id"]]


def test_a_killed_import_is_written_again(cli, store_folder):
    run_id = cli.json("import", save("a.csv", "id,correct\n1,yes"))["run_id"]
    (store_folder / run_id / "manifest.json").unlink()
    assert cli.json("import", "a.csv")["accuracy"] == 1


def test_only_a_known_judge_ranks_with_others(cli):
    for name, verdict in (("a", "yes"), ("b", "no")):
        cli("import", save(f"{name}.csv", f"id,correct\n1,{verdict}"))
    assert len({run["group"] for run in cli.json("runs")}) == 2
    assert len({cli.json("import", f"{x}.csv", "--judge-id", "j")["group"] for x in "ab"}) == 1


def test_bare_answers_have_no_accuracy_until_they_are_judged(cli, locomo):
    answers = [("conv-26_q0", "In Bergen"), ("conv-26_q2", "In June")]
    save("answers.jsonl", lines(*({"id": id, "response": text} for id, text in answers)))
    summary = cli.json("import", "answers.jsonl", "--data", locomo)
    assert summary["accuracy"] is summary["correct"] is summary["ci"] is None
    assert cli.json("rejudge", "answers", "--judge", "match")["accuracy"] == 0.5


def test_hypotheses_survive_import_and_export(cli):
    rows = [{"question_id": "a1_abs", "hypothesis": "No idea ☹"}, {"question_id": "b2"}]
    rows[1]["hypothesis"] = ""
    summary = cli.json("import", save("longmemeval_m.jsonl", lines(*rows)))
    assert (summary["benchmark"], summary["n"]) == ("longmemeval-m", 2)
    exported = cli("export", "hypotheses", summary["run_id"]).stdout
    assert [json.loads(line) for line in exported.splitlines()] == rows


def test_a_table_through_a_column_mapping(cli, store_folder):
    text = (
        "Spring test\n\nItem;Talk;OK?;Answer;Prediction;Time (ms);Cost;Error\n"
        "1;a;WAHR;red;red;100;0,25;\n2;a;FALSCH;blue;red;300;0,25;none\n"
        "3;b;;green;;;0;timed out\n4;b;;pink;pink;200;0,5;\n"
    )
    mapping = ["case_id=item", "history_id=talk", "correct=ok?", "latency_ms=Time (ms)"]
    summary = cli.json("import", save("t.csv", text), *(f"--column={each}" for each in mapping))
    expected = {"n": 4, "histories": 2, "correct": 1, "errors": 2, "usd": 1.0, "p50_ms": 200}
    assert {key: summary[key] for key in expected} == expected
    second = Store(store_folder).cases("t").iloc[1]
    assert (second["gold"], second["answer"]) == ("blue", "red")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,score\n1,1\n2,0", ("accuracy", 0.5, 0.5)),
        ("id,score\n1,50%\n2,0", ("score", 0.25, None)),
        ("id,score,passed\n1,0.5,true\n2,0,false", ("score", 0.25, 0.5)),
        ("id,repeat,correct\n1,1,yes\n1,2,no\n2,1,no\n2,2,no", ("accuracy", 0.25, 0.25)),
    ],
)
def test_scores_and_repeats(cli, text, expected):
    summary = cli.json("import", save("t.csv", text))
    primary = summary["primary"]
    assert (primary["metric"], primary["value"], summary["accuracy"]) == expected
    assert summary["n"] == 2


def test_rows_without_ids_join_by_their_question(cli, locomo, store_folder):
    save("t.csv", "question,correct\nwhen did ida move,yes\nWho is Kim?,no")
    summary = cli.json("import", "t.csv", "--data", locomo)
    assert Store(store_folder).cases("t")["case_id"][0] == "conv-26_q2"
    assert any("own ids: 1 case" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "parquet"])
def test_exported_cases_import_to_the_same_figures(cli, suffix):
    run = cli.json("run", "synthetic", "--sample", 12, "--name", "ours")
    cli("export", "cases", "ours", "-o", f"cases.{suffix}")
    again = cli.json("import", f"cases.{suffix}")
    for key in ("n", "correct", "ci", "cluster_ci", "usd", "p50_ms", "case_set"):
        assert again[key] == pytest.approx(run[key])


def test_agentos_errors_stay_in_the_denominator_but_not_in_the_latency(cli):
    def case(number, label, **fields):
        about = {"caseId": f"conv-26-qa-{number}", "metadata": {"caseType": label}}
        return {"passed": False, "latencyMs": 0, "usd": 0.01, **about, **fields}

    cases = [
        case(0, "open-domain", passed=True, latencyMs=900),
        case(1, "multi-hop", error="rate limit"),
        case(2, "multi-hop", scoreMetadata={"scoringError": "no reply"}),
    ]
    document = {"benchmarkId": "locomo", "config": {"memoryMode": "base"}, "cases": cases}
    summary = cli.json("import", save("run.json", document | {"totalCases": 5}))
    assert [summary[key] for key in ("n", "errors", "p50_ms", "usd")] == [
        3,
        2,
        900,
        pytest.approx(0.03),
    ]
    assert summary["cost_covers"] == "answering"
    assert list(summary["by_category"]) == ["single-hop", "temporal"]
    assert "The file counts 5 cases, but holds 3." in summary["warnings"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,correct\n1,yes\n1,no", [], "row 3 repeats the case '1' of row 2"),
        ("id,correct\n1,maybe", [], "row 2, column 'correct': 'maybe' is neither"),
        ("id,kind,correct\np,x,1\nq,x,0\nTotal,,1", [], "row 4 is labelled 'Total'"),
        ("id,correct,latency_ms\np,1,5\nq,0,7\nTotal,,30", [], "row 4 is labelled 'Total'"),
        ("id,correct", [], "no rows below its header"),
        ("id,score\n1,85", [], "85 is above 1"),
        ("id,correct,latency_ms\n1,yes,-4", [], "negative"),
        ("id,correct\n1,yes\n,no", [], "row 3 has neither an id nor a question"),
        ("id,repeat,correct\n1,0,yes\n1,1,no\n2,0,no", [], "each of the 2 repeats"),
        ("id,correct,judge\n1,yes,a\n2,no,b", [], "several judges"),
        ("nr,ok\n1,yes", [], "columns are: nr, ok. Name the column with --column case_id="),
        ("id,ok\n1,yes", ["--column", "corect=ok"], "Did you mean 'correct'"),
        ("id,ok\n1,yes", ["--column", "correct=fine"], "no column 'fine'"),
        ("id,correct\n1,yes", ["--benchmark", "locmo"], "Did you mean 'locomo'"),
        ("id,question,correct\nconv-26_q0,Who?,no", ["--data", "talks.json"], "another question"),
        ('{"sample_id": "conv-26", "qa": []}', [], "dataset, not a file of results"),
        ('{"detailed_results": {"user": 3}}', [], "has no rows"),
        ('{"benchmarkId": "locomo", "cases": []}', [], "has no rows"),
        ("[]", [], "has no rows"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(cli, locomo, content, options, message):
    assert message in cli("import", save("results", content), *options, expect=2).stderr
    assert cli.json("runs") == []


def test_probes_must_fit_the_runs_judge_and_cases(cli):
    cli("import", evermemos((0, [True], {}), metadata={"judge_model": "a"}), "--name", "run")
    other_judge = evermemos((0, [True], {}), metadata={"judge_model": "b"})
    assert "own judge" in cli("import", other_judge, "--probe-of", "run", expect=2).stderr
    other_cases = evermemos((7, [True], {}))
    assert "no case in common" in cli("import", other_cases, "--probe-of", "run", expect=2).stderr
    assert cli.json("import", evermemos((0, [False], {})), "--probe-of", "run")["judge_fpr"] == 0


def test_an_error_column_that_says_none_fails_no_case(cli):
    nothing = ["0.0", "FALSCH", "N/A", "-", "<NA>", "[]", "0.00", "ok"]
    rows = [f"c{at},1,{cell}" for at, cell in enumerate([*nothing, "1.0", "WAHR", "timed out"])]
    summary = cli.json("import", save("t.csv", "\n".join(["id,correct,error", *rows])))
    assert (summary["correct"], summary["errors"]) == (len(nothing), 3)


def test_no_case_is_dropped_as_a_total(cli):
    pooled = "pooling,id,correct\nmean,1,1\nmean,3,1\nmean,2,1"
    assert cli.json("import", save("pooled.csv", pooled))["n"] == 3
    assert cli.json("import", save("t.csv", "id,correct\nmax,1\nmin,0\nmean,0\nsum,0"))["n"] == 4


@pytest.mark.parametrize(
    "total",
    ["Total,,,700", "Summe,,2,700", "Average,,67%,233.3", "Somme,,2,", "Total,,,700\nMean,,,233"],
)
def test_a_row_that_adds_up_the_others_is_skipped(cli, total):
    rows = "id,kind,correct,latency_ms\na,x,yes,100\nb,x,no,200\nc,y,yes,400\n"
    summary = cli.json("import", save("t.csv", rows + total))
    assert (summary["n"], summary["correct"]) == (3, 2)
    assert "adds up the rows above" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("header", "control"),
    [
        ({"memory_provider": "m", "dataset": "other", "oracle": True}, "ceiling"),
        ({"memory_provider": "m", "dataset": "other", "oracle": "false"}, None),
        ({"config": {"retriever": "Oracle"}}, "ceiling"),
        ({"system": "Oracle"}, None),
        ({"dataset": "longmemeval_oracle", "oracle": True}, None),
    ],
)
def test_a_run_that_was_given_the_evidence_is_a_control(cli, header, control):
    rows = [{"query_id": "1", "query": "Who?", "gold": "Ida", "prediction": "Ida", "correct": True}]
    summary = cli.json("import", save("r.json", header | {"results": rows}))
    assert summary["control"] == control
    assert cli.json("rejudge", summary["run_id"], "--judge", "match")["control"] == control


def test_the_file_that_a_result_names_tells_longmemevals_variant(cli):
    rows = [{"question_id": "a", "hypothesis": "b"}]
    document = {"config": {"data_file": "data/longmemeval_oracle.json"}, "results": rows}
    assert cli.json("import", save("r.json", document))["benchmark"] == "longmemeval-oracle"


def test_locomos_category_names_are_ours_only_where_they_can_be_checked(cli, public_data):
    def categories(name, rows):
        text = "\n".join(f"{id},{category},yes" for id, category in rows)
        summary = cli.json("import", save(name, f"id,category,correct\n{text}"))
        return {name: each["n"] for name, each in summary["by_category"].items()}

    asked = json.loads((public_data / "locomo/locomo10.json").read_bytes())[0]["qa"]
    mixed_up = ["single-hop", "temporal", "multi-hop", "open-domain", "Adversarial"]
    rows = [(f"conv-26_q{at}", mixed_up[each["category"] - 1]) for at, each in enumerate(asked)]
    right = {"multi-hop": 32, "temporal": 37, "open-domain": 13, "single-hop": 70}
    assert categories("all.csv", rows) == right
    few = [("conv-26_q0", "multi-hop"), ("conv-26_q1", "2"), ("conv-26_q2", "Adversarial")]
    assert categories("few.csv", few) == {"multi-hop (their name)": 1, "temporal": 1}


def test_an_import_of_all_categories_does_not_stand_in_for_the_usual_one(cli):
    save("t.csv", "id,category,correct\nconv-26_q0,1,yes\nconv-26_q1,5,no")
    assert cli.json("import", "t.csv", "--all-categories")["n"] == 2
    assert cli.json("import", "t.csv")["n"] == 1


def test_import_from_python(cli, store_folder):
    path = save("t.csv", "id,ok\n1,yes\n2,no")
    assert import_results(path, store_folder, columns={"correct": "ok"})["accuracy"] == 0.5


def test_an_empty_answer_can_be_judged_again(cli):
    cli("import", save("t.csv", "question,gold,prediction,correct\nA?,red,red,yes\nB?,blue,,no"))
    assert cli.json("rejudge", "t", "--judge", "local")["accuracy"] == 0.5
