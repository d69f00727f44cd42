"""A run's `manifest.json`: what was run, on what, and how it ended."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from recallboard_store.errors import StoreError
from recallboard_store.format.disk import MANIFEST_FILE as MANIFEST_FILE
from recallboard_store.format.disk import write_bytes

FORMAT_VERSION = 1

# Settings that change how a run is carried out or named, but not what it measures.
OPERATIONAL_SETTINGS = frozenset(
    {"name", "data", "concurrency", "max_usd", "cache", "workers", "scheduler", "timeout"}
    | {"retries", "bootstrap_resamples", "baseline_ms", "tags", "batch", "rpm", "tpm"}
)

RunStatus = Literal["running", "incomplete", "complete"]
StopKind = Literal["cap", "interrupted", "other"]
Primary = Literal["accuracy", "score", "recall"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def content_hash(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def case_set_hash(case_ids: Iterable[str]) -> str:
    return content_hash(sorted(set(case_ids)))


class Manifest(BaseModel):
    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    run_id: str = ""
    name: str
    origin: Literal["measured", "imported"] = "measured"
    status: RunStatus = "running"
    stop_reason: str | None = None
    stop_kind: StopKind | None = None
    created_at: str = Field(default_factory=now)
    finished_at: str | None = None
    parent_run: str | None = None

    benchmark: str
    synthetic: bool = False
    dataset_checksum: str | None = None
    # Of the files as they lie on disk, if any is compressed.
    packed_checksum: str | None = None
    dataset_release: str | None = None
    case_set: str
    # Says how the cases were narrowed, such as "sample of 50"; null for the default full set.
    subset: str | None = None
    memory: str | None = None
    reader: str | None = None
    # The judge's model and prompt hash. Null when there is none or, for imports, it is unknown.
    judge_id: str | None = None
    primary: Primary = "accuracy"
    # For a run known only by its scores: the retrieval metric that the `score` column holds.
    score_name: str | None = None
    top_k: int | None = None
    seed: int | None = None
    repeats: int = 1
    bootstrap_resamples: int = 10_000
    # False for imported answers that nobody has judged yet.
    has_verdicts: bool = True
    # False when part of the spend happened where the ledger could not see it.
    spend_visible: bool = True
    # True when the user chose to run without a cap on spending.
    no_cap: bool = False

    spec: dict[str, Any] = Field(default_factory=dict)
    spec_hash: str | None = None
    command: str | None = None
    # Where the run began, if its spec names files relative to there.
    working_folder: str | None = None
    prompt_hashes: dict[str, str] = Field(default_factory=dict)
    # Of each plug-in's files.
    source_hashes: dict[str, str] = Field(default_factory=dict)
    # By path, the hash of each data file that a plug-in opened.
    files_read: dict[str, str] = Field(default_factory=dict)
    # Parts of the memory that were off: the words in the run's name, and the reason.
    missing_parts: dict[str, str] = Field(default_factory=dict)
    # Per model: the name it was served under and the parameters it accepted.
    models: dict[str, dict[str, Any]] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    # Recallboard's own commit. The four after it describe the user's repository.
    commit: str | None = None
    project_commit: str | None = None
    project_dirty: bool | None = None
    project_branch: str | None = None
    project_committed_at: str | None = None
    run_tags: dict[str, str] = Field(default_factory=dict)
    machine: dict[str, Any] = Field(default_factory=dict)
    # By table, the CRC-32 of its Parquet file. DuckDB does not check the files' own checksums.
    table_checksums: dict[str, int] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    # By role, for plug-ins that have no file, such as a notebook's.
    source_texts: dict[str, str] = Field(default_factory=dict)
    # True for a control that was told the gold evidence.
    sees_gold: bool = False
    # Says which of its cases the memory was tuned on. Empty for none, and null in older runs.
    tuned_on: str | None = None

    # Of an import: the ids that its file lists twice, and the dataset's that it lacks.
    duplicated_cases: list[str] = Field(default_factory=list)
    missing_cases: list[str] = Field(default_factory=list)
    # Of an import: what its times and costs include, where that is not what ours do.
    latency_covers: str | None = None
    cost_covers: str | None = None
    # What an audit found in texts that the run does not hold.
    text_findings: list[dict[str, Any]] = Field(default_factory=list)
    # Of a run from the catalogue: its system, who ran it, its source and its checksum.
    published: dict[str, Any] | None = None

    def save(self, folder: Path) -> None:
        try:
            content = self.model_dump_json(indent=2).encode()
        except ValueError:  # A lone surrogate, which is not valid in UTF-8.
            text = json.dumps(self.model_dump(), indent=2, default=str, ensure_ascii=False)
            content = text.encode(errors="replace")
        write_bytes(folder / MANIFEST_FILE, content)

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_FILE
        try:
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"Run {folder.name} has format {fields['format_version']}, and this release "
                    f"reads up to format {FORMAT_VERSION}. Upgrade Recallboard to open it."
                )
            # The folder names the run, so a renamed copy is a run of its own.
            return cls.model_validate({**fields, "run_id": folder.name})
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise StoreError(
                f"{path} is damaged ({cause}). Restore it from a copy, or remove the run's folder."
            ) from error
