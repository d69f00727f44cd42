"""The dataset that imported cases are joined to, and which benchmark that is."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

from recallboard_runner.benchmarks import find_data
from recallboard_runner.benchmarks.inventory import ListedCase, load_inventory, read_histories
from recallboard_runner.benchmarks.locomo import CATEGORIES
from recallboard_runner.contracts.benchmark import Benchmark, History
from recallboard_runner.files import iter_records
from recallboard_runner.files.tables import file_kind, read_table
from recallboard_runner.files.values import folded
from recallboard_runner.importing.cases import UNKNOWN_CATEGORY, ForeignCase, ForeignRun
from recallboard_runner.importing.rows import RawTable
from recallboard_runner.plugins import BENCHMARKS
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.plugins.loading import is_reference
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name

# The order of locomo10.json, by which EverMemOS and the audit number the conversations.
_CONVERSATIONS = tuple(f"conv-{number}" for number in (26, 30, 41, 42, 43, 44, 47, 48, 49, 50))
_BY_PLACE = re.compile(r"locomo_(\d{1,4})_qa(\d{1,6})")
_BY_NAME = re.compile(r"(conv-\w+?)[_-]qa?[_-]?(\d{1,6})")
_ENOUGH_TO_TELL = 100


def locomo_position(case_id: str, histories: Sequence[str] = ()) -> tuple[str, int] | None:
    """The conversation, and the question's 0-based place in its unfiltered list.

    `histories` are those of the dataset at hand; their order counts if they are not LoCoMo's own.
    """
    if match := _BY_NAME.fullmatch(case_id):
        return match[1], int(match[2])
    match = _BY_PLACE.fullmatch(case_id)
    order = _CONVERSATIONS if set(histories) <= set(_CONVERSATIONS) else histories
    if match is None or int(match[1]) >= len(order):
        return None
    return order[int(match[1])], int(match[2])


def rename_cases(cases: Sequence[ForeignCase], histories: Sequence[str]) -> None:
    for case in cases:
        record = case.record
        if position := locomo_position(record.case_id, histories):
            record.history_id, record.case_id = position[0], f"{position[0]}_q{position[1]}"


def rename_categories(cases: Sequence[ForeignCase], labels: Sequence[str]) -> bool:
    """`labels` are a tool's names for categories 1 to 4. True if any case went by its name."""
    counts = Counter(case.record.category for case in cases)
    # Category 4 is over half of LoCoMo. A file that calls it single-hop has the names right.
    if len(cases) >= _ENOUGH_TO_TELL and counts.most_common(1)[0][0] == CATEGORIES[4]:
        labels = ()
    by_name = {label: CATEGORIES[number] for number, label in enumerate(labels, 1)}
    by_number = {str(number): name for number, name in CATEGORIES.items()}
    for case in cases:
        record = case.record
        record.category = (by_name | by_number).get(record.category, record.category)
        if record.category != UNKNOWN_CATEGORY:
            record.unanswerable = record.category == CATEGORIES[5]
    return bool(counts.keys() - by_number.keys() - {UNKNOWN_CATEGORY})


_LONGMEMEVAL = "longmemeval"
_VARIANT = re.compile(r"(?<![a-z])(?:oracle|(?:longmemeval|lme)[\W_]?(s|m))(?![a-z])")


def benchmark_of(
    run: ForeignRun, table: RawTable, given: str | None, path: Path, data: Path | None
) -> str:
    """From --benchmark, the file, the data or the ids. A guess is added to the run's warnings."""
    # The registry would run such a name as a plug-in, and a results file is only data.
    if run.benchmark and is_reference(run.benchmark):
        raise InputError(f"{path} names a Python file as its benchmark. Correct that name.")
    if given is not None:
        _check(given, run.benchmark, path)
    name = given or run.benchmark or _from_data(data) or _from_rows(table) or "custom"
    if name != _LONGMEMEVAL:
        return name
    if run.benchmark and run.benchmark.startswith(f"{_LONGMEMEVAL}-"):
        return run.benchmark
    names = (each.name.lower() for each in (data, path) if each)
    hint = next(filter(None, map(_VARIANT.search, names)), None)
    name = f"{_LONGMEMEVAL}-{(hint[1] or 'oracle') if hint else 's'}"
    run.warnings.append(
        f"The file does not say which LongMemEval it ran on; {name} is "
        f"{'taken from a file name' if hint else 'assumed'}. --benchmark sets it."
    )
    return name


def _check(given: str, stated: str | None, path: Path) -> None:
    """Other tools run benchmarks that we do not, so only a near miss counts as a mistake."""
    known = BENCHMARKS.names()
    near_miss = given not in (*known, _LONGMEMEVAL) and get_close_matches(
        given.lower(), known, cutoff=0.85
    )
    if near_miss and given != stated:
        raise unknown_name("benchmark", given, known)
    other_variant = stated in known and given not in (stated, stated.partition("-")[0])
    if other_variant or (stated == _LONGMEMEVAL and given == "locomo"):
        raise InputError(
            f"{path} says that it ran on {stated}, not {given}.",
            remedy=Remedy("Leave out {}.", Setting("benchmark")),
        )


def first_record(data: Path | None) -> dict[str, object]:
    if data is None or not data.is_file() or file_kind(data) != "json":
        return {}
    record = next(iter_records(data), None)
    return record if isinstance(record, dict) else {}


def _from_folder(data: Path) -> str | None:
    if not (probing := sorted(data.rglob("probing_questions*"))):
        return "locomo" if (data / "locomo10.json").exists() else None
    sizes = (part.lower() for part in reversed(probing[0].absolute().parts))
    return next((f"beam-{size}" for size in sizes if f"beam-{size}" in BENCHMARKS), "beam-100k")


def _from_data(data: Path | None) -> str | None:
    if data and data.is_dir():
        return _from_folder(data)
    record = first_record(data)
    meta = record.get("meta")
    if "haystack_sessions" in record or (isinstance(meta, dict) and "question_type" in meta):
        return _LONGMEMEVAL
    if {"context", "questions", "answers"} <= record.keys():
        return "memoryagentbench"
    return "locomo" if "qa" in record else None


def _from_rows(table: RawTable) -> str | None:
    """By the ids or the questions in most of its rows."""
    rows = table.rows[:: len(table.rows) // 50 + 1]
    texts = [[each for each in row.values.values() if isinstance(each, str)] for row in rows]
    for family, cases in _index().items():
        known = {each for case in cases for each in (case.id, case.question)}
        found = sum(
            any(
                each in known
                or _digest(each) in known
                or (family == "locomo" and locomo_position(each))
                for each in row
            )
            for row in texts
        )
        if 2 * found > len(rows):
            return family
    return None


def _digest(question: str) -> str:
    return hashlib.sha256(folded(question[:_LONGEST]).encode()).hexdigest()[:8]


@cache
def _index() -> dict[str, list[ListedCase]]:
    """LoCoMo's and LongMemEval's cases, with a digest for each question: we ship no text."""

    def case(category: str, case_id: str, digest: str) -> ListedCase:
        unanswerable = category == CATEGORIES[5] or "_abs" in case_id
        history = case_id.partition("_q")[0]
        return ListedCase(case_id, history, category, False, digest, "", unanswerable, 0, 0)

    stored = json.loads(Path(__file__).with_name("questions.json").read_bytes())
    return {
        family: [case(name, *e.split(":")) for name, line in lines.items() for e in line.split()]
        for family, lines in stored.items()
    }


# In characters: of a question that is told inside a longer text, and of any question.
_SHORTEST, _LONGEST = 12, 20_000
_AMB_QUERIES = {
    "id": (),
    "history": ("user_id",),
    "category": ("meta.question_type", "meta.category"),
    "query": (),
    "gold_answers": (),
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
            found.setdefault(folded(case.question), []).append(case)
        found.pop("", None)
        return found

    @cached_property
    def has_numbers_as_ids(self) -> bool:
        """Then a cell that equals an id may well be something else."""
        return all(map(_is_small_number, self.cases))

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

    @cached_property
    def _by_position(self) -> dict[tuple[str | None, str | None], ListedCase]:
        found: dict[tuple[str | None, str | None], ListedCase] = {}
        for place, history in enumerate(self.histories):
            asked = (case for case in self.cases.values() if case.history_id == history)
            for number, case in enumerate(asked):
                found[str(place), str(number)] = found[history, str(number)] = case
        return found

    def at(self, history: str | None, number: str | None) -> ListedCase | None:
        """`history` is an id or a place in the dataset. Places count from 0."""
        return self._by_position.get((history, number))

    def knows(self, text: str) -> bool:
        return bool(self.asking(text) or (not _is_small_number(text) and self.with_id(text)))

    def read(self) -> Iterator[History]:
        return read_histories(self.name, self.benchmark, self.path)

    def usual_cases(self) -> list[str]:
        """The ids in the benchmark's default categories."""
        usual = self.benchmark.default_categories
        return [case.id for case in self.cases.values() if usual is None or case.category in usual]


def _is_small_number(text: str) -> bool:
    return text.isdigit() and len(text) < 6


def load_dataset(name: str, given: Path | None) -> Dataset | None:
    """Without --data, a copy that is already on this machine. Nothing is downloaded."""
    if name not in BENCHMARKS:
        if given:
            raise unknown_name("benchmark to read --data as", name, BENCHMARKS.names())
        return None
    benchmark = load_benchmark(name)
    if given is None and not benchmark.downloads:
        return None
    try:
        path = find_data(name, benchmark, given, download=False)
    except InputError:
        if given:
            raise
        return None
    if name.startswith("longmemeval") and "gold_answers" in first_record(path):
        return Dataset(name, path, benchmark, {case.id: case for case in _amb_queries(path)}, None)
    plan = load_inventory(name, benchmark, path)
    cases = {case.id: case for case in plan.cases if not case.auxiliary}
    return Dataset(name, path, benchmark, cases, plan.checksum, plan.packed_checksum)


def indexed_cases(name: str, cases: Sequence[ForeignCase]) -> Dataset | None:
    """Without the dataset, the index still gives ids, histories and categories, but no gold."""
    listed = _index().get(name.partition("-")[0], []) if name in BENCHMARKS else []
    asked = {_digest(text): text for case in cases if (text := case.record.question)}
    if name == "locomo" and not asked:
        return None  # Its ids are mere positions, which do not show that it is the same file.
    known = {case.question if asked else case.id for case in listed}
    named = (_digest(e.record.question or "") if asked else e.record.case_id for e in cases)
    if 2 * sum(each in known for each in named) <= len(cases):
        return None
    by_id = {case.id: case._replace(question=asked.get(case.question, "")) for case in listed}
    return Dataset(name, Path(name), load_benchmark(name), by_id, None)


def _amb_queries(path: Path) -> Iterator[ListedCase]:
    """LongMemEval's questions as AMB lists them: 500 rows in place of a 277 MB file."""
    for row in read_table(path, _AMB_QUERIES, ["id", "query", "gold_answers"]):
        case_id, golds = row.required_text("id"), row.texts("gold_answers")
        yield ListedCase(
            id=case_id,
            history_id=case_id,
            category=row.text("category") or UNKNOWN_CATEGORY,
            auxiliary=False,
            question=row.required_text("query"),
            gold=golds[0] if golds else "",
            unanswerable="_abs" in case_id,
            gold_turns=0,
            gold_sessions=0,
        )
