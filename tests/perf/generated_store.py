"""Large stores of made-up runs, for measuring speed. None of their figures is a result."""

import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recallboard_store.format.manifest import Manifest, case_set_hash
from recallboard_store.format.records import CaseRecord, EvidenceItem, EvidenceRecord
from recallboard_store.format.stored_run import to_table

_CATEGORIES = ("single-hop", "multi-hop", "temporal", "open-domain")
_HISTORIES = 10


def _template(cases):
    records = (
        CaseRecord(
            case_id=f"case-{number}",
            history_id=f"history-{number * _HISTORIES // cases}",
            category=_CATEGORIES[number % len(_CATEGORIES)],
            status="ok",
            question=f"What happened on day {number}?",
            gold=f"Event {number}",
            answer=f"Perhaps event {number}",
            unanswerable=False,
            abstained=False,
            gold_turns=1,
            gold_sessions=1,
            recalled=10,
            recall_wanted=10,
            session_only=0,
            turns_returned=10,
            context_tokens=400,
            judge_usd=0.0001,
            ingest_usd=0.0,
            ingest_ms=1.0,
        )
        for number in range(cases)
    )
    return to_table("cases", list(map(vars, records)))


def _evidence(cases):
    def record(number):
        items = [EvidenceItem(text=f"Day {number + place} was quiet.") for place in range(10)]
        row = EvidenceRecord(case_id=f"case-{number}", prompt=f"The prompt of case {number}.")
        return vars(row) | {"recalled": [vars(item) for item in items]}

    return to_table("evidence", list(map(record, range(cases))))


def _filled(template, generator):
    size = len(template)
    found = generator.random(size) < generator.uniform(0.3, 0.95)
    offsets = np.concatenate([[0], np.cumsum(found)]).astype(np.int32)
    ranks = pa.ListArray.from_arrays(offsets, generator.integers(1, 11, found.sum()))
    columns = {
        "correct": found & (generator.random(size) < generator.uniform(0.5, 0.95)),
        "latency_ms": generator.lognormal(generator.uniform(5, 7), 0.4, size),
        "answer_usd": generator.uniform(0.5, 1.5, size) * generator.uniform(1e-4, 1e-2),
        "turn_ranks": ranks,
        "session_ranks": ranks,
        "gold_turns_recalled": found.astype(np.int64),
        "gold_turns_in_prompt": found.astype(np.int64),
    }
    for name, values in columns.items():
        place = template.schema.get_field_index(name)
        template = template.set_column(place, template.field(place), pa.array(values))
    return template


def generate_store(path: Path, runs: int, cases: int = 2000) -> None:
    """Runs that are already there are kept, so a store can be reused."""
    template, evidence = _template(cases), _evidence(cases)
    case_set = case_set_hash(template["case_id"].to_pylist())
    for number in range(runs):
        folder = path / f"run-{number:05d}"
        if (folder / "manifest.json").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        tables = {
            "cases": _filled(template, np.random.default_rng(number)),
            "calls": to_table("calls", []),
            "evidence": evidence,
        }
        for name, table in tables.items():
            pq.write_table(table, folder / f"{name}.parquet", compression="zstd")
        settings = {"memory": f"memory-{number % 7}", "reader": f"reader-{number % 3}", "top_k": 10}
        Manifest(
            run_id=folder.name,
            name=f"generated {number}",
            status="complete",
            benchmark="generated",
            synthetic=True,
            dataset_checksum="generated",
            case_set=case_set,
            judge_id="match",
            spec={"benchmark": "generated", **settings},
            table_checksums={
                name: zlib.crc32((folder / f"{name}.parquet").read_bytes())
                for name in ("cases", "calls")
            },
            **settings,
        ).save(folder)
