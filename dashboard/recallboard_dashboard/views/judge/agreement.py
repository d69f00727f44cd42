"""Two judges' verdicts on the same answers."""

import pandas as pd

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import HELP, judge_name, retrieval_only, shortened
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.links import link
from recallboard_dashboard.ui.markup import notice, stacked
from recallboard_dashboard.ui.problems import problem_text
from recallboard_dashboard.ui.table import Column, Row, exportable_heading, plain_rows, show_table
from recallboard_dashboard.views.judge import actions
from recallboard_dashboard.views.parts import case_address, outcome_badge
from recallboard_store import browse, display
from recallboard_store.errors import InputError
from recallboard_store.results import Agreement, AgreementFigures, Summary

_PAGE_SIZE = 10
_COUNTS = ("n", "agreement", "kappa", "kappa_ci", "both", "only_a", "only_b", "neither")


def show_agreement(board: Board, run: Summary) -> None:
    others = _other_judgements(board, run)
    for linked in controls.linked_runs(board, "other"):
        others.setdefault(linked, board.name(linked))
    if not others:
        notice("No other judge has graded this benchmark. Rejudge the run to compare two judges.")
        actions.rejudge_button(board, run)
        return
    other = controls.choice("Against", "other", others)
    try:
        found = board.store.agreement(run["run_id"], other)
    except InputError as error:
        notice(problem_text(error))
    else:
        for note in found["notes"]:
            notice(note, tone="warn")
        _show_counts(found)
        _show_disputed(board, found)
    actions.rejudge_button(board, run)


def _other_judgements(board: Board, run: Summary) -> dict[str, str]:
    """Rejudged relatives first, since they hold the same answers."""
    family = {run["run_id"], run["parent_run"]} - {None}

    def related(other: Summary) -> bool:
        return not family.isdisjoint((other["run_id"], other["parent_run"]))

    others = [
        other
        for other in board.listed
        if other["benchmark"] == run["benchmark"]
        and other["run_id"] != run["run_id"]
        and not retrieval_only(other)
        and (related(other) or other["judge_id"] != run["judge_id"] or not run["judge_id"])
    ]
    return {
        other["run_id"]: f"{board.name(other['run_id'])} · judge {judge_name(other['judge_id'])}"
        for other in sorted(others, key=lambda other: not related(other))
    }


def _show_counts(found: Agreement) -> None:
    own, other = judge_name(found["a"]["judge_id"]), judge_name(found["b"]["judge_id"])
    parts: dict[str, AgreementFigures] = {"All categories": found, **found["by_category"]}
    exportable_heading(
        f"The judges agree on {display.percent(found['agreement'])} of "
        + display.count(found["n"], "answer")
        + " that both graded" * bool(found["notes"]),
        f"This run's judge is {own}; the other is {other}.",
        "judge-agreement",
        lambda: pd.DataFrame(
            {"category": name, **{key: part.get(key) for key in _COUNTS}}
            for name, part in parts.items()
        ),
        lambda: found["notes"],
    )

    def kappa(part: AgreementFigures) -> str | None:
        if part["kappa"] is None:
            return None
        interval = "{:.2f} to {:.2f}".format(*part["kappa_ci"]) if part["kappa_ci"] else None
        return stacked(f"{part['kappa']:.2f}", interval)

    accepted_by = {
        "both": "Both accept",
        "only_a": "Only this",
        "only_b": "Only the other",
        "neither": "Neither",
    }
    columns = [
        Column("Category", css="text"),
        Column("Agreement", "The share of answers with the same verdict.", "num"),
        Column("Kappa", HELP["kappa"], "num"),
        *(
            Column(title, "Answers, by which judge accepted them.", "num")
            for title in accepted_by.values()
        ),
    ]
    rows = (
        Row(
            [
                name,
                display.percent(part["agreement"]),
                kappa(part),
                *(f"{part.get(key):,}" for key in accepted_by),
            ]
        )
        for name, part in parts.items()
    )
    show_table("Agreement", columns, rows)


def _show_disputed(board: Board, found: Agreement) -> None:
    if not found["disputed"]:
        return
    cases, _ = browse.find_cases(board.store, [found["a"]["run_id"]], limit=None)
    disputed = cases[cases["case_id"].isin(found["disputed"])].drop_duplicates("case_id")
    exportable_heading(
        display.count(len(disputed), "disputed case"), None, "disputed", lambda: disputed
    )
    rows = (
        Row(
            [
                link(
                    case_address(row, disputed=found["b"]["run_id"]),
                    shortened(row["question"] or row["case_id"], 180),
                ),
                shortened(row["gold"], 120) or None,
                shortened(row["answer"], 200),
                outcome_badge(row["outcome"]),
            ]
        )
        for row in plain_rows(disputed.iloc[controls.page_of(len(disputed), _PAGE_SIZE)])
    )
    titles = ("Question", "Gold", "Answer", "This run's judge")
    show_table("Disputed cases", [Column(title, css="text") for title in titles], rows)
    controls.pager(len(disputed), _PAGE_SIZE)
