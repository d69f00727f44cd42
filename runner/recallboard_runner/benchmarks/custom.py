"""The user's own conversations and questions. docs/guides/custom.md describes the files."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from recallboard_runner import options
from recallboard_runner.chatlogs import (
    SUFFIXES,
    Log,
    Transcript,
    find_conversations,
    holds_questions,
    is_named_questions,
    read_log,
    transcripts_of,
)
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


class _Found(NamedTuple):
    transcript: str
    session: str
    message: Message
    # True when the evidence names a whole conversation or session.
    whole: bool = False


# A name, then a transcript, gives the messages that go by that name there.
_Index = dict[str, dict[str, list[_Found]]]


def plain(text: str) -> str:
    """For finding a quotation, whatever its case, spacing and quotation marks."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().translate(_PLAIN_QUOTES).split())


class EvidenceIndex:
    def __init__(
        self, transcripts: Mapping[str, Transcript], rows: Iterable[Row], aliases: Mapping[str, str]
    ) -> None:
        self._transcripts = transcripts
        self._texts: dict[str, list[str]] = {}
        self.users: set[str] = set()
        self.transcripts_of_conversation: dict[str, dict[str, None]] = defaultdict(dict)
        self._aliases = aliases
        # By message id, by position, and by conversation or session.
        self._indexes: list[_Index] = [defaultdict(dict) for _ in range(3)]
        # Only these are indexed: a log may have a million messages.
        items = (item for row in rows for item in (*row.texts("evidence"), row.text("evidence")))
        cited = {name for item in filter(None, items) for name in self._spellings(item)}
        for name, transcript in transcripts.items():
            for sitting in transcript:
                for message in sitting.messages:
                    self._enter(name, sitting.id, message, cited)

    def _enter(self, transcript: str, session: str, message: Message, cited: set[str]) -> None:
        if message.user:
            self.users.add(message.user)
        self.transcripts_of_conversation[message.conversation][transcript] = None
        given, groups = message.given_id, [message.conversation, message.session]
        ids: list[str | None] = [given, f"{message.conversation}:{given}"] if given else []
        kinds: list[list[str | None]] = [ids, [message.turn_id], groups]
        for index, names in zip(self._indexes, kinds, strict=True):
            for name in cited.intersection(names):
                found = _Found(transcript, session, message, names is groups)
                index[name].setdefault(transcript, []).append(found)

    def conversation(self, name: str) -> str:
        """A request that continued a conversation goes by that conversation's name."""
        return name if name in self.transcripts_of_conversation else self._aliases.get(name, name)

    def _spellings(self, item: str) -> list[str]:
        item = unicodedata.normalize("NFC", item)
        name, colon, position = item.rpartition(":") if ":" in item else (item, "", "")
        return [item, self._aliases.get(name, name) + colon + position]

    def resolve(self, row: Row, candidates: Collection[str]) -> tuple[str, list[str], list[str]]:
        """The transcript that the question is about, and its gold turns and sessions."""
        items = row.texts("evidence")
        if not all(self._named(item, candidates) for item in items):
            # It may be one id or quotation with commas in it.
            cell = row.required_text("evidence")
            items = [cell] if self._matches(cell, row, candidates) else items
        found = [each for item in items for each in self._one(item, row, candidates)]
        names = list(dict.fromkeys(each.transcript for each in found) or candidates)
        if len(names) > 1:
            column = "user_id" if self.users else "conversation_id"
            raise InputError(
                f"{row.place} could be about '{names[0]}' or '{names[1]}', which have separate "
                f"memories. Say which in the column '{column}'."
            )
        turns = dict.fromkeys(each.message.turn_id for each in found if not each.whole)
        sessions = dict.fromkeys(each.session for each in found)
        return names[0], list(turns), list(sessions)

    def _one(self, item: str, row: Row, candidates: Collection[str]) -> list[_Found]:
        found = self._matches(item, row, candidates)
        if not found:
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

    def _matches(self, item: str, row: Row, candidates: Collection[str]) -> list[_Found]:
        found = self._named(item, candidates) or self._quoting(item, candidates)
        named = [each for each in found if each.message.conversation == row.key("conversation")]
        return named or found

    def _named(self, item: str, candidates: Collection[str]) -> list[_Found]:
        for index, spelling in product(self._indexes, self._spellings(item)):
            holders = index.get(spelling, {})
            # Either can run to thousands: every conversation may have a message 1.
            fewer = min(candidates, holders, key=len)
            if names := [name for name in fewer if name in holders and name in candidates]:
                return [each for name in names for each in holders[name]]
        return []

    def _quoting(self, item: str, candidates: Collection[str]) -> list[_Found]:
        quotation = plain(item).strip("\"'")
        # Scripts such as Chinese have no spaces.
        if quotation.isascii() and len(quotation.split()) < _FEWEST_QUOTED_WORDS:
            return []
        found = []
        for name in candidates:
            sittings = self._transcripts[name]
            if name not in self._texts:
                self._texts[name] = [plain(each.text) for one in sittings for each in one.messages]
            messages = ((one.id, each) for one in sittings for each in one.messages)
            texts = zip(messages, self._texts[name], strict=True)
            found += [_Found(name, *message) for message, text in texts if quotation in text]
        return found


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
REVIEWED = ("accepted", "edited", "rejected")
_REQUIRED = ("question", "answer")


def read_rows(path: Path, log: Log) -> list[Row]:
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
    pending = [row for row in drafted if row.text("review") not in REVIEWED]
    if pending:
        models = ", ".join(sorted({row.required_text("drafted_by") for row in pending}))
        kept = display.count(len(rows) - len(rejected), "question")
        note(
            f"Model-labelled: {len(pending):,} of {kept} "
            f"came from {models}, and nobody has reviewed them."
        )
    return [row for row in rows if row.place not in rejected]


def cases(
    rows: list[Row], transcripts: Mapping[str, Transcript], log: Log
) -> Iterator[tuple[str, Case]]:
    """Each case, with the name of the transcript that it is about."""
    index = EvidenceIndex(transcripts, rows, log.aliases)
    places: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        query = Query(row.required_text("question"), in_zone(row.moment("date", "time"), log.zone))
        case_id = row.text("id") or f"q{number}"
        if (first := places.setdefault(case_id, row.place)) != row.place:
            raise InputError(f"{row.place} repeats the id '{case_id}' of {first}. Change one.")
        name, turn_ids, session_ids = index.resolve(row, _candidates(row, transcripts, index))
        unanswerable = bool(row.flag("unanswerable"))
        answer = _answer(row, unanswerable)
        category = row.text("category") or "general"
        category = spellings.setdefault(keyword(category), category)
        gold = Gold(answer, category, turn_ids, session_ids, unanswerable)
        yield name, Case(case_id, query, gold)


def _candidates(
    row: Row, transcripts: Mapping[str, Transcript], index: EvidenceIndex
) -> Collection[str]:
    names: Collection[str] = transcripts
    if user := row.key("user"):
        if user not in index.users:
            raise InputError(f"{row.place}: {unknown_name('user', user, index.users)}")
        names = [user]
    if conversation := row.key("conversation"):
        holders = index.transcripts_of_conversation
        names = [
            name
            for name in holders.get(index.conversation(conversation), ())
            if not user or name == user
        ]
        if not names:
            known = [each for each in holders if not user or user in holders[each]]
            raise InputError(f"{row.place}: {unknown_name('conversation', conversation, known)}")
    return names


def _answer(row: Row, unanswerable: bool) -> str:
    if isinstance(row.get("answer"), Formatted):
        raise InputError(
            f"{row.cell('answer')} holds the number {row.text('answer')}, which the sheet shows "
            "in another form. Type the answer into a text cell, or save the sheet as CSV."
        )
    if isinstance(row.get("answer"), list):
        if len(listed := row.texts("answer")) > 1:
            raise InputError(f"{row.cell('answer')} is a list. Write the answer as one text.")
        answer = "".join(listed)
    else:
        answer = row.text("answer") or ""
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
            elif holds_questions(data):
                questions = data
        questions = questions or _questions_beside(data)
        return find_conversations(data, questions, self.options.columns), questions

    def histories(self, data: Path) -> Iterator[History]:
        logs, questions = self._sources(data)
        log = read_log(logs, self.options.columns, questions)
        rows = read_rows(questions, log)
        apart = any(row.get("conversation") is not None for row in rows)
        transcripts = transcripts_of(log.messages, conversations_apart=apart)
        asked: dict[str, list[Case]] = defaultdict(list)
        for name, case in cases(rows, transcripts, log):
            asked[name].append(case)
        _refuse_mistyped(transcripts.keys() - asked.keys(), asked, logs[0])
        if unasked := [name for name in transcripts if name not in asked]:
            count = sum(len(each.messages) for name in unasked for each in transcripts[name])
            note(
                f"Left out {display.count(count, 'message')} that no question is about "
                f"(first: those of '{unasked[0]}')."
            )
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
    found = list(filter(is_named_questions, data_files(folder, SUFFIXES)))
    if len(found) == 1 or (not found and data.suffix.lower() == ".xlsx"):
        return found[0] if found else data
    have = ", ".join(path.name for path in found) or "none"
    naming = Remedy("Name the file with {}.", Setting("set", "benchmark.questions=PATH"))
    drafting = Remedy(
        "Or let a model write one: {}.", Command("draft", f"--data {data} --model MODEL")
    )
    raise InputError(
        f"{folder} must have one file of questions, such as questions.csv, and has {have}.",
        remedy=[naming] if found else [naming, drafting],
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
