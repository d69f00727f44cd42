"""Works out what each column holds: from the dataset, from its heading, and from its values."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import starmap
from statistics import fmean
from typing import Any

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.files import notes
from recallboard_runner.files.values import as_number, as_text, as_texts, folded, listed, matching
from recallboard_runner.importing.cases import ChoiceError, ids_in, is_verdict, majority, votes
from recallboard_runner.importing.dataset import Dataset
from recallboard_runner.importing.headings import (
    FIELDS,
    JUDGING,
    OUTCOME_FIELDS,
    RULES_OUT,
    SUGGESTS,
    siblings,
    spaced,
    timed_stage,
    unit_ms,
)
from recallboard_runner.importing.rows import OWN_KEY, RawTable
from recallboard_runner.words import stems
from recallboard_store.errors import InputError, unknown_name

# Enough rows to tell what a column holds.
_SAMPLE = 600
# In fewer rows, a system's answers may all equal the gold by merit.
_TOO_MANY_FOR_MERIT = 20
_PLAIN_FIELDS = (
    *("history_id", "category", "judge_error", "judge", "rubric", "context", "context_tokens"),
    *("recalled", "repeat", "tokens_in", "tokens_out", "usd", "ingest_usd", "judge_usd", "error"),
)
# An outcome decides the run's figure unless one of these does.
_BEFORE = {"correct": (), "score": ("correct",), "recall": ("retrieved_ids",)}
# These describe the answering call, so the same heading under `evaluation` is something else.
_NOT_THE_JUDGES = {
    "tokens_in",
    "tokens_out",
    "usd",
    "latency_ms",
    "recalled",
    "context",
    "answer",
    "error",
}


def infer_columns(
    table: RawTable, dataset: Dataset | None, given: Mapping[str, str], time_unit: str | None
) -> dict[str, str]:
    """Each field that the table has, with its heading."""
    guess = _Guess(table, dataset, time_unit)
    for name, heading in given.items():
        if name not in FIELDS:
            raise unknown_name("--column field", name, FIELDS)
        guess.take(name, heading)
    guess.choose_all()
    return {name: taken for name in FIELDS if (taken := guess.chosen.get(name))}


class _Guess:
    def __init__(self, table: RawTable, dataset: Dataset | None, time_unit: str | None) -> None:
        self.dataset, self.time_unit = dataset, time_unit
        self.path, self.headings = table.path, table.headings
        self.rows = [row.values for row in table.rows[:: len(table.rows) // _SAMPLE + 1]]
        self.everything = table.rows
        self.chosen: dict[str, str | None] = {}
        self.hidden: set[str] = set()
        # The dataset's case for each sampled row, where it is plain which one that is.
        self.cases: list[tuple[dict[str, Any], ListedCase]] = []

    def take(self, name: str, wanted: str) -> None:
        """The user's choice. That of one depth or system hides the columns of the others."""
        found = [wanted] if wanted in self.headings else matching(self.headings, [wanted])
        if wanted and not found:
            raise InputError(
                f"{self.path} has no column '{wanted}'. Its columns are: {listed(self.headings)}."
            )
        self.chosen[name] = found[0] if wanted else None
        if wanted and name in OUTCOME_FIELDS:
            present = set(map(spaced, self.headings))
            for own, other in siblings(found[0], self.headings).values():
                for each in self.headings:
                    counterpart = re.sub(rf"\b{other}\b", own, spaced(each))
                    if counterpart != spaced(each) and counterpart in present:
                        self.hidden.add(each)

    def choose_all(self) -> None:
        self._choose("question", self._questions, self._usual)
        self._choose("case_id", self._ids, self._positions, self._usual)
        self._find_cases()
        for name in _PLAIN_FIELDS:
            self._choose(name, self._usual)
        for name in ("latency_ms", "recall_ms", "read_ms"):
            self._choose(name, self._usual, self._timed)
        self._choose("judge_error", lambda _: self._under_judge("error"))
        self._choose("gold", self._equal_to_gold, self._usual)
        self._choose("correct", self._usual_verdict, self._likely_verdict)
        self._choose("score", self._usual_score, self._likely_score)
        self._choose("judge_reply", self._usual, self._likely_reply)
        if not self._has("correct", "score"):
            self._choose("retrieved_ids", self._usual, self._likely_retrieved)
            self._choose("recall", self._usual, self._likely_recall)
        self._choose("gold", self._plain_answer_as_gold)
        self._choose("answer", self._usual, self._likely_answer)
        self._choose("correct", self._unnamed_verdict)
        self._choose("score", self._overlap_score)
        self._choose("history_id", self._groups)
        if not self._has("case_id", "question") and OWN_KEY in self.headings:
            self.chosen["case_id"] = OWN_KEY

    def _has(self, *names: str) -> bool:
        return any(map(self.chosen.get, names))

    def _choose(self, name: str, *ways: Callable[[str], str | None]) -> None:
        for way in ways:
            if name not in self.chosen and (heading := way(name)):
                self.chosen[name] = heading
                if name in ("correct", "score", "recall") and not self._has(*_BEFORE[name]):
                    self._ask_among_siblings(name, heading)

    def _ask_among_siblings(self, name: str, heading: str) -> None:
        fits = self._holds_verdicts if name == "correct" else self._is_rate

        def results(column: str) -> list[object]:
            read = majority if name == "correct" else as_text
            return [read(row.values.get(column)) for row in self.everything]

        others = filter(fits, siblings(heading, self._possible(name)))
        if rivals := [
            e for e in others if results(e) != results(heading) and len({*results(e)}) > 1
        ]:
            question = f"{self.path.name} has several results for each case. Which is this run's?"
            raise ChoiceError(question, "column", [f"{name}={each}" for each in (heading, *rivals)])

    def _timed(self, name: str) -> str | None:
        """The one column that times this stage, in a unit that is known."""
        timed = [e for e in self._free if timed_stage(e) == name and unit_ms(e, self.time_unit)]
        timed = [e for e in timed if self._share(e, lambda v: isinstance(v, list) or _is_number(v))]
        timed = [each for each in timed if "*" in each] or timed
        return timed[0] if len(timed) == 1 else None

    @property
    def _free(self) -> list[str]:
        taken = [*filter(None, self.chosen.values()), *self.hidden]
        inside = tuple(f"{each}." for each in taken)
        return [each for each in self.headings if each not in taken and not each.startswith(inside)]

    def _values(self, heading: str) -> list[Any]:
        sampled = [row[heading] for row in self.rows if heading in row]
        return sampled or [r.values[heading] for r in self.everything if heading in r.values]

    def _share(self, heading: str, test: Callable[[Any], object]) -> float:
        return fmean([bool(test(value)) for value in self._values(heading)] or [0])

    def _is_object(self, heading: str) -> bool:
        return self._share(heading, lambda value: isinstance(value, dict)) > 0.5

    def _suggested(self, name: str) -> list[str]:
        return [each for each in self._possible(name) if SUGGESTS[name].search(spaced(each))]

    def _possible(self, name: str) -> list[str]:
        ruled_out = RULES_OUT.get(name)
        return [each for each in self._free if not (ruled_out and ruled_out.search(spaced(each)))]

    def _named(self, name: str) -> list[str]:
        """Under a usual heading: first at the row's own level, then inside its objects."""
        inner = [each for each in self._free if "." in each]
        if name in _NOT_THE_JUDGES:
            inner = [each for each in inner if not JUDGING.search(spaced(each))]
        ends = (e for one in FIELDS[name] for e in inner if matching(e.split(".")[-1:], [one]))
        return [*matching(self._free, FIELDS[name]), *ends]

    def _usual(self, name: str) -> str | None:
        found = (each for each in self._named(name) if not self._is_object(each))
        # A column named `judge` may hold the judge's verdict and not its name.
        return next((e for e in found if name != "judge" or self._share(e, is_verdict) < 0.5), None)

    def _under_judge(self, end: str) -> str | None:
        ending = (each for each in self._free if each.lower().endswith(f".{end}"))
        return next((each for each in ending if JUDGING.search(spaced(each))), None)

    def _best(self, test: Callable[[str], object], least: float) -> str | None:
        shares = {
            each: self._share(each, lambda value: isinstance(value, str) and test(value))
            for each in self._free
        }
        return _highest(shares, least)

    def _questions(self, _: str) -> str | None:
        return self._best(self.dataset.asking, 0.3) if self.dataset else None

    def _ids(self, _: str) -> str | None:
        if not self.dataset or self.dataset.has_numbers_as_ids:
            return None
        return self._best(self.dataset.with_id, 0.3)

    def _positions(self, _: str) -> str | None:
        """For rows with only a history and a number in it. Their gold must bear it out."""
        history = self._usual("history_id")
        if not self.dataset or not history or self._has("question"):
            return None
        numbers = (e for e in self._free if e != history and self._share(e, _is_number) == 1)
        rows = [row.values for row in self.everything]
        for heading in numbers:
            places = [(as_text(r.get(history)), as_text(r.get(heading))) for r in rows]
            ids = [
                case.id
                if case and any(_is_gold(cell, case.gold) for cell in row.values())
                else None
                for row, case in zip(rows, starmap(self.dataset.at, places), strict=True)
            ]
            if ids.count(None) <= 0.3 * len(ids):
                name = f"({history}, {heading})"
                for row, case_id, place in zip(rows, ids, places, strict=True):
                    row[name] = case_id or "/".join(map(str, place))
                return name
        return None

    def _find_cases(self) -> None:
        for row in self.rows if self.dataset else ():
            assert self.dataset
            case_id, question = (
                as_text(row.get(self.chosen.get(name) or "")) or ""
                for name in ("case_id", "question")
            )
            cells = [as_text(each) for each in row.values() if isinstance(each, str)]
            asking = sorted(self.dataset.asking(question), key=lambda c: c.gold not in cells)
            if case := asking[0] if asking else self.dataset.with_id(case_id):
                self.cases.append((row, case))

    def _equal_to_gold(self, _: str) -> str | None:
        """Whatever it is called. Some publishers have corrected a few keys, hence not all rows."""
        answerable = [(row, case) for row, case in self.cases if not case.unanswerable]
        shares = {
            each: fmean([_is_gold(row.get(each), case.gold) for row, case in answerable] or [0])
            for each in self._free
        }
        equal = [each for each, share in shares.items() if share >= 0.8]
        named_answers = [each for each in self._named("answer") if folded(each) != "answer"]
        likely_answers = {*named_answers, *self._suggested("answer")} - set(self._named("gold"))
        if others := [each for each in equal if each not in likely_answers]:
            return others[0]
        if not equal:
            return None
        plain = next((each for each in equal if folded(each) == "answer"), None)
        if len(answerable) < _TOO_MANY_FOR_MERIT:
            judged_alone = self._named("correct") and len(likely_answers) < 2
            return None if judged_alone or self._named("gold") else plain
        heading = plain or max(equal, key=shares.__getitem__)
        return heading if plain or shares[heading] >= 0.98 else None

    def _plain_answer_as_gold(self, _: str) -> str | None:
        """Beside a `prediction`, or in a result of retrieval alone, `answer` is the gold."""
        *others, plain = self._named("answer") or [""]
        if folded(plain) != "answer" or self.cases:
            return None
        others += [each for each in self._suggested("answer") if self._is_prose(each)]
        return plain if set(others) - {plain} or self._has("recall", "retrieved_ids") else None

    def _is_prose(self, heading: str) -> bool:
        return self._share(heading, lambda v: isinstance(v, str) and not _is_number(v)) > 0.5

    def _holds_verdicts(self, heading: str) -> bool:
        values = self._values(heading)
        readable = [value for value in values if is_verdict(value)]
        return len(readable) >= 0.9 * len(values) and any(votes(each, "") for each in readable)

    def _usual_verdict(self, name: str) -> str | None:
        """A column named `correct` is the verdict even if unreadable, which is then refused."""
        for heading in self._named(name):
            beyond_doubt = folded(heading) in ("correct", "iscorrect", "passed", "verdict")
            if self._holds_verdicts(heading) or (beyond_doubt and not self._is_object(heading)):
                return heading
        return None

    def _likely_verdict(self, name: str) -> str | None:
        def in_words(value: object) -> bool:
            return folded(value) in ("correct", "wrong", "incorrect", "pass", "fail")

        worded = [each for each in self._possible(name) if self._share(each, in_words) > 0.5]
        found = [each for each in [*worded, *self._suggested(name)] if self._holds_verdicts(each)]
        # Several votes count for more than one of them, and `success` may only mean "no error".
        found.sort(key=lambda each: ("*" not in each, not self._varies(each)))
        if found and not self._varies(found[0]) and not JUDGING.search(spaced(found[0])):
            return found[0] if found[0] in worded or "correct" in spaced(found[0]) else None
        return next(iter(found), None)

    def _varies(self, heading: str) -> bool:
        values = (each for each in self._values(heading) if is_verdict(each))
        return len({vote for each in values for vote in votes(each, "")}) > 1

    def _unnamed_verdict(self, name: str) -> str | None:
        """A column of two values, one of which goes with answers that hold the gold's words."""
        answer = self.chosen.get("answer")
        if self._has("score") or not answer or len(self.cases) < _TOO_MANY_FOR_MERIT:
            return None
        overlaps = [_overlap(row.get(answer), case.gold) for row, case in self.cases]
        gains, meanings = {}, {}
        for heading in (each for each in self._possible(name) if not each.startswith("(")):
            by_value = defaultdict(list)
            for (row, _), overlap in zip(self.cases, overlaps, strict=True):
                by_value[majority(row.get(heading))].append(overlap)
            by_value.pop(None, None)
            if len(by_value) == 2 and min(map(len, by_value.values())) > 2:
                wrong, right = sorted(by_value, key=lambda value: fmean(by_value[value]))
                if right is not False:
                    gains[heading] = fmean(by_value[right]) - fmean(by_value[wrong])
                    meanings[heading] = {right: True, wrong: False}
        if (best := _highest(gains, 0.2)) and True not in meanings[best]:
            right, wrong = meanings[best]
            notes.note(f"In the column '{best}', took '{right}' as correct and '{wrong}' as wrong.")
            for values in (row.values for row in self.everything if best in row.values):
                values[best] = meanings[best].get(majority(values[best]), values[best])
        return best

    def _is_rate(self, heading: str) -> bool:
        return (
            self._share(heading, lambda v: _is_number(v) and 0 <= (as_number(v, "") or 0) <= 1) == 1
        )

    def _groups(self, _: str) -> str | None:
        """Without a dataset, numbered keys or files such as `conv_3` are taken for histories."""
        places = (each for each in self._free if each.startswith("(") and each != OWN_KEY)
        for heading in () if self.cases else places:
            category = self.chosen.get("category") or ""
            is_category = all(as_text(r.get(category)) == r.get(heading) for r in self.rows)
            if not is_category and self._share(heading, re.compile(r"\d").search) == 1:
                return heading
        return None

    def _usual_score(self, name: str) -> str | None:
        """Beside a verdict, a score on another scale than 0 to 1 is simply not used."""
        plain = (
            each for each in self._named(name) if "." not in each and not self._is_object(each)
        )
        return next(
            (each for each in plain if not self._has("correct") or self._is_rate(each)), None
        )

    def _likely_score(self, name: str) -> str | None:
        return None if self._has("correct") else self._in_place_of_verdicts(self._suggested(name))

    def _overlap_score(self, _: str) -> str | None:
        if self._has("correct", "recall", "retrieved_ids"):
            return None
        return self._in_place_of_verdicts([each for each in self._free if "f1" in spaced(each)])

    def _in_place_of_verdicts(self, headings: list[str]) -> str | None:
        rates = filter(self._is_rate, headings)
        if heading := max(rates, key=lambda each: len(self._values(each)), default=None):
            notes.note(f"The file has no verdicts, so the run ranks by its column '{heading}'.")
        return heading

    def _likely_reply(self, name: str) -> str | None:
        outcome = self.chosen.get("correct") or self.chosen.get("score") or ""
        beside = f"{outcome.rpartition('.')[0]}."
        for each in filter(self._is_prose, self._suggested(name)):
            if JUDGING.search(spaced(each)) or each.startswith(beside):
                return each
        return None

    def _likely_retrieved(self, name: str) -> str | None:
        def is_ids(value: object) -> bool:
            return isinstance(value, list) and all(" " not in each for each in ids_in(value))

        return next((e for e in self._suggested(name) if self._share(e, is_ids) == 1), None)

    def _likely_recall(self, name: str) -> str | None:
        """Beside the ids, one of several recalls would say nothing."""
        rates = list(filter(self._is_rate, self._suggested(name)))
        return rates[0] if len(rates) == 1 or (rates and not self._has("retrieved_ids")) else None

    def _likely_answer(self, name: str) -> str | None:
        """By its heading, or else the text that has most of the gold's words."""
        # A column named like the gold is free only if it does not hold the gold.
        texts = list(filter(self._is_prose, [*self._possible(name), *self._named("gold")]))
        suggested = [each for each in self._suggested(name) if each in texts]
        if not self.cases or len(suggested) == 1:
            return next(iter(suggested), None)
        if not suggested and self._has("recall", "retrieved_ids"):
            return None
        overlaps = {
            each: fmean(_overlap(row.get(each), case.gold) for row, case in self.cases)
            for each in suggested or texts
        }
        return _highest(overlaps, 0 if suggested else 0.15)


def _highest(values: Mapping[str, float], least: float) -> str | None:
    best = max(values, key=values.__getitem__, default=None)
    return best if best is not None and values[best] >= least else None


def _is_gold(cell: object, gold: str) -> bool:
    texts = as_texts(cell)[:1] if isinstance(cell, list) else [as_text(cell)]
    return any(
        text and len(text) < 2 * len(gold) + 9 and folded(text) == folded(gold) for text in texts
    )


def _overlap(cell: object, gold: str) -> float:
    """The share of the gold's words, discounted in a text so long that it holds any word."""
    wanted, said = set(stems(gold)), stems(as_text(cell) or "")
    return len(wanted.intersection(said)) / max(len(wanted), 1) * min(1, 300 / max(len(said), 1))


def _is_number(value: object) -> bool:
    try:
        return not isinstance(value, bool | list | dict) and as_number(value, "") is not None
    except InputError:
        return False
