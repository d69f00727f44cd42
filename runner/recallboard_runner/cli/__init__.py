"""The `recallboard` command."""

import atexit
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from recallboard_runner import say
from recallboard_runner.secrets import load_environment, redact
from recallboard_store.errors import ERROR_FILE_VARIABLE, RecallboardError

HELP_GROUPS = {
    "Start here": "demo run leaderboard show compare dashboard check-memory list",
    "Run more": "resume sweep plan download fit-router",
    "Study results": "runs diagnose cost misses history sql gate",
    "Your own chats": "preview draft",
    "Check a judge": "rejudge probe-judge label errata",
    "Others' results": "catalogue import audit reported",
    "Share": "report export chart publish check-bundle",
    "Tidy up": "rename archive delete",
}
_COMMAND_MODULES = (
    "running planning results dashboard memories judging catalogue importing sharing housekeeping"
)
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _GroupedByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in HELP_GROUPS.items():
            commands = [each for name in names.split() if (each := self.commands.get(name))]
            rows = [(f"{c.name:{width}}", c.get_short_help_str(limit=200)) for c in commands]
            with formatter.section(job):
                formatter.write_dl(rows)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("recallboard"))
        raise typer.Exit


def build_app(asked: str = "") -> typer.Typer:
    """With the command `asked` alone, if there is one, since each takes time to build."""
    app = typer.Typer(
        cls=_GroupedByJob,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def recallboard(
        version: bool = typer.Option(
            False, "--version", callback=_show_version, is_eager=True, help="Print the version."
        ),
    ) -> None:
        """Benchmark the memory of AI agents. Start with `recallboard demo`."""

    for module in _COMMAND_MODULES.split():
        import_module(f"{__name__}.{module}").register(app)
    if named := [each for each in app.registered_commands if _name(each) == asked]:
        app.registered_commands = named
    return app


def _name(command: Any) -> str:
    return str(command.name or command.callback.__name__.replace("_", "-"))


def _collect_garbage_seldom() -> None:
    """Most objects here are imported modules. Walking them stalls calls in flight, and the exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_garbage_seldom()
    # Both stop a run gracefully, also in a background job, which starts with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        load_environment()
        build_app("".join(sys.argv[1:2]))(prog_name="recallboard")
    except RecallboardError as error:
        if os.environ.get("RECALLBOARD_DEBUG"):
            raise
        say(f"Error: {redact(str(error))}")
        if path := os.environ.get(ERROR_FILE_VARIABLE):
            with suppress(OSError):
                Path(path).write_text(redact(json.dumps(error.as_data())))
        sys.exit(error.exit_status)
    except MemoryError:
        say("Error: This machine ran out of memory. Give a smaller file, or free some memory.")
        sys.exit(1)
