"""Commands that write results for others: `report`, `chart`, `export` and `publish`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, option, print_json
from recallboard_runner.cli.results import listed, warn_of_problems
from recallboard_store.display import count, group_title
from recallboard_store.errors import InputError, unknown_name

if TYPE_CHECKING:
    from recallboard_store.store import Store

_REPORT = Path("report.html")
_CHARTS = (
    "intervals, categories, cost, latency, context, latency-spread, or compare with the first."
)
_FORMATS = "csv, markdown, latex, xlsx, json or parquet. Default: by FILE's suffix, or csv."
_SUBJECTS = (
    "leaderboard, runs, reported or store; categories, cases, calls, run or hypotheses with one "
    "RUN; compare with two."
)


def _out(help_text: str, metavar: str = "FILE") -> Any:
    return Option("--out", "--output", "-o", metavar=metavar, help=help_text)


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
    cases: Annotated[bool, Option("--cases", help="Add every case's text.")] = False,
    misses: Annotated[bool, Option("--misses", help="Add the missed cases' text.")] = False,
    title: Annotated[str | None, Option(metavar="TEXT", help="The heading.")] = None,
    quote: Annotated[list[str] | None, option("--quote", "NAME", "Add a reported claim.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML file that says what the runs show."""
    from recallboard_store.export import save
    from recallboard_store.leaderboard import rank
    from recallboard_store.report import SIGNATURE, report_html
    from recallboard_store.reported import reported_rows
    from recallboard_store.store import ranked_entries

    if out is None and _REPORT.is_file() and SIGNATURE not in _REPORT.read_bytes():
        raise InputError(f"{_REPORT} was not written by `report`. Name a file with --out.")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError("End --out in .html. For a PDF of the report, print it from a browser.")
    opened = open_store(store)
    ranked = rank(ranked_entries(opened, runs or (), benchmark, listed(categories)))
    benchmarks, names = {run["benchmark"] for run in ranked}, set(quote or ())
    claims = [r for r in (reported_rows(opened.path) if names else ()) if r.benchmark in benchmarks]
    if unknown := names - {row.name for row in claims}:
        raise unknown_name("claim on these benchmarks", min(unknown), {row.name for row in claims})
    quoted = [row for row in claims if row.name in names]
    which = "missed" if misses else "all" if cases else None
    save(out or _REPORT, report_html(opened, ranked, cases=which, title=title, quoted=quoted))
    _tell_written(opened, out or _REPORT, as_json)


def chart(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=_CHARTS)],
    out: Annotated[Path, _out("Ends in .svg or .pdf.")],
    runs: shared.RunsArgument = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    categories: shared.OnlyCategoriesOption = "",
    title: Annotated[bool, Option(help="Leave it out where a caption will stand.")] = True,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a chart as SVG or PDF."""
    from recallboard_store import charts
    from recallboard_store.export import chart_writer
    from recallboard_store.leaderboard import rank
    from recallboard_store.store import ranked_entries

    write, opened, chosen = chart_writer(out, titled=title), open_store(store), listed(categories)
    if kind not in (known := [*charts.BOARD_CHARTS, "latency-spread", "compare"]):
        raise unknown_name("chart", kind, known)
    if kind == "compare":
        write(charts.difference_chart(opened.compare_all(runs or (), categories=chosen)))
    else:
        board = rank(ranked_entries(opened, runs or (), benchmark, chosen))
        if len(titles := {run["group"]: group_title(run) for run in board}) > 1:
            raise InputError(
                f"These runs are on {len(titles)} leaderboards, which cannot share a chart: "
                f"{'; '.join(list(titles.values())[:5])}. Name the runs, or give --benchmark."
            )
        if kind == "latency-spread":
            write(charts.latency_chart(opened, board, chosen))
        else:
            write(charts.board_chart(kind, board))
    _tell_written(opened, out, as_json)


def export(
    what: Annotated[str, typer.Argument(metavar="WHAT", help=_SUBJECTS)],
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    out: Annotated[Path | None, _out("Default: standard output.")] = None,
    format_name: Annotated[str | None, option("--format", "FORMAT", _FORMATS)] = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    categories: shared.OnlyCategoriesOption = "",
    evidence: Annotated[bool, Option("--evidence", help="`run` with recalls and prompts.")] = False,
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
    runs: shared.RunsArgument = None,
    out: Annotated[Path, _out("The results folder.", "DIR")] = Path("results"),
    bundle: Annotated[bool, Option("--bundle", help="Add what is needed to rerun them.")] = False,
    without_latency: Annotated[bool, Option("--without-latency", help="Leave out times.")] = False,
    trust: shared.TrustOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add runs, without dataset text, to a results folder."""
    from recallboard_store.publish import publish as publish_runs

    opened = open_store(store)

    def files(manifest: Any) -> dict[str, bytes]:
        from recallboard_runner.bundle import bundle_files
        from recallboard_runner.trust import require_trust

        require_trust(opened.path, manifest, trust)
        return bundle_files(manifest)

    folder, further = out.expanduser(), files if bundle else None
    result = publish_runs(opened, runs or (), folder, latency=not without_latency, bundle=further)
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
