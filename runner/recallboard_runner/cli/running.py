"""How a command that makes a run ends: its summary, the way to continue, and the exit status."""

import math
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from recallboard_runner.cli.options import (
    JsonOption,
    RunArgument,
    StoreOption,
    open_store,
    print_json,
    say,
)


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
    from recallboard_runner.run.api import Interrupted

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


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def _cap(text: str) -> float:
    return math.inf if text.strip().lower() == "none" else float(text)


Data = Annotated[
    Path | None, _option("PATH", "The dataset. Default: $RECALLBOARD_DATA, or a download.")
]
Prices = Annotated[
    list[str] | None, _option("MODEL=IN,OUT[,CACHED]", "Dollars per million tokens.")
]
Concurrency = Annotated[int | None, _option("N", "Model calls in flight. Default: 16.")]
MaxUsd = Annotated[float | None, _option("X", "Stop before the run's spend can pass this.")]
Timeout = Annotated[float | None, _option("SECONDS", "Longest wait for a reply. Default: 120.")]
Retries = Annotated[int | None, _option("N", "Retries of a failed call. Default: 6.")]
Batch = Annotated[
    bool | None,
    Option(
        help="Read and judge through the Batch API: half price, up to 24 hours a round.",
        show_default=False,
    ),
]
Rpm = Annotated[
    float | None, _option("N", "Requests a minute for each model. Default: from headers.")
]
Tpm = Annotated[
    float | None, _option("N", "Tokens a minute for each model. Default: from headers.")
]
Workers = Annotated[int | None, _option("N", "Run memories in N local processes (extra: dask).")]
Scheduler = Annotated[str | None, _option("ADDRESS", "Run memories on a Dask cluster.")]


def run(
    context: typer.Context,
    benchmark: Annotated[
        str | None, Argument(metavar="BENCHMARK", help="See `recallboard list`.")
    ] = None,
    data: Data = None,
    preset: Annotated[str | None, _option("NAME", "A shipped configuration.")] = None,
    config: Annotated[Path | None, _option("FILE.toml", "Settings. Flags override them.")] = None,
    memory: Annotated[
        str | None, _option("NAME", "A name or file.py:Class. Default: bm25.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A memory option, or one that begins reader., judge. or benchmark.",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        _option("FIELD=PATH", "For custom: where the logs keep a field, as in user=account.id."),
    ] = None,
    top_k: Annotated[int | None, _option("N", "Items recalled per question. Default: 10.")] = None,
    context_tokens: Annotated[int | None, _option("N", "Cut every recall to N tokens.")] = None,
    reader: Annotated[str | None, _option("MODEL|extractive|none", "Default: extractive.")] = None,
    judge: Annotated[
        str | None, _option("MODEL|match|f1", "Default: the benchmark's keyless one.")
    ] = None,
    base_url: Annotated[str | None, _option("URL", "An OpenAI-compatible endpoint.")] = None,
    price: Prices = None,
    sample: Annotated[int | None, _option("N", "Ask N questions, stratified by category.")] = None,
    categories: Annotated[str | None, _option("A,B|all", "Ask only these categories.")] = None,
    seed: Annotated[
        int | None, _option("N", "For sampling and generated data. Default: 42.")
    ] = None,
    method_seed: Annotated[
        int | None, _option("N", "For the memory and reader. Default: --seed.")
    ] = None,
    concurrency: Concurrency = None,
    max_usd: MaxUsd = None,
    timeout: Timeout = None,
    retries: Retries = None,
    batch: Batch = None,
    rpm: Rpm = None,
    tpm: Tpm = None,
    bootstrap_resamples: Annotated[int | None, _option("N", "Default: 10,000.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The run's name.")] = None,
    tag: Annotated[list[str] | None, _option("KEY=VALUE", "A label to filter runs by.")] = None,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither use nor keep cached replies.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate calls and dollars.")] = False,
    repeat: Annotated[int | None, _option("N", "Run N times, to measure variation.")] = None,
    baseline_ms: Annotated[float | None, _option("X", "Show latency as a ratio to this.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    run_id: Annotated[str, Option(hidden=True)] = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a memory through a benchmark."""
    from recallboard_runner.files.text import load_toml
    from recallboard_runner.spec import (
        RunSpec,
        overlay,
        parse_prices,
        parse_settings,
        parse_spec,
        parse_tags,
    )
    from recallboard_store.errors import InputError
    from recallboard_store.format.disk import store_path

    flags = {key: value for key, value in context.params.items() if key in RunSpec.model_fields}
    flags |= {"prices": parse_prices(price or ()) or None, "cache": False if no_cache else None}
    flags["tags"] = parse_tags(tag or ()) or None
    given = {key: value for key, value in flags.items() if value is not None}
    fields = overlay(load_toml(config) if config else {}, given | parse_settings(settings or ()))
    if column:
        from recallboard_runner.chatlogs.fields import parse_columns

        fields = overlay(fields, {"benchmark_options": {"columns": parse_columns(column)}})
    fields.pop("description", None)
    if "benchmark" not in fields:
        raise InputError(
            "Name a benchmark, as in `recallboard run locomo`. See `recallboard list`."
        )
    spec = parse_spec(fields)
    if dry_run:
        from recallboard_runner.cli.planning import print_estimate
        from recallboard_runner.estimate import estimate

        with output_to_stderr():
            estimated = estimate(spec)
        (print_json if as_json else print_estimate)(estimated)
        return

    from recallboard_runner.run.api import start_run

    path = store_path(store)
    run_and_report(lambda: start_run(spec, path, progress=True, run_id=run_id), store, as_json)


def resume(
    context: typer.Context,
    run: RunArgument,
    data: Annotated[Path | None, _option("PATH", "The dataset, if it has moved.")] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=FILE", help="A file that has moved: benchmark.questions=FILE."
        ),
    ] = None,
    max_usd: Annotated[
        float | None,
        Option(metavar="X|none", parser=_cap, help="A new cap on the run's whole spend, or none."),
    ] = None,
    price: Prices = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
    retries: Retries = None,
    batch: Batch = None,
    rpm: Rpm = None,
    tpm: Tpm = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    base_url: Annotated[str | None, _option("URL", "The endpoint, if it has moved.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Finish a run's pending and retryable cases."""
    from recallboard_runner.run.api import resume_run
    from recallboard_runner.spec import RunSpec, parse_prices, parse_settings
    from recallboard_store.format.disk import store_path

    changes = {key: value for key, value in context.params.items() if key in RunSpec.model_fields}
    changes["prices"] = parse_prices(price or ()) or None
    changes |= parse_settings(settings or ())
    path = store_path(store)
    run_and_report(lambda: resume_run(run, path, changes, progress=True), store, as_json)


def sweep(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The base and its variants.")],
    data: Annotated[
        Path | None, Option(metavar="PATH", help="The dataset, or for several their folder.")
    ] = None,
    max_usd: Annotated[
        float | None, Option(metavar="X", help="The cap for all its runs, earlier ones included.")
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="A new name starts the sweep afresh.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the table: .md, .csv, .xlsx, .tex…")
    ] = None,
    by_category: Annotated[
        bool, Option("--by-category", help="In a suite's table, add a column for each category.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate calls and dollars.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run variants of a configuration, on one benchmark or several. Repeat it to resume."""
    from recallboard_runner.cli import sweep_text
    from recallboard_runner.sweep import estimate_sweep, run_sweep
    from recallboard_runner.sweep_file import load_sweep
    from recallboard_store.format.disk import store_path

    write = sweep_text.table_writer(out, by_category) if out else None
    loaded = load_sweep(file, data=data, name=name, max_usd=max_usd)
    if dry_run:
        (print_json if as_json else sweep_text.print_estimate)(estimate_sweep(loaded))
        return
    with output_to_stderr():
        report = run_sweep(loaded, store_path(store), progress=True)
    if as_json:
        print_json(report)
    else:
        sweep_text.print_report(report, by_category)
    if write:
        write(report)
    if report["status"] != "complete":
        reason = report["stop_reason"] or "Some cases failed in ways that a retry may mend."
        say(f"The sweep is incomplete. {reason}\nRun the same command again to continue.")
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(run)
    app.command()(resume)
    app.command()(sweep)
