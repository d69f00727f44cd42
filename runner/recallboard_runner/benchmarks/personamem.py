"""PersonaMem (Jiang et al. 2025): choose the reply that suits what a user has said before."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from recallboard_runner.benchmarks import on_hugging_face
from recallboard_runner.benchmarks.records import text_field
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, History, Response, Verdict
from recallboard_runner.files import iter_records
from recallboard_runner.files.notes import note
from recallboard_runner.files.tables import read_table
from recallboard_store.errors import InputError

_FINAL = re.compile(r"<final_answer>|\bfinal answer\b", re.IGNORECASE)
_BRACKETED = re.compile(r"\(([a-z])\)", re.IGNORECASE)
# A letter that is not the article: in brackets, or not followed by what could be its noun.
_AFTER_A_LETTER = r"(?:because|since|as|is|was|or|and|fits|suits|matches|seems|would|best \w+s)\b"
_LETTER = rf"(?:\([a-zA-Z]\)|(?<![\w'’])(?:[B-Zb-z]|[Aa](?! +(?!{_AFTER_A_LETTER})\w))(?![\w'’-]))"
_LETTERS = rf"({_LETTER}(?:[*_]*(?:,? (?:or|and) |, |/)[*_]*(?:(?i:option) )?{_LETTER})*)"
_CHOSEN = (
    r"(?<!wrong )(?<!incorrect )"
    r"(?:answer|choice|(?:best|correct|right) (?:option|reply|response|fit))"
)
# Ways to choose, the most explicit first.
_CHOICES = [
    re.compile(pattern)
    for pattern in (
        rf"\\boxed\{{(?:\\text\w*\{{)?\s*{_LETTERS}",
        rf"\b(?i:(?:{_CHOSEN}(?: is| would be|(?=\W*[:=]))|I(?:'d| would)? "
        rf"(?:choose|pick|select|go with))[^\w(]+(?:option )?){_LETTERS}",
        rf"\b(?i:{_CHOSEN}[^\w(]+(?:option )?){_LETTERS}",
        rf"\A[^\w(]*(?i:is\W+)?{_LETTERS}[*_]*[ \t]*(?:\Z|[.):<\n])",
        rf"{_LETTERS}[*_]* is (?:the )?(?:best|correct|right)\b",
        rf"\b[Ii]t(?: is|'s) {_LETTERS}(?:\.|\Z)",
    )
]
_MENTIONED = re.compile(
    rf"\(([a-zA-Z])\)|(?:\b(?i:option|choice)[ *]+|\A\W*(?=[A-Z] (?:is|because)\b))({_LETTER})"
)


def letter_of(option: str) -> str:
    if not (found := _BRACKETED.match(option.strip())):
        raise ValueError(f"'{option[:30]}' does not begin with a letter in brackets")
    return found[1].lower()


def chosen_letter(answer: str, options: Sequence[str]) -> str | None:
    """What the answer declares to be its choice, or else the one option that it mentions.

    None when it names no option, or several.
    """
    texts = {letter_of(option): option.strip()[3:].strip().casefold() for option in options}
    conclusion = _FINAL.split(answer)[-1]
    declared = (found[-1] for pattern in _CHOICES if (found := pattern.findall(conclusion)))
    mentioned = " ".join(map("".join, _MENTIONED.findall(conclusion)))
    for named in (*declared, mentioned):
        if letters := set(re.findall(r"\b[a-z]\b", named.lower())) & texts.keys():
            break
    else:
        letters = {letter for letter, text in texts.items() if text in conclusion.casefold()}
    return letters.pop() if len(letters) == 1 else None


_INSTRUCTIONS = (
    "The question is a message from the user, followed by possible replies. Give only the letter "
    "of the reply that best fits this user, in brackets. Always choose one."
)
_ASKED = ("question_id", "user_question_or_message", "all_options", "correct_answer")
_ABOUT = ("question_type", "persona_id", "shared_context_id", "end_index_in_shared_context")
_AMB_NAMES = ("queries.json", "documents.json")
_AMB_TURN = re.compile(r"(?:^|\n\n)\[(SYSTEM|USER|ASSISTANT)\] ")
_AMB_OPTION = re.compile(r"\n+(?=\([a-d]\) )")
_AMB_ADDED_NAME = re.compile(r"\AUser: [^\n]*\n\n")
_OWN_LABEL = re.compile(r"\A(?:User|Assistant): ")

Message = tuple[str, str]


class _Question(NamedTuple):
    case: Case
    persona: str
    # How many of the context's messages precede it. None means all.
    after: int | None = None


def _original_names(size: str) -> tuple[str, str]:
    return f"questions_{size}.csv", f"shared_contexts_{size}.jsonl"


def _steps(messages: Sequence[Message], questions: list[_Question]) -> Iterator[Session | Case]:
    """A system message opens a session. So does a question, which must not see what follows it."""
    due: dict[int, list[Case]] = defaultdict(list)
    for each in questions:
        # As upstream, which cuts with a slice.
        due[len(range(len(messages))[: each.after])].append(each.case)
    openings = {place for place, (role, _) in enumerate(messages) if role == "system"}
    start = 0
    for end in sorted(due.keys() | {place for place in openings if place < max(due)}):
        turns = [
            Turn(f"message-{place}", role, _OWN_LABEL.sub("", text), role)
            for place, (role, text) in enumerate(messages[start:end], start)
        ]
        if turns:
            yield Session(f"from-{start}", turns)
        yield from due.get(end, ())
        start = end


def _case(case_id: str, text: str, options: Sequence[str], answer: str, category: str) -> Case:
    by_letter = {letter_of(option): option for option in options}
    letter = answer.strip("() ").lower()
    if letter not in by_letter:
        raise ValueError(f"the answer to {case_id}, '{answer}', is not one of its options")
    gold = Gold(by_letter[letter], category, details={"letter": letter})
    return Case(case_id, Query(text, instructions=_INSTRUCTIONS), gold, options=tuple(options))


def _questions(path: Path) -> Iterator[tuple[str, _Question]]:
    for row in read_table(path, dict.fromkeys(_ASKED + _ABOUT, ()), required=_ASKED + _ABOUT):
        case_id, text, listed, answer = map(row.required_text, _ASKED)
        category, persona, context_id, end = map(row.required_text, _ABOUT)
        try:
            case = _case(case_id, text, ast.literal_eval(listed), answer, category)
            yield context_id, _Question(case, persona, int(end))
        except (SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"{row.place} is not a PersonaMem question: {error}.") from error


def _contexts(path: Path) -> Iterator[tuple[str, list[Message]]]:
    for record in iter_records(path):
        for context_id, messages in record.items():
            yield context_id, [(text_field(m, "role"), text_field(m, "content")) for m in messages]


def _amb_questions(path: Path) -> Iterator[tuple[str, _Question]]:
    note(
        "This copy of PersonaMem does not say where in its history each question is asked, so "
        "the memory also sees later messages. Scores are not comparable with the paper's."
    )
    for record in iter_records(path):
        about = record["meta"]
        asked = text_field(about, "retrieval_query")
        _, *options = _AMB_OPTION.split(text_field(record, "query").removeprefix(asked))
        text, category = _AMB_ADDED_NAME.sub("", asked), text_field(about, "question_type")
        case = _case(text_field(record, "id"), text, options, record["gold_answers"][-1], category)
        yield text_field(record, "user_id"), _Question(case, text_field(about, "persona_id"))


def _amb_contexts(path: Path) -> Iterable[tuple[str, list[Message]]]:
    contexts: dict[str, list[Message]] = defaultdict(list)
    for record in iter_records(path):
        _, *parts = _AMB_TURN.split(text_field(record, "content"))
        messages = zip(map(str.lower, parts[::2]), parts[1::2], strict=True)
        contexts[text_field(record, "user_id")] += messages
    return contexts.items()


_DATASET = "bowen-upenn/PersonaMem-v1", "fd7c30f071d5c2ee2a211506783be222d7b6002e"
_CHECKSUMS = {
    "questions_32k.csv": "cccd34cf53e0bc4d9536c04cff5ca045156d9a4e227e83327112482840bbc93c",
    "shared_contexts_32k.jsonl": "217247ebfec9e8442fc53570c795ab69f21aad08745f7de78d9beab51b122d4a",
}


class PersonaMem(Benchmark):
    licence = "MIT"
    local_names = ("personamem",)
    default_judge = "rule"
    scorer_version = 2
    size: ClassVar[str]

    def __init_subclass__(cls) -> None:
        files = {name: _CHECKSUMS.get(name) for name in _original_names(cls.size)}
        cls.downloads = on_hugging_face(*_DATASET, files)

    def files(self, data: Path) -> list[Path]:
        """The questions' file, then the contexts'. `data` is their folder, or either one."""
        folder = data if data.is_dir() else data.parent
        for names in (_original_names(self.size), _AMB_NAMES):
            found = [[*folder.glob(name), *folder.glob(f"{name}.gz")] for name in names]
            if all(found):
                return [paths[0] for paths in found]
        raise InputError(
            f"{folder} must hold {' and '.join(_original_names(self.size))}, or "
            f"{' and '.join(_AMB_NAMES)}. Check --data."
        )

    def histories(self, data: Path) -> Iterator[History]:
        question_file, context_file = self.files(data)
        is_amb = question_file.name.startswith(_AMB_NAMES[0])
        asked: dict[str, list[_Question]] = defaultdict(list)
        for context_id, question in (_amb_questions if is_amb else _questions)(question_file):
            asked[context_id].append(question)
        for context_id, messages in (_amb_contexts if is_amb else _contexts)(context_file):
            if questions := asked.pop(context_id, None):
                steps = list(_steps(messages, questions))
                yield History(context_id, steps, cluster=f"persona {questions[0].persona}")
        if asked:
            raise InputError(
                f"{context_file} lacks the context '{next(iter(asked))}', which "
                f"{question_file.name} asks about. Use the two files of one release."
            )

    def grade(self, case: Case, response: Response) -> Verdict:
        if not case.options:
            return Verdict(False, reply="The run does not hold the options.", supported=False)
        chosen = chosen_letter(response.text, case.options)
        tags = {"choice": chosen or "none"}
        return Verdict(correct=chosen == case.gold.details["letter"], tags=tags)

    def recall_metrics(self, case: Case, response: Response) -> Mapping[str, float]:
        return self.metrics_on_error(case)

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        """What a reader scores with no memory and no understanding."""
        if not case.options:  # Of an imported run.
            return {}
        longest = letter_of(max(case.options, key=len))
        return {
            "baseline_chance": 1 / len(case.options),
            "baseline_longest_option": float(longest == case.gold.details["letter"]),
        }


class PersonaMem32K(PersonaMem):
    size = "32k"


class PersonaMem128K(PersonaMem):
    size = "128k"


class PersonaMem1M(PersonaMem):
    size = "1M"
