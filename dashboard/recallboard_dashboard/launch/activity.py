"""Work in progress, redrawn every second, and how it ended."""

from collections.abc import Mapping, Sequence
from itertools import count

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import Job, is_stopping, read_progress, stop_run
from recallboard_dashboard.launch.paid import SPENDING, resume_job_form
from recallboard_dashboard.ui import Tone, address, badge, line, muted, notice, show, tag
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.controls import link, run_link
from recallboard_dashboard.ui.forms import in_page_terms, problem_text, reporting
from recallboard_store import display
from recallboard_store.figures import Row
from recallboard_store.format.disk import has_writer
from recallboard_store.metrics.spending import paid_text

_TONES: dict[str, Tone] = {"done": "good", "failed": "bad", "running": "info", "cancelled": "plain"}
_LOG_LINES = 12
_WAITING = (
    "Waiting for the calls in flight, so that none is bought twice. Stop now abandons them, and "
    "they may still be billed."
)


def show_activity(board: Board, jobs: Sequence[Job], run_ids: Sequence[str]) -> None:
    """The active ones among `jobs` and `run_ids`. The whole page is redrawn when they change."""
    active, store = [job for job in jobs if job.active], board.store.path
    running = [run_id for run_id in run_ids if board.runs[run_id]["status"] == "running"]
    owned = {job.run_id for job in active if job.run_id}
    draws = count()

    @st.fragment(run_every=1)
    def redraw() -> None:
        # Drawn first, so that a click on Cancel is never lost to a redraw.
        for job in active:
            _show_work(board, job, job.run_id)
        for run_id in sorted(set(running) - owned):
            _show_work(board, None, run_id)
        going_on = [job.active for job in active] + [has_writer(store / id) for id in running]
        began = any(read_progress(store / run_id) for run_id in owned.difference(running))
        if next(draws) > 0 and (began or not all(going_on)):
            st.rerun()

    if active or running:
        redraw()


def _show_work(board: Board, job: Job | None, run_id: str | None) -> None:
    folder = board.store.path / str(run_id)
    state = job.state if job else "stopping" if is_stopping(folder) else "running"
    stored = run_id in board.runs
    title = run_link(board, str(run_id)) if stored else tag("strong", job.title if job else None)
    with st.container(border=True), reporting():
        with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
            show(line(title, badge(state, _TONES.get(state, "warn"))))
            label = "Stop now" if state == "stopping" else "Cancel"
            # The key changes with the state, so that a double click is one Cancel.
            key = f"cancel_{job.id if job else run_id}_{state}"
            pressed = board.access.may_change and st.button(label, key=key)
        if pressed:
            job.cancel() if job else stop_run(folder)
            st.rerun()
        if progress := (job and read_progress(job.folder)) or read_progress(folder):
            st.progress(min(progress["done"] / max(progress["total"], 1), 1.0))
            show(muted(_progress_text(progress)))
        if state == "stopping":
            show(muted(_WAITING))
        if job and (log := job.log()):
            st.code("\n".join(log.splitlines()[-_LOG_LINES:]), language=None, wrap_lines=True)


def _progress_text(progress: Row) -> str:
    done = f"{progress['done']:,} of {display.count(progress['total'], 'case')}"
    parts = [done, display.count(progress["errors"], "error"), f"spent {paid_text(progress)}"]
    if seconds := progress["eta_s"]:
        left = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
        parts.append(f"about {left} left")
    return display.dotted(*parts)


def result_address(board: Board, job: Job) -> str | None:
    if (made := job.made_run()) not in board.runs:
        return None
    match job.arguments[0]:
        case "catalogue":
            return href("cases", run=made, case=address.get("case"))
        case "probe-judge":
            return href("judge", run=made)
        case "rejudge" if job.output().get("agreement"):
            return href("judge", run=made, tab="agreement", other=board.runs[made]["parent_run"])
    return href("runs", run=made)


def changed_nothing(board: Board, job: Job) -> bool:
    """Importing a file again gives the run that is there."""
    run = board.runs.get(job.made_run() or "")
    return run is not None and job.arguments[0] == "import" and run["created_at"] < job.started_at


def show_ending(board: Board, job: Job) -> None:
    """How a job ended, with why if that was not well."""
    resumable, state = board.access.may_change and _can_continue(board, job), job.state
    why = None if state in ("done", "cancelled") else _why(job, SPENDING if resumable else {})
    if changed_nothing(board, job):
        state, why = "imported before", "The store already holds these results."
    tone, result = _TONES.get(state, "warn"), result_address(board, job)
    opens = result and link(result, f"Open {board.name(job.made_run() or '')}")
    when = muted(display.moment(job.started_at))
    notice(line(tag("strong", job.title), badge(state, tone), when, opens), why, tone=tone)
    if resumable:
        resume_job_form(board, job)


def _can_continue(board: Board, job: Job) -> bool:
    """A rejudging or a probe goes on from its journal when the same command is given again."""
    match job.arguments:
        case ["rejudge" | "probe-judge", run_id, *_] if job.exit_status != 0:
            same = (each for each in board.jobs.recent() if each.title == job.title)
            return run_id in board.runs and next(same, None) == job
    return False


def _why(job: Job, controls: Mapping[str, str]) -> str:
    if job.exit_status is None or job.exit_status < 0:
        return "The process was ended from outside."
    if error := job.error():
        return problem_text(error, controls)
    return in_page_terms("\n".join(job.log().splitlines()[-3:]), controls)
