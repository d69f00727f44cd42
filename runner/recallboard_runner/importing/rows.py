"""Finds the rows of a result, one per case: in a table, nested in JSON, or spread over a folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from recallboard_runner.files import NothingFoundError, in_natural_order, notes
from recallboard_runner.files.tables import file_kind, json_rows, sheet_rows
from recallboard_runner.files.values import flattened, folded, is_blank, matching
from recallboard_runner.importing import headings
from recallboard_runner.importing.headings import FIELDS, JUDGING, is_depth, spaced, usual
from recallboard_store.display import count
from recallboard_store.errors import InputError

# Columns made of where a row stands: under which key of its own, and in which file.
OWN_KEY, FILE = "(key)", "(file)"

_TABLE_FILE = re.compile(r"\.(json|jsonl|ndjson|csv|tsv|xlsx|parquet)\b", re.IGNORECASE)
_SUFFIXES = re.compile(r"(\.(gz|jsonl?|ndjson|csv|tsv|txt|xlsx|parquet))+$", re.IGNORECASE)
_TELLING = set(map(folded, headings.TELLING))
_IDENTIFYING = usual("case_id", "question")
_OUTCOMES = usual(*headings.OUTCOME_FIELDS)
_INHERITED = usual("history_id", "category", "repeat")
# Fields that only the benchmarks' own files have, and words that only results have.
_OF_DATASETS = {"qa", "haystack_sessions", "probing_questions", "memory_points", "all_options"}
_OF_DATASETS |= {"ideal_response", "gold_ids", "expected_action", "metadata.qa_pair_ids"}
_OF_DATASETS |= {"persona_info", "unanswerable", "drafted_by"}
_OF_RESULTS = re.compile(
    rf"^(?!ideal|expected|meta|\w*memor).*(respon|pred|output|hypo|generat|{JUDGING.pattern}|score"
    r"|correct$|label|retriev|recall|golden|truth)"
)

Object = dict[str, Any]


@dataclass
class RawRow:
    place: str
    # By heading. A field inside an object is `outer.inner`.
    values: Object
    # The keys above the row, and what the objects above it say of history or category.
    surroundings: Object = field(default_factory=dict)
    in_list: bool = False


@dataclass
class RawTable:
    path: Path
    rows: list[RawRow] = field(default_factory=list)
    # The outermost object of each JSON file, which may describe the run.
    headers: list[Object] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row.values))

    @property
    def is_dataset(self) -> bool:
        present = {*self.headings, *(key for header in self.headers for key in header)}
        own = (spaced(e) for e in self.headings if not e.startswith(("(", "conversation.")))
        return bool(present & _OF_DATASETS) and not any(map(_OF_RESULTS.search, own))


def find_rows(
    path: Path, named: Collection[str] = (), is_known: Callable[[str], bool] = lambda text: False
) -> RawTable:
    """`named` are headings that the user gave. `is_known` tells a dataset's ids and questions."""
    search = _Search(named, is_known)
    with notes.collected() as said:
        table = _in_folder(path, search) if path.is_dir() else search.in_file(path, surely=False)
    table.notes = said
    spellings: dict[str, str] = {}
    for row in table.rows:
        cells = (row.surroundings | row.values).items()
        row.values = {
            spellings.setdefault(folded(key) if key[:1] != "(" else key, key): value
            for key, value in cells
            if not is_blank(value)
        }
    _gather_numbered(table)
    return table


def stem(path: Path) -> str:
    name = path.resolve().name if path.is_dir() else path.name
    return _SUFFIXES.sub("", name) or name


def _gather_numbered(table: RawTable) -> None:
    """Votes such as `judgment_1` and `judgment_2` also become one column, `judgment_*`.

    So do the columns that Mem0's script, which many reuse, writes for each speaker.
    """
    numbered = defaultdict(list)
    for heading in table.headings:
        if heading in ("num_mem_a", "num_mem_b"):
            numbered["num_mem_*"].append(heading)
        is_part = JUDGING.search(spaced(heading)) or "speaker" in heading
        if is_part and re.fullmatch(r"[^.\d]*\d[^.\d]*", heading) and not is_depth(heading):
            numbered[re.sub(r"\d", "*", heading)].append(heading)
    for name, parts in numbered.items():
        for row in table.rows if len(parts) > 1 else ():
            if cells := [row.values[each] for each in parts if each in row.values]:
                row.values[name] = [e for c in cells for e in (c if isinstance(c, list) else [c])]


def _in_folder(folder: Path, search: "_Search") -> RawTable:
    visible = (each for each in folder.rglob("*") if "/." not in f"/{each.relative_to(folder)}")
    files = in_natural_order(e for e in visible if e.is_file() and _TABLE_FILE.search(e.name))
    tables = {each: RawTable(each) for each in files}
    for surely in (True, False):
        for each in files:
            with suppress(NothingFoundError):
                tables[each] = search.in_file(each, surely=surely)
        if any(table.rows for table in tables.values()):
            break
    tables |= {file: RawTable(file) for file, table in tables.items() if table.is_dataset}
    if empty := [file.name for file, table in tables.items() if not table.rows]:
        notes.note(f"Skipped {count(len(empty), 'file')} without results, such as {empty[0]}.")
    parts = {str(file.relative_to(folder)): table.rows for file, table in tables.items()}
    for name, rows in parts.items():
        for row in rows:
            row.surroundings[FILE] = _TABLE_FILE.split(name)[0]
    headers = [header for table in tables.values() if table.rows for header in table.headers]
    return RawTable(folder, search.merged(parts), headers)


class _Search:
    def __init__(self, given: Collection[str], is_known: Callable[[str], bool]) -> None:
        self.given, self.is_known = given, is_known
        self.named = {folded(each.rpartition(".")[2]) for each in given}
        # The test of what a row is. It is loosened until some are found.
        self._is_row: Callable[[Object], bool] = self._names_a_case

    def in_file(self, path: Path, *, surely: bool) -> RawTable:
        """With `surely`, only rows that name their case."""
        if file_kind(path) != "json":
            cells = sheet_rows(path, FIELDS | dict.fromkeys(self.given, ()))
            sheet = (RawRow(place, dict(flattened(row)), in_list=True) for place, row in cells)
            first = next(sheet)
            doubtful = surely and not (_has(first.values, _IDENTIFYING) or self._identities(first))
            return RawTable(path, [] if doubtful else [first, *sheet])
        records = list(json_rows(path))
        tests = (self._names_a_case, self._has_id_and_outcome, self._has_outcome, _is_any_object)
        for test in tests[: 2 if surely else None]:
            self._is_row = test
            try:
                if rows := self._in_records(path, records):
                    break
            except RecursionError:
                raise InputError(f"{path} is nested too deeply to be a file of results.") from None
        for row in rows:
            row.values = dict(_with_depths(row.values))
        outermost = [record for _, record in records if isinstance(record, dict)]
        are_rows = len(outermost) >= len(rows) and len(records) > 1
        return RawTable(path, rows, [] if are_rows else outermost)

    def _in_records(self, path: Path, records: Sequence[tuple[str, Any]]) -> list[RawRow]:
        if len(records) > 1:
            places = [place for place, _ in records]
            return self._in_list([record for _, record in records], places, 0)
        document, place = records[0][1] if records else None, str(path)
        if not isinstance(document, dict):
            return self._walk(document, place, 0)
        inside = self._inside(document, place, 0)
        is_case = self._names_a_case(document) or self._has_id_and_outcome(document)
        # A file's outermost object may well have a `correct` or a `query` of its own.
        if sum(row.in_list for row in inside) > 1 or (inside and not is_case):
            return inside
        return self._walk(document, place, 0)

    def _names_a_case(self, node: Object) -> bool:
        """By a heading that only a row would have, or by one of the dataset's ids or questions."""
        return any(folded(key) in _TELLING or self.is_known(str(v)) for key, v in _scalars(node))

    def _has_outcome(self, node: Object) -> bool:
        plain = [key for key, value in node.items() if not _holds_objects(value)]
        return _has(plain, _OUTCOMES | self.named)

    def _has_id_and_outcome(self, node: Object) -> bool:
        return _has(node, _IDENTIFYING | self.named) and self._has_outcome(node)

    def _walk(self, node: Any, place: str, depth: int) -> list[RawRow]:
        if isinstance(node, list):
            cells = [each for each in node if isinstance(each, str)]
            if len(cells) > 1 == sum(map(self.is_known, cells)) and not _holds_objects(node):
                return [RawRow(place, {f"column {at}": each for at, each in enumerate(node, 1)})]
            places = [f"{place}, entry {number}" for number in range(1, len(node) + 1)]
            return self._in_list(node, places, depth)
        if not isinstance(node, dict):
            return []
        node = {key: _last_message(value) or value for key, value in node.items()}
        if self._is_row(node) and not _as_columns(node):
            return [RawRow(place, node)]
        return self._inside(node, place, depth)

    def _in_list(self, items: list[Any], places: list[str], depth: int) -> list[RawRow]:
        found = [self._walk(*each, depth) for each in zip(items, places, strict=True)]
        if any(len(rows) == 1 and not rows[0].in_list for rows in found):
            # Among rows, an entry that lacks its id is a faulty row, and must not vanish.
            tally = notes.Tally()
            for item, place, rows in zip(items, places, found, strict=True):
                if not rows and not isinstance(item, dict):
                    raise InputError(f"{place}: each record must be an object with named fields.")
                if not rows and _has(item, _OUTCOMES | {"error"}):
                    rows.append(RawRow(place, item))
                elif not rows:
                    tally.add("Skipped {} with no case or result", "entry", place)
            tally.report()
        return [RawRow(e.place, e.values, e.surroundings, in_list=True) for e in chain(*found)]

    def _inside(self, node: Object, place: str, depth: int) -> list[RawRow]:
        if transposed := _as_columns(node):
            return self._walk(transposed, place, depth)
        parts = {}
        # Where most keys name a case, the others are cases too, which the dataset lacks.
        keyed = 2 * sum(map(self.is_known, node)) > len(node)
        for key, child in node.items():
            within = f"{place}, '{key}'"
            holds_cases = isinstance(child, dict) and any(map(self.is_known, child))
            if (keyed or self.is_known(key)) and not holds_cases and not _holds_objects(child):
                fields = child if isinstance(child, dict) else {"value": child}
                parts[key] = [RawRow(within, {OWN_KEY: key, **fields})]
            elif rows := self._walk(child, within, depth + 1):
                parts[key] = rows
        if self._are_one_row(node, parts):
            return [RawRow(place, node)]
        if any(len(rows) > 1 for rows in parts.values()):
            for key in [key for key, rows in parts.items() if not rows[0].in_list and not rows[1:]]:
                notes.note(f"Took '{key}' for a setting or a summary, not for a case.")
                del parts[key]
        inherited = {k: v for k, v in _scalars(node) if folded(k) in _INHERITED}
        for key, rows in parts.items():
            own = len(rows) == 1 and not rows[0].in_list
            where = {OWN_KEY if own else f"(key {depth + 1})": key} if len(parts) > 1 else {}
            for row in rows:
                row.surroundings = inherited | where | row.surroundings
        return self.merged(parts)

    def _are_one_row(self, node: Object, parts: Mapping[str, list[RawRow]]) -> bool:
        """As in `{"qa": {"question": …}, "verdict": …}`, where the case is named one level down."""
        rows = [row for each in parts.values() for row in each]
        if not rows or any(row.in_list or OWN_KEY in row.values for row in rows):
            return False
        if len(rows) == 1:
            return len(node) > 1
        return all(set(self._identities(row)) & set(self._identities(rows[0])) for row in rows)

    def _identities(self, row: RawRow) -> list[str]:
        cells = ((folded(key), str(value)) for key, value in _scalars(row.values))
        return [text for name, text in cells if name in _IDENTIFYING or self.is_known(text)]

    def merged(self, parts: Mapping[str, list[RawRow]]) -> list[RawRow]:
        """A part that lists cases of the others again, and contradicts nothing, joins them."""
        kept: dict[str, list[RawRow]] = {}
        listed: dict[str, list[RawRow]] = defaultdict(list)
        # conv-1 and conv-2, or run 1 and run 2, are never copies of each other.
        kinds = Counter(re.sub(r"\d+", "", name) for name in parts)
        for name in sorted(parts, key=lambda each: (-len(parts[each]), len(each))):
            rows = parts[name]
            may_repeat = rows and kinds[re.sub(r"\d+", "", name)] == 1 and len(parts) > 1
            if may_repeat and (partners := self._partners(rows, listed)):
                notes.note(f"'{name}' lists cases that stand elsewhere too. Each counts once.")
                for row, partner in zip(rows, partners, strict=True):
                    partner.values = row.values | partner.values
                continue
            kept[name] = rows
            for row in rows if len(parts) > 1 else ():
                for identity in self._identities(row):
                    listed[identity].append(row)
        return [row for name in parts for row in kept.get(name, ())]

    def _partners(self, rows: list[RawRow], listed: Mapping[str, list[RawRow]]) -> list[RawRow]:
        partners: dict[int, RawRow] = {}
        for row in rows:
            fitting = (
                other
                for identity in self._identities(row)
                for other in listed.get(identity, ())
                if id(other) not in partners and other.in_list
                if all(other.values.get(key, value) == value for key, value in row.values.items())
            )
            if (partner := next(fitting, None)) is None:
                return []
            partners[id(partner)] = partner
        return list(partners.values())


def _as_columns(node: Object) -> list[Object]:
    """The rows of an object that holds a list or a map for each column, as pandas writes it."""
    if isinstance(names := node.get("columns"), list) and isinstance(node.get("data"), list):
        listed = (row for row in node["data"] if isinstance(row, list))
        return [dict(zip(map(str, names), row, strict=False)) for row in listed]
    if not _has(node, _IDENTIFYING) or not all(isinstance(v, list | dict) for v in node.values()):
        return []
    columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in node.items()}
    first = next(iter(columns.values()))
    if len(columns) < 2 or any(each.keys() != first.keys() for each in columns.values()):
        return []
    return [{key: column[at] for key, column in columns.items()} for at in first]


def _with_depths(row: Object) -> Iterator[tuple[str, Any]]:
    """Flattened. `cutoffs: [{"k": 10, "correct": …}]` gives a column `cutoffs.top_10.correct`."""
    for heading, value in flattened(row):
        yield heading, value
        listed = value and isinstance(value, list) and all(isinstance(e, dict) for e in value)
        for key in matching(value[0], ("k", "top_k", "cutoff")) if listed else ():
            depths = {f"top_{each.get(key)}".replace("top_top", "top"): each for each in value}
            if len(depths) == len(value):
                yield from flattened(depths, f"{heading}.")


def _last_message(value: object) -> object:
    """Of a list of chat messages, where the question is the user's last."""
    if not isinstance(value, list) or not all(isinstance(e, dict) and "role" in e for e in value):
        return None
    said = [each for each in value if each["role"] == "user"] or value
    return said[-1].get("content") if len(value) <= 2 and said else None


def _scalars(node: Object) -> Iterator[tuple[str, str | int]]:
    return ((key, value) for key, value in node.items() if isinstance(value, str | int))


def _has(keys: Iterable[str], names: Collection[str]) -> bool:
    return any(folded(key) in names for key in keys)


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _is_any_object(node: Object) -> bool:
    """The last resort, so that the user is shown the columns and can name them."""
    return len(node) > 1 and not any(each == [] or _holds_objects(each) for each in node.values())
