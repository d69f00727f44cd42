"""`archive`."""

from typing import Annotated

import typer

from recallboard_runner.cli.common import JsonOption, StoreOption, open_store, print_json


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
    if as_json:
        print_json(run_ids)
    else:
        print(f"{'Restored' if undo else 'Archived'} {', '.join(run_ids)}.")


def register(app: typer.Typer) -> None:
    app.command()(archive)
