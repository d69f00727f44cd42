"""The demo's runs: those published in results/, and a few that it makes without a key."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recallboard_runner import say
from recallboard_runner.benchmarks import find_data
from recallboard_runner.importing import adding_to, is_stored, write_run
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.probe_judge import probe_judge
from recallboard_runner.run import start_run
from recallboard_runner.spec import RunSpec, parse_spec
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import Manifest, content_hash
from recallboard_store.format.records import CaseRecord
from recallboard_store.publish import SUMMARY_FILE, read_scores
from recallboard_store.published import OUR_RESULTS
from recallboard_store.store import Store

# A wheel has them beside the packages, and a checkout at its top.
_PACKAGES = Path(__file__).parents[2]
_RESULTS = (_PACKAGES / "recallboard_results", _PACKAGES.parent / "results")
_OUR_MEMORIES = ("bm25", "hybrid", "none", "oracle", "full-context")
# By the names of their runs.
_RANKING = {"bm25": "bm25", "hybrid (hashed words)": "hybrid", "oracle": "oracle"}
_ON_SYNTHETIC = {"no memory": "none", "full context": "full-context", **_RANKING}
_NOT_COPIED = {"run_id", "primary", "score_name", "status", "parent_run", "published"}
_NOT_COPIED |= {"project_commit", "project_committed_at"}


def _specs() -> Iterator[RunSpec]:
    def spec(name: str, memory: str, **fields: object) -> RunSpec:
        options = {"embedder": "hash"} if memory == "hybrid" else {}
        return parse_spec({"name": name, "memory": memory, "memory_options": options, **fields})

    for name, memory in _ON_SYNTHETIC.items():
        yield spec(name, memory, benchmark="synthetic")
    try:
        data = find_data("locomo", load_benchmark("locomo"), None)
    except InputError:
        say("LoCoMo is left out: it is not in $RECALLBOARD_DATA and could not be downloaded.")
        return
    for name, memory in _RANKING.items():
        yield spec(f"{name}, LoCoMo recall", memory, benchmark="locomo", data=data, reader="none")


def run_demo(path: Path) -> list[str]:
    """The ids of the demo's runs. Those that an earlier demo left in the store are kept."""
    store = Store(path)
    complete = (each for each in store.summaries() if each["status"] == "complete")
    earlier = {(each["benchmark"], each["name"]): each["run_id"] for each in complete}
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


def add_our_results(store: Store) -> None:
    """From their published scores. A run that has been published again replaces the earlier."""
    folder = next(filter(Path.is_dir, _RESULTS), _RESULTS[0])
    current = set()
    with adding_to(store):
        for path in sorted(folder.glob(f"*/{SUMMARY_FILE}")):
            summary = json.loads(path.read_bytes())
            # Scores are averaged over repeats, and a mean is no verdict.
            if summary["repeats"] > 1:
                continue
            manifest = _manifest(path.parent.name, summary)
            current.add(manifest.run_id)
            if not is_stored(store.path / manifest.run_id):
                write_run(store, manifest, _records(path.parent, summary), [])
        for run_id in {*store.run_ids()} - current:
            if current and run_id.startswith("our-results-"):
                store.archive(run_id)


def _manifest(folder: str, summary: dict[str, Any]) -> Manifest:
    metric = summary["primary"]["metric"]
    by_recall, copied = "recall@" in metric, Manifest.model_fields.keys() - _NOT_COPIED
    about = {"view": OUR_RESULTS, "run_by": "Recallboard", "has_text": False, "url": None}
    return Manifest(
        **{key: summary[key] for key in summary.keys() & copied},
        run_id=f"our-results-{folder}-{content_hash(summary)[:4]}",
        primary="recall" if by_recall else "accuracy" if metric == "accuracy" else "score",
        score_name=metric if by_recall else None,
        sees_gold=summary.get("control") == "ceiling",
        has_verdicts=summary["accuracy"] is not None,
        spend_visible=summary["usd"] is not None,
        spec=summary["config"],
        published=about | {"by_rival": summary["memory"] not in _OUR_MEMORIES},
    )


def _records(folder: Path, summary: dict[str, Any]) -> Iterator[CaseRecord]:
    scores = read_scores(folder)
    by_accuracy, priced = summary["primary"]["metric"] == "accuracy", summary["usd"] is not None
    for row in scores.astype(object).where(scores.notna(), None).to_dict("records"):
        correct = row["value"] if by_accuracy else row.get("correct")
        yield CaseRecord(
            **{key: row[key] for key in ("case_id", "history_id", "category")},
            status="error" if row.get("error") else "ok",
            correct=None if correct is None else bool(correct),
            score=None if by_accuracy else row["value"],
            latency_ms=row.get("latency_ms"),
            ingest_usd=0.0 if priced else None,
            answer_usd=row.get("usd", 0.0) if priced else None,
        )
