"""Writes the catalogue's verdicts.json from the publishers' files and the `local` judge.

    python scripts/make_catalogue.py FOLDER

FOLDER holds, anywhere inside it, the files of known-wrong answers named below. Originals and
datasets that it lacks are downloaded. Run this after editing sources.toml or refitting `local`.
"""

import json
import sys
from pathlib import Path

from recallboard_runner.catalogue.sources import (
    VERDICTS_FILE,
    CatalogueCase,
    Marks,
    Originals,
    sources,
)
from recallboard_runner.contracts.benchmark import Gold
from recallboard_runner.importing.reading import ImportRequest, Results, read_results
from recallboard_runner.judges.local import LocalJudge, model
from recallboard_runner.judges.matching import abstains
from recallboard_runner.plugins.components import load_benchmark
from recallboard_store.format.records import CaseRecord

KNOWN_WRONG = {"specific": "ap_v1_scored.json", "vague": "ap_v2_scored.json"}
FITTED_CONVERSATIONS = {"conv-26", "conv-30", "conv-41", "conv-42", "conv-43"}


def in_order(results: Results | None, name: str) -> list[CaseRecord]:
    if results is None or results.dataset is None:
        sys.exit(f"The files of '{name}', or its dataset, could not be had.")
    records = {case.record.case_id: case.record for case in results.run.cases}
    usual = results.dataset.usual_cases()
    if records.keys() != set(usual) or any(each.correct is None for each in records.values()):
        sys.exit(f"'{name}' must have a verdict for each of the usual {len(usual)} cases, only.")
    return [records[each] for each in usual]


def marks(records: list[CaseRecord], benchmark: str) -> list[Marks]:
    judge, found = LocalJudge(load_benchmark(benchmark)), []
    for each in records:
        gold = Gold(each.gold or "", each.category, unanswerable=bool(each.unanswerable))
        verdict = judge.verdict(each.question or "", gold, each.answer or "")
        found.append(Marks(bool(each.correct), verdict.correct, abstains(each.answer or "")))
    return found


def main(folder: Path) -> None:
    originals = Originals(folder, download=True)
    checksums, cases, runs, probes = {}, {}, {}, {}
    for source in sources():
        records = in_order(originals.read(source), source.name)
        checksums[source.benchmark] = load_benchmark(source.benchmark).downloads[0].sha256
        cases[source.benchmark] = [
            CatalogueCase(each.case_id, each.history_id, each.category, bool(each.unanswerable))
            for each in records
        ]
        runs[source.checksum] = "".join(each.digit for each in marks(records, source.benchmark))
    for kind, name in KNOWN_WRONG.items():
        request = ImportRequest(next(folder.rglob(name)), data=originals.dataset("locomo"))
        records = in_order(read_results(request, "locomo"), name)
        probes[kind] = "".join(
            "-" if record.history_id in FITTED_CONVERSATIONS else str(int(each.local))
            for record, each in zip(records, marks(records, "locomo"), strict=True)
        )
    head = {"judge_id": model()["id"], "checksums": checksums, "runs": runs, "probes": probes}
    listed = json.dumps(cases, separators=(",", ":"))
    VERDICTS_FILE.write_text(f'{json.dumps(head, indent=1)[:-2]},\n "cases": {listed}\n}}\n')


if __name__ == "__main__":
    main(Path(sys.argv[1]))
