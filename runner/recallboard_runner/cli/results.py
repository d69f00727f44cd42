"""`runs`, `show`, `leaderboard` and `sql`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallboard_runner.cli.options import (
    JsonOption,
    RunArgument,
    StoreOption,
    open_store,
    print_json,
    say,
)

if TYPE_CHECKING:
    from recallboard_store.history import Point
    from recallboard_store.store import Store


Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY[=VALUE]", help="Only runs with this tag. Can be repeated."),
]
Commit = Annotated[
    str | None, typer.Option(metavar="PREFIX", help="Only runs made at this commit.")
]


def _warn_of_problems(store: "Store") -> None:
    for run_id, problem in store.problems.items():
        say(f"Warning: run {run_id} is left out. {problem}")


def _print_list(
    store: "Store", summaries: Sequence[Any], as_json: bool, show: Callable[[Sequence[Any]], None]
) -> None:
    _warn_of_problems(store)
    if as_json:
        print_json(summaries)
    elif summaries:
        show(summaries)
    else:
        say(f"No such runs in {store.path}. `recallboard demo` makes some.")


def runs(
    archived: Annotated[bool, typer.Option("--archived", help="List the archived runs.")] = False,
    tags: Tags = None,
    commit: Commit = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the runs, newest first."""
    from recallboard_runner.cli.render import print_runs
    from recallboard_store.history import matching

    opened = open_store(store)
    _print_list(
        opened,
        matching(opened.summaries(archived=archived), tags or (), commit),
        as_json,
        print_runs,
    )


def show(run: RunArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show one run's figures."""
    from recallboard_runner.cli.render import print_summary

    (print_json if as_json else print_summary)(open_store(store).summary(run))


def leaderboard(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: every listed run.")
    ] = None,
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    categories: Annotated[str, typer.Option(metavar="A,B", help="Rank on these alone.")] = "",
    tags: Tags = None,
    commit: Commit = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the runs that share their data, cases and judge."""
    from recallboard_runner.cli.render import print_leaderboard
    from recallboard_store.history import matching
    from recallboard_store.store import ranked_runs

    opened = open_store(store)
    chosen = [name.strip() for name in categories.split(",") if name.strip()]
    ranked = (
        ranked_runs(opened, runs, benchmark, chosen)
        if runs
        else opened.ranked(benchmark, categories=chosen)
    )
    if tags or commit:
        kept = [run["run_id"] for run in matching(ranked, tags or (), commit)]
        ranked = ranked_runs(opened, kept, benchmark, chosen) if kept else []
    if benchmark and not ranked:
        from recallboard_runner.plugins.registry import BENCHMARKS
        from recallboard_store.errors import unknown_name

        known = {*BENCHMARKS.names(), *(summary["benchmark"] for summary in opened.summaries())}
        if benchmark not in known:
            raise unknown_name("benchmark", benchmark, known)
    _print_list(opened, ranked, as_json, print_leaderboard)


def sql(
    query: Annotated[str, typer.Argument(help="Tables: runs, cases, checks, calls, evidence.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Query the store with DuckDB's SQL. It can only read."""
    from recallboard_runner.cli.terminal import print_table
    from recallboard_store.errors import InputError

    opened = open_store(store)
    table = opened._query(query)
    _warn_of_problems(opened)
    try:
        rows = table.to_pylist(maps_as_pydicts="lossy")
    except (OverflowError, ValueError) as error:
        raise InputError(
            f"A value cannot be shown ({error}). Cast its column to VARCHAR."
        ) from None
    if as_json:
        print_json(rows)
    else:
        cells = (["NULL" if cell is None else str(cell) for cell in row.values()] for row in rows)
        print_table(table.column_names, cells, left=table.num_columns)


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The run to compare against.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Differences are B minus A.")],
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="accuracy, score, recall@K or session_recall@K. Default: what both are ranked by.",
        ),
    ] = None,
    categories: Annotated[str, typer.Option(metavar="A,B", help="Compare on these alone.")] = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test whether two runs really differ, case by case."""
    from recallboard_runner.cli.judging import print_comparison

    chosen = [name.strip() for name in categories.split(",") if name.strip()]
    comparison = open_store(store).compare(a, b, metric=metric, categories=chosen)
    (print_json if as_json else print_comparison)(comparison)


def _row(point: "Point") -> list[str]:
    from recallboard_store import display

    run, change = point["run"], point["change"]
    moved = point["note"] or ""
    if change:
        moved = f"{display.points(change['difference'])} points, {change['verdict']}"
        moved += f"; {point['new_cases']:,} new" * bool(point["new_cases"])
    return [
        (point["commit"] or "no commit")[:9] + " (dirty)" * bool(point["dirty"]),
        point["at"][:10],
        moved,
        display.with_interval(run["primary"]["value"], run["primary"]["interval"]),
        display.dollars(run["usd"]),
        display.duration(run["p50_ms"]),
    ]


def history(
    run: RunArgument,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with this tag.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Follow the runs of one name and benchmark over your repository's commits."""
    from recallboard_runner.cli.terminal import print_table
    from recallboard_store import history as analysis
    from recallboard_store.errors import InputError

    opened = open_store(store)
    chosen = opened.summary(run)
    name = chosen["name"]
    for track in analysis.tracks(analysis.matching(opened.summaries(), tag or ())):
        if (track["benchmark"], track["name"]) == (chosen["benchmark"], name):
            points = analysis.history(opened.path, track["runs"])
            break
    else:
        raise InputError(
            f"No complete, measured run{' with those tags' * bool(tag)} is named {name!r}."
        )
    if as_json:
        print_json(points)
    else:
        headings = ["Commit", "Date", "Change", chosen["primary"]["metric"], "Cost", "Median"]
        print_table(headings, map(_row, points), left=3)


def register(app: typer.Typer) -> None:
    for command in (runs, show, leaderboard, sql):
        app.command()(command)
    app.command()(compare)
    app.command()(history)
