"""`archive`, `rename` and `delete`."""

from typing import Annotated

import typer

from recallboard_runner import say
from recallboard_runner.cli.options import (
    JsonOption,
    RunArgument,
    StoreOption,
    open_store,
    print_json,
)
from recallboard_store.display import readable
from recallboard_store.errors import InputError


def _tell(done: str, run_ids: str | list[str], as_json: bool) -> None:
    if as_json:
        print_json(run_ids)
    else:
        print(f"{done} {readable(run_ids)}.")


def archive(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, prefixes or names.")],
    undo: Annotated[bool, typer.Option("--undo", help="List them again.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hide runs from listings and the leaderboard. Their files stay."""
    opened = open_store(store)
    run_ids = [opened.resolve(run) for run in runs]
    for run_id in run_ids:
        opened.archive(run_id, not undo)
    _tell("Restored" if undo else "Archived", run_ids, as_json)


def rename(
    run: RunArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its new name.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a run another name. Its id and files stay."""
    opened = open_store(store)
    run_id = opened.resolve(run)
    opened.rename(run_id, name)
    _tell("Renamed", run_id, as_json)


def delete(
    run: RunArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Without this, nothing is deleted.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a run for good, with its cached replies."""
    from recallboard_runner import deleting

    opened = open_store(store)
    run_id = opened.resolve(run)
    for sentence in deleting.consequences(opened, run_id):
        say(sentence)
    if not yes:
        raise InputError(f"Nothing was deleted. To delete {run_id} for good, add --yes.")
    deleting.delete_run(opened, run_id)
    _tell("Deleted", run_id, as_json)


def register(app: typer.Typer) -> None:
    for command in (archive, rename, delete):
        app.command()(command)
