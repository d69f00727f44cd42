"""A diagnosis as tables, for the terminal and the Cases page."""

from collections.abc import Sequence

from recallboard_store import display
from recallboard_store.diagnosis import SLOTS, Diagnosis
from recallboard_store.facts import FACTORS
from recallboard_store.figures import Column, interval
from recallboard_store.results import Summary
from recallboard_store.tables import Table

_MOST_LEVELS = 12


def findings_table(found: Diagnosis, runs: Sequence[Summary]) -> Table:
    metric, title = display.words(found["metric"]), f"Diagnosis of {found['run']['label']}"
    title += f" against {found['against']['label']}" if found["against"] else ""
    lead = found["comparison"] or (
        f"{metric} is {display.percent(found['value'])} on {display.count(found['n'], 'case')}."
    )
    lead += "" if found["findings"] else " No fact about the evidence stands out."
    shown = [Column("factor"), Column("text", "Finding")]
    return Table(title, shown, found["findings"], found["notes"], runs, lead)


def levels_table(found: Diagnosis) -> Table:
    rows = []
    for name, levels in found["factors"].items():
        if 1 < len(levels) <= _MOST_LEVELS:
            section = f"{FACTORS[name].words.format('…').capitalize()} ({name})"
            rows.append({"factor": name, "section": section, **levels[0]})
            rows += [{"factor": name, "section": None, **row} for row in levels[1:]]
    value = Column("value", display.words(found["metric"]), display.percent)
    bounds = interval("interval")
    if found["against"]:
        value = Column("value", "Difference", display.points)
        bounds = interval("interval", write=display.points_range)
    shown = [Column("level"), Column("n", "Cases", display.whole), value, bounds]
    return Table("By facts about the evidence", shown, rows, data=lambda: rows)


def slots_table(found: Diagnosis) -> Table | None:
    if not (slots := found["slots"]):
        return None
    rows = [
        {"result": words} | {side: shares and shares[kind] for side, shares in slots.items()}
        for kind, words in SLOTS.items()
    ]
    shown = [Column("result"), *(Column(side, f"In {side}", display.percent) for side in slots)]
    notes = ["A miss lacks at least one gold turn. A result can be of several kinds."]
    return Table("What filled the slots", shown, rows, notes, lead=found["depth"]["text"])
