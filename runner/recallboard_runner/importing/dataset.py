"""The dataset that imported cases are joined to, and which benchmark that is."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

from recallboard_runner.benchmarks import find_data
from recallboard_runner.benchmarks.inventory import ListedCase, load_inventory, read_histories
from recallboard_runner.benchmarks.locomo import CATEGORIES
from recallboard_runner.contracts.benchmark import Benchmark, Case, History
from recallboard_runner.files import iter_records
from recallboard_runner.files.notes import note
from recallboard_runner.files.tables import file_kind, read_table
from recallboard_runner.files.values import folded
from recallboard_runner.importing.headings import UNKNOWN_CATEGORY
from recallboard_runner.importing.rows import RawTable
from recallboard_runner.plugins import BENCHMARKS
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.plugins.loading import is_reference
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name
from recallboard_store.format.journal import encode
from recallboard_store.format.records import CaseRecord, EvidenceItem, EvidenceRecord

# The order of locomo10.json, by which EverMemOS and the audit number the conversations.
_CONVERSATIONS = tuple(f"conv-{number}" for number in (26, 30, 41, 42, 43, 44, 47, 48, 49, 50))
_BY_PLACE = re.compile(r"locomo_(\d{1,4})_qa(\d{1,6})")
_BY_NAME = re.compile(r"(conv-\w+?)[_-]qa?[_-]?(\d{1,6})")
_LONGMEMEVAL = "longmemeval"
_VARIANT = re.compile(r"(?<![a-z])(?:oracle|(?:longmemeval|lme)[\W_]?(s|m))(?![a-z])")
# In characters: of a question that is told inside a longer text, and of any question.
_SHORTEST, _LONGEST = 12, 20_000
_ENOUGH_TO_TELL = 20


def locomo_position(case_id: str, histories: Sequence[str] = ()) -> tuple[str, int] | None:
    """The conversation, and the question's 0-based place in its unfiltered list.

    `histories` are those of the dataset at hand; their order counts if they are not LoCoMo's own.
    """
    if match := _BY_NAME.fullmatch(case_id):
        return match[1], int(match[2])
    order = _CONVERSATIONS if set(histories) <= set(_CONVERSATIONS) else histories
    if (match := _BY_PLACE.fullmatch(case_id)) and int(match[1]) < len(order):
        return order[int(match[1])], int(match[2])
    return None


def benchmark_of(
    table: RawTable, stated: str | None, hints: list[str], given: str | None, data: Path | None
) -> str:
    """From --benchmark, the file, the data or the rows. `hints` may name LongMemEval's variant."""
    path, known = table.path, BENCHMARKS.names()
    # The registry would run such a name as a plug-in, and a results file is only data.
    if stated and is_reference(stated):
        raise InputError(f"{path} names a Python file as its benchmark. Correct that name.")
    # Other tools run benchmarks that we do not, so only a near miss counts as a mistake.
    is_new = given not in (*known, _LONGMEMEVAL, stated)
    if given and is_new and get_close_matches(given.lower(), known, cutoff=0.85):
        raise unknown_name("benchmark", given, known)
    other_variant = stated in known and given not in (None, stated, stated.partition("-")[0])
    if other_variant or (stated, given) == (_LONGMEMEVAL, "locomo"):
        leave_out = Remedy("Leave out {}.", Setting("benchmark"))
        raise InputError(f"{path} says that it ran on {stated}, not {given}.", remedy=leave_out)
    name = given or stated or (data and _from_data(data)) or _from_rows(table) or "custom"
    if stated in known or name != _LONGMEMEVAL:
        return stated if stated in known else name
    names = [*hints, *(each.name for each in (data, path) if each)]
    hint = next(filter(None, (_VARIANT.search(each.lower()) for each in names)), None)
    name = f"{_LONGMEMEVAL}-{(hint[1] or 'oracle') if hint else 's'}"
    how = "taken from a file name" if hint else "assumed"
    note(f"The file names no variant of LongMemEval; {name} is {how}. --benchmark sets it.")
    return name


def _first_record(data: Path) -> dict[str, object]:
    record = next(iter_records(data), None) if data.is_file() and file_kind(data) == "json" else {}
    return record if isinstance(record, dict) else {}


def _from_data(data: Path) -> str | None:
    for probing in sorted(data.rglob("probing_questions*"))[:1] if data.is_dir() else ():
        names = (f"beam-{part.lower()}" for part in reversed(probing.absolute().parts))
        return next((name for name in names if name in BENCHMARKS.names()), "beam-100k")
    record = _first_record(data)
    meta = record.get("meta")
    if "haystack_sessions" in record or (isinstance(meta, dict) and "question_type" in meta):
        return _LONGMEMEVAL
    if {"context", "questions", "answers"} <= record.keys():
        return "memoryagentbench"
    return "locomo" if "qa" in record or (data / "locomo10.json").exists() else None


def _from_rows(table: RawTable) -> str | None:
    """By the ids or the questions in most of its rows."""
    index = _index()
    families = {key: name for name in index for e in index[name] for key in (e.id, e.question)}
    rows = table.rows[:: len(table.rows) // 50 + 1]
    found: Counter[str | None] = Counter()
    for row in rows:
        texts = [each for each in row.values.values() if isinstance(each, str)]
        named = {families.get(each) for each in (*texts, *map(_digest, texts))}
        found.update(named | {"locomo" for each in texts if locomo_position(each)})
    return next((name for name in index if 2 * found[name] > len(rows)), None)


def _listed(case_id: str, category: str, question: str, gold: str = "") -> ListedCase:
    unanswerable = category == CATEGORIES[5] or "_abs" in case_id
    history = case_id.partition("_q")[0]
    return ListedCase(case_id, history, category, False, question, gold, unanswerable, 0, 0)


def _digest(question: str) -> str:
    return hashlib.sha256(folded(question[:_LONGEST]).encode()).hexdigest()[:8]


@cache
def _index() -> dict[str, list[ListedCase]]:
    """LoCoMo's and LongMemEval's cases, with a digest for each question: we ship no text."""
    stored = json.loads(Path(__file__).with_name("questions.json").read_bytes())
    return {
        family: [
            _listed(case_id, category, digest)
            for category, line in lines.items()
            for case_id, digest in re.findall(r"(\S+):(\S+)", line)
        ]
        for family, lines in stored.items()
    }


@dataclass(frozen=True)
class Dataset:
    name: str
    path: Path
    benchmark: Benchmark
    cases: dict[str, ListedCase]
    # None for a list of questions, which has no histories and is not the dataset itself.
    checksum: str | None
    packed_checksum: str | None = None

    @cached_property
    def histories(self) -> list[str]:
        return list(dict.fromkeys(case.history_id for case in self.cases.values()))

    @cached_property
    def _by_question(self) -> dict[str, list[ListedCase]]:
        found: dict[str, list[ListedCase]] = {}
        for case in self.cases.values():
            if question := folded(case.question):
                found.setdefault(question, []).append(case)
        return found

    def asking(self, question: str) -> list[ListedCase]:
        return self._by_question.get(folded(question), []) if len(question) < _LONGEST else []

    def asked_within(self, text: str) -> list[ListedCase]:
        """For a question that a tool has wrapped in instructions, or followed with options."""
        wrapped = folded(text)
        inside = (each for each in self._by_question if len(each) > _SHORTEST and each in wrapped)
        return self._by_question.get(max(inside, key=len, default=""), [])

    def with_id(self, case_id: str) -> ListedCase | None:
        """Also by other tools' ids for LoCoMo."""
        if self.benchmark.family == "locomo" and (at := locomo_position(case_id, self.histories)):
            case_id = f"{at[0]}_q{at[1]}"
        return self.cases.get(case_id)

    def with_telling_id(self, text: str) -> ListedCase | None:
        """A small number that equals an id may well be something else."""
        return None if text.isdigit() and len(text) < 6 else self.with_id(text)

    @cached_property
    def by_position(self) -> dict[tuple[str | None, str | None], ListedCase]:
        """By a history's id or place, and the case's place within it. Places count from 0."""
        found: dict[tuple[str | None, str | None], ListedCase] = {}
        for place, history in enumerate(self.histories):
            asked = (case for case in self.cases.values() if case.history_id == history)
            for number, case in enumerate(asked):
                found[str(place), str(number)] = found[history, str(number)] = case
        return found

    def knows(self, text: str) -> bool:
        return bool(self.asking(text) or self.with_telling_id(text))

    def histories_with(self, ids: Iterable[str]) -> Iterator[tuple[History, list[Case]]]:
        """Each history that has any of the cases, with those. A list of questions has none."""
        left = self.cases.keys() & ids if self.checksum else set()
        histories = read_histories(self.name, self.benchmark, self.path)
        while left and (history := next(histories, None)):
            if asked := [case for case in history.cases if case.id in left]:
                left -= {case.id for case in asked}
                yield history, asked

    def evidence(self, ids: Iterable[str]) -> dict[str, EvidenceRecord]:
        """By case, what a reader of its results or another judge needs of the gold."""
        found = {}
        for history, asked in self.histories_with(ids):
            turns = {turn.id: (turn, each.date) for each in history.sessions for turn in each.turns}
            for case in asked:
                cited = (turns[e] for e in dict.fromkeys(case.gold.turn_ids) if e in turns)
                details = dict(case.gold.details)
                found[case.id] = EvidenceRecord(
                    case_id=case.id,
                    question_date=_iso(case.query.date),
                    gold_evidence=[
                        EvidenceItem(text=turn.line, turn_ids=[turn.id], date=_iso(date), gold=True)
                        for turn, date in cited
                    ],
                    gold_details=encode(details).decode() if details else None,
                    options=list(case.options) or None,
                )
        return found

    def usual_cases(self) -> list[str]:
        """The ids in the benchmark's default categories."""
        usual = self.benchmark.default_categories
        return [case.id for case in self.cases.values() if usual is None or case.category in usual]


def _iso(date: datetime | None) -> str | None:
    return date.isoformat() if date else None


def load_dataset(name: str, given: Path | None) -> Dataset | None:
    """Without --data, a copy that is already on this machine. Nothing is downloaded."""
    if given and name not in BENCHMARKS:
        raise unknown_name("benchmark to read --data as", name, BENCHMARKS.names())
    # A stored run may name a Python file, which is never run unasked.
    if not given and (name not in BENCHMARKS.names() or not load_benchmark(name).downloads):
        return None
    benchmark = load_benchmark(name)
    try:
        path = find_data(name, benchmark, given, download=False)
    except InputError:
        if given:
            raise
        return None
    if name.startswith(_LONGMEMEVAL) and "gold_answers" in _first_record(path):
        return Dataset(name, path, benchmark, {case.id: case for case in _amb_queries(path)}, None)
    inventory = load_inventory(name, benchmark, path)
    cases = {case.id: case for case in inventory.cases if not case.auxiliary}
    return Dataset(name, path, benchmark, cases, inventory.checksum, inventory.packed_checksum)


def indexed_cases(name: str, records: Sequence[CaseRecord]) -> Dataset | None:
    """Without the dataset, the index still gives ids, histories and categories, but no gold."""
    listed = _index().get(name.partition("-")[0], []) if name in BENCHMARKS.names() else []
    asked = {_digest(text): text for record in records if (text := record.question)}
    known = {case.question if asked else case.id: case.category for case in listed}
    ours = [known.get(_digest(each.question or "") if asked else each.case_id) for each in records]
    if 2 * ours.count(None) >= len(records):
        return None
    if name == "locomo" and not asked:
        # Its ids are mere positions. They hold if each of the file's categories is one of ours.
        theirs = [each.category for each in records]
        pairs = set(zip(theirs, ours, strict=True))
        if len(records) < _ENOUGH_TO_TELL or not 1 < len(pairs) == len({*theirs}) == len({*ours}):
            return None
    by_id = {case.id: case._replace(question=asked.get(case.question, "")) for case in listed}
    return Dataset(name, Path(name), load_benchmark(name), by_id, None)


def _amb_queries(path: Path) -> Iterator[ListedCase]:
    """LongMemEval's questions as AMB lists them: 500 rows in place of a 277 MB file."""
    columns = {"id": (), "query": (), "gold_answers": (), "category": ["meta.question_type"]}
    for row in read_table(path, columns, ["id", "query", "gold_answers"]):
        category = row.text("category") or UNKNOWN_CATEGORY
        gold = next(iter(row.texts("gold_answers")), "")
        yield _listed(row.required_text("id"), category, row.required_text("query"), gold)
