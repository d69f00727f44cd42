"""Looks through a run's answers and verdicts for what a reader of its score should know.

A finding states a count and names its cases. It says nothing about how they came about.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from recallboard_store.display import count, percent
from recallboard_store.format.manifest import Manifest
from recallboard_store.metrics.cases import Cases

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


class _Row(NamedTuple):
    case_id: str
    question: str | None
    gold: str | None
    answer: str | None
    correct: bool | None
    unanswerable: bool | None
    judge_reply: str | None
    status: str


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
    found = [
        *_refusals_passed(graded, size),
        *_bad_keys_passed(graded, bad_keys, size, manifest.repeats),
        # In a run measured here, no memory or reader is given the gold.
        *(_copied_answers(rows) if manifest.origin == "imported" else ()),
        *_judge_errors(rows, size),
        *_missing_and_duplicated(manifest, size),
        *_differing_verdicts(graded, size),
    ]
    return sorted(found, key=lambda finding: not finding.serious)


def report(cases: Cases, bad_keys: Collection[str] | None) -> dict[str, Any]:
    """What `recallboard audit --json` prints."""
    has_answers = cases.table["answer"].null_count < len(cases.table)
    return {
        "run_id": cases.manifest.run_id,
        "name": cases.manifest.name,
        "findings": [dict(vars(each)) for each in inspect(cases, bad_keys)],
        "note": None if has_answers else "The run holds no answers, so they were not examined.",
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
