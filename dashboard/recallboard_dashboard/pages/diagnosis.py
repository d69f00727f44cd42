"""The Cases page's view of what a run's misses have in common."""

from typing import Any

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import display
from recallboard_store.tables.diagnosis import findings_table, levels_table, slots_table


def show_diagnosis(board: Board, run_id: str) -> bool:
    """Draws the switch and, if it is on, the diagnosis. Returns whether it is."""
    if not controls.switch("Diagnose", "diagnose", "What do the missed cases have in common?"):
        return False
    run = board.runs[run_id]
    alike = {
        other: name
        for other, name in controls.run_options(
            board, controls.linked_runs(board, "versus")
        ).items()
        if other != run_id and board.runs[other]["benchmark"] == run["benchmark"]
    }
    metrics = {"": "Recall, if it has any"}
    if run["accuracy"] is not None or run["score"] is not None:
        metrics[run["primary"]["metric"]] = display.metric_name(run["primary"]["metric"])
    with st.container(horizontal=True):
        against = controls.choice("Against", "versus", {"": "No other run", **alike})
        metric = "" if against or len(metrics) < 2 else controls.choice("Explain", "by", metrics)
    found = board.store.diagnose(run_id, against or None, metric=metric or None)
    runs = [board.runs[each] for each in (run_id, against) if each]
    links = {"factor": lambda row: f"./{row['link']}"}
    show_table(board, findings_table(found, runs), "Findings", links=links)
    for name, table in (("Slots", slots_table(found)), ("Facts", levels_table(found))):
        if table and len(table.rows):
            show_table(board, table, name)
    return True


def finding(board: Board, run_id: str) -> dict[str, Any] | None:
    """The finding that the address names, if it names one."""
    if not address.get("factor"):
        return None
    against = next(iter(controls.linked_runs(board, "versus")), None)
    found = board.store.diagnose(run_id, against, metric=address.get("by") or None)["findings"]
    by_factor: dict[str, dict[str, Any]] = {each["factor"]: each for each in found}
    return by_factor.get(address.one_of("factor", by_factor))


def address_of(run_id: str) -> str:
    return href("cases", run=run_id, diagnose="1", versus=address.get("versus"))
