"""Matches a file's column names to the ones that a reader wants."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from recallboard_store.errors import InputError

_NOT_PART_OF_A_NAME = re.compile(r"[\W_]+")


class MissingColumnError(InputError):
    pass


def keyword(text: str) -> str:
    """The same for every way to type one word."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def folded(name: object) -> str:
    """`Question ID`, `question_id` and `questionId` are one name."""
    text = "" if name is None else str(name)
    return _folded_name(text) if len(text) < 64 else _folded_name.__wrapped__(text)


@lru_cache(4096)
def _folded_name(text: str) -> str:
    return _NOT_PART_OF_A_NAME.sub("", unicodedata.normalize("NFKC", text).casefold())


@dataclass(frozen=True)
class Wanted:
    """`columns` maps each name to the headings accepted for it, best first."""

    columns: Mapping[str, Sequence[str]]
    required: Collection[str]

    def positions(self, header: Sequence[object]) -> dict[str, int]:
        headings = [folded(each) for each in header]
        found = {}
        for name, spellings in self.columns.items():
            for spelling in map(folded, spellings or [name]):
                if spelling in headings:
                    found[name] = headings.index(spelling)
                    break
        return found

    def keys(
        self, found: Mapping[str, str], shapes: Collection[frozenset[str]]
    ) -> list[tuple[str, str]]:
        """Each folded key to read from JSON records, with the name that it is read as.

        `shapes` are the sets of keys that records have. Two spellings that never meet in a
        record are one field, as in a file joined from two exports.
        """
        chosen = [(folded(heading), name) for name, heading in found.items()]
        taken = {key for key, _ in chosen}
        return chosen + [
            (other, name)
            for key, name in chosen
            for other in map(folded, reversed(self.columns[name]))
            if other not in taken
            and any(other in shape for shape in shapes)
            and not any(other in shape and key in shape for shape in shapes)
        ]

    def fit(self, header: Sequence[object]) -> tuple[int, int]:
        """Orders candidate header rows: the higher, the likelier."""
        found = self.positions(header)
        return sum(name in found for name in self.required), len(found)

    def checked_positions(self, header: Sequence[object], source: str) -> dict[str, int]:
        found = self.positions(header)
        for name in self.required:
            if name not in found:
                accepted = " or ".join(f"'{each}'" for each in self.columns[name] or [name])
                present = ", ".join(str(each)[:40] for each in header[:30] if folded(each))
                raise MissingColumnError(
                    f"{source} has no column {accepted}. Its columns are: {present or 'none'}."
                )
        headings = [folded(each) for each in header]
        for position in found.values():
            if headings.count(headings[position]) > 1:
                raise InputError(
                    f"{source} has more than one column named '{header[position]}'. "
                    "Rename or remove one."
                )
        return found
