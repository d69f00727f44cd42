"""`import`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import open_store, option, print_json


def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file or a folder with one result per case.")
    ],
    benchmark: Annotated[
        str | None, option("--benchmark", "NAME", "If the file does not say.")
    ] = None,
    data: Annotated[Path | None, option("--data", "PATH", "The dataset, for its gold.")] = None,
    name: shared.NameOption = None,
    reader: Annotated[
        str | None, option("--reader", "MODEL", "The model that answered, to price its tokens.")
    ] = None,
    judge_id: Annotated[
        str | None, option("--judge-id", "ID", "Runs with one judge id rank together.")
    ] = None,
    column: Annotated[
        list[str] | None, option("--column", "FIELD=HEADING", "Choose a column. Can be repeated.")
    ] = None,
    correct_value: Annotated[
        list[str] | None, option("--correct-value", "VALUE", "The file's word for correct.")
    ] = None,
    time_unit: Annotated[
        str | None, option("--time-unit", "s|ms", "For times whose headings name no unit.")
    ] = None,
    all_categories: Annotated[
        bool, option("--all-categories", None, "Keep unjudged and adversarial categories.")
    ] = False,
    dry_run: Annotated[
        bool, option("--dry-run", None, "Show how the file is read, and store nothing.")
    ] = False,
    probe_of: Annotated[
        str | None, option("--probe-of", "RUN", "The answers are wrong: probe RUN's judge.")
    ] = None,
    probe_kind: Annotated[
        str | None, option("--probe-kind", "KIND", "Such as vague. Default: the file's name.")
    ] = None,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Import another tool's per-case results as a run."""
    from recallboard_runner import importing as api
    from recallboard_runner.cli.running import report_run
    from recallboard_runner.files.values import parse_columns
    from recallboard_runner.importing.reading import ImportRequest, MisreadError, read_results
    from recallboard_store.errors import InputError

    if probe_kind and probe_of is None:
        raise InputError("--probe-kind goes with --probe-of RUN.")
    request = ImportRequest(
        file.expanduser(),
        benchmark=benchmark,
        data=data,
        name=name,
        judge_id=judge_id,
        columns=parse_columns(column or []),
        all_categories=all_categories,
        reader=reader,
        time_unit=time_unit,
        correct_values=correct_value or (),
    )
    if dry_run:
        try:
            (print_json if as_json else _print_preview)(api.preview(read_results(request)))
        except MisreadError as error:
            if as_json:
                print_json(error.preview)
            raise
    elif probe_of is None:
        report_run(api.import_run(open_store(store), request), store, as_json)
    else:
        run_id = api.import_probes(open_store(store), request, probe_of, probe_kind or name)
        report_run(run_id, store, as_json)


def _print_preview(preview: Mapping[str, Any]) -> None:
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_store.display import count

    fields = {heading: name for name, heading in preview["columns"].items() if heading}
    examples = sorted(preview["examples"].items(), key=lambda each: each[0] not in fields)
    rows = ([each, fields.get(each, "not used"), text[:50]] for each, text in examples)
    print_table(["Column", "Taken for", "First value"], rows, left=3)
    correct = "" if preview["correct"] is None else f", {preview['correct']:,} correct"
    print_line(
        f"\n{preview['name']} on {preview['benchmark']}: {count(preview['n'], 'case')} in "
        f"{count(preview['histories'], 'history', 'histories')}{correct}."
    )
    for figure in ("latency", "cost"):
        if covers := preview[f"{figure}_covers"]:
            print_line(f"Its {figure} covers {covers}.")
    for note in preview["notes"]:
        print_line(f"Note: {note}")
    print_line("Nothing was stored. --column FIELD=HEADING overrules a column.")


def register(app: typer.Typer) -> None:
    app.command("import")(import_)
