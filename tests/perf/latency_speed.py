"""Whether local embedding and indexing inflate the latency that a run records."""

import json
import tempfile

from recallboard import Store
from tests.perf.measuring import LOCOMO, RECALLBOARD, report, run_process
from tests.support.fake_openai import FakeOpenAI
from tests.support.small_runs import with_models

DELAY_MS = 250

if __name__ == "__main__":
    with FakeOpenAI(delay=DELAY_MS / 1000) as server, tempfile.TemporaryDirectory() as store:
        for memory in (["--memory", "bm25"], ["--preset", "best-local"]):
            command = [
                *RECALLBOARD,
                "run",
                "locomo",
                "--data",
                LOCOMO,
                *memory,
                *with_models(server),
            ]
            done = run_process(
                [*command, "--concurrency", 64, "--no-cache", "--store", store, "--json"]
            )
            summary = json.loads(done.stdout)
            reading = Store(store).cases(summary["run_id"])["read_ms"].median()
            detail = f"p50 {summary['p50_ms']:.0f} ms, reading alone {reading:.0f} ms"
            detail += f", run {done.seconds:.1f} s"
            report(f"{memory[1]}: p50 ÷ delay", summary["p50_ms"] / DELAY_MS, detail, at_most=1.1)
