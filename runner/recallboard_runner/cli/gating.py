"""`diagnose` and `gate`, which examine one run."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from recallboard_runner import say
from recallboard_runner.cli.options import (
    JsonOption,
    MetricOption,
    RunArgument,
    StoreOption,
    open_store,
    print_json,
)
from recallboard_store.errors import InputError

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
    run: RunArgument,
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
    from recallboard_store.gate import Baseline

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
        saved = Baseline.load(save_baseline)
        one_off = f" Its latency is one-off, as {saved.one_off}." if saved.one_off else ""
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
    run: RunArgument,
    against: Annotated[
        str | None, Option(metavar="RUN", help="Explain the difference from this run.")
    ] = None,
    metric: MetricOption = None,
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
    app.command()(diagnose)
    app.command()(gate)
