"""A dry run's estimate in the terminal."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, print_json
from recallboard_runner.cli.running import Data, Prices
from recallboard_runner.cli.terminal import print_line, print_table
from recallboard_store.display import dollars


def print_estimate(estimate: dict[str, Any]) -> None:
    print_line(
        f"{estimate['benchmark']}: {estimate['n']:,} cases in {estimate['histories']:,} histories. "
        f"About {estimate['calls']:,} model calls, costing {dollars(estimate['usd'])}.",
        "bold",
    )
    if estimate["stages"]:
        counts = ("calls", "tokens_in", "tokens_out")
        rows = [
            [
                each["stage"],
                each["model"],
                *(f"{each[key]:,}" for key in counts),
                dollars(each["usd"]),
            ]
            for each in estimate["stages"]
        ]
        print_table(["Stage", "Model", "Calls", "Tokens in", "Tokens out", "Cost"], rows, left=2)
        if any(stage["usd"] is None for stage in estimate["stages"]):
            print_line("Give an unknown price with --price MODEL=IN,OUT.")
    if enough := estimate["enough_cap_usd"]:
        print_line(f"A cap of {dollars(enough)} (--max-usd) should be enough.")
    for note in estimate["notes"]:
        print_line(note, "dim")
    for problem in estimate["problems"]:
        print_line(f"Before it can run: {problem}", "yellow")


Name = Annotated[str | None, Option(metavar="NAME", help="As for run, to estimate the cost.")]


def plan(
    context: typer.Context,
    benchmark: Annotated[str, Argument(metavar="BENCHMARK", help="See `recallboard list`.")],
    detect: Annotated[float, Option(metavar="X", help="The difference: 0.03 is 3 points.")] = 0.03,
    pilot: Annotated[
        tuple[str, str] | None,
        Option(metavar="RUN RUN", help="Two runs that show the spread and the cost."),
    ] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="As for compare.")] = None,
    disagreement: Annotated[
        float | None,
        Option(metavar="X", min=0, max=1, help="Share of verdicts that differ. Default: 0.2."),
    ] = None,
    correlation: Annotated[
        float | None,
        Option(metavar="X", min=0, max=1, help="Of differences in a history. Default: 0.01."),
    ] = None,
    data: Data = None,
    categories: Annotated[str | None, Option(metavar="A,B|all", help="As for run.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="As for run.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="As for run.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="As for run.")
    ] = None,
    preset: Name = None,
    memory: Name = None,
    reader: Name = None,
    judge: Name = None,
    top_k: Annotated[int | None, Option(metavar="N", help="As for run.")] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="As for run.")] = None,
    price: Prices = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say how many questions and dollars it takes to detect a difference."""
    from recallboard_runner.cli.running import output_to_stderr
    from recallboard_runner.files.text import load_toml
    from recallboard_runner.planning import plan_sample
    from recallboard_runner.spec import RunSpec, overlay, parse_prices, parse_settings
    from recallboard_store.store import open_run

    flags = context.params | {"prices": parse_prices(price or ()) or None}
    given = {k: v for k, v in flags.items() if k in RunSpec.model_fields and v is not None}
    fields = overlay(load_toml(config) if config else {}, given | parse_settings(settings or ()))
    fields.pop("description", None)
    runs = [open_run(open_store(store), each) for each in pilot or ()]
    with output_to_stderr():
        planned = plan_sample(
            fields, detect, runs, metric=metric, disagreement=disagreement, correlation=correlation
        )
    (print_json if as_json else _print_plan)(planned)


def _print_plan(plan: dict[str, Any]) -> None:
    from recallboard_runner.cli.terminal import print_line
    from recallboard_store.display import count, dollars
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


def register(app: typer.Typer) -> None:
    app.command()(plan)
