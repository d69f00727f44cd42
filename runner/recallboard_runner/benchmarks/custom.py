"""The user's own conversations and questions. docs/guides/custom.md describes the files."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from recallboard_runner import chatlogs, options
from recallboard_runner.chatlogs import Log, Transcript, is_named_questions
from recallboard_runner.chatlogs.batches import Message, in_zone
from recallboard_runner.chatlogs.fields import CONVERSATION, STAMP, USER
from recallboard_runner.contracts import NOT_MENTIONED, Query, Session
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, History
from recallboard_runner.files import data_files
from recallboard_runner.files.notes import note
from recallboard_runner.files.tables import Row, read_table, table_of
from recallboard_runner.files.values import Formatted, keyword
from recallboard_runner.judges.rules import is_english
from recallboard_store import display
from recallboard_store.errors import Command, InputError, Remedy, Setting, unknown_name

# A mistyped id must not pass as a quotation.
_FEWEST_QUOTED_WORDS = 2
_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")  # noqa: RUF001
# Best first: a message's id, alone or after its conversation's; its position; its conversation
# or session.
_KINDS_OF_NAMES = ("id", "id", "position", "whole", "whole")


class _Found(NamedTuple):
    transcript: str
    session: str
    message: Message
    # True when the evidence names a whole conversation or session.
    whole: bool = False


def plain(text: str) -> str:
    """For finding a quotation, whatever its case, spacing and quotation marks."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().translate(_PLAIN_QUOTES).split())


class _Finder:
    """Finds the transcript that a question is about, and the messages that its evidence names."""

    def __init__(self, transcripts: Mapping[str, Transcript], rows: list[Row], log: Log) -> None:
        self._transcripts, self._aliases = transcripts, log.aliases
        self._users = transcripts.keys() if log.messages[0].user else set[str]()
        self._texts: dict[str, list[str]] = {}
        # By conversation, the transcripts that have a part of it.
        self._holders: dict[str, set[str]] = defaultdict(set)
        # By a kind of name and the name, then by transcript.
        self._index: dict[tuple[str, str], dict[str, list[_Found]]] = defaultdict(dict)
        # Only these are indexed: a log may have a million messages.
        items = (item for row in rows for item in (*row.texts("evidence"), row.text("evidence")))
        cited = {name for item in filter(None, items) for name in self._spellings(item)}
        for transcript in transcripts:
            for session, each in self._messages(transcript):
                self._holders[each.conversation].add(transcript)
                given = each.given_id and f"{each.conversation}:{each.given_id}"
                names = (each.given_id, given, each.turn_id, each.conversation, each.session)
                if not cited.isdisjoint(names):
                    for kind, name in set(zip(_KINDS_OF_NAMES, names, strict=True)):
                        if name in cited:
                            found = _Found(transcript, session, each, whole=kind == "whole")
                            self._index[kind, name].setdefault(transcript, []).append(found)

    def _messages(self, transcript: str) -> Iterator[tuple[str, Message]]:
        return ((one.id, each) for one in self._transcripts[transcript] for each in one.messages)

    def _spellings(self, item: str) -> list[str]:
        """A request that continued a conversation goes by that conversation's name."""
        item = unicodedata.normalize("NFC", item)
        name, colon, position = item.rpartition(":") if ":" in item else (item, "", "")
        return [item, self._aliases.get(name, name) + colon + position]

    def resolve(self, row: Row) -> tuple[str, list[str], list[str]]:
        """The transcript that the question is about, and its gold turns and sessions."""
        candidates, items = self._candidates(row), row.texts("evidence")
        if not all(self._named(item, candidates) for item in items):
            # It may be one id or quotation with commas in it.
            cell = row.required_text("evidence")
            items = [cell] if self._matches(cell, row, candidates) else items
        found = [each for item in items for each in self._one(item, row, candidates)]
        name, *others = sorted({each.transcript for each in found} or candidates)
        if others:
            column = "user_id" if self._users else "conversation_id"
            raise InputError(
                f"{row.place} could be about '{name}' or '{others[0]}', which have separate "
                f"memories. Say which in the column '{column}'."
            )
        turns = dict.fromkeys(each.message.turn_id for each in found if not each.whole)
        return name, list(turns), list(dict.fromkeys(each.session for each in found))

    def _candidates(self, row: Row) -> Set[str]:
        user, conversation = row.key("user"), row.key("conversation")
        if user and user not in self._users:
            raise InputError(f"{row.place}: {unknown_name('user', user, self._users)}")
        names = {user} if user else self._transcripts.keys()
        if not conversation:
            return names
        name = conversation if conversation in self._holders else self._aliases.get(conversation)
        if not (found := names & self._holders.get(name or "", set())):
            known = [each for each, its in self._holders.items() if names & its]
            raise InputError(f"{row.place}: {unknown_name('conversation', conversation, known)}")
        return found

    def _one(self, item: str, row: Row, candidates: Set[str]) -> list[_Found]:
        if not (found := self._matches(item, row, candidates)):
            raise InputError(
                f"{row.cell('evidence')}: no message matches '{item[:60]}'. Give a message's id, "
                "its position as CONVERSATION:N, or a few words quoted from it."
            )
        meant = {
            (each.transcript, each.message.conversation if each.whole else each.message.turn_id)
            for each in found
        }
        if len(meant) > 1:
            examples = " and ".join(name for _, name in sorted(meant)[:2])
            raise InputError(
                f"{row.cell('evidence')}: '{item[:60]}' matches {len(meant)} places, such as "
                f"{examples}. Name the user or conversation, or quote more."
            )
        return found

    def _matches(self, item: str, row: Row, candidates: Set[str]) -> list[_Found]:
        found = self._named(item, candidates) or list(self._quoting(item, candidates))
        named = [each for each in found if each.message.conversation == row.key("conversation")]
        return named or found

    def _named(self, item: str, candidates: Set[str]) -> list[_Found]:
        for key in product(_KINDS_OF_NAMES, self._spellings(item)):
            holders = self._index.get(key, {})
            if names := holders.keys() & candidates:
                return [each for name in names for each in holders[name]]
        return []

    def _quoting(self, item: str, candidates: Set[str]) -> Iterator[_Found]:
        quotation = plain(item).strip("\"'")
        # Scripts such as Chinese have no spaces.
        if quotation.isascii() and len(quotation.split()) < _FEWEST_QUOTED_WORDS:
            return
        for name in candidates:
            if name not in self._texts:
                self._texts[name] = [plain(each.text) for _, each in self._messages(name)]
            texts = zip(self._messages(name), self._texts[name], strict=True)
            yield from (_Found(name, *message) for message, text in texts if quotation in text)


_COLUMNS = {
    "question": ("question", "query"),
    "answer": ("answer", "expected_answer", "gold_answer", "gold", "expected", "answers"),
    "id": ("question_id", "case_id", "id"),
    "user": USER,
    "conversation": CONVERSATION,
    "date": ("question_date", "asked_at", "date", *STAMP),
    "time": (),
    "category": ("category", "question_type", "type"),
    "evidence": ("evidence", "evidence_ids", "message_ids"),
    "unanswerable": (),
    # Of drafted questions.
    "drafted_by": (),
    "review": (),
}
_REVIEWED = ("accepted", "edited", "rejected")
_REQUIRED = ("question", "answer")


def _read_rows(path: Path, log: Log) -> list[Row]:
    if log.questions:
        rows = table_of(path, log.questions, _COLUMNS, _REQUIRED).rows
    else:
        rows = read_table(path, _COLUMNS, _REQUIRED).rows
    drafted = [row for row in rows if row.get("drafted_by")]
    rejected = {row.place for row in drafted if row.text("review") == "rejected"}
    if len(rejected) == len(rows):
        raise InputError(f"Every question in {path} was rejected in review. Draft some more.")
    if rejected:
        note(f"Left out {display.count(len(rejected), 'question')} rejected in review.")
    if pending := [row for row in drafted if row.text("review") not in _REVIEWED]:
        models = ", ".join(sorted({row.required_text("drafted_by") for row in pending}))
        share = f"{len(pending):,} of {display.count(len(rows) - len(rejected), 'question')}"
        note(f"Model-labelled: {share} came from {models}, and nobody has reviewed them.")
    return [row for row in rows if row.place not in rejected]


def _cases(rows: list[Row], finder: _Finder, log: Log) -> Iterator[tuple[str, Case]]:
    """Each case, with the name of the transcript that it is about."""
    places: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        query = Query(row.required_text("question"), in_zone(row.moment("date", "time"), log.zone))
        case_id = row.text("id") or f"q{number}"
        if (first := places.setdefault(case_id, row.place)) != row.place:
            raise InputError(f"{row.place} repeats the id '{case_id}' of {first}. Change one.")
        name, turn_ids, session_ids = finder.resolve(row)
        unanswerable = bool(row.flag("unanswerable"))
        answer = _answer(row, unanswerable)
        category = row.text("category") or "general"
        category = spellings.setdefault(keyword(category), category)
        gold = Gold(answer, category, turn_ids, session_ids, unanswerable)
        yield name, Case(case_id, query, gold)


def _answer(row: Row, unanswerable: bool) -> str:
    if isinstance(row.get("answer"), Formatted):
        raise InputError(
            f"{row.cell('answer')} holds the number {row.text('answer')}, which the sheet shows "
            "in another form. Type the answer into a text cell, or save the sheet as CSV."
        )
    listed = row.texts("answer") if isinstance(row.get("answer"), list) else [row.text("answer")]
    answer, *others = listed or [None]
    if others:
        raise InputError(f"{row.cell('answer')} is a list. Write the answer as one text.")
    if not answer and not unanswerable:
        raise InputError(
            f"{row.cell('answer')} is empty. Fill it in, or set the column 'unanswerable' to true."
        )
    return answer or NOT_MENTIONED


# Absolute, so that a run resumes from any folder.
_FilePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Custom(Benchmark):
    class Options(options.Options):
        questions: _FilePath | None = Field(None, description="The questions' file, if elsewhere")
        columns: dict[str, str] = Field(
            {}, description="Where a log keeps its fields, as in columns.user=account.email"
        )
        interleave: bool = Field(
            False, description="Ask each dated question before the sessions that begin later"
        )

    licence = "your own files"

    def judge_for(self, questions: Iterable[str]) -> str:
        return "local" if is_english(questions) else self.default_judge

    def files(self, data: Path) -> list[Path]:
        logs, questions = self._sources(data)
        return list(dict.fromkeys([*logs, questions]))

    def _sources(self, data: Path) -> tuple[list[Path], Path]:
        """The conversations' files, and the questions'. A JSON file or a workbook can be both."""
        questions = self.options.questions
        if not data.is_dir() and not questions:
            if is_named_questions(data):
                data, questions = data.parent, data
            elif chatlogs.holds_questions(data):
                questions = data
        questions = questions or _questions_beside(data)
        return chatlogs.find_conversations(data, questions, self.options.columns), questions

    def histories(self, data: Path) -> Iterator[History]:
        logs, questions = self._sources(data)
        log = chatlogs.read_log(logs, self.options.columns, questions)
        rows = _read_rows(questions, log)
        apart = any(row.get("conversation") is not None for row in rows)
        transcripts = chatlogs.transcripts_of(log.messages, conversations_apart=apart)
        asked: dict[str, list[Case]] = defaultdict(list)
        for name, case in _cases(rows, _Finder(transcripts, rows, log), log):
            asked[name].append(case)
        if unasked := [name for name in transcripts if name not in asked]:
            _refuse_mistyped(unasked, asked, logs[0])
            count = sum(len(each.messages) for name in unasked for each in transcripts[name])
            left = display.count(count, "message")
            note(f"Left out {left} that no question is about (first: those of '{unasked[0]}').")
        for name, transcript in transcripts.items():
            if name in asked:
                sessions = [each.session() for each in transcript]
                yield History(name, self._steps(sessions, asked[name]))

    def _steps(self, sessions: list[Session], cases: list[Case]) -> list[Session | Case]:
        steps: list[Session | Case] = [*sessions, *cases]
        if not self.options.interleave:
            return steps
        if undated := [session.id for session in sessions if not session.date]:
            raise InputError(f"benchmark.interleave needs dates, and '{undated[0]}' has none.")
        return sorted(steps, key=_moment)


def _questions_beside(data: Path) -> Path:
    folder = data if data.is_dir() else data.parent
    found = list(filter(is_named_questions, data_files(folder, chatlogs.SUFFIXES)))
    if len(found) == 1 or (not found and data.suffix.lower() == ".xlsx"):
        return found[0] if found else data
    have = ", ".join(path.name for path in found) or "none"
    naming = Remedy("Name the file with {}.", Setting("set", "benchmark.questions=PATH"))
    draft = Command("draft", f"--data {data} --model MODEL")
    raise InputError(
        f"{folder} must have one file of questions, such as questions.csv, and has {have}.",
        remedy=[naming] if found else [naming, Remedy("Or let a model write one: {}.", draft)],
    )


def _refuse_mistyped(unasked: Iterable[str], asked: Iterable[str], path: Path) -> None:
    """Messages that no question is about are left out, so a slip in an id would lose them."""
    spellings = {keyword(name): name for name in asked}
    for name in sorted(unasked):
        if twin := spellings.get(keyword(name)):
            raise InputError(
                f"{path} has messages for both '{twin}' and '{name}', and no question is about "
                "the second. If they are the same, spell them alike."
            )


def _moment(step: Session | Case) -> datetime:
    if isinstance(step, Session):
        return step.date or datetime.min
    date = step.query.date or datetime.max
    # A question dated with a day alone is asked at the end of that day.
    return datetime.combine(date, datetime.max.time()) if date.time() == date.min.time() else date
