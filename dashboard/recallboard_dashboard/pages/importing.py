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

_NOTES_SHOWN = 3
# By flag, a field's label and meaning.
_FIELDS = {
    "benchmark": ("Its benchmark", None),
    "data": ("Dataset", "It supplies questions, gold answers and categories."),
    "time-unit": ("Its times are in", None),
    "name": ("Its name", None),
    "judge-id": ("Its judge", "Imports rank together when this matches."),
    "reader": ("Its reader", "The model that answered. It gives the file's tokens a price."),
}
_CONTROLS = {flag: label for flag, (label, _) in _FIELDS.items()} | {"column": "Columns"}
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
    datasets, may_type = _datasets(), board.access.may_name_files

    def about(flag: str) -> dict[str, Any]:
        label, meaning = _FIELDS[flag]
        looks = {"label": label, "help": meaning, "placeholder": "As the file says"}
        return looks | reading.widget(flag)

    given: dict[str, str | None] = {}
    with st.container(horizontal=True):
        benchmark = st.selectbox(options=BENCHMARKS.names(), index=None, **about("benchmark"))
        data = st.selectbox(
            options=datasets, index=None, accept_new_options=may_type, **about("data")
        )
        given["time-unit"] = st.selectbox(options=["s", "ms"], index=None, **about("time-unit"))
    with st.container(horizontal=True):
        given |= {flag: st.text_input(**about(flag)) for flag in ("name", "judge-id", "reader")}
    its_benchmark, given["data"] = datasets.get(data or "", (None, data if may_type else None))
    given["benchmark"] = benchmark or its_benchmark
    return [f"--{flag}={text}" for flag, value in given.items() if (text := (value or "").strip())]


def _column_fields(reading: _Reading) -> list[str]:
    found = reading.found
    if not found.get("headings"):
        return []

    def shown(column: str) -> str:
        example = shortened(found["examples"].get(column), 40)
        return f"{column}: {example}" if example else column or "No column"

    flags = []
    wanted = bool(reading.problem and reading.problem.names("column") and not found.get("choices"))
    with st.expander("Columns", expanded=wanted), st.container(horizontal=True):
        for name, taken in found["columns"].items():
            options = list(dict.fromkeys([taken or "", "", *found["headings"]]))
            looks: dict[str, Any] = {
                "format_func": shown,
                "width": 270,
                **reading.widget(f"{name}={taken}"),
            }
            flag = f"--column={name}={(column := st.selectbox(words(name), options, **looks))}"
            flags += [flag] if column != options[0] or flag in reading.flags else []
    return flags
