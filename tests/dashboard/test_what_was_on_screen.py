"""An action belongs to what was on screen when it was pressed."""

import json

from recallboard import Store
from recallboard_store.format.records import EvidenceRecord
from tests.support.pages import Page
from tests.support.stored_runs import case, write_run


def labels(store):
    return dict(store.labels("run-0")[["case_id", "label"]].values.tolist())


def test_a_press_that_arrives_with_the_next_case_keeps_to_its_own(own_store):
    for case_id in ("q3", "q4"):
        own_store.label("run-0", case_id, "right")
    page = Page(own_store.path, "cases?run=run-0&case=q3")
    page.app.query_params["case"] = "q4"
    assert "case q4" in page.press("Remove label").text
    assert labels(own_store) == {"q4": "right"}


def test_a_label_given_in_another_tab_is_not_removed_unseen(own_store):
    own_store.label("run-0", "q3", "right")
    page = Page(own_store.path, "cases?run=run-0&case=q3")
    own_store.label("run-0", "q3", "wrong")
    assert "labelled 'wrong' elsewhere" in page.press("Remove label").text
    assert labels(own_store) == {"q3": "wrong"}


def test_a_second_tabs_blind_label_is_refused_aloud(own_store):
    first, second = (Page(own_store.path, "judge?run=run-0&tab=label") for _ in range(2))
    first.press("Right")
    assert "Yours, 'wrong', was not saved" in second.press("Wrong").text
    assert list(labels(own_store).values()) == ["right"]
    assert "not saved" not in second.press("Wrong").text
    assert sorted(labels(own_store).values()) == ["right", "wrong"]


def test_a_gap_in_the_random_sample_is_explained(own_store):
    queue = [each["case_id"] for each in own_store.label_queue("run-0", 22)]
    for case_id in queue:
        own_store.label("run-0", case_id, "right")
    said = "corrected accuracy leaves out the 19 labels after it"
    assert (
        said in Page(own_store.path, f"cases?run=run-0&case={queue[2]}").press("Remove label").text
    )
    page = Page(own_store.path, "judge?run=run-0&tab=label")
    assert said in page.text
    assert "needs" not in page.press("Right").text


def test_a_name_typed_over_one_changed_elsewhere_is_kept(own_store):
    page = Page(own_store.path, "runs?run=run-1")
    own_store.rename("run-1", "Theirs")
    assert "renamed 'Theirs' elsewhere" in page.submit("Save the name", **{"New name": "Mine"}).text
    page.press("Save the name")
    assert own_store.summary("run-1")["name"] == "Mine"


def test_blind_labelling_shows_what_the_judge_was_given(store_folder):
    details = json.dumps({"rubric": ["Names the dog"], "evidence": ["Rex is Ann's dog."]})
    evidence = [EvidenceRecord(case_id="q0", gold_details=details)]
    write_run(Store(store_folder), "only", [case(0, judge_reply="Too vague.")], evidence)
    text = Page(store_folder, "judge?tab=label").text
    assert "Gold rubric • Names the dog Gold evidence • Rex is Ann's dog." in text
    assert "Too vague." not in text
