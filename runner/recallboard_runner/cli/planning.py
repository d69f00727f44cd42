"""`plan`, `preview` and `draft`, which come before a run, and the estimate of a `--dry-run`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import open_store, print_json
from recallboard_store.display import count, dollars

if TYPE_CHECKING:
    from recallboard_runner.llm.job import Job

T = TypeVar("T")


def do_job(make: Callable[[], "Job[T]"], dry_run: bool, as_json: bool) -> T:
    """A dry run ends the command, as Ctrl-C does. What plug-ins print stays out of the result."""
    from recallboard_runner.llm.job import JobInterrupted

    try:
        with redirect_stdout(sys.stderr):
            if not dry_run:
                return make().do()
            estimate = make().estimate()
    except JobInterrupted as interrupted:
        say(str(interrupted))
        raise typer.Exit(1) from None
    show_estimate(estimate, as_json)
    raise typer.Exit


def show_estimate(estimate: dict[str, Any], as_json: bool) -> None:
    from recallboard_runner.cli.terminal import print_line, print_table

    if as_json:
        print_json(estimate)
        return
    print_line(
        f"{estimate['benchmark']}: {estimate['n']:,} cases in {estimate['histories']:,} histories. "
        f"About {estimate['calls']:,} model calls, costing {dollars(estimate['usd'])}.",
        "bold",
    )
    if estimate["stages"]:
        counts, rows = ("calls", "tokens_in", "tokens_out"), []
        for each in estimate["stages"]:
            sizes = (f"{each[key]:,}" for key in counts)
            rows.append([each["stage"], each["model"], *sizes, dollars(each["usd"])])
        print_table(["Stage", "Model", "Calls", "Tokens in", "Tokens out", "Cost"], rows, left=2)
        if any(stage["usd"] is None and stage["calls"] for stage in estimate["stages"]):
            print_line("Give an unknown price with --price MODEL=IN,OUT.")
    if enough := estimate["enough_cap_usd"]:
        print_line(f"A cap of {dollars(enough)} (--max-usd) should be enough.")
    for note in estimate["notes"]:
        print_line(note, "dim")
    for problem in estimate["problems"]:
        print_line(f"Before it can run: {problem}", "yellow")


def plan(
    context: typer.Context,
    benchmark: Annotated[str, Argument(metavar="BENCHMARK", help="See `recallboard list`.")],
    detect: Annotated[float, Option(metavar="X", help="The difference: 0.03 is 3 points.")] = 0.03,
    pilot: Annotated[
        tuple[str, str] | None,
        Option(metavar="RUN RUN", help="Two runs that show the spread and the cost."),
    ] = None,
    metric: shared.MetricOption = None,
    disagreement: Annotated[
        float | None, Option(metavar="X", help="Share of verdicts that differ. Default: 0.2.")
    ] = None,
    correlation: Annotated[
        float | None, Option(metavar="X", help="Of differences in a history. Default: 0.01.")
    ] = None,
    data: shared.DataOption = None,
    categories: shared.CategoriesOption = None,
    split: shared.SplitOption = None,
    seed: shared.SeedOption = None,
    config: shared.ConfigOption = None,
    settings: shared.SetOption = None,
    preset: shared.PresetOption = None,
    memory: shared.MemoryOption = None,
    reader: shared.ReaderOption = None,
    judge: shared.JudgeOption = None,
    top_k: shared.TopKOption = None,
    base_url: shared.BaseUrlOption = None,
    price: shared.PriceOption = None,
    trust: shared.TrustOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Say how many questions and dollars a comparison needs."""
    from recallboard_runner.planning import plan_sample
    from recallboard_store.store import open_run

    runs = [open_run(open_store(store), each) for each in pilot or ()]
    with redirect_stdout(sys.stderr):
        spec = shared.run_spec(context.params)
        planned = plan_sample(spec, detect, runs, metric, disagreement, correlation, trust)
    (print_json if as_json else _print_plan)(planned)


def _print_plan(plan: dict[str, Any]) -> None:
    from recallboard_runner.cli.terminal import print_line
    from recallboard_store.stats.paired import MIN_HISTORIES

    goal = f"a difference of {plan['detect'] * 100:g} points in {plan['metric']}"
    histories = count(plan["histories"], "history")
    size = f"{count(plan['questions'], 'question')} in {histories}"
    chance = f"{plan['power']:.0%} of the time"
    if plan["possible"]:
        print_line(f"To detect {goal} on {plan['benchmark']}, ask {size}.", "bold")
        whole = plan["questions"] == plan["available_questions"]
        how = "Use every question" if whole else f"Give both runs --sample {plan['questions']}"
        print_line(f"{how}. A true difference of that size is then found {chance}.")
    else:
        print_line(f"{plan['benchmark']} cannot reliably detect {goal}.", "bold")
        print_line(f"All its {size} would find it {chance}, and 80% is the aim.")
        if plan["histories_needed"]:
            print_line(f"It would take about {plan['histories_needed']:,} histories like these.")
    if plan["detectable"]:
        print_line(f"The whole benchmark can detect {plan['detectable'] * 100:.1f} points or more.")
    elif plan["available_histories"] < MIN_HISTORIES:
        print_line(f"No comparison is decided on fewer than {MIN_HISTORIES} histories.")
    if plan["usd"] is None:
        print_line("The cost is unknown, because a price is missing or the spend cannot be seen.")
    elif plan["usd"]:
        print_line(f"Two such runs cost about {dollars(plan['usd'])} together.")
    else:
        print_line("These runs call no paid model. Name a --reader and --judge to see their cost.")
    for assumption in plan["assumptions"]:
        print_line(assumption, "dim")
    if not plan["pilot"]:
        print_line("To measure these, make two small runs and give them with --pilot.", "dim")


Logs = Annotated[Path, Option(metavar="PATH", help="Chat logs: a file, a zip or a folder.")]


def preview(
    data: Logs, column: shared.ColumnOption = None, as_json: shared.JsonOption = False
) -> None:
    """Show what is found in chat logs, and what is skipped."""
    from recallboard_runner.chatlogs import open_log
    from recallboard_runner.cli.terminal import print_line
    from recallboard_runner.files.values import parse_columns

    found, _ = open_log(data.expanduser(), parse_columns(column or ()))
    if as_json:
        print_json(asdict(found))
        return
    print_line(found.summary, "bold")
    for line in (*found.notes, "", "It begins:", *(f"  {each}" for each in found.first_messages)):
        print_line(line)


def draft(
    context: typer.Context,
    data: Logs,
    model: Annotated[str, Option("--model", metavar="MODEL", help="It is sent parts of the logs.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: questions.jsonl beside the logs.")
    ] = None,
    sample: Annotated[int, Option(metavar="N", min=1, help="Questions to try.")] = 200,
    categories: Annotated[str | None, Option(metavar="A,B", help="Default: all five.")] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Picks the messages.")] = 42,
    column: shared.ColumnOption = None,
    base_url: shared.BaseUrlOption = None,
    price: shared.PriceOption = None,
    max_usd: shared.MaxUsdOption = None,
    concurrency: shared.ConcurrencyOption = None,
    no_cache: shared.NoCacheOption = False,
    timeout: shared.TimeoutOption = None,
    retries: shared.RetriesOption = None,
    dry_run: shared.DryRunOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Let a model write questions about your chat logs."""
    from recallboard_runner.drafting.api import drafting
    from recallboard_runner.files.values import parse_columns

    job = partial(
        drafting,
        data.expanduser(),
        model,
        out,
        store=open_store(store).path,
        settings=shared.model_settings(context.params),
        sample=sample,
        categories=[each.strip() for each in (categories or "all").split(",")],
        seed=seed,
        columns=parse_columns(column or ()),
    )
    report = do_job(job, dry_run, as_json)
    (print_json if as_json else _print_report)(report)
    if not report["kept"]:
        say("No draft passed the checks. Try a larger --sample, or a stronger model.")
        raise typer.Exit(1)


def _print_report(report: dict[str, Any]) -> None:
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_runner.drafting.filters import REASONS
    from recallboard_store.metrics.spending import paid_text

    print_line(f"Kept {report['kept']:,} of {report['tried']:,}. Paid {paid_text(report)}.", "bold")
    counts = report["by_category"].items()
    rows = [[name, f"{each['tried']:,}", f"{each['kept']:,}"] for name, each in counts]
    print_table(["Category", "Tried", "Kept"], rows)
    if dropped := [[REASONS[key], f"{n:,}"] for key, n in report["dropped"].items()]:
        print_line()
        print_table(["Dropped", "Drafts"], dropped)
    print_line(f"\nThe dropped drafts and the ledger are in {report['report']}.")
    if report["kept"]:
        print_line(
            f"Added {report['added']:,} to {report['out']}. They are model-labelled until you "
            "review them, which you can do in `recallboard dashboard`."
        )


def register(app: typer.Typer) -> None:
    app.command()(plan)
    app.command()(preview)
    app.command()(draft)
