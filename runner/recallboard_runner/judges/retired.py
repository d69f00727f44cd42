"""Earlier versions of judges, so that a run which began under one is finished and probed by it."""

from recallboard_runner.contracts import Capabilities, Models
from recallboard_runner.contracts.benchmark import Case, Response, Verdict
from recallboard_runner.judges.matching import abstains, plain_words
from recallboard_runner.judges.rules import TokenF1
from recallboard_store.format.manifest import Manifest


class FirstMatch:
    id = "match"
    capabilities = Capabilities(instant=True)

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        answer, gold = response.text, case.gold.answer.strip()
        if case.gold.unanswerable:
            return Verdict(abstains(answer))
        if wanted := " ".join(plain_words(gold)):
            return Verdict(f" {wanted} " in f" {' '.join(plain_words(answer))} ")
        return Verdict(bool(gold) and gold in answer)


class FirstF1(TokenF1):
    """LoCoMo's rules, on any benchmark."""

    def __init__(self) -> None:
        self._official, self.id = True, "f1"


def judge_that_graded(manifest: Manifest) -> str | None:
    """The name under which the run's judge loads today."""
    name: str | None = manifest.spec.get("judge")
    unversioned = name == (manifest.judge_id or "").partition(" (")[0]
    if unversioned and (name == "match" or (name == "f1" and manifest.benchmark != "locomo")):
        return f"{name}-v1"
    return name
