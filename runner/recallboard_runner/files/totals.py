"""Tells a spreadsheet's rows of totals from data. A word such as "Average" is not proof enough."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from recallboard_runner.files import values as cells
from recallboard_store.errors import InputError

_WORDS = (
    r"(grand ?|sub-? ?|sous-)?tota(l|ls|le|al|les|is)|sum|average|avg|mean|overall|all|accuracy"
    r"|count|median|min|max|(zwischen|gesamt)?summe|gesamt|(gesamt)?ergebnis|insgesamt|mittelwert"
    r"|durchschnitt|somme|moyenne|suma|promedio|m[eé]dia|somma|soma|gemiddelde|summa|razem|toplam"
    r"|итого?|всего|среднее|合计|总计|小计|平均|合計|総計|小計|합계|평균|σ"  # noqa: RUF001
)
_LABEL = re.compile(rf"\W*(({_WORDS})\W*)+(général|general|generale|geral)?", re.IGNORECASE)
# As in "Temporal total" or "Average (500 cases)".
_WITHIN_LABEL = re.compile(rf"(^|\s)({_WORDS})($|[\s:])", re.IGNORECASE)
_LONGEST_LABEL = 60
_MOST_WAITING = 10_000
_HAS_LETTER = re.compile(r"[^\W\d_]")


@dataclass
class Totals:
    """Give it every row in order."""

    _rows: int = 0
    # Rows that are not yet in the sums. Most tables never need them to be.
    _waiting: list[Sequence[Any]] = field(default_factory=list)
    _columns: list["_Column"] = field(default_factory=list)

    def kind(self, row: Sequence[Any]) -> Literal["data", "total", "doubtful"]:
        """A doubtful row is labelled as a total, but nothing else shows that it is one."""
        kind = self._kind(row) if self._rows else "data"
        if kind == "total":
            for column in self._summed():
                column.at_last_total = column.sum, column.count
            return kind
        self._rows += 1
        self._waiting.append(row)
        if len(self._waiting) > _MOST_WAITING:
            self._summed()
        return kind

    def _kind(self, row: Sequence[Any]) -> Literal["data", "total", "doubtful"]:
        at, first = next((at, cell) for at, cell in enumerate(row) if not cells.is_blank(cell))
        if isinstance(first, str) and len(first) > _LONGEST_LABEL:
            return "data"
        label = first.strip() if isinstance(first, str) and _HAS_LETTER.search(first) else None
        if not (_WITHIN_LABEL.search(label) or _LABEL.fullmatch(label) if label else at > 0):
            return "data"
        start = at + 1 if label else at
        others = {
            at: cell
            for at, cell in enumerate(row[start:], start)
            if not cells.is_unknown(cell) and not _LABEL.fullmatch(str(cell))
        }
        figures = {at: _figure(cell) for at, cell in others.items()}
        if any(figure is None for figure in figures.values()):
            return "data"
        columns = self._summed()
        gaps = sum(
            column.filled == self._rows
            for at, column in enumerate(columns)
            if at >= len(row) or cells.is_blank(row[at])
        )
        given = [at < len(columns) and columns[at].gives(cell) for at, cell in others.items()]
        adds_up = bool(given) and all(given)
        # A 0 or 1 often adds up by chance.
        telling = any(
            fits and figure not in (0, 1)
            for fits, figure in zip(given, figures.values(), strict=True)
        )
        if label and _LABEL.fullmatch(label):
            if adds_up or telling or gaps >= (1 if others else 2):
                return "total"
            return "doubtful" if others else "data"
        return "total" if adds_up and (gaps or (label and telling)) else "data"

    def _summed(self) -> list["_Column"]:
        for row in self._waiting:
            self._columns += [_Column() for _ in row[len(self._columns) :]]
            for column, cell in zip(self._columns, row, strict=False):
                column.add(cell)
        self._waiting.clear()
        return self._columns


@dataclass
class _Column:
    sum: float = 0.0
    # Of the cells that are neither blank nor unknown.
    count: int = 0
    filled: int = 0
    at_last_total: tuple[float, int] = (0.0, 0)
    is_text: bool = False

    def add(self, cell: Any) -> None:
        if cells.is_blank(cell):
            return
        self.filled += 1
        figure = 0 if self.is_text else _figure(cell)
        if figure is None:
            try:
                figure = cells.as_flag(cell, "")
            except InputError:
                figure, self.is_text = 0, True
        self.sum += figure or 0
        self.count += figure is not None

    def gives(self, cell: Any) -> bool:
        """Whether the cell is the sum, mean or count of all rows above, or since the last total."""
        figure, text = _figure(cell) or 0.0, cells.as_text(cell) or ""
        decimals = len(match[1]) if (match := re.search(r"[.,](\d+)\D*$", text)) else 0
        decimals += 2 * text.endswith("%")
        rounding = 0.5 * 10**-decimals if decimals or abs(figure) > 9 else 0.0
        for sum_before, count_before in {(0.0, 0), self.at_last_total}:
            total, count = self.sum - sum_before, self.count - count_before
            mean = total / (count or 1)
            results = (total, mean, *((count, 100 * mean) if count > 1 else ()))
            if count and any(math.isclose(each, figure, abs_tol=rounding) for each in results):
                return True
        return False


def _figure(cell: Any) -> float | None:
    if isinstance(cell, str) and (fraction := re.fullmatch(r"\s*(\d+) ?/ ?\d+\s*", cell)):
        cell = fraction[1]
    try:
        return cells.as_number(cells.stored(cell), "", "," if "," in str(cell) else ".")
    except InputError:
        return None
