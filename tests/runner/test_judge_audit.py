"""Probing and rejudging, through the command line."""

import random
import shlex
import shutil

import pytest

import recallboard
from recallboard import Store
from recallboard_runner.contracts import Query
from recallboard_runner.contracts.benchmark import Case, Gold
from recallboard_runner.judges import probes as probe_rules
from tests.support.fake_openai import error
from tests.support.small_runs import small, with_models


@pytest.fixture
def judged(cli, server):
    """A run named `run`, read and judged by the fake server."""
    return cli.json(*small(1), *with_models(server), "--name", "run")


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_judge_that_accepts_everything_is_exposed(cli, server):
    server.respond = lambda request: "yes" if request.model == "grader" else "Paris"
    assert cli.json(*small(), *with_models(server), "--name", "run")["accuracy"] == 1

    audit = cli.json("probe-judge", "run", "--sample", 10)
    assert (audit["judge_fpr"], audit["judge_fnr"]) == (1, 0)
    assert set(audit["by_kind"]) == {"specific", "vague", "swapped", "paraphrase"}
    assert audit["fpr"]["ci"][0] > 0.8
    assert audit["paid_usd"] > 0
    [row] = cli.json("leaderboard")
    assert row["judge_fpr"] == 1
    assert "swapped 100.0%" in cli("leaderboard").stdout

    child = cli.json("rejudge", "run", "--judge", "match")
    assert child["accuracy"] < 0.1
    assert child["kappa"] == pytest.approx(0)
    assert child["judge_fpr"] is None


def test_a_strict_judge_passes_its_probes_and_a_second_probing_adds_none(cli):
    cli(*small(1), "--judge", "match", "--name", "run")
    first = cli.json("probe-judge", "run")
    assert first["judge_fpr"] == 0 < first["fpr"]["ci"][1]
    assert cli.json("probe-judge", "run") == first
    assert "wrong, but accepted" in cli("probe-judge", "run").stdout


def test_a_model_writes_probes_and_give_aways_are_dropped(cli, server, judged, store_folder):
    def respond(request):
        if request.model == "helper" and not request.is_preflight:
            gold = request.prompt.partition("Correct answer: ")[2].splitlines()[0]
            return f"It was {gold}" if "too vague" in request.prompt else "Zanzibar"
        return None

    server.respond = respond
    result = cli("probe-judge", "run", "--writer", "helper", "--sample", 5, "--json")
    counts = {kind: each["n"] for kind, each in result.json["by_kind"].items()}
    assert counts == {"specific": 5, "paraphrase": 5, "swapped": 5}
    assert "Dropped 5 drafts" in result.stderr
    assert (Store(store_folder).probes("run")["answer"] == "Zanzibar").sum() == 10


def test_unreadable_verdicts_are_errors_and_not_rejections(cli, server, judged):
    server.respond = lambda request: "maybe" if "as was said" in request.prompt else None
    audit = cli.json("probe-judge", "run", "--sample", 12)
    assert audit["fnr"]["errors"] > 0
    assert audit["fnr"]["errors"] + audit["fnr"]["n"] == 12


def test_rejudging_makes_a_child_and_reads_nothing_again(cli, server, judged, store_folder):
    folder, store = store_folder / judged["run_id"], Store(store_folder)
    case_id = store.label_queue("run")[0]["case_id"]
    cli("label", "run", case_id, "right")
    before = files_of(folder)
    server.requests.clear()
    server.respond = lambda request: "no"
    child = cli.json("rejudge", "run", "--judge", "helper")

    assert {request.model for request in server.requests} == {"helper"}
    assert files_of(folder) == before
    assert (child["parent_run"], child["status"]) == (judged["run_id"], "complete")
    assert (child["correct"], child["agreement"]["only_a"]) == (0, judged["correct"])
    assert child["group"] != judged["group"]
    for key in ("n", "usd", "p50_ms", "recall"):
        assert child[key] == pytest.approx(judged[key])
    assert child["judge_usd"] > 2 * judged["judge_usd"]
    assert child["paid_usd"] == pytest.approx(child["judge_usd"], rel=0.05)
    assert [each["model"] for each in child["stages"] if each["stage"] == "judge"] == ["helper"]
    assert store.evidence(child["run_id"], case_id) == store.evidence(judged["run_id"], case_id)
    assert store.labels(child["run_id"])["case_id"].tolist() == [case_id]
    assert cli.json("probe-judge", child["run_id"], "--sample", 3)["judge_fnr"] == 1
    assert "judges differ" in cli("compare", "run", child["run_id"]).stdout


def test_rejudging_mends_judge_errors_and_keeps_reader_errors(cli, server):
    def respond(request):
        if request.model == "writer" and "When" in request.prompt.rpartition("Question")[2]:
            return error(400, "refused")
        return "perhaps" if "Response: answer 1" in request.prompt else None

    server.respond = respond
    parent = cli.json(*small(1), *with_models(server), "--name", "run")
    child = cli.json("rejudge", "run", "--judge", "match")
    stages = cli.json(
        "sql", "select distinct run_id, error_stage from cases where error_stage is not null"
    )
    assert {tuple(row.values()) for row in stages} == {
        (parent["run_id"], "read"),
        (parent["run_id"], "judge"),
        (child["run_id"], "read"),
    }
    assert child["n"] == parent["n"]


def test_rejudging_grades_what_the_old_judge_could_not(cli, tmp_path):
    (tmp_path / "picky.py").write_text(
        "from recallboard_runner.contracts.benchmark import Verdict\n"
        "class Picky:\n"
        "    async def grade(self, case, response, models):\n"
        "        return Verdict(True, supported=not case.query.text.startswith('When'))\n"
    )
    parent = cli.json(*small(1), "--judge", "picky.py:Picky", "--name", "run")
    child = cli.json("rejudge", "run", "--judge", "match")
    assert parent["unsupported"] > 0 == child["unsupported"]
    assert child["n"] == parent["n"] + parent["unsupported"]


def test_rejudging_and_probing_from_python(cli, store_folder):
    parent = cli.json(*small(1), "--name", "run")
    child = recallboard.rejudge("run", "f1", store_folder, name="again")
    assert (child["name"], child["parent_run"]) == ("again", parent["run_id"])
    audit = recallboard.probe_judge("again", store_folder, sample=5)
    assert audit == cli.json("probe-judge", "again", "--sample", 5)


def test_a_rejudging_repeats_from_its_command(cli, judged):
    flags = "--judge", "helper", "--set", "judge.temperature=0.5", "--name", "second opinion"
    child = cli.json("rejudge", "run", *flags)
    again = cli.json(*shlex.split(Store().manifest(child["run_id"])["command"])[1:])
    assert (again["name"], again["judge_id"]) == ("second opinion", child["judge_id"])


def test_a_stopped_rejudging_stores_nothing_and_buys_nothing_twice(cli, server, judged):
    server.requests.clear()
    rejudge = ("rejudge", "run", "--judge", "helper", "--concurrency", 1)
    assert "again" in cli(*rejudge, "--max-usd", 0.005, expect=1).stderr
    assert (len(cli.json("runs")), 0 < len(server.calls) < judged["n"]) == (1, True)
    assert "kappa" in cli(*rejudge, "--max-usd", "none").stdout
    prompts = [request.prompt for request in server.calls]
    assert len(prompts) == len(set(prompts))


def test_what_cannot_be_judged_is_refused(cli, tmp_path):
    cli(*small(1), "--reader", "none", "--name", "retrieval")
    assert "retrieval only" in cli("probe-judge", "retrieval", expect=2).stderr
    (tmp_path / "bare.csv").write_text("id,answer,correct\na,Paris,1\n")
    cli("import", "bare.csv", "--benchmark", "mine")
    assert "--data" in cli("rejudge", "bare", "--judge", "match", expect=2).stderr
    assert "rejudge" in cli("probe-judge", "bare", expect=2).stderr
    assert "judge." in cli("rejudge", "bare", "--judge", "match", "--set", "k=1", expect=2).stderr


def test_an_import_without_verdicts_is_graded_here(cli, tmp_path):
    (tmp_path / "bare.csv").write_text(
        "id,question,gold,answer\na,Where?,Oslo,In Oslo\nb,Who?,Ada,Bo\n"
    )
    assert cli.json("import", "bare.csv", "--benchmark", "mine")["accuracy"] is None
    child = cli.json("rejudge", "bare", "--judge", "match")
    assert (child["accuracy"], child["kappa"], child["origin"]) == (0.5, None, "imported")
    assert child["warnings"] == []


def probe(kind, gold, question="When did Ada visit the harbour?", others=()):
    def case(text, answer):
        return Case(text, Query(text), Gold(answer, "any"))

    pool = [case(f"{each}?", each) for each in others]
    return probe_rules.write(kind, case(question, gold), pool, random.Random(0))


@pytest.mark.parametrize("gold", ["7 May 2021", "31 March", "two", "Friday", "3 weeks", "2019"])
def test_a_specific_probe_keeps_none_of_the_facts(gold):
    kept = probe_rules.content_words(probe("specific", gold)) & probe_rules.content_words(gold)
    assert kept <= {"weeks"}


@pytest.mark.parametrize(
    "gold",
    [
        "a red kite",
        "No one came",
        "It may rain",
        "She sold her boat to pay for 2 years at art school",
    ],
)
def test_no_specific_probe_is_written_where_it_might_be_right(gold):
    assert probe("specific", gold) is None


def test_the_other_rules():
    assert probe("specific", "Yes, twice") == "No."
    assert "harbour" not in probe("vague", "At the harbour")
    assert probe("swapped", "two boats", others=["2", "Boats", "a kite"]) == "a kite"
    assert "May 7, 2021" in probe("paraphrase", "7 May 2021")
    assert "acceptable" not in probe(
        "specific", "7 days. 8 days (with the last) is also acceptable."
    )


def test_a_failed_verdict_counts_alike_in_a_run_and_in_a_rejudging(cli, tmp_path, store_folder):
    (tmp_path / "parts.py").write_text(
        "from recallboard_runner.benchmarks.synthetic import Synthetic\n"
        "class Rubrics(Synthetic):\n"
        "    def metrics_on_error(self, case): return {'rubric': 0.0}\n"
        "class Fussy:\n"
        "    def grade(self, case, response, models):\n"
        "        return 'When' not in case.query.text or 1 / 0\n"
    )
    run = ["run", "parts.py:Rubrics", *small(1)[2:]]
    direct = cli.json(*run, "--judge", "parts.py:Fussy")
    child = cli.json("rejudge", cli.json(*run)["run_id"], "--judge", "parts.py:Fussy")
    columns = ["case_id", "status", "correct", "error_stage", "error", "metrics"]
    one, other = (Store(store_folder).cases(each["run_id"])[columns] for each in (direct, child))
    assert direct["errors"] == 2
    assert one.equals(other)


def test_a_plug_in_benchmark_is_rejudged_from_any_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(
        "from recallboard_runner.benchmarks.synthetic import Synthetic\nclass Own(Synthetic): ..."
    )
    parent = cli.json("run", "own.py:Own", *small(1)[2:])
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert cli.json("rejudge", parent["run_id"], "--judge", "f1")["n"] == parent["n"]


@pytest.mark.parametrize("command", [["probe-judge", "--sample", 1], ["rejudge", "--judge=helper"]])
def test_a_run_from_elsewhere_gets_no_call_until_it_is_trusted(
    cli, server, judged, store_folder, tmp_path, command
):
    shutil.copytree(store_folder / judged["run_id"], tmp_path / "mine" / judged["run_id"])
    server.requests.clear()
    arguments = [*command, "run", "--store", tmp_path / "mine"]
    assert server.url in cli(*arguments, expect=2).stderr
    assert server.requests == []
    cli(*arguments, "--trust")
    assert server.calls
