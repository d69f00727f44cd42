"""The user's own conversations and questions. docs/guides/custom.md describes the files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from recallboard_runner.benchmarks.custom import conversations, questions
from recallboard_runner.benchmarks.custom.logs import read_log
from recallboard_runner.benchmarks.custom.sources import Sources, find_sources
from recallboard_runner.config import options
from recallboard_runner.contracts import Session
from recallboard_runner.contracts.benchmark import Benchmark, Case, History
from recallboard_runner.files.headers import keyword
from recallboard_runner.files.notes import note
from recallboard_store import display
from recallboard_store.errors import InputError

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

    def files(self, data: Path) -> list[Path]:
        sources = self._sources(data)
        return list(dict.fromkeys([*sources.conversations, sources.questions]))

    def _sources(self, data: Path) -> Sources:
        return find_sources(data, self.options.questions, self.options.columns)

    def histories(self, data: Path) -> Iterator[History]:
        sources = self._sources(data)
        log = read_log(sources.conversations, self.options.columns, sources.questions)
        rows = questions.read_rows(sources.questions, log)
        apart = any(row.get("conversation") is not None for row in rows)
        transcripts = conversations.transcripts(log.messages, conversations_apart=apart)
        asked: dict[str, list[Case]] = defaultdict(list)
        for name, case in questions.cases(rows, transcripts, log):
            asked[name].append(case)
        _refuse_mistyped(transcripts.keys() - asked.keys(), asked, sources.conversations[0])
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
