"""The Review page."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import streamlit as st
from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import shortened, words
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import go, here
from recallboard_dashboard.ui.forms import form
from recallboard_dashboard.ui.markup import (
    Tone,
    badge,
    card,
    facts,
    heading,
    join,
    notice,
    page_heading,
    prose,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import link
from recallboard_dashboard.ui.table import Column, Row, show_table
from recallboard_runner.drafting import review as reviews
from recallboard_runner.drafting.review import DraftedQuestion
from recallboard_store.format.manifest import content_hash

_PAGE_SIZE = 15
_TONES: dict[str, Tone] = {
    "pending": "warn",
    "accepted": "good",
    "edited": "good",
    "rejected": "bad",
}


def has_drafts(board: Board) -> bool:
    return bool(reviews.drafted_files(board.store.path))


def show_page(board: Board) -> None:
    page_heading(
        "Review", "Drafted questions count as model-labelled until you have reviewed them."
    )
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
    pending = [each for each in questions if each.review == "pending"]
    opened = by_id.get(address.one_of("question", by_id)) or next(iter(pending), None)
    if opened:
        # Named in the address, so that a verdict can only go to the question on screen.
        address.settle("question", opened.id)
        _show_question(board, path, opened, questions)
    else:
        notice("Every question is reviewed. Runs leave out the rejected ones.", tone="good")
    _show_list(questions)


def _show_question(
    board: Board, path: Path, question: DraftedQuestion, questions: Sequence[DraftedQuestion]
) -> None:
    at = questions.index(question)
    about = [
        badge(question.review, _TONES[question.review]),
        badge("unanswerable", "info") if question.unanswerable else None,
        question.drafted_by and f"Drafted by {question.drafted_by}",
    ]
    heading(f"Question {at + 1:,} of {len(questions):,}", join(about, " "))
    # The evidence comes first, so that a phone shows it above the buttons.
    evidence, fields = st.columns(2, gap="medium")
    with evidence:
        messages = "\n\n".join(question.context)
        show(
            card(
                "From the log", prose(_marked(messages, question.quotes), "No messages are stored.")
            )
        )
    with fields:
        if not board.access.may_change:
            show(facts([("Question", question.question), ("Answer", question.answer)]))
            return
        # The key holds the stored text, so that the fields follow an edit made in another tab.
        with form(f"review_{content_hash(question.model_dump())}"):
            edits = {
                "question": st.text_area("Question", question.question, height="content"),
                "answer": st.text_input("Answer", question.answer),
                "category": st.text_input("Category", question.category),
            }
            with st.container(horizontal=True):
                accepted = st.form_submit_button("Accept", type="primary", icon=":material/check:")
                rejected = st.form_submit_button("Reject", icon=":material/close:")
                reopened = question.review != "pending" and st.form_submit_button("Undo the review")
            if reopened:
                reviews.review(path, question.id, "pending")
                st.rerun()
            if accepted or rejected:
                kept = {name: text for name, text in edits.items() if accepted or text.strip()}
                reviews.review(path, question.id, "accepted" if accepted else "rejected", **kept)
                later = (*questions[at + 1 :], *questions[:at])
                go(
                    here(
                        question=next((each.id for each in later if each.review == "pending"), None)
                    )
                )


def _marked(text: str, quotes: Sequence[str]) -> Markup:
    patterns = [r"\s+".join(map(re.escape, quote.split())) for quote in quotes if quote.strip()]
    parts = re.split(f"({'|'.join(patterns)})", text, flags=re.IGNORECASE) if patterns else [text]
    return join(tag("mark", part) if at % 2 else part for at, part in enumerate(parts))


def _show_list(questions: Sequence[DraftedQuestion]) -> None:
    counts = Counter(each.review for each in questions)
    titles = {"all": f"All ({len(questions):,})"}
    titles |= {state: f"{words(state)} ({count:,})" for state, count in sorted(counts.items())}
    # The last question of a tab may just have left it.
    if (asked := address.get("state")) in _TONES:
        titles.setdefault(asked, f"{words(asked)} (0)")
    state = controls.tabs("state", titles, controls.PAGE)
    listed = [each for each in questions if state in ("all", each.review)]
    rows = (
        Row(
            [
                stacked(link(here(question=each.id), shortened(each.question, 180)), each.category),
                shortened(each.answer, 100),
                badge(each.review, _TONES[each.review]),
            ]
        )
        for each in controls.paged(listed, _PAGE_SIZE)
    )
    columns = [Column("Question", css="grow"), Column("Answer", css="text"), Column("Review")]
    show_table("Drafted questions", columns, rows)
    controls.pager(len(listed), _PAGE_SIZE)
