"""`check-memory`, `fit-router` and `check-bundle`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from recallboard_runner import say
from recallboard_runner.cli import options as shared
from recallboard_runner.cli.options import open_store, print_json
from recallboard_store.display import MISSING, count, dollars, percent, points, points_range
from recallboard_store.errors import InputError


def check_memory(
    context: typer.Context,
    memory: Annotated[str, Argument(metavar="NAME", help="A name, file.py:Class or module:Class.")],
    settings: shared.SetOption = None,
    base_url: shared.BaseUrlOption = None,
    price: shared.PriceOption = None,
    max_usd: shared.MaxUsdOption = None,
    timeout: shared.TimeoutOption = None,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Check that a memory's scores can be trusted."""
    from recallboard_runner.check_memory import check_memory

    report = check_memory(**shared.given_fields(context.params))
    if as_json:
        print_json(report.as_json())
    else:
        print(report.as_text())
    raise typer.Exit(0 if report.ok else 1)


def fit_router(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="One run for each route.")],
    out: Annotated[Path | None, Option(metavar="FILE.json", help="Write the table here.")] = None,
    predictions: Annotated[
        str | None, Option(metavar="RUN", help="A routed run, for its classifier's labels.")
    ] = None,
    folds: Annotated[int, Option(metavar="N", min=2, help="Folds of whole histories.")] = 5,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Fit a routing table from stored runs, and estimate its gain."""
    from recallboard_store import routing as from_runs
    from recallboard_store.format.disk import write_bytes, writing_to
    from recallboard_store.formats import json_bytes
    from recallboard_store.store import open_run

    if out and out.suffix.lower() != ".json":
        raise InputError("The table is written as JSON. Give --out a name that ends in .json.")
    opened = open_store(store)
    routed = open_run(opened, predictions) if predictions else None
    fit = from_runs.fit_router([open_run(opened, run) for run in runs], routed, folds)
    (print_json if as_json else _print_fit)(fit)
    if out:
        with writing_to(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(out, json_bytes(fit["table"]))
        say(f"Use it with: --{fit['role']} router --set {fit['role']}.table={out}")


def _print_fit(fit: dict[str, Any]) -> None:
    from recallboard_runner.cli.terminal import print_line, print_table

    routes, policies, metric = fit["routes"], fit["policies"], fit["metric"]
    size = f"{count(fit['n'], 'case')} in {count(fit['histories'], 'history', 'histories')}"
    print_line(f"A {fit['role']} table, fitted by {metric} on {size}", "bold")
    rows = [
        [name, r["run_id"], percent(r["quality"]), dollars(r["usd"])] for name, r in routes.items()
    ]
    print_table(["Route", "Run", metric, "Cost a question"], rows, left=2)
    print_line()
    rows = [
        [name, *each["route"].values(), *(percent(e["quality"]) for e in each["expected"].values())]
        for name, each in fit["table"]["categories"].items()
    ]
    print_table(["Category", *policies, *routes], rows, left=1 + len(policies))
    print_line(f"\nGain in points over always taking {fit['best_single']}", "bold")
    headings = ["Policy", "Verdict", "Cross-fitted", "95% interval", "Cost a question", "In-sample"]
    print_table(headings, [[name, *_gain(each)] for name, each in policies.items()], left=2)
    print_line("\n".join(fit["notes"]), "dim")


def _gain(policy: dict[str, Any]) -> list[str]:
    held_out = policy["cross_fitted"] or {}
    gain = points(held_out.get("gain")), points_range(held_out.get("ci"))
    usd = dollars(held_out.get("usd_per_case"), MISSING)
    return [held_out.get("verdict", MISSING), *gain, usd, points(policy["in_sample_gain"])]


def check_bundle(
    folder: Annotated[Path, Argument(metavar="DIR", help="Published results, or one run in them.")],
    rerun: Annotated[bool, Option("--rerun", help="Also make each run again.")] = False,
    data: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A dataset, or its folder. Can be repeated.")
    ] = None,
    base_url: shared.BaseUrlOption = None,
    max_usd: shared.MaxUsdOption = None,
    trust: shared.TrustOption = False,
    store: shared.StoreOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Check published figures against their cases.

    Exits with 1 if any differ.
    """
    from recallboard_runner import bundle as checking
    from recallboard_runner.cli.running import output_to_stderr
    from recallboard_runner.cli.terminal import print_line
    from recallboard_store.format.disk import store_path

    places = [path.expanduser().absolute() for path in data or ()]
    rerunning = checking.Rerunning(store_path(store).absolute(), places, base_url, max_usd, trust)
    with output_to_stderr():
        runs = checking.check_bundle(folder, rerunning if rerun else None)
    ok = not any(run["problems"] for run in runs)
    if as_json:
        print_json({"ok": ok, "runs": runs})
    for run in () if as_json else runs:
        if run["problems"]:
            print_line(f"{run['run_id']}: failed", "red")
            print_line("\n".join(f"  {problem}" for problem in run["problems"][:10]))
            continue
        text = f"{run['run_id']}: {run['figures']:,} figures follow from the cases."
        if run["rerun"]:
            text += f" The rerun scores every case the same: {percent(run['rerun']['value'])}."
        print_line(text)
    raise typer.Exit(0 if ok else 1)


def register(app: typer.Typer) -> None:
    app.command("check-memory")(check_memory)
    app.command("fit-router")(fit_router)
    app.command("check-bundle")(check_bundle)
