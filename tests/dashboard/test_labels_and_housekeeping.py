"""Labels, notes, renaming and deleting, below the pages."""

import pytest

from recallboard import Store, StoreError
from recallboard_runner import deleting
from recallboard_store import browse
from recallboard_store.audit.labels import Change, read_marks, write_labels
from recallboard_store.format import names as archive
from recallboard_store.format.disk import lock_run
from recallboard_store.store import open_run
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def family(store_folder):
    store = Store(store_folder)
    for name, parent in (
        ("root", None),
        ("child", "root"),
        ("grandchild", "child"),
        ("apart", None),
    ):
        write_run(store, name, cases([1, 0, 1]), parent_run=parent)
    return store


def marks(store, run):
    return {
        case: (row["label"], row["note"]) for case, row in read_marks(open_run(store, run)).items()
    }


def test_a_label_is_the_same_in_every_run_that_holds_the_answer(family):
    family.label("child", "q0", "wrong", "Too vague")
    family.label("root", "q1", "right")
    family.label("grandchild", "q1", None)
    for run in ("root", "child", "grandchild"):
        assert marks(family, run) == {"q0": ("wrong", "Too vague")}
    assert marks(family, "apart") == {}


def test_a_note_needs_no_label_and_counts_as_none(family):
    family.label("apart", "q0", None, "Look again")
    assert marks(family, "apart") == {"q0": (None, "Look again")}
    assert len(family.label_queue("apart", 5)) == 3
    assert family.summary("apart")["corrected"] is None


def test_a_note_edited_from_an_old_copy_keeps_the_newer_one(family):
    run = open_run(family, "apart")
    write_labels(run, [Change("q0", "right", "Newer")])
    write_labels(run, [Change("q0", note="Old, edited", note_seen="Old")])
    assert marks(family, "apart") == {"q0": ("right", "Newer / Old, edited")}


def test_the_command_keeps_a_note_that_it_was_not_given(family, cli):
    cli.json("label", "apart", "q0", "right", "--note", "Sure")
    cli.json("label", "apart", "q0", "wrong")
    assert marks(family, "apart") == {"q0": ("wrong", "Sure")}


def test_cases_are_found_by_label_and_note(family):
    family.label("apart", "q0", "wrong")
    family.label("apart", "q2", None, "Odd date")

    def found(search="", **filters):
        rows = browse.find_cases(family, ["apart"], **filters)
        return browse.searched(rows, search)["case_id"].tolist()

    assert found(labels=["wrong"]) == ["q0"]
    assert found(labels=["note"]) == found(search="odd DATE") == ["q2"]


@pytest.mark.parametrize("typed", ["Mel’s", "mel's", "“STRASSE”", "cafe\u0301", "2020-21"])
def test_search_ignores_the_shape_of_quotes_and_letters(store_folder, typed):
    rows = [case(0, question='Is Mel\'s "Straße" café Ann’s, 2020–21?'), case(1)]
    store = Store(store_folder)
    write_run(store, "only", rows)
    assert len(browse.searched(browse.find_cases(store, ["only"]), f"{typed} ann's")) == 1


@pytest.mark.parametrize("typed", ['"red car"', "“Red  car” who", "'red car'", '"red car" "'])
def test_a_phrase_in_quotes_is_found_as_a_phrase(store_folder, typed):
    rows = [case(0, question="Who has a red\ncar?"), case(1, question="Who has a car that is red?")]
    store = Store(store_folder)
    write_run(store, "only", rows)
    assert browse.searched(browse.find_cases(store, ["only"]), typed)["case_id"].tolist() == ["q0"]


def test_deleting_names_what_depends_on_the_run(own_store):
    write_run(own_store, "child", cases([1]), parent_run="run-0")
    own_store.label("run-0", "q0", "bad_key")
    said = " ".join(deleting.consequences(own_store, "run-0"))
    assert all(each in said for each in ("Rejudged from it: child", "error rates of", "1 case"))
    assert deleting.consequences(own_store, "run-1") == []


def test_the_command_deletes_only_when_told_to(family, cli):
    cli("delete", "root", expect=2)
    assert "root" in family.run_ids()
    family.archive("root")
    assert cli.json("delete", "root", "--yes") == "root"
    assert not list(family.path.rglob("*root"))
    assert family.summary("child")["n"] == 3


def test_a_run_that_is_being_written_is_not_deleted(family):
    lock = lock_run(family.path / "apart")
    with pytest.raises(StoreError, match="being written"):
        deleting.delete_run(family, "apart")
    lock.release()
    assert "apart" in family.run_ids()


def test_a_changed_summary_does_not_reach_the_next_reader_but_a_new_name_does(family):
    for read in (family.summaries, family.ranked, lambda: [family.summary("root")]):
        for run in read():
            run["name"] = "scribbled"
    archive.rename(family.path, "apart", "alone")
    for read in (family.summaries, family.ranked):
        assert {run["name"] for run in read()} == {"root", "child", "grandchild", "alone"}
