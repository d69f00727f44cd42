"""`report` and `chart`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, print_json, say
from recallboard_store.errors import InputError, unknown_name

if TYPE_CHECKING:
    from recallboard_store.export.charts import Chart
    from recallboard_store.store import Store


Runs = Annotated[
    list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: every listed run.")
]
Out = Annotated[Path, typer.Option("--out", "--output", "-o", metavar="FILE")]
Benchmark = Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")]
Categories = Annotated[str, typer.Option(metavar="A,B", help="Only these.")]


def _split(categories: str) -> list[str]:
    return [name.strip() for name in categories.split(",") if name.strip()]


def _save(store: "Store", content: bytes, out: Path, as_json: bool) -> None:
    from recallboard_store.export.saving import new_file

    with new_file(store, out.expanduser()) as path:
        path.write_bytes(content)
    for run_id, problem in store.problems.items():
        say(f"Warning: run {run_id} is left out. {problem}")
    say(f"Wrote {out}")
    if as_json:
        print_json({"path": str(out), "bytes": len(content)})


def report(
    runs: Runs = None,
    out: Out = Path("report.html"),
    benchmark: Benchmark = None,
    categories: Categories = "",
    cases: Annotated[
        bool, typer.Option("--cases", help="Add each question, gold and answer.")
    ] = False,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The heading.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML file that says what the runs show. It opens offline."""
    from recallboard_store.report import report_html

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            "A report is HTML, so end --out in .html. For a PDF, print it from a browser."
        )
    opened = open_store(store)
    content = report_html(
        opened,
        runs or (),
        benchmark=benchmark,
        categories=_split(categories),
        cases=cases,
        title=title,
    )
    _save(opened, content, out, as_json)


def chart(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="intervals, categories, cost, latency, context or latency-spread; or compare, "
            "which draws the other runs against the first.",
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", "--output", "-o", metavar="FILE", help="Ends in .svg or .pdf.")
    ],
    runs: Runs = None,
    benchmark: Benchmark = None,
    categories: Categories = "",
    title: Annotated[bool, typer.Option(help="Leave it out where a caption will stand.")] = True,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a chart as SVG or PDF."""
    from recallboard_store.export.charts import CHART_FORMATS

    if (format_name := out.suffix[1:].lower()) not in CHART_FORMATS:
        raise InputError("A chart is SVG or PDF, so end --out in .svg or .pdf.")
    opened = open_store(store)
    drawn = _chart(opened, kind, runs or [], benchmark, _split(categories))
    _save(opened, drawn.to_bytes(format_name, titled=title), out, as_json)


def _chart(
    store: "Store", kind: str, runs: list[str], benchmark: str | None, categories: list[str]
) -> "Chart":
    from recallboard_store.display import group_title
    from recallboard_store.export import charts
    from recallboard_store.store import compared_runs, ranked_runs

    if kind == "compare":
        return charts.difference_chart(compared_runs(store, runs, categories))
    if kind not in (kinds := [*charts.BOARD_CHARTS, "latency-spread"]):
        raise unknown_name("chart", kind, [*kinds, "compare"])
    board = ranked_runs(store, runs, benchmark, categories)
    titles = {run["group"]: group_title(run) for run in board}
    if len(titles) > 1:
        raise InputError(
            f"These runs are on {len(titles)} leaderboards, whose figures cannot share a chart: "
            f"{'; '.join(list(titles.values())[:5])}. Name the runs to draw, or give --benchmark."
        )
    if kind != "latency-spread":
        return charts.board_chart(kind, board)
    times = {}
    for run in board:
        cases = store.cases(run["run_id"])
        counted = cases["category"].isin(list(run["by_category"])) & (cases["status"] == "ok")
        times[run["label"]] = cases.loc[counted, "latency_ms"].dropna().tolist()
    return charts.latency_spread_chart(times)


def export(
    what: Annotated[
        str,
        typer.Argument(
            metavar="WHAT",
            help="leaderboard, runs, reported or store; categories, cases, calls, run or "
            "hypotheses with one RUN; compare with two.",
        ),
    ],
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="csv, markdown, latex, xlsx, json or parquet. Default: by FILE's suffix, or csv.",
        ),
    ] = None,
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    categories: Annotated[str, typer.Option(metavar="A,B", help="Only these.")] = "",
    evidence: Annotated[
        bool, typer.Option("--evidence", help="With `run`: add recalled text and prompts.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a table, a run or the whole store to a file."""
    from recallboard_store.errors import InputError
    from recallboard_store.export.saving import TEXT_FORMATS, Export

    chosen = tuple(filter(None, map(str.strip, categories.split(","))))
    request, opened = Export(what, runs or (), benchmark, chosen, evidence), open_store(store)
    json_to_stdout = as_json and out is None
    format_name = request.format(format_name or ("json" if json_to_stdout else None), out)
    if out:
        request.save(opened, format_name, out.expanduser())
        say(f"Wrote {out}")
        if as_json:
            print_json({"path": str(out), "format": format_name})
    elif format_name in (("json",) if as_json else TEXT_FORMATS):
        sys.stdout.buffer.write(request.to_bytes(opened, format_name))
        sys.stdout.buffer.flush()
    else:
        raise InputError(f"Give --out FILE to write {format_name}.")
    for run_id, problem in opened.problems.items():
        say(f"Warning: run {run_id} is left out. {problem}")


def publish(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: every complete run.")
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", "--output", "-o", metavar="DIR", help="The results folder.")
    ] = Path("results"),
    bundle: Annotated[
        bool, typer.Option("--bundle", help="Add the files and versions needed to rerun them.")
    ] = False,
    without_latency: Annotated[
        bool, typer.Option("--without-latency", help="Leave out times, as from a busy machine.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add runs to a results folder, without dataset text, and rewrite its leaderboard."""
    from recallboard_store.display import count
    from recallboard_store.publish import publish as publish_runs

    result = publish_runs(
        open_store(store),
        runs or (),
        out.expanduser(),
        latency=not without_latency,
        bundle=_bundle_files if bundle else None,
    )
    for run_id, reason in result["skipped"].items():
        say(f"Warning: run {run_id} is left out. {reason}")
    if as_json:
        print_json(result)
    else:
        published = count(len(result["published"]), "run")
        print(f"Published {published}. {result['leaderboard']} lists {result['runs']:,}.")


def _bundle_files(manifest: Any) -> dict[str, bytes]:
    from recallboard_runner.bundle import bundle_files

    return bundle_files(manifest)


def register(app: typer.Typer) -> None:
    for command in (report, chart):
        app.command()(command)
    for command in (export, publish):
        app.command()(command)
