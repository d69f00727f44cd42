"""Retrieval metrics of one case, from the 1-based ranks of the gold items that came back."""

import re
from collections.abc import Collection, Iterable
from itertools import accumulate
from math import log2

from recallboard_store.results import Level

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
