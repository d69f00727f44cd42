"""The leaderboard, one case and the intervals, on stores of 20 to 2,000 runs of 2,000 cases."""

import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import duckdb
import numpy as np
import scipy.stats

from recallboard import Store
from recallboard_store import browse
from recallboard_store.stats.intervals import _bootstrap_of_counts, rate_interval
from tests.perf.generated_store import generate_store
from tests.perf.measuring import RECALLBOARD, median_seconds, report, run_process

AGGREGATE = """
SELECT filename, count(*), avg(correct::INT), sum(answer_usd + ingest_usd) / sum(correct::INT),
       quantile_cont(latency_ms, [0.5, 0.95])
FROM read_parquet(?, filename = true) GROUP BY filename
"""
# Reads every column of every run's cases and calls once.
SCAN = """
import sys, duckdb
for table in ("cases", "calls"):
    files = f"{sys.argv[1]}/*/{table}.parquet"
    duckdb.execute("SELECT sum(hash(COLUMNS(*))) FROM read_parquet(?)", [files]).fetchall()
"""
FOUR_COLUMNS = f"""
import sys, duckdb
duckdb.execute({AGGREGATE!r}, [sys.argv[1] + "/*/cases.parquet"]).fetchall()
"""


def cold_store(path, runs):
    def cold(*flags):
        shutil.rmtree(path / ".cache", ignore_errors=True)
        return run_process([*RECALLBOARD, "leaderboard", "--store", path, *flags]).seconds

    scan, narrow = (
        median_seconds(partial(run_process, [sys.executable, "-c", script, path]), 3)
        for script in (SCAN, FOUR_COLUMNS)
    )
    ours, whole = median(cold() for _ in range(3)), cold("--json")
    name = f"cold `leaderboard`, {runs:,} runs"
    report(f"{name} ÷ one DuckDB scan", ours / scan, f"{ours:.2f} s, {scan:.2f} s", at_most=5)
    report(f"{name} ÷ an aggregate of four columns", ours / narrow, f"{narrow:.2f} s")
    report(f"{name}, with --json ÷ one DuckDB scan", whole / scan, f"{whole:.2f} s")


def leaderboard(path):
    assert len(Store(path).ranked()) == 2000
    ours = median_seconds(lambda: Store(path).ranked())
    duck = median_seconds(lambda: duckdb.execute(AGGREGATE, [f"{path}/*/cases.parquet"]).fetchall())
    detail = f"{duck:.3f} s, {ours:.3f} s"
    report("DuckDB aggregate ÷ warm leaderboard", duck / ours, detail, at_least=5)


def leaderboard_command(small, large):
    for path in (small, large):  # Earlier parts leave larger entries, and only in one of the two.
        shutil.rmtree(path / ".cache", ignore_errors=True)
    commands = ([*RECALLBOARD, "leaderboard", "--store", path] for path in (small, large))
    # The median leaves out each store's first listing, which fills its cache.
    few, many = (median_seconds(partial(run_process, command), 7) for command in commands)
    detail = f"{many:.2f} s, {few:.2f} s"
    report("`leaderboard` in a new process, 2,000 runs ÷ 20", many / few, detail, at_most=2)


def one_case(small, large):
    opening = (
        partial(browse.case_detail, Store(path), "run-00100", "case-999") for path in (small, large)
    )
    few, many = (median_seconds(work, 41) for work in opening)
    report(
        "one case, 2,000 runs ÷ 200",
        many / few,
        f"{many * 1e3:.1f} ms, {few * 1e3:.1f} ms",
        at_most=1.2,
    )


def intervals(path):
    store = Store(path)
    runs = [store.cases(run)["correct"].to_numpy(float) for run in store.run_ids()]

    def afresh():
        _bootstrap_of_counts.cache_clear()
        return [rate_interval(values) for values in runs]

    ours = median_seconds(afresh, 3)
    start = time.perf_counter()
    theirs = [
        scipy.stats.bootstrap((values,), np.mean, n_resamples=10_000, method="percentile", rng=42)
        for values in runs
    ]
    looped = time.perf_counter() - start
    bounds = [result.confidence_interval for result in theirs]
    np.testing.assert_allclose([rate_interval(values) for values in runs], bounds, atol=0.003)
    report(
        "SciPy loop ÷ our intervals", looped / ours, f"{looped:.1f} s, {ours:.3f} s", at_least=50
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get("PERF_STORES") or temporary)
        stores = {runs: folder / f"runs-{runs}" for runs in (20, 200, 300, 2000)}
        for runs, path in stores.items():
            generate_store(path, runs)
        for runs in (300, 2000):
            cold_store(stores[runs], runs)
        leaderboard(stores[2000])
        leaderboard_command(stores[20], stores[2000])
        one_case(stores[200], stores[2000])
        intervals(stores[200])
