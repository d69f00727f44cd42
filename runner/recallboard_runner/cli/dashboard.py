"""`dashboard`."""

from typing import Annotated

from typer import Option, Typer

from recallboard_runner.cli.options import StoreOption


def dashboard(
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="Default: the first free one from 8501."),
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any address but loopback makes it read-only.")
    ] = "127.0.0.1",
    read_only: Annotated[
        bool, Option("--read-only", help="Start, label and change nothing.")
    ] = False,
    allow_launch: Annotated[
        bool, Option("--allow-launch", help="Let anyone who reaches --host spend your keys.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Open the dashboard."""
    from recallboard_runner.cli.dashboard_launcher import Mode, launch
    from recallboard_store.errors import InputError
    from recallboard_store.format.disk import store_path

    if read_only and allow_launch:
        raise InputError("Give --read-only or --allow-launch, not both.")
    mode: Mode = "read-only" if read_only else "allow-launch" if allow_launch else "auto"
    launch(store_path(store), port, not no_browser, host=host, mode=mode)


def register(app: Typer) -> None:
    app.command()(dashboard)
