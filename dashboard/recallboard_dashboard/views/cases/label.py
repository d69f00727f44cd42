"""The user's label and note on one case. Each is saved by itself, as soon as it is given."""

from functools import partial
from typing import Any

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import BAD_KEY_HELP, LABELS
from recallboard_dashboard.ui.forms import reporting
from recallboard_dashboard.ui.markup import notice
from recallboard_dashboard.ui.widget_state import showing
from recallboard_store.audit.labels import Change, write_labels
from recallboard_store.errors import RecallboardError
from recallboard_store.store import open_run

_FAILURE = "note_failure"


def show_label(board: Board, case: dict[str, Any]) -> None:
    label, note = case["label"], case["note"] or ""
    if not board.access.may_change:
        if label or note:
            notice(label and f"Labelled {LABELS[label].lower()}. ", note)
        return
    run_id, case_id = case["run_id"], case["case_id"]
    graded = case["outcome"] in ("correct", "wrong")
    offered = [each for each in LABELS if graded or each in ("bad_key", label)]
    chosen = []
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for each in offered:
            if st.button(
                LABELS[each],
                # Keyed by case, so that a late click cannot label the next one.
                key=f"label_{run_id}_{case_id}_{each}",
                type="primary" if each == label else "secondary",
                icon=":material/check:" if each == label else None,
                help=BAD_KEY_HELP if each == "bad_key" else None,
            ):
                chosen.append(each)
        # The note is saved by a callback, which also runs if the user leaves the case at once.
        save = partial(_save_note, board, run_id, case_id, note)
        st.text_input(
            "Your note",
            placeholder="Saved when you leave the field",
            **showing(f"note_{run_id}_{case_id}", note, save),
        )
        removed = st.button("Remove label", type="tertiary", disabled=not label)
    with reporting():
        if chosen or removed:
            write_labels(open_run(board.store, run_id), [Change(case_id, next(iter(chosen), None))])
            st.rerun()
        if failure := st.session_state.pop(_FAILURE, None):
            raise failure


def _save_note(board: Board, run_id: str, case_id: str, shown: str, note: str) -> None:
    try:
        write_labels(open_run(board.store, run_id), [Change(case_id, note=note, note_seen=shown)])
    except RecallboardError as error:
        st.session_state[_FAILURE] = type(error)(f"{error} The note was not saved: {note}")
