"""What a benchmark provides and a judge returns. Only judges receive the gold labels here."""

import re
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from recallboard_runner import options as component_options
from recallboard_runner.contracts import Decision, Models, Query, Recalled, Session
from recallboard_store.errors import InputError

_BARE_VERDICT = re.compile(r"[\s*_`\"'“”]*(yes|no)[\s*_`\"'“”.!]*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Verdict:
    correct: bool
    score: float | None = None
    reply: str | None = None
    # The benchmark's own per-case metrics, which the store averages, and labels, which it counts.
    metrics: Mapping[str, float] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    # Shown as the answer when no reader wrote one.
    answer: str | None = None
    # False when the case cannot be scored with this memory or judge: it reads "not supported".
    supported: bool = True


class UnreadableVerdictError(Exception):
    """A judge error: it is neither a pass nor a fail, and a retry would only roll the dice."""

    def __init__(self, reply: str, expected: str = "a bare yes or no") -> None:
        super().__init__(f"the judge's reply is not {expected}")
        self.reply = reply


def yes_or_no(reply: str) -> bool:
    if verdict := _BARE_VERDICT.fullmatch(reply):
        return verdict[1].lower() == "yes"
    raise UnreadableVerdictError(reply)


Action = Literal["recall", "as_of", "decide", "stored"]

GENERAL_PROMPTS = {
    "default": (
        "Grade a response against a reference answer.\n\n"
        "Question: {question}\nReference answer: {gold}\nResponse: {answer}\n\n"
        "The response passes if it states the reference answer or something that means the same. "
        "It fails if it gives only part of it, contradicts it, or is too vague to check.\n"
        "Does the response pass? Reply with one word, yes or no."
    ),
    "abstention": (
        "The question below cannot be answered from the conversations it is about.\n\n"
        "Question: {question}\nWhy not: {gold}\nResponse: {answer}\n\n"
        "The response passes if it recognises that the information is missing or that the "
        "question rests on something never said. It fails if it supplies an answer.\n"
        "Does the response pass? Reply with one word, yes or no."
    ),
}


@dataclass(frozen=True, slots=True)
class Gold:
    answer: str
    category: str
    # Ids as the benchmark gave them to its turns and sessions: unique within the history.
    turn_ids: Sequence[str] = ()
    # Left empty, these are the sessions that hold the gold turns.
    session_ids: Sequence[str] = ()
    unanswerable: bool = False
    # Anything else the grader needs, such as a rubric. JSON values: they are stored with the run.
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    query: Query
    gold: Gold
    # "as_of" and "stored" need that ability of the memory. "decide" recalls, and also asks for
    # a decision if the memory makes them. "stored" lists what the latest session added or
    # changed. Only "recall" and "as_of" cases go to the reader.
    action: Action = "recall"
    as_of: datetime | None = None
    # Overrides the run's top-k, for a protocol that fixes it.
    top_k: int | None = None
    # Feeds the benchmark's own metrics, but not n or accuracy.
    auxiliary: bool = False
    # The choices of a multiple-choice question. The reader sees them, and the memory does not.
    # Not in `repr`, from which the checksum of a generated benchmark is taken.
    options: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class History:
    """Steps run in order. A bare Query is a read that is not scored."""

    id: str
    steps: Sequence[Session | Query | Case]
    # Histories that share this are not independent, so the statistics treat them as one.
    cluster: str | None = field(default=None, repr=False)

    @property
    def sessions(self) -> list[Session]:
        return [step for step in self.steps if isinstance(step, Session)]

    @property
    def cases(self) -> list[Case]:
        return [step for step in self.steps if isinstance(step, Case)]


@dataclass(frozen=True, slots=True)
class Response:
    """What the system did with a case. Source ids are the benchmark's own turn ids."""

    text: str = ""
    recalled: Sequence[Recalled] = ()
    decision: Decision | None = None
    recall_ms: float | None = None


class Judge(Protocol):
    """Made once for a run. It grades several cases at a time, and may be async."""

    def grade(
        self, case: Case, response: Response, models: Models
    ) -> Verdict | bool | Awaitable[Verdict | bool]: ...


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    sha256: str | None = None
    # False for a checksum known only second-hand: a mismatch then warns and does not refuse.
    verified: bool = False


class Ask(Protocol):
    async def __call__(self, rule: str, *, max_tokens: int = 16, **fields: str) -> str:
        """Fill the prompt named `rule`, and return the judge model's whole reply."""


class Benchmark:
    Options: ClassVar[type[component_options.Options]] = component_options.Options

    # Such as "locomo". A judge with rules for one dataset goes by this.
    family: ClassVar[str | None] = None
    licence: ClassVar[str] = "unknown"
    synthetic: ClassVar[bool] = False
    # With one file, `histories` gets that file; with several, the folder that holds them.
    downloads: Sequence[RemoteFile] = ()
    # Other names under which the data is looked for in $RECALLBOARD_DATA.
    local_names: ClassVar[Sequence[str]] = ()
    # Checksum → the name of that release of the data.
    releases: ClassVar[Mapping[str, str]] = {}
    # False if it is also published in forms that `releases` cannot list, such as folders of chats.
    lists_all_releases: ClassVar[bool] = True
    # None means all. Aliases are other spellings for --categories.
    default_categories: ClassVar[Sequence[str] | None] = None
    category_aliases: ClassVar[Mapping[str, str]] = {}

    # False for a benchmark that `grade` scores from recall or decisions alone.
    needs_reader: ClassVar[bool] = True
    default_judge: ClassVar[str] = "match"
    # Raised when `grade` changes its verdicts. It joins the judge's id, so old runs rank apart.
    scorer_version: ClassVar[int] = 1
    primary: Literal["accuracy", "score"] = "accuracy"
    prompts: ClassVar[Mapping[str, str]] = GENERAL_PROMPTS

    def __init__(self, options: Any, seed: int) -> None:
        self.options = options
        self.seed = seed

    @property
    def variant(self) -> str | None:
        """Names a scoring option in force. It joins the judge's id, so such runs rank apart."""
        return None

    def histories(self, data: Path) -> Iterator[History]:
        """Stream the histories, in the same order every time. A synthetic one ignores `data`."""
        raise NotImplementedError

    def files(self, data: Path) -> list[Path]:
        """The files that `histories` reads, for the dataset's checksum."""
        if data.is_dir():
            found = (path for path in data.rglob("*") if path.is_file())
            return sorted(path for path in found if not path.name.startswith("."))
        return [data]

    def judge_for(self, questions: Iterable[str]) -> str:
        """The judge of a run that names none."""
        return self.default_judge

    def is_neutral(self, session: Session) -> bool:
        """Whether it is about nobody, so that --history-tokens may add it to any history."""
        return False

    def rule(self, gold: Gold) -> str:
        """Which of `prompts` grades this case."""
        return "abstention" if gold.unanswerable else "default"

    @property
    def judged_tokens(self) -> int:
        """What a judge's prompt usually holds besides the question, for --dry-run."""
        return 60

    def judge_calls(self, case: Case) -> int:
        """How often `grade_with_model` asks, for --dry-run."""
        return 1

    async def grade_with_model(self, case: Case, response: Response, ask: Ask) -> Verdict:
        question, gold = case.query.text, case.gold
        reply = await ask(
            self.rule(gold), question=question, gold=gold.answer, answer=response.text
        )
        return Verdict(correct=yes_or_no(reply), reply=reply)

    def grade(self, case: Case, response: Response) -> Verdict:
        """The benchmark's own scorer that needs no model: `--judge rule`."""
        raise InputError("This benchmark has no scorer of its own. Use match, f1 or a model.")

    def recall_metrics(self, case: Case, response: Response) -> Mapping[str, float]:
        """Own metrics that need no judge, so that retrieval-only runs have them too."""
        return {}

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        """A failed case's own metrics, so that it stays in their denominators.

        For a case that the memory cannot take, the same names read "not supported".
        """
        return {}
