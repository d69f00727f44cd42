"""The Cases page."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.charts.printed import cause_bars
from recallboard_dashboard.glossary import (
    HELP,
    LABEL_FILTERS,
    LABELS,
    OUTCOMES,
    retrieval_only,
    shortened,
)
from recallboard_dashboard.launch.actions import offer_originals
from recallboard_dashboard.pages import case as detail
from recallboard_dashboard.pages import case as matching
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import here
from recallboard_dashboard.ui.markup import (
    Content,
    badge,
    heading,
    join,
    notice,
    page_heading,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import MOST_RUNS, legend, link, outcome_badge, run_link
from recallboard_dashboard.ui.table import (
    Column,
    Row,
    chart_menu,
    exportable_heading,
    plain_rows,
    show_table,
)
from recallboard_store import display
from recallboard_store.metrics.attribution import CAUSES

_PAGE_SIZE = 20


def show_page(board: Board) -> None:
    if address.get("case") and (run_ids := controls.linked_runs(board)[:MOST_RUNS]):
        detail.show_case(board, run_ids)
        return
    address.some_of("case", ())
    page_heading("Cases", "Every question, what was answered, and why it was missed.")
    run_ids = _show_filters(board)
    if not run_ids:
        notice("Choose a run.")
        return
    if picked := matching.origin(board, run_ids[0]):
        everything = here(**dict.fromkeys((*matching.ORIGIN_PARAMETERS, controls.PAGE)))
        notice(picked.description, " ", link(everything, "Show all"))
    offer_originals(board, board.runs[run_ids[0]])
    found = matching.matches(board, run_ids, picked)
    _show_causes(board, run_ids, found)
    _show_list(board, run_ids, found)


def _show_filters(board: Board) -> list[str]:
    with st.container(horizontal=True):
        run_ids = controls.choose_runs(
            board, "Run", lambda: list(board.runs)[:1], MOST_RUNS, resets=matching.ORIGIN_PARAMETERS
        )
        controls.search("Question, gold, answer, note or case id")
    if run_ids:
        names = matching.categories_of(board, run_ids)
        with st.container(horizontal=True):
            controls.choices("Outcome", "outcome", OUTCOMES, placeholder="Any")
            controls.choices("Cause", "cause", CAUSES, placeholder="Any", help=HELP["cause"])
            controls.choices("Category", "category", {n: n for n in names}, placeholder="All")
            controls.choices("Label", "label", LABEL_FILTERS, placeholder="Any")
    return run_ids


def _show_causes(board: Board, run_ids: Sequence[str], found: pd.DataFrame) -> None:
    counts = found.groupby(["cause", "run_id"]).size()
    if counts.empty:
        return

    def bar(cause: str, run_id: str) -> Content:
        if not (count := counts.get((cause, run_id), 0)):
            return None
        looks = f"width:{count / counts.max() * 85:.1f}%;background:{board.mark(run_id).colour}"
        return link(
            here(run=run_id, cause=cause, page=None),
            tag("span", style=looks),
            f"{count:,}",
            css="bar stay",
            aria_label=f"{CAUSES[cause]}: {count:,} in {board.name(run_id)}",
        )

    rows = (
        join([tag("div", title), tag("div", *(bar(cause, run_id) for run_id in run_ids))])
        for cause, title in CAUSES.items()
        if cause in counts
    )
    heading("Misses by cause")
    show(tag("div", *rows, css="bars"), legend(board, run_ids) if len(run_ids) > 1 else None)
    chart_menu(
        "causes",
        lambda: cause_bars(counts.unstack(fill_value=0).rename(index=CAUSES, columns=board.name)),
    )


def _show_list(board: Board, run_ids: Sequence[str], found: pd.DataFrame) -> None:
    title = display.count(len(found), "case") if len(found) else "No case matches"
    runs = [board.runs[run_id] for run_id in run_ids]
    by_recall = any(map(retrieval_only, runs))
    about = "A retrieval-only case is correct when all its gold evidence was recalled." * by_recall
    exportable_heading(title, about, "cases", lambda: found)
    if found.empty:
        return
    columns = {
        "question": Column("Question", css="grow"),
        "gold": Column("Gold", "The benchmark's answer.", "text"),
        "answer": Column("Answer", css="text"),
        "outcome": Column("Outcome", HELP["cause"], "text fifth"),
    }
    if all(map(retrieval_only, runs)):
        del columns["answer"]
    rows = plain_rows(found.iloc[controls.page_of(len(found), _PAGE_SIZE)])
    cells = (_cells(board, run_ids, row) for row in rows)
    show_table(
        "Cases", list(columns.values()), (Row([each[key] for key in columns]) for each in cells)
    )
    controls.pager(len(found), _PAGE_SIZE)


def _cells(board: Board, run_ids: Sequence[str], row: dict[str, Any]) -> dict[str, Content]:
    question = shortened(row["question"] or row["case_id"], 180)
    about = [
        row["category"],
        f"repeat {row['repeat'] + 1}" if board.runs[row["run_id"]]["repeats"] > 1 else None,
        run_link(board, row["run_id"]) if len(run_ids) > 1 else None,
    ]
    label = row["label"] and badge(f"Labelled {LABELS[row['label']].lower()}", "info")
    return {
        "question": stacked(link(detail.address_of(run_ids, row), question), join(about, " · ")),
        "gold": shortened(row["gold"], 100) or None,
        "answer": shortened(row["error"] or row["answer"], 140) or None,
        "outcome": stacked(
            join([outcome_badge(row["outcome"]), label], " "),
            join(
                [CAUSES.get(row["cause"]), row["note"] and f"Note: {shortened(row['note'], 80)}"],
                ". ",
            ),
        ),
    }
