"""One HTML file that says what some runs show. It opens offline and prints well."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from importlib.resources import files
from typing import Any, Literal

from jinja2 import Environment, StrictUndefined

from recallboard_store import display
from recallboard_store.charts import TRADE_OFFS, board_chart
from recallboard_store.errors import InputError
from recallboard_store.figures import columns
from recallboard_store.format.manifest import Manifest
from recallboard_store.formats import page_of
from recallboard_store.leaderboard import conclusion
from recallboard_store.printing import chart_bytes
from recallboard_store.publish import rerun_command
from recallboard_store.reported import ReportedRow
from recallboard_store.results import RankedSummary
from recallboard_store.scrub import is_public, scrub
from recallboard_store.store import Store, open_run
from recallboard_store.tables import Table, details
from recallboard_store.tables.comparisons import comparison_table
from recallboard_store.tables.runs import (
    by_category_table,
    by_group,
    leaderboard_table,
    reported_table,
)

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
    cases: Literal["all", "missed"] | None = None,
    title: str | None = None,
    quoted: Sequence[ReportedRow] = (),
) -> bytes:
    """Of a leaderboard, with `quoted` claims beside it. Only `cases` adds text from the dataset."""
    # Real data first, and then the boards that compare the most runs.
    boards = sorted(by_group(ranked), key=lambda board: (board[0]["synthetic"], -len(board)))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")
    template = environment.from_string(source, {"day": date.today(), "notes": []})
    sections: list[dict[str, Any]] = []
    room = _MOST_BYTES
    for board in boards:
        section = _section(store, board, scope, quoted, charts=room > _MOST_BYTES / 2)
        room -= len(template.render(title="", sections=[section]).encode())
        if room < 0 and sections:
            break
        sections.append(section)
    notes = [f"Run {run} could not be read, and is left out." for run in store.problems]
    del notes[_MOST_NAMED:]
    if left_out := boards[len(sections) :]:
        notes.append(
            f"To keep this file small, {display.count(len(left_out), 'leaderboard')} with few runs "
            "had to be left out. Name their runs to get a report of them."
        )
    for section in sections if cases else ():
        tables = (_cases(store, run, missed=cases == "missed") for run in section["runs"])
        section["cases"] = [page_of(table) for table in tables if len(table.rows)]
    heading = title or "Memory benchmark report"
    page = template.render(title=heading, sections=sections, notes=notes)
    return page.encode(errors="replace")


def _section(
    store: Store,
    board: Sequence[RankedSummary],
    scope: str,
    quoted: Sequence[ReportedRow],
    *,
    charts: bool,
) -> dict[str, Any]:
    verdict = conclusion(board)
    controls = {run["control"]: run["run_id"] for run in reversed(board) if run["control"]}
    kept = {verdict["best"], verdict["cheapest"], *controls.values()}
    runs = [run for place, run in enumerate(board) if place < _MOST_ROWS or run["run_id"] in kept]
    main, *own_metrics = leaderboard_table(runs, scope).parts
    left_out = [f"Not shown: {display.count(len(board) - len(runs), 'run')} further down."]
    notes = [*left_out * (len(board) > len(runs)), *main.notes]
    spending = columns("run", "usd", "judge_usd", "ingest_ms")
    audit = runs[0]["judge_audit"]
    quoted = [row for row in quoted if row.benchmark == runs[0]["benchmark"]]
    # A claim is of accuracy over all categories, so only such runs stand in its table.
    alike = [run for run in runs if run["accuracy"] is not None and not run["slice"]]
    tables = [
        *([reported_table(quoted, alike)] if quoted else []),
        *own_metrics,
        *(_best_two(store, board) if charts else ()),
        *[by_category_table(runs)] * (len(runs[0]["by_category"]) > 1),
        *[Table("Cost of one pass", spending, runs)] * any(run["usd"] for run in runs),
        *([details.judge_errors_table(audit)] if audit else []),
        details.causes_table(runs),
    ]
    images = []
    for kind in ("intervals", *TRADE_OFFS) if charts and len(runs) > 1 else ():
        # A chart with nothing to draw is left out.
        with suppress(InputError):
            chart = board_chart(kind, runs)
            svg = chart_bytes(chart, format_name="svg", titled=False)
            images.append(
                (chart.title.partition(":")[0], chart.notes, base64.b64encode(svg).decode())
            )
    return {
        "runs": runs,
        "board": page_of(replace(main, notes=notes, lead=" ".join(verdict["sentences"]))),
        "images": images,
        "tables": [page_of(table) for table in tables if len(table.rows)],
        "unaudited": not audit and runs[0]["correct"] is not None,
        **_reproduction(store, runs),
        "cases": [],
    }


def _best_two(store: Store, board: Sequence[RankedSummary]) -> Sequence[Table]:
    """The best run against the runner-up, case by case."""
    ranked = sorted((run for run in board if run["rank"]), key=lambda run: run["rank"] or 0)
    if len(ranked) < 2:
        return []
    pair = [ranked[1]["run_id"], ranked[0]["run_id"]]
    found = store.compare(*pair, categories=ranked[0]["slice"] or ())
    table = comparison_table([found], list(map(store.summary, pair)))
    return table.parts or [table]


def _reproduction(store: Store, runs: Sequence[RankedSummary]) -> dict[str, Any]:
    """Each run's command and facts. The facts that all of them share are given once."""
    stored = [open_run(store, run["run_id"]) for run in runs]
    facts = [_facts(each.manifest) for each in stored]
    shared = [fact for fact in facts[0] if all(fact in each for each in facts)]
    recipes = [
        (
            scrub(run["label"]),
            rerun_command(each),
            ", ".join([f"Run {each.run_id}", *(fact for fact in own if fact not in shared)]),
        )
        for run, each, own in zip(runs, stored, facts, strict=True)
    ]
    return {"recipes": recipes, "shared": f"Every run used {', '.join(shared)}." * bool(shared)}


def _facts(manifest: Manifest) -> list[str]:
    facts = {"dataset checksum": manifest.dataset_checksum, "commit": manifest.commit}
    short = [f"{name} {fact[:12]}" for name, fact in facts.items() if fact]
    return short + [scrub(f"{name} {each}") for name, each in manifest.versions.items()]


def _cases(store: Store, run: RankedSummary, *, missed: bool) -> Table:
    cases = store.cases(run["run_id"])
    chosen = details.chosen_cases(store, run, run["slice"] or ())
    cases = cases[cases["case_id"].isin(list(chosen.texts("case_id")))]
    table = details.cases_table(
        run, cases[cases["outcome"].isin(["wrong", "error"])] if missed else cases
    )
    shown = [column for column in table.columns if is_public(run) or column.key != "case_id"]
    return Table(f"{'Missed cases' if missed else 'Cases'} of {run['label']}", shown, table.rows)
