"""What a results file says about its run, and what is known about the tool that wrote it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from recallboard_runner.files.columns import folded, matching
from recallboard_runner.files.values import as_number, as_text
from recallboard_runner.importing.cases import ForeignRun, the_judge
from recallboard_runner.importing.rows import RawTable
from recallboard_runner.plugins.registry import BENCHMARKS
from recallboard_store.display import dollars

# Where files of any tool state a fact about their run: at the top, or in an object there.
_STATED = {
    "memory": ("memoryprovider", "memorysystem", "system", "provider"),
    "reader": ("answermodel", "answeringmodel", "readermodel", "generationmodel", "reader"),
    "judge_model": ("judgemodel", "evalmodel", "evaluatormodel", "gradermodel", "judge"),
}


def describe(table: RawTable) -> ForeignRun:
    """The run, as yet without its cases."""
    run, header, path = ForeignRun(), next(iter(table.headers), {}), table.path
    for fact, names in _STATED.items():
        stated = [_stated(each, names) for each in table.headers]
        if fact == "judge_model":
            run.judge_model = the_judge(stated, path)
        elif len(set(stated)) == 1:
            setattr(run, fact, stated[0])
    if len(table.headers) == 1:
        totals = map(header.get, ("total_questions", "total_queries", "totalCases"))
        run.stated_cases = next(filter(None, totals), None)
        match [_facts(header).get(f"total{side}tokens") for side in ("prompt", "completion")]:
            case [int(tokens_in), int(tokens_out)] if table.rows and min(tokens_in, tokens_out) > 0:
                cases = len(table.rows)
                run.mean_tokens = round(tokens_in / cases), round(tokens_out / cases)
    if "benchmarkId" in header:
        _agentos_bench(run, header, path)
    elif "memory_provider" in header:
        _amb(run, header)
    elif "detailed_results" in header and "llm_score" not in table.headings:
        _evermemos(run, _object(header, "metadata"))
    elif "question_id" in table.headings and _is_longmemeval(table.headings):
        run.format = run.benchmark = "longmemeval"
    elif stated_name := _stated(header, ("benchmark", "dataset")):
        known = [*BENCHMARKS.names(), "longmemeval"]
        run.benchmark = next(iter(matching(known, [stated_name.removesuffix("10")])), None)
    return run


def adjust_cases(run: ForeignRun, table: RawTable) -> None:
    if run.format == "agentos-bench":
        for case in run.cases:
            case.record.score = None  # It ranks by `passed`.
            case.record.ingest_usd = 0.0 if run.memory == "none" else None
    elif run.format == "amb":
        # AMB writes 0 when it reused an earlier ingest.
        times = (header.get("ingestion_time_ms") for header in table.headers)
        total = sum(as_number(each, f"{table.path}, 'ingestion_time_ms'") or 0 for each in times)
        for case in run.cases:
            case.record.ingest_ms = total / len(run.cases) or None


def _facts(header: Mapping[str, Any]) -> dict[str, Any]:
    inner = (_object(header, key) for key in ("summary", "metadata", "meta", "config", "settings"))
    return {folded(key): value for each in (*inner, header) for key, value in each.items()}


def _stated(header: Mapping[str, Any], names: Sequence[str]) -> str | None:
    found = _facts(header)
    return next((found[each] for each in names if isinstance(found.get(each), str)), None)


def _is_longmemeval(headings: Collection[str]) -> bool:
    """Its official format: hypotheses, with or without the verdicts of its judge script."""
    unjudged = {"correct", "is_correct", "label", "score"}.isdisjoint(headings)
    return "autoeval_label" in headings or ("hypothesis" in headings and unjudged)


def _evermemos(run: ForeignRun, metadata: Mapping[str, Any]) -> None:
    run.format, run.reader = "evermemos", as_text(metadata.get("answer_model"))
    run.judge_model = as_text(metadata.get("judge_model") or metadata.get("model"))
    if prompt := as_text(metadata.get("answer_prompt")):
        run.settings = {"reader_options": {"prompt": prompt}}


def _amb(run: ForeignRun, header: Mapping[str, Any]) -> None:
    """The Agent Memory Benchmark."""
    dataset = "-".join(filter(None, (as_text(header.get(key)) for key in ("dataset", "split"))))
    run.format = "amb"
    run.benchmark = "locomo" if "locomo" in dataset.lower() else dataset.lower() or None
    run.name, run.memory = as_text(header.get("run_name")), as_text(header["memory_provider"])
    # AMB writes a model as `provider:model`.
    run.reader, run.judge_model = (
        (as_text(header.get(key)) or "").split(":", 1)[-1] or None
        for key in ("answer_llm", "judge_llm")
    )
    run.settings = {"memory_options": {k: header[k] for k in ("mode", "oracle") if k in header}}
    run.locomo_labels = ("single-hop", "temporal", "multi-hop", "open-domain")
    if header.get("oracle"):
        run.warnings.append("An oracle run: the memory was given only the gold documents.")


def _agentos_bench(run: ForeignRun, header: Mapping[str, Any], path: Path) -> None:
    config = _object(header, "config")
    run.format, run.benchmark = "agentos-bench", as_text(header["benchmarkId"])
    run.memory = as_text(header.get("vendor") or config.get("memoryMode"))
    run.reader = as_text(config.get("reader"))
    run.name = " ".join(filter(None, ["agentos-bench", run.memory, run.reader]))
    not_settings = {"reader", "memoryMode", "concurrency", "maxUsd"}
    run.settings = {"memory_options": {k: v for k, v in config.items() if k not in not_settings}}
    run.locomo_labels = ("single-hop", "multi-hop", "temporal", "open-domain")
    run.latency_covers, run.cost_covers = "ingest, search and answer", "answering"
    if total := as_number(header.get("totalUsd"), f"{path}, 'totalUsd'"):
        run.warnings.append(f"The file's own total cost, judge included, is {dollars(total)}.")


def _object(header: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = header.get(key)
    return value if isinstance(value, dict) else {}
