"""Judges that need no model."""

import re
import string
from collections import Counter
from collections.abc import Callable
from statistics import fmean

import Stemmer

from recallboard_runner.contracts import Capabilities, Models
from recallboard_runner.contracts.benchmark import Benchmark, Case, Response, Verdict
from recallboard_runner.judges.matching import abstains, contains, words
from recallboard_store.errors import InputError

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_DROPPED_WORDS = re.compile(r"\b(a|an|the|and)\b")
_OFFICIAL_ABSTENTIONS = ("no information available", "not mentioned")
_PASSING_F1 = 0.5


class Match:
    id = "match-v2"
    capabilities = Capabilities(instant=True)

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        if case.gold.unanswerable:
            return Verdict(abstains(response.text))
        return Verdict(contains(response.text, case.gold.answer))


def _official_words(text: str) -> list[str]:
    return _DROPPED_WORDS.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _any_script_words(text: str) -> list[str]:
    return [word for word in words(text) if word != "and"]


def token_f1(answer: str, gold: str, split: Callable[[str], list[str]] = _official_words) -> float:
    stemmer = Stemmer.Stemmer("porter", 0)
    answered, wanted = (Counter(stemmer.stemWords(split(text))) for text in (answer, gold))
    shared = (answered & wanted).total()
    return 2 * shared / (answered.total() + wanted.total()) if shared else 0.0


def locomo_f1(answer: str, gold: str, category: str, unanswerable: bool = False) -> float:
    """LoCoMo's official scorer."""
    if unanswerable:
        return float(any(phrase in answer.lower() for phrase in _OFFICIAL_ABSTENTIONS))
    if category == "multi-hop":
        parts = answer.split(",")
        return fmean(max(token_f1(part, wanted) for part in parts) for wanted in gold.split(","))
    return token_f1(answer, gold.partition(";")[0] if category == "open-domain" else gold)


class TokenF1:
    capabilities = Capabilities(instant=True)
    primary = "score"

    def __init__(self, benchmark: Benchmark) -> None:
        self._official = benchmark.family == "locomo"
        self.id = "f1" if self._official else "f1-v2"

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        gold = case.gold
        if self._official:
            score = locomo_f1(response.text, gold.answer, gold.category, gold.unanswerable)
        elif gold.unanswerable:
            score = float(abstains(response.text))
        else:
            score = token_f1(response.text, gold.answer, _any_script_words)
        return Verdict(score >= _PASSING_F1, score)


class BenchmarkRule:
    capabilities = Capabilities(instant=True, grades_checks=True)

    def __init__(self, benchmark: Benchmark) -> None:
        if type(benchmark).grade is Benchmark.grade:
            raise InputError("This benchmark has no scorer of its own. Use match, f1 or a model.")
        self._benchmark = benchmark
        self.primary = benchmark.primary
        version = benchmark.scorer_version
        self.id = "rule" if version == 1 else f"rule-v{version}"

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        return self._benchmark.grade(case, response)
