"""The one view of cases: SQL for each row's value, retrieval metrics, outcome and cause."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from math import log2
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

from recallboard_store.format.manifest import Manifest
from recallboard_store.format.records import column_types
from recallboard_store.results import Level

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa


RANK_METRICS = ("recall", "recall_all", "mrr", "ndcg")
STANDARD_CUTOFFS = (1, 3, 5, 10, 20, 50)
HEADLINE_CUTOFF = 10


def recall_name(level: Level, k: int) -> str:
    return f"{'session_' if level == 'session' else ''}recall@{k}"


def parse_recall(metric: str) -> tuple[Level, int] | None:
    """The level and cutoff of `recall@K` or `session_recall@K`. None for any other metric."""
    found = re.fullmatch(r"(session_)?recall@([1-9]\d*)", metric)
    return found and ("session" if found[1] else "turn", int(found[2]))


def is_retrieval(metric: str) -> bool:
    return parse_recall(metric) is not None


def gold_ranks(returned: Iterable[str], gold: Collection[str]) -> list[int]:
    """Ranks count distinct items, so repeats and bigger chunks gain nothing."""
    return [rank for rank, item in enumerate(dict.fromkeys(returned), 1) if item in gold]


def cutoffs(top_k: int) -> list[int]:
    """Never past top-k: a deeper figure would measure the limit, not the memory."""
    return sorted({k for k in STANDARD_CUTOFFS if k <= top_k} | {top_k})


def headline_cutoff(top_k: int | None) -> int:
    return min(top_k or HEADLINE_CUTOFF, HEADLINE_CUTOFF)


def metric_sql(name: str, level: Level, k: int) -> str:
    """One of RANK_METRICS for a row, as SQL. Null for a case without gold evidence."""
    ranks, gold = f"{level}_ranks", f"gold_{level}s"
    found = f"list_filter({ranks}, lambda rank: rank <= {k})"
    best_gains = list(accumulate(1 / log2(rank + 1) for rank in range(1, k + 1)))
    formulas = {
        # The share of the gold items in the first k (trec_eval's `recall`).
        "recall": f"len({found}) / {gold}",
        # 1 when every gold item is in the first k (LongMemEval's `recall_all`).
        "recall_all": f"(len({found}) = {gold})::DOUBLE",
        # 1 ÷ the first gold rank within k (trec_eval's `recip_rank`).
        "mrr": f"if(list_min({ranks}) <= {k}, 1 / list_min({ranks}), 0)",
        # Binary gains, discounted by log2(rank + 1) (trec_eval's `ndcg_cut`).
        "ndcg": f"list_sum([1 / log2(rank + 1) FOR rank IN {found}])"
        f" / ('{best_gains}'::DOUBLE[])[least({gold}, {k})]",
    }
    return f"if({gold} > 0, coalesce({formulas[name]}, 0), NULL)"


# Parquet files, a run each, or one run's rows.
Source: TypeAlias = "Sequence[Path] | pa.Table"

CAUSES = {
    "infrastructure_error": "Infrastructure error",
    "bad_key": "Bad answer key",
    "not_retrieved": "Evidence not retrieved",
    "partly_retrieved": "Evidence partly retrieved",
    "cut_from_prompt": "Evidence cut from the prompt",
    "reader_wrong": "Reader wrong with the evidence in hand",
    "wrongly_abstained": "Wrongly abstained",
    "should_have_abstained": "Should have abstained",
    "unknown": "Unknown",
}

# Shares of a case's gold evidence. Each is null where the stored row cannot tell.
_EVIDENCE = """
    gold_turns_recalled / nullif(gold_turns, 0) AS turns_recalled,
    gold_turns_in_prompt / nullif(gold_turns, 0) AS turns_shown,
    -- Sessions can show that evidence is missing, but not that the right turn was in hand.
    if(turns_recalled IS NULL OR session_only > 0,
       len(session_ranks) / nullif(gold_sessions, 0), turns_recalled) AS cited
"""
# Text that reached the prompt was retrieved, whatever ids came with it.
_FOUND = "if(turns_shown > cited AND session_only >= 0, turns_shown, cited)"
_NOT_IN_HAND = "coalesce(turns_shown < 1, true)"
# Older runs counted turns in the prompt by their ids, so there a shortfall is a cut.
_CUT = "coalesce(gold_turns_cut > 0, turns_shown < turns_recalled)"
_TEXT_WAS_CHECKED = "(session_only > 0 OR (session_only = 0 AND gold_turns > 0))"
# The first rule that fits a miss names its cause.
_ANSWER_CAUSES = f"""
    WHEN bad_key THEN 'bad_key'
    WHEN unanswerable THEN if(abstained, 'unknown', 'should_have_abstained')
    WHEN {_FOUND} = 0 OR recalled = 0 THEN 'not_retrieved'
    WHEN {_FOUND} < 1 THEN 'partly_retrieved'
    WHEN {_NOT_IN_HAND} AND {_CUT} THEN 'cut_from_prompt'
    WHEN {_NOT_IN_HAND} AND {_TEXT_WAS_CHECKED} THEN 'unknown'
    WHEN prompt_cut THEN 'cut_from_prompt'
    WHEN abstained THEN 'wrongly_abstained'
    WHEN turns_shown = 1 THEN 'reader_wrong'
    ELSE 'unknown'
"""
_RETRIEVAL_CAUSES = "WHEN value = 0 THEN 'not_retrieved' ELSE 'partly_retrieved'"


# Word overlap. It does not say whether an answer is right, so its runs have no accuracy.
F1 = "f1"

# Counts of rows, which show what a run's memory cites.
CITING = {
    "recalls": "count(recalled)",
    "citing_sessions": "count(if(session_only > 0, 1, NULL))",
    "citing_turns": "count(if(turns_returned > 0, recalled, NULL))",
    "untraced": "count(if(turns_returned IS NULL, recalled, NULL))",
}


class View(NamedTuple):
    """How a run's rows are read. Runs with equal views are read in one query."""

    # `accuracy`, `score`, `f1`, `recall@K` or `session_recall@K`.
    metric: str
    # False for a retrieval-only run, and for an import that holds no verdicts.
    judged: bool
    # None for a run whose memory returns no source ids, or one unranked text.
    top_k: int | None
    # Whether it recalled texts that name a session but hold none of its turns.
    cites_sessions: bool
    repeats: int
    imported: bool
    # The retrieval metric that `score` holds, in a run that has no ranks.
    score_name: str | None
    # Case ids whose answer key is wrong, by the errata and by the user's labels.
    errata: frozenset[str] | None = None
    labelled_bad: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, manifest: Manifest, cited: Mapping[str, float] | None = None, by_session: bool = False
    ) -> Self:
        """`cited` holds the counts in CITING. Without them, the memory is taken to cite turns."""
        sessions = bool(cited and cited["citing_sessions"])
        turns = not cited or cited["citing_turns"] or (cited["recalls"] and not cited["untraced"])
        retrieval_only = manifest.primary == "recall" or manifest.score_name
        return cls(
            metric=primary_name(manifest, by_session=by_session or sessions),
            cites_sessions=sessions,
            judged=manifest.has_verdicts and not retrieval_only,
            top_k=manifest.top_k if (sessions or turns) and not manifest.score_name else None,
            score_name=manifest.score_name,
            repeats=manifest.repeats,
            imported=manifest.origin == "imported",
        )

    def sql(self) -> str:
        """Over a table named `stored`. An error or a pending case has the value 0."""
        value, mark, causes = "accuracy", "accuracy", _ANSWER_CAUSES
        if recall := parse_recall(self.metric):
            value = f"if(searched, {metric_sql('recall', *recall)}, NULL)"
            if not self.top_k:
                value = "score" if self.metric == self.score_name else "NULL::DOUBLE"
            mark, causes = "value", _RETRIEVAL_CAUSES
        elif self.metric in ("score", F1):
            value = "grade"
        return f"""
            SELECT *,
                CASE WHEN status <> 'ok' THEN status WHEN {mark} = 1 THEN 'correct'
                     WHEN {mark} < 1 THEN 'wrong' ELSE 'unscored' END AS outcome,
                CASE WHEN status = 'error' THEN 'infrastructure_error'
                     WHEN status <> 'ok' OR coalesce({mark} >= 1, true) THEN NULL
                     {causes} END AS cause
            FROM (
                SELECT *, {_EVIDENCE},
                    coalesce(cluster_id, history_id) AS cluster,
                    status <> 'unsupported' AS counted,
                    -- A case that the judge cannot grade still shows what the memory recalled.
                    counted OR answer IS NOT NULL AS searched,
                    if(counted AND {self.judged}, (correct IS TRUE)::DOUBLE, NULL) AS accuracy,
                    if(counted, coalesce(score, 0), NULL) AS grade,
                    {value} AS value,
                    -- Labels play no part: people look mostly at misses, which would flatter a run.
                    {among("case_id", self.errata or ())} AS in_errata,
                    if(in_errata, NULL, accuracy) AS audited,
                    in_errata OR {among("case_id", self.labelled_bad)} AS bad_key
                FROM stored
            )
        """


def primary_name(manifest: Manifest, *, by_session: bool = False) -> str:
    if manifest.score_name:
        return manifest.score_name
    if manifest.primary != "recall":
        by_f1 = manifest.primary == "score" and re.fullmatch(r"f1(-v\d+)?", manifest.judge_id or "")
        return F1 if by_f1 else manifest.primary
    cutoff = headline_cutoff(manifest.top_k)
    return recall_name("session" if by_session else "turn", cutoff)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def among(column: str, texts: Iterable[str]) -> str:
    listed = ", ".join(map(literal, sorted(texts)))
    return f"({column} IN ({listed}))" if listed else "false"


def database() -> "duckdb.DuckDBPyConnection":
    return _database(os.getpid())


@cache
def _database(process: int) -> "duckdb.DuckDBPyConnection":
    """With one thread, sums are added in one order, and a forked process inherits no threads."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


@contextmanager
def querying(source: Source, table: str, query: str) -> Iterator["duckdb.DuckDBPyConnection"]:
    """Run a query over `stored`: the rows of `source`, with each one's place in it as `run`.

    Columns that an older run lacks are null.
    """
    types = column_types(table)
    with database().cursor() as cursor:
        if isinstance(source, Sequence):
            schema = ", ".join(
                f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}"
                for name, kind in types.items()
            )
            # DuckDB takes each name as a pattern.
            files = ", ".join(literal(glob.escape(str(path))) for path in source)
            stored = f"""(SELECT file_index AS run, * FROM read_parquet(
                [{files}], hive_partitioning = false, schema = MAP {{{schema}}}))"""
        else:
            cursor.register("given", source.__arrow_c_stream__())
            present = {name: f'"{name}"' for name in source.column_names}
            columns = (
                f'{present.get(name, "NULL")}::{kind} AS "{name}"' for name, kind in types.items()
            )
            # The stream can be read only once.
            stored = f"MATERIALIZED (SELECT 0 AS run, {', '.join(columns)} FROM given)"
        yield cursor.execute(f"WITH stored AS {stored} {query}")
