"""How a configuration's result, cost and latency moved over a project's commits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypedDict, TypeVar

from recallboard_store.errors import RecallboardError
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.gate import Baseline, Flip, changes_since, same_data
from recallboard_store.results import Difference, Interval, Summary

Run = TypeVar("Run", bound=Summary)


class Track(TypedDict):
    """The complete runs of one name, benchmark and metric, oldest commit first."""

    benchmark: str
    name: str
    metric: str
    runs: list[Summary]


class Point(TypedDict):
    run: Summary
    commit: str | None
    dirty: bool | None
    at: str
    previous: str | None
    # Against the previous run, on the questions that both have. `note` says why there is none.
    change: Difference | None
    significant: bool
    flipped: list[Flip]
    new_cases: int
    note: str | None
    # Whether the interval is clear of the previous run's.
    cost_changed: bool
    latency_changed: bool


def matching(runs: Iterable[Run], tags: Iterable[str] = (), commit: str | None = None) -> list[Run]:
    """`tags` are KEY=VALUE, or KEY for any value. `commit` may be a prefix."""
    wanted = [tuple(part.strip() for part in tag.partition("=")) for tag in tags]

    def matches(run: Summary) -> bool:
        has = run["run_tags"]
        return all(
            has.get(key) == value if equals else key in has for key, equals, value in wanted
        ) and (run["project_commit"] or "").startswith((commit or "").strip().lower())

    return list(filter(matches, runs))


def tracks(runs: Iterable[Summary], *, shortest: int = 1) -> list[Track]:
    """The longest first."""
    found = []
    for (benchmark, first_name), members in _namesakes(runs).items():
        for metric in dict.fromkeys(run["primary"]["metric"] for run in members):
            alike = [run for run in members if run["primary"]["metric"] == metric]
            names = {run["name"] for run in alike}
            name = names.pop() if len(names) == 1 else first_name
            found.append(Track(benchmark=benchmark, name=name, metric=metric, runs=alike))
    long_enough = (track for track in found if len(track["runs"]) >= shortest)
    return sorted(long_enough, key=lambda track: -len(track["runs"]))


def track_of(runs: Iterable[Summary], run_id: str) -> Track | None:
    return next((track for track in tracks(runs) if _holds(track["runs"], run_id)), None)


def runs_named_like(runs: Iterable[Summary], run_id: str) -> list[Summary]:
    """The runs of a track, together with those of its name under any other metric."""
    return next((each for each in _namesakes(runs).values() if _holds(each, run_id)), [])


def _holds(runs: Iterable[Summary], run_id: str) -> bool:
    return any(run["run_id"] == run_id for run in runs)


def _namesakes(runs: Iterable[Summary]) -> dict[tuple[str, str], list[Summary]]:
    """A renamed run stays with the runs of its first name, unless it took the name of others."""
    own = (run for run in runs if run["origin"] == "measured" and not run["published"])
    runs = [run for run in own if run["status"] == "complete"]
    in_use = {(run["benchmark"], run["name"]) for run in runs if run["name"] == run["first_name"]}
    found: dict[tuple[str, str], list[Summary]] = defaultdict(list)
    for run in sorted(runs, key=_order):
        name = run["name"] if (run["benchmark"], run["name"]) in in_use else run["first_name"]
        found[run["benchmark"], name].append(run)
    return found


def history(store: Path, runs: Sequence[Summary]) -> list[Point]:
    """Each run against the one before it, by the test that the gate uses."""
    return [_point(store, run, before) for before, run in zip([None, *runs], runs, strict=False)]


def _point(store: Path, run: Summary, before: Summary | None) -> Point:
    point = Point(
        run=run,
        commit=run["project_commit"],
        dirty=run["project_dirty"],
        at=run["project_committed_at"] or run["created_at"],
        previous=before["run_id"] if before else None,
        change=None,
        significant=False,
        flipped=[],
        new_cases=0,
        note=None,
        cost_changed=False,
        latency_changed=False,
    )
    if before is None:
        return point
    try:
        by_content = not same_data(run, before["dataset_checksum"])
        baseline = Baseline.of(StoredRun(store / before["run_id"]), before, hashes=by_content)
        changes = changes_since(baseline, StoredRun(store / run["run_id"]), run)
    except RecallboardError as error:
        point["note"] = f"Not compared with the run before. {str(error).partition('. ')[0]}."
        return point
    point["change"], point["flipped"] = changes.difference, changes.flipped
    point["new_cases"] = changes.new
    if changes.difference is None:
        point["note"] = "Not compared with the run before, which has no question in common."
        return point
    point["significant"] = changes.difference["verdict"] in ("better", "worse")
    point["cost_changed"] = _apart(before["usd_per_correct_ci"], run["usd_per_correct_ci"])
    point["latency_changed"] = _apart(before["p50_ci"], run["p50_ci"])
    return point


def _order(run: Summary) -> tuple[datetime, str]:
    moment = datetime.fromisoformat(run["project_committed_at"] or run["created_at"])
    return moment, run["created_at"]


def _apart(a: Interval | None, b: Interval | None) -> bool:
    return a is not None and b is not None and (a[1] < b[0] or b[1] < a[0])
