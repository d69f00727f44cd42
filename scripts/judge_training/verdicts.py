"""Reads graded answers from public files, and says which of them may be fitted on."""

import csv
import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

FITTED_CONVERSATIONS = {"conv-26", "conv-30", "conv-41", "conv-42", "conv-43"}
HELD_OUT_SYSTEMS = ("langmem", "zep", "backboard", "engrava")

# Files, the field of the answer, and the field of the verdict.
RUNS = (
    ("published/backboard/*.json", "ai_response", "evaluation"),
    ("published/evermemos/*.json", "answer", "llm_judgments"),
    ("published/memobase/*.json", "response", "llm_score"),
    ("published/mirix/*.json", "response", "llm_score"),
    ("published/vac/*.json", "generated_answer", "judge_score"),
    ("published/zep/*.json", "answer", "grade"),
    ("results/locomo-audit/*.json", "generated_answer", "llm_judgments"),
    ("studies/mflow/locomo-cognee/*.json", "response", "llm_score"),
    ("studies/mflow/locomo-mem0/*.json", "response", "llm_score"),
    ("studies/mflow/locomo-mflow/*.json", "mflow_response", "llm_judge_score"),
    ("studies/mflow/locomo-zep/*.json", "answer", "grade"),
    ("studies/truememory/locomo/*.json", "generated_answer", "judge_votes"),
    ("published/longmemeval/*.json", "hypothesis", "evaluation"),
    ("published/longmemeval/*.jsonl", "hypothesis", "autoeval_label"),
    ("results/longmemeval/*.eval-results-gpt-4o", "hypothesis", "autoeval_label"),
    ("studies/chroma/*.csv", "output", "llm_judge_output"),
    ("studies/engrava/hypotheses.jsonl", "hypothesis", "correct"),
    ("studies/perseus/*.jsonl", "hypothesis", "autoeval_label"),
    ("studies/truememory/longmemeval/*.json", "hypothesis", "judge_votes"),
)
KNOWN_WRONG = {"ap_v1_scored": "specific", "ap_v2_scored": "vague"}


@dataclass(frozen=True)
class Example:
    question: str
    # None where the question has no answer.
    key: str | None
    answer: str
    # The share of its graders that passed it.
    label: float
    source: str
    # "fit", "dev" or "test". "unseen system" is a held-out system on a fitted question.
    split: str = "fit"
    system: str = ""
    category: str = ""


def fit_or_dev(question: str) -> str:
    return "dev" if zlib.crc32(question.encode()) % 10 == 0 else "fit"


def words(text: str | None) -> set[str]:
    return set(re.findall(r"\w+", (text or "").lower()))


def holds_key(each: Example) -> bool:
    keys = (each.key or "").split("/" if each.source == "evouna" else "\0")
    return any(words(key) and words(key) <= words(each.answer) for key in keys)


def merged(given: Iterable[Example]) -> list[Example]:
    """An answer that several systems gave stands once, with the mean of its verdicts."""
    same = defaultdict(list)
    for each in given:
        same[each.question, each.answer.lower().strip(" ."), each.source].append(each)
    return [replace(all_[0], label=fmean(e.label for e in all_)) for all_ in same.values()]


def _load(path: Path) -> Any:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        if path.suffix in (".csv", ".tsv"):
            return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
        return json.load(file) if path.suffix in (".json", ".gz") else list(map(json.loads, file))


def _rows(content: Any, field: str) -> Iterator[dict[str, Any]]:
    if isinstance(content, dict) and field in content:
        yield content
    elif isinstance(content, dict | list):
        for each in content.values() if isinstance(content, dict) else content:
            yield from _rows(each, field)


def _share_passed(verdict: Any) -> float:
    if isinstance(verdict, dict):
        verdict = verdict.get("is_correct", verdict.get("label", list(verdict.values())))
    if isinstance(verdict, list):
        return fmean(map(_share_passed, verdict))
    return float(str(verdict).lower() in ("true", "yes", "1", "1.0"))


def _questions(folder: Path) -> dict[str, Example]:
    """LongMemEval's by id and LoCoMo's by text, each with its key as the answer."""
    found = {}
    sample = {each["question_id"] for each in _load(folder / "longmemeval/s_cleaned_199.json.gz")}
    for each in _load(folder / "longmemeval/longmemeval_oracle.json.gz"):
        name, question, key = each["question_id"], each["question"], str(each["answer"])
        split = fit_or_dev(question) if name in sample else "test"
        source = "preference" if "preference" in each["question_type"] else "longmemeval"
        known = None if name.endswith("_abs") else key
        found[name] = Example(question, known, key, 1, source, split, "", each["question_type"])
    for conversation in _load(folder / "locomo/locomo10.json"):
        fitted = conversation["sample_id"] in FITTED_CONVERSATIONS
        for each in conversation["qa"]:
            if each["category"] != 5:
                question, key = each["question"].strip(), str(each["answer"])
                split, category = fit_or_dev(question) if fitted else "test", str(each["category"])
                found[question] = Example(question, key, key, 1, "locomo", split, "", category)
    return found


def published(folder: Path) -> Iterator[Example]:
    questions = _questions(folder)
    apart = {e["question_id"]: e for e in _load(folder / "studies/engrava/judge_labels.jsonl")}
    for pattern, answer, verdict in RUNS:
        for path in sorted(folder.glob(pattern)):
            in_parts = "conv" in path.stem or "/vac/" in pattern
            system = path.parent.name if in_parts else f"{path.parent.name}/{path.stem}"
            seen = set()
            for row in _rows(_load(path), answer):
                name = row.get("custom_id", row.get("question_id"))
                name = name if name in questions else row.get("question", "").strip()
                passed = (apart[name] if "engrava" in system else row).get(verdict)
                asked = questions.get(name)
                if not asked or passed is None or name in seen or str(row.get("category")) == "5":
                    continue
                seen.add(name)
                source = KNOWN_WRONG.get(path.stem, asked.source)
                label = 0 if path.stem in KNOWN_WRONG else _share_passed(passed)
                unseen = asked.split != "test" and any(s in system for s in HELD_OUT_SYSTEMS)
                yield Example(
                    *(asked.question, asked.key, str(row[answer] or ""), label, source),
                    *("unseen system" if unseen else asked.split, system, asked.category),
                )


def nq301(folder: Path) -> Iterator[Example]:
    keys = {e["Question"]: e["Gold answers"] for e in _load(folder / "human/nq301/NQ301_BEM.tsv")}
    for row in _load(folder / "human/nq301/NQ301_human.tsv"):
        question, label = row["Question"], _share_passed(row["Acceptable?"])
        yield Example(question, keys[question], row["Model answer"], label, "nq301", "test")


def evouna(folder: Path) -> Iterator[Example]:
    def letters(question: str) -> str:
        return "".join(filter(str.isalnum, question.lower()))

    reported_on = {letters(each.question) for each in nq301(folder)}
    for row in _load(folder / "human/evouna/NQ.json"):
        question, key = row["question"], str(row["golden_answer"])
        if row["improper"] or letters(question) in reported_on:
            continue
        for system in ("fid", "gpt35", "chatgpt", "gpt4", "newbing"):
            answer, passed = row[f"answer_{system}"], row[f"judge_{system}"]
            if answer and isinstance(passed, bool):
                split = fit_or_dev(question)
                yield Example(question, key, str(answer), float(passed), "evouna", split, system)


def graded_answers(folder: Path) -> list[Example]:
    return [*published(folder), *evouna(folder), *nq301(folder)]
