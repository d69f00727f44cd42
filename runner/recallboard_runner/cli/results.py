"""Commands that read stored runs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, option, print_json
from recallboard_store.errors import InputError, unknown_name

if TYPE_CHECKING:
    from recallboard_store.store import Store
    from recallboard_store.tables import Table


def listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def warn_of_problems(store: "Store") -> None:
    for run_id, problem in store.problems.items():
        say(f"Warning: run {run_id} is left out. {problem}")


def _print(store: "Store", found: Any, as_json: bool, table: Callable[[], "Table"]) -> None:
    from recallboard_runner.cli import terminal

    warn_of_problems(store)
    if as_json:
        print_json(found)
    elif found:
        terminal.show(table())
    else:
        say(f"No such runs in {store.path}. `recallboard demo` makes some.")


def runs(
    archived: Annotated[bool, Option("--archived", help="List the archived runs.")] = False,
    tags: shared.OnlyTagsOption = None,
    commit: shared.CommitOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the runs, newest first."""
    from recallboard_store.history import matching
    from recallboard_store.tables.runs import runs_table

    opened = open_store(store)
    found = matching(opened.summaries(archived=archived, brief=not as_json), tags or (), commit)
    # A list to find a run in. `show` gives its caveats.
    _print(opened, found, as_json, lambda: replace(runs_table(found), runs=()))


def show(run: shared.RunArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show one run's figures."""
    from recallboard_runner.cli.terminal import print_summary

    (print_json if as_json else print_summary)(open_store(store).summary(run))


def leaderboard(
    runs: shared.RunsArgument = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    categories: shared.OnlyCategoriesOption = "",
    tags: shared.OnlyTagsOption = None,
    commit: shared.CommitOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the runs that share their data, cases and judge."""
    from recallboard_store.history import matching
    from recallboard_store.leaderboard import rank
    from recallboard_store.store import ranked_entries
    from recallboard_store.tables.runs import leaderboard_table

    opened, chosen, brief = open_store(store), listed(categories), not as_json
    if runs:
        ranked = rank(ranked_entries(opened, runs, benchmark, chosen, brief=brief))
    else:
        ranked = opened.ranked(benchmark, categories=chosen, brief=brief)
    filters = [f"tag {tag}" for tag in tags or ()] + ([f"commit {commit}"] if commit else [])
    if filters:
        kept = [run["run_id"] for run in matching(ranked, tags or (), commit)]
        ranked = rank(ranked_entries(opened, kept, benchmark, chosen, brief=brief)) if kept else []
    if benchmark and not ranked:
        from recallboard_runner.plugins import BENCHMARKS

        known = {*BENCHMARKS.names(), *(summary["benchmark"] for summary in opened.summaries())}
        if benchmark not in known:
            raise unknown_name("benchmark", benchmark, known)
    _print(opened, ranked, as_json, lambda: leaderboard_table(ranked, ", ".join(filters)))


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The run to compare against.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Differences are B minus A.")],
    metric: shared.MetricOption = None,
    categories: shared.OnlyCategoriesOption = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test whether two runs really differ, case by case."""
    from recallboard_store.tables.comparisons import comparison_table

    opened = open_store(store)
    found = opened.compare(a, b, metric=metric, categories=listed(categories))
    both = map(opened.summary, (a, b))
    _print(opened, found, as_json, lambda: comparison_table([found], list(both)))


def history(
    run: shared.RunArgument,
    tags: shared.OnlyTagsOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Follow one configuration over your repository's commits."""
    from recallboard_store.history import matching, runs_named_like
    from recallboard_store.tables.comparisons import history_table

    opened = open_store(store)
    if not (named := runs_named_like(opened.summaries(), opened.resolve(run))):
        raise InputError(f"Only complete, measured runs have a history, and {run} is not one.")
    if not (found := matching(named, tags or ())):
        raise InputError(f"No run named {named[0]['name']!r} has those tags.")
    points = opened.history(found)
    _print(opened, points, as_json, lambda: history_table(points))


def cost(
    context: typer.Context,
    runs: Annotated[list[str], typer.Argument(metavar="RUN...")],
    users: Annotated[int, Option(metavar="N", help="Each has a history of their own.")],
    questions_per_day: Annotated[float, Option(metavar="Q", help="That each user asks.")],
    history_tokens: Annotated[int | None, Option(metavar="N", help="That each has.")] = None,
    tokens_per_day: Annotated[int, Option(metavar="N", help="That each history gains.")] = 0,
    months: Annotated[int, Option(metavar="N", help="To add up.")] = 12,
    model: Annotated[list[str] | None, option("--model", "[OLD=]NEW", "Use its rates.")] = None,
    price: shared.PriceOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Forecast what runs' configurations would cost in service."""
    from recallboard_runner.cost import forecast, parse_workload
    from recallboard_store.cost import bills_table

    opened, workload = open_store(store), parse_workload(context.params, model or ())
    chosen = list(map(opened.summary, dict.fromkeys(map(opened.resolve, runs))))
    found = forecast(opened, chosen, workload, shared.model_settings({"price": price}).prices)
    _print(opened, found, as_json, lambda: bills_table(found, chosen))


def sql(
    query: Annotated[str, typer.Argument(help="Tables: runs, cases, checks, calls, evidence.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Query the store with DuckDB's SQL. It can only read."""
    from recallboard_runner.cli.terminal import print_table

    opened = open_store(store)
    table = opened._query(query)
    warn_of_problems(opened)
    try:
        rows = table.to_pylist(maps_as_pydicts="lossy")
    except (OverflowError, ValueError) as error:
        raise InputError(f"Cannot show a value ({error}). Cast its column to VARCHAR.") from None
    if as_json:
        print_json(rows)
    else:
        cells = (["NULL" if cell is None else str(cell) for cell in row.values()] for row in rows)
        print_table(table.column_names, cells, left=table.num_columns)


_STYLES = {"pass": "green", "warn": "yellow", "fail": "red"}


def _limits(flag: str, given: Iterable[str]) -> dict[str, float]:
    limits = {}
    for text in given:
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            value = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not name or not math.isfinite(value):
            raise InputError(f"Write {flag} as FIGURE=NUMBER, such as accuracy=0.8, not '{text}'.")
        if name in limits:
            raise InputError(f"{flag} names {name} twice. Give it once.")
        limits[name] = value
    return limits


def gate(
    run: shared.RunArgument,
    floors: Annotated[
        list[str] | None,
        Option("--min", metavar="FIGURE=X", help="A floor: accuracy=0.8, temporal:recall@10=60%."),
    ] = None,
    ceilings: Annotated[
        list[str] | None,
        Option("--max", metavar="FIGURE=X", help="A ceiling: errors=0, p95_ms=2000."),
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="FILE|RUN", help="Fail on a real drop or a slowdown from this.")
    ] = None,
    save_baseline: Annotated[
        Path | None, Option(metavar="FILE", help="If the run passes, write it as a baseline.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a summary for a pull request.")
    ] = None,
    warn_ratio: Annotated[float, Option(metavar="X", help="Of median latencies.")] = 1.10,
    fail_ratio: Annotated[float, Option(metavar="X", help="Of median latencies.")] = 1.25,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a run for CI. Exits with 1 if it fails."""
    from recallboard_runner.cli.terminal import print_line
    from recallboard_runner.gate import gate as check
    from recallboard_runner.gate import worse_lines

    if not (floors or ceilings or baseline or save_baseline):
        raise InputError("Give something to check: --min, --max or --baseline.")
    result = check(
        run,
        store,
        min=_limits("--min", floors or ()),
        max=_limits("--max", ceilings or ()),
        baseline=baseline,
        save_baseline=save_baseline,
        junit=junit,
        markdown=markdown,
        warn_ratio=warn_ratio,
        fail_ratio=fail_ratio,
    )
    if save_baseline and result["passed"]:
        reason = result["latency_baseline"]["reason"]
        one_off = f" Its latency is one-off, as {reason}." if reason else ""
        say(f"Wrote the baseline {save_baseline}.{one_off}")
    if as_json:
        print_json(result)
    else:
        for each in result["checks"]:
            print_line(f"{each['status'].upper()}  {each['message']}", _STYLES[each["status"]])
        print_line(f"Run {result['run_id']} {'passes' if result['passed'] else 'fails'}.", "bold")
        for line in () if result["passed"] else worse_lines(result):
            print_line(line)
    if not result["passed"]:
        raise typer.Exit(1)


def diagnose(
    run: shared.RunArgument,
    against: Annotated[
        str | None, Option(metavar="RUN", help="Explain the difference from this run.")
    ] = None,
    metric: shared.MetricOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find what the cases that a run misses have in common."""
    from recallboard_runner.cli.terminal import print_caveats, print_line, show
    from recallboard_store.tables.diagnosis import findings_table, levels_table, slots_table

    opened = open_store(store)
    found = opened.diagnose(run, against, metric=metric)
    if as_json:
        print_json(found)
        return
    table = findings_table(found, [opened.summary(each) for each in (run, against) if each])
    print_line(table.title, "bold")
    print_line(f"{table.lead}\n")
    for number, each in enumerate(found["findings"], 1):
        print_line(f"{number}. {each['factor']}: {each['text']}")
        print_line(f"   Its cases in the dashboard: /{each['link']}", "dim")
    print_caveats(table.caveats)
    print_line()
    show(*(each for each in (levels_table(found), slots_table(found)) if each and len(each.rows)))


def register(app: typer.Typer) -> None:
    for command in (runs, show, leaderboard, compare, history, cost, sql, diagnose, gate):
        app.command()(command)
