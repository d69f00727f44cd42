"""The user's labels: on the case in view, and blind, on answers drawn at random."""

from collections.abc import Iterable
from typing import Any

import streamlit as st

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import card, figure, grid, heading, muted, notice, prose, show, tag
from recallboard_dashboard.ui.address import href, showing
from recallboard_dashboard.ui.controls import link
from recallboard_dashboard.ui.forms import action
from recallboard_store import browse, display
from recallboard_store.audit.labels import MIN_LABELS, Change, Sample, blind_sample, write_labels
from recallboard_store.display import shortened
from recallboard_store.errors import RecallboardError
from recallboard_store.figures import FIGURES, Row
from recallboard_store.results import Summary
from recallboard_store.store import open_run

LABELS = {"right": "Right", "wrong": "Wrong", "bad_key": "Bad key", "unsure": "Unsure"}
LABEL_FILTERS = LABELS | {"note": "Has a note"}


def show_label(board: Board, case: Row) -> None:
    label, note = case["label"], case["note"] or ""
    if not board.access.may_change:
        if label or note:
            notice(label and f"Labelled {LABELS[label].lower()}. ", note)
        return
    run_id, case_id = case["run_id"], case["case_id"]
    stored = open_run(board.store, run_id)

    def save_note(typed: str) -> None:
        try:
            write_labels(stored, [Change(case_id, note=typed, note_seen=note)])
        except RecallboardError as error:
            raise RecallboardError(f"{error.cause} The note was not saved: {typed}") from error

    graded = case["outcome"] in ("correct", "wrong") and case["answer"] is not None
    offered = [each for each in LABELS if graded or each in ("bad_key", label)]
    with ui.row():
        _label_buttons(board, case, offered)
        shown = showing(f"note_{run_id}_{case_id}", note, action(save_note))
        st.text_input("Your note", placeholder="Saved when you leave the field", **shown)
        if label:
            _button(board, case, "Remove label", None, type="tertiary")
    sample = blind_sample(stored) if board.runs[run_id]["corrected"] and not label else None
    if sample and sample.next == case_id:
        _explain_gap(sample)


def _label_buttons(board: Board, case: Row, offered: Iterable[str]) -> None:
    for each in offered:
        chosen = {"type": "primary", "icon": ":material/check:"} if each == case["label"] else {}
        about = "The benchmark's own answer is wrong." if each == "bad_key" else None
        _button(board, case, LABELS[each], each, help=about, **chosen)


def _button(board: Board, case: Row, title: str, label: str | None, **looks: Any) -> None:
    """It gives the label to this case, whichever is on show by the time that the press arrives."""
    run_id, case_id = case["run_id"], case["case_id"]
    change = Change(case_id, label, label_seen=case["label"])
    on_click = action(lambda: write_labels(open_run(board.store, run_id), [change]))
    st.button(title, key=f"label_{run_id}_{case_id}_{label}", on_click=on_click, **looks)


def _explain_gap(sample: Sample) -> None:
    if sample.waiting:
        notice(
            "This case is in the random sample. Until it has a label, corrected accuracy leaves "
            f"out the {display.count(sample.waiting, 'label')} after it.",
            tone="warn",
        )


def show_queue(board: Board, run: Summary) -> None:
    run_id = run["run_id"]
    given = link(href("cases", run=run_id, label=list(LABEL_FILTERS)), "Your labels and notes")
    about = "Label answers drawn at random, without seeing the judge's verdict. "
    heading("Corrected accuracy", ui.join([about, given]))
    _show_correction(run)
    if not board.access.may_change:
        notice("This dashboard is read-only, so labelling is off.")
        return
    sample = blind_sample(open_run(board.store, run_id))
    if sample.next is None:
        notice("Every judged answer of this run has a label.", tone="good")
    else:
        _explain_gap(sample)
        _ask(board, browse.case_detail(board.store, run_id, sample.next))
    if sample.last is not None:
        last = browse.case_detail(board.store, run_id, sample.last)
        with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
            _button(board, last, "Undo", None, icon=":material/undo:")
            question = shortened(last["question"] or last["case_id"], 90)
            show(muted(f"Labelled {LABELS[last['label']].lower()}: {question}"))


def _ask(board: Board, case: Row) -> None:
    """With all that a judge is given, and nothing that it said."""
    heading("Is this answer right?")
    show(tag("div", case["question"], css="prose question"), tag("p", case["category"], css="lead"))
    texts = {"Gold": case["gold"], "Answer": case["answer"], **case["gold_details"]}
    show(grid(*(card(title, prose(text)) for title, text in texts.items()), css="halves"))
    with ui.row():
        _label_buttons(board, case, LABELS)


def _show_correction(run: Summary) -> None:
    found = run["corrected"] or {"n": 0, "needed": MIN_LABELS, "ci": None}
    needed = f"needs {display.count(found['needed'], 'more label')}"
    about = needed if found["needed"] else display.percent_range(found["ci"])
    corrected = FIGURES["corrected_accuracy"]
    cards = [
        figure("By the judge", display.percent(run["accuracy"])),
        figure("Corrected", corrected.text(run), about, corrected.help),
        figure("Random labels", f"{found['n']:,}", None, "Right or wrong, in the queue's order."),
    ]
    among = "By the judge, among the random labels."
    for key in ("wrongly_accepted", "wrongly_rejected"):
        cards.append(figure(display.words(key), f"{found.get(key, 0):,}", None, among))
    show(grid(*cards))
