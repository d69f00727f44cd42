"""`preview` and `draft`: from chat logs to questions."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from recallboard_runner.cli.judging import NoCache, paid_work
from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, print_json, say
from recallboard_runner.cli.running import Concurrency, MaxUsd, Prices, Retries, Timeout

Logs = Annotated[Path, Option(metavar="PATH", help="Chat logs: a file, a zip or a folder.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=PATH", help="Where the logs keep a field: user=account.id."),
]


def _columns(pairs: list[str] | None) -> dict[str, str]:
    from recallboard_runner.chatlogs.fields import parse_columns

    return parse_columns(pairs or ())


def preview(data: Logs, column: Columns = None, as_json: JsonOption = False) -> None:
    """Show what is found in chat logs, and what is skipped."""
    from recallboard_runner.chatlogs.transcripts import open_log
    from recallboard_runner.cli.terminal import print_line

    found, _ = open_log(data.expanduser(), _columns(column))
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
    column: Columns = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="The model's endpoint.")] = None,
    price: Prices = None,
    max_usd: MaxUsd = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
    retries: Retries = None,
    no_cache: NoCache = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate calls and dollars.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a model write questions about chat logs, and keep those that pass the checks."""
    from recallboard_runner.cli.planning import print_estimate
    from recallboard_runner.drafting import api
    from recallboard_runner.drafting.api import estimate
    from recallboard_runner.drafting.passages import CATEGORIES
    from recallboard_runner.spec import parse_prices

    calling: dict[str, Any] = {
        "base_url": base_url,
        "prices": parse_prices(price or ()),
        "max_usd": max_usd,
    }
    calling |= {"concurrency": concurrency, "timeout": timeout, "retries": retries}
    calling["cache"] = not no_cache
    named = [each.strip() for each in (categories or "all").split(",")]
    spec = api.DraftSpec(
        data.expanduser(),
        model,
        out,
        sample=sample,
        categories=CATEGORIES if named == ["all"] else named,
        seed=seed,
        columns=_columns(column),
        calling={name: value for name, value in calling.items() if value is not None},
    )
    found, chosen = api.prepare(spec)
    say("\n".join([found.summary, *found.notes]))
    if dry_run:
        (print_json if as_json else print_estimate)(estimate(spec, chosen) | {"log": asdict(found)})
        return
    report = paid_work(lambda **_: api.draft(spec, chosen, open_store(store).path), context)
    (print_json if as_json else _print_report)(report | {"log": asdict(found)})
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
    if dropped := [[REASONS[key], f"{count:,}"] for key, count in report["dropped"].items()]:
        print_line()
        print_table(["Dropped", "Drafts"], dropped)
    print_line(f"\nThe dropped drafts and the ledger are in {report['report']}.")
    if report["kept"]:
        print_line(
            f"Added {report['added']:,} to {report['out']}. They are model-labelled until you "
            "review them, which you can do in `recallboard dashboard`."
        )


def register(app: typer.Typer) -> None:
    app.command()(preview)
    app.command()(draft)
