"""A published run with all that is needed to make it again, and the check of one."""

import glob
import json
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, Field

from recallboard_runner.benchmarks.selection import prepare
from recallboard_runner.files import working_in
from recallboard_runner.plugins import REGISTRIES
from recallboard_runner.plugins.loading import is_file_reference, package_of
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.references import IN_PROCESS
from recallboard_runner.run import start_run
from recallboard_runner.run.manifest import prompt_hashes
from recallboard_runner.secrets import load_environment, map_texts, redact
from recallboard_runner.spec import ROLES, parse_spec
from recallboard_runner.trust import named_by, require_agreement
from recallboard_store import display, publish
from recallboard_store.credentials import find_credential
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.manifest import Manifest, content_hash
from recallboard_store.scrub import scrub
from recallboard_store.store import Store, open_run
from recallboard_store.tables.sweeps import budget_used

BUNDLE_FORMAT = 1
BUNDLE_FILE = "bundle.json"
FILES = "files"
_LARGEST_FILE = 1_000_000
# How one machine carried the run out, and a preset, whose settings the spec already holds.
_LEFT_OUT = {"workers", "scheduler", "max_usd", "preset", "tags"}
_IMPORT = re.compile(rb"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_distributions = cache(metadata.packages_distributions)

Json = dict[str, Any]


class Bundle(BaseModel):
    """`bundle.json`."""

    bundle_format: int = BUNDLE_FORMAT
    # Its paths count from the folder `files`.
    spec: dict[str, Any]
    # A path within the run's folder → the hash of that file.
    hashes: dict[str, str] = {}
    # Files that the spec names and the bundle lacks, such as the dataset.
    needs: list[Annotated[str, Field(pattern=r"^[^/]+$")]] = []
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
        files["requirements.txt"] = _requirements(manifest, packer.files).encode()
    bundle.hashes = {name: text_hash(content) for name, content in files.items()}
    files[BUNDLE_FILE] = (bundle.model_dump_json(indent=2) + "\n").encode()
    for name, content in files.items():
        text = content.decode(errors="replace")
        if redact(text) != text or find_credential(text):
            raise InputError(
                f"{name} of run {manifest.run_id} seems to hold a key, so nothing was published. "
                "Read the key from the environment, and make the run again."
            )
    return files


class _Packer:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.files: dict[str, bytes] = {}
        self.needs: list[str] = []

    def pack(self) -> Bundle:
        spec = {key: value for key, value in self.manifest.spec.items() if key not in _LEFT_OUT}
        obstacle = "Its settings held a password or key." if find_credential(spec) else None
        for role in filter(lambda role: str(spec[role]).startswith(IN_PROCESS), ROLES):
            obstacle = f"Its {role} was a Python object, and has no file."
            self.files[f"{role}.py.txt"] = self.manifest.source_texts.get(role, "").encode()
        if obstacle:
            return Bundle(spec=scrub(spec, "spec"), obstacle=obstacle)
        setup = self._unchanged_setup(spec)
        for code in setup.code.values():
            for name, path in code.files.items():
                self._add(name, path)
        for role in ROLES:
            spec[role] = self._relative(REGISTRIES[role].reference(spec[role]))
            relative = partial(self._relative_option, is_data=role == "benchmark")
            spec[f"{role}_options"] = map_texts(relative, spec[f"{role}_options"])
        if spec["data"]:
            spec["data"] = self._needed(Path(spec["data"]))
        return Bundle(spec=spec | {"name": scrub(self.manifest.name)}, needs=self.needs)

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

    def _relative_option(self, value: str, *, is_data: bool) -> str:
        if is_file_reference(value):
            return self._relative(value)
        path = Path(os.path.expanduser(value))  # noqa: PTH111 - these two never raise
        if not os.path.isfile(path):  # noqa: PTH113
            return str(scrub(value))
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
                f"Run {self.manifest.run_id} uses two files called {name}. Rename one."
            )


def _is_shareable(path: Path) -> bool:
    if path.name.startswith(".") or path.suffix == ".env" or path.stat().st_size > _LARGEST_FILE:
        return False
    is_private = os.name == "posix" and not path.stat().st_mode & stat.S_IROTH
    return not is_private and b"\0" not in path.read_bytes()


def _requirements(manifest: Manifest, files: Mapping[str, bytes]) -> str:
    """As installed now, except where the manifest recorded what the run itself had."""
    own = {name.partition("/")[0].removesuffix(".py") for name in files}
    imported = {name.decode() for content in files.values() for name in _IMPORT.findall(content)}
    # A built-in system's extra has the system's name.
    waiting, pins = [("recallboard", frozenset({manifest.memory or ""}))], {}
    for module in imported - own - sys.stdlib_module_names:
        waiting += [(each, frozenset()) for each in _distributions().get(module, ())]
    recorded = {canonicalize_name(name): version for name, version in manifest.versions.items()}
    for name, extras in waiting:  # It grows.
        with suppress(metadata.PackageNotFoundError):
            version, needed = _installed(name, extras)
            pins[canonicalize_name(name)] = recorded.get(canonicalize_name(name), version)
            waiting += [each for each in needed if each not in waiting]
    pins.pop(canonicalize_name("recallboard"), None)
    commit = f", commit {manifest.commit}" if manifest.commit else ""
    heading = (
        f"# Python {manifest.machine.get('python', 'unknown')}. Install these, and Recallboard "
        f"{manifest.versions.get('recallboard', '')}{commit}."
    )
    return "\n".join([heading, *(f"{name}=={pins[name]}" for name in sorted(pins))]) + "\n"


@cache
def _installed(name: str, extras: frozenset[str]) -> tuple[str, list[tuple[str, frozenset[str]]]]:
    """A package's version, and the packages and extras that it needs."""
    return metadata.version(name), [
        (each.name, frozenset(each.extras))
        for each in map(Requirement, metadata.requires(name) or ())
        if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras))
    ]


@dataclass
class Rerunning:
    store: Path
    # Files or folders in which to look for what a bundle needs.
    data: Sequence[Path] = ()
    base_url: str | None = None
    # What is left of the cap on all the reruns.
    max_usd: float | None = None
    # Whether the user has agreed beforehand to what each bundle names.
    trusted: bool = False


def check_bundle(folder: Path, rerunning: Rerunning | None = None) -> list[Json]:
    """`folder` is a results folder, or that of one run in it."""
    folder = folder.expanduser().absolute()
    # A summary too damaged to be recognised must not pass for a folder that is not ours.
    places = (folder, *sorted(folder.glob("*/")))
    if not (
        runs := [at for at in places if publish.is_published(at) or (at / BUNDLE_FILE).exists()]
    ):
        raise InputError(f"{folder} holds no published run. `publish --bundle` makes one.")
    load_environment()
    return [_check(run, rerunning) for run in runs]


def _check(folder: Path, rerunning: Rerunning | None) -> Json:
    figures, problems = publish.recompute(folder)
    result: Json = {"run_id": folder.name, "figures": figures, "rerun": None, "problems": problems}
    with _noting(problems):
        bundle = _load(folder)
        problems += _altered(folder, bundle) if bundle else []
    if problems or not rerunning:
        return result
    if bundle is None or bundle.obstacle:
        reason = bundle.obstacle if bundle else "It was published without --bundle."
        problems.append(f"It cannot be rerun. {reason}")
        return result
    fields = _settings(bundle, rerunning)
    require_agreement(f"{folder} is a bundle", named_by(fields), rerunning.trusted)
    with _noting(problems):
        result["rerun"] = rerun = _rerun(folder, fields, bundle.needs, rerunning)
        if differing := rerun["differing_cases"]:
            problems.append(
                f"The rerun scores {display.count(len(differing), 'case')} differently, "
                f"such as {differing[0]}, and comes to {display.percent(rerun['value'])}."
            )
    return result


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (InputError, StoreError) as error:
        problems.append(str(error))


def _load(folder: Path) -> Bundle | None:
    try:
        fields = json.loads((folder / BUNDLE_FILE).read_bytes())
        if fields["bundle_format"] > BUNDLE_FORMAT:
            raise StoreError("It was bundled by a newer Recallboard. Upgrade to check it.")
        return Bundle.model_validate(fields)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{BUNDLE_FILE} is damaged: {str(error).splitlines()[0]}") from None


def _altered(folder: Path, bundle: Bundle) -> list[str]:
    missing = [
        name for name in (publish.RECORDS_FILE, *bundle.hashes) if not (folder / name).is_file()
    ]
    return [f"{name} is missing." for name in missing] + [
        f"{name} has changed since it was published."
        for name, digest in bundle.hashes.items()
        if name not in missing and text_hash((folder / name).read_bytes()) != digest
    ]


def _settings(bundle: Bundle, rerunning: Rerunning) -> dict[str, Any]:
    found = {name: str(path) for name in bundle.needs if (path := _find(name, rerunning.data))}
    fields = {key: each for key, each in bundle.spec.items() if key not in _LEFT_OUT}
    for key in fields.keys() - {"name", *ROLES}:
        fields[key] = map_texts(lambda text: found.get(text, text), fields[key])
    if str(bundle.spec.get("data")) not in found:
        # The one path given may be the dataset under another name. Else, the usual places.
        fields["data"] = rerunning.data[0] if len(rerunning.data) == 1 and not found else None
    # A cached reply would repeat the published one, and so prove nothing.
    changes = {"base_url": rerunning.base_url, "max_usd": rerunning.max_usd, "cache": False}
    return fields | {key: value for key, value in changes.items() if value is not None}


def _rerun(folder: Path, fields: dict[str, Any], needs: list[str], rerunning: Rerunning) -> Json:
    spec = parse_spec(fields)
    published = json.loads((folder / publish.SUMMARY_FILE).read_bytes())["dataset_checksum"]
    with _in_a_copy(folder / FILES):
        with working_in(Path.cwd()):
            prepared = prepare(spec)
        if published not in (prepared.inventory.checksum, prepared.inventory.packed_checksum):
            needed = ", ".join(needs) or "its data"
            raise InputError(
                f"{prepared.data} is not the data of this run. Give {needed} with --data."
            )
        run_id = start_run(spec, rerunning.store, progress=sys.stderr.isatty())
    store = Store(rerunning.store)
    if rerunning.max_usd is not None:
        rerunning.max_usd = max(0.0, rerunning.max_usd - budget_used(store, run_id))
    summary = store.summary(run_id)
    if summary["status"] != "complete":
        reason = summary["stop_reason"] or "Some cases failed."
        raise StoreError(f"The rerun, {run_id}, did not finish. {reason}")
    differing = publish.differing_cases(folder, open_run(store, run_id))
    return {"run_id": run_id, "value": summary["primary"]["value"], "differing_cases": differing}


@contextmanager
def _in_a_copy(files: Path) -> Iterator[None]:
    """So that a rerun leaves nothing in the bundle."""
    with tempfile.TemporaryDirectory() as copy, working_in(copy):
        if files.is_dir():
            # A .env could send the user's keys to an address that they were not shown.
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(files, copy, ignore=hidden, dirs_exist_ok=True)
        yield


def _find(name: str, places: Sequence[Path]) -> Path | None:
    named = (place for place in places if place.name == name)
    within = (path for place in places for path in sorted(place.rglob(glob.escape(name))))
    return next(named, None) or next(within, None)
