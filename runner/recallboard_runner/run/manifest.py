"""A run's manifest: what was run, on what, and with which code."""

import os
import platform
import subprocess
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from itertools import product
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from recallboard_runner.benchmarks.selection import Prepared
from recallboard_runner.contracts import Capabilities
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.presets import run_name, tuned_on
from recallboard_runner.run.plug_in_data import named_paths, source_files
from recallboard_runner.secrets import storable
from recallboard_runner.spec import NONE, ROLES, RunSpec, run_command
from recallboard_store.format.manifest import (
    OPERATIONAL_SETTINGS,
    Manifest,
    case_set_hash,
    content_hash,
)
from recallboard_store.format.records import CaseRecord

# Of Recallboard itself. An installed copy has only its version.
_CHECKOUT = Path(__file__).parents[3]
_PACKAGES = ("recallboard", "openai", "genai-prices", "PyStemmer", "onnxruntime", "numpy")
_LATER = {"context_tokens", "method_seed", "tags", "batch", "rpm", "tpm", "split", "history_tokens"}


def planned_rows(run: Prepared) -> list[CaseRecord]:
    rows = []
    for repeat, case in product(range(run.setup.spec.repeat), run.selection.cases):
        fields = case._asdict()
        del fields["judge_calls"]
        rows.append(CaseRecord(case_id=fields.pop("id"), repeat=repeat, **fields))
    return rows


def prompt_hashes(setup: Setup) -> dict[str, str]:
    hashes = dict(setup.judge.prompt_hashes) if setup.judge else {}
    if setup.reader and (template := setup.reader.capabilities.template):
        hashes["reader"] = content_hash(template)
    return hashes


def new_manifest(run: Prepared) -> Manifest:
    asked, setup, inventory, selection = run.asked, run.setup, run.inventory, run.selection
    spec, benchmark = setup.spec, setup.benchmark
    named = named_paths([getattr(spec, f"{role}_options") for role in ROLES], run.folder)
    needs_folder = setup.source_hashes or any(named)
    stored = spec.model_dump(mode="json") | {"data": None if benchmark.synthetic else str(run.data)}
    # Unused, the later settings stay out, so that a spec keeps the hash it had before them.
    for key in _LATER - spec.model_dump(include=_LATER, exclude_defaults=True).keys():
        del stored[key]
    shaping = {key: value for key, value in stored.items() if key not in OPERATIONAL_SETTINGS}
    manifest = Manifest(
        name=spec.name or storable(_default_name(asked, setup)),
        benchmark=spec.benchmark,
        synthetic=benchmark.synthetic,
        dataset_checksum=inventory.checksum,
        packed_checksum=inventory.packed_checksum,
        dataset_release=benchmark.releases.get(inventory.checksum),
        case_set=case_set_hash(case.id for case in selection.counted),
        subset=selection.subset,
        memory=spec.memory,
        reader=spec.reader,
        judge_id=setup.judge.id if setup.judge else None,
        primary=setup.judge.primary if setup.judge else "recall",
        top_k=spec.top_k,
        seed=spec.seed,
        repeats=spec.repeat,
        bootstrap_resamples=spec.bootstrap_resamples,
        spec=stored,
        spec_hash=content_hash(shaping),
        command=run_command(asked),
        prompt_hashes=prompt_hashes(setup),
        source_hashes=setup.source_hashes,
        source_texts=setup.source_texts,
        tuned_on=tuned_on(spec, selection.history_ids),
        sees_gold=setup.memory.capabilities.sees_gold,
        versions=versions(setup),
        commit=_git(_CHECKOUT, "rev-parse", "HEAD") if (_CHECKOUT / ".git").exists() else None,
        run_tags=spec.tags,
        machine={
            "system": platform.system(),
            "processor": platform.machine(),
            "cores": os.cpu_count(),
            "python": platform.python_version(),
        },
        warnings=_warnings(run),
        working_folder=str(run.folder) if needs_folder else None,
        **_project_fields(run),
    )
    for component in filter(None, (setup.reader, setup.judge)):
        _note_hidden_spend(manifest, component.name, component.capabilities)
    note_capabilities(manifest, setup.memory.capabilities)
    return manifest


def note_capabilities(manifest: Manifest, capabilities: Capabilities) -> bool:
    """Enter what the memory says of itself. True if that changes the run's name or figures."""
    memory, before = manifest.memory, (manifest.name, manifest.spend_visible)
    if memory and capabilities.version:
        manifest.versions[memory] = storable(capabilities.version)
    _note_hidden_spend(manifest, memory, capabilities)
    # A system that ran below its strength says so wherever its name is shown.
    for part, reason in capabilities.missing_parts.items():
        if part not in manifest.missing_parts:
            manifest.missing_parts[part] = reason = storable(reason)
            manifest.name += f" [{part}]"
            manifest.warnings.append(f"{memory} did not run at full strength ({part}): {reason}")
    return before != (manifest.name, manifest.spend_visible)


def _note_hidden_spend(manifest: Manifest, name: str | None, capabilities: Capabilities) -> None:
    if manifest.spend_visible and not capabilities.cost_visible:
        manifest.spend_visible = False
        if manifest.spec["max_usd"] is not None:
            manifest.warnings.append(f"--max-usd cannot cap what {name} spends out of our sight.")


def _default_name(asked: RunSpec, setup: Setup) -> str:
    spec = setup.spec
    answering = filter(None, (setup.memory, setup.reader))
    models = [model.name for each in answering for model in each.capabilities.models]
    name = run_name(spec.preset, models) if spec.preset else setup.memory.short_name
    details = [] if spec.preset else [label] if (label := setup.memory.capabilities.label) else []
    if not details:
        settings = asked.memory_options.items()
        details = [f"{key}={value}" for key, value in settings if len(str(value)) <= 16][:3]
    if "top_k" in asked.model_fields_set and spec.top_k != RunSpec.model_fields["top_k"].default:
        details.append(f"k={spec.top_k}")
    if spec.context_tokens:
        details.append(f"{spec.context_tokens:,} tokens")
    if spec.history_tokens:
        details.append(f"{spec.history_tokens:,}-token histories")
    if spec.method_seed is not None:
        details.append(f"seed {spec.method_seed}")
    if details:
        name += f" ({', '.join(details)})"
    return f"{name} + {setup.reader.short_name}" if setup.reader else name


def versions(setup: Setup) -> dict[str, str]:
    version = setup.memory.capabilities.version
    return _package_versions() | ({setup.memory.name: storable(version)} if version else {})


@cache
def _package_versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _git(folder: Path, *arguments: str) -> str | None:
    """None if git is missing or fails, as it does outside a repository."""
    command = ["git", "-C", str(folder), "--no-optional-locks", *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(command, stdin=DEVNULL, stderr=DEVNULL, timeout=20)
        return output.decode(errors="replace").strip()
    return None


def _project_fields(run: Prepared) -> dict[str, Any]:
    """Of the user's repository. Untracked files make it dirty only if they are plug-ins."""
    git = partial(_git, run.folder)
    head = git("log", "-1", "--no-show-signature", "--format=%H %cI")
    if not head or not (root := git("rev-parse", "--show-toplevel")):
        return {}
    changed = git("status", "--porcelain", "--untracked-files=no")
    inside = [str(path) for path in source_files(run.setup) if path.resolve().is_relative_to(root)]
    if changed == "" and inside:
        changed = git("ls-files", "--others", "--exclude-standard", "--", *inside)
    commit, _, committed_at = head.partition(" ")
    return {
        "project_commit": commit,
        "project_committed_at": committed_at,
        "project_branch": git("branch", "--show-current") or None,
        "project_dirty": None if changed is None else bool(changed),
    }


def _warnings(run: Prepared) -> list[str]:
    asked, setup, inventory, selection = run.asked, run.setup, run.inventory, run.selection
    spec, warnings = setup.spec, [*setup.warnings, *inventory.notes]
    histories = {case.history_id for case in selection.counted}
    able = setup.memory.capabilities
    covered = sum(inventory.histories[id].turns <= spec.top_k for id in histories)
    is_control = able.sees_gold or spec.memory == NONE
    if covered and able.ranked and not is_control and not spec.context_tokens:
        warnings.append(
            f"Top-k {spec.top_k} covers the whole of {covered} of {len(histories)} histories, "
            "so recall there says little about the memory."
        )
    if setup.judge is None and not any(case.gold_turns for case in selection.cases):
        warnings.append("These cases name no gold turns, so retrieval alone cannot be ranked.")
    if asked.judge not in (None, spec.judge):
        warnings.append(f"The judge '{asked.judge}' was not used, because this run has no reader.")
    return warnings
