"""Gathers what a run's command names: its settings, its files and the versions that it ran on."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from recallboard_runner.config.references import IN_PROCESS
from recallboard_runner.config.secrets import redact
from recallboard_runner.config.spec import ROLES, parse_spec
from recallboard_runner.engine.manifest import prompt_hashes
from recallboard_runner.files.working_folder import working_in
from recallboard_runner.plugins.loading import is_file_reference
from recallboard_runner.plugins.registry import REGISTRIES
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.plugins.sources import package_of
from recallboard_runner.workflows.bundle.requirements import requirements
from recallboard_store.errors import InputError
from recallboard_store.export.publishing.scrubbing import without_paths
from recallboard_store.format.manifest import Manifest, content_hash

BUNDLE_FORMAT = 1
BUNDLE_FILE = "bundle.json"
FILES = "files"
_LARGEST_FILE = 1_000_000
# How this machine carried the run out, and a preset, whose settings the spec already holds.
_LEFT_OUT = {"workers", "scheduler", "preset", "tags"}
_KEY = re.compile(
    r"\b(sk-[\w-]{20,}|AIza[\w-]{30,}|(gsk|hf|ghp)_\w{30,}|AKIA[A-Z0-9]{16})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
    # A long mix of letters and digits that is assigned to a name such as api_key.
    r"""|(?i:(api[_-]?key|secret|token|password)["']?\s*[:=]\s*["']|Bearer )"""
    r"(?=[\w.+/-]*\d)(?=[\w.+/-]*[a-z])[\w.+/-]{20,}"
)


class Bundle(BaseModel):
    """`bundle.json`."""

    bundle_format: int = BUNDLE_FORMAT
    # Its paths count from the folder `files`.
    spec: dict[str, Any]
    # A path within the run's folder → the hash of that file.
    hashes: dict[str, str] = {}
    # Files that the spec names and the bundle lacks, such as the dataset.
    needs: list[str] = []
    # Set if the run cannot be made again from the bundle.
    obstacle: str | None = None


def text_hash(content: bytes) -> str:
    """The same on every system, though git may change the line endings."""
    return content_hash(content.replace(b"\r\n", b"\n").hex())


def bundle_files(manifest: Manifest) -> dict[str, bytes]:
    """By their paths within the run's published folder. Nothing is written."""
    packer = _Packer(manifest)
    if manifest.origin != "measured" or "memory" not in manifest.spec:
        bundle = Bundle(spec={}, obstacle="It was imported, so it was never run here.")
    else:
        with working_in(manifest.working_folder):
            bundle = packer.pack()
    files = {f"{FILES}/{name}": content for name, content in packer.files.items()}
    if bundle.spec:
        files["requirements.txt"] = requirements(manifest, packer.files).encode()
    bundle.hashes = {name: text_hash(content) for name, content in files.items()}
    files[BUNDLE_FILE] = (bundle.model_dump_json(indent=2) + "\n").encode()
    for name, content in files.items():
        text = content.decode(errors="replace")
        if redact(text) != text or _KEY.search(text):
            raise InputError(
                f"{name} of run {manifest.run_id} seems to hold a key, so nothing was published. "
                "Read the key from the environment, and make the run again."
            )
    return files


@dataclass
class _Packer:
    manifest: Manifest
    files: dict[str, bytes] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)

    def pack(self) -> Bundle:
        spec = {key: value for key, value in self.manifest.spec.items() if key not in _LEFT_OUT}
        if in_process := [role for role in ROLES if str(spec[role]).startswith(IN_PROCESS)]:
            for role, text in self.manifest.source_texts.items():
                self.files[f"{role}.py.txt"] = text.encode()
            return Bundle(
                spec=without_paths(spec),
                obstacle=f"Its {in_process[0]} was a Python object, and has no file.",
            )
        setup = self._unchanged_setup(spec)
        for code in setup.code.values():
            for name, path in code.files.items():
                self._add(name, path)
        for role in ROLES:
            spec[role] = self._relative(REGISTRIES[role].reference(spec[role]))
            options = f"{role}_options"
            spec[options] = self._with_relative_paths(spec[options], is_data=role == "benchmark")
        if spec["data"]:
            spec["data"] = self._needed(Path(spec["data"]))
        return Bundle(spec=spec | {"name": without_paths(self.manifest.name)}, needs=self.needs)

    def _unchanged_setup(self, spec: Mapping[str, Any]) -> Setup:
        manifest = self.manifest
        try:
            setup = resolve(parse_spec(spec))
        except InputError as error:
            raise InputError(f"Run {manifest.run_id} cannot be bundled. {error}") from None
        now = setup.source_hashes | prompt_hashes(setup)
        before = manifest.source_hashes | manifest.prompt_hashes
        if manifest.parent_run:  # Its judge is not its parent's, and is vouched for by its id.
            before = {name: each for name, each in before.items() if not name.startswith("judge:")}
        changed = [name for name, digest in before.items() if now.get(name) != digest]
        if setup.judge and setup.judge.id != manifest.judge_id and setup.code["judge"].files:
            changed.append("judge")
        if changed:
            raise InputError(
                f"Run {manifest.run_id} cannot be bundled, because its code or a prompt has "
                f"changed since ({', '.join(changed)}). Restore it, or make the run again."
            )
        return setup

    def _with_relative_paths(self, value: Any, *, is_data: bool) -> Any:
        if isinstance(value, dict):
            return {
                key: self._with_relative_paths(each, is_data=is_data) for key, each in value.items()
            }
        if isinstance(value, list):
            return [self._with_relative_paths(each, is_data=is_data) for each in value]
        if not isinstance(value, str):
            return value
        if is_file_reference(value):
            return self._relative(value)
        path = Path(os.path.expanduser(value))  # noqa: PTH111 - these two never raise
        if not os.path.isfile(path):  # noqa: PTH113
            return without_paths(value)
        if is_data or not _is_shareable(path):
            return path.name if os.access(path, os.X_OK) else self._needed(path)
        self._add(path.name, path)
        return path.name

    def _relative(self, name: str) -> str:
        if not is_file_reference(name):
            return name
        place, _, attribute = name.rpartition(":")
        path = Path(place).expanduser().resolve()
        root = package_of(path)[0]
        # A file in a package keeps its place there, so that its relative imports work.
        packages = [at / "__init__.py" for at in path.parents if root in at.parents]
        for each in (path, *packages):
            self._add(each.relative_to(root).as_posix(), each)
        return f"{path.relative_to(root).as_posix()}:{attribute}"

    def _needed(self, path: Path) -> str:
        self.needs.append(path.name)
        return path.name

    def _add(self, name: str, path: Path) -> None:
        content = path.read_bytes()
        if self.files.setdefault(name, content) != content:
            raise InputError(
                f"Run {self.manifest.run_id} uses two different files called {name}. Rename one."
            )


def _is_shareable(path: Path) -> bool:
    if path.name.startswith(".") or path.suffix == ".env" or path.stat().st_size > _LARGEST_FILE:
        return False
    return b"\0" not in path.read_bytes()
