"""`run`, `resume` and `sweep`, and how a command that makes a run ends."""

import os
import shlex
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import open_store, option, print_json
from recallboard_runner.cli.planning import show_estimate
from recallboard_store.errors import InputError

_Workers = Annotated[
    int | None, option("--workers", "N", "Run memories in N processes (extra: dask).")
]
_Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Run memories on a Dask cluster.")
]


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


def _run_or_estimate(
    context: typer.Context, work: Callable[[], str], estimate: Callable[[], Any]
) -> None:
    from recallboard_runner.run import Interrupted

    store, as_json, dry_run = (context.params[key] for key in ("store", "as_json", "dry_run"))
    try:
        with output_to_stderr():
            outcome: Any = estimate() if dry_run else work()
    except Interrupted as interrupted:
        outcome = interrupted.run_id
    if dry_run:
        show_estimate(outcome, as_json)
    else:
        report_run(outcome, store, as_json)


def report_run(run_id: str, store: Path | None, as_json: bool) -> None:
    summary = open_store(store).summary(run_id)
    if as_json:
        print_json(summary)
        for warning in summary["warnings"]:
            say(f"Warning: {warning}")
    else:
        from recallboard_runner.cli.terminal import print_summary

        print_summary(summary)
    if summary["status"] != "complete":
        command = ["recallboard", "resume", run_id, *(["--store", str(store)] if store else [])]
        reason = summary["stop_reason"] or "Some cases failed in ways that a retry may mend."
        cap = " --max-usd DOLLARS" if summary["stop_kind"] == "cap" else ""
        say(f"The run is incomplete. {reason}\nContinue with: {shlex.join(command)}{cap}")
        raise typer.Exit(1)
    if summary["errors"] and summary["errors"] >= summary["n"]:
        say("Every case failed.")
        raise typer.Exit(1)


def run(
    context: typer.Context,
    benchmark: Annotated[
        str | None, Argument(metavar="BENCHMARK", help="See `recallboard list`.")
    ] = None,
    data: shared.DataOption = None,
    column: shared.ColumnOption = None,
    categories: shared.CategoriesOption = None,
    split: shared.SplitOption = None,
    sample: Annotated[
        int | None, option("--sample", "N", "Ask N questions, stratified by category.")
    ] = None,
    history_tokens: Annotated[
        int | None, option("--history-tokens", "N", "Shorten or lengthen histories to N tokens.")
    ] = None,
    seed: shared.SeedOption = None,
    repeat: Annotated[
        int | None, option("--repeat", "N", "Run N times, to measure variation.")
    ] = None,
    memory: shared.MemoryOption = None,
    reader: shared.ReaderOption = None,
    judge: shared.JudgeOption = None,
    preset: shared.PresetOption = None,
    config: shared.ConfigOption = None,
    settings: shared.SetOption = None,
    top_k: shared.TopKOption = None,
    context_tokens: Annotated[
        int | None, option("--context-tokens", "N", "Cut every recall to N tokens.")
    ] = None,
    method_seed: Annotated[
        int | None, option("--method-seed", "N", "For memory and reader. Default: --seed.")
    ] = None,
    dry_run: shared.DryRunOption = False,
    max_usd: shared.MaxUsdOption = None,
    price: shared.PriceOption = None,
    batch: shared.BatchOption = None,
    no_cache: shared.NoCacheOption = False,
    base_url: shared.BaseUrlOption = None,
    concurrency: shared.ConcurrencyOption = None,
    timeout: shared.TimeoutOption = None,
    retries: shared.RetriesOption = None,
    rpm: shared.RpmOption = None,
    tpm: shared.TpmOption = None,
    workers: _Workers = None,
    scheduler: _Scheduler = None,
    name: shared.NameOption = None,
    tag: Annotated[
        list[str] | None, option("--tag", "KEY=VALUE", "A label to filter runs by.")
    ] = None,
    bootstrap_resamples: Annotated[
        int | None, option("--bootstrap-resamples", "N", "For intervals. Default: 10,000.")
    ] = None,
    baseline_ms: Annotated[
        float | None, option("--baseline-ms", "X", "Show latency as a ratio to this.")
    ] = None,
    run_id: Annotated[str, typer.Option(hidden=True)] = "",
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Run a memory through a benchmark."""
    from recallboard_runner.estimate import estimate
    from recallboard_runner.run import start_run
    from recallboard_store.format.disk import store_path

    spec, path = shared.run_spec(context.params), store_path(store)
    work = partial(start_run, spec, path, progress=True, run_id=run_id)
    _run_or_estimate(context, work, partial(estimate, spec))


def resume(
    context: typer.Context,
    run: shared.RunArgument,
    data: shared.DataOption = None,
    settings: Annotated[
        list[str] | None,
        option("--set", "KEY=FILE", "A file that has moved: benchmark.questions=FILE."),
    ] = None,
    dry_run: shared.DryRunOption = False,
    max_usd: shared.MaxUsdOption = None,
    price: shared.PriceOption = None,
    batch: shared.BatchOption = None,
    base_url: shared.BaseUrlOption = None,
    concurrency: shared.ConcurrencyOption = None,
    timeout: shared.TimeoutOption = None,
    retries: shared.RetriesOption = None,
    rpm: shared.RpmOption = None,
    tpm: shared.TpmOption = None,
    workers: _Workers = None,
    scheduler: _Scheduler = None,
    trust: shared.TrustOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Finish a run's pending and retryable cases.

    Settings that are not given stay as they were. The cap counts what is already spent.
    """
    from recallboard_runner.run import estimate_resume, resume_run
    from recallboard_store.format.disk import store_path

    asked = run, store_path(store), shared.given_fields(context.params)
    work = partial(resume_run, *asked, progress=True, trust=trust)
    _run_or_estimate(context, work, partial(estimate_resume, *asked, trust=trust))


def sweep(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The base and its variants.")],
    data: shared.DataOption = None,
    max_usd: shared.MaxUsdOption = None,
    name: Annotated[
        str | None, option("--name", "NAME", "A new name starts the sweep afresh.")
    ] = None,
    out: Annotated[
        Path | None, option("--out", "FILE", "Also write the table: .md, .csv, .xlsx, .tex…")
    ] = None,
    chart: Annotated[
        Path | None, option("--chart", "FILE", "Draw a sweep over history_tokens: .svg or .pdf.")
    ] = None,
    confirm: Annotated[
        bool, option("--confirm", None, "Choose on the dev split, and confirm the winner on test.")
    ] = False,
    by_category: Annotated[
        bool, option("--by-category", None, "In a suite's table, add a column for each category.")
    ] = False,
    dry_run: shared.DryRunOption = False,
    trust: shared.TrustOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Run variants of a configuration, and compare them.

    Repeat the command to continue. The cap covers all the sweep's runs, and stays until changed.
    """
    from recallboard_runner.cli.terminal import show
    from recallboard_runner.sweep import Sweeper
    from recallboard_runner.sweep_file import load_sweep
    from recallboard_store.export import chart_writer, table_writer
    from recallboard_store.format.disk import store_path
    from recallboard_store.tables.sweeps import sweep_table

    write, draw = out and table_writer(out), chart and chart_writer(chart)
    loaded = load_sweep(file, data=data, name=name, confirm=confirm)
    if draw and not loaded.settings.history_tokens:
        raise InputError(f"--chart draws against history_tokens, which {file} does not list.")
    with output_to_stderr():
        sweeper = Sweeper(loaded, store_path(store), max_usd, progress=True, trust=trust)
        report = sweeper.estimate() if dry_run else sweeper.run()
    if as_json:
        print_json(report)
    elif dry_run:
        _print_sweep_estimate(report)
    else:
        show(sweep_table(report, by_category))
    if dry_run:
        return
    if write:
        write(sweep_table(report, by_category))
    if draw and report["curve"]:
        from recallboard_store.charts import length_chart

        methods, runs = defaultdict(list), open_store(store)
        for point in report["curve"]:
            methods[point["name"]].append(runs.summary(point["run_id"]))
        draw(*length_chart(methods))
    elif report.get("curve"):
        say("Add --chart curve.svg to draw these with their cost and latency. Nothing runs again.")
    if report["status"] != "complete":
        reason = report["stop_reason"] or "Some cases failed in ways that a retry may mend."
        say(f"The sweep is incomplete. {reason}\nRun the same command again to continue.")
        raise typer.Exit(1)


def _print_sweep_estimate(estimate: dict[str, Any]) -> None:
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_store.display import count, dollars

    runs, calls = estimate["runs"], count(estimate["calls"], "model call")
    heading = f"{estimate['name']}: {count(len(runs), 'run')}."
    print_line(f"{heading} About {calls}, costing {dollars(estimate['usd'])}.", "bold")
    rows = [
        [run["name"], f"{run['n']:,}", f"{run['calls']:,}", dollars(run["usd"])] for run in runs
    ]
    print_table(["Run", "Cases", "Calls", "Cost"], rows)
    print_line("Shared work, finished runs and screening bring the cost down.", "dim")
    for problem in estimate["problems"]:
        print_line(f"Before it can run: {problem}", "yellow")


def register(app: typer.Typer) -> None:
    app.command(cls=shared.GroupedHelp)(run)
    app.command(cls=shared.GroupedHelp)(resume)
    app.command()(sweep)
