"""How often two judges give the same verdict on the same answer."""

from typing import Any

import pandas as pd

from recallboard_store.errors import InputError
from recallboard_store.stats.calibration import kappa
from recallboard_store.stored_run import StoredRun


def judge_agreement(a: StoredRun, b: StoredRun) -> dict[str, Any]:
    """Over the answers that both runs hold word for word, and that both judges graded."""
    both = _graded(a).merge(_graded(b), on=["case_id", "repeat", "answer"], suffixes=("", "_b"))
    if both.empty:
        raise InputError(
            f"Runs {a.run_id} and {b.run_id} share no graded answer. `recallboard rejudge` grades "
            "a run's answers with another judge."
        )
    disputed = both[both["correct"] != both["correct_b"]]
    return {
        "a": {"run_id": a.run_id, "name": a.manifest.name, "judge_id": a.manifest.judge_id},
        "b": {"run_id": b.run_id, "name": b.manifest.name, "judge_id": b.manifest.judge_id},
        **_figures(both),
        "by_category": {name: _figures(part) for name, part in both.groupby("category")},
        "disputed": disputed["case_id"].drop_duplicates().tolist(),
    }


def _graded(run: StoredRun) -> pd.DataFrame:
    cases = run.cases()
    graded = (cases["status"] == "ok") & cases["correct"].notna() & cases["answer"].notna()
    return cases.loc[graded, ["case_id", "repeat", "category", "answer", "correct"]]


def _figures(pairs: pd.DataFrame) -> dict[str, Any]:
    # Repeats of a case often repeat its answer, which is no further evidence.
    pairs = pairs.drop_duplicates(["case_id", "answer"])
    a, b = pairs["correct"].to_numpy(bool), pairs["correct_b"].to_numpy(bool)
    cells = {"both": a & b, "only_a": a & ~b, "only_b": ~a & b, "neither": ~a & ~b}
    counts = {name: int(cell.sum()) for name, cell in cells.items()}
    value, interval = kappa(**counts) or (None, None)
    return {
        "n": len(pairs),
        "agreement": float((a == b).mean()),
        "kappa": value,
        "kappa_ci": interval,
        **counts,
    }
