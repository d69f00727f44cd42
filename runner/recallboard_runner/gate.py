"""Checks a stored run against thresholds and a baseline."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recallboard_store import gate as checks
from recallboard_store.baseline import Baseline
from recallboard_store.errors import InputError
from recallboard_store.export import gate_reports
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

Place = str | os.PathLike[str]


def gate(
    run: str | Summary,
    store: Place | None = None,
    *,
    min: Mapping[str, float] | None = None,
    max: Mapping[str, float] | None = None,
    baseline: Place | None = None,
    save_baseline: Place | None = None,
    junit: Place | None = None,
    markdown: Place | None = None,
    warn_ratio: float = checks.WARN_RATIO,
    fail_ratio: float = checks.FAIL_RATIO,
) -> dict[str, Any]:
    """What `recallboard gate --json` prints. `baseline` is a file or a run."""
    opened = Store(store)
    stored = open_run(opened, run if isinstance(run, str) else run["run_id"])
    summary, against = opened.summary(stored.run_id), None
    if baseline and (Path(baseline).is_file() or Path(baseline).suffix == ".json"):
        against = Baseline.load(Path(baseline))
    elif baseline:
        against = Baseline.of(open_run(opened, str(baseline)), opened.summary(str(baseline)))
    result = checks.gate(
        stored,
        summary,
        floors=min or {},
        ceilings=max or {},
        baseline=against,
        saving=bool(save_baseline),
        warn_ratio=warn_ratio,
        fail_ratio=fail_ratio,
    )
    if save_baseline and result["passed"]:
        Baseline.of(stored, summary).save(Path(save_baseline))
    for path, render in ((junit, gate_reports.junit), (markdown, gate_reports.markdown)):
        if path:
            _write(Path(path), render(result))
    return result


def assert_gate(run: str | Summary, store: Place | None = None, **limits: Any) -> dict[str, Any]:
    """For a test: takes what `gate` takes, and fails with the cases that got worse."""
    __tracebackhide__ = True  # pytest then points at the caller.
    if not any(limits.get(name) for name in ("min", "max", "baseline")):
        raise InputError("Give something to check: min, max or baseline.")
    result = gate(run, store, **limits)
    if not result["passed"]:
        raise AssertionError(gate_reports.failure_text(result))
    return result


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
