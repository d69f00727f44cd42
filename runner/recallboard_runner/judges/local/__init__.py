"""`--judge local`: boosted trees that imitate published model judges, with no key or download.

scripts/fit_local_judge.py writes model.json, which also holds the judge's measured error rates.
"""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from recallboard_runner.contracts import Capabilities, Models
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, Response, Verdict
from recallboard_runner.judges.local.features import features
from recallboard_runner.judges.local.guess_lists import before_lucky_guess
from recallboard_runner.judges.local.passages import REFUSAL, plain, terms
from recallboard_runner.judges.matching import abstains, contains, words
from recallboard_store.display import percent

MODEL_FILE = Path(__file__).with_name("model.json")

# Part of the id. Raise it when a change to this folder changes verdicts.
_CODE_VERSION = 1
_OTHER_SCRIPT = re.compile(r"[^\W\d_\x00-\u024f]")
# Words that the features would lose: the A of Plan A, C++, -5.
_SIGNED = re.compile(r"[a-hj-z]|\w+[+#-]+|-[\d.]+")


@cache
def model() -> dict[str, Any]:
    content = MODEL_FILE.read_bytes()
    loaded: dict[str, Any] = json.loads(content)
    trees = json.dumps([loaded["trees"], _CODE_VERSION]).encode()
    return loaded | {"id": f"local-{hashlib.sha256(trees).hexdigest()[:6]}"}


def inputs(question: str, gold: Gold, answer: str, family: str | None) -> dict[str, float]:
    """LoCoMo's published judges are told to be generous, and LongMemEval's to be exact."""
    about = {"generous": family == "locomo", "preference": "preference" in gold.category}
    return features(question, gold.answer, answer) | {k: float(v) for k, v in about.items()}


def probability(values: Mapping[str, float], fitted: Mapping[str, Any]) -> float:
    """A node is a leaf's value, or [feature, threshold, node if at most that, node if above]."""
    total = fitted["baseline"]
    for node in fitted["trees"]:
        while isinstance(node, list):
            node = node[2] if values[node[0]] <= node[1] else node[3]
        total += node
    return 1 / (1 + math.exp(-total))


def by_rule(gold: Gold, answer: str) -> Verdict | None:
    """The verdict in cases that the trees were not fitted for."""
    if gold.unanswerable:
        declines = abstains(answer) or bool(REFUSAL.search(plain(answer)))
        return Verdict(declines, reply="By rule: the answer must say that it is not known.")
    wanted = words(gold.answer)
    is_the_key = len(answer) < 2 * len(gold.answer) + 20 and words(answer) == wanted
    if is_the_key or not terms(gold.answer) or _OTHER_SCRIPT.search(gold.answer):
        return Verdict(
            contains(answer, gold.answer), reply="By rule: the answer must hold the key."
        )
    signed = {word for word in wanted if _SIGNED.fullmatch(word)}
    if not terms(answer) or (signed and len(wanted) <= 2 and not signed <= set(words(answer))):
        return Verdict(False, reply="By rule: the answer is empty, or lacks a sign of the key.")
    return None


class LocalJudge:
    capabilities = Capabilities(instant=True)

    def __init__(self, benchmark: Benchmark) -> None:
        self._family = benchmark.family
        self.id = model()["id"]
        self.warnings = [_error_rates(benchmark.family)]

    def verdict(self, question: str, gold: Gold, answer: str) -> Verdict:
        if ruled := by_rule(gold, answer):
            return ruled
        chance = probability(inputs(question, gold, answer, self._family), model())
        if chance > 0.5 and (opening := before_lucky_guess(question, gold.answer, answer)):
            chance = probability(inputs(question, gold, opening, self._family), model())
        return Verdict(chance > 0.5, reply=f"Chance that a model judge passes it: {chance:.2f}")

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        return self.verdict(case.query.text, case.gold, response.text)


def _error_rates(family: str | None) -> str:
    measured = model()["measured"]
    if family not in ("locomo", "longmemeval"):
        return (
            "The local judge was measured on LoCoMo and LongMemEval only, in English, so its error "
            "rates on this benchmark are unknown. `recallboard probe-judge` estimates them."
        )
    agreement = (
        f"The local judge agrees with published judges at kappa {measured[family]['kappa']:.2f}"
    )
    if family == "longmemeval":
        return f"{agreement}. That leaves out preference questions, which it grades poorly."
    specific, vague = (percent(measured[kind]["accepted"]) for kind in ("specific", "vague"))
    return (
        f"{agreement}, and accepts {specific} of specific and {vague} of vague wrong answers. "
        "It was not measured on adversarial questions."
    )
