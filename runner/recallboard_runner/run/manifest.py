"""A run's manifest: what was run, on what, and with which code and files."""

import hashlib
import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from itertools import islice, product
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from recallboard_runner.benchmarks.selection import Prepared
from recallboard_runner.contracts import Capabilities
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.presets import run_name, tuned_on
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
_HASHED_BYTES = 64_000_000
_MOST_IN_A_FOLDER = 1000
# A new key must not keep a run from being resumed.
_KEY_FILE = re.compile(r"/(\.[^/]*|token|[^/]*credentials[^/]*|\.(aws|azure|git|kube|ssh)/.*)$")
_OURS = ("recallboard_runner", "recallboard_store")
_CODE = (".py", ".pyc", ".so", ".pyd")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", *map(sysconfig.get_path, ("stdlib", "purelib")))

# By the source file whose code opened them, since a module is imported once for all its runs.
_opened: dict[str, set[Path]] = defaultdict(set)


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
    named = _named_paths([getattr(spec, f"{role}_options") for role in ROLES], run.folder)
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
    inside = [str(path) for path in _sources(run.setup) if path.resolve().is_relative_to(root)]
    if changed == "" and inside:
        changed = git("ls-files", "--others", "--exclude-standard", "--", *inside)
    commit, _, committed_at = head.partition(" ")
    return {
        "project_commit": commit,
        "project_committed_at": committed_at,
        "project_branch": git("branch", "--show-current") or None,
        "project_dirty": None if changed is None else bool(changed),
    }


def _sources(setup: Setup) -> list[Path]:
    return [path for code in setup.code.values() for path in code.files.values()]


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


@cache
def watch_opened_files() -> None:
    """From now on, for the life of the process, so that `files_read` knows them."""
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    reads = event == "sqlite3.connect" or (event == "open" and not arguments[2] & os.O_WRONLY)
    if not reads or not isinstance(arguments[0], str | os.PathLike):
        return
    if (name := os.fsdecode(arguments[0])).endswith(_CODE) or name.startswith(_SYSTEM):
        return
    frame = sys._getframe().f_back
    with suppress(OSError):  # The working folder may be gone.
        while frame and not str(frame.f_globals.get("__package__")).startswith(_OURS):
            _opened[frame.f_code.co_filename].add(Path(name).absolute())
            frame = frame.f_back


def _named_paths(options: Any, folder: Path) -> Iterator[Path]:
    """The files and folders that options name, whole or as a word of a command."""
    if isinstance(options, dict | list):
        for each in options.values() if isinstance(options, dict) else options:
            yield from _named_paths(each, folder)
    elif isinstance(options, str):
        for word in {options, *options.replace("=", " ").split()}:
            with suppress(OSError, ValueError, RuntimeError):  # Most words are no paths.
                if word.strip("./~") and (folder / (path := Path(word).expanduser())).exists():
                    yield path


def files_read(run: Prepared, since: float) -> dict[str, str]:
    """Fingerprints of the data that plug-ins opened or their options name, such as weights.

    What has changed `since` the run began is its output.
    """
    spec, folder, found = run.setup.spec, run.folder, {}
    named = _named_paths([spec.memory_options, spec.reader_options, spec.judge_options], folder)
    opened = (path for source in _sources(run.setup) for path in _opened[str(source)].copy())
    for path in {folder / each for each in (*named, *opened)}:
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        with suppress(OSError):
            is_key = path.is_file() and _KEY_FILE.search(path.as_posix())
            if not is_key and all(each.stat().st_mtime < since for each in _within(path)):
                found[str(name)] = _fingerprint(path)
    return found


def changed_files(manifest: Manifest, folder: Path) -> list[Path]:
    """Those that differ or are gone. Each is looked for in `folder`, then where the run began."""
    changed, began_in = [], Path(manifest.working_folder or "")
    for name, fingerprint in manifest.files_read.items():
        path = folder / name if (folder / name).exists() else began_in / name
        if _fingerprint(path) != fingerprint:
            changed.append(path)
    return changed


def _within(path: Path) -> list[Path]:
    """The path, and what it holds if it is a folder."""
    found = islice(path.rglob("*"), _MOST_IN_A_FOLDER) if path.is_dir() else ()
    return [path, *sorted(each for each in found if "__pycache__" not in each.parts)]


def _fingerprint(path: Path) -> str:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _HASHED_BYTES:
            return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    files = filter(os.path.isfile, _within(path))
    return content_hash([(each.name, each.stat().st_size, each.stat().st_mtime) for each in files])
