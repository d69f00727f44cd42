"""Commands about what ships with Recallboard, and what others have published."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from recallboard_runner.cli.options import (
    JsonOption,
    RunArgument,
    StoreOption,
    open_store,
    print_json,
    say,
)
from recallboard_runner.cli.terminal import print_line, print_rows
from recallboard_store import published
from recallboard_store.display import count, percent
from recallboard_store.export.caveats import band_caveats
from recallboard_store.results import RankedSummary, Summary


def list_names(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the benchmarks, memories, readers, judges and presets."""
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_runner.plugins.registry import BENCHMARKS, JUDGES, MEMORIES, READERS
    from recallboard_runner.presets import describe_presets

    groups = {
        registry.group: {name: registry.describe(name) for name in registry.names()}
        for registry in (BENCHMARKS, MEMORIES, READERS, JUDGES)
    }
    groups["readers"]["none"] = "No answers: a retrieval-only run"
    groups["presets"] = describe_presets()
    if as_json:
        print_json(groups)
        return
    for group in ("readers", "judges"):
        groups[group]["MODEL"] = "Any chat model at an OpenAI-compatible endpoint"
    for group, entries in groups.items():
        print_table([group.capitalize(), ""], entries.items(), left=2)
        print_line()


def download(
    benchmark: Annotated[str, typer.Argument(help="See `recallboard list`.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch a benchmark's data ahead of a run, and print where it is."""
    from recallboard_runner.benchmarks.locate import find_data
    from recallboard_runner.plugins.components import load_benchmark
    from recallboard_runner.secrets import load_environment
    from recallboard_store.errors import InputError

    load_environment()
    loaded = load_benchmark(benchmark)
    if loaded.synthetic:
        raise InputError(f"{benchmark} is generated, so there is nothing to download.")
    path = find_data(benchmark, loaded, None)
    if as_json:
        print_json({"benchmark": benchmark, "path": str(path), "licence": loaded.licence})
    else:
        say(f"Licence: {loaded.licence}")
        print(path)


def demo(
    no_dashboard: Annotated[bool, typer.Option("--no-dashboard", help="Only print.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add the field's published results and a few keyless runs, then open the dashboard."""
    from recallboard_runner.catalogue import add_catalogue
    from recallboard_runner.catalogue.demo import run_demo
    from recallboard_runner.cli.render import print_leaderboard
    from recallboard_runner.cli.terminal import print_line

    opened = open_store(store)
    published = add_catalogue(opened)
    keyless = opened.ranked(runs=run_demo(opened.path))
    if as_json:
        print_json(keyless)
    else:
        print_under_one_judge(opened.ranked(runs=published))
        print_line()
        print_leaderboard(keyless)
    if not no_dashboard and not as_json:
        from recallboard_runner.cli.dashboard_launcher import launch

        launch(opened.path)


def catalogue(
    as_published: Annotated[
        bool, typer.Option("--as-published", help="Show the publishers' own verdicts.")
    ] = False,
    beside: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="RUN", help="Judge RUN by `local`, and rank it with them."),
    ] = None,
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Show only this.")] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Download nothing.")] = False,
    originals: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Your copies of the publishers' files.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add the field's published results to the store, and rank them under one judge."""
    from recallboard_runner.catalogue import add_catalogue, lay_beside
    from recallboard_runner.catalogue.sources import sources
    from recallboard_store import published
    from recallboard_store.errors import unknown_name

    known = {source.benchmark for source in sources()}
    if benchmark is not None and benchmark not in known:
        raise unknown_name("benchmark of the catalogue", benchmark, known)
    opened = open_store(store)
    own = [opened.resolve(run) for run in beside or ()]
    add_catalogue(opened, offline=offline, originals=originals)
    for run_id in own:
        lay_beside(opened, run_id)
    if as_published:
        rows = published.as_published(opened, benchmark)
        (print_json if as_json else print_as_published)(rows)
    else:
        ranked = published.under_one_judge(opened, benchmark)
        (print_json if as_json else print_under_one_judge)(ranked)


def audit(run: RunArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Check a run's answers and verdicts for what its score does not show."""

    result = open_store(store).audit(run)
    (print_json if as_json else print_findings)(result)
    if result["note"]:
        say(result["note"])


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


_CASES_SHOWN = 5


def print_under_one_judge(ranked: Sequence[RankedSummary]) -> None:
    for _, members in groupby(ranked, key=lambda each: each["group"]):
        group = list(members)
        _print_title(group[0], "under the local judge")
        rows = [{**_about(run), "Rank": run["rank"], "Band": run["band"]} for run in group]
        print_rows([row | _score(run) for row, run in zip(rows, group, strict=True)], left=3)
        print_line("\n".join([*band_caveats(group), *published.notes(group), ""]))
    _print_caveats(ranked)


def print_as_published(summaries: Sequence[Summary]) -> None:
    for _, members in groupby(summaries, key=lambda each: each["benchmark"]):
        group = list(members)
        _print_title(group[0], "as published")
        judges = [{"Judge": (run["published"] or {})["judge"]} for run in group]
        print_rows([_about(r) | j | _score(r) for r, j in zip(group, judges, strict=True)], left=4)
        print_line("\n".join([*published.notes(group), ""]))
    print_line(published.NO_BANDS)
    _print_caveats(summaries)


def _print_title(first: Summary, view: str) -> None:
    print_line(f"{first['benchmark']}, {count(first['n'], 'case')}, {view}", "bold")


def _about(run: Summary) -> dict[str, Any]:
    about = run["published"] or {}
    marks = " !" * any(each["serious"] for each in run["findings"])
    run_by = f"{about['run_by']}{' (a rival)' * about['by_rival']}" if about else "you"
    name = run["label"].removesuffix(f" ({published.AS_PUBLISHED})")
    return {"Run": name + marks, "Run by": run_by, "Reader": run["reader"] or "not stated"}


def _score(run: Summary) -> dict[str, Any]:
    interval = run["primary"]["interval"]
    return {
        "Accuracy": percent(run["accuracy"]),
        "95% interval": " to ".join(map(percent, interval)) if interval else None,
    }


def _print_caveats(runs: Sequence[Summary]) -> None:
    print_line(published.CAVEAT)
    if any(each["serious"] for run in runs for each in run["findings"]):
        print_line("! `recallboard audit RUN` has a serious finding.")
    if any(run["published"] and not run["published"]["has_text"] for run in runs):
        print_line("With a network, `recallboard catalogue` also fetches questions and answers.")


def print_findings(result: Mapping[str, Any]) -> None:
    findings = result["findings"]
    print_line(f"{result['name']}: {count(len(findings), 'finding')}", "bold")
    for each in findings:
        ids = each["case_ids"]
        more = f", and {len(ids) - _CASES_SHOWN:,} more" if ids[_CASES_SHOWN:] else ""
        title = f"\n{each['title']}: {each['count']:,}{' (serious)' * each['serious']}"
        print_line(title, "bold yellow" if each["serious"] else "bold")
        print_line(f"{each['text']}\nCases: {', '.join(ids[:_CASES_SHOWN])}{more}")
    if findings:
        print_line("\n--json lists every case, and the run's page in the dashboard links to them.")


def register(app: typer.Typer) -> None:
    app.command("list")(list_names)
    app.command()(download)
    app.command()(demo)
    app.command()(catalogue)
    app.command()(audit)
    app.command()(reported)
