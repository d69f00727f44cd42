"""How a command that makes a run ends: its summary, the way to continue, and the exit status."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

from recallboard_runner.cli.common import open_store, print_json, say


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Memories and their libraries may print, and --json promises one value."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def run_and_report(work: Callable[[], str], store: Path | None, as_json: bool) -> None:
    from recallboard_runner.engine.api import Interrupted

    try:
        with output_to_stderr():
            run_id = work()
    except Interrupted as interrupted:
        run_id = interrupted.run_id
    report_run(run_id, store, as_json)


def report_run(run_id: str, store: Path | None, as_json: bool) -> None:
    summary = open_store(store).summary(run_id)
    if as_json:
        print_json(summary)
        for warning in summary["warnings"]:
            say(f"Warning: {warning}")
    else:
        from recallboard_runner.cli.render import print_summary

        print_summary(summary)
    if summary["status"] != "complete":
        command = ["recallboard", "resume", run_id, *(["--store", str(store)] if store else [])]
        reason = summary["stop_reason"] or "Some cases failed in ways that a retry may mend."
        cap = " --max-usd DOLLARS" if "--max-usd" in reason else ""
        say(f"The run is incomplete. {reason}\nContinue with: {shlex.join(command)}{cap}")
        raise typer.Exit(1)
    if summary["errors"] and summary["errors"] >= summary["n"]:
        say("Every case failed.")
        raise typer.Exit(1)
