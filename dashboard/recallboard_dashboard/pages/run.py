"""One run: its figures, how to reproduce it, and what can be done with it."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import (
    HELP,
    group_title,
    metric_help,
    moment,
    retrieval_only,
    setting_text,
    words,
)
from recallboard_dashboard.launch import actions as findings
from recallboard_dashboard.launch import activity
from recallboard_dashboard.launch.actions import probe_button, rejudge_button
from recallboard_dashboard.launch.draft import Draft, is_model
from recallboard_dashboard.launch.form import DRAFT
from recallboard_dashboard.launch.jobs import Job
from recallboard_dashboard.launch.spending import spending_fields
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.forms import form, reporting, submitted
from recallboard_dashboard.ui.markup import (
    badge,
    card,
    facts,
    figure,
    footnotes,
    grid,
    join,
    muted,
    notice,
    page_heading,
    show,
    tag,
)
from recallboard_dashboard.ui.parts import (
    board_address,
    glyph,
    link,
    misses_address,
    rate_cell,
    run_badges,
    run_link,
    source_link,
)
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import Column, Row, export_menu, exportable_heading, show_table
from recallboard_store import deleting, display
from recallboard_store.export.caveats import run_caveats
from recallboard_store.export.views import categories_view
from recallboard_store.format import names as archive
from recallboard_store.metrics.routing import routing_lines
from recallboard_store.metrics.spending import paid_text
from recallboard_store.results import Summary


def show_run(board: Board, run: Summary, jobs: Sequence[Job]) -> None:
    """`jobs` are those that worked on this run, newest first."""
    run_id = run["run_id"]
    manifest = board.store.manifest(run_id)
    archived = any(each is run for each in board.archived)
    board.look_at([run_id])
    _show_heading(board, run, archived)
    activity.show_activity(board, jobs, [run_id])
    if not (run["status"] == "running" or any(job.active for job in jobs)):
        if jobs and jobs[0].exit_status == 2:
            activity.show_ending(board, jobs[0])
        if run["status"] == "incomplete":
            left = f"{run['pending']:,} pending, {display.count(run['errors'], 'error')}"
            notice(f"Incomplete: {left}. ", in_page_terms(run["stop_reason"] or ""), tone="warn")
            if board.access.may_change:
                show_resume(board, run, manifest["spec"])
        _show_figures(run)
        if board.access.may_change:
            show_actions(board, run, manifest["spec"], archived)
    findings.show_findings(run)
    if manifest["command"]:
        show(tag("div", "To reproduce it", css="caption"))
        st.code(manifest["command"], language=None, wrap_lines=True)
    show_tabs(board, run, manifest, jobs)


def _show_heading(board: Board, run: Summary, archived: bool) -> None:
    run_id = run["run_id"]
    ways = [
        link(href("runs"), "← All runs", css="spread"),
        None
        if archived
        else link(board_address(board.ranked_as(run)), "On the leaderboard", css="button"),
        link(misses_address(run_id), "Its misses", css="button"),
        link(href("compare", run=run_id), "Compare it", css="button"),
        None if retrieval_only(run) else link(href("judge", run=run_id), "Its judge", css="button"),
    ]
    state = [
        badge("complete", "good") if run["status"] == "complete" else None,
        run_badges(run),
        badge("archived") if archived else None,
        f"{group_title(run)} · {moment(run['created_at'])}",
    ]
    show(tag("nav", *ways, css="pager", aria_label="This run"))
    page_heading(join([glyph(board, run_id), board.name(run_id)], " "), join(state, " "))


def _show_figures(run: Summary) -> None:
    primary = run["primary"]
    metric = primary["metric"]
    cards = [
        figure(
            words(metric),
            display.percent(primary["value"]),
            display.percent_range(primary["interval"]),
            metric_help(metric),
        ),
        figure("Cases", f"{run['n']:,}", display.count(run["errors"], "error"), HELP["n"]),
    ]
    if run["usd"] is not None or run["origin"] == "measured":
        paid, about = f"paid {paid_text(run)}", f"{HELP['total_cost']} {HELP['paid']}"
        cards.append(figure("List cost", display.dollars(run["usd"]), paid, about))
    if run["p50_ms"] is not None:
        slow = f"p95 {display.duration(run['p95_ms'])}"
        cards.append(figure("Latency", display.duration(run["p50_ms"]), slow, HELP["latency"]))
    if run["context_tokens"] is not None:
        cards.append(figure("Context", f"{run['context_tokens']:,.0f}", "tokens", HELP["context"]))
    others = [
        (
            "audited",
            run["audited_accuracy"],
            run["audited"]["interval"] if run["audited"] else None,
        ),
        (
            "corrected",
            run["corrected_accuracy"],
            run["corrected"]["ci"] if run["corrected"] else None,
        ),
    ]
    cards += [
        figure(words(kind), display.percent(value), display.percent_range(interval), HELP[kind])
        for kind, value, interval in others
        if value is not None
    ]
    show(grid(*cards))


def show_tabs(board: Board, run: Summary, manifest: dict[str, Any], jobs: Sequence[Job]) -> None:
    titles = {
        "figures": "By category",
        "calls": "Calls",
        "about": "Settings",
        "manifest": "Manifest",
        "log": "Log",
    }
    match controls.tabs("tab", titles):
        case "figures":
            _show_categories(board, run)
            _show_particulars(run)
        case "calls":
            _show_calls(run)
        case "about":
            _show_settings(board, run)
        case "manifest":
            st.code(
                json.dumps(_stated(manifest), indent=2, ensure_ascii=False), "json", wrap_lines=True
            )
        case "log":
            if log := "\n".join(filter(None, (job.log() for job in reversed(jobs)))):
                st.code(log, language=None, wrap_lines=True)
            else:
                show(
                    muted("The run said nothing." if jobs else "Only runs started here keep a log.")
                )


def _stated(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _stated(each) for key, each in value.items() if each is not None}


def _show_categories(board: Board, run: Summary) -> None:
    metric, parts = run["primary"]["metric"], run["by_category"]
    with st.container(horizontal=True, horizontal_alignment="right"):
        export_menu("categories", lambda: categories_view(board.store, run["run_id"]))
    columns = [
        Column("Category", "Opens its misses.", "grow"),
        Column(words(metric), metric_help(metric), "num"),
        Column("n", "Planned cases.", "num"),
        Column("Errors", "Cases that failed. They count as not correct.", "num"),
        Column("List cost", HELP["total_cost"], "num"),
        Column("Latency", "The median time to recall and answer.", "num"),
    ]
    rows = (
        Row(
            [
                link(misses_address(run["run_id"], [name]), name),
                rate_cell(part["primary"]["value"], part["primary"]["interval"]),
                f"{part['n']:,}",
                f"{part['errors']:,}",
                display.dollars(part["usd"]),
                display.duration(part["p50_ms"]),
            ]
        )
        for name, part in parts.items()
    )
    show_table("By category", columns, rows)
    footnotes(map(in_page_terms, run_caveats([run])))


def _show_calls(run: Summary) -> None:
    if not run["stages"]:
        show(muted("No calls are recorded for this run."))
        return
    exportable_heading("Calls by stage", None, "stages", lambda: pd.DataFrame(run["stages"]))
    counts = ("calls", "cached", "failed", "tokens_in", "tokens_out")
    columns = [
        Column("Stage", css="text"),
        *(Column(words(key), css="num") for key in counts),
        Column("List cost", "At list prices, for one repeat.", "num"),
        Column("Paid", HELP["paid"], "num"),
    ]
    rows = (
        Row(
            [
                join(dict.fromkeys([stage["phase"], stage["stage"], stage["model"]]), " · "),
                *(f"{stage[key]:,}" for key in counts),
                *(display.dollars(stage[key]) for key in ("usd", "paid_usd")),
            ]
        )
        for stage in run["stages"]
    )
    show_table("Calls", columns, rows)


def _show_settings(board: Board, run: Summary) -> None:
    parent, source = run["parent_run"], run["published"] or None
    about = [
        ("Run id", run["run_id"]),
        ("Published by", source_link(source["run_by"], source["url"]) if source else None),
        ("Rejudged from", run_link(board, parent) if parent in board.runs else parent),
        (
            "Your commit",
            run["project_commit"]
            and run["project_commit"][:12]
            + " with uncommitted changes" * bool(run["project_dirty"]),
        ),
        ("Tags", ", ".join(f"{key}={value}" for key, value in run["run_tags"].items())),
        ("Dataset release", run["dataset_release"]),
        ("Dataset checksum", run["dataset_checksum"]),
        ("Judge and prompt hash", run["judge_id"]),
        ("Finished", run["finished_at"] and moment(run["finished_at"])),
    ]
    settings = [
        (key, setting_text(value)) for key, value in run["config"].items() if value is not None
    ]
    show(grid(card("Settings", facts(settings)), card("Provenance", facts(about)), css="halves"))


def _show_particulars(run: Summary) -> None:
    """Figures that only some benchmarks and configurations have."""
    own = [(words(name), display.metric_value(name, run["metrics"])) for name in run["metrics"]]
    routes = list(routing_lines(run["routing"]))
    cards = [
        card("The benchmark's own metrics", facts(own)) if own else None,
        card("Recalls", f"{display.recalls_text(run['recalls'])}.") if run["recalls"] else None,
        card("Routing", facts(routes)) if routes else None,
    ]
    if spread := run["variation"]:
        repeats = [
            ("Each repeat", ", ".join(map(display.percent, spread["values"]))),
            ("Cases that varied", f"{spread['unstable_cases']:,}"),
            ("Median latencies", ", ".join(map(display.duration, spread["p50_ms"]))),
        ]
        cards.append(card("Repeats", facts(repeats)))
    if any(cards):
        show(grid(*cards, css="halves"))
    if confusion := run["confusion"]:
        actions, counts = confusion["actions"], confusion["counts"]
        exportable_heading(
            "Decisions",
            f"Rows are expected, columns chosen. Best constant: {confusion['best_constant']}.",
            "decisions",
            lambda: pd.DataFrame([{"expected": name, **row} for name, row in counts.items()]),
        )
        show_table(
            "Decisions",
            [Column("Expected"), *(Column(action, css="num") for action in actions)],
            (Row([name, *(f"{row[each]:,}" for each in actions)]) for name, row in counts.items()),
        )


def show_resume(board: Board, run: Summary, spec: dict[str, Any]) -> None:
    if run["origin"] != "measured" or run["parent_run"]:
        return
    run_id, cap = run["run_id"], spec.get("max_usd")
    # A cap needs a price, so a run that has none is asked for those that it lacks.
    unpriced = [stage["model"] for stage in run["stages"] if stage["usd"] is None and not cap]
    models = dict.fromkeys(each for each in unpriced if each and is_model("reader", each))
    with form(f"resume_{run_id}"):
        with st.container(width=420):
            spending = spending_fields(f"resume_{run_id}", *models, cap=cap)
        if submitted("Resume", "play_arrow"):
            flags = spending.flags(when_empty=None if cap is None else "none")
            arguments = ["resume", run_id, *flags, "--json"]
            board.jobs.start(f"Resume {run['label']}", arguments, run_id=run_id)
            st.rerun()


def show_actions(board: Board, run: Summary, spec: dict[str, Any], archived: bool) -> None:
    run_id = run["run_id"]
    with reporting(), st.container(horizontal=True):
        rejudge_button(board, run)
        probe_button(board, run)
        clonable = run["origin"] == "measured" and "benchmark" in spec
        if clonable and st.button("Clone", icon=":material/content_copy:"):
            st.session_state[DRAFT] = Draft.cloned(spec, may_name_files=board.access.may_name_files)
            st.toast("The sidebar form has this run's settings.")
        _rename_button(board, run)
        if st.button("Unarchive" if archived else "Archive", icon=":material/archive:"):
            board.store.archive(run_id, not archived)
            st.rerun()
        _delete_button(board, run)


def _rename_button(board: Board, run: Summary) -> None:
    key = f"rename_{run['run_id']}_{run['name']}"
    with st.popover("Rename", icon=":material/edit:", key=f"{key}_menu"), form(key):
        name = st.text_input("New name", run["name"], max_chars=archive.LONGEST_NAME)
        if submitted("Save the name"):
            archive.rename(board.store.path, run["run_id"], name)
            st.rerun()


def _delete_button(board: Board, run: Summary) -> None:
    run_id = run["run_id"]
    menu = st.popover("Delete", icon=":material/delete:", key=f"delete_{run_id}", on_change="rerun")
    with menu, reporting():
        if not menu.open:
            return
        show(tag("strong", f"Delete {run['label']} for good? Archiving only hides it."))
        footnotes(deleting.consequences(board.store, run_id) or ["Nothing here depends on it."])
        if st.button("Delete for good", type="primary", key=f"confirm_delete_{run_id}"):
            deleting.delete_run(board.store, run_id)
            go(href("runs"), replace=True)
