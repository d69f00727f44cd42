import json

import pytest

from recallboard import Store
from recallboard_runner.importing import import_results
from recallboard_store.audit.annotations import Erratum, save_errata
from recallboard_store.audit.inspection import is_api_error, is_refusal
from recallboard_store.store import open_run


def sound(number):
    return {
        "id": f"c{number}",
        "question": f"What did Ida plant in bed {number}?",
        "gold": f"two rows of early peas and {number} leeks",
        "prediction": f"Peas, and {number} leeks",
        "correct": number < 17,
        "judge_reply": "There is no error in the answer.",
    }


def audited(tmp_path, rows, bad_keys=()):
    (tmp_path / "r.json").write_text(json.dumps(rows))
    store = Store(tmp_path / "runs")
    run = import_results(tmp_path / "r.json", store.path)["run_id"]
    if bad_keys:
        save_errata(open_run(store, run), [Erratum(case_id=each) for each in bad_keys], "ours")
    findings = store.audit(run)["findings"]
    assert [each["count"] for each in store.summary(run)["findings"]] == [
        len(each["case_ids"]) for each in findings
    ]
    return {each["kind"]: each["case_ids"] for each in findings}


ROWS = list(map(sound, range(20)))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda row: {"prediction": "I don't know."}, "refusals_judged_correct"),
        (lambda row: {"prediction": row["gold"]}, "answers_copied_from_gold"),
        (lambda row: {"judge_reply": "Error code: 429 - rate limit"}, "judge_api_errors"),
    ],
)
def test_a_planted_fault_is_found_with_its_cases(tmp_path, change, kind):
    rows = [row | change(row) for row in ROWS[:4]] + ROWS[4:]
    assert audited(tmp_path, rows) == {kind: ["c0", "c1", "c2", "c3"]}


def test_a_sound_result_has_no_findings(tmp_path):
    fair = [{"gold": "No", "prediction": "Not mentioned"}, {"prediction": ROWS[1]["gold"]}]
    rows = [ROWS[0] | fair[0], ROWS[1] | fair[1], *ROWS[2:-1], ROWS[-1] | {"prediction": "Unknown"}]
    assert audited(tmp_path, rows) == {}


def test_duplicates_and_differing_verdicts(tmp_path):
    assert audited(tmp_path, [*ROWS, ROWS[2], ROWS[5] | {"id": "again", "correct": False}]) == {
        "duplicated_cases": ["c2"],
        "inconsistent_verdicts": ["c5", "again"],
    }


@pytest.mark.parametrize(("bad", "above"), [(3, False), (4, True)])
def test_bad_keys_and_the_ceiling(tmp_path, bad, above):
    found = audited(tmp_path, ROWS, [f"c{number}" for number in range(bad)])
    assert (len(found["bad_keys_passed"]), "above_ceiling" in found) == (bad, above)


def test_what_counts_as_a_refusal_or_an_error():
    assert is_refusal("Sorry, but I cannot determine that.")
    assert not is_refusal("Not specified, but likely in May.")
    assert not is_refusal("An art show (the name is not provided).")
    assert is_api_error("openai.RateLimitError: slow down")
    assert is_api_error("Evaluation failed: timeout")
    assert not is_api_error("The answer failed to mention the date.")
    assert not is_api_error("An error in the year makes it wrong.")


def test_real_results(cli, public_data):
    def kinds(name):
        data = public_data / "locomo/locomo10.json"
        run = cli.json("import", public_data / name, "--data", data)["run_id"]
        return {each["kind"]: each for each in cli.json("audit", run)["findings"]}

    suspect = kinds("published/suspect/refusals_judged_correct.json")
    assert suspect["refusals_judged_correct"]["count"] > 1350
    assert suspect["bad_keys_passed"]["count"] == suspect["above_ceiling"]["count"] == 97
    fair = kinds("results/locomo-audit/full_context_gpt-4.1-mini-memos.json")
    assert "refusals_judged_correct" not in fair
    assert not any(each["serious"] for each in fair.values())
    assert kinds("results/amb/locomo_cognee_locomo10.json.gz")["missing_cases"]["count"] == 1388


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"prediction": "Peas, as session answer_5f3a91c2_1 says"}, "gold_ids_in_answers"),
        ({"prediction": "[generation_error: ReadTimeout after 120s]"}, "errors_as_answers"),
        ({"prediction": "Peas, on 3 April 2031"}, "dates_out_of_range"),
        ({"num_retrieved": 0}, "empty_recalls"),
    ],
)
def test_a_finding_gives_the_score_without_its_cases(tmp_path, change, kind):
    dated = [row | {"gold": row["gold"] + " in 2023", "num_retrieved": 5} for row in ROWS]
    assert audited(tmp_path, [*dated[:15], *(row | change for row in dated[15:19]), dated[19]]) == {
        kind: ["c15", "c16", "c17", "c18"]
    }
    store = Store(tmp_path / "runs")
    [finding] = store.audit(store.run_ids()[0])["findings"]
    assert finding["accuracy_without"] == 15 / 16
    assert finding["text"].endswith("Without those cases the score is 93.8%.")


def test_what_only_looks_like_a_flaw_is_not_found(tmp_path):
    answers = ["An error in the planting plan.", "2500 seeds, for $2050", "The answer_key is lost"]
    rows = [row | {"gold": row["gold"] + " in 2023", "num_retrieved": 0} for row in ROWS]
    rows[:3] = [row | {"prediction": answer} for row, answer in zip(rows, answers, strict=False)]
    assert audited(tmp_path, rows) == {}


def test_a_category_can_pass_its_ceiling_while_the_run_does_not(tmp_path):
    rows = [row | {"category": "early" if at < 10 else "late"} for at, row in enumerate(ROWS)]
    found = audited(tmp_path, rows, ["c0"])
    assert (found["category_above_ceiling"], "above_ceiling" in found) == (["c0"], False)
