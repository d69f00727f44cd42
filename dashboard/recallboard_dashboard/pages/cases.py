"""Finding the cases behind a number, and what the missed ones have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.pages import case, history, published
from recallboard_dashboard.pages.labels import LABEL_FILTERS
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import here, href
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.controls import MOST_RUNS, link
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import browse, display
from recallboard_store.caveats import marked_label
from recallboard_store.charts import causes_chart
from recallboard_store.figures import FIGURES, Column, Row
from recallboard_store.results import Summary
from recallboard_store.tables import Table
from recallboard_store.tables.diagnosis import findings_table, levels_table, slots_table
from recallboard_store.view import CAUSES

# The parameters by which another page hands over its cases.
_ORIGINS = ("against", "metric", "disputed", "since", "finding", "factor", "versus", "by")
_PAGE_SIZE = 20
_BY_RECALL = "A retrieval-only case is correct when all its gold evidence was recalled."


class _Origin(NamedTuple):
    """Cases that another page picked, such as the flips of a comparison."""

    # Each has a `case_id`. A flip also names the repeats of both runs that show it.
    cases: Sequence[Row]
    description: str
    way_back: str
    # The run whose answer or verdict is shown beside this run's.
    other_run: str | None = None

    def repeats(self, side: str) -> dict[str, int]:
        return {each["case_id"]: each.get(f"repeat_{side}", 0) for each in self.cases}


def show_page(board: Board) -> None:
    def newest() -> list[str]:
        return [controls.usual_run(board.listed or board.archived)]

    if address.get("case") and (run_ids := controls.linked_runs(board)[:MOST_RUNS]):
        _open_case(board, run_ids)
        return
    address.some_of("case", ())
    ui.page_heading("Cases", "Every question, what was answered, and why it was missed.")
    with ui.row():
        run_ids = controls.choose_runs(board, "Run", newest, resets=_ORIGINS)
        if not address.get("diagnose"):
            controls.search("Words, or a “phrase”, in any text or note")
    board.focus = run_ids[:1]
    if not run_ids:
        ui.notice("Choose a run.")
    elif controls.switch("Diagnose", "diagnose", "What do the missed cases have in common?"):
        _show_diagnosis(board, board.runs[run_ids[0]])
    else:
        _show_list(board, run_ids)


def _open_case(board: Board, run_ids: Sequence[str]) -> None:
    board.focus = run_ids[:1]
    picked, case_id, other = _origin(board, run_ids[0]), address.get("case"), None
    if picked and picked.other_run and (repeat := picked.repeats("a").get(case_id)) is not None:
        other = browse.case_detail(board.store, picked.other_run, case_id, repeat)
    listed = _matches(board, run_ids, picked)
    case.show_case(board, run_ids, listed, picked.way_back if picked else None, other)


def _show_list(board: Board, run_ids: Sequence[str]) -> None:
    runs = [board.runs[run_id] for run_id in run_ids]
    with ui.row():
        controls.choices("Outcome", "outcome", case.OUTCOMES, placeholder="Any")
        controls.choices("Cause", "cause", CAUSES, placeholder="Any", help=FIGURES["cause"].help)
        controls.choices("Category", "category", controls.categories_of(runs), placeholder="All")
        controls.choices("Label", "label", LABEL_FILTERS, placeholder="Any")
    if picked := _origin(board, run_ids[0]):
        everything = here(**dict.fromkeys((*_ORIGINS, controls.PAGE)))
        ui.notice(picked.description, " ", picked.way_back, " · ", link(everything, "Show all"))
    published.offer_text(board, runs[0])
    found = _matches(board, run_ids, picked)
    # Picked cases come in one repeat each.
    _show_causes(board, found, {run["run_id"]: 1 if picked else run["repeats"] for run in runs})
    n = found["case_id"].nunique()
    title = display.count(n, "case") if n else "No case matches"
    title += f", {len(found):,} answers" if len(found) > n else ""
    lead = _BY_RECALL if any(map(controls.retrieval_only, runs)) else ""
    show_cases(board, title, "Cases", found, lambda row: case.address_of(run_ids, row), lead)


def show_cases(
    board: Board, title: str, name: str, found: pd.DataFrame, opens: Callable[..., str], lead: str
) -> None:
    runs = [board.runs[run_id] for run_id in dict.fromkeys(found["run_id"])]

    def about(row: Row) -> str:
        return display.dotted(case.place_of(board, row), row["name"] if len(runs) > 1 else None)

    columns = [
        replace(case.QUESTION, below=Column("category", read=about)),
        Column("gold", help="The benchmark's answer."),
        case.ANSWER,
        case.OUTCOME,
        Column("label", read=lambda row: LABEL_FILTERS.get(row["label"])),
        Column("note"),
    ]
    found = found.assign(name=found["run_id"].map({run["run_id"]: run["label"] for run in runs}))
    table = Table(title, columns, found, runs=runs, lead=lead)
    show_table(board, table, name, links={"question": opens}, page_size=_PAGE_SIZE)


def _origin(board: Board, run_id: str) -> _Origin | None:
    def listed(case_ids: Sequence[str]) -> list[Row]:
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
        pair = [board.runs[other], board.runs[run_id]]
        said = f"Only the cases that flipped since {board.name(other)}."
        back = link(history.address_of(board, run_id), "History")
        # In an edited dataset, the same id may be another question.
        beside = other if browse.same_dataset(*pair) else None
        return _Origin(board.store.history(pair)[1]["flipped"], said, back, beside)
    if address.get("factor"):
        against, by = next(iter(controls.linked_runs(board, "versus")), None), address.get("by")
        diagnosis = board.store.diagnose(run_id, against, metric=by or None)
        findings = {each["factor"]: each for each in diagnosis["findings"]}
        if found := findings.get(address.one_of("factor", findings)):
            back = href("cases", run=run_id, diagnose="1", versus=against, by=by)
            return _Origin(listed(found["case_ids"]), found["text"], link(back, "Diagnosis"))
    if address.get("finding"):
        findings = {each["kind"]: each for each in board.store.audit(run_id)["findings"]}
        if found := findings.get(address.one_of("finding", findings)):
            said = f"Only the cases of the audit's finding “{found['title']}”."
            return _Origin(listed(found["case_ids"]), said, link(href("runs", run=run_id), "Audit"))
    return None


def _matches(board: Board, run_ids: Sequence[str], picked: _Origin | None) -> pd.DataFrame:
    known = controls.categories_of(board.runs[run_id] for run_id in run_ids)
    board.focus_categories = address.some_of("category", known)
    found = browse.find_cases(
        board.store,
        run_ids,
        outcomes=address.some_of("outcome", case.OUTCOMES),
        causes=address.some_of("cause", CAUSES),
        labels=address.some_of("label", LABEL_FILTERS),
        categories=board.focus_categories,
    )
    found = browse.searched(published.with_questions(board, found), address.get("q"))
    if not picked:
        return found
    wanted = found["case_id"].map(picked.repeats("b"))
    return found[wanted.notna() & (wanted == found["repeat"])]


def _show_causes(board: Board, found: pd.DataFrame, repeats: dict[str, int]) -> None:
    """As everywhere, a count is the mean over a run's repeats."""
    counts = {
        run_id: (found["cause"][found["run_id"] == run_id].value_counts() / number).to_dict()
        for run_id, number in repeats.items()
    }
    if any(counts.values()):
        ui.heading("Misses by cause", "The mean over repeats." if max(repeats.values()) > 1 else "")
        chart = causes_chart(counts, {each: marked_label(board.runs[each]) for each in repeats})
        show_chart(board, chart, "causes", lambda about: here(page=None, **about))


def _show_diagnosis(board: Board, run: Summary) -> None:
    options = controls.run_options(board, controls.linked_runs(board, "versus"))
    alike = {
        other: name
        for other, name in options.items()
        if other != run["run_id"] and board.runs[other]["benchmark"] == run["benchmark"]
    }
    metrics = {"": "Recall, if it has any"}
    if run["accuracy"] is not None or run["score"] is not None:
        metrics[run["primary"]["metric"]] = display.words(run["primary"]["metric"])
    with ui.row():
        against = controls.choice("Against", "versus", {"": "No other run", **alike})
        metric = "" if against or len(metrics) < 2 else controls.choice("Explain", "by", metrics)
    found = board.store.diagnose(run["run_id"], against or None, metric=metric or None)
    table = findings_table(found, [run, board.runs[against]] if against else [run])
    show_table(board, table, "Findings", links={"factor": lambda row: f"./{row['link']}"})
    for name, more in (("Slots", slots_table(found)), ("Facts", levels_table(found))):
        if more and len(more.rows):
            show_table(board, more, name)
