"""One case: what was asked, recalled, answered and judged."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import pandas as pd
import streamlit as st
from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.pages import published
from recallboard_dashboard.pages.labels import show_label
from recallboard_dashboard.ui import (
    Content,
    Tone,
    address,
    badge,
    card,
    controls,
    facts,
    grid,
    heading,
    join,
    muted,
    notice,
    prose,
    show,
    tag,
)
from recallboard_dashboard.ui.address import here
from recallboard_dashboard.ui.controls import (
    OUTCOME_TONES,
    OUTCOMES,
    case_address,
    link,
    outcome_badge,
    retrieval_only,
    run_link,
    step,
)
from recallboard_dashboard.ui.forms import in_page_terms
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import browse, display
from recallboard_store.display import judge_name, setting_text, words
from recallboard_store.figures import Column
from recallboard_store.tables import Table
from recallboard_store.view import CAUSES

Case = Mapping[str, Any]

QUESTION = Column("question", read=lambda row: row["question"] or row["case_id"])
ANSWER = Column(
    "answer",
    read=lambda row: row["error"] or row["answer"],
    unknown=lambda row: "not stored" if row["outcome"] in ("correct", "wrong") else None,
    usual="not stored",
)
OUTCOME = Column(
    "outcome",
    read=lambda row: OUTCOMES[row["outcome"]],
    below=Column("cause", read=lambda row: CAUSES.get(row["cause"])),
    tone=lambda row: OUTCOME_TONES.get(row["outcome"], "plain"),
)

_OPEN_CASE = ("case", "of", "repeat", "others", "items")
_OTHER_RUNS_AT_FIRST = 15
_ITEMS_A_PAGE = 25
# A full-context prompt can run to megabytes, which would stall the browser.
_LONGEST_TEXT = 50_000
_SOURCES_NAMED = 4


def address_of(run_ids: Sequence[str], row: Case) -> str:
    """Opens a case and keeps the filters, which Previous and Next follow."""
    own_run = row["run_id"] if len(run_ids) > 1 else None
    opened = {"case": row["case_id"], "of": own_run, "repeat": row["repeat"]}
    return here(**(dict.fromkeys(_OPEN_CASE) | opened))


def show_case(
    board: Board, run_ids: Sequence[str], listed: pd.DataFrame, origin: Content, other: Case | None
) -> None:
    """`listed` are the cases to step through, and `other` is the same case in another run."""
    run_id = address.one_of("of", run_ids, "run") or run_ids[0]
    case_id, repeat = address.get("case"), address.whole_number("repeat", 0)
    _show_steps(board, run_ids, listed, (run_id, case_id, repeat), origin)
    case = published.case_detail(board, run_id, case_id, repeat)
    _show_question(board, case)
    published.offer_text(board, board.runs[run_id])
    _show_answers(board, case, other)
    if not retrieval_only(board.runs[run_id]) and repeat == 0:
        show_label(board, case)
    titles = {"evidence": "Recalled", "prompt": "Prompt", "cost": "Cost and timing"}
    match controls.tabs("tab", titles | {"runs": "Other runs"}):
        case "evidence":
            _show_evidence(case)
        case "prompt":
            _show_prompt(case)
        case "cost":
            _show_cost(case)
        case "runs":
            _show_other_runs(board, case)


def _show_steps(
    board: Board, run_ids: Sequence[str], listed: pd.DataFrame, key: object, origin: Content
) -> None:
    def keys_of(cases: pd.DataFrame) -> list[object]:
        return list(zip(cases["run_id"], cases["case_id"], cases["repeat"].tolist(), strict=True))

    keys = keys_of(listed)
    if key in keys:
        before = keys.index(key)
        after, place = before + 1, f"{before + 1:,} of {len(keys):,}"
    else:
        # A label can move a case out of its list. Its neighbours are still those around it.
        everything = keys_of(browse.find_cases(board.store, run_ids))
        before = after = len(set(keys).intersection(takewhile(key.__ne__, everything)))
        place = f"not among the {len(keys):,} that match"

    def to(at: int) -> str | None:
        rows = listed.iloc[max(at, 0) : at + 1].to_dict("records")
        return address_of(run_ids, rows[0]) if rows else None

    back = link(here(tab=None, **dict.fromkeys(_OPEN_CASE)), "← All matching cases")
    ways = tag("span", join([back, origin], " · "), css="spread")
    steps = step("← Previous", to(before - 1)), step("Next →", to(after))
    show(tag("nav", ways, muted(place), *steps, css="pager", aria_label="Cases"))


def _show_question(board: Board, case: Case) -> None:
    asked = (case["evidence"] or {}).get("question_date")
    about = [
        case["category"],
        f"case {case['case_id']}",
        f"repeat {case['repeat'] + 1}" if board.runs[case["run_id"]]["repeats"] > 1 else None,
        f"asked {_date_text(asked)}" if asked else None,
    ]
    show(
        tag(
            "div",
            outcome_badge(case["outcome"]),
            badge(CAUSES[case["cause"]]) if case["cause"] else None,
            run_link(board, case["run_id"]),
            muted(join(about, " · ")),
            css="line",
        ),
        tag(
            "h1",
            case["question"] or f"Case {case['case_id']}, whose question is not stored here",
            css="prose question scrolls",
            tabindex="0",
        ),
    )


def _show_answers(board: Board, case: Case, other: Case | None) -> None:
    run = board.runs[case["run_id"]]
    unanswerable = badge("unanswerable", "info", "The right response is to abstain.")
    cards = [
        card(
            join(["Gold", unanswerable if case["unanswerable"] else None], " "), prose(case["gold"])
        )
    ]
    if not retrieval_only(run):
        title = join(["Answer", badge("abstained") if case["abstained"] else None], " ")
        tone = OUTCOME_TONES.get(case["outcome"], "plain")
        cards.append(card(title, _answer(case), tone=tone))
        cards.append(card(f"Judge: {judge_name(run['judge_id'])}", _judgement(case)))
    if other:
        cards += _other_cards(board, case, other)
    cards += [card(title, prose(text)) for title, text in case["gold_details"].items()]
    show(grid(*cards, css="halves"))
    if case["why_unknown"]:
        notice(f"The cause of this miss is unknown. {case['why_unknown']}")
    if case["error"]:
        stage = f" while in {case['error_stage']}" if case["error_stage"] else ""
        notice(f"The case failed{stage}: {in_page_terms(case['error'])}", tone="warn")
    if erratum := case["erratum"]:
        better = erratum.get("correct_answer")
        notice(
            f"Erratum from {erratum['source']}: ",
            erratum.get("note") or erratum.get("kind") or "listed",
            f"\nProposed answer: {better}" if better else None,
            tone="warn",
        )


def _other_cards(board: Board, case: Case, other: Case) -> Iterator[Markup]:
    """Whatever the other run has that differs: its answer, and its judge's verdict."""
    run = board.runs[other["run_id"]]
    about = join(
        [run_link(board, run["run_id"], case_address(other)), outcome_badge(other["outcome"])], " "
    )
    same = other["answer"] == case["answer"]
    if not same or retrieval_only(run):
        yield card(about, _answer(other))
    if not retrieval_only(run):
        judge = f"Its judge: {judge_name(run['judge_id'])}"
        yield card(join([about if same else None, judge], " "), _judgement(other))


def _answer(case: Case) -> Markup:
    failed = case["answer"] is None and case["status"] != "ok"
    lacking = "The case has no answer" if failed else "The answer is not stored here"
    return prose(case["answer"], lacking if case["answer"] is None else "The answer was empty")


def _judgement(case: Case) -> Content:
    if case["correct"] is None or case["status"] != "ok":
        return join([prose(None, "Not judged"), case["judge_reply"] and prose(case["judge_reply"])])
    verdict = ["Accepted" if case["correct"] else "Rejected"]
    if case["score"] is not None:
        verdict.append(f"score {case['score']:.2f}")
    if votes := case["verdicts"]:
        verdict.append(f"{sum(votes)} of {len(votes)} verdicts in favour")
    reply = prose(case["judge_reply"]) if case["judge_reply"] else None
    return join([tag("div", ", ".join(verdict), css="strong"), reply])


def _show_cost(case: Case) -> None:
    def tokens(key: str) -> str | None:
        return None if case[key] is None else f"{case[key]:,}"

    cost = [
        ("Answering", display.dollars(case["answer_usd"])),
        ("Share of ingest", display.dollars(case["ingest_usd"])),
        ("Judging", display.dollars(case["judge_usd"])),
        ("Reader model", case["reader_model"]),
        ("Tokens in", tokens("tokens_in")),
        ("Tokens out", tokens("tokens_out")),
        ("Context tokens", tokens("context_tokens")),
        ("From the cache", "yes" if case["cached"] else None),
    ]
    stages = {
        "Latency": "latency",
        "Recall": "recall",
        "Reading": "read",
        "Share of ingest": "ingest",
    }
    timing = [(title, display.duration(case[f"{key}_ms"])) for title, key in stages.items()]
    own = [
        (words(name), f"{value:,.3g}")
        for name, value in case["metrics"].items()
        if value is not None
    ]
    own += [(words(name), setting_text(value)) for name, value in case["tags"].items()]
    show(
        grid(
            card("Cost", facts(cost)),
            card("Timing", facts(timing)),
            card("Metrics and tags", facts(own)) if own else None,
            css="halves",
        )
    )


def _date_text(date: str) -> str:
    return date.replace("T", " ").removesuffix(":00") if date[:4].isdigit() else date


def _show_evidence(case: Case) -> None:
    evidence = case["evidence"]
    if not evidence:
        show(muted("No evidence is stored for this case."))
        return
    recalled, gold = evidence["recalled"] or [], evidence["gold_evidence"] or []
    if missed := case["missed_evidence"]:
        heading(
            "Missed evidence",
            f"{len(missed)} of {display.count(len(gold), 'gold turn')} not recalled.",
        )
        show(grid(*(_card(badge("✗ Missed", "bad"), item, "bad") for item in missed), css="list"))
    elif missed is None and gold:
        heading("Gold evidence", "The run does not record whether these turns were recalled.")
        show(grid(*(_card(badge("Gold evidence"), item, "plain") for item in gold), css="list"))
    nothing = "Nothing was recalled." if case["recall_recorded"] else "Not recorded."
    heading("Recalled memories", "In rank order." if recalled else nothing)
    rows = controls.page_of(len(recalled), _ITEMS_A_PAGE, "items")
    cards = (
        _card(
            join([f"#{rank}", badge("✓ Gold evidence", "good") if item["gold"] else None], " "),
            item,
            "good" if item["gold"] else "plain",
        )
        for rank, item in enumerate(recalled[rows], rows.start + 1)
    )
    show(grid(*cards, css="list"))
    controls.pager(len(recalled), _ITEMS_A_PAGE, "items")


def _card(title: Content, item: Case, tone: Tone) -> Markup:
    about = [
        title,
        item["date"] and _date_text(item["date"]),
        _sources("turn", item["turn_ids"]),
        _sources("session", item.get("session_ids")),
        None if item["score"] is None else f"score {item['score']:.3g}",
    ]
    text = item["text"] or ""
    rest = len(text) - _LONGEST_TEXT
    more = muted(f"{rest:,} more characters are not shown.") if rest > 0 else None
    return card(join(about, " · "), prose(text[:_LONGEST_TEXT], "Empty"), more, tone=tone)


def _sources(noun: str, ids: list[str] | None) -> str | None:
    if not ids:
        return None
    if len(ids) > _SOURCES_NAMED:
        return display.count(len(ids), noun)
    return f"{noun}{'s' * (len(ids) > 1)} {', '.join(ids)}"


def _show_prompt(case: Case) -> None:
    prompt = (case["evidence"] or {}).get("prompt")
    if not prompt:
        show(muted("No prompt is stored: the reader was not a model, or the run was imported."))
        return
    if case["prompt_cut"]:
        notice("The server appears to have cut this prompt before the model saw it.", tone="warn")
    if len(prompt) > _LONGEST_TEXT:
        notice(f"The first {_LONGEST_TEXT:,} of {len(prompt):,} characters. The download has all.")
    st.code(prompt[:_LONGEST_TEXT], language=None, wrap_lines=True)
    st.download_button(
        "Download the prompt", lambda: prompt, "prompt.txt", "text/plain", on_click="ignore"
    )


def _show_other_runs(board: Board, case: Case) -> None:
    def first(count: int) -> pd.DataFrame:
        return browse.case_across_runs(board.store, case["run_id"], case["case_id"], count)

    count = max(address.whole_number("others", 0), _OTHER_RUNS_AT_FIRST)
    others = first(count + 1)
    if others.empty:
        show(muted("No other run has this case."))
        return
    table = Table(
        "Other runs",
        [Column("name", "Run"), ANSWER, OUTCOME],
        others.head(count),
        lead="Your own runs first, and the newest first. A name opens the case in that run.",
        data=lambda: first(len(board.runs)),
    )
    cells = {"name": lambda row: run_link(board, row["run_id"], case_address(row))}
    show_table(board, table, "Other runs", cells=cells)
    if len(others) > count:
        show(link(here(others=count * 4), "Show more", css="stay button"))
