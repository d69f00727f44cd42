"""The catalogue's runs, and the files that their publishers released."""

import hashlib
import json
import shutil
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict

from recallboard_runner import say
from recallboard_runner.benchmarks import download_file, find_data, user_cache
from recallboard_runner.contracts.benchmark import RemoteFile
from recallboard_runner.importing.reading import ImportRequest, Results, read_results
from recallboard_runner.plugins.components import load_benchmark
from recallboard_store.errors import InputError
from recallboard_store.format.disk import replacing

# Every LongMemEval has the same questions, and this one is a twentieth of the size of S.
_QUESTIONS_FROM = {"longmemeval-s": "longmemeval-oracle"}
_LARGEST_RESULT_BYTES = 100_000_000


class Source(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    system: str
    benchmark: str
    run_by: str
    by_rival: bool = False
    # None when the publisher does not say.
    reader: str | None = None
    judge: str
    note: str | None = None
    repository: str
    commit: str
    # Path in the repository → SHA-256.
    files: dict[str, str]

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
            yield RemoteFile(f"{checksum[:12]}.json", f"{root}/{quote(path)}", checksum, True)


@cache
def sources() -> list[Source]:
    listed = tomllib.loads(Path(__file__).with_name("sources.toml").read_text("utf-8"))
    return [Source(**each) for each in listed["run"]]


class Originals:
    """Finds published files in the cache, then in a folder of copies, then on the network."""

    def __init__(self, copies: Path | None, *, download: bool) -> None:
        if copies and not copies.is_dir():
            raise InputError(f"{copies} is not a folder.")
        self._copies, self._download = copies, download

    @cached_property
    def _by_checksum(self) -> dict[str, Path]:
        files = (each for each in self._copies.rglob("*") if each.is_file()) if self._copies else ()
        small = (each for each in files if each.stat().st_size < _LARGEST_RESULT_BYTES)
        return {hashlib.sha256(each.read_bytes()).hexdigest(): each for each in small}

    def read(self, source: Source) -> Results | None:
        """None if a file, or the dataset, cannot be had."""
        folder = user_cache() / "published" / source.checksum[:16]
        benchmark = _QUESTIONS_FROM.get(source.benchmark, source.benchmark)
        try:
            if not all(self._fetch(each, folder / each.name) for each in source.remote_files):
                return None
            data = self.dataset(benchmark)
        except InputError as error:
            if self._download:
                say(f"{error.cause} Nothing more is downloaded.")
            self._download = False
            return None
        return read_results(ImportRequest(folder, data=data), benchmark)

    def dataset(self, name: str) -> Path:
        benchmark = load_benchmark(name)
        copies = self._copies.rglob(f"{benchmark.downloads[0].name}*") if self._copies else ()
        return min(copies, default=None) or find_data(name, benchmark, None, self._download)

    def _fetch(self, remote: RemoteFile, path: Path) -> bool:
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == remote.sha256:
            return True
        if copy := self._by_checksum.get(remote.sha256 or ""):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                shutil.copyfile(copy, temporary)
        elif self._download:
            download_file(remote, path)
        return bool(copy or self._download)


VERDICTS_FILE = Path(__file__).with_name("verdicts.json")


class Marks(NamedTuple):
    """Written as one digit a case: the sum of 1, 2 and 4 for those that hold."""

    published: bool
    local: bool
    abstained: bool

    @property
    def digit(self) -> str:
        return str(self.published + 2 * self.local + 4 * self.abstained)


class CatalogueCase(NamedTuple):
    id: str
    history_id: str
    category: str
    unanswerable: bool


@dataclass(frozen=True)
class Verdicts:
    judge_id: str
    # By benchmark.
    checksums: dict[str, str]
    cases: dict[str, list[CatalogueCase]]
    # By a source's checksum, in the order of `cases`.
    runs: dict[str, str]
    # Whether `local` accepted each known-wrong LoCoMo answer, by kind. "-" where it was fitted.
    probes: dict[str, str]

    def marks(self, checksum: str) -> Iterator[Marks]:
        for digit in map(int, self.runs[checksum]):
            yield Marks(bool(digit & 1), bool(digit & 2), bool(digit & 4))


@cache
def shipped_verdicts() -> Verdicts:
    stored = json.loads(VERDICTS_FILE.read_bytes())
    cases = {
        name: [CatalogueCase(*each) for each in rows] for name, rows in stored["cases"].items()
    }
    return Verdicts(**stored | {"cases": cases})
