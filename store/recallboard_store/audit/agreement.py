"""How often two judges give the same verdict on the same answer."""

from typing import cast

import pandas as pd

from recallboard_store.display import count
from recallboard_store.errors import Command, InputError, Remedy
from recallboard_store.format.names import identities
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.results import Agreement, AgreementFigures
from recallboard_store.stats.intervals import kappa


def judge_agreement(a: StoredRun, b: StoredRun) -> Agreement:
    """Over the answers that both runs hold word for word, and that both judges graded."""
    shared = _answers(a).merge(_answers(b), on=["case_id", "repeat", "answer"], suffixes=("", "_b"))
    shared = shared.assign(graded=shared["correct"].notna() & shared["correct_b"].notna())
    graded = shared[shared["graded"]]
    # Repeats of a case often repeat its answer, which is no further evidence.
    shared = shared.sort_values("graded", ascending=False, kind="stable")
    shared = shared.drop_duplicates(["case_id", "answer"])
    both = shared[shared["graded"]]
    first, second = identities(a, b)
    ungraded = [int(shared[column].isna().sum()) for column in ("correct", "correct_b")]
    notes = [
        f"The judge of {run['label']} failed or gave no verdict on {failures:,} of "
        f"{count(len(shared), 'answer')}. Agreement leaves those out. They may be the hard ones."
        for run, failures in zip((first, second), ungraded, strict=True)
        if failures
    ]
    if both.empty:
        raise InputError(
            " ".join([f"Runs {a.run_id} and {b.run_id} share no graded answer.", *notes]),
            remedy=[Remedy("{} grades a run's answers with another judge.", Command("rejudge"))],
        )
    disputed = graded[graded["correct"] != graded["correct_b"]]
    return Agreement(
        a=first,
        b=second,
        **_figures(both),
        shared=len(shared),
        ungraded_a=ungraded[0],
        ungraded_b=ungraded[1],
        notes=notes,
        by_category={name: _figures(part) for name, part in both.groupby("category")},
        disputed=disputed["case_id"].drop_duplicates().tolist(),
    )


def _answers(run: StoredRun) -> pd.DataFrame:
    """`correct` is null where the judge gave no verdict."""
    cases = run.cases()
    cases["correct"] = cases["correct"].where(cases["status"] == "ok")
    return cases.dropna(subset="answer")[["case_id", "repeat", "category", "answer", "correct"]]


def _figures(pairs: pd.DataFrame) -> AgreementFigures:
    a, b = pairs["correct"].to_numpy(bool), pairs["correct_b"].to_numpy(bool)
    cells = {"both": a & b, "only_a": a & ~b, "only_b": ~a & b, "neither": ~a & ~b}
    counts = {name: int(cell.sum()) for name, cell in cells.items()}
    value, interval = kappa(**counts) or (None, None)
    figures = {"n": len(pairs), "agreement": float((a == b).mean())}
    return cast(AgreementFigures, figures | {"kappa": value, "kappa_ci": interval} | counts)
