"""Commands that write results for others: `report`, `chart`, `export` and `publish`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, print_json
from recallboard_runner.cli.results import listed, warn_of_problems
from recallboard_store.errors import InputError, unknown_name

if TYPE_CHECKING:
    from recallboard_store.charts import Chart
    from recallboard_store.store import Store

_REPORT = Path("report.html")


def _out(help_text: str, metavar: str = "FILE") -> Any:
    return typer.Option("--out", "--output", "-o", metavar=metavar, help=help_text)


def _tell_written(store: "Store", out: Path, as_json: bool) -> None:
    warn_of_problems(store)
    say(f"Wrote {out}")
    if as_json:
        print_json({"path": str(out), "bytes": out.expanduser().stat().st_size})


def report(
    runs: shared.RunsArgument = None,
    out: Annotated[Path | None, _out(f"Default: {_REPORT}.")] = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    categories: shared.OnlyCategoriesOption = "",
    cases: Annotated[bool, typer.Option("--cases", help="Add every case's text.")] = False,
    misses: Annotated[bool, typer.Option("--misses", help="Add the missed cases' text.")] = False,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The heading.")] = None,
    quote: Annotated[
        list[str] | None,
        shared.option("--quote", "NAME", "Set this claim of `reported` beside the runs."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML file that says what the runs show."""
    from recallboard_store.export import save
    from recallboard_store.report import SIGNATURE, report_html
    from recallboard_store.reported import reported_rows
    from recallboard_store.store import ranked_runs

    if out is None and _REPORT.is_file() and SIGNATURE not in _REPORT.read_bytes():
        raise InputError(f"{_REPORT} was not written by `report`. Name a file with --out.")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            "A report is HTML, so end --out in .html. For a PDF, print it from a browser."
        )
    opened = open_store(store)
    ranked = ranked_runs(opened, runs or (), benchmark, listed(categories))
    benchmarks, names = {run["benchmark"] for run in ranked}, set(quote or ())
    claims = (
        [row for row in reported_rows(opened.path) if row.benchmark in benchmarks] if names else []
    )
    if unknown := names - {row.name for row in claims}:
        raise unknown_name("claim on these benchmarks", min(unknown), {row.name for row in claims})
    content = report_html(
        opened,
        ranked,
        cases="missed" if misses else "all" if cases else None,
        title=title,
        quoted=[row for row in claims if row.name in names],
    )
    save(out or _REPORT, content)
    _tell_written(opened, out or _REPORT, as_json)


def chart(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="intervals, categories, cost, latency, context or latency-spread; or compare, "
            "which draws the other runs against the first.",
        ),
    ],
    out: Annotated[Path, _out("Ends in .svg or .pdf.")],
    runs: shared.RunsArgument = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    categories: shared.OnlyCategoriesOption = "",
    title: Annotated[bool, typer.Option(help="Leave it out where a caption will stand.")] = True,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a chart as SVG or PDF."""
    from recallboard_store.export import chart_writer

    write, opened = chart_writer(out, titled=title), open_store(store)
    write(_chart(opened, kind, runs or [], benchmark, listed(categories)))
    _tell_written(opened, out, as_json)


def _chart(
    store: "Store", kind: str, runs: list[str], benchmark: str | None, categories: list[str]
) -> "Chart":
    from recallboard_store import charts as kinds
    from recallboard_store.display import group_title
    from recallboard_store.store import ranked_runs

    if kind == "compare":
        return kinds.difference_chart(store.compare_all(runs, categories=categories))
    if kind not in (known := [*kinds.BOARD_CHARTS, "latency-spread"]):
        raise unknown_name("chart", kind, [*known, "compare"])
    board = ranked_runs(store, runs, benchmark, categories)
    titles = {run["group"]: group_title(run) for run in board}
    if len(titles) > 1:
        raise InputError(
            f"These runs are on {len(titles)} leaderboards, whose figures cannot share a chart: "
            f"{'; '.join(list(titles.values())[:5])}. Name the runs to draw, or give --benchmark."
        )
    if kind == "latency-spread":
        return kinds.latency_chart(store, board, categories)
    return kinds.board_chart(kind, board)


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
    out: Annotated[Path | None, _out("Default: standard output.")] = None,
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="csv, markdown, latex, xlsx, json or parquet. Default: by FILE's suffix, or csv.",
        ),
    ] = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    categories: shared.OnlyCategoriesOption = "",
    evidence: Annotated[
        bool, typer.Option("--evidence", help="With `run`: add recalled text and prompts.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a table, a run or the whole store to a file."""
    from recallboard_store.export import TEXT_FORMATS, Export

    request = Export(what, runs or (), benchmark, listed(categories), evidence)
    opened, json_to_stdout = open_store(store), as_json and out is None
    format_name = request.format(format_name or ("json" if json_to_stdout else None), out)
    if out:
        request.save(opened, format_name, out)
        say(f"Wrote {out}")
        if as_json:
            print_json({"path": str(out), "format": format_name})
    elif format_name in (("json",) if as_json else TEXT_FORMATS):
        sys.stdout.buffer.write(request.to_bytes(opened, format_name))
        sys.stdout.buffer.flush()
    else:
        raise InputError(f"Give --out FILE to write {format_name}.")
    warn_of_problems(opened)


def publish(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: every complete run.")
    ] = None,
    out: Annotated[Path, _out("The results folder.", "DIR")] = Path("results"),
    bundle: Annotated[
        bool, typer.Option("--bundle", help="Add the files and versions needed to rerun them.")
    ] = False,
    without_latency: Annotated[
        bool, typer.Option("--without-latency", help="Leave out times, as from a busy machine.")
    ] = False,
    trust: shared.TrustOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add runs, without dataset text, to a results folder."""
    from recallboard_store import publish as publishing
    from recallboard_store.display import count

    opened = open_store(store)

    def files(manifest: Any) -> dict[str, bytes]:
        from recallboard_runner.bundle import bundle_files
        from recallboard_runner.trust import require_trust

        require_trust(opened.path, manifest, trust)
        return bundle_files(manifest)

    result = publishing.publish(
        opened,
        runs or (),
        out.expanduser(),
        latency=not without_latency,
        bundle=files if bundle else None,
    )
    for run_id, reason in result["skipped"].items():
        say(f"Warning: run {run_id} is left out. {reason}")
    if as_json:
        print_json(result)
    else:
        published = count(len(result["published"]), "run")
        print(f"Published {published}. {result['leaderboard']} lists {result['runs']:,}.")


def register(app: typer.Typer) -> None:
    for command in (report, chart, export, publish):
        app.command()(command)
