"""What the store computes. docs/reference/numbers.md defines each key.

To a type checker a result is a TypedDict. At run time it is a dict that shows as a table in a
notebook. Rates run from 0 to 1, and None means unknown.
"""

from collections.abc import Callable, Mapping
from html import escape
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypeVar

from recallboard_store import display

if TYPE_CHECKING:
    from typing import TypedDict as Result
else:

    class Result(dict):
        def _repr_html_(self):
            row = '<tr><th>{}</th><td style="text-align: left">{}</td></tr>'
            lines = (map(escape, line) for line in _overview(self).items() if line[1])
            return f"<table>{''.join(row.format(*line) for line in lines)}</table>"


R = TypeVar("R")
Interval = list[float]
Level = Literal["turn", "session"]
Control = Literal["ceiling", "floor"]


def copied(kind: Callable[..., R], values: Mapping[str, object]) -> R:
    """In one pass, where `kind(**values)` takes two. A page copies thousands of summaries."""
    return kind(values)


class Intervals(Result):
    n: int
    ci: Interval | None
    cluster_ci: Interval | None
    # The one to show.
    interval: Interval | None


class Estimate(Intervals):
    value: float | None


class Primary(Estimate):
    metric: str


class RankMetrics(Result):
    """Each metric by its cutoff."""

    n: int
    recall: dict[str, float]
    recall_all: dict[str, float]
    mrr: dict[str, float]
    ndcg: dict[str, float]


class Retrieval(Result):
    turn: RankMetrics | None
    session: RankMetrics | None
    no_evidence: int


class Recalls(Result):
    n: int
    empty: float
    short: float


class Cost(Result):
    usd: float | None
    ingest_usd: float | None
    answer_usd: float | None
    judge_usd: float | None
    # `usd`, with ingest charged as the whole benchmark would. Runs are compared by this.
    share_usd: float | None
    usd_per_correct: float | None
    usd_per_correct_ci: Interval | None


class Latency(Result):
    mean_ms: float | None
    p50_ms: float | None
    p50_ci: Interval | None
    p95_ms: float | None
    p95_ci: Interval | None
    ingest_ms: float | None
    index_wait_ms: float | None
    baseline_ms: float | None
    baseline_ratio: float | None


class Audited(Intervals):
    accuracy: float | None
    correct: float
    excluded: int
    sources: list[str]


class Figures(Cost, Latency):
    """Of a set of cases: a whole run, or some of its categories."""

    n: int
    histories: int
    clusters: int
    correct: float | None
    errors: int
    pending: int
    unsupported: int
    accuracy: float | None
    ci: Interval | None
    cluster_ci: Interval | None
    score: float | None
    primary: Primary
    recall: dict[str, float] | None
    retrieval: Retrieval | None
    recalls: Recalls | None
    context_tokens: float | None
    prompts_cut: int
    causes: dict[str, float]
    audited_accuracy: float | None
    audited: Audited | None
    corrected_accuracy: float | None
    corrected: dict[str, Any] | None
    judge_fpr: float | None
    judge_fnr: float | None
    metrics: dict[str, float | None]
    tags: dict[str, dict[str, int]]


class Variation(Result):
    values: list[float]
    sd: float | None
    unstable_cases: int
    p50_ms: list[float]
    latency_cv: float | None


class LatencyBaseline(Result):
    label: str
    reason: str | None


class Summary(Figures):
    """One run."""

    run_id: str
    name: str
    # As in the manifest, whatever it has been renamed to.
    first_name: str
    label: str
    origin: Literal["measured", "imported"]
    status: Literal["running", "incomplete", "complete"]
    stop_reason: str | None
    stop_kind: Literal["cap", "interrupted", "other"] | None
    created_at: str
    finished_at: str | None
    parent_run: str | None
    benchmark: str
    synthetic: bool
    subset: str | None
    slice: list[str] | None
    dataset_checksum: str | None
    packed_checksum: str | None
    dataset_release: str | None
    case_set: str
    group: str
    former_group: str | None
    memory: str | None
    reader: str | None
    judge_id: str | None
    top_k: int | None
    seed: int | None
    repeats: int
    spec_hash: str | None
    run_tags: dict[str, str]
    project_commit: str | None
    project_dirty: bool | None
    project_branch: str | None
    project_committed_at: str | None
    config: dict[str, Any]
    retrieval_level: Level | None
    control: Control | None
    published: dict[str, Any] | None
    tuned_on: str | None
    latency_covers: str | None
    cost_covers: str | None
    paid_usd: float | None
    unknown_calls: int
    unknown_usd: float | None
    stages: list[dict[str, Any]]
    variation: Variation | None
    latency_baseline: LatencyBaseline
    routing: dict[str, Any] | None
    confusion: dict[str, Any] | None
    judge_audit: dict[str, Any] | None
    by_category: dict[str, Figures]
    warnings: list[str]
    findings: list[dict[str, Any]]


class Place(Result):
    """On a leaderboard. An unfinished run has none, and a control has no rank or band."""

    rank: int | None
    band: int | None
    band_note: str | None
    # The id of the best run of its band.
    band_leader: str | None
    pareto: bool | None
    pareto_cost: bool | None
    pareto_latency: bool | None
    # Of a published run: the `value` and `interval` that a second judge gives its answers.
    second_opinion: dict[str, Any] | None


class RankedSummary(Summary, Place):
    """A run on a leaderboard."""


class Conclusion(Result):
    """What a leaderboard shows. Runs are given by id."""

    best: str | None
    # The runs that cannot be told apart from the best.
    tied: list[str]
    # Of the best and the tied runs. None unless their costs differ.
    cheapest: str | None
    sentences: list[str]


class SettingGroup(Result):
    """The runs of one leaderboard that share the value of a setting."""

    group: str
    benchmark: str
    field: str
    setting: Any
    # A control is never averaged with other runs.
    control: Control | None
    runs: list[str]
    n: int
    errors: int
    metric: str
    value: float
    interval: Interval | None
    best: float
    worst: float
    usd: float | None
    usd_per_correct: float | None
    p50_ms: float | None
    p95_ms: float | None
    by_category: dict[str, float | None]


class RunIdentity(Result):
    run_id: str
    name: str
    label: str
    origin: Literal["measured", "imported"]
    benchmark: str
    judge_id: str | None


class Difference(Result):
    """B minus A on the same cases."""

    n: int
    histories: int
    value_a: float
    value_b: float
    difference: float
    ci: Interval | None
    p_value: float
    # Where several differences were tested at once. It then decides the verdict.
    p_adjusted: NotRequired[float]
    case_p_value: float
    wins: int
    losses: int
    ties: int
    detectable: float | None
    verdict: str


class Comparison(Difference):
    a: RunIdentity
    b: RunIdentity
    metric: str
    slice: list[str] | None
    scope: str
    sentence: str
    # Then the difference may be the judges', and there is no verdict on the runs.
    judges_differ: bool
    context_tokens_a: float | None
    context_tokens_b: float | None
    by_category: dict[str, Difference]
    settings: dict[str, dict[str, Any]]
    notes: list[str]
    flipped: list[dict[str, Any]]


class AgreementFigures(Result):
    n: int
    agreement: float
    kappa: float | None
    kappa_ci: Interval | None
    both: int
    only_a: int
    only_b: int
    neither: int


class Agreement(AgreementFigures):
    """Of the judges of two runs, on the answers that both runs hold."""

    a: RunIdentity
    b: RunIdentity
    shared: int
    ungraded_a: int
    ungraded_b: int
    notes: list[str]
    by_category: dict[str, AgreementFigures]
    disputed: list[str]


def _overview(result: Any) -> dict[str, str]:
    """The few lines that a notebook shows."""
    if "kappa" in result:
        return {
            "Judges": f"{result['a']['judge_id']} and {result['b']['judge_id']}",
            "Agreement": f"{display.percent(result['agreement'])} of {result['n']:,} answers",
            "Notes": " ".join(result["notes"]),
        }
    if "verdict" in result:
        return {
            "Verdict": result["sentence"],
            f"A: {result['a']['label']}": display.percent(result["value_a"]),
            f"B: {result['b']['label']}": display.percent(result["value_b"]),
            "Cases": f"{result['n']:,}: B won {result['wins']:,} and lost {result['losses']:,}",
            "Notes": " ".join(result["notes"]),
        }
    parts = {display.words(result["primary"]["metric"]): result, **result["by_category"]}
    return {
        result["label"]: display.group_title(result),
        **{
            name: display.with_interval(part["primary"]["value"], part["primary"]["interval"])
            for name, part in parts.items()
        },
        "Cost": display.dollars(result["usd"]),
        "Median latency": display.duration(result["p50_ms"]),
        "Warnings": " ".join(result["warnings"]),
    }
