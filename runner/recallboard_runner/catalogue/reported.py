"""A user's table of published figures."""

from pathlib import Path

from pydantic import ValidationError

from recallboard_runner.files.tables import Row, read_table
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.reported import DIMENSIONS, ReportedRow

_NUMBERS = ("n", "usd_per_correct", "mean_ms", "p50_ms", "p95_ms")
_COLUMNS = {
    "name": ("name", "system", "memory"),
    "benchmark": ("benchmark", "dataset"),
    "accuracy": ("accuracy", "score"),
    "source": ("source", "source_label"),
    "url": ("url", "source_url", "link"),
    "note": ("note", "notes", "comment"),
    **dict.fromkeys(("ci_low", "ci_high", "judge_fpr", *_NUMBERS), ()),
    **dict.fromkeys(("reader", "judge", "quoted_from", "not_comparable"), ()),
}
_TEXTS = ("url", "note", "reader", "judge", "quoted_from")
_RATES = ("accuracy", "ci_low", "ci_high", "judge_fpr")


def read_reported(path: Path) -> list[ReportedRow]:
    table = read_table(path, _COLUMNS, ["name", "benchmark", "accuracy", "source"])
    in_percent = any((row.number("accuracy") or 0) > 1 for row in table)
    rows: dict[tuple[str, str], ReportedRow] = {}
    for row in table:
        reported = _reported(row, in_percent)
        if rows.setdefault((reported.benchmark, reported.name), reported) is not reported:
            raise InputError(f"{row.place} repeats the name '{reported.name}'. Rename one of them.")
    return list(rows.values())


def _rate(row: Row, name: str, in_percent: bool) -> float | None:
    number = row.number(name)
    if number is None or not in_percent or row.required_text(name).endswith("%"):
        return number and round(number, 12)
    if name in ("accuracy", "judge_fpr") and 0 < number <= 1:
        raise InputError(
            f"{row.cell(name)}: {number:g} could be a share of 1, but other rows are in percent. "
            "Write every rate with a % sign."
        )
    return round(number / 100, 12)


def _reported(row: Row, in_percent: bool) -> ReportedRow:
    accuracy, low, high, judge_fpr = (_rate(row, name, in_percent) for name in _RATES)
    dimensions = [each.lower() for each in row.texts("not_comparable")]
    for dimension in dimensions:
        if dimension not in DIMENSIONS:
            raise InputError(f"{row.place}: {unknown_name('dimension', dimension, DIMENSIONS)}")
    fields = {
        "name": row.required_text("name"),
        "benchmark": row.required_text("benchmark").lower(),
        "source": row.required_text("source"),
        "accuracy": accuracy,
        "judge_fpr": judge_fpr,
        "ci": None if low is None and high is None else (low, high),
        **{name: row.number(name) for name in _NUMBERS},
        **{name: row.text(name) for name in _TEXTS},
        **({"not_comparable": dimensions} if dimensions else {}),
    }
    try:
        reported = ReportedRow.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{row.place}, {fault['loc'][0]}: {fault['msg']}.") from None
    if reported.ci and not reported.ci[0] <= reported.accuracy <= reported.ci[1]:
        raise InputError(f"{row.place}: the accuracy lies outside its interval. Check all three.")
    return reported
