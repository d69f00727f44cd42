"""The leaderboard's rows: one a run, or one a value of a setting."""

import math
from collections.abc import Callable, Sequence

from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import (
    HELP,
    metric_help,
    retrieval_only,
    setting_text,
    words,
)
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import here, href
from recallboard_dashboard.ui.markup import (
    Content,
    Tone,
    badge,
    folded,
    footnotes,
    join,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import link, misses_address, rate_cell, run_cell
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import Column, Row, column_guide, show_table
from recallboard_store import display, published
from recallboard_store.export.caveats import band_caveats, split_caveats
from recallboard_store.metrics.retrieval import headline_cutoff, is_retrieval
from recallboard_store.results import RankedSummary, SettingGroup, Summary

PAGE_SIZE = 25
Cell = Callable[[RankedSummary], Content]
Figure = Callable[[Summary], float | None]

_NAMES_LISTED = 3
_NOTE_TONES: dict[str, Tone] = {"finding": "bad", "note": "plain"}
# These have a badge beside the name already.
_BADGED = ("imported", "control", "unfinished")


def _cost(run: Summary) -> float | None:
    return run["usd"] if retrieval_only(run) else run["usd_per_correct"]


_OTHER_ACCURACIES: dict[str, Figure] = {
    "audited": lambda run: run["audited_accuracy"],
    "corrected": lambda run: run["corrected_accuracy"],
}
_SORTS: dict[str, Figure] = {
    "cost": _cost,
    "latency": lambda run: run["p50_ms"],
}


def sorted_runs(ranked: list[RankedSummary]) -> list[RankedSummary]:
    """Lowest first, and unknown last."""
    if not (sort := address.one_of("sort", _SORTS)):
        return ranked
    return sorted(ranked, key=lambda run: math.inf if (x := _SORTS[sort](run)) is None else x)


def names_of(runs: Sequence[Summary]) -> str:
    more = len(runs) - _NAMES_LISTED
    names = ", ".join(run["label"] for run in runs[:_NAMES_LISTED])
    return f"{names} and {more:,} more" if more > 0 else names


def show_runs(
    board: Board,
    shown: Sequence[RankedSummary],
    ranked: Sequence[RankedSummary],
    categories: Sequence[str],
) -> None:
    metric = ranked[0]["primary"]["metric"]
    shared, own = split_caveats(shown)
    if any(run["published"] for run in shown):
        shared.insert(0, published.CAVEAT)

    def about(run: RankedSummary) -> Content:
        remarks = [("note", note) for note in published.notes([run])]
        notes = _notes([*own.get(run["run_id"], ()), *remarks])
        return run_cell(board, run, join([_ways_in(board, run, ranked, categories), notes], " "))

    columns: list[tuple[Column, Cell]] = [
        (Column("#", HELP["rank"], "num tight"), lambda run: _whole(run["rank"])),
        (Column("Run", css="grow"), about),
        (
            _sortable(words(metric), metric_help(metric), None),
            lambda run: rate_cell(run["primary"]["value"], run["primary"]["interval"]),
        ),
        _interval_bars(board, shown),
        (Column("Band", HELP["band"], "num"), _band),
        (Column("Reader", "The model that wrote the answers."), _reader(shown)),
        *_figure_columns(shown),
    ]
    cells = {column: [cell(run) for run in shown] for column, cell in columns}
    cells = {column: its for column, its in cells.items() if any(map(_says_something, its))}
    by_rank = not address.get("sort")
    rows = [
        Row(
            line,
            "new-band" * (by_rank and run["band"] != before["band"])
            + " control" * bool(run["control"]),
        )
        for before, run, line in zip(
            [shown[0], *shown], shown, zip(*cells.values(), strict=True), strict=False
        )
    ]
    show_table("Leaderboard", list(cells), rows)
    controls.pager(len(ranked), PAGE_SIZE)
    footnotes([*band_caveats(ranked), *map(in_page_terms, shared)])
    show(column_guide([column for column in cells if column.explanation]))


def _reader(shown: Sequence[RankedSummary]) -> Cell:
    """Published results differ in their readers, and their names do not say so."""
    named = any(run["published"] for run in shown)
    return lambda run: (run["reader"] or "Not stated") if named else None


def _says_something(cell: Content) -> bool:
    return cell not in (None, "", display.MISSING, "unknown", "$0")


def _notes(caveats: Sequence[tuple[str, str]]) -> Content:
    """A run's own caveats: a word for each, which opens to the sentences."""
    words = dict.fromkeys(word for word, _ in caveats if word not in _BADGED)
    sentences = (tag("div", in_page_terms(sentence)) for _, sentence in caveats)
    return (
        folded(
            join((badge(word, _NOTE_TONES.get(word, "warn")) for word in words), " "), *sentences
        )
        if words
        else None
    )


def _whole(number: int | None) -> str | None:
    return None if number is None else f"{number:,}"


def _sortable(title: str, explanation: str, sort: str | None) -> Column:
    chosen = sort is not None and address.get("sort") == sort
    return Column(title + " ↑" * chosen, explanation, "num", here(sort=sort, page=None))


def _band(run: RankedSummary) -> Content:
    return badge(str(run["band"]), "good" if run["band"] == 1 else "plain") if run["band"] else None


def _ways_in(
    board: Board, run: RankedSummary, ranked: Sequence[RankedSummary], categories: Sequence[str]
) -> Markup:
    run_id, metric = run["run_id"], run["primary"]["metric"]
    misses = round(sum(run["causes"].values()))
    # On a board that is ranked by session, a run's cases are still marked by its own metric.
    counted = metric == board.runs[run_id]["primary"]["metric"]
    text = display.count(misses, "miss", "misses") if counted else "misses"
    links = [link(misses_address(run_id, categories), text) if misses else None]
    # The run that it was tested against, or for a band's best run the best of all.
    best, leader = ranked[0]["run_id"], run["band_leader"]
    if (other := best if leader in (None, run_id) else leader) != run_id:
        pair = href(
            "compare",
            run=[other, run_id],
            category=categories,
            metric=metric if "session" in metric else None,
        )
        rank = next(each["rank"] for each in ranked if each["run_id"] == other)
        links.append(link(pair, f"compare with #{rank}" if rank else "compare"))
    return join(links, " · ")


def _interval_bars(board: Board, shown: Sequence[RankedSummary]) -> tuple[Column, Cell]:
    spans = ((run["primary"]["value"], *(run["primary"]["interval"] or ())) for run in shown)
    ends = [end for span in spans for end in span if end is not None]
    low = min(math.floor(min(ends, default=0) * 10), 9) / 10
    high = max(math.ceil(max(ends, default=1) * 10) / 10, low + 0.1)

    controls_values = (run["primary"]["value"] for run in shown if run["control"])
    bounds = [value for value in controls_values if value is not None]

    def place(rate: float) -> float:
        return (rate - low) / (high - low)

    def bar(run: RankedSummary) -> Content:
        value, interval = run["primary"]["value"], run["primary"]["interval"]
        if value is None:
            return ""
        colour = f"background:{board.mark(run['run_id']).colour}"
        start, end = map(place, interval or (value, value))
        return tag(
            "div",
            tag("span", css="range", style=f"left:{start:.1%};width:{end - start:.1%};{colour}"),
            tag("span", css="point", style=f"left:{place(value):.1%};{colour}"),
            *(tag("span", css="bound", style=f"left:{place(each):.1%}") for each in bounds),
            css="track",
        )

    scale = tag("div", tag("span", f"{low:.0%}"), tag("span", f"{high:.0%}"), css="ends")
    return Column(scale, css="plot wide"), bar


def _figure_columns(shown: Sequence[RankedSummary]) -> list[tuple[Column, Cell]]:
    if retrieval_only(shown[0]):
        columns: list[tuple[Column, Cell]] = [
            (
                _sortable("Cost", HELP["total_cost"], "cost"),
                lambda run: display.dollars(run["usd"]),
            ),
            (_sortable("Latency", HELP["latency"], "latency"), _latency),
        ]
    else:
        columns = [
            (_sortable("$/correct", HELP["cost"], "cost"), _cost_per_correct),
            (_sortable("Latency", HELP["latency"], "latency"), _latency),
            (Column("Judge FPR", HELP["fpr"], "num"), _percent(lambda run: run["judge_fpr"])),
            _recall_column(shown),
        ]
    columns.append((Column("Context", HELP["context"], "num"), _context))
    columns.append((Column("Short recalls", HELP["recalls"], "num wide"), _short_recalls))
    for kind, rate in _OTHER_ACCURACIES.items():
        columns.append((Column(kind.capitalize(), HELP[kind], "num wide"), _percent(rate)))
    counted = all(run["correct"] is not None for run in shown)
    size = (
        (Column("Correct", HELP["correct"], "num"), _correct)
        if counted
        else (Column("n", HELP["n"], "num"), _size)
    )
    return [*columns, size]


def _context(run: RankedSummary) -> Content:
    tokens = run["context_tokens"]
    return None if tokens is None else stacked(f"{tokens:,.0f}", "tokens")


def _short_recalls(run: RankedSummary) -> Content:
    recalls = run["recalls"]
    if run["control"] or not (recalls and (recalls["short"] or recalls["empty"])):
        return None
    return stacked(display.percent(recalls["short"]), f"{display.percent(recalls['empty'])} empty")


def _percent(rate: Figure) -> Cell:
    return lambda run: display.percent(rate(run))


def _cost_per_correct(row: Summary | SettingGroup) -> str:
    # With a known cost, the ratio is missing only when nothing was correct.
    return display.dollars(
        row["usd_per_correct"], "unknown" if row["usd"] is None else display.MISSING
    )


def _latency(row: Summary | SettingGroup) -> Content:
    if row["p50_ms"] is None:
        return None
    return stacked(display.duration(row["p50_ms"]), f"p95 {display.duration(row['p95_ms'])}")


def _errors(row: Summary | SettingGroup) -> Content:
    return badge(display.count(row["errors"], "error"), "warn") if row["errors"] else None


def _size(row: Summary | SettingGroup) -> Content:
    return stacked(f"{row['n']:,}", _errors(row))


def _correct(run: RankedSummary) -> Content:
    return stacked(f"{run['correct']:,.10g}", join([f"of {run['n']:,}", _errors(run)], " "))


def _recall_column(shown: Sequence[RankedSummary]) -> tuple[Column, Cell]:
    usual = max((headline_cutoff(run["top_k"]) for run in shown if run["recall"]), default=10)

    def cell(run: RankedSummary) -> Content:
        k = headline_cutoff(run["top_k"])
        found = run["retrieval"]["session"] if run["retrieval"] else None
        if found and run["retrieval_level"] == "session":
            return stacked(display.percent(found["recall"].get(str(k))), f"of sessions, at {k}")
        if not run["recall"]:
            return None
        return stacked(
            display.percent(run["recall"].get(str(k))), f"at {k}" if k != usual else None
        )

    return Column(f"Recall@{usual}", HELP["recall"], "num"), cell


def show_grouped(groups: Sequence[SettingGroup], field: str) -> None:
    metric = groups[0]["metric"] if groups else "accuracy"
    by_recall = is_retrieval(metric)
    columns = [
        Column(field, css="grow"),
        Column("Runs", "Complete runs with this value. Other settings may differ.", "num"),
        Column(
            f"Mean {words(metric).lower()}",
            "The mean over these runs, with its 95% interval.",
            "num",
        ),
        Column("Worst", "The lowest of these runs.", "num"),
        Column("Best", "The highest of these runs.", "num"),
        Column("Cost", HELP["total_cost"], "num")
        if by_recall
        else Column("$/correct", HELP["cost"], "num"),
        Column("Latency", "The median over these runs of p50, and of p95.", "num"),
        Column("n", HELP["n"], "num"),
    ]
    others = [each for each in address.get_all("where") if not each.startswith(f"{field}=")]
    rows = []
    for group in controls.paged(groups, PAGE_SIZE):
        value = setting_text(group["setting"])
        its_runs = here(by=None, page=None, where=[*others, f"{field}={value}"])
        cells = [
            link(its_runs, value, title="Show these runs"),
            _whole(len(group["runs"])),
            rate_cell(group["value"], group["interval"]),
            display.percent(group["worst"]),
            display.percent(group["best"]),
            display.dollars(group["usd"]) if by_recall else _cost_per_correct(group),
            _latency(group),
            _size(group),
        ]
        rows.append(Row(cells))
    show_table("Leaderboard", columns, rows)
    controls.pager(len(groups), PAGE_SIZE)
