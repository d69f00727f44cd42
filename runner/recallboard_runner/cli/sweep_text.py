"""A sweep's report and estimate, in the terminal and in a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from recallboard_runner.cli.terminal import print_line, print_table, print_wide_table
from recallboard_store import display
from recallboard_store.errors import InputError
from recallboard_store.export.formats import FORMATS
from recallboard_store.export.sheet import Strong
from recallboard_store.export.sweep_report import Report, report_view
from recallboard_store.format.disk import write_bytes, writing_to


def print_report(report: Report, by_category: bool = False) -> None:
    print_line(f"{report['name']}: paid {display.dollars(report['paid_usd'])}", "bold")
    [page] = report_view(report, by_category).pages
    rows = [[_marked(cell) for cell in row] for row in page.table.itertuples(index=False)]
    print_wide_table(list(page.table.columns), rows, left=1 if "table" in report else 3)
    for note in page.caveats:
        print_line(note.replace("is in bold", "has a *"), "dim")


def _marked(cell: object) -> str:
    return display.MISSING if cell is None else f"{cell}{'*' * isinstance(cell, Strong)}"


def print_estimate(estimate: dict[str, Any]) -> None:
    print_line(
        f"{estimate['name']}: {display.count(len(estimate['runs']), 'run')}. About "
        f"{estimate['calls']:,} model calls, costing {display.dollars(estimate['usd'])}.",
        "bold",
    )
    rows = [
        [run["name"], f"{run['n']:,}", f"{run['calls']:,}", display.dollars(run["usd"])]
        for run in estimate["runs"]
    ]
    print_table(["Run", "Cases", "Calls", "Cost"], rows)
    print_line("Shared work, finished runs and screening bring the cost down.", "dim")
    for problem in estimate["problems"]:
        print_line(f"Before it can run: {problem}", "yellow")


def table_writer(path: Path, by_category: bool = False) -> Callable[[Report], None]:
    """Checks the file's name now, so that a mistake in it does not wait for the runs."""
    formats = {each.suffix: name for name, each in FORMATS.items()}
    if path.suffix.lower() not in formats:
        raise InputError(f"--out takes a file that ends in {', '.join(formats)}.")

    def write(report: Report) -> None:
        content = report_view(report, by_category).to_bytes(formats[path.suffix.lower()])
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, content)

    return write
