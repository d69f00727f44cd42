"""The queue in which a person accepts, edits or rejects the questions that a model drafted."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st
from markupsafe import Markup

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import address, badge, controls, join, notice, show, tag
from recallboard_dashboard.ui.address import here, showing
from recallboard_dashboard.ui.forms import action
from recallboard_dashboard.ui.tables import show_table
from recallboard_runner.drafting import review as reviews
from recallboard_runner.drafting.review import DraftedQuestion
from recallboard_store.display import words
from recallboard_store.figures import Column
from recallboard_store.format.manifest import content_hash
from recallboard_store.tables import Table

_PAGE_SIZE = 15
_TONES: dict[str, ui.Tone] = {
    "pending": "warn",
    "accepted": "good",
    "edited": "good",
    "rejected": "bad",
}
_COLUMNS = (
    Column("question", below=Column("category")),
    Column("answer"),
    Column("review", tone=lambda row: _TONES[row["review"]]),
)


def has_drafts(board: Board) -> bool:
    return bool(reviews.drafted_files(board.store.path))


def show_page(board: Board) -> None:
    ui.page_heading("Review", "Drafted questions count as model-labelled until you review them.")
    # Named by a hash, so that an address can open no other file.
    files = {content_hash(str(path))[:8]: path for path in reviews.drafted_files(board.store.path)}
    if not files:
        notice("No questions have been drafted with this store. This drafts some from your logs:")
        st.code("recallboard draft --data LOGS --model MODEL", language=None, wrap_lines=True)
        return
    names = {key: f"{path.parent.name}/{path.name}" for key, path in files.items()}
    path = files[controls.choice("Questions file", "file", names, resets=("question", "state"))]
    questions = reviews.read_questions(path)
    by_id = {each.id: each for each in questions}
    if opened := by_id.get(address.one_of("question", by_id)) or _first_pending(questions):
        address.settle("question", opened.id)
        _show_question(board, path, opened, questions)
    else:
        notice("Every question is reviewed. Runs leave out the rejected ones.", tone="good")
    _show_list(board, questions)


def _first_pending(questions: Sequence[DraftedQuestion]) -> DraftedQuestion | None:
    return next((each for each in questions if each.review == "pending"), None)


def _show_question(
    board: Board, path: Path, question: DraftedQuestion, questions: Sequence[DraftedQuestion]
) -> None:
    at = questions.index(question)
    about = [
        badge(question.review, _TONES[question.review]),
        badge("unanswerable", "info") if question.unanswerable else None,
        question.drafted_by and f"Drafted by {question.drafted_by}",
    ]
    ui.heading(f"Question {at + 1:,} of {len(questions):,}", join(about, " "))
    # The evidence comes first, so that a phone shows it above the buttons.
    evidence, fields = st.columns(2, gap="medium")
    with evidence:
        messages = _marked("\n\n".join(question.context), question.quotes)
        show(ui.card("From the log", ui.prose(messages, "No messages are stored.")))
    with fields:
        if board.access.may_change:
            following = _first_pending([*questions[at + 1 :], *questions[:at]])
            _show_fields(path, question, here(question=following.id if following else None))
        else:
            show(ui.facts([("Question", question.question), ("Answer", question.answer)]))


def _show_fields(path: Path, question: DraftedQuestion, following: str) -> None:
    key = f"review_{content_hash([str(path), question.id])}"
    # What is typed stays with this tab until it is saved, with the question that it started from.
    typed: dict[str, Any] = st.session_state.setdefault(key, {})

    def write(name: str, value: str | bool) -> None:
        typed.setdefault("seen", question)
        typed[name] = value

    def field(name: str) -> dict[str, Any]:
        value = typed.get(name, getattr(question, name))
        return showing(f"{key}_{name}", value, partial(write, name))

    def save(verdict: reviews.Review) -> None:
        seen = typed.pop("seen", question)
        reviews.review(path, question.id, verdict, seen=seen, **typed)
        typed.clear()
        if verdict != "pending":
            address.go_from_callback(following)

    def button(label: str, verdict: reviews.Review, **looks: Any) -> None:
        st.button(label, key=f"{key}_{verdict}", on_click=action(save, verdict), **looks)

    st.text_area("Question", height="content", **field("question"))
    unanswerable = bool(typed.get("unanswerable", question.unanswerable))
    st.text_input("Answer", disabled=unanswerable, **field("answer"))
    st.checkbox("Unanswerable: the log does not say", **field("unanswerable"))
    st.text_input("Category", **field("category"))
    with ui.row():
        button("Accept", "accepted", type="primary", icon=":material/check:")
        button("Reject", "rejected", icon=":material/close:")
        if question.review != "pending":
            button("Undo the review", "pending")


def _marked(text: str, quotes: Sequence[str]) -> Markup:
    patterns = [r"\s+".join(map(re.escape, quote.split())) for quote in quotes if quote.strip()]
    parts = re.split(f"({'|'.join(patterns)})", text, flags=re.IGNORECASE) if patterns else [text]
    return join(tag("mark", part) if at % 2 else part for at, part in enumerate(parts))


def _show_list(board: Board, questions: Sequence[DraftedQuestion]) -> None:
    counts: Counter[str] = Counter(each.review for each in questions)
    # The last question of a tab may just have left it.
    states = [state for state in _TONES if counts[state] or state == address.get("state")]
    titles = {"all": f"All ({len(questions):,})"}
    titles |= {state: f"{words(state)} ({counts[state]:,})" for state in states}
    state = controls.tabs("state", titles, controls.PAGE)
    rows = [
        each.model_dump(include={"id", "review", *reviews.EDITABLE})
        for each in questions
        if state in ("all", each.review)
    ]
    links = {"question": lambda row: here(question=row["id"])}
    table = Table("Drafted questions", _COLUMNS, rows)
    show_table(board, table, "Drafted questions", links=links, page_size=_PAGE_SIZE)
