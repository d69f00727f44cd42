"""The catalogue's runs: what ships of each, and the files that its publisher released."""

import hashlib
import json
import os
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import quote

import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from recallboard_runner.benchmarks import download_file, find_data, user_cache
from recallboard_runner.contracts.benchmark import RemoteFile
from recallboard_runner.importing.cases import ForeignRun
from recallboard_runner.importing.reading import ImportRequest, read_results
from recallboard_runner.plugins.components import load_benchmark
from recallboard_store.errors import InputError
from recallboard_store.format.disk import replacing

# scripts/make_catalogue.py writes both. Neither holds a question or an answer.
CASES_FILE = Path(__file__).with_name("cases.parquet")
FACTS_FILE = Path(__file__).with_name("facts.json")

# Every LongMemEval has the same questions, and this one is a twentieth of the size of S.
_QUESTIONS_FROM = {"locomo": "locomo", "longmemeval-s": "longmemeval-oracle"}
_LARGEST_RESULT_BYTES = 100_000_000


class Source(BaseModel):
    """A run of sources.toml, with the fields of its study."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    study: str
    system: str
    # Tells apart the runs of one system in a study.
    setting: str | None = None
    benchmark: str
    subset: str | None = None
    run_by: str
    by_rival: bool = False
    disputed: str | None = None
    sees_gold: bool = False
    # Whether the file holds only the start of each answer.
    answers_cut: bool = False
    # None when the publisher does not say.
    reader: str | None = None
    judge: str
    note: str | None = None
    unequal: list[str] = []
    # Where the file does not say.
    time_unit: Literal["s", "ms"] | None = None
    repository: str
    commit: str
    # Path in the repository → SHA-256.
    files: dict[str, str]
    # Whether each file is a whole run of the same configuration.
    repeats: bool = False

    @property
    def checksum(self) -> str:
        first, *others = sorted(self.files.values())
        return hashlib.sha256("".join([first, *others]).encode()).hexdigest() if others else first

    @property
    def url(self) -> str:
        first = PurePosixPath(next(iter(self.files)))
        kind, path = ("tree", first.parent) if len(self.files) > 1 else ("blob", first)
        address = f"https://github.com/{self.repository}/{kind}/{self.commit}/{quote(str(path))}"
        return address.removesuffix("/.")

    @property
    def remote_files(self) -> Iterator[RemoteFile]:
        root = f"https://raw.githubusercontent.com/{self.repository}/{self.commit}"
        for path, checksum in self.files.items():
            suffix = ".csv" if path.endswith(".csv") else ".json"
            yield RemoteFile(f"{checksum[:12]}{suffix}", f"{root}/{quote(path)}", checksum, True)


@cache
def sources() -> list[Source]:
    studies = tomllib.loads(Path(__file__).with_name("sources.toml").read_text("utf-8"))["study"]
    runs = ((study, run) for study in studies for run in study.pop("run"))
    return [Source(**study | {"study": study["name"]} | run) for study, run in runs]


@cache
def shipped_facts() -> dict[str, Any]:
    """The id of the judge that graded the answers again, and by run, fields of its manifest."""
    facts: dict[str, Any] = json.loads(FACTS_FILE.read_bytes())
    return facts


@cache
def shipped_cases() -> dict[str, list[dict[str, Any]]]:
    """By run, or kind of known-wrong answer: fields of each record, and `local`'s verdict."""
    found = defaultdict(list)
    for row in pq.read_table(CASES_FILE).to_pylist():
        found[row.pop("source")].append(row)
    return found


class Originals:
    """Finds published files in the cache, then in a folder of copies, then on the network."""

    def __init__(self, copies: str | os.PathLike[str] | None, *, offline: bool = False) -> None:
        self._copies = Path(copies).expanduser() if copies else None
        if self._copies and not self._copies.is_dir():
            raise InputError(f"{copies} is not a folder.")
        self._download = not (offline or os.environ.get("RECALLBOARD_OFFLINE"))
        self._failed_download: str | None = None

    @cached_property
    def _by_checksum(self) -> dict[str, Path]:
        files = (each for each in self._copies.rglob("*") if each.is_file()) if self._copies else ()
        small = (each for each in files if each.stat().st_size < _LARGEST_RESULT_BYTES)
        return {hashlib.sha256(each.read_bytes()).hexdigest(): each for each in small}

    def read(self, source: Source) -> list[ForeignRun]:
        """One for each repeat. Raises InputError if a file cannot be had."""
        folder = user_cache() / "published" / source.checksum[:16]
        paths = [self._fetch(remote, folder / remote.name) for remote in source.remote_files]
        questions = _QUESTIONS_FROM.get(source.benchmark)
        data = self.dataset(questions) if questions else None
        request = ImportRequest(folder, data=data, reader=source.reader, time_unit=source.time_unit)
        # Any other benchmark ships under its file's own ids, which a dataset at hand would change.
        benchmark, parts = questions or "custom", paths if source.repeats else [folder]
        repeats = [read_results(replace(request, path=path), benchmark) for path in parts]
        for number, run in enumerate(repeats):
            for record in run.records:
                record.repeat = number
        return repeats

    def dataset(self, name: str) -> Path | None:
        """It adds the keys and evidence. The answers are matched to their cases without it."""
        benchmark = load_benchmark(name)
        copies = self._copies.rglob(f"{benchmark.downloads[0].name}*") if self._copies else ()
        try:
            return min(copies, default=None) or find_data(name, benchmark, None, self._download)
        except InputError:
            return None

    def _fetch(self, remote: RemoteFile, path: Path) -> Path:
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == remote.sha256:
            return path
        if copy := self._by_checksum.get(remote.sha256 or ""):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                shutil.copyfile(copy, temporary)
            return path
        if self._download:
            try:
                download_file(remote, path)
                return path
            except InputError as error:
                # A file that is gone says nothing of the others. A network that is down does.
                self._download, self._failed_download = "(HTTP " in error.cause, error.cause
        place = f"in {self._copies}" if self._copies else "on this machine"
        absent = f"The publisher's files are not {place}, and downloads are off."
        raise InputError(self._failed_download or absent)
