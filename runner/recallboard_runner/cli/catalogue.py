"""Commands about what ships with Recallboard, and what others have published."""

from pathlib import Path
from typing import Annotated

import typer

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import JsonOption, StoreOption, open_store, option, print_json
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.published import AS_PUBLISHED, ONE_JUDGE, groups_in

_CASES_SHOWN = 5


def list_names(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the benchmarks, memories, readers, judges and presets."""
    from recallboard_runner.cli.terminal import print_line, print_table
    from recallboard_runner.plugins import BENCHMARKS, JUDGES, MEMORIES, READERS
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
    """Fetch a benchmark's data, and print where it is."""
    from recallboard_runner.benchmarks import find_data
    from recallboard_runner.plugins.components import load_benchmark
    from recallboard_runner.secrets import load_environment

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
    no_dashboard: Annotated[bool, option("--no-dashboard", None, "Only print.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Open the dashboard on published results and keyless runs."""
    from recallboard_runner.catalogue import add_catalogue
    from recallboard_runner.catalogue.demo import add_our_results, run_demo
    from recallboard_runner.cli.terminal import show
    from recallboard_store.tables.runs import leaderboard_table
    from recallboard_store.tables.studies import field_tables

    opened = open_store(store)
    say("Adding the published runs")
    add_catalogue(opened, offline=True)
    add_our_results(opened)
    keyless = opened.ranked(runs=run_demo(opened.path))
    if as_json:
        print_json(keyless)
    else:
        show(*field_tables(groups_in(AS_PUBLISHED, opened.ranked()))[0], leaderboard_table(keyless))
    if not no_dashboard and not as_json:
        from recallboard_runner.cli.dashboard import dashboard

        dashboard(store=opened.path)


def catalogue(
    as_published: Annotated[
        bool, option("--as-published", None, "Show every study, by its publisher's verdicts.")
    ] = False,
    study: Annotated[str | None, option("--study", "NAME", "Show one study.")] = None,
    fetch: Annotated[str | None, option("--fetch", "RUN", "Only fetch this run's answers.")] = None,
    beside: Annotated[
        list[str] | None, option("--with", "RUN", "Judge RUN by `local`, and rank it with them.")
    ] = None,
    benchmark: shared.OnlyBenchmarkOption = None,
    offline: Annotated[bool, option("--offline", None, "Download nothing.")] = False,
    originals: Annotated[
        Path | None, option("--originals", "FOLDER", "Your copies of the publishers' files.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add the field's published results, and show them by study."""
    from recallboard_runner.catalogue import add_catalogue, fetch_answers, lay_beside
    from recallboard_runner.catalogue.sources import sources
    from recallboard_runner.cli.terminal import show
    from recallboard_store.tables.runs import leaderboard_table
    from recallboard_store.tables.studies import field_tables, study_name

    for kind, given in (("benchmark", benchmark), ("study", study)):
        if given not in (known := {None, *(getattr(each, kind) for each in sources())}):
            raise unknown_name(f"{kind} of the catalogue", given or "", filter(None, known))
    opened = open_store(store)
    if fetch is not None:
        run_id = fetch_answers(opened, fetch, offline=offline, originals=originals)
        print_json({"run_id": run_id}) if as_json else say(f"Run {run_id} has the answers.")
        return
    own = [opened.resolve(run) for run in beside or ()]
    add_catalogue(opened, offline=offline, originals=originals)
    for run_id in own:
        lay_beside(opened, run_id)
    theirs = groups_in(AS_PUBLISHED, opened.ranked(benchmark))
    if as_published or study:
        ranked = [run for run in theirs if run["published"] and study in (None, study_name(run))]
        first = []
    else:
        ranked = groups_in(ONE_JUDGE, opened.ranked(benchmark))
        first = [table for tables in field_tables(theirs) for table in tables]
    if as_json:
        print_json(ranked)
    elif ranked:
        show(*first, leaderboard_table(ranked))
    else:
        show(*first)


def audit(run: shared.RunArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Check a run's cases for what its score does not show."""
    from recallboard_runner.cli.terminal import print_line
    from recallboard_store.display import count

    result = open_store(store).audit(run)
    if result["note"]:
        say(result["note"])
    if as_json:
        print_json(result)
        return
    print_line(f"{result['name']}: {count(len(result['findings']), 'finding')}", "bold")
    for each in result["findings"]:
        shown, others = each["case_ids"][:_CASES_SHOWN], each["count"] - _CASES_SHOWN
        more = f", and {others:,} more (see --json)" if others > 0 else ""
        mark, style = (" (serious)", "bold yellow") if each["serious"] else ("", "bold")
        print_line(f"\n{each['title']}: {each['count']:,}{mark}", style)
        print_line(f"{each['text']}\nCases: {', '.join(shown)}{more}")


def reported(
    benchmark: shared.OnlyBenchmarkOption = None,
    add: Annotated[
        Path | None, option("--add", "FILE", "A table with name, benchmark, accuracy and source.")
    ] = None,
    remove: Annotated[str | None, option("--remove", "NAME", "Remove a row of yours.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List figures that others have published, or add your own."""
    from recallboard_runner.catalogue.reported import read_reported
    from recallboard_runner.cli.terminal import show
    from recallboard_store import reported as catalogue
    from recallboard_store.display import count
    from recallboard_store.format.disk import store_path
    from recallboard_store.tables.runs import reported_table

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
        show(reported_table(rows))


def register(app: typer.Typer) -> None:
    app.command("list")(list_names)
    app.command()(download)
    app.command()(demo)
    app.command()(catalogue)
    app.command()(audit)
    app.command()(reported)
