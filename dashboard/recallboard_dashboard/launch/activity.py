"""Work in progress, redrawn every second, and how it ended."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import Job, is_stopping, read_progress, stop_run
from recallboard_dashboard.launch.paid import SPENDING, resume_job_form
from recallboard_dashboard.ui import Tone, address, badge, join, line, muted, notice, show, tag
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.controls import link, run_link
from recallboard_dashboard.ui.forms import Controls, in_page_terms, problem_text, reporting
from recallboard_store import display
from recallboard_store.display import moment
from recallboard_store.format.disk import has_writer
from recallboard_store.metrics.spending import paid_text

_TONES: dict[str, Tone] = {"done": "good", "failed": "bad", "running": "info", "cancelled": "plain"}
_LOG_LINES = 12
_WAITING = (
    "Waiting for the calls in flight, so that none is bought twice. Stop now abandons them, and "
    "they may still be billed."
)
# These keep a journal, and go on from it when the same command is given again.
_CONTINUED = ("rejudge", "probe-judge")


def show_activity(board: Board, jobs: Sequence[Job], run_ids: Sequence[str]) -> None:
    """The active ones among `jobs` and `run_ids`. The whole page is redrawn when they change."""
    active = [job for job in jobs if job.active]
    running = [run_id for run_id in run_ids if board.runs[run_id]["status"] == "running"]
    owned = {job.run_id for job in active}
    if not (active or running):
        return

    @st.fragment(run_every=1)
    def redraw() -> None:
        # Drawn first, so that a click on Cancel is never lost to a redraw.
        for job in active:
            _show_work(board, job, job.run_id)
        for run_id in running:
            if run_id not in owned:
                _show_work(board, None, run_id)
        ended = any(not job.active for job in active) or any(
            not has_writer(board.store.path / run_id) for run_id in running
        )
        began = any(
            run_id and run_id not in running and read_progress(board.store.path / run_id)
            for run_id in owned
        )
        if not first_draw.pop("pending", False) and (ended or began):
            st.rerun()

    first_draw = {"pending": True}
    redraw()


def _show_work(board: Board, job: Job | None, run_id: str | None) -> None:
    folder = board.store.path / str(run_id)
    state = job.state if job else "stopping" if is_stopping(folder) else "running"
    stored = run_id in board.runs
    title = run_link(board, str(run_id)) if stored else tag("strong", job.title if job else None)
    with st.container(border=True), reporting():
        with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
            show(line(title, _state_badge(state)))
            # The key changes with the state, so that a double click is one Cancel.
            pressed = board.access.may_change and st.button(
                "Stop now" if state == "stopping" else "Cancel",
                key=f"cancel_{job.id if job else run_id}_{state}",
            )
        if pressed:
            job.cancel() if job else stop_run(folder)
            st.rerun()
        if progress := (job and read_progress(job.folder)) or read_progress(folder):
            _show_progress(progress)
        if state == "stopping":
            show(muted(_WAITING))
        if job and (log := job.log()):
            st.code("\n".join(log.splitlines()[-_LOG_LINES:]), language=None, wrap_lines=True)


def _state_badge(state: str) -> str:
    return badge(state, _TONES.get(state, "warn"))


def _show_progress(progress: dict[str, Any]) -> None:
    st.progress(min(progress["done"] / max(progress["total"], 1), 1.0))
    seconds = progress["eta_s"]
    left = seconds and (f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min")
    done = f"{progress['done']:,} of {display.count(progress['total'], 'case')}"
    parts = [done, display.count(progress["errors"], "error"), f"spent {paid_text(progress)}"]
    show(muted(join([*parts, f"about {left} left" if left else None], " · ")))


def result_address(board: Board, job: Job) -> str | None:
    made = job.made_run()
    if made not in board.runs:
        return None
    if job.command == "catalogue":
        return href("cases", run=made, case=address.get("case"))
    if job.command == "probe-judge":
        return href("judge", run=made)
    if job.command == "rejudge" and job.output().get("agreement"):
        return href("judge", run=made, tab="agreement", other=board.runs[made]["parent_run"])
    return href("runs", run=made)


def changed_nothing(board: Board, job: Job) -> bool:
    """Importing a file again gives the run that is there."""
    run = board.runs.get(job.made_run() or "")
    return job.command == "import" and run is not None and run["created_at"] < job.started_at


def show_ending(board: Board, job: Job) -> None:
    """How a job ended, with why if that was not well."""
    state = "imported before" if changed_nothing(board, job) else job.state
    result = result_address(board, job)
    resumable = board.access.may_change and _can_continue(board, job)
    opens = result and link(result, f"Open {board.name(job.made_run() or '')}")
    notice(
        line(tag("strong", job.title), _state_badge(state), muted(moment(job.started_at)), opens),
        "The store already holds these results." if state == "imported before" else None,
        None if job.state in ("done", "cancelled") else _why(job, SPENDING if resumable else {}),
        tone=_TONES.get(state, "warn"),
    )
    if resumable:
        resume_job_form(board, job)


def _can_continue(board: Board, job: Job) -> bool:
    unfinished = job.command in _CONTINUED and job.exit_status != 0
    same = (each for each in board.jobs.recent() if each.title == job.title)
    return unfinished and job.arguments[1] in board.runs and next(same, None) == job


def _why(job: Job, controls: Controls) -> str:
    if job.exit_status is None or job.exit_status < 0:
        return "The process was ended from outside."
    if error := job.error():
        return problem_text(error, controls)
    return in_page_terms("\n".join(job.log().splitlines()[-3:]), controls)
