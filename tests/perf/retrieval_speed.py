"""Cold runs of the local presets against `bm25`, and what each of them recalls."""

import json
import tempfile

from recallboard_runner.embeddings.minilm import StaticVectors
from tests.perf.measuring import DATA, LOCOMO, RECALLBOARD, report, run_process

FILES = {"locomo": LOCOMO, "longmemeval-s": DATA / "longmemeval" / "s_cleaned_199.json.gz"}
MOST_TIME = {"fast-local": 3, "best-local": 20}
LEAST_RECALL = {
    "fast-local": {"locomo": 0.78, "longmemeval-s": 0.90},
    "best-local": {"locomo": 0.85, "longmemeval-s": 0.93},
}


def cold_run(benchmark, *memory):
    with tempfile.TemporaryDirectory() as store:
        command = [*RECALLBOARD, "run", benchmark, "--data", FILES[benchmark], *memory]
        finished = run_process([*command, "--reader", "none", "--store", store, "--json"])
    return finished.seconds, json.loads(finished.stdout)


def main():
    StaticVectors()  # Its table is made once on a machine.
    for benchmark in FILES:
        baseline, _ = cold_run(benchmark, "--memory", "bm25")
        for preset, most in MOST_TIME.items():
            seconds, summary = cold_run(benchmark, "--preset", preset)
            detail = f"{seconds:.1f} s, {baseline:.1f} s"
            report(f"{benchmark}: {preset} ÷ bm25", seconds / baseline, detail, at_most=most)
            recall, least = summary["recall"]["10"], LEAST_RECALL[preset][benchmark]
            detail = f"{recall:.4f}; a query takes {summary['p50_ms']:.1f} ms"
            report(f"{benchmark}: {preset}'s recall@10", recall, detail, at_least=least)


if __name__ == "__main__":
    main()
