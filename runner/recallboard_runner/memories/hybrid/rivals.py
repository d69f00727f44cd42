"""Finds chunks that answer a question equally well, and those that restate one fact."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from recallboard_runner.memories.hybrid.chunks import Chunk
from recallboard_runner.memories.hybrid.terms import WORD, word_terms


def rival_groups(
    chunks: Sequence[Chunk], places: Iterable[int], asked: frozenset[str]
) -> list[list[int]]:
    """Rivals have one speaker, hold the same half or more of the question, and read alike."""
    by_match: dict[tuple[str, frozenset[str]], list[list[int]]] = defaultdict(list)
    for place in places:
        chunk = chunks[place]
        matched = chunk.terms & asked
        if not matched or 2 * len(matched) < len(asked):
            continue
        groups = by_match[chunk.speaker, matched]
        if group := next((each for each in groups if _alike(chunk, chunks[each[0]])), None):
            group.append(place)
        else:
            groups.append([place])
    return [group for groups in by_match.values() for group in groups if len(group) > 1]


def restatements(
    chunks: Sequence[Chunk], group: Iterable[int], asked: frozenset[str]
) -> list[list[int]]:
    """Rivals that qualify the question's words in the same way are about the same thing.

    For "the door code", "the garage door code" and "the office door code" are two facts.
    A chunk with a stated key says for itself what it is about.
    """
    by_subject = defaultdict(list)
    for place in group:
        if chunks[place].stated.key is None:
            by_subject[_qualifiers(chunks[place].said, asked)].append(place)
    return [places for places in by_subject.values() if len(places) > 1]


def _alike(one: Chunk, other: Chunk) -> bool:
    """A Dice coefficient of at least a half."""
    return 4 * len(one.terms & other.terms) >= len(one.terms) + len(other.terms)


def _qualifiers(text: str, asked: frozenset[str]) -> frozenset[str]:
    """Content words directly before a word of the question, unless that is a name."""
    found: set[str] = set()
    before: tuple[str, ...] = ()
    end = 0
    for match in WORD.finditer(text):
        word = match[0]
        if word == "s":  # "Ana's code": the owner qualifies it.
            end = match.end()
            continue
        current = word_terms(word)
        if word.islower() and asked.intersection(current) and text[end : match.start()] == " ":
            found.update(before)
        before, end = current, match.end()
    return frozenset(found - asked)
