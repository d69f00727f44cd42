"""A first pass over a dataset: its checksum, its cases and the sizes of its histories."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import orjson

from recallboard_runner import say
from recallboard_runner.benchmarks import joint_checksum, user_cache
from recallboard_runner.contracts.benchmark import Benchmark, Gold, History
from recallboard_runner.files import byte_chunks, is_gzipped, notes
from recallboard_runner.options import dump_options
from recallboard_runner.plugins import BENCHMARKS
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.disk import write_cache
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import content_hash

_LARGE_BYTES = 50_000_000
_WORTH_CACHING_BYTES = 20_000_000
_FOLDER = "plans"
_CHECK_DATA = Remedy("Check {}.", Setting("data"))


class ListedCase(NamedTuple):
    id: str
    history_id: str
    category: str
    auxiliary: bool
    question: str
    gold: str
    unanswerable: bool
    gold_turns: int
    gold_sessions: int
    judge_calls: int = 1
    cluster_id: str | None = None
    # Filled in when it is selected: how many the whole benchmark asks of its history.
    history_questions: int | None = None

    @property
    def cluster(self) -> str:
        return self.cluster_id or self.history_id


class HistorySize(NamedTuple):
    sessions: int
    turns: int
    characters: int


@dataclass(frozen=True)
class Inventory:
    checksum: str
    cases: list[ListedCase]
    histories: dict[str, HistorySize]
    # What the readers skipped, merged or guessed.
    notes: list[str] = field(default_factory=list)
    # Of gzipped files as they lie on disk, which is how earlier runs knew them.
    packed_checksum: str | None = None


# A sweep asks for the same one for each of its runs.
_latest: dict[str, Inventory] = {}


def session_of_turns(history: History) -> dict[str, str]:
    return {turn.id: session.id for session in history.sessions for turn in session.turns}


def gold_sessions(gold: Gold, session_of: dict[str, str]) -> set[str]:
    return set(gold.session_ids) or {session_of[id] for id in gold.turn_ids if id in session_of}


def read_histories(
    name: str, benchmark: Benchmark, data: Path, said: list[str] | None = None
) -> Iterator[History]:
    """The benchmark's histories. Data of the wrong shape becomes a message; notes go to `said`."""
    count = 1
    try:
        with notes.collected(said):
            histories = iter(benchmark.histories(data))
            history = next(histories, None)
        while history:
            yield history
            count += 1
            with notes.collected(said):
                history = next(histories, None)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
        raise InputError(
            f"{data} is not {name} data: record {count} {cause}.",
            remedy=Remedy("Check {} and the benchmark's name.", Setting("data")),
        ) from error
    except OSError as error:
        cause = f"Cannot read {data}: {error.strerror or error}."
        raise InputError(cause, remedy=_CHECK_DATA) from error


def load_inventory(name: str, benchmark: Benchmark, data: Path) -> Inventory:
    if benchmark.synthetic:
        return _take_inventory(name, benchmark, data, None)
    with notes.collected() as said:
        files = benchmark.files(data)
    checksum, code = _dataset_checksum(files, unpack=True), _code(name)
    # With the paths, since some layouts take their ids from them. A plug-in may use its seed.
    seed = benchmark.seed if BENCHMARKS.is_plug_in(name) else None
    key = content_hash([name, checksum, files, said, dump_options(benchmark.options), seed])
    if key + code in _latest:
        return _latest[key + code]
    path = user_cache() / _FOLDER / checksum / f"{key}.json"
    if not (inventory := _cached(path, code)):
        inventory = _take_inventory(name, benchmark, data, checksum)
        # An inventory quotes the questions. Of private data, it is kept only if it saves time.
        size = sum(each.stat().st_size for each in files)
        if checksum in benchmark.releases or size > _WORTH_CACHING_BYTES:
            sizes = [(id, tuple(each)) for id, each in inventory.histories.items()]
            cases = list(map(tuple, inventory.cases))
            write_cache(path, encode([code, cases, sizes, inventory.notes]))
    if any(map(is_gzipped, files)):
        inventory = replace(inventory, packed_checksum=_dataset_checksum(files, unpack=False))
    for note in inventory.notes:
        say(note)
    _latest.clear()
    return _latest.setdefault(key + code, inventory)


def _cached(path: Path, code: str) -> Inventory | None:
    with suppress(OSError, ValueError, TypeError):
        written_by, cases, histories, said = orjson.loads(path.read_bytes())
        if written_by == code:
            sizes = {id: HistorySize(*size) for id, size in histories}
            return Inventory(path.parent.name, [ListedCase(*case) for case in cases], sizes, said)
    return None


def forget(checksum: str) -> None:
    """Remove what the cache holds of a dataset, and whatever earlier releases cached."""
    folder = user_cache() / _FOLDER
    if checksum.isalnum():
        shutil.rmtree(folder / checksum, ignore_errors=True)
    for path in folder.glob("*.json"):
        path.unlink(missing_ok=True)


def _take_inventory(name: str, benchmark: Benchmark, data: Path, checksum: str | None) -> Inventory:
    cases: dict[str, ListedCase] = {}
    sizes: dict[str, HistorySize] = {}
    content = hashlib.sha256()
    said: list[str] = []
    for history in read_histories(name, benchmark, data, said):
        if checksum is None:
            content.update(repr(history).encode(errors="replace"))
        if history.id in sizes:
            raise InputError(f"{data} has the id '{history.id}' twice. Ids must be unique.")
        sizes[history.id] = size_of(history)
        session_of = session_of_turns(history)
        for case in history.cases:
            if case.id in cases:
                raise InputError(f"{data} has the case id '{case.id}' twice. Ids must be unique.")
            cases[case.id] = ListedCase(
                id=case.id,
                history_id=history.id,
                category=case.gold.category,
                auxiliary=case.auxiliary,
                question=case.query.text,
                gold=case.gold.answer,
                unanswerable=case.gold.unanswerable,
                gold_turns=len(set(case.gold.turn_ids)),
                gold_sessions=len(gold_sessions(case.gold, session_of)),
                judge_calls=benchmark.judge_calls(case),
                cluster_id=history.cluster,
            )
    if not cases:
        raise InputError(f"{data} holds no {name} questions.", remedy=_CHECK_DATA)
    return Inventory(checksum or content.hexdigest(), list(cases.values()), sizes, said)


def size_of(history: History) -> HistorySize:
    sessions = history.sessions
    lengths = [len(turn.speaker) + len(turn.text) for each in sessions for turn in each.turns]
    return HistorySize(len(sessions), len(lengths), sum(lengths))


def _code(name: str) -> str:
    """A change to any loader, or to the file readers, must not be served an old inventory."""
    folders = (Path(__file__).parents[1] / each for each in ("benchmarks", "chatlogs", "files"))
    sources = {path for folder in folders for path in folder.rglob("*.py")}
    sources.update(BENCHMARKS.sources(name).values())
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


def _dataset_checksum(files: list[Path], *, unpack: bool) -> str:
    return joint_checksum([_file_checksum(path, unpack and is_gzipped(path)) for path in files])


def _file_checksum(path: Path, unpack: bool) -> str:
    status = path.stat()
    stamp = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, unpack]
    remembered = user_cache() / "checksums" / content_hash(stamp)
    if large := status.st_size > _LARGE_BYTES / (4 if unpack else 1):
        with suppress(OSError, ValueError):
            if len(checksum := remembered.read_text()) == 64:
                return checksum
        say(f"Reading {path.name} for the first time ({status.st_size / 1e6:,.0f} MB)…")
    digest = hashlib.sha256()
    for chunk in byte_chunks(path, unpack=unpack):
        digest.update(chunk)
    if large:
        write_cache(remembered, digest.hexdigest().encode())
    return digest.hexdigest()
