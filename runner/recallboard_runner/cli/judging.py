"""`rejudge`, `probe-judge`, `label`, `errata` and `misses`: checks on a judge and its keys."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import open_store, print_json
from recallboard_runner.cli.planning import do_job
from recallboard_store.display import count, percent, shortened
from recallboard_store.errors import InputError

Figures = Mapping[str, Any]


def print_agreement(agreement: Figures) -> None:
    from recallboard_runner.cli.terminal import print_line

    kappa = "undefined, as neither verdict ever varies"
    if agreement["kappa_ci"]:
        low, high = agreement["kappa_ci"]
        kappa = f"{agreement['kappa']:z.2f} ({low:z.2f} to {high:z.2f})"
    print_line(
        f"\nThe judges agree on {percent(agreement['agreement'])} of "
        f"{count(agreement['n'], 'answer')}; kappa is {kappa}.",
        "bold",
    )
    print_line(
        f"The new judge accepts {agreement['only_b']:,} that the old one rejected, and rejects "
        f"{agreement['only_a']:,} that it accepted."
    )
    for note in agreement["notes"]:
        print_line(f"Warning: {note}", "yellow")


def rejudge(
    context: typer.Context,
    run: shared.RunArgument,
    judge: Annotated[str, Option(metavar="MODEL|NAME", help="The new judge.")],
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="An option that begins judge. or benchmark."),
    ] = None,
    name: shared.NameOption = None,
    base_url: shared.BaseUrlOption = None,
    price: shared.PriceOption = None,
    max_usd: shared.MaxUsdOption = None,
    concurrency: shared.ConcurrencyOption = None,
    no_cache: shared.NoCacheOption = False,
    batch: shared.BatchOption = None,
    dry_run: shared.DryRunOption = False,
    trust: shared.TrustOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Grade a run's stored answers with another judge."""
    from recallboard_runner.cli.terminal import print_summary
    from recallboard_runner.rejudge import rejudging
    from recallboard_store.store import open_run

    given, opened = shared.given_fields(context.params), open_store(store)
    if given.keys() & {"memory_options", "reader_options"}:
        raise InputError("Only grading can change here: begin each --set with judge. or benchmark.")
    parent = open_run(opened, run)
    job = partial(rejudging, parent, given.pop("judge"), given, trust)
    summary, agreement = opened.summary(do_job(job, dry_run, as_json)), None
    with suppress(InputError):  # The parent may have had no verdicts.
        agreement = opened.agreement(parent.run_id, summary["run_id"])
    if as_json:
        print_json(summary | {"kappa": agreement and agreement["kappa"], "agreement": agreement})
    else:
        print_summary(summary)
        if agreement:
            print_agreement(agreement)
    if summary["errors"] and summary["errors"] >= summary["n"]:
        say("Every case failed.")
        raise typer.Exit(1)


def probe_judge(
    context: typer.Context,
    run: shared.RunArgument,
    writer: Annotated[
        str, Option(metavar="MODEL|rules", help="What writes the answers. Rules need no key.")
    ] = "rules",
    sample: Annotated[int, Option(metavar="N", min=1, help="Probes of each kind.")] = 100,
    seed: Annotated[int, Option(metavar="N", min=0, help="Picks the cases and answers.")] = 42,
    base_url: shared.BaseUrlOption = None,
    price: shared.PriceOption = None,
    max_usd: shared.MaxUsdOption = None,
    concurrency: shared.ConcurrencyOption = None,
    no_cache: shared.NoCacheOption = False,
    batch: shared.BatchOption = None,
    dry_run: shared.DryRunOption = False,
    trust: shared.TrustOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Measure how often a run's judge errs, on known answers."""
    from recallboard_runner.cli.terminal import print_line, show
    from recallboard_runner.probe_judge import probing
    from recallboard_store.metrics.spending import paid_text
    from recallboard_store.store import open_run
    from recallboard_store.tables.details import judge_errors_table

    calling = shared.model_settings(context.params).model_dump(exclude_unset=True)
    job = partial(probing, open_run(open_store(store), run), writer, sample, seed, calling, trust)
    audit = do_job(job, dry_run, as_json)
    if as_json:
        print_json(audit)
        return
    print_line(f"Judge {audit['judge_id'] or 'unknown'} on {audit['benchmark']}", "bold")
    show(judge_errors_table(audit, by_category=True))
    print_line(f"This probing cost {paid_text(audit)}.")


def label(
    run: shared.RunArgument,
    case: Annotated[str | None, Argument(metavar="CASE", help="A case id.")] = None,
    verdict: Annotated[
        str | None, Argument(metavar="LABEL", help="right, wrong, bad_key, unsure or none.")
    ] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Replaces the case's note.")] = None,
    draw: Annotated[
        int | None, Option(metavar="N", min=1, help="Print the next N random answers as CSV.")
    ] = None,
    file: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Read case_id, label and note columns.")
    ] = None,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Label answers yourself, to correct for the judge's errors."""
    from recallboard_runner import sheets
    from recallboard_runner.cli.terminal import print_line
    from recallboard_store.audit.labels import MIN_LABELS, Change, read_labels, write_labels
    from recallboard_store.store import open_run
    from recallboard_store.tables.details import corrected_text

    if sum(each is not None for each in (case, draw, file)) > 1 or ((case or note) and not verdict):
        raise InputError("Give one of: CASE LABEL with any --note, --draw N, or --from FILE.")
    opened = open_store(store)
    stored = open_run(opened, run)
    if draw:
        queue = opened.label_queue(stored.run_id, draw)
        if as_json:
            print_json(queue)
        else:
            typer.echo(sheets.blank_sheet(queue), nl=False)
            say("Fill in the label column from the top, then read it back with --from.")
        return
    if file:
        write_labels(stored, sheets.read_sheet(file))
    elif case and verdict:
        write_labels(stored, [Change(case, sheets.parse_label(verdict), note)])
    summary: Figures = opened.summary(stored.run_id)
    if as_json:
        shown = ("run_id", "accuracy", "corrected_accuracy", "corrected")
        print_json({key: summary[key] for key in shown} | {"labels": read_labels(stored)})
        return
    print_line(f"Run {stored.run_id} has {count(len(read_labels(stored)), 'label')}.")
    if summary["accuracy"] is not None:
        print_line(f"Accuracy as judged: {percent(summary['accuracy'])}")
        corrected = summary["corrected"] or {"accuracy": None, "needed": MIN_LABELS}
        print_line(f"Corrected accuracy: {corrected_text(corrected)}")


def errata(
    run: shared.RunArgument,
    file: Annotated[Path | None, Argument(metavar="FILE", help="A table of case ids.")] = None,
    remove: Annotated[bool, Option("--remove", help="Forget the dataset's errata.")] = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Record faulty answer keys for every run of RUN's dataset."""
    from recallboard_runner.cli.terminal import print_summary
    from recallboard_runner.sheets import read_errata_file
    from recallboard_store.audit import annotations
    from recallboard_store.store import open_run

    if remove == (file is not None):
        raise InputError("Give either an errata file or --remove.")
    opened = open_store(store)
    stored = open_run(opened, run)
    if file:
        found = read_errata_file(file, stored)
        annotations.save_errata(stored, found, file.name)
        errata = annotations.read_errata(stored)
        say(
            f"Recorded {len(found):,} errata. {stored.manifest.benchmark} now has {len(errata):,}, "
            f"of which {len(annotations.bad_keys(errata)):,} are bad keys."
        )
    else:
        had_some = annotations.remove_errata(stored)
        say("Removed the errata." if had_some else "There were no errata to remove.")
    (print_json if as_json else print_summary)(opened.summary(stored.run_id))


def misses(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="One run stands for all of its dataset.")
    ],
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """List the cases that every run misses. Their answer keys deserve a look."""
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_store import browse

    opened = open_store(store)
    chosen = browse.runs_like(opened, runs[0]) if len(runs) == 1 else runs
    rows = browse.missed_by_all(opened, chosen).to_dict("records")
    for run_id, problem in opened.problems.items():
        say(f"Warning: run {run_id} is left out. {problem}")
    if as_json:
        print_json(rows)
        return

    def cells(row: Any) -> list[str]:
        texts = (row[key] if isinstance(row[key], str) else "" for key in ("question", "gold"))
        short, bad = (shortened(text, 60) for text in texts), "yes" if row["bad_key"] else ""
        return [row["case_id"], row["category"], *short, f"{row['runs']:,}", bad]

    if rows:
        headings = ["Case", "Category", "Question", "Gold", "Runs", "Bad key"]
        print_table(headings, map(cells, rows), left=4)
    known = sum(row["bad_key"] for row in rows)
    print_line(
        f"{count(len(rows), 'case')} missed by every run that tried them, of "
        f"{count(len(chosen), 'run')}; {known:,} with a known bad key."
    )


def register(app: typer.Typer) -> None:
    for command in (rejudge, probe_judge, label, errata, misses):
        app.command()(command)
