"""`preview` and `draft`: from chat logs to questions."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import open_store, print_json
from recallboard_runner.cli.planning import paid_work, show_estimate

Logs = Annotated[Path, Option(metavar="PATH", help="Chat logs: a file, a zip or a folder.")]


def _columns(pairs: list[str] | None) -> dict[str, str]:
    from recallboard_runner.files.values import parse_columns

    return parse_columns(pairs or ())


def preview(
    data: Logs, column: shared.ColumnOption = None, as_json: shared.JsonOption = False
) -> None:
    """Show what is found in chat logs, and what is skipped."""
    from recallboard_runner.chatlogs import open_log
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
    from recallboard_runner.drafting import api
    from recallboard_runner.drafting.passages import CATEGORIES

    named = [each.strip() for each in (categories or "all").split(",")]
    spec = api.DraftSpec(
        data.expanduser(),
        model,
        out,
        sample=sample,
        categories=CATEGORIES if named == ["all"] else named,
        seed=seed,
        columns=_columns(column),
        settings=shared.model_settings(context.params),
    )
    found, chosen = api.prepare(spec)
    say("\n".join([found.summary, *found.notes]))
    if dry_run:
        show_estimate(api.estimate(spec, chosen) | {"log": asdict(found)}, as_json)
        return
    report = paid_work(lambda: api.draft(spec, chosen, open_store(store).path))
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
