"""One HTML file that says what some runs show. It opens offline and prints well."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from importlib.resources import files
from typing import Any

from jinja2 import Template

from recallboard_store.charts import TRADE_OFFS, board_chart
from recallboard_store.display import count
from recallboard_store.errors import InputError
from recallboard_store.figures import columns
from recallboard_store.formats import page_of
from recallboard_store.leaderboard import conclusion
from recallboard_store.printing import chart_bytes
from recallboard_store.publish import rerun_command
from recallboard_store.reported import ReportedRow
from recallboard_store.results import RankedSummary
from recallboard_store.scrub import is_public, scrub
from recallboard_store.store import Store, open_run
from recallboard_store.tables import Table, details
from recallboard_store.tables import runs as run_tables
from recallboard_store.tables.comparisons import comparison_table

# Every report has it near its start, those of earlier releases too.
SIGNATURE = b"Made with Recallboard on"

# With these limits a report without cases stays under a megabyte, however large the store.
_MOST_ROWS = 30
_MOST_BYTES = 900_000
_MOST_NAMED = 20


def report_html(
    store: Store,
    ranked: Sequence[RankedSummary],
    scope: str = "",
    *,
    cases: str | None = None,
    title: str | None = None,
    quoted: Sequence[ReportedRow] = (),
) -> bytes:
    """With `quoted` claims beside the runs. Only `cases`, "all" or "missed", adds dataset text."""
    # Real data first, and then the boards that compare the most runs.
    boards = sorted(run_tables.by_group(ranked), key=lambda its: (its[0]["synthetic"], -len(its)))
    source = files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")
    template = Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    sections: list[dict[str, Any]] = []
    room = _MOST_BYTES
    for board in boards:
        claims = [row for row in quoted if row.benchmark == board[0]["benchmark"]]
        section = _section(store, board, scope, claims, roomy=room > _MOST_BYTES / 2)
        room -= len(template.render(sections=[section]).encode())
        if room < 0 and sections:
            break
        tables = [_cases(store, run, missed=cases == "missed") for run in section["runs"] if cases]
        sections.append(section | {"cases": [page_of(each) for each in tables if len(each.rows)]})
    notes = [f"Run {run} could not be read, and is left out." for run in store.problems]
    del notes[_MOST_NAMED:]
    if left_out := boards[len(sections) :]:
        notes.append(
            f"To keep this file small, {count(len(left_out), 'leaderboard')} with few runs had to "
            "be left out. Name their runs to get a report of them."
        )
    heading = title or "Memory benchmark report"
    page: str = template.render(title=heading, day=date.today(), sections=sections, notes=notes)
    return page.encode(errors="replace")


def _section(
    store: Store, board: list[RankedSummary], scope: str, claims: list[ReportedRow], *, roomy: bool
) -> dict[str, Any]:
    verdict = conclusion(board)
    controls = {run["control"]: run["run_id"] for run in reversed(board) if run["control"]}
    kept = {verdict["best"], verdict["cheapest"], *controls.values()}
    runs = [run for place, run in enumerate(board) if place < _MOST_ROWS or run["run_id"] in kept]
    main, *own_metrics = run_tables.leaderboard_table(runs, scope).parts
    hidden, audit = len(board) - len(runs), runs[0]["judge_audit"]
    notes = [f"Not shown: {count(hidden, 'run')} further down."] if hidden else []
    # A claim is of accuracy over all categories, so only such runs stand in its table.
    alike = [run for run in runs if run["accuracy"] is not None and not run["slice"]]
    spending = Table("Cost of one pass", columns("run", "usd", "judge_usd", "ingest_ms"), runs)
    tables = [
        *([run_tables.reported_table(claims, alike)] if claims else []),
        *own_metrics,
        *(_best_two(store, board) if roomy else ()),
        *([run_tables.by_category_table(runs)] if len(runs[0]["by_category"]) > 1 else []),
        *([spending] if any(run["usd"] for run in runs) else []),
        *([details.judge_errors_table(audit)] if audit else []),
        details.causes_table(runs),
    ]
    images, lead = [], " ".join(verdict["sentences"])
    for kind in ("intervals", *TRADE_OFFS) if roomy and len(runs) > 1 else ():
        # A chart with nothing to draw is left out.
        with suppress(InputError):
            chart = board_chart(kind, runs)
            svg = base64.b64encode(chart_bytes(chart, format_name="svg", titled=False)).decode()
            images.append((chart.title.partition(":")[0], chart.notes, svg))
    return {
        "runs": runs,
        "board": page_of(replace(main, notes=[*notes, *main.notes], lead=lead)),
        "images": images,
        "tables": [page_of(table) for table in tables if len(table.rows)],
        "unaudited": not audit and runs[0]["correct"] is not None,
        **_reproduction(store, runs),
    }


def _best_two(store: Store, board: Sequence[RankedSummary]) -> Sequence[Table]:
    """The best run against the runner-up, case by case."""
    best = sorted((run for run in board if run["rank"]), key=lambda run: run["rank"] or 0)[:2]
    with suppress(InputError):
        pair = [run["run_id"] for run in reversed(best)]
        found = store.compare_all(pair, categories=board[0]["slice"] or ())
        return comparison_table(found, best).pages
    return []


def _reproduction(store: Store, runs: Sequence[RankedSummary]) -> dict[str, Any]:
    """Each run's command and facts. The facts that all of them share are given once."""
    recipes = []
    for run in runs:
        stored = open_run(store, run["run_id"])
        hashes = {"dataset checksum": run["dataset_checksum"], "commit": stored.manifest.commit}
        facts = {name: each[:12] for name, each in hashes.items() if each}
        facts |= stored.manifest.versions
        texts = [f"Run {run['run_id']}", *(f"{name} {fact}" for name, fact in facts.items())]
        recipes.append((scrub(run["label"]), rerun_command(stored), scrub(texts)))
    shared = [fact for fact in recipes[0][2][1:] if all(fact in each for *_, each in recipes)]
    return {"recipes": recipes, "shared": shared}


def _cases(store: Store, run: RankedSummary, *, missed: bool) -> Table:
    cases, chosen = store.cases(run["run_id"]), details.chosen_cases(store, run, run["slice"] or ())
    cases = cases[cases["case_id"].isin(list(chosen.texts("case_id")))]
    cases = cases[cases["outcome"].isin(["wrong", "error"])] if missed else cases
    shown = details.CASE_COLUMNS if is_public(run) else details.CASE_COLUMNS[1:]
    return Table(f"{'Missed cases' if missed else 'Cases'} of {run['label']}", shown, cases)
