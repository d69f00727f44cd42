"""Importing another tool's results: see what was understood, correct that, then store it."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import dry_run, keep_upload
from recallboard_dashboard.ui import figure, notice
from recallboard_dashboard.ui.address import go, href, showing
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
    """What the user has said about one uploaded file, and how it was last read."""

    key: str
    # By a flag of `_FIELDS`, a question's text, or a column's flag such as `--column=answer`.
    given: dict[str, str | None] = field(default_factory=dict)
    read_with: list[str] | None = None
    problem: RecallboardError | None = None
    # From the last reading that got as far as the columns.
    found: dict[str, Any] = field(default_factory=dict)
    # What the importer has asked about this file. An answered question stays on show.
    questions: dict[str, dict[str, Any]] = field(default_factory=dict)

    def widget(self, name: str, usual: str | None = None) -> dict[str, Any]:
        write = partial(self.given.__setitem__, name)
        return showing(f"{self.key}_{name}", self.given.get(name, usual), write)

    def flags(self, datasets: dict[str, tuple[str, str]], may_name_files: bool) -> list[str]:
        own = {flag: (self.given.get(flag) or "").strip() for flag in _FIELDS}
        typed = "", own["data"] if may_name_files else ""
        its_benchmark, own["data"] = datasets.get(own["data"], typed)
        own["benchmark"] = own["benchmark"] or its_benchmark
        answers = [(each["flag"], self.given.get(text)) for text, each in self.questions.items()]
        flags = [f"--{flag}={value}" for flag, value in (*answers, *own.items()) if value]
        return flags + [f"{k}={each}" for k, each in self.given.items() if k.startswith("--column")]

    def read(self, board: Board, upload: UploadedFile, flags: list[str]) -> None:
        self.problem = None
        self.found.pop("choices", None)
        with st.spinner("Reading the file"), tempfile.TemporaryDirectory() as folder:
            path = keep_upload(Path(folder), upload.name, upload.getvalue())
            try:
                self.found = dry_run(["import", str(path), *flags], board.store.path)
                if problem := self.found.get("problem"):
                    self.problem = RecallboardError.from_data(problem)
            except RecallboardError as error:
                self.problem = error
            self.read_with = flags
            self.questions |= {each["question"]: each for each in self.found.get("choices") or ()}


def show_import(board: Board) -> None:
    if not board.access.may_change:
        notice("This dashboard is read-only, so importing is off.")
        return
    if not (upload := st.file_uploader("A per-case results file from another tool, or your table")):
        return
    key, datasets = f"import_{upload.file_id}", _datasets()
    reading: _Reading = st.session_state.setdefault(key, _Reading(key))
    flags = reading.flags(datasets, board.access.may_name_files)
    with st.container(), reporting(_CONTROLS):
        if flags != reading.read_with:
            reading.read(board, upload, flags)
        if reading.found.get("choices"):
            notice("The file can be read in several ways. Choose one below.", tone="bad")
        elif reading.problem:
            raise reading.problem
        else:
            _show_reading(reading.found)
            if st.button("Import", type="primary"):
                arguments, file = ["import", *flags, "--json"], (upload.name, upload.getvalue())
                job = board.jobs.start(f"Import {upload.name}", arguments, upload=file)
                go(href("runs", job=job.id))
            table = Table("The first cases, as read", _ROWS, reading.found["rows"])
            show_table(board, table, "First cases")
    for text, each in reading.questions.items():
        st.selectbox(markdown_text(text), each["options"], None, **reading.widget(text))
    _show_fields(reading, list(datasets), board.access.may_name_files)
    if reading.found.get("headings"):
        _show_columns(reading)


def _show_reading(found: dict[str, Any]) -> None:
    correct = "no verdicts" if found["correct"] is None else display.whole(found["correct"])
    cases = figure("Cases", f"{found['n']:,}", display.count(found["histories"], "history"))
    ui.show(ui.grid(figure("Benchmark", found["benchmark"]), cases, figure("Correct", correct)))
    notes = [in_page_terms(note, _CONTROLS) for note in found["notes"]]
    ui.footnotes(notes[:_NOTES_SHOWN])
    if rest := [ui.tag("div", each) for each in notes[_NOTES_SHOWN:]]:
        ui.show(ui.folded(display.count(len(rest), "more note"), *rest))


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


def _show_fields(reading: _Reading, datasets: list[str], may_type: bool) -> None:
    def about(flag: str, usual: str | None = None) -> dict[str, Any]:
        label, meaning = _FIELDS[flag]
        looks = {"label": label, "help": meaning, "placeholder": "As the file says"}
        return looks | reading.widget(flag, usual)

    with ui.row():
        st.selectbox(options=BENCHMARKS.names(), index=None, **about("benchmark"))
        st.selectbox(options=datasets, index=None, accept_new_options=may_type, **about("data"))
        st.selectbox(options=["s", "ms"], index=None, **about("time-unit"))
    with ui.row():
        for flag in ("name", "judge-id", "reader"):
            st.text_input(**about(flag, ""))


def _show_columns(reading: _Reading) -> None:
    found = reading.found

    def shown(column: str) -> str:
        example = shortened(found["examples"].get(column), 40)
        return f"{column}: {example}" if example else column or "No column"

    wanted = bool(reading.problem and reading.problem.names("column") and not found.get("choices"))
    with st.expander("Columns", expanded=wanted), ui.row():
        for name, taken in found["columns"].items():
            options = list(dict.fromkeys(["", *found["headings"], taken or ""]))
            bound = reading.widget(f"--column={name}", taken or "")
            st.selectbox(words(name), options, format_func=shown, width=270, **bound)
