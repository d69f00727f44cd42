"""Decides whether a stopped run may go on, and what its journal says is still to do."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.selection import Prepared
from recallboard_runner.llm import resolve_endpoint
from recallboard_runner.plugins import JUDGES
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.references import IN_PROCESS, as_name
from recallboard_runner.run.answer_key import AnswerKey
from recallboard_runner.run.evidence import journalled_recall
from recallboard_runner.run.history import Recall
from recallboard_runner.run.manifest import prompt_hashes, versions
from recallboard_runner.run.plug_in_data import changed_files
from recallboard_runner.spec import ROLES, ModelSettings, RunSpec, parse_spec
from recallboard_store.errors import InputError, Remedy, Setting, StoreError, unknown_name
from recallboard_store.format.journal import (
    CaseKey,
    Journal,
    Row,
    case_key,
    first_ingests,
    latest_cases,
)
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.writer import RunWriter

# How a run is carried out, and where its parts are. Anything else would be another experiment.
_CHANGEABLE = {*ModelSettings.model_fields, "data", "workers", "scheduler", *ROLES} - {"cache"}


def spec_to_resume(
    manifest: Manifest, journal: Journal, asked: Mapping[str, Any]
) -> tuple[RunSpec, set[str]]:
    """The stored spec with the changes asked for, and the names of the fields that changed."""
    stored = dict(manifest.spec)
    if manifest.origin != "measured" or manifest.parent_run:
        raise InputError(
            f"Run {manifest.run_id} was imported or rejudged, so there is nothing to resume. "
            "Run that command again."
        )
    if not journal.path("plan").exists():
        raise StoreError(
            f"Run {manifest.run_id} has lost its journal folder, so it cannot be resumed. "
            "Restore the folder from a copy, or start the run again."
        )
    # Releases that stored a reader's own context limit stored this default as if it were chosen.
    options = stored["reader_options"]
    if "max_context_tokens" in options and options.get("max_tokens") == 512:
        stored["reader_options"] = options | {"max_tokens": None}
    changes = {key: value for key, value in asked.items() if value is not None}
    if fixed := {key.removesuffix("_options") for key in changes} - _CHANGEABLE:
        raise unknown_name("setting to resume with", min(fixed), _CHANGEABLE)
    if "data" in changes:
        changes["data"] = Path(changes["data"]).expanduser().absolute()
    if manifest.no_cap:
        changes.setdefault("max_usd", math.inf)
    if "prices" in changes:
        changes["prices"] = stored["prices"] | dict(changes["prices"])
    if changes.keys() & {"workers", "scheduler"}:
        changes = {"workers": None, "scheduler": None} | changes
    for role in ROLES:
        _check_given_again(role, changes.get(role), stored[role], manifest.run_id)
        if moved := changes.get(key := f"{role}_options"):
            changes[key] = stored[key] | {
                name: _moved_file(role, name, moved[name]) for name in moved
            }
    return parse_spec(stored | changes), set(changes)


def _check_given_again(role: str, given: Any, name: str, run_id: str) -> None:
    if given is None and name.startswith(IN_PROCESS):
        short = name.rpartition(":")[2]
        raise InputError(
            f"This run's {role} was the Python object {short}, which cannot be imported. Define "
            f'it again, then call recallboard.resume("{run_id}", {role}={short}). The manifest '
            "holds its source."
        )
    if given is not None and as_name(given) != name:
        raise InputError(f"This run's {role} is {name}. For another {role}, start a new run.")


def _moved_file(role: str, option: str, value: Any) -> str:
    """An option may change only to name a file that moved, since a checksum then vouches for it."""
    path = Path(str(value)).expanduser().absolute()
    if role == "memory" or not path.is_file():
        raise InputError(
            f"Cannot set {role}.{option} on resume: --set only gives the new place of a "
            "benchmark's, reader's or judge's file, and that file must exist. For other "
            "settings, start a new run."
        )
    return str(path)


def require_questions(spec: RunSpec) -> None:
    questions = spec.benchmark_options.get("questions")
    if spec.benchmark == "custom" and questions and not Path(questions).exists():
        remedy = Remedy("Give its new place with {}.", Setting("set", "benchmark.questions=FILE"))
        raise InputError(f"{questions} is gone.", remedy=remedy)


def check_unchanged(run: Prepared, writer: RunWriter) -> None:
    """Refuse changes that would mix two experiments, and note the rest."""
    manifest, setup, judge, found = writer.manifest, run.setup, run.setup.judge, run.inventory
    if manifest.dataset_checksum not in {found.checksum, found.packed_checksum} - {None}:
        remedy = Remedy("Give the original with {}.", Setting("data"))
        raise InputError(f"{run.data} is not the data that this run began on.", remedy=remedy)
    judge_changed = (judge.id if judge else None) != manifest.judge_id
    is_free = judge and not judge.capabilities.models and not JUDGES.is_plug_in(judge.name)
    if prompt_hashes(setup) != manifest.prompt_hashes or (judge_changed and not is_free):
        raise InputError(
            "The judge or a prompt has changed since this run began, and one run cannot mix two. "
            "Restore it, or start a new run: the cache keeps the replies that still apply."
        )
    edited = [path.name for path in changed_files(manifest, run.folder) if path.exists()]
    if changed := _changed_code(setup, manifest) + edited:
        if any(not row["retryable"] for row in latest_cases(writer.journal).values()):
            raise InputError(
                f"A plug-in's code or data has changed since the run began ({', '.join(changed)}), "
                "and one run cannot mix two versions. Restore it, or start a new run: the cache "
                "keeps the replies that still apply."
            )
        # No case has finished, so the change may be the fix. Nothing of the old code is kept.
        for table in ("evidence", "ingests"):
            writer.journal.discard(table)
        manifest.source_hashes, manifest.source_texts = setup.source_hashes, setup.source_texts
        manifest.files_read = {}
    if judge and judge_changed:
        # The journal keeps the recalls and replies, so grading them all again costs nothing.
        writer.journal.discard("cases")
        manifest.warnings.append(
            f"Begun under the judge {manifest.judge_id}, which has since changed. Every case is "
            f"graded by {judge.id}."
        )
        manifest.judge_id, manifest.primary = judge.id, judge.primary
    manifest.warnings += [note for note in _drift(setup, manifest) if note not in manifest.warnings]


def _changed_code(setup: Setup, manifest: Manifest) -> list[str]:
    before, now = manifest.source_hashes, setup.source_hashes
    if before:
        return sorted(name for name in before | now if before.get(name) != now.get(name))
    # The first release kept only the hash of the memory's own file.
    digest = manifest.versions.get(f"{setup.memory.short_name} source")
    same = digest is None or any(each.startswith(digest) for each in now.values())
    return [] if same else [f"memory: {setup.memory.name}"]


def _drift(setup: Setup, manifest: Manifest) -> list[str]:
    """Changes that are allowed, since they may be the fix."""
    notes = [
        f"Resumed with {name} {version}, after starting with {manifest.versions[name]}."
        for name, version in versions(setup).items()
        if manifest.versions.get(name, version) != version
    ]
    is_newly_capped = setup.spec.cap is not None and manifest.spec.get("max_usd") is None
    if is_newly_capped and not manifest.spend_visible:
        notes.append("--max-usd cannot cap what this run spends out of our sight.")
    addresses = {each["base_url"] for each in manifest.models.values()}
    for model in setup.models():
        url = resolve_endpoint(model, setup.spec.base_url).base_url
        if model.name in manifest.models and url not in addresses:
            before = manifest.models[model.name]["base_url"]
            notes.append(f"Resumed with {model.name} at {url}, after calling it at {before}.")
    return notes


def share_left(journal: Journal) -> float:
    finished = sum(not row["retryable"] for row in latest_cases(journal).values())
    return 1 - finished / sum(1 for _ in journal.rows("plan"))


class Remaining:
    def __init__(self, journal: Journal, ranked: bool) -> None:
        self._journal, self._ranked = journal, ranked
        latest = latest_cases(journal)
        self.planned: dict[CaseKey, Row] = {case_key(row): row for row in journal.rows("plan")}
        # history → repeat → the cases that are pending or can be retried
        self.cases: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        self.finished = 0
        for key, row in self.planned.items():
            if key in latest and not latest[key]["retryable"]:
                self.finished += 1
            else:
                self.cases[row["history_id"]][row["repeat"]].append(row["case_id"])
        self.second_tries = {key for key, row in latest.items() if "series" in row}
        self.has_succeeded = any(row["status"] == "ok" for row in latest.values())
        self.has_recalled = any(row["recalled"] for row in latest.values())
        self._ingested = set(first_ingests(journal))
        self._recalls = {
            case_key(row): offset
            for offset, row in journal.located_rows("evidence")
            if row.get("replay")
        }

    def recalls(self, key: AnswerKey, repeat: int) -> list[Recall]:
        """The history's journalled recalls whose cases are unfinished."""
        history_id = key.history_id
        unfinished = self.cases[history_id][repeat]
        found = [id for id in unfinished if (id, repeat) in self._recalls]
        if len(found) == len(unfinished) and (history_id, repeat) not in self._ingested:
            found = found[:-1]  # A power cut kept these but lost the ingest: run it again.
        rows = (self._journal.row_at("evidence", self._recalls[id, repeat]) for id in found)
        return [journalled_recall(row, key, self._ranked) for row in rows]
