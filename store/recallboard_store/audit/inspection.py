"""Looks through a run's answers and verdicts for what a reader of its score should know.

A finding states a count and names its cases. It says nothing about how they came about.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from recallboard_store.cases import Cases
from recallboard_store.display import count, percent
from recallboard_store.format.manifest import Manifest
from recallboard_store.published import ONE_JUDGE

# The kinds that only a run's texts show.
NEED_TEXT = frozenset(
    {"refusals_judged_correct", "answers_copied_from_gold", "judge_api_errors"}
    | {"inconsistent_verdicts", "gold_ids_in_answers", "dates_out_of_range", "errors_as_answers"}
)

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
    manifest = cases.manifest
    rows = list(map(_Row, *cases.select(*_Row._fields).to_pydict().values()))
    size = len({row.case_id for row in rows})
    graded = [row for row in rows if row.status == "ok" and row.correct is not None]
    if bad_keys is None:
        bad_keys = known_bad_keys(manifest)
    if (manifest.published or {}).get("view") == ONE_JUDGE:
        # Which bad keys our own judge passes says nothing about another party's run.
        bad_keys = ()
    found = [
        *_refusals_passed(graded, size),
        *_bad_keys_passed(graded, bad_keys, size, manifest.repeats),
        *_categories_above_ceiling(graded, bad_keys),
        *_judge_errors(rows, size),
        *_missing_and_duplicated(manifest, size),
        *_differing_verdicts(graded, size),
    ]
    # A run measured here keeps gold from its memory, passes it dates, and records its own errors.
    if manifest.origin == "imported":
        found += [*_copied_answers(rows), *_odd_answers(rows, size), *_empty_recalls(rows, size)]
        found += _late_dates(rows, manifest.benchmark, size)
    scored = [row for row in rows if row.status != "unsupported"] if graded else []
    found = [_with_the_rest(each, scored) for each in found]
    found += [Finding(**each) for each in manifest.text_findings]
    return sorted(found, key=lambda finding: not finding.serious)


def _with_the_rest(finding: Finding, rows: Sequence[_Row]) -> Finding:
    concerned = set(finding.case_ids)
    rest = [bool(row.correct) for row in rows if row.case_id not in concerned]
    if len(rest) in (0, len(rows)):
        return finding
    accuracy = sum(rest) / len(rest)
    text = f"{finding.text} Without those cases the score is {percent(accuracy)}."
    return replace(finding, text=text, accuracy_without=accuracy)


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


def _finding(
    kind: str, title: str, text: str, ids: Iterable[str], serious_from: float
) -> Iterator[Finding]:
    """`{}` in the text stands for the number of cases."""
    if case_ids := list(dict.fromkeys(ids)):
        size = len(case_ids)
        worded = text.replace("{}", count(size, "case"))
        yield Finding(kind, title, worded, size, size >= serious_from, case_ids)


def _refusals_passed(graded: Sequence[_Row], size: int) -> Iterator[Finding]:
    passed = (row for row in graded if row.correct and row.answer and not row.unanswerable)
    yield from _finding(
        "refusals_judged_correct",
        "Refusals judged correct",
        "In {} the question has an answer, the system declined to give one, and the verdict is "
        "correct.",
        (row.case_id for row in passed if is_refusal(row.answer or "") and _expects_a_fact(row)),
        SERIOUS_SHARE * size,
    )


def _expects_a_fact(row: _Row) -> bool:
    """ "Not mentioned" can be a fair answer where the key is "no", or itself a refusal."""
    gold = row.gold or ""
    says_no = re.match(r"\W*(?:\w+ )?(?:no|not|none|never)\b", gold, re.IGNORECASE)
    return not (says_no or is_refusal(gold))


def known_bad_keys(manifest: Manifest) -> Collection[str]:
    is_published = manifest.dataset_release == "locomo10" or manifest.dataset_checksum is None
    return _locomo_bad_keys() if manifest.benchmark == "locomo" and is_published else ()


@cache
def _locomo_bad_keys() -> frozenset[str]:
    lines = _BAD_KEYS_OF_LOCOMO.read_text("utf-8").splitlines()
    return frozenset(each for line in lines if not line.startswith("#") for each in line.split())


def _bad_keys_passed(
    graded: Sequence[_Row], bad_keys: Collection[str], size: int, repeats: int
) -> Iterator[Finding]:
    flawed = {row.case_id for row in graded if row.case_id in bad_keys}
    passed = [row.case_id for row in graded if row.correct and row.case_id in flawed]
    # A lenient judge passes about half of them, and that is true of every published run.
    yield from _finding(
        "bad_keys_passed",
        "Bad keys passed",
        f"The verdict is correct in {{}} of the {len(flawed):,} whose answer key is known to be "
        "wrong.",
        passed,
        max(0.9 * len(flawed), SERIOUS_SHARE * size),
    )
    correct = sum(bool(row.correct) for row in graded) / repeats
    if flawed and correct > size - len(flawed):
        yield from _finding(
            "above_ceiling",
            "Score above what the keys allow",
            f"The score is {percent(correct / size)}. With {len(flawed):,} keys known to be wrong, "
            f"right answers alone reach {percent(1 - len(flawed) / size)}. It passed them in {{}}.",
            passed,
            0,
        )


def _categories_above_ceiling(
    graded: Sequence[_Row], bad_keys: Collection[str]
) -> Iterator[Finding]:
    by_category = defaultdict(list)
    for row in graded:
        by_category[row.category].append(row)
    said, passed = [], []
    for name, rows in sorted(by_category.items()) if len(by_category) > 1 else ():
        correct = sum(bool(row.correct) for row in rows)
        sound = sum(row.case_id not in bad_keys for row in rows)
        if correct > sound:
            said.append(
                f"{name} {percent(correct / len(rows))} against {percent(sound / len(rows))}"
            )
            passed += [row.case_id for row in rows if row.correct and row.case_id in bad_keys]
    yield from _finding(
        "category_above_ceiling",
        "Categories above what their keys allow",
        f"Some categories score more than right answers alone can reach: {'; '.join(said)}. "
        "In {} of these, a key that is known to be wrong was passed.",
        passed,
        # A lenient judge is enough to lift one small category over its ceiling.
        0 if 2 * len(said) > len(by_category) else float("inf"),
    )


def _odd_answers(rows: Sequence[_Row], size: int) -> Iterator[Finding]:
    yield from _finding(
        "gold_ids_in_answers",
        "Ids of the evidence in answers",
        "In {} the answer quotes an id that marks a session as the evidence, so the reader saw "
        "that mark. Its effect on the score is unknown.",
        (row.case_id for row in rows if _GOLD_ID.search(row.answer or "")),
        SERIOUS_SHARE * size,
    )
    failed = [
        row
        for row in rows
        if _ERROR_TEXT.match(row.answer or "") and not _ERROR_TEXT.match(row.gold or "")
    ]
    passed = len({row.case_id for row in failed if row.correct})
    yield from _finding(
        "errors_as_answers",
        "Answers that are error messages",
        f"In {{}} the answer is an error message. {passed:,} of them count as correct.",
        (row.case_id for row in failed),
        SERIOUS_SHARE * size,
    )


def _empty_recalls(rows: Sequence[_Row], size: int) -> Iterator[Finding]:
    """Where every count is 0, it was not recorded."""
    if any(row.recalled for row in rows):
        yield from _finding(
            "empty_recalls",
            "Nothing recalled",
            "In {} the memory returned nothing.",
            (row.case_id for row in rows if row.recalled == 0),
            SERIOUS_SHARE * size,
        )


def _late_dates(rows: Sequence[_Row], benchmark: str, size: int) -> Iterator[Finding]:
    def years(*texts: str | None) -> set[int]:
        return set(map(int, _YEAR.findall(" ".join(filter(None, texts)))))

    named = Counter(year for row in rows for year in years(row.question, row.gold))
    usual = (year for year, times in named.items() if times >= _DATED_KEYS_AT_LEAST)
    if last := _LAST_YEARS.get(benchmark.partition("-")[0]) or max(usual, default=None):
        late = defaultdict(set)
        for row in rows:
            for year in years(row.answer) - named.keys():
                if year > last:
                    late[year].add(row.case_id)
        # The next year may be a plan, so it counts only if it is common.
        if len(late.get(last + 1, ())) < SERIOUS_SHARE * size:
            late.pop(last + 1, None)
        if cases := set().union(*late.values()):
            commonest = max(late, key=lambda year: len(late[year]))
            yield from _finding(
                "dates_out_of_range",
                "Dates after the data",
                f"In {{}} the answer names a year after the data's last, {last}: "
                f"mostly {commonest}.",
                (row.case_id for row in rows if row.case_id in cases),
                SERIOUS_SHARE * size,
            )


def _copied_answers(rows: Sequence[_Row]) -> Iterator[Finding]:
    long_keys = [
        row
        for row in rows
        if row.answer and not row.unanswerable and len((row.gold or "").split()) >= _LONG_KEY_WORDS
    ]
    copied = [row.case_id for row in long_keys if _bare(row.answer) == _bare(row.gold)]
    if len(copied) >= max(_COPIED_SHARE * len(long_keys), _COPIED_AT_LEAST):
        yield from _finding(
            "answers_copied_from_gold",
            "Answers equal to the key",
            f"In {{}} the answer is the key word for word, among {len(long_keys):,} keys of "
            f"{_LONG_KEY_WORDS} words or more. That is rare without sight of the keys.",
            copied,
            0,
        )


def _bare(text: str | None) -> str:
    return " ".join((text or "").casefold().split()).rstrip(".")


def _judge_errors(rows: Sequence[_Row], size: int) -> Iterator[Finding]:
    failed = [row for row in rows if row.judge_reply and is_api_error(row.judge_reply)]
    passed = len({row.case_id for row in failed if row.correct})
    yield from _finding(
        "judge_api_errors",
        "Judge replies that are errors",
        f"In {{}} the judge's reply is an error message. {passed:,} of them count as correct.",
        (row.case_id for row in failed),
        SERIOUS_SHARE * size,
    )


def _missing_and_duplicated(manifest: Manifest, size: int) -> Iterator[Finding]:
    yield from _finding(
        "missing_cases",
        "Missing cases",
        "The file lacks {} of the benchmark. They are not in its score.",
        manifest.missing_cases,
        SERIOUS_SHARE * size,
    )
    yield from _finding(
        "duplicated_cases",
        "Duplicated cases",
        "The file lists {} more than once. Each counts once here.",
        manifest.duplicated_cases,
        SERIOUS_SHARE * size,
    )


def _differing_verdicts(graded: Sequence[_Row], size: int) -> Iterator[Finding]:
    """A question may be asked twice in a dataset, or in several repeats."""
    alike = defaultdict(list)
    for row in graded:
        if row.answer is not None:
            alike[row.question or row.case_id, row.gold, row.answer.strip()].append(row)
    split = (rows for rows in alike.values() if len({row.correct for row in rows}) > 1)
    yield from _finding(
        "inconsistent_verdicts",
        "Same answer, different verdicts",
        "In {} the same answer to the same question was judged both correct and wrong.",
        (row.case_id for rows in split for row in rows),
        SERIOUS_SHARE * size,
    )
