"""Importing another tool's results: see what was understood, correct that, then store it."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import dry_run, keep_upload
from recallboard_dashboard.ui import figure, folded, footnotes, grid, notice, show, tag
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.forms import in_page_terms, reporting
from recallboard_dashboard.ui.tables import show_table
from recallboard_runner.benchmarks import find_data
from recallboard_runner.plugins import BENCHMARKS
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.secrets import load_environment
from recallboard_store import display
from recallboard_store.display import shortened, words
from recallboard_store.errors import RecallboardError
from recallboard_store.figures import Column
from recallboard_store.formats import markdown_text
from recallboard_store.tables import Table

_FIELDS_A_ROW = 3
_NOTES_SHOWN = 3
_CONTROLS = {
    "benchmark": "Its benchmark",
    "data": "Dataset",
    "name": "Its name",
    "judge-id": "Its judge",
    "reader": "Its reader",
    "time-unit": "Its times are in",
    "column": "Columns",
}
_ROWS = (
    Column("question", below=Column("case_id")),
    Column("gold"),
    Column("answer"),
    Column("correct", "Verdict", lambda correct: "Correct" if correct else "Wrong"),
)


@dataclass
class _Reading:
    """How one uploaded file was last read."""

    key: str
    stale: bool = True
    # A press of Import waits for the reading that leaving a field has started.
    pressed: bool = False
    flags: Sequence[str] = ()
    problem: RecallboardError | None = None
    # From the last reading that got as far as the columns.
    found: dict[str, Any] = field(default_factory=dict)
    # What the importer has asked about this file. An answered question stays on show.
    questions: dict[str, dict[str, Any]] = field(default_factory=dict)

    def widget(self, name: str) -> dict[str, Any]:
        """The arguments of a field whose change has the file read again."""
        return {"key": f"{self.key}_{name}", "on_change": lambda: setattr(self, "stale", True)}

    def read(self, board: Board, upload: UploadedFile, flags: Sequence[str]) -> None:
        self.stale, self.flags, self.problem = False, flags, None
        self.found.pop("choices", None)
        with tempfile.TemporaryDirectory() as folder:
            path = keep_upload(Path(folder), upload.name, upload.getvalue())
            try:
                self.found = dry_run(["import", str(path), *flags], board.store.path)
            except RecallboardError as error:
                self.problem = error
                return
        self.questions |= {each["question"]: each for each in self.found.get("choices") or ()}
        if problem := self.found.get("problem"):
            self.problem = RecallboardError.from_data(problem)


def show_import(board: Board) -> None:
    if not board.access.may_change:
        notice("This dashboard is read-only, so importing is off.")
        return
    upload = st.file_uploader("A per-case results file from another tool, or your own table")
    if upload is None:
        return
    key = f"import_{upload.file_id}"
    reading: _Reading = st.session_state.setdefault(key, _Reading(key))
    top = st.container()
    flags = _answers(reading) + _about_fields(board, reading) + _column_fields(reading)
    with top, reporting(_CONTROLS):
        if reading.stale:
            with st.spinner("Reading the file"):
                reading.read(board, upload, list(dict.fromkeys(flags)))
            st.rerun()
        pressed, reading.pressed = reading.pressed, False
        if reading.found.get("choices"):
            notice("The file can be read in several ways. Choose one below.", tone="bad")
            return
        if reading.problem:
            raise reading.problem
        _show_reading(reading.found)
        st.button("Import", type="primary", on_click=setattr, args=(reading, "pressed", True))
        if pressed:
            arguments = ["import", *reading.flags, "--json"]
            content = upload.name, upload.getvalue()
            job = board.jobs.start(f"Import {upload.name}", arguments, upload=content)
            go(href("runs", job=job.id))
        rows = reading.found["rows"]
        show_table(board, Table("The first cases, as read", _ROWS, rows), "First cases")


def _show_reading(found: dict[str, Any]) -> None:
    correct = display.MISSING if found["correct"] is None else f"{found['correct']:,.10g}"
    cards = [
        figure("Benchmark", found["benchmark"]),
        figure("Cases", f"{found['n']:,}", display.count(found["histories"], "history")),
        figure("Correct", correct, "no verdicts" * (found["correct"] is None)),
    ]
    show(grid(*cards))
    notes = [in_page_terms(note, _CONTROLS) for note in found["notes"]]
    footnotes(notes[:_NOTES_SHOWN])
    if rest := notes[_NOTES_SHOWN:]:
        show(folded(display.count(len(rest), "more note"), *(tag("div", each) for each in rest)))


def _answers(reading: _Reading) -> list[str]:
    flags = []
    for text, each in reading.questions.items():
        chosen = st.selectbox(markdown_text(text), each["options"], None, **reading.widget(text))
        flags += [] if chosen is None else [f"--{each['flag']}={chosen}"]
    return flags


def _datasets() -> dict[str, tuple[str, str]]:
    """By title, the benchmark and path of each dataset that is on this machine."""
    load_environment()
    found = {}
    for name in BENCHMARKS.names():
        with suppress(RecallboardError):
            benchmark = load_benchmark(name)
            if not benchmark.synthetic:
                path = find_data(name, benchmark, None, download=False)
                found[f"{name}: {path.name}"] = name, str(path)
    return found


def _about_fields(board: Board, reading: _Reading) -> list[str]:
    datasets, usual = _datasets(), "As the file says"
    with st.container(horizontal=True):
        benchmark = st.selectbox(
            "Its benchmark",
            ["", *BENCHMARKS.names()],
            format_func=lambda name: name or usual,
            **reading.widget("benchmark"),
        )
        dataset = st.selectbox(
            "Dataset",
            ["", *datasets],
            format_func=lambda title: title or "Its benchmark's, if it is here",
            accept_new_options=board.access.may_name_files,
            help="It supplies questions, gold answers and categories."
            + " You can also type a path." * board.access.may_name_files,
            **reading.widget("data"),
        )
    with st.container(horizontal=True):
        name = st.text_input("Its name", placeholder=usual, **reading.widget("name"))
        about = "Imports rank together when this matches."
        judge = st.text_input("Its judge", placeholder=usual, help=about, **reading.widget("judge"))
        about = "The model that answered. It gives the file's tokens a price."
        reader = st.text_input(
            "Its reader", placeholder=usual, help=about, **reading.widget("reader")
        )
        unit = st.selectbox(
            "Its times are in", ["s", "ms"], None, placeholder=usual, **reading.widget("unit")
        )
    typed = dataset if dataset and board.access.may_name_files else ""
    its_benchmark, path = datasets.get(dataset or "", ("", typed))
    given = {"benchmark": benchmark or its_benchmark, "data": path, "name": name, "judge-id": judge}
    given |= {"reader": reader, "time-unit": unit or ""}
    return [f"--{flag}={text}" for flag, value in given.items() if (text := str(value).strip())]


def _column_fields(reading: _Reading) -> list[str]:
    found = reading.found
    if not found.get("headings"):
        return []

    def shown(column: str) -> str:
        example = shortened(found["examples"].get(column), 40)
        return f"{column}: {example}" if example else column or "No column"

    flags, fields = [], [(name, taken or "") for name, taken in found["columns"].items()]
    wanted = bool(reading.problem and reading.problem.names("column") and not found.get("choices"))
    with st.expander("Columns", expanded=wanted):
        for start in range(0, len(fields), _FIELDS_A_ROW):
            row = fields[start : start + _FIELDS_A_ROW]
            for place, (name, taken) in zip(st.columns(_FIELDS_A_ROW), row, strict=False):
                options = list(dict.fromkeys([taken, "", *found["headings"]]))
                column = place.selectbox(
                    words(name), options, format_func=shown, **reading.widget(f"{name}={taken}")
                )
                flag = f"--column={name}={column}"
                flags += [flag] if column != taken or flag in reading.flags else []
    return flags
