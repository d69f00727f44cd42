"""Asks the command line what a run would cost or an import would read, and what would stop it."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recallboard_dashboard.launch.jobs import RECALLBOARD, environment, read_error, readable
from recallboard_runner.config.spec import RunSpec
from recallboard_runner.config.spec_text import run_arguments
from recallboard_store.errors import RecallboardError
from recallboard_store.format.writer import new_run_id

_TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Review:
    spec: RunSpec
    # Made here and not at the start, so that starting twice names the same run.
    run_id: str
    problems: list[RecallboardError]
    estimate: dict[str, Any] = field(default_factory=dict)

    @property
    def needs_download(self) -> bool:
        return any(problem.names("download") for problem in self.problems)

    @property
    def unpriced_models(self) -> list[str]:
        return [stage["model"] for stage in self.estimate.get("stages", ()) if stage["usd"] is None]


def review(spec: RunSpec, store: Path) -> Review:
    run_id = new_run_id(spec.name or spec.preset or spec.memory)
    try:
        estimate = dry_run(run_arguments(spec), store)
    except RecallboardError as error:
        return Review(spec, run_id, [error])
    problems = [RecallboardError.from_data(each) for each in estimate["problem_details"]]
    return Review(spec, run_id, problems, estimate)


def dry_run(arguments: Sequence[str], store: Path) -> dict[str, Any]:
    """What `recallboard ARGUMENTS --dry-run` says. Nothing is downloaded."""
    with tempfile.TemporaryDirectory() as folder:
        error_file = Path(folder, "error.json")
        try:
            done = subprocess.run(
                [*RECALLBOARD, *arguments, "--dry-run", "--json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=environment(store, error_file) | {"RECALLBOARD_OFFLINE": "1"},
                timeout=_TIMEOUT_SECONDS,
            )
            return dict(json.loads(done.stdout))
        except subprocess.TimeoutExpired:
            raise RecallboardError("The check took too long. Try it in a terminal.") from None
        except ValueError:
            last_line = readable(done.stderr).rpartition("\n")[2] or "The check failed."
            raise read_error(error_file) or RecallboardError(last_line) from None
