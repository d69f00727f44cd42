"""Matches a file's column names to the ones that a reader wants."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from recallboard_store.errors import InputError

_NOT_PART_OF_A_NAME = re.compile(r"[\W_]+")


def folded(name: object) -> str:
    """`Question ID`, `question_id` and `questionId` are one name."""
    return _NOT_PART_OF_A_NAME.sub("", "" if name is None else str(name).casefold())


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
                raise InputError(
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
