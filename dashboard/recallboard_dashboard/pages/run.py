"""One run: its figures, how to reproduce it, and what can be done with it."""

import json
import re
from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import Job, activity, paid
from recallboard_dashboard.launch.draft import Draft
from recallboard_dashboard.launch.form import DRAFT
from recallboard_dashboard.ui import badge, card, controls, facts, grid, join, muted, show, tag
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.controls import link, misses_address, run_link, source_link
from recallboard_dashboard.ui.forms import action, form, in_page_terms, reporting
from recallboard_dashboard.ui.tables import show_table
from recallboard_runner import deleting
from recallboard_store import display
from recallboard_store.caveats import caveats_of
from recallboard_store.credentials import hide_credentials
from recallboard_store.display import group_title, moment, setting_text
from recallboard_store.errors import InputError
from recallboard_store.figures import Column, Row, columns, result
from recallboard_store.format.names import LONGEST_NAME
from recallboard_store.results import Summary
from recallboard_store.tables import details, says_something

_CARDS = ("n", "usd", "paid_usd", "p50_ms", "audited_accuracy", "corrected_accuracy")
_TABS = {
    "figures": "By category",
    "calls": "Calls",
    "about": "Settings",
    "manifest": "Manifest",
    "log": "Log",
}


def show_run(board: Board, run: Summary, jobs: Sequence[Job]) -> None:
    """`jobs` are those that worked on this run, newest first."""
    run_id = run["run_id"]
    manifest = hide_credentials(board.store.manifest(run_id))
    original = next((job.original for job in jobs if job.original in board.runs), None)
    board.focus = [original, run_id] if original else [run_id]
    _show_heading(board, run)
    activity.show_activity(board, jobs, [run_id])
    if not (run["status"] == "running" or any(job.active for job in jobs)):
        if jobs and jobs[0].exit_status == 2:
            activity.show_ending(board, jobs[0])
        if run["status"] == "incomplete":
            _show_stop(board, run, manifest["spec"].get("max_usd"))
        _show_figures(run)
        if board.access.may_change:
            _show_actions(board, run, manifest["spec"])
    if run["warnings"]:
        ui.notice(join(map(in_page_terms, run["warnings"]), "\n"), tone="warn")
    _show_findings(run)
    if manifest["command"]:
        show(tag("div", "To reproduce it", css="caption"))
        # An earlier release kept the cap, which could stop the run again.
        st.code(re.sub(r" --max-usd[ =]\S+", "", manifest["command"]), None, wrap_lines=True)
    _show_tabs(board, run, manifest, jobs)


def _show_heading(board: Board, run: Summary) -> None:
    run_id, archived = run["run_id"], board.is_archived(run["run_id"])
    ways = {
        "On the leaderboard": None if archived else controls.board_address(run),
        "Its misses": misses_address(run_id),
        "Compare it": href("compare", run=board.focus),
        "Its judge": None if controls.retrieval_only(run) else href("judge", run=run_id),
    }
    state = [
        badge("complete", "good") if run["status"] == "complete" else None,
        *(badge(each.badge, each.tone, each.text) for each in caveats_of(run) if each.marks),
        badge("archived") if archived else None,
        f"{group_title(run)} · {moment(run['created_at'])}",
    ]
    back = link(href("runs"), "← All runs", css="spread")
    buttons = (link(address, title, css="button") for title, address in ways.items() if address)
    show(tag("nav", back, *buttons, css="pager", aria_label="This run"))
    ui.page_heading(join([controls.glyph(board, run_id), run["label"]], " "), join(state, " "))


def _show_figures(run: Summary) -> None:
    def text(column: Column | None) -> str:
        return column.text(run) if column and says_something(column, [run]) else ""

    shown = filter(text, (result(run["primary"]["metric"]), *columns(*_CARDS)))
    cards = (ui.figure(each.heading, text(each), text(each.below), each.help) for each in shown)
    show(grid(*cards))


def _show_stop(board: Board, run: Summary, cap: float | None) -> None:
    resumable = board.access.may_change and run["origin"] == "measured" and not run["parent_run"]
    left = f"{run['pending']:,} pending, {display.count(run['errors'], 'error')}"
    named = paid.SPENDING | {"resume": "Resume"} if resumable else {}
    ui.notice(f"Incomplete: {left}. ", in_page_terms(run["stop_reason"] or "", named), tone="warn")
    if resumable:
        paid.resume_form(board, run, cap)


def _show_actions(board: Board, run: Summary, spec: Row) -> None:
    run_id, archived = run["run_id"], board.is_archived(run["run_id"])
    with reporting(), ui.row():
        paid.rejudge_button(board, run)
        paid.probe_button(board, run)
        clonable = run["origin"] == "measured" and "benchmark" in spec
        if clonable and st.button("Clone", icon=":material/content_copy:", key=f"clone_{run_id}"):
            files = board.access.may_name_files
            st.session_state[DRAFT] = Draft.cloned(run_id, spec, may_name_files=files)
            st.toast("The sidebar form has this run's settings.")
        _rename_button(board, run)
        st.button(
            "Unarchive" if archived else "Archive",
            icon=":material/archive:",
            key=f"archive_{run_id}_{archived}",
            on_click=action(board.store.archive, run_id, not archived),
        )
        _delete_button(board, run)


def _rename_button(board: Board, run: Summary) -> None:
    run_id = run["run_id"]
    key = f"rename_{run_id}"

    def rename() -> None:
        typed, now = st.session_state[key], board.store.summary(run_id)["name"]
        if now not in (run["name"], typed):
            raise InputError(f"This run was renamed '{now}' elsewhere. Save again to replace that.")
        board.store.rename(run_id, typed)

    with st.popover("Rename", icon=":material/edit:"), form(f"{key}_form"):
        st.text_input("New name", run["name"], max_chars=LONGEST_NAME, key=key)
        st.form_submit_button("Save the name", type="primary", on_click=action(rename))


def _delete_button(board: Board, run: Summary) -> None:
    run_id = run["run_id"]
    menu = st.popover("Delete", icon=":material/delete:", key=f"delete_{run_id}", on_change="rerun")
    with menu, reporting():
        if not menu.open:
            return
        show(tag("strong", f"Delete {run['label']} for good? Archiving only hides it."))
        consequences = deleting.consequences(board.store, run_id)
        ui.footnotes(map(in_page_terms, consequences or ["Nothing here depends on it."]))
        if st.button("Delete for good", type="primary", key=f"confirm_delete_{run_id}"):
            deleting.delete_run(board.store, run_id)
            go(href("runs"), replace=True)


def _show_findings(run: Summary) -> None:
    if not run["findings"]:
        return
    ui.heading("Audit findings", "Facts about the stored cases that bear on the score.")
    cards = []
    for each in run["findings"]:
        cases = href("cases", run=run["run_id"], finding=each["kind"])
        # Missing cases are not in the run, so there is nothing to open.
        opens = each["count"] and each["kind"] != "missing_cases"
        way_in = link(cases, f"Open {display.count(each['count'], 'case')}") if opens else None
        text = tag("p", join([in_page_terms(each["text"]), way_in], " "))
        cards.append(card(each["title"], text, tone="warn" if each["serious"] else "plain"))
    show(grid(*cards, css="list"))


def _show_tabs(board: Board, run: Summary, manifest: Row, jobs: Sequence[Job]) -> None:
    def misses(row: Row) -> str:
        return misses_address(run["run_id"], {row["category"]} & run["by_category"].keys())

    match controls.tabs("tab", _TABS):
        case "figures":
            table = details.categories_table(run)
            show_table(board, table, "By category", links={"category": misses})
            for own_metrics in table.parts[1:]:
                show_table(board, own_metrics, "Metrics")
            lines = [(name, in_page_terms(text)) for name, text in details.particulars(run)]
            show(card("In detail", facts(lines)))
            if run["confusion"]:
                show_table(board, details.decisions_table(run), "Decisions")
        case "calls" if run["stages"]:
            show_table(board, details.stages_table(run), "Calls")
        case "calls":
            show(muted("No calls are recorded for this run."))
        case "about":
            _show_settings(board, run)
        case "manifest":
            st.code(json.dumps(manifest, indent=2, ensure_ascii=False), "json", wrap_lines=True)
        case "log" if log := "\n".join(filter(None, (job.log() for job in reversed(jobs)))):
            st.code(log, language=None, wrap_lines=True)
        case "log":
            show(muted("The run said nothing." if jobs else "Only runs started here keep a log."))


def _show_settings(board: Board, run: Summary) -> None:
    parent, source, commit = run["parent_run"], run["published"], run["project_commit"]
    changes = " with uncommitted changes" if run["project_dirty"] else ""
    tags = hide_credentials(run["run_tags"])
    about = [
        ("Run id", run["run_id"]),
        ("Published by", source_link(source["run_by"], source["url"]) if source else None),
        ("Rejudged from", run_link(board, parent) if parent in board.runs else parent),
        ("Your commit", commit and commit[:12] + changes),
        ("Tags", ", ".join(f"{key}={value}" for key, value in tags.items())),
        ("Dataset release", run["dataset_release"]),
        ("Dataset checksum", run["dataset_checksum"]),
        ("Judge and prompt hash", run["judge_id"]),
        ("Finished", run["finished_at"] and moment(run["finished_at"])),
    ]
    config = hide_credentials(run["config"])
    settings = [(key, setting_text(value)) for key, value in config.items() if value is not None]
    show(grid(card("Settings", facts(settings)), card("Provenance", facts(about)), css="halves"))
