"""The text that published runs lack: questions from the dataset, and answers from their source."""

from dataclasses import asdict
from typing import Any

import pandas as pd
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import address, notice
from recallboard_dashboard.ui.address import go, href
from recallboard_runner.importing.dataset import Dataset, load_dataset
from recallboard_runner.secrets import load_environment
from recallboard_store import browse
from recallboard_store.errors import RecallboardError
from recallboard_store.results import Summary

# It has the same questions and evidence, in a twentieth of the size.
_SMALLER = {"longmemeval-s": "longmemeval-oracle"}


def lacks_text(run: Summary) -> bool:
    return bool(run["published"] and not run["published"].get("has_text"))


def _dataset(run: Summary) -> Dataset | None:
    return _on_this_machine(run["benchmark"], run["dataset_checksum"]) if lacks_text(run) else None


@st.cache_resource(ttl=20, show_spinner="Reading the dataset")
def _on_this_machine(benchmark: str, checksum: str | None) -> Dataset | None:
    load_environment()
    try:
        if benchmark in _SMALLER and (smaller := load_dataset(_SMALLER[benchmark], None)):
            return smaller
        found = load_dataset(benchmark, None)
    except RecallboardError:
        return None
    # In another file, the same id may be another question.
    return found if found and checksum in (found.checksum, found.packed_checksum) else None


@st.cache_resource(max_entries=4, show_spinner="Reading the dataset")
def _evidence(_read: Dataset, checksum: str | None) -> dict[str, dict[str, Any]]:
    return {id: asdict(each) for id, each in _read.evidence(_read.cases).items()}


def with_questions(board: Board, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of `run_id` and `case_id`, with the question and gold of those that had none."""
    for run_id in set(rows["run_id"]):
        if dataset := _dataset(board.runs[run_id]):
            ids = rows["case_id"].where(rows["run_id"] == run_id)
            for key in ("question", "gold"):
                texts = {each.id: getattr(each, key) for each in dataset.cases.values()}
                rows = rows.assign(**{key: ids.map(texts).fillna(rows[key])})
    return rows


def case_detail(board: Board, run_id: str, case_id: str, repeat: int) -> dict[str, Any]:
    dataset = _dataset(board.runs[run_id])
    if not (dataset and (asked := dataset.cases.get(case_id))):
        return browse.case_detail(board.store, run_id, case_id, repeat)
    evidence = _evidence(dataset, dataset.checksum).get(case_id)
    case = browse.case_detail(board.store, run_id, case_id, repeat, evidence)
    return case | {"question": asked.question, "gold": asked.gold}


def offer_text(board: Board, run: Summary) -> None:
    """Says what is missing, and offers the click that gets it."""
    if not lacks_text(run):
        return
    at_source = run["origin"] == "imported"
    said = "This published run holds verdicts and no text."
    said += " The questions are from the dataset on this machine." if _dataset(run) else ""
    with st.container(horizontal=True, vertical_alignment="center"):
        notice(said, " Its answers are at its source." if at_source else None)
        if at_source and board.access.may_change and st.button("Fetch the answers"):
            arguments = ["catalogue", "--fetch", run["run_id"], "--json"]
            job = board.jobs.start(f"Fetch the answers of {run['label']}", arguments)
            go(href("runs", job=job.id, case=address.get("case")))
