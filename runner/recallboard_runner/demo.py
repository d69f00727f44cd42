"""The demo's runs. All are real, and none needs a key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.engine.api import start_run
from recallboard_runner.notices import say
from recallboard_runner.setup import load_benchmark
from recallboard_runner.spec import RunSpec, parse_spec
from recallboard_store.errors import InputError

_ON_SYNTHETIC: tuple[dict[str, Any], ...] = (
    {"memory": "none"},
    {"memory": "full-context"},
    {"memory": "bm25"},
    {"memory": "oracle"},
)
_ON_LOCOMO: tuple[dict[str, Any], ...] = (
    {"memory": "bm25", "reader": "none"},
    {"memory": "oracle", "reader": "none"},
    {"memory": "bm25"},
    {"memory": "oracle"},
)


def _specs() -> Iterator[RunSpec]:
    for fields in _ON_SYNTHETIC:
        yield parse_spec({"benchmark": "synthetic", **fields})
    try:
        data = find_data("locomo", load_benchmark("locomo"), None)
    except InputError:
        say("LoCoMo is left out: it is not in $RECALLBOARD_DATA and could not be downloaded.")
        return
    for fields in _ON_LOCOMO:
        yield parse_spec({"benchmark": "locomo", "data": data, **fields})


def run_demo(store: Path) -> list[str]:
    run_ids = []
    for spec in _specs():
        say(f"Running {spec.memory} on {spec.benchmark}, with reader {spec.reader}…")
        run_ids.append(start_run(spec, store, progress=False))
    return run_ids
