"""Looks through a run's answers and verdicts for what a reader of its score should know.

A finding states a count and names its cases. It says nothing about how they came about.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from recallboard_store.cases import Cases
from recallboard_store.display import count, percent
from recallboard_store.format.manifest import Manifest
from recallboard_store.published import ONE_JUDGE, view_of

# Titles by kind: of those that only a run's texts show, and then of all.
NEED_TEXT = {
    "refusals_judged_correct": "Refusals judged correct",
    "answers_copied_from_gold": "Answers equal to the key",
    "judge_api_errors": "Judge replies that are errors",
    "inconsistent_verdicts": "Same answer, different verdicts",
    "gold_ids_in_answers": "Ids of the evidence in answers",
    "dates_out_of_range": "Dates after the data",
    "errors_as_answers": "Answers that are error messages",
}
_TITLES = NEED_TEXT | {
    "bad_keys_passed": "Bad keys passed",
    "above_ceiling": "Score above what the keys allow",
    "category_above_ceiling": "Categories above what their keys allow",
    "empty_recalls": "Nothing recalled",
    "missing_cases": "Missing cases",
    "duplicated_cases": "Duplicated cases",
}

API_ERROR = re.compile(
    r"^\W*(?:\w+ ){0,2}(?:\w*error|\w*exception|failed|traceback)\b\s*"
    r"(?:[:(\-]|code|calling|during|while|to (?:call|get|parse|judge|eval|conn)|occurred|$)"
    r"|^\W*(?:http\W*)?[45]\d\d\b\W+(?:client|server|too|bad|unauth)"
    r"|\berror code\W+\d|\b(?:ratelimit|apiconnection|apitimeout|apistatus|api)error\b"
    r"|\brate.limit(?:.exceeded|ed| reached)|insufficient_quota|exceeded your current quota"
    r"|resource.exhausted|too many requests|request timed out|internal server error"
    r"|service unavailable|bad gateway|(?:invalid|incorrect).api.key|^\W*connection error",
    re.IGNORECASE,
)
# An answer that begins by declining. "No evidence that…" is left out: it is a way to say no.
REFUSAL = re.compile(
    r"\W*(?:(?:i'm |i am )?sorry,? (?:but )?)?"
    r"(?:(?:it|this|that)(?: information)?(?: is| was|'s) )?"
    r"(?:not (?:mentioned|specified|stated|provided|available|known|answerable|enough info)"
    r"|(?:there is )?(?:no|insufficient) (?:relevant )?(?:information|answer|mention)"
    r"|(?:i )?(?:do not|don't) (?:know|have (?:any |enough |that |this )?information)"
    r"|(?:i )?(?:cannot|can't|(?:am )?unable to) (?:be )?(?:answer|determine|find)"
    r"|the (?:\w+ ){1,2}(?:does not|doesn't|do not|don't) (?:mention|say|specify|contain)"
    r"|(?:unknown|unanswerable|n/a)\W*$)",
    re.IGNORECASE,
)
# Stricter than API_ERROR, since an answer may well be about an error.
_ERROR_TEXT = re.compile(
    r"\W*(?:[\w.]*(?:error|exception)\s*(?:[:(\]]|code\b)|traceback \(most recent"
    r"|(?:an )?error (?:occurred|(?:while |during )?(?:generating|processing|calling))\b"
    r"|failed to (?:generate|get an? (?:answer|response))"
    r"|(?:request timed out|connection error)\W*$)",
    re.IGNORECASE,
)
# LongMemEval names the sessions that hold the evidence answer_…, and no others.
_GOLD_ID = re.compile(r"\banswer_(?:[0-9a-f]{6,}|(?:sharegpt|ultrachat)_\w+)")
_YEAR = re.compile(
    r"(?<![\d$€£#.,-])\b20\d\d\b(?![.,]?\d| ?(?:steps|words|points|calories|miles|km))"
)
_LAST_YEARS = {"locomo": 2024, "longmemeval": 2024}
_DATED_KEYS_AT_LEAST = 5
_GOES_ON = re.compile(r"[,;.] (?:but|however|though|although)\b|\blikely\b", re.IGNORECASE)
_NO = re.compile(r"\W*(?:\w+ )?(?:no|not|none|never)\b", re.IGNORECASE)
_LONGEST_REFUSAL = 160
# A right answer often equals a short key, and now and then a longer one.
_LONG_KEY_WORDS, _COPIED_SHARE, _COPIED_AT_LEAST = 6, 0.12, 3
# From this share of the cases, a finding can move a run's place.
SERIOUS_SHARE = 0.02
_BAD_KEYS_OF_LOCOMO = Path(__file__).with_name("locomo_bad_keys.txt")


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    text: str
    count: int
    serious: bool
    case_ids: list[str]
    # The accuracy on the other cases. None if there are none, or they have no verdicts.
    accuracy_without: float | None = None


class _Row(NamedTuple):
    case_id: str
    question: str | None
    gold: str | None
    answer: str | None
    correct: bool | None
    unanswerable: bool | None
    judge_reply: str | None
    status: str
    category: str
    recalled: int | None


def is_api_error(reply: str) -> bool:
    return API_ERROR.search(reply[:300]) is not None


def is_refusal(answer: str) -> bool:
    """Strictly: the answer declines, and offers nothing."""
    declining = REFUSAL.match(answer.replace("’", "'")) if len(answer) <= _LONGEST_REFUSAL else None
    return bool(declining and not _GOES_ON.search(answer, declining.end()))


def inspect(cases: Cases, bad_keys: Collection[str] | None) -> list[Finding]:
    """Serious findings first. `bad_keys` is None when the store has no errata for the dataset."""
    manifest, run = cases.manifest, _Inspection(cases)
    run.refusals_passed()
    # Which bad keys our own judge passes says nothing about another party's run.
    if view_of(vars(manifest)) != ONE_JUDGE:
        bad_keys = known_bad_keys(manifest) if bad_keys is None else bad_keys
        run.bad_keys_passed(bad_keys)
        run.categories_above_ceiling(bad_keys)
    run.judge_errors()
    run.missing_and_duplicated()
    run.differing_verdicts()
    # A run measured here keeps gold from its memory, passes it dates, and records its own errors.
    if manifest.origin == "imported":
        run.copied_answers()
        run.odd_answers()
        run.late_dates()
    found = run.found + [Finding(**each) for each in manifest.text_findings]
    return sorted(found, key=lambda finding: not finding.serious)


def report(cases: Cases, bad_keys: Collection[str] | None) -> dict[str, Any]:
    """What `recallboard audit --json` prints."""
    has_answers = cases.table["answer"].null_count < len(cases.table)
    # The catalogue's were examined when it was made.
    examined = "study" in (cases.manifest.published or {})
    return {
        "run_id": cases.manifest.run_id,
        "name": cases.manifest.name,
        "findings": [dict(vars(each)) for each in inspect(cases, bad_keys)],
        "note": None if has_answers or examined else "The run holds no answers to examine.",
    }


def brief(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    """Without their cases, for a summary."""
    return [{k: v for k, v in vars(each).items() if k != "case_ids"} for each in findings]


def known_bad_keys(manifest: Manifest) -> Collection[str]:
    is_published = manifest.dataset_release == "locomo10" or manifest.dataset_checksum is None
    return _locomo_bad_keys() if manifest.benchmark == "locomo" and is_published else ()


@cache
def _locomo_bad_keys() -> frozenset[str]:
    lines = _BAD_KEYS_OF_LOCOMO.read_text("utf-8").splitlines()
    return frozenset(each for line in lines if not line.startswith("#") for each in line.split())


class _Inspection:
    """Each method looks for one flaw, or a few alike, and adds what it finds to `found`."""

    def __init__(self, cases: Cases) -> None:
        self.manifest = cases.manifest
        self.rows = list(map(_Row, *cases.select(*_Row._fields).to_pydict().values()))
        self.answered = [row for row in self.rows if row.answer]
        self.graded = [row for row in self.rows if row.status == "ok" and row.correct is not None]
        self.size = len({row.case_id for row in self.rows})
        self.found: list[Finding] = []

    def add(self, kind: str, text: str, ids: Iterable[str], serious: bool | None = None) -> None:
        """`{}` in the text stands for the number of cases, which usually decides `serious`."""
        if not (concerned := dict.fromkeys(ids)):
            return
        size, text = len(concerned), text.replace("{}", count(len(concerned), "case"))
        scored = [row for row in self.rows if row.status != "unsupported" and self.graded]
        rest = [bool(row.correct) for row in scored if row.case_id not in concerned]
        without = fmean(rest) if 0 < len(rest) < len(scored) else None
        if without is not None:
            text += f" Without those cases the score is {percent(without)}."
        serious = size >= SERIOUS_SHARE * self.size if serious is None else serious
        self.found.append(Finding(kind, _TITLES[kind], text, size, serious, [*concerned], without))

    def refusals_passed(self) -> None:
        passed = (row for row in self.graded if row.correct and not row.unanswerable)
        refusals = (row for row in passed if row.answer and is_refusal(row.answer))
        # "Not mentioned" can be a fair answer where the key is "no", or itself a refusal.
        unfair = (e for e in refusals if not (_NO.match(e.gold or "") or is_refusal(e.gold or "")))
        text = "In {} the question has an answer, the system declined to give one, and the verdict"
        self.add("refusals_judged_correct", f"{text} is correct.", _ids(unfair))

    def bad_keys_passed(self, bad_keys: Collection[str]) -> None:
        flawed, size = len({*_ids(self.graded)}.intersection(bad_keys)), self.size
        passed = _ids(row for row in self.graded if row.correct and row.case_id in bad_keys)
        text = f"The verdict is correct in {{}} of the {flawed:,} whose answer key is known to be"
        # A lenient judge passes about half of them, and that is true of every published run.
        serious = len(set(passed)) >= max(0.9 * flawed, SERIOUS_SHARE * size)
        self.add("bad_keys_passed", f"{text} wrong.", passed, serious)
        correct = sum(bool(row.correct) for row in self.graded) / self.manifest.repeats
        if flawed and correct > size - flawed:
            text = (
                f"The score is {percent(correct / size)}. With {flawed:,} keys known to be wrong, "
                f"right answers alone reach {percent(1 - flawed / size)}. It passed them in {{}}."
            )
            self.add("above_ceiling", text, passed, serious=True)

    def categories_above_ceiling(self, bad_keys: Collection[str]) -> None:
        by_category = defaultdict(list)
        for row in self.graded:
            by_category[row.category].append(row)
        said, passed = [], []
        for name, rows in sorted(by_category.items()) if len(by_category) > 1 else ():
            correct = fmean([bool(row.correct) for row in rows])
            sound = fmean([row.case_id not in bad_keys for row in rows])
            if correct > sound:
                said.append(f"{name} {percent(correct)} against {percent(sound)}")
                passed += _ids(row for row in rows if row.correct and row.case_id in bad_keys)
        text = (
            f"Some categories score more than right answers alone can reach: {'; '.join(said)}. "
            "In {} of these, a key that is known to be wrong was passed."
        )
        # A lenient judge is enough to lift one small category over its ceiling.
        self.add("category_above_ceiling", text, passed, serious=2 * len(said) > len(by_category))

    def judge_errors(self) -> None:
        failed = [row for row in self.rows if row.judge_reply and is_api_error(row.judge_reply)]
        self._errors("judge_api_errors", "the judge's reply", failed)

    def _errors(self, kind: str, what: str, failed: list[_Row]) -> None:
        passed = len({row.case_id for row in failed if row.correct})
        text = f"In {{}} {what} is an error message. {passed:,} of them count as correct."
        self.add(kind, text, _ids(failed))

    def missing_and_duplicated(self) -> None:
        text = "The file lacks {} of the benchmark. They are not in its score."
        self.add("missing_cases", text, self.manifest.missing_cases)
        text = "The file lists {} more than once. Each counts once here."
        self.add("duplicated_cases", text, self.manifest.duplicated_cases)

    def differing_verdicts(self) -> None:
        """A question may be asked twice in a dataset, or in several repeats."""
        alike = defaultdict(list)
        for row in self.graded:
            if row.answer is not None:
                alike[row.question or row.case_id, row.gold, row.answer.strip()].append(row)
        split = (rows for rows in alike.values() if len({row.correct for row in rows}) > 1)
        text = "In {} the same answer to the same question was judged both correct and wrong."
        self.add("inconsistent_verdicts", text, (row.case_id for rows in split for row in rows))

    def copied_answers(self) -> None:
        answerable = (row for row in self.answered if not row.unanswerable)
        long_keys = [row for row in answerable if len((row.gold or "").split()) >= _LONG_KEY_WORDS]
        copied = _ids(row for row in long_keys if _bare(row.answer) == _bare(row.gold))
        if len(copied) >= max(_COPIED_SHARE * len(long_keys), _COPIED_AT_LEAST):
            text = (
                f"In {{}} the answer is the key word for word, among {len(long_keys):,} keys of "
                f"{_LONG_KEY_WORDS} words or more. That is rare without sight of the keys."
            )
            self.add("answers_copied_from_gold", text, copied, serious=True)

    def odd_answers(self) -> None:
        quoting = (row for row in self.answered if _GOLD_ID.search(row.answer or ""))
        text = (
            "In {} the answer quotes an id that marks a session as the evidence, so the reader saw "
            "that mark. Its effect on the score is unknown."
        )
        self.add("gold_ids_in_answers", text, _ids(quoting))
        errors = (row for row in self.answered if _ERROR_TEXT.match(row.answer or ""))
        failed = [row for row in errors if not _ERROR_TEXT.match(row.gold or "")]
        self._errors("errors_as_answers", "the answer", failed)
        if any(row.recalled for row in self.rows):  # Where every count is 0, it was not recorded.
            empty = _ids(row for row in self.rows if row.recalled == 0)
            self.add("empty_recalls", "In {} the memory returned nothing.", empty)

    def late_dates(self) -> None:
        named = Counter(year for row in self.rows for year in _years(row.question, row.gold))
        usual = (year for year, times in named.items() if times >= _DATED_KEYS_AT_LEAST)
        family = self.manifest.benchmark.partition("-")[0]
        if not (last := _LAST_YEARS.get(family) or max(usual, default=None)):
            return
        late = defaultdict(set)
        for row in self.answered:
            for year in _years(row.answer) - named.keys():
                if year > last:
                    late[year].add(row.case_id)
        # The next year may be a plan, so it counts only if it is common.
        if len(late.get(last + 1, ())) < SERIOUS_SHARE * self.size:
            late.pop(last + 1, None)
        mostly = max(late, key=lambda year: len(late[year]), default=None)
        text = f"In {{}} the answer names a year after the data's last, {last}: mostly {mostly}."
        cases = set().union(*late.values())
        self.add("dates_out_of_range", text, (each for each in _ids(self.rows) if each in cases))


def _ids(rows: Iterable[_Row]) -> list[str]:
    return [row.case_id for row in rows]


def _years(*texts: str | None) -> set[int]:
    return set(map(int, _YEAR.findall(" ".join(filter(None, texts)))))


def _bare(text: str | None) -> str:
    return " ".join((text or "").casefold().split()).rstrip(".")
