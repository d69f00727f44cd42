"""Writes the catalogue's cases.parquet and facts.json from the publishers' files.

    python scripts/make_catalogue.py FOLDER

FOLDER holds, anywhere inside it, the files of known-wrong answers named below. Originals and
datasets that it lacks are downloaded. Run this after editing sources.toml or refitting `local`.
Only runs that today's `local` has not graded are graded.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recallboard import Gold, Store, add_catalogue
from recallboard_runner.catalogue import KNOWN_WRONG
from recallboard_runner.catalogue.sources import (
    CASES_FILE,
    FACTS_FILE,
    Originals,
    shipped_cases,
    shipped_facts,
    sources,
)
from recallboard_runner.importing.cases import ForeignRun
from recallboard_runner.importing.reading import ImportRequest, read_results
from recallboard_runner.judges.local import LocalJudge
from recallboard_runner.judges.rules import abstains
from recallboard_runner.plugins.components import load_benchmark
from recallboard_store.audit.inspection import NEED_TEXT

KNOWN_WRONG_FILES = ("ap_v1_scored.json", "ap_v2_scored.json")
FITTED_CONVERSATIONS = {"conv-26", "conv-30", "conv-41", "conv-42", "conv-43"}
KEPT = (
    *("case_id", "history_id", "repeat", "category", "unanswerable", "status", "correct"),
    *("recalled", "tokens_in", "tokens_out", "answer_usd"),
)
TIMES = ("recall_ms", "read_ms", "latency_ms")
JUDGE_ID = LocalJudge(load_benchmark("locomo")).id


def rows_of(name: str, results: ForeignRun, gradable: bool = True) -> list[dict[str, Any]]:
    order = {case: at for at, case in enumerate(results.dataset.cases if results.dataset else ())}
    records = sorted(results.records, key=lambda each: order.get(each.case_id, 0))
    if not results.manifest.has_verdicts:
        sys.exit(f"'{name}' has no verdicts.")
    graded = FACTS_FILE.exists() and shipped_facts()["judge_id"] == JUDGE_ID
    known = shipped_cases()[name] if graded and gradable else []
    local = {c["case_id"]: c["local"] for c in known if c["repeat"] == records[0].repeat}
    if gradable and not local and results.manifest.benchmark.startswith(("locomo", "longmemeval")):
        print(f"Grading {name}", file=sys.stderr)
        asked = [
            r
            for r in records
            if name not in KNOWN_WRONG or r.history_id not in FITTED_CONVERSATIONS
        ]
        verdicts = LocalJudge(load_benchmark(results.manifest.benchmark)).verdicts(
            [
                (
                    r.question,
                    Gold(r.gold, r.category, unanswerable=bool(r.unanswerable)),
                    r.answer or "",
                )
                for r in asked
            ]
        )
        local = {r.case_id: v.correct for r, v in zip(asked, verdicts, strict=True) if v.supported}
    return [
        {"source": name, "local": local.get(r.case_id), "abstained": abstains(r.answer or "")}
        | {key: getattr(r, key) for key in KEPT}
        | {key: None if (ms := getattr(r, key)) is None else round(ms) for key in TIMES}
        for r in records
    ]


def write(runs: dict[str, dict[str, Any]]) -> None:
    listed = ",\n".join(f"{json.dumps(name)}: {json.dumps(run)}" for name, run in runs.items())
    FACTS_FILE.write_text(f'{{"judge_id": "{JUDGE_ID}", "runs": {{\n{listed}\n}}}}\n')
    shipped_facts.cache_clear()
    shipped_cases.cache_clear()


def main(folder: Path) -> None:
    originals, rows, runs = Originals(folder), [], {}
    for source in sources():
        benchmark, checksum = load_benchmark(source.benchmark), None
        for results in originals.read(source):
            if results.dataset and results.dataset.checksum:
                checksum, usual = benchmark.downloads[0].sha256, set(results.dataset.usual_cases())
                if {each.case_id for each in results.records} != usual and not source.subset:
                    sys.exit(f"'{source.name}' needs the usual {len(usual)} cases, or a `subset`.")
            rows += rows_of(source.name, results, not source.answers_cut)
        runs[source.name] = {
            "dataset_checksum": checksum,
            "dataset_release": benchmark.releases.get(checksum),
            "latency_covers": results.manifest.latency_covers,
            "cost_covers": results.manifest.cost_covers,
        }
    for kind, name in zip(KNOWN_WRONG, KNOWN_WRONG_FILES, strict=True):
        request = ImportRequest(next(folder.rglob(name)), data=originals.dataset("locomo"))
        rows += rows_of(kind, read_results(request, "locomo"))
    pq.write_table(pa.Table.from_pylist(rows), CASES_FILE, compression="zstd", compression_level=19)
    write(runs)

    # A store without the answers still shows what an audit of them found.
    with tempfile.TemporaryDirectory() as path:
        store = Store(path)
        add_catalogue(store, originals=folder)
        for run in store.summaries():
            found = [f for f in store.audit(run["run_id"])["findings"] if f["kind"] in NEED_TEXT]
            if found:
                facts = runs[run["name"].removesuffix(" (as published)")]
                facts.setdefault("findings", {})[run["published"]["view"]] = found
    write(runs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
