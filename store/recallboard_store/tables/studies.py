"""The catalogue at a glance: a grid of systems by studies, and the runs that stand alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from recallboard_store.caveats import marks_of, with_marks
from recallboard_store.display import percent
from recallboard_store.figures import FIGURES, Column, Row, at, columns, result
from recallboard_store.results import RankedSummary
from recallboard_store.tables import Table
from recallboard_store.tables.runs import by_group, run_records

# Its runs, as published, the best first.
Study = Sequence[RankedSummary]

# Every cell says these in its own words.
_SAID_OTHERWISE = ("published", "run by a rival")
_MOVES = Column(
    "moves",
    "Moves by",
    lambda gap: f"{100 * gap:.1f} points",
    "The gap between the system's best score in one study and its best in another.",
)


def field_tables(published: Sequence[RankedSummary]) -> tuple[list[Table], list[Table]]:
    """For each benchmark, a grid if several studies can fill one, and a table of its other runs.

    A study is in the grid if it compares systems, or varies one that such a study compares.
    """
    studies: dict[str, list[Study]] = defaultdict(list)
    for study in by_group([run for run in published if run["published"]]):
        studies[study[0]["benchmark"]].append(study)
    grids, others = [], []
    for found in sorted(studies.values(), key=len, reverse=True):
        compared = {each for s in found if len(set(_systems(s))) > 1 for each in _systems(s)}
        crossing = [s for s in found if len(_systems(s)) > 1 and compared & set(_systems(s))]
        if crossing:
            grids.append(_grid(crossing))
        if alone := [run for study in found if study not in crossing for run in study]:
            others.append(_alone(alone))
    return grids, others


def study_name(run: Row) -> str:
    """Runs that an earlier release stored name no study."""
    return str(run["published"].get("study") or run["published"]["run_by"])


def cell_parts(runs: Sequence[Row]) -> tuple[str, str, list[str]]:
    """Of one system's runs in one study: their scores, who ran them, and their marks."""
    *_, low = scores = [percent(run["accuracy"]) for run in runs]
    about = runs[0]["published"]
    who = "its makers" if about["run_by"] == about["system"] else about["run_by"]
    marks = (mark for run in runs for mark in marks_of(run) if mark not in _SAID_OTHERWISE)
    return (
        f"{low.removesuffix('%')}–{scores[0]}" if len(runs) > 1 else low,
        f"by {who}, a rival" if about["by_rival"] else f"by {who}",
        list(dict.fromkeys(marks)),
    )


def conditions(study: Sequence[Row]) -> str:
    readers = dict.fromkeys(run["reader"] or "not stated" for run in study)
    return f"Reader: {' or '.join(readers)}. Judge: {study[0]['published']['judge']}."


def _systems(study: Sequence[Row]) -> list[str]:
    return [run["published"]["system"] for run in study if not run["control"]]


def _grid(studies: Sequence[Study]) -> Table:
    runs = [run for study in studies for run in study if not run["control"]]
    cells: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for run, system in zip(runs, _systems(runs), strict=True):
        cells[system][study_name(run)].append(run)
    rows: list[dict[str, Any]] = []
    for system, found in cells.items():
        bests = sorted(each[0]["accuracy"] for each in found.values())
        moves = bests[-1] - bests[0] if bests[1:] else None
        # Plain baselines of one name, such as RAG, are built differently in each study.
        product = any(each[0]["published"]["by_rival"] for each in found.values())
        order = moves is None, not product and moves is not None, -(moves or bests[-1])
        rows.append({"system": system, "cells": dict(found), "moves": moves, "order": order})
    rows.sort(key=lambda row: row["order"])
    named = {study_name(study[0]): conditions(study) for study in studies}
    shown = [Column(name, name, str, text, partial(_cell, name)) for name, text in named.items()]
    lead = "Accuracy, as each study published it."
    if gap := rows[0]["moves"]:
        lead += f" {rows[0]['system']} moves by {100 * gap:.0f} points from one study to another."
    notes = [
        "Rank systems within a column only: each study has its own reader, prompts and judge.",
        "Plain baselines of one name, such as RAG, are built differently in each study.",
        *(f"{name}: {text}" for name, text in named.items()),
        *(f"{run['label']}: {text}" for run in runs for text in _doubts(run)),
    ]
    title = f"{runs[0]['benchmark']} · systems by studies"
    heads = [Column("system"), *shown, _MOVES]
    return Table(title, heads, rows, notes, lead=lead, data=partial(run_records, runs))


def _cell(study: str, row: Row) -> str | None:
    if study not in row["cells"]:
        return None
    scores, who, marks = cell_parts(row["cells"][study])
    return with_marks(f"{scores} {who}", marks)


def _doubts(run: Row) -> list[str]:
    serious = (each["text"] for each in run["findings"] if each["serious"])
    return list(filter(None, [run["published"].get("disputed"), *serious]))


def _alone(runs: list[RankedSummary]) -> Table:
    runs.sort(key=lambda run: (bool(run["subset"]), bool(run["control"]), -(run["accuracy"] or 0)))
    shown = [
        FIGURES["run"],
        replace(result("accuracy"), help="By the publisher's own judge."),
        *columns("second_opinion", "reader"),
        Column("judge", read=at("published", "judge")),
        *columns("usd_per_correct", "p50_ms", "p95_ms", "judge_fpr"),
    ]
    lead = "Readers and judges differ from row to row, so these have no ranks."
    title = f"{runs[0]['benchmark']} · runs that stand alone"
    return Table(title, shown, runs, (), runs, lead, partial(run_records, runs))
