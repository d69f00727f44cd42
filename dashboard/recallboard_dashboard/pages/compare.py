"""Two to six runs, paired case by case with the first."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.launch.paid import rejudge_button
from recallboard_dashboard.pages.case import QUESTION
from recallboard_dashboard.pages.published import with_questions
from recallboard_dashboard.ui import Tone, address, controls, heading, notice, tag
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.controls import retrieval_only, run_link, two_best
from recallboard_dashboard.ui.forms import in_page_terms
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import display
from recallboard_store.charts import difference_chart, latency_chart
from recallboard_store.figures import FIGURES, Column, Row, at, columns
from recallboard_store.results import Comparison, Summary
from recallboard_store.tables import Table
from recallboard_store.tables.comparisons import comparison_table, settings_table
from recallboard_store.view import recall_name

_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}
_FLIPS_A_PAGE = 10


def show_page(board: Board) -> None:
    bar = ui.page_heading("Compare", "Each run against the first, on the cases that they share.")
    label = "Runs, baseline first"
    run_ids = controls.choose_runs(board, label, lambda: _two_best(board), resets=["flips"])
    address.settle("group", None)
    board.focus, runs = run_ids, [board.runs[run_id] for run_id in run_ids]
    if len(runs) < 2:
        notice(f"Comparing takes two runs. {'Start' if len(board.runs) < 2 else 'Choose'} another.")
        return
    shared = [name for name in _metrics(runs[0]) if all(name in _metrics(run) for run in runs)]
    metrics = {"": "The runs' own"} | {name: display.words(name) for name in shared}
    with ui.row():
        metric = controls.choice("Metric", "metric", metrics) or None
        names = controls.categories_of(runs[:1])
        categories = controls.choices("Category", "category", names, placeholder="All")
    board.focus_categories = categories
    results = board.store.compare_all(run_ids, metric=metric, categories=categories, texts=True)
    _show_verdicts(board, results)

    def flipped(run_id: str, category: str) -> str:
        own = category if category in runs[0]["by_category"] else None
        about = {"against": run_ids[0], "metric": results[0]["metric"]}
        return href("cases", run=run_id, category=controls.within(own, categories), **about)

    table = comparison_table(results, runs)
    heading(table.title, tag("span", *(run_link(board, each) for each in run_ids), css="line"))
    links = {"flips": lambda row: flipped(row["run"]["run_id"], row["category"])}
    show_table(board, table, "Comparison", links=links, bar=bar)
    heading("Difference by category", "A point opens the cases that flipped.")
    chart = difference_chart(results)
    show_chart(board, chart, "differences", lambda its: flipped(its["run_id"], its["category"]))
    titles = {"flips": "Flipped cases", "settings": "Settings"}
    if any(run["usd"] or run["judge_usd"] or run["paid_usd"] for run in runs):
        titles["cost"] = "Cost"
    if any(run["p50_ms"] is not None for run in runs):
        titles["latency"] = "Latency"
    match controls.tabs("tab", titles, controls.PAGE):
        case "flips":
            _show_flips(board, results, categories)
        case "settings":
            show_table(board, settings_table(results), "Settings")
        case "cost":
            show_table(board, _cost_table(runs), "Cost by stage")
        case "latency":
            show_chart(board, latency_chart(board.store, runs, categories), "latency")


def _metrics(run: Summary) -> list[str]:
    graded = {} if retrieval_only(run) else {"accuracy": run["accuracy"], "score": run["score"]}
    names = [name for name, value in graded.items() if value is not None]
    for level in ("turn", "session"):
        names += [recall_name(level, int(k)) for k in at("retrieval", level, "recall")(run) or ()]
    return names


def _two_best(board: Board) -> list[str]:
    """Of the leaderboard that the address names, or else of the first with the user's own runs."""
    boards = board.leaderboards
    several = (runs for runs in boards.values() if len(runs) > 1)
    usual = min(several, key=lambda runs: all(run["published"] for run in runs), default=[])
    members = boards.get(address.one_of("group", boards, "leaderboard"), usual)
    if not members:
        return [run["run_id"] for run in board.listed[:1]]
    categories = controls.categories_of(members).keys() & address.get_all("category")
    return two_best(board.ranked({run["run_id"] for run in members}, categories))


def _show_verdicts(board: Board, results: Sequence[Comparison]) -> None:
    for result in results:
        claim, colon, evidence = in_page_terms(result["sentence"]).partition(": ")
        tone = _TONES.get(result["verdict"], "plain")
        notice(tag("strong", claim, css="verdict"), colon, evidence, tone=tone)
        if result["judges_differ"]:
            rejudge_button(board, board.runs[result["b"]["run_id"]])


def _show_flips(board: Board, results: Sequence[Comparison], categories: Sequence[str]) -> None:
    by_run = {result["b"]["run_id"]: result for result in results}
    b = next(iter(by_run))
    if len(by_run) > 1:
        b = controls.choice("Flips of", "flips", {run: board.name(run) for run in by_run})
    result = by_run[b]
    a, metric = result["a"]["run_id"], result["metric"]

    def side(key: str, run_id: str) -> Column:
        def outcome(flip: Row) -> str:
            if metric == "accuracy" and flip[key] in (0, 1):
                return "✓ Correct" if flip[key] else "✗ Missed"
            text, repeat = f"{display.words(metric)} {flip[key]:.0%}", flip[f"repeat_{key}"]
            several = board.runs[run_id]["repeats"] > 1
            return f"{text}; repeat {repeat + 1} is shown" if several else text

        def tone(flip: Row) -> Tone:
            return "good" if flip[key] == max(flip["a"], flip["b"]) else "bad"

        name = board.name(run_id)
        answer = Column(f"answer_{key}", f"Answer of {name}")
        return Column(key, name, read=outcome, below=answer, tone=tone)

    def opens(flip: Row) -> str:
        about = {"against": a, "metric": metric, "category": categories}
        return href("cases", run=b, case=flip["case_id"], repeat=flip["repeat_b"], **about)

    shown = [QUESTION, Column("gold"), side("a", a), side("b", b)]
    flips = pd.DataFrame(result["flipped"]).assign(run_id=b)
    flips = with_questions(board, flips).drop(columns="run_id")
    flips = flips.assign(run_a=board.name(a), run_b=board.name(b))
    title = f"Flipped cases: {board.name(b)} against {board.name(a)}"
    title += f", in {result['scope']}" if result["slice"] else ""
    lead = f"{board.name(b)} won {result['wins']:,} and lost {result['losses']:,}."
    runs = [board.runs[a], board.runs[b]]
    table = Table(title, shown, flips, runs=runs, lead=lead)
    show_table(board, table, "Flipped cases", links={"question": opens}, page_size=_FLIPS_A_PAGE)


def _cost_table(runs: Sequence[Summary]) -> Table:
    def phase(name: str, title: str, meaning: str) -> Column:
        def stages(run: Row) -> str | None:
            own = (each for each in run["stages"] if each["phase"] == name)
            texts = (f"{s['model'] or s['stage']}: {display.dollars(s['usd'])}" for s in own)
            return "; ".join(texts) or None

        below = Column(f"{name}_stages", f"{title}, by model", read=stages)
        return replace(FIGURES["usd"], key=f"{name}_usd", heading=title, help=meaning, below=below)

    shown = [
        FIGURES["run"],
        phase("ingest", "Ingest", "Writing the histories into the memory."),
        phase("answer", "Answering", "Recalling and reading, for every question."),
        *columns("usd_per_correct", "judge_usd", "paid_usd"),
    ]
    lead = "List prices for each whole run, whatever the category filter."
    return Table("Cost by stage", shown, runs, runs=runs, lead=lead)
