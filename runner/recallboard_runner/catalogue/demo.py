"""The demo's own runs. All are real, and none needs a key or a model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recallboard_runner import say
from recallboard_runner.benchmarks import find_data
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.probe_judge import probe_judge
from recallboard_runner.run import start_run
from recallboard_runner.spec import RunSpec, parse_spec
from recallboard_store.errors import InputError
from recallboard_store.store import Store

_HYBRID = {"memory": "hybrid", "memory_options": {"embedder": "hash"}}
_ON_SYNTHETIC: dict[str, dict[str, Any]] = {
    "no memory": {"memory": "none"},
    "full context": {"memory": "full-context"},
    "bm25": {"memory": "bm25"},
    "hybrid (hashed words)": _HYBRID,
    "oracle": {"memory": "oracle"},
}
_ON_LOCOMO: dict[str, dict[str, Any]] = {
    "bm25, LoCoMo recall": {"memory": "bm25", "reader": "none"},
    "hybrid (hashed words), LoCoMo recall": {**_HYBRID, "reader": "none"},
    "oracle, LoCoMo recall": {"memory": "oracle", "reader": "none"},
}


def _specs() -> Iterator[RunSpec]:
    for name, fields in _ON_SYNTHETIC.items():
        yield parse_spec({"benchmark": "synthetic", "name": name, **fields})
    try:
        data = find_data("locomo", load_benchmark("locomo"), None)
    except InputError:
        say("LoCoMo is left out: it is not in $RECALLBOARD_DATA and could not be downloaded.")
        return
    for name, fields in _ON_LOCOMO.items():
        yield parse_spec({"benchmark": "locomo", "name": name, "data": data, **fields})


def run_demo(path: Path) -> list[str]:
    """The ids of the demo's runs. Those that an earlier demo left in the store are kept."""
    store = Store(path)
    earlier = {
        (summary["benchmark"], summary["name"]): summary["run_id"]
        for summary in store.summaries()
        if summary["status"] == "complete"
    }
    run_ids = []
    for spec in _specs():
        if (run_id := earlier.get((spec.benchmark, spec.name or ""))) is None:
            say(f"Running on {spec.benchmark}: {spec.name}")
            run_id = start_run(spec, path, progress=False)
        run_ids.append(run_id)
    if store.summary(run_ids[0])["judge_fpr"] is None:
        say("Testing the judge with answers that are known to be wrong")
        probe_judge(run=run_ids[0], store=store)
    return run_ids
