"""Finding the cases behind a number."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.pages import case, diagnosis, history, published
from recallboard_dashboard.pages.labels import LABEL_FILTERS
from recallboard_dashboard.ui import address, controls, heading, notice, page_heading
from recallboard_dashboard.ui.address import here, href
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.controls import MOST_RUNS, OUTCOMES, link, retrieval_only
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import browse, display
from recallboard_store.charts import causes_chart
from recallboard_store.facts import SLICES
from recallboard_store.figures import FIGURES, Column
from recallboard_store.tables import Table
from recallboard_store.view import CAUSES

# The parameters by which another page hands over its cases.
_ORIGINS = ("against", "metric", "disputed", "since", "finding", "factor", "versus", "by")
_PAGE_SIZE = 20


class _Origin(NamedTuple):
    """Cases that another page picked, such as the flips of a comparison."""

    # Each has a `case_id`. A flip also names the repeats of both runs that show it.
    cases: Sequence[Mapping[str, Any]]
    description: str
    way_back: str
    # The run whose answer or verdict is shown beside this run's.
    other_run: str | None = None

    def repeats(self, side: str) -> dict[str, int]:
        return {each["case_id"]: each.get(f"repeat_{side}", 0) for each in self.cases}


def show_page(board: Board) -> None:
    if address.get("case") and (run_ids := controls.linked_runs(board)[:MOST_RUNS]):
        _open_case(board, run_ids)
        return
    address.some_of("case", ())
    page_heading("Cases", "Every question, what was answered, and why it was missed.")
    if not (run_ids := _choose_runs(board)):
        notice("Choose a run.")
        return
    board.look_at(run_ids[:1])
    if diagnosis.show_diagnosis(board, run_ids[0]):
        return
    _show_filters(board, run_ids)
    if picked := _origin(board, run_ids[0]):
        everything = here(**dict.fromkeys((*_ORIGINS, controls.PAGE)))
        notice(picked.description, " ", picked.way_back, " · ", link(everything, "Show all"))
    published.offer_text(board, board.runs[run_ids[0]])
    found = _matches(board, run_ids, picked)
    _show_causes(board, run_ids, found)
    by_recall = any(retrieval_only(board.runs[run_id]) for run_id in run_ids)
    show_cases(
        board,
        display.count(len(found), "case") if len(found) else "No case matches",
        "Cases",
        found,
        lambda row: case.address_of(run_ids, row),
        "A retrieval-only case is correct when all its gold evidence was recalled." * by_recall,
    )


def _open_case(board: Board, run_ids: Sequence[str]) -> None:
    picked, case_id, other = _origin(board, run_ids[0]), address.get("case"), None
    if picked and picked.other_run and (repeat := picked.repeats("a").get(case_id)) is not None:
        other = browse.case_detail(board.store, picked.other_run, case_id, repeat)
    listed = _matches(board, run_ids, picked)
    case.show_case(board, run_ids, listed, picked.way_back if picked else None, other)


def show_cases(
    board: Board, title: str, name: str, found: pd.DataFrame, opens: Callable[..., str], lead: str
) -> None:
    runs = [board.runs[run_id] for run_id in dict.fromkeys(found["run_id"])]

    def about(row: case.Case) -> str:
        repeat = f"repeat {row['repeat'] + 1}" * (board.runs[row["run_id"]]["repeats"] > 1)
        run = board.name(row["run_id"]) * (len(runs) > 1)
        return " · ".join(filter(None, [row["category"], repeat, run]))

    columns = [
        replace(case.QUESTION, below=Column("category", read=about)),
        Column("gold", help="The benchmark's answer."),
        case.ANSWER,
        case.OUTCOME,
        Column("label", read=lambda row: LABEL_FILTERS.get(row["label"])),
        Column("note"),
    ]
    table = Table(title, columns, found, runs=runs, lead=lead, data=lambda: found)
    show_table(board, table, name, links={"question": opens}, page_size=_PAGE_SIZE)


def _choose_runs(board: Board) -> list[str]:
    def newest() -> list[str]:
        return [browse.own_first(board.listed or board.archived)[0]["run_id"]]

    with st.container(horizontal=True):
        run_ids = controls.choose_runs(board, "Run", newest, MOST_RUNS, resets=_ORIGINS)
        if not address.get("diagnose"):
            controls.search("Words, or a “phrase”, in any text or note")
    return run_ids


def _show_filters(board: Board, run_ids: Sequence[str]) -> None:
    names = {name: name for name in _categories(board, run_ids)}
    with st.container(horizontal=True):
        controls.choices("Outcome", "outcome", OUTCOMES, placeholder="Any")
        controls.choices("Cause", "cause", CAUSES, placeholder="Any", help=FIGURES["cause"].help)
        controls.choices("Category", "category", names, placeholder="All")
        controls.choices("Label", "label", LABEL_FILTERS, placeholder="Any")


def _categories(board: Board, run_ids: Sequence[str]) -> list[str]:
    own = sorted({name for run_id in run_ids for name in board.runs[run_id]["by_category"]})
    return [*own, *SLICES]


def _origin(board: Board, run_id: str) -> _Origin | None:
    def listed(case_ids: Sequence[str]) -> list[dict[str, str]]:
        return [{"case_id": each} for each in case_ids]

    for other in controls.linked_runs(board, "against")[:1]:
        metric, categories = address.get("metric"), address.get_all("category")
        [result] = board.store.compare_all([other, run_id], metric=metric or None, texts=True)
        back = href("compare", run=[other, run_id], metric=metric, category=categories)
        said = f"Only the cases that flipped against {board.name(other)}."
        return _Origin(result["flipped"], said, link(back, "Comparison"), other)
    for other in controls.linked_runs(board, "disputed")[:1]:
        disputed = listed(board.store.agreement(run_id, other)["disputed"])
        back = href("judge", run=run_id, tab="agreement", other=other)
        said = f"Only the cases that the judge of {board.name(other)} disputes."
        return _Origin(disputed, said, link(back, "Agreement"), other)
    for other in controls.linked_runs(board, "since")[:1]:
        flipped = board.store.history([board.runs[other], board.runs[run_id]])[1]["flipped"]
        said = f"Only the cases that flipped since {board.name(other)}."
        return _Origin(flipped, said, link(history.address_of(board, run_id), "History"), other)
    if found := diagnosis.finding(board, run_id):
        back = diagnosis.address_of(run_id)
        return _Origin(listed(found["case_ids"]), found["text"], link(back, "Diagnosis"))
    if address.get("finding"):
        findings = {each["kind"]: each for each in board.store.audit(run_id)["findings"]}
        if found := findings.get(address.one_of("finding", findings)):
            said = f"Only the cases of the audit's finding “{found['title']}”."
            return _Origin(listed(found["case_ids"]), said, link(href("runs", run=run_id), "Audit"))
    return None


def _matches(board: Board, run_ids: Sequence[str], picked: _Origin | None) -> pd.DataFrame:
    categories = address.some_of("category", _categories(board, run_ids))
    board.look_at(run_ids[:1], categories)
    found = browse.find_cases(
        board.store,
        run_ids,
        outcomes=address.some_of("outcome", OUTCOMES),
        causes=address.some_of("cause", CAUSES),
        labels=address.some_of("label", LABEL_FILTERS),
        categories=categories,
    )
    found = browse.searched(published.with_questions(board, found), address.get("q"))
    if not picked:
        return found
    wanted = found["case_id"].map(picked.repeats("b"))
    return found[wanted.notna() & (wanted == found["repeat"])]


def _show_causes(board: Board, run_ids: Sequence[str], found: pd.DataFrame) -> None:
    counts = {each: Counter(found["cause"][found["run_id"] == each].dropna()) for each in run_ids}
    if any(counts.values()):
        heading("Misses by cause")
        chart = causes_chart(counts, {run_id: board.name(run_id) for run_id in run_ids})
        show_chart(
            board, chart, "causes", lambda at: here(run=at["run_id"], cause=at["cause"], page=None)
        )
