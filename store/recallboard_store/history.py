"""How a configuration's result, cost and latency moved over a project's commits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal, TypedDict, TypeVar

from recallboard_store.errors import RecallboardError
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.gate import Baseline, Flip, changes_since, same_data
from recallboard_store.results import Difference, Summary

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


def tracks(runs: Iterable[Summary]) -> list[Track]:
    """The longest first."""
    found = []
    for (benchmark, first_name), members in _namesakes(runs).items():
        for metric in dict.fromkeys(run["primary"]["metric"] for run in members):
            alike = [run for run in members if run["primary"]["metric"] == metric]
            names = {run["name"] for run in alike}
            name = names.pop() if len(names) == 1 else first_name
            found.append(Track(benchmark=benchmark, name=name, metric=metric, runs=alike))
    return sorted(found, key=lambda track: (-len(track["runs"]), track["runs"][0]["created_at"]))


def runs_named_like(runs: Iterable[Summary], run_id: str) -> list[Summary]:
    """The runs of a track, together with those of its name under any other metric."""
    named = _namesakes(runs).values()
    return next((each for each in named if any(run["run_id"] == run_id for run in each)), [])


def _namesakes(runs: Iterable[Summary]) -> dict[tuple[str, str], list[Summary]]:
    """A renamed run stays with the runs of its first name, unless it took the name of others."""
    own = (run for run in runs if run["origin"] == "measured" and not run["published"])
    runs = [run for run in own if run["status"] == "complete"]
    in_use = {(run["benchmark"], run["name"]) for run in runs if run["name"] == run["first_name"]}
    found: dict[tuple[str, str], list[Summary]] = defaultdict(list)
    for run in runs:
        name = run["name"] if (run["benchmark"], run["name"]) in in_use else run["first_name"]
        found[run["benchmark"], name].append(run)
    return {key: sorted(each, key=_order) if each[1:] else each for key, each in found.items()}


def history(store: Path, runs: Sequence[Summary]) -> list[Point]:
    """Each run against the one before it, by the test that the gate uses."""
    return [_point(store, run, before) for before, run in zip([None, *runs], runs, strict=False)]


def _point(store: Path, run: Summary, before: Summary | None) -> Point:
    changes, note = None, None
    if before:
        try:
            by_content = not same_data(run, before["dataset_checksum"])
            baseline = Baseline.of(StoredRun(store / before["run_id"]), before, hashes=by_content)
            changes = changes_since(baseline, StoredRun(store / run["run_id"]), run)
        except RecallboardError as error:
            note = f"Not compared with the run before. {str(error).partition('. ')[0]}."
    change = changes.difference if changes else None
    if changes and not change:
        note = "Not compared with the run before, which has no question in common."

    def moved(key: Literal["usd_per_correct_ci", "p50_ci"]) -> bool:
        then, now = before[key] if before and change else None, run[key]
        return then is not None and now is not None and (then[1] < now[0] or now[1] < then[0])

    return Point(
        run=run,
        commit=run["project_commit"],
        dirty=run["project_dirty"],
        at=run["project_committed_at"] or run["created_at"],
        previous=before["run_id"] if before else None,
        change=change,
        significant=change is not None and change["verdict"] in ("better", "worse"),
        flipped=changes.flipped if changes else [],
        new_cases=changes.new if changes else 0,
        note=note,
        cost_changed=moved("usd_per_correct_ci"),
        latency_changed=moved("p50_ci"),
    )


def _order(run: Summary) -> tuple[datetime, str]:
    moment = datetime.fromisoformat(run["project_committed_at"] or run["created_at"])
    return moment, run["created_at"]
