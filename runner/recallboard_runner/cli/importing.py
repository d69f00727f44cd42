"""`import` and `reported`."""

from pathlib import Path
from typing import Annotated

import typer

from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, print_json, say


def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file or a folder with one result per case.")
    ],
    benchmark: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if the file does not say.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The dataset, for questions, gold and categories."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The run's name.")
    ] = None,
    judge_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Runs with one judge id rank together.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=HEADING", help="Overrule the guess for a column. Can be repeated."
        ),
    ] = None,
    all_categories: Annotated[
        bool, typer.Option("--all-categories", help="Keep categories that the file left unjudged.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the file is read, and store nothing.")
    ] = False,
    probe_of: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="The answers are known to be wrong: probe RUN's judge."),
    ] = None,
    probe_kind: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="Such as specific or vague. Default: the file's name."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import another tool's per-case results as a run."""
    from recallboard_runner.cli.import_text import print_preview, say_columns
    from recallboard_runner.cli.running import report_run
    from recallboard_runner.importing import api
    from recallboard_runner.importing.columns import parse_columns
    from recallboard_runner.importing.reading import ImportRequest, MisreadError
    from recallboard_store.errors import InputError

    if probe_kind and probe_of is None:
        raise InputError("--probe-kind goes with --probe-of RUN.")
    columns = parse_columns(column or [])
    request = ImportRequest(
        file.expanduser(), benchmark, data, name, judge_id, columns, all_categories
    )
    if dry_run:
        try:
            (print_json if as_json else print_preview)(api.preview(request)[0])
        except MisreadError as error:
            if as_json:
                print_json({**vars(error.layout), "problem": error.as_data()})
            raise
    elif probe_of is None:
        report_run(api.import_run(open_store(store), request, say_columns), store, as_json)
    else:
        run_id = api.import_probes(open_store(store), request, probe_of, probe_kind or name)
        report_run(run_id, store, as_json)


def reported(
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    add: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table with name, benchmark, accuracy and source."),
    ] = None,
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remove a row that you added.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List figures that others have published, or add your own."""
    from recallboard_runner.catalogue.reported import read_reported
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_store import reported as catalogue
    from recallboard_store.display import MISSING, count, percent
    from recallboard_store.errors import unknown_name
    from recallboard_store.format.disk import store_path

    folder = store_path(store)
    added = read_reported(add.expanduser()) if add else []
    if remove is not None:
        say(f"Removed {count(catalogue.remove_rows(folder, remove, benchmark), 'row')}.")
    if added:
        catalogue.add_rows(folder, added)
        say(f"Added {count(len(added), 'row')}.")
    rows = catalogue.reported_rows(folder, benchmark)
    if add or remove is not None:
        rows = [row for row in rows if row.added_by_user]
    elif benchmark and not rows:
        known = {row.benchmark for row in catalogue.reported_rows(folder)}
        raise unknown_name("benchmark with reported figures", benchmark, known)
    if as_json:
        print_json([{"origin": "reported", **row.model_dump()} for row in rows])
    elif rows:
        print_table(
            ["Benchmark", "Name", "Reader", "Judge", "Source", "Not comparable on", "Reported"],
            (
                [
                    *(row.benchmark, row.name, row.reader or MISSING, row.judge or MISSING),
                    *(row.source, ", ".join(row.not_comparable), percent(row.accuracy)),
                ]
                for row in rows
            ),
            left=6,
        )
        print_line("\n" + "\n".join(catalogue.reported_caveats(rows)))


def register(app: typer.Typer) -> None:
    app.command("import")(import_)
    app.command()(reported)
