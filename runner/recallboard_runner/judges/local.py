"""`--judge local`: a small cross-encoder that reads an answer beside its question and key.

scripts/judge_training fits it and writes the model's file, which holds the tokenizer too.
"""

import asyncio
import gzip
import math
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from recallboard_runner.contracts import Capabilities, Models
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, Response, Verdict
from recallboard_runner.embeddings import cores, load_session
from recallboard_runner.judges.rules import has_other_script, is_rubric

MODEL_FILE = Path(__file__).with_name("local.onnx.gz")
# The start of that file's SHA-256. A change here that changes verdicts needs a new id too.
ID = "local-350aa8"

_START, _SEPARATOR = 1, 2
_ANSWER_TOKENS, _QUESTION_TOKENS, _KEY_TOKENS = 192, 72, 96
# Far more than a token takes, so that a huge text is not tokenised only to be cut.
_CHARACTERS_PER_TOKEN = 32
_NO_ANSWER = "It is not mentioned, so the question cannot be answered."
# The model would take a title in quotation marks for another than the bare one.
_NO_QUOTES = str.maketrans("", "", '"“”')
_loading = threading.Lock()


def token_ids(
    tokenizer: Any, question: str, key: str | None, answer: str, room: int = _ANSWER_TOKENS
) -> list[int]:
    """What the model reads. A key of None says that the question has no answer."""

    def ends(text: str, most: int) -> list[int]:
        """A long text keeps its opening and, at twice the length, its conclusion."""
        if len(text) > 2 * (enough := most * _CHARACTERS_PER_TOKEN):
            text = f"{text[:enough]} {text[-enough:]}"
        # The tokenizer refuses lone surrogates, which JSON files can hold.
        ids = list(tokenizer.encode(text.encode(errors="replace").decode()).ids)
        if len(ids) > most:
            ids = ids[: most // 3] + ids[most // 3 - most :]
        return [*ids, _SEPARATOR]

    key = _NO_ANSWER if key is None else key.translate(_NO_QUOTES)
    answer = answer.translate(_NO_QUOTES)
    return [_START, *ends(answer, room), *ends(question, _QUESTION_TOKENS), *ends(key, _KEY_TOKENS)]


@cache
def _model() -> tuple[Any, Any]:
    from tokenizers import Tokenizer

    session = load_session(gzip.decompress(MODEL_FILE.read_bytes()))
    tokenizer: Any = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"])
    # From version 1.0, only a compiled tokenizer encodes.
    return session, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def log_odds(question: str, key: str | None, answer: str) -> tuple[float, float]:
    """Of a pass by the strict standard, and by the generous one of LoCoMo's published judges."""
    with _loading:
        session, tokenizer = _model()
    ids = np.array(token_ids(tokenizer, question, key, answer), np.int64)
    strict, generous = session.run(None, {"ids": ids})[0][0].tolist()
    return strict, generous


class LocalJudge:
    id = ID
    capabilities = Capabilities()

    def __init__(self, benchmark: Benchmark) -> None:
        self._is_generous = benchmark.family == "locomo"
        self._threads = ThreadPoolExecutor(cores(), "judge", _give_way)
        self.warnings = []
        if benchmark.family not in ("locomo", "longmemeval"):
            self.warnings.append(
                "The local judge reads English only, and its error rates on this data are "
                "unknown. `recallboard probe-judge` estimates them."
            )

    def verdict(self, question: str, gold: Gold, answer: str) -> Verdict:
        if reason := _why_not(gold):
            return Verdict(False, reply=f"{reason} Grade it with a model.", supported=False)
        odds = log_odds(question, None if gold.unanswerable else gold.answer, answer)
        chance = 1 / (1 + math.exp(-odds[self._is_generous]))
        return Verdict(chance > 0.5, reply=f"Chance that it is right: {chance:.2f}")

    def verdicts(self, answers: Iterable[tuple[str, Gold, str]]) -> list[Verdict]:
        """Of many questions, golds and answers, on every core. Equal ones are graded once."""
        given = list(answers)
        distinct = {repr(each): each for each in given}
        graded = self._threads.map(lambda each: self.verdict(*each), distinct.values())
        found = dict(zip(distinct, graded, strict=True))
        return [found[repr(each)] for each in given]

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        work = self._threads.submit(self.verdict, case.query.text, case.gold, response.text)
        return await asyncio.wrap_future(work)


def _why_not(gold: Gold) -> str | None:
    if is_rubric(gold):
        return "The local judge cannot grade against a rubric or a description of preferences."
    if not gold.unanswerable and has_other_script(gold.answer):
        return "The local judge cannot read the script of this key."
    return None


def _give_way() -> None:
    """So that grading does not slow a memory that is being timed. Only Linux has it by thread."""
    if sys.platform == "linux":
        os.nice(10)
