"""Importing another tool's results: see how the file is read, correct that, then store it."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import shortened, words
from recallboard_dashboard.launch.form import dry_run
from recallboard_dashboard.launch.jobs import keep_upload
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.forms import form
from recallboard_dashboard.ui.markup import footnotes, heading, notice
from recallboard_dashboard.ui.problems import in_page_terms, problem_text
from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.plugins.registry import BENCHMARKS
from recallboard_runner.secrets import load_environment
from recallboard_store import display
from recallboard_store.errors import RecallboardError

Reading = dict[str, Any]

_FIELDS_A_ROW = 3


def show_import(board: Board) -> None:
    if not board.access.may_change:
        notice("This dashboard is read-only, so importing is off.")
        return
    heading("Import results", "A per-case results file from another tool, or your own table.")
    upload = st.file_uploader("Results file")
    if upload is None:
        return
    # For this file: the flags last checked, what they gave, and the last reading that worked.
    state = st.session_state.setdefault(f"import_{upload.file_id}", {})
    if not state:
        _check(board, upload, [], state)
    with form(f"import_form_{upload.file_id}"):
        flags = _about_fields(board) + _column_fields(state.get("reading"))
        _show_reading(state)
        with st.container(horizontal=True):
            start = st.form_submit_button("Import", type="primary")
            again = st.form_submit_button("Read it again")
        if again or (start and (flags != state["flags"] or state["problem"])):
            _check(board, upload, flags, state)
            if again or state["problem"]:
                st.rerun()
        if start:
            content = upload.name, upload.getvalue()
            arguments = ["import", *flags, "--json"]
            job = board.jobs.start(f"Import {upload.name}", arguments, upload=content)
            go(href("runs", job=job.id))


def _check(board: Board, upload: UploadedFile, flags: Sequence[str], state: dict[str, Any]) -> None:
    state |= {"flags": flags, "problem": None}
    with tempfile.TemporaryDirectory() as folder, st.spinner("Reading the file"):
        path = keep_upload(Path(folder), upload.name, upload.getvalue())
        try:
            reading = dry_run(["import", str(path), *flags], board.store.path)
            chosen = [flag.split("=")[1] for flag in flags if flag.startswith("--column=")]
            state["reading"] = reading | {"chosen": chosen}
            if reading.get("problem"):
                raise RecallboardError.from_data(reading["problem"])
        except RecallboardError as error:
            state["problem"] = problem_text(error).replace(str(path), upload.name)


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


def _about_fields(board: Board) -> list[str]:
    datasets, usual = _datasets(), "As the file says"
    with st.container(horizontal=True):
        benchmark = st.selectbox(
            "Its benchmark", ["", *BENCHMARKS.names()], format_func=lambda name: name or usual
        )
        dataset = st.selectbox(
            "Dataset",
            ["", *datasets],
            format_func=lambda title: title or "Its benchmark's, if it is here",
            accept_new_options=board.access.may_name_files,
            help="It supplies questions, gold answers and categories."
            + " You can also type a path." * board.access.may_name_files,
        )
    with st.container(horizontal=True):
        name = st.text_input("Its name", placeholder=usual)
        about = "Imports rank together when this matches."
        judge = st.text_input("Its judge", placeholder=usual, help=about)
    typed = dataset if dataset and board.access.may_name_files else ""
    its_benchmark, path = datasets.get(dataset or "", ("", typed))
    given = {"benchmark": benchmark or its_benchmark, "data": path, "name": name, "judge-id": judge}
    return [f"--{flag}={text}" for flag, value in given.items() if (text := str(value).strip())]


def _column_fields(reading: Reading | None) -> list[str]:
    if not reading or not reading["headings"]:
        return []
    heading("How the file was read", "Change any column that was taken for the wrong thing.")
    examples: Mapping[str, str] = reading["examples"]

    def shown(column: str) -> str:
        example = shortened(examples.get(column), 40)
        return f"{column}: {example}" if example else column or "No column"

    flags, fields = [], list(reading["columns"].items())
    for start in range(0, len(fields), _FIELDS_A_ROW):
        row = zip(st.columns(_FIELDS_A_ROW), fields[start : start + _FIELDS_A_ROW], strict=False)
        for place, (field, taken) in row:
            options = list(dict.fromkeys([taken or "", "", *reading["headings"]]))
            column = place.selectbox(words(field), options, format_func=shown)
            if column != (taken or "") or field in reading["chosen"]:
                flags.append(f"--column={field}={column}")
    return flags


def _show_reading(state: Mapping[str, Any]) -> None:
    if state["problem"]:
        notice(state["problem"], tone="bad")
        return
    reading = state["reading"]
    correct = "" if reading["correct"] is None else f", {reading['correct']:,.10g} of them correct"
    cases = display.count(reading["n"], "case")
    notice(f"As last read: {cases} of {reading['benchmark']}{correct}.", tone="good")
    footnotes(map(in_page_terms, reading["notes"]))
