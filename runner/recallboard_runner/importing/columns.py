"""Works out what each column holds: from the dataset, from its heading, and from its values."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Any

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.files import values
from recallboard_runner.files.notes import note
from recallboard_runner.files.values import as_label, as_text, folded, keyword, matching, number_in
from recallboard_runner.importing import headings
from recallboard_runner.importing.cases import ChoiceError, ids_in, is_verdict, majority, votes
from recallboard_runner.importing.dataset import Dataset
from recallboard_runner.importing.headings import FIELDS, JUDGING, RULES_OUT, SUGGESTS, spaced
from recallboard_runner.importing.rows import OWN_KEY, RawTable
from recallboard_runner.words import stems
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name

# Enough rows to tell what a column holds.
_SAMPLE = 600
# In fewer rows, a system's answers may all equal the gold by merit.
_TOO_MANY_FOR_MERIT = 20
_PLAIN_FIELDS = ["question", "case_id", "history_id", "category", "judge_error", "rubric"]
_PLAIN_FIELDS += ["context", "context_tokens", "recalled", "repeat", "tokens_in", "tokens_out"]
_PLAIN_FIELDS += ["usd", "ingest_usd", "judge_usd", "error"]
_VERDICTS = ("correct", "wrong", "incorrect", "pass", "fail")
# These describe the answering call, so the same heading under `evaluation` is something else.
_NOT_THE_JUDGES = re.compile("tokens_.*|usd|latency_ms|recalled|context|answer|error")


class _Column(str):
    """A heading, with a sample of the values under it."""

    values: list[Any]

    def share(self, test: Callable[[Any], object]) -> float:
        return fmean([bool(test(value)) for value in self.values] or [0])

    @cached_property
    def of_judge(self) -> bool:
        return bool(JUDGING.search(spaced(self)))

    @cached_property
    def is_object(self) -> bool:
        return self.share(lambda value: isinstance(value, dict)) > 0.5

    @cached_property
    def is_prose(self) -> bool:
        return self.share(lambda value: isinstance(value, str) and number_in(value) is None) > 0.5

    @cached_property
    def is_rate(self) -> bool:
        return self.share(lambda value: (n := number_in(value)) is not None and 0 <= n <= 1) == 1

    @cached_property
    def verdicts(self) -> set[bool]:
        """Those that occur in it, if it is a column of verdicts."""
        readable = list(filter(is_verdict, self.values))
        found = {vote for each in readable for vote in votes(each, "")}
        return found if len(readable) >= 0.9 * len(self.values) else set()


def infer_columns(
    table: RawTable, dataset: Dataset | None, given: Mapping[str, str], time_unit: str | None
) -> dict[str, str]:
    """Each field that the table has, with its heading."""
    chooser = _Chooser(table)
    for name, heading in given.items():
        chooser.take(name, heading)
    if dataset:
        chooser.choose_by_dataset(dataset)
    chooser.choose_details(time_unit)
    chooser.choose_results()
    return {name: str(taken) for name in FIELDS if (taken := chooser.chosen.get(name))}


class _Chooser:
    """Gives each field the first of its candidates, which the later fields then cannot have."""

    def __init__(self, table: RawTable) -> None:
        self.path, self.everything = table.path, [row.values for row in table.rows]
        self.rows = self.everything[:: len(table.rows) // _SAMPLE + 1]
        self.columns = list(map(_Column, table.headings))
        for column in self.columns:
            rows = self.rows if any(column in row for row in self.rows) else self.everything
            column.values = [row[column] for row in rows if column in row]
        self.free = self.columns
        self.chosen: dict[str, str] = {}
        # The dataset's case for each sampled row, where it is plain which one that is.
        self.cases: list[tuple[dict[str, Any], ListedCase]] = []

    def take(self, name: str, wanted: str) -> None:
        """The user's choice. That of one depth or system hides the columns of the others."""
        if name not in FIELDS:
            raise unknown_name("--column field", name, FIELDS)
        found = [wanted] if wanted in (*self.columns, "") else matching(self.columns, [wanted])
        if not found:
            known = values.listed(self.columns)
            raise InputError(f"{self.path} has no column '{wanted}'. Its columns are: {known}.")
        self.choose(name, found)
        if name in headings.OUTCOME_FIELDS:
            present = set(map(spaced, self.columns))
            for own, other in headings.siblings(found[0], self.columns).values():
                ours = {each: re.sub(rf"\b{other}\b", own, spaced(each)) for each in self.free}
                self.free = [e for e in self.free if ours[e] == spaced(e) or ours[e] not in present]

    def choose(self, name: str, *candidates: Iterable[str]) -> None:
        if name not in self.chosen and (heading := next(chain(*candidates), None)) is not None:
            self.chosen[name] = heading
            self.free = [e for e in self.free if e != heading and not e.startswith(f"{heading}.")]

    def has(self, *names: str) -> bool:
        return any(map(self.chosen.get, names))

    def named(self, name: str) -> list[_Column]:
        """Under a usual heading: first at the row's own level, then inside its objects."""
        inner = [each for each in self.free if "." in each]
        if _NOT_THE_JUDGES.fullmatch(name):
            inner = [each for each in inner if not each.of_judge]
        ends = (e for one in FIELDS[name] for e in inner if matching(e.split(".")[-1:], [one]))
        return [*matching(self.free, FIELDS[name]), *ends]

    def usual(self, name: str) -> list[_Column]:
        return [each for each in self.named(name) if not each.is_object]

    def possible(self, name: str) -> list[_Column]:
        ruled_out = RULES_OUT.get(name)
        return [each for each in self.free if not (ruled_out and ruled_out.search(spaced(each)))]

    def suggested(self, name: str) -> list[_Column]:
        return [each for each in self.possible(name) if SUGGESTS[name].search(spaced(each))]

    def choose_by_dataset(self, dataset: Dataset) -> None:
        def known_by(test: Callable[[str], object]) -> list[_Column]:
            shares = {e: e.share(lambda v: isinstance(v, str) and test(v)) for e in self.free}
            return _highest(shares, 0.3)

        self.choose("question", known_by(dataset.asking), self.usual("question"))
        self.choose("case_id", known_by(dataset.with_telling_id), self._positions(dataset))
        self.choose("case_id", self.usual("case_id"))
        fields = [self.chosen.get(name, "") for name in ("case_id", "question")]
        for row in self.rows:
            case_id, question = (as_text(row.get(each)) or "" for each in fields)
            cells = [as_text(each) for each in row.values() if isinstance(each, str)]
            asking = sorted(dataset.asking(question), key=lambda case: case.gold not in cells)
            if case := asking[0] if asking else dataset.with_id(case_id):
                self.cases.append((row, case))

    def choose_details(self, time_unit: str | None) -> None:
        for name in _PLAIN_FIELDS:
            self.choose(name, self.usual(name))
        # A column named `judge` may hold the judge's verdict and not its name.
        self.choose("judge", (each for each in self.usual("judge") if each.share(is_verdict) < 0.5))
        self.choose("judge_error", (e for e in self.free if e.of_judge and e.endswith(".error")))
        for name in ("latency_ms", "recall_ms", "read_ms"):
            timed = [each for each in self.free if headings.timed_stage(each, time_unit) == name]
            timed = [each for each in timed if not each.is_prose and not each.is_object]
            timed = [each for each in timed if "*" in each] or timed
            self.choose(name, self.usual(name), timed if len(timed) == 1 else ())

    def choose_results(self) -> None:
        self.choose("gold", self._equal_to_gold(), self.usual("gold"))
        self._choose_outcome("correct", self._verdicts())
        # Beside a verdict, a score on another scale than 0 to 1 is simply not used.
        scores = [each for each in self.usual("score") if "." not in each]
        if self.has("correct"):
            self.choose("score", (each for each in scores if each.is_rate))
        else:
            self._choose_outcome("score", chain(scores, _rate_among(self.suggested("score"))))
        beside = (self.chosen.get("correct") or self.chosen.get("score", "")).rpartition(".")[0]
        replies = (each for each in self.suggested("judge_reply") if each.is_prose)
        replies = (each for each in replies if each.of_judge or each.startswith(f"{beside}."))
        self.choose("judge_reply", self.usual("judge_reply"), replies)
        if not self.has("correct", "score"):
            self._choose_retrieval()
        self.choose("gold", self._plain_answer_as_gold())
        self.choose("answer", self.usual("answer"), self._likely_answer())
        self.choose("correct", self._unnamed_verdict())
        if not self.has("correct", "recall", "retrieved_ids"):
            self.choose("score", _rate_among([each for each in self.free if "f1" in spaced(each)]))
        # Without a dataset, numbered keys or files such as `conv_3` are taken for histories.
        category = self.chosen.get("category", "")
        for each in () if self.cases else [e for e in self.free if e[:1] == "(" and e != OWN_KEY]:
            is_category = all(as_text(row.get(category)) == row.get(each) for row in self.rows)
            if not is_category and each.share(re.compile(r"\d").search) == 1:
                self.choose("history_id", [each])
        if not self.has("case_id", "question") and OWN_KEY in self.columns:
            self.chosen["case_id"] = OWN_KEY

    def _choose_retrieval(self) -> None:
        def is_ids(value: object) -> bool:
            return isinstance(value, list) and all(" " not in each for each in ids_in(value))

        lists = (each for each in self.suggested("retrieved_ids") if each.share(is_ids) == 1)
        self.choose("retrieved_ids", self.usual("retrieved_ids"), lists)
        rates = [each for each in self.suggested("recall") if each.is_rate or each.verdicts]
        if self.has("retrieved_ids"):  # Then one of several recalls would say nothing.
            self.choose("recall", self.usual("recall"), rates if len(rates) == 1 else ())
        else:
            self._choose_outcome("recall", [*self.usual("recall"), *rates])

    def _choose_outcome(self, name: str, candidates: Iterable[str]) -> None:
        """The run's figure rests on it, so a column like it with other results is a question."""
        if name in self.chosen:
            return
        self.choose(name, candidates)
        heading, read = self.chosen.get(name, ""), majority if name == "correct" else as_text
        alike = headings.siblings(heading, self.possible(name))
        others = [e for e in self.free if e in alike]
        others = [e for e in others if e.verdicts or (name != "correct" and e.is_rate)]
        results = {e: [read(row.get(e)) for row in self.everything] for e in (heading, *others)}
        varied = (each for each in others if len(set(results[each])) > 1)
        if rivals := [each for each in varied if results[each] != results[heading]]:
            question = f"{self.path.name} has several results for each case. Which is this run's?"
            raise ChoiceError(question, "column", [f"{name}={each}" for each in (heading, *rivals)])

    def _positions(self, dataset: Dataset) -> Iterator[str]:
        """For rows with only a history and a number in it. Their gold must bear it out."""
        if self.has("question") or not (history := next(iter(self.usual("history_id")), None)):
            return
        for number in (e for e in self.free if e != history and number_in(e.values[0]) is not None):
            places = [(as_text(e.get(history)), as_text(e.get(number))) for e in self.everything]
            ids = {
                at: case.id
                for at, case in enumerate(map(dataset.by_position.get, places))
                if case and any(_is_gold(cell, case.gold) for cell in self.everything[at].values())
            }
            if len(ids) >= 0.7 * len(places):
                name = f"({history}, {number})"
                for at, row in enumerate(self.everything):
                    row[name] = ids.get(at) or f"{row.get(history)}/{row.get(number)}"
                yield name

    def _equal_to_gold(self) -> Iterator[str]:
        """Whatever it is called. Some publishers have corrected a few keys, hence not all rows."""
        answerable = [(row, case) for row, case in self.cases if not case.unanswerable]
        shares = {
            each: fmean([_is_gold(row.get(each), case.gold) for row, case in answerable] or [0])
            for each in self.free
        }
        equal = [each for each, share in shares.items() if share >= 0.8]
        plain = matching(equal, ["answer"])
        answers = {*self.named("answer"), *self.suggested("answer")} - set(self.named("gold"))
        yield from (each for each in equal if each not in answers)
        if len(answerable) >= _TOO_MANY_FOR_MERIT:
            yield from plain or _highest(shares, 0.98)
        elif not self.named("gold") and not (self.named("correct") and len(answers) < 2):
            yield from plain

    def _plain_answer_as_gold(self) -> list[_Column]:
        """Beside a `prediction`, or in a result of retrieval alone, `answer` is the gold."""
        plain = [] if self.cases else matching(self.named("answer"), ["answer"])
        others = {*self.named("answer"), *(e for e in self.suggested("answer") if e.is_prose)}
        return plain if others - set(plain) or self.has("recall", "retrieved_ids") else []

    def _verdicts(self) -> Iterator[str]:
        """A column named `correct` is the verdict even if unreadable, which is then refused."""
        for each in self.named("correct"):
            beyond_doubt = folded(each) in ("correct", "iscorrect", "passed", "verdict")
            if each.verdicts or (beyond_doubt and not each.is_object):
                yield each
        possible = self.possible("correct")
        worded = [each for each in possible if each.share(lambda v: folded(v) in _VERDICTS) > 0.5]
        found = [each for each in (*worded, *self.suggested("correct")) if each.verdicts]
        # Several votes count for more than one of them, and `success` may only mean "no error".
        for each in sorted(found, key=lambda each: ("*" not in each, -len(each.verdicts)))[:1]:
            plainly = each.of_judge or each in worded or "correct" in spaced(each)
            if plainly or len(each.verdicts) > 1:
                yield each

    def _unnamed_verdict(self) -> Iterator[str]:
        """A column of two values, one of which goes with answers that hold the gold's words."""
        answer = self.chosen.get("answer")
        if self.has("score") or not answer or len(self.cases) < _TOO_MANY_FOR_MERIT:
            return
        overlaps = [_overlap(row.get(answer), case.gold) for row, case in self.cases]
        gains, meanings = {}, {}
        for each in (each for each in self.possible("correct") if not each.startswith("(")):
            by_value = defaultdict(list)
            for (row, _), overlap in zip(self.cases, overlaps, strict=True):
                by_value[majority(row.get(each))].append(overlap)
            by_value.pop(None, None)
            if len(by_value) == 2 and min(map(len, by_value.values())) > 2:
                wrong, right = sorted(by_value, key=lambda value: fmean(by_value[value]))
                if right is not False:
                    gains[each] = fmean(by_value[right]) - fmean(by_value[wrong])
                    meanings[each] = {right: True, wrong: False}
        for best in _highest(gains, 0.2):
            right, wrong = meanings[best]
            if right is not True:
                note(f"In the column '{best}', took '{right}' as correct and '{wrong}' as wrong.")
                for row in (row for row in self.everything if best in row):
                    row[best] = meanings[best].get(majority(row[best]), row[best])
            yield best

    def _likely_answer(self) -> Iterator[str]:
        """By its heading, or else the text that has most of the gold's words."""
        # A column named like the gold is free only if it does not hold the gold.
        texts = [each for each in (*self.possible("answer"), *self.named("gold")) if each.is_prose]
        suggested = [each for each in self.suggested("answer") if each.is_prose]
        if not self.cases or len(suggested) == 1:
            yield from suggested
        elif suggested or not self.has("recall", "retrieved_ids"):
            overlaps = {
                each: fmean(_overlap(row.get(each), case.gold) for row, case in self.cases)
                for each in suggested or texts
            }
            yield from _highest(overlaps, 0 if suggested else 0.15)


def _rate_among(columns: list[_Column]) -> Iterator[_Column]:
    for each in sorted((e for e in columns if e.is_rate), key=lambda each: -len(each.values)):
        note(f"The file has no verdicts, so the run ranks by its column '{each}'.")
        yield each


def _highest(shares: Mapping[_Column, float], least: float) -> list[_Column]:
    return [e for e in sorted(shares, key=lambda each: -shares[each]) if shares[e] >= least][:1]


def _is_gold(cell: object, gold: str) -> bool:
    texts = values.as_texts(cell)[:1] if isinstance(cell, list) else [as_text(cell)]
    return any(e and len(e) < 2 * len(gold) + 9 and folded(e) == folded(gold) for e in texts)


def _overlap(cell: object, gold: str) -> float:
    """The share of the gold's words, discounted in a text so long that it holds any word."""
    wanted, said = set(stems(gold)), stems(as_text(cell) or "")
    return len(wanted.intersection(said)) / max(len(wanted), 1) * min(1, 300 / max(len(said), 1))


def check_columns(table: RawTable, columns: Mapping[str, str], *, trusted: bool) -> None:
    """`trusted` says that the answers are known to be a system's, and not the gold."""
    present = values.listed(table.headings)
    for purpose, names in (
        ("says which case a row is", ("case_id", "question")),
        ("holds a verdict, a score or an answer", ("correct", *headings.OUTCOME_FIELDS)),
    ):
        if columns.keys().isdisjoint(names):
            raise InputError(
                f"In {table.path}, no column {purpose}. Its columns are: {present}.",
                remedy=Remedy("Name the column with {}.", Setting("column", f"{names[0]}=HEADING")),
            )
    alone = columns.keys() & {"gold", *headings.OUTCOME_FIELDS} == {"answer"}
    if alone and not trusted and folded(heading := columns["answer"]) == "answer":
        raise InputError(
            f"{table.path} has no verdicts, so it could be a file of questions and gold answers.",
            remedy=Remedy("If a system gave them, add {}.", Setting("column", f"answer={heading}")),
        )


def read_verdicts(table: RawTable, heading: str | None, correct_values: Sequence[str]) -> None:
    """Replaces a column's own words by verdicts, or asks what they mean."""
    if heading is None:
        if correct_values:
            naming = Remedy("Name it with {}.", Setting("column", "correct=HEADING"))
            raise InputError(f"Which column of {table.path} holds the verdicts?", remedy=naming)
        return
    cells = [e.values for e in table.rows if isinstance(e.values.get(heading), str | int | float)]
    words = dict.fromkeys(as_label(each[heading]) or "" for each in cells)
    right = set(map(keyword, correct_values))
    if not right and 1 < len(words) < 6 and 2 * sum(map(is_verdict, words)) <= len(words):
        question = f"Which value of the column '{heading}' means correct?"
        raise ChoiceError(question, "correct-value", list(words))
    for unknown in right - set(map(keyword, words)):
        raise unknown_name(f"value of the column '{heading}'", unknown, words)
    for each in cells if right else ():
        word = as_label(each[heading]) or ""
        if keyword(word) in right or majority(word) is not None:
            each[heading] = keyword(word) in right
