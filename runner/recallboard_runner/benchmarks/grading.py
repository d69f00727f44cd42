"""What benchmarks' scorers share: strict reading of a judge's reply, and overlap of words."""

import asyncio
import re
from collections.abc import Awaitable, Collection, Iterable
from typing import TypeVar, cast

import Stemmer

from recallboard_runner.contracts.benchmark import UnreadableVerdictError
from recallboard_runner.words import COMMON_WORDS

T = TypeVar("T")

_DECORATION = " \t\r\n*_`\"'“”"


async def together(asks: Iterable[Awaitable[T]]) -> list[T]:
    """Each round of a batch job can take a day, so a case's calls all go in one.

    A failure waits for the other calls, so that their cost is counted.
    """
    outcomes = await asyncio.gather(*asks, return_exceptions=True)
    for failure in (each for each in outcomes if isinstance(each, BaseException)):
        raise failure
    return cast(list[T], outcomes)


def _bare(reply: str) -> str:
    return reply.strip(_DECORATION).rstrip(_DECORATION + ".!").casefold()


def one_of(reply: str, choices: Collection[str]) -> str:
    """The choice that is the whole reply."""
    bare = " ".join(_bare(reply).replace(",", " ").split())
    if bare not in choices:
        raise UnreadableVerdictError(reply, f"one of {', '.join(choices)}")
    return bare


def numbers_up_to(reply: str, highest: int) -> set[int]:
    """A list of item numbers counted from 1, or the word "none"."""
    bare = _bare(reply)
    if bare == "none":
        return set()
    if re.fullmatch(r"\d{1,6}([\s,]+\d{1,6})*", bare):
        numbers = set(map(int, re.findall(r"\d+", bare)))
        if min(numbers) >= 1 and max(numbers) <= highest:
            return numbers
    raise UnreadableVerdictError(reply, f"a list of numbers from 1 to {highest}, or none")


def numbered(items: Iterable[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(items, 1))


# A negation changes what is said.
_STOP_WORDS = COMMON_WORDS - {"no", "not", "nor"}


def content_words(text: str) -> set[str]:
    """Stems without stop words, unless the text has nothing else."""
    words = re.findall(r"\w+", text.casefold())
    kept = [word for word in words if word not in _STOP_WORDS] or words
    # A stemmer cannot be shared between threads.
    return set(Stemmer.Stemmer("english", 0).stemWords(kept))


def coverage(wanted: str, text: str) -> float:
    """The share of the content words of `wanted` that `text` has."""
    words = content_words(wanted)
    return len(words & content_words(text)) / len(words) if words else 0.0


def similarity(one: str, other: str) -> float:
    """Dice's coefficient over content words."""
    first, second = content_words(one), content_words(other)
    return 2 * len(first & second) / (len(first) + len(second)) if first and second else 0.0
