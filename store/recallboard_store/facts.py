"""Facts about each case's gold evidence, and the levels into which they sort the cases.

A slice names a level as `age=oldest`, and goes wherever a category does.
"""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from recallboard_store.errors import unknown_name
from recallboard_store.format.stored_run import StoredRun, schema
from recallboard_store.view import among

if TYPE_CHECKING:
    import pyarrow as pa


class Factor(NamedTuple):
    column: str
    # Completes "cases where …", with the levels in place of {}.
    words: str
    # In order, each level and the value that it stays below. Without them, values are levels.
    levels: dict[str, float] = {}

    @property
    def sql(self) -> str:
        ends = self.levels.items()
        steps = (f"WHEN {self.column} < '{end}'::DOUBLE THEN '{level}'" for level, end in ends)
        return f"CASE {' '.join(steps)} END" if self.levels else self.column


def _between(*ends: int, unit: str = "") -> dict[str, float]:
    scale = 1000 if unit else 1
    levels = {f"{low}-{end}{unit}": float(end * scale) for low, end in pairwise((0, *ends))}
    return levels | {f"{ends[-1]}{unit}+": _ANY}


_ANY = float("inf")
FACTORS = {
    "age": Factor(
        "evidence_age",
        "the evidence is among the {} turns",
        {"newest": 0.25, "newer": 0.5, "older": 0.75, "oldest": _ANY},
    ),
    "length": Factor(
        "evidence_length",
        "the longest gold turn has {} tokens",
        _between(16, 24, 32, 48, 64, 96, 128, 256, 512),
    ),
    "role": Factor("evidence_role", "the evidence was said by {}"),
    "speaker": Factor("evidence_speaker", "the evidence was said by {}"),
    "overlap": Factor(
        "evidence_overlap",
        "the evidence shares {} of the question's words",
        {"none": 1e-9, "few": 1 / 3, "some": 2 / 3, "most": _ANY},
    ),
    "turns": Factor(
        "nullif(gold_turns, 0)", "the gold turns number {}", {"1": 2, "2": 3, "3+": _ANY}
    ),
    "history_size": Factor(
        "history_tokens",
        "the history has {} tokens",
        _between(2, 4, 8, 16, 32, 64, 128, 256, 512, unit="k"),
    ),
}
# For a page's list of choices. Speakers' names depend on the data, and work too.
SLICES = [f"{name}={level}" for name, factor in FACTORS.items() for level in factor.levels]
SLICES += ["role=user", "role=assistant", "role=speaker 1", "role=speaker 2"]

_CHARACTERS_PER_TOKEN = 4
# A word's first letters stand in for its stem. In a script without spaces, each sign is a word.
_WORD = re.compile(r"([\u3040-\u30ff\u3400-\u9fff])|([^\W\u3040-\u30ff\u3400-\u9fff]{3,5})\w*")
_ASKING = frozenset(
    """about and any are been can could did does for from had has have her his how many much not
    that the their them they this was were what when where which who why will with would you your
    """.split()  # noqa: SIM905
)


def evidence_facts(question: str | None, gold_lines: Sequence[str]) -> dict[str, Any]:
    """The columns that follow from the question and its gold turns, each as "speaker: text"."""
    if not gold_lines:
        return {}
    speakers, texts = zip(*map(speaker_and_text, gold_lines), strict=True)
    asked = _words(question or "") - _ASKING - _words(" ".join(filter(None, speakers)))
    return {
        "evidence_length": max(map(len, texts)) // _CHARACTERS_PER_TOKEN,
        "evidence_speaker": speakers[0] if len(set(speakers)) == 1 else "mixed",
        "evidence_overlap": len(asked & _words(" ".join(texts))) / len(asked) if asked else None,
    }


def speaker_and_text(line: str) -> tuple[str | None, str]:
    found = re.match(r"([^:\n]{1,60}): ", line)
    return (found[1], line[found.end() :]) if found else (None, line)


def _words(text: str) -> set[str]:
    return {sign or stem for sign, stem in _WORD.findall(text.casefold())}


def has_facts(run: StoredRun) -> bool:
    lengths = run.table("cases", columns=["evidence_length"])["evidence_length"]
    return bool(lengths.null_count < len(lengths))


def cases_with_facts(run: StoredRun) -> "pa.Table":
    """A run that did not record its facts gets those that its stored evidence gives."""
    import pyarrow as pa

    table = run.table("cases")
    if has_facts(run):
        return table
    evidence = run.table("evidence", columns=["case_id", "gold_evidence"]).to_pylist()
    gold = {row["case_id"]: row["gold_evidence"] for row in evidence}
    facts = [
        evidence_facts(row["question"], [turn["text"] for turn in gold.get(row["case_id"]) or ()])
        for row in table.select(["case_id", "question"]).to_pylist()
    ]
    for each in facts:
        if each.get("evidence_speaker") in ("user", "assistant"):
            each["evidence_role"] = each["evidence_speaker"]
    for name in ("evidence_length", "evidence_speaker", "evidence_overlap", "evidence_role"):
        field = schema("cases").field(name)
        values = pa.array([each.get(name) for each in facts], field.type)
        table = table.set_column(table.schema.get_field_index(name), field, values)
    return table


def levels_in(chosen: Collection[str]) -> dict[str, list[str]]:
    """By factor, the levels that are named among `chosen`. The other names are categories."""
    levels: dict[str, list[str]] = {}
    for name, _, level in (each.partition("=") for each in chosen):
        if level and name in FACTORS:
            levels.setdefault(name, []).append(level)
    return levels


def categories_in(chosen: Collection[str]) -> list[str]:
    return [each for each in chosen if not levels_in([each])]


def condition(chosen: Collection[str]) -> str:
    """SQL for the cases in one of the chosen categories, and in one chosen level of each factor."""
    wanted = {FACTORS[name].sql: levels for name, levels in levels_in(chosen).items()}
    wanted["category"] = categories_in(chosen)
    return " AND ".join(among(sql, names) for sql, names in wanted.items() if names) or "true"


def check_names(chosen: Collection[str], categories: Collection[str]) -> None:
    if unknown := set(categories_in(chosen)) - set(categories):
        raise unknown_name("category", min(unknown), categories)
    for name, levels in levels_in(chosen).items():
        if (known := FACTORS[name].levels) and (unknown := set(levels) - set(known)):
            raise unknown_name(f"level of {name}", min(unknown), known)
