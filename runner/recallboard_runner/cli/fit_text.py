"""A fitted routing table in the terminal."""

from typing import Any

from recallboard_runner.cli.terminal import print_line, print_table
from recallboard_store.display import MISSING, count, dollars, percent, points, points_range


def print_fit(fit: dict[str, Any]) -> None:
    routes, policies = fit["routes"], fit["policies"]
    print_line(
        f"A {fit['role']} table, fitted by {fit['metric']} on {count(fit['n'], 'case')} in "
        f"{count(fit['histories'], 'history', 'histories')}",
        "bold",
    )
    rows = [
        [name, each["run_id"], percent(each["quality"]), dollars(each["usd"])]
        for name, each in routes.items()
    ]
    print_table(["Route", "Run", fit["metric"], "Cost a question"], rows, left=2)
    print_line()
    rows = [
        [
            name,
            *each["route"].values(),
            *(percent(one["quality"]) for one in each["expected"].values()),
        ]
        for name, each in fit["table"]["categories"].items()
    ]
    print_table(["Category", *policies, *routes], rows, left=1 + len(policies))
    print_line()
    print_line(f"Gain in points over always taking {fit['best_single']}", "bold")
    print_table(
        ["Policy", "Verdict", "Cross-fitted", "95% interval", "Cost a question", "In-sample"],
        [_gain(name, each) for name, each in policies.items()],
        left=2,
    )
    for note in fit["notes"]:
        print_line(note, "dim")


def _gain(policy: str, figures: dict[str, Any]) -> list[str]:
    held_out = figures["cross_fitted"] or {}
    return [
        policy,
        held_out.get("verdict", MISSING),
        points(held_out.get("gain")),
        points_range(held_out.get("ci")),
        dollars(held_out.get("usd_per_case"), MISSING),
        points(figures["in_sample_gain"]),
    ]
