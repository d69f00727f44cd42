"""One HTML file that says what some runs show. It opens offline and prints well."""

import base64
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from recallboard_store import display
from recallboard_store.errors import InputError
from recallboard_store.export import reading
from recallboard_store.export.caveats import band_caveats, split_caveats
from recallboard_store.export.charts import board_chart
from recallboard_store.export.reading import Row
from recallboard_store.export.scrub import without_paths
from recallboard_store.format.manifest import Manifest
from recallboard_store.leaderboard import conclusion
from recallboard_store.metrics.attribution import CAUSES
from recallboard_store.metrics.summary import without_quoted_errors
from recallboard_store.publish.run_folder import rerun_command
from recallboard_store.results import RankedSummary
from recallboard_store.store import Store, open_run, ranked_runs

# With these limits a report without cases stays under a megabyte, however large the store.
_MOST_ROWS = 30
_MOST_BYTES = 900_000
_MOST_NAMED = 20


class _Image(NamedTuple):
    title: str
    base64: str


def report_html(
    store: Store,
    runs: Sequence[str] = (),
    *,
    benchmark: str | None = None,
    categories: Collection[str] = (),
    cases: bool = False,
    title: str | None = None,
) -> bytes:
    """Of the named runs, or of all that are listed. Only `cases` adds text from the dataset."""
    ranked = ranked_runs(store, runs, benchmark, categories)
    boards = [list(board) for _, board in groupby(ranked, lambda run: run["group"])]
    # Real data first, and then the boards that compare the most runs.
    boards.sort(key=lambda board: (board[0]["synthetic"], -len(board)))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")
    template = environment.from_string(source)
    sections: list[dict[str, Any]] = []
    room = _MOST_BYTES
    for board in boards:
        section = _section(store, board, charts=room > _MOST_BYTES / 2)
        room -= len(template.render(title="", sections=[section], notes=[], day="").encode())
        if room < 0 and sections:
            break
        sections.append(section)
    notes = [f"Run {run} could not be read, and is left out." for run in store.problems][
        :_MOST_NAMED
    ]
    if left_out := boards[len(sections) :]:
        notes.append(
            f"To keep this file small, {display.count(len(left_out), 'leaderboard')} with few runs "
            "had to be left out. Name their runs to get a report of them."
        )
    if cases:
        for section in sections:
            section["cases"] = {run["label"]: _case_rows(store, run) for run in section["runs"]}
    heading = title or "Memory benchmark report"
    page = template.render(title=heading, sections=sections, notes=notes, day=date.today())
    return page.encode(errors="replace")


def _section(store: Store, board: Sequence[RankedSummary], *, charts: bool) -> dict[str, Any]:
    verdict = conclusion(board)
    controls = {run["control"]: run["run_id"] for run in reversed(board) if run["control"]}
    kept = {verdict["cheapest"], *controls.values()}
    runs = [
        RankedSummary({**run, "warnings": without_paths(without_quoted_errors(run["warnings"]))})
        for place, run in enumerate(board)
        if place < _MOST_ROWS or run["run_id"] in kept
    ]
    shared, own = split_caveats(runs)
    several_categories = len(runs[0]["by_category"]) > 1

    def images(*kinds: str) -> list[_Image]:
        drawn = []
        for kind in kinds if charts and len(runs) > 1 else ():
            # A chart with nothing to draw is left out.
            with suppress(InputError):
                chart = board_chart(kind, runs)
                svg = chart.to_bytes("svg", titled=False)
                drawn.append(_Image(chart.title.partition(":")[0], base64.b64encode(svg).decode()))
        return drawn

    tables = {
        "leaderboard": [_leaderboard_row(run) for run in runs],
        "metrics": reading.own_metric_rows({run["label"]: run for run in runs}),
        "categories": reading.rows_by_category(runs) if several_categories else [],
        "spending": [_spending_row(run) for run in runs],
        "judge": _judge_rows(runs[0]),
        "causes": _cause_rows(runs),
    }
    return {
        "title": display.group_title(runs[0]),
        "sentences": verdict["sentences"],
        "runs": runs,
        "runs_left_out": display.count(len(board) - len(runs), "run") * (len(board) > len(runs)),
        **{name: reading.filled(rows) for name, rows in tables.items()},
        "judged": runs[0]["accuracy"] is not None,
        "intervals": images("intervals"),
        "trade_offs": images("cost", "latency", "context"),
        "band_notes": band_caveats(board),
        "shared_caveats": shared,
        "own_caveats": {run["label"]: own[run["run_id"]] for run in runs if own[run["run_id"]]},
        **_reproduction(store, runs),
        "cases": {},
    }


def _leaderboard_row(run: RankedSummary) -> Row:
    figures = reading.figure_row(run, run["top_k"])
    elsewhere = ("$/correct", "p50", "p95", "× baseline", "Judge FPR")
    correct = None if run["correct"] is None else f"{round(run['correct'], 1):,} of {run['n']:,}"
    return {
        "Run": display.marked_label(run),
        "Rank": run["rank"],
        "Band": run["band"],
        **{heading: cell for heading, cell in figures.items() if heading not in elsewhere},
        "Correct": correct,
    }


def _spending_row(run: RankedSummary) -> Row:
    return {
        "Run": run["label"],
        "List cost": display.dollars(run["usd"]),
        "Per correct answer": reading.cell(run["usd_per_correct"], display.dollars),
        "Judging": reading.cell(run["judge_usd"] or None, display.dollars),
        "Median latency": reading.cell(run["p50_ms"], display.duration),
        "95th percentile": reading.cell(run["p95_ms"], display.duration),
        "Ingest time": reading.cell(run["ingest_ms"], display.duration),
    }


def _judge_rows(run: RankedSummary) -> list[Row]:
    """The runs of a board share their judge, and so its probes."""
    return [
        {
            "Kind of answer": kind,
            "Mistake": "right, but rejected" if rate["known_right"] else "wrong, but accepted",
            "Misjudged": f"{rate['misjudged']:,} of {rate['n']:,}",
            "Rate": display.percent(rate["rate"]),
            "95% interval": display.percent_range(rate["ci"]),
        }
        for kind, rate in (run["judge_audit"]["by_kind"] if run["judge_audit"] else {}).items()
    ]


def _cause_rows(runs: Sequence[RankedSummary]) -> list[Row]:
    seen = [cause for cause in CAUSES if any(cause in run["causes"] for run in runs)]
    return [
        {"Run": run["label"]}
        | {CAUSES[cause]: f"{round(run['causes'].get(cause, 0), 1):,}" for cause in seen}
        for run in runs
        if run["causes"]
    ]


def _reproduction(store: Store, runs: Sequence[RankedSummary]) -> dict[str, Any]:
    """Each run's command and facts. The facts that all of them share are given once."""
    stored = [open_run(store, run["run_id"]) for run in runs]
    facts = [_facts(each.manifest) for each in stored]
    shared = [fact for fact in facts[0] if all(fact in each for each in facts)]
    recipes = [
        {
            "label": run["label"],
            "command": rerun_command(each),
            "about": ", ".join(
                [f"Run {each.run_id}", *(fact for fact in own if fact not in shared)]
            ),
        }
        for run, each, own in zip(runs, stored, facts, strict=True)
    ]
    environment = f"Every run used {', '.join(shared)}." if shared else ""
    return {"recipes": recipes, "environment": environment}


def _facts(manifest: Manifest) -> list[str]:
    facts = {"dataset checksum": manifest.dataset_checksum, "commit": manifest.commit}
    short = [f"{name} {fact[:12]}" for name, fact in facts.items() if fact]
    return short + [without_paths(f"{name} {each}") for name, each in manifest.versions.items()]


def _case_rows(store: Store, run: RankedSummary) -> list[Row]:
    cases = store.cases(run["run_id"])
    cases = cases[cases["category"].isin(list(run["by_category"]))].astype(object)
    return reading.filled(
        [
            {
                "Case": case["case_id"]
                + (f" (repeat {case['repeat'] + 1})" if case["repeat"] else ""),
                "Question": case["question"],
                "Gold": case["gold"],
                "Answer": case["answer"],
                "Outcome": case["outcome"],
                "Cause": CAUSES.get(case["cause"]),
            }
            for case in cases.where(cases.notna(), None).to_dict("records")
        ]
    )
