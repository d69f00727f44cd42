"""The fields of an imported case, and what other tools' headings say of a column."""

import re
from collections.abc import Iterable
from functools import lru_cache

from recallboard_runner.files.values import folded

UNKNOWN_CATEGORY = "unknown"
# Best first. One with a dot names a field inside an object.
_USUAL = {
    "case_id": "case_id question_id query_id qa_pair_id qa_id qid id",
    "history_id": "history_id conversation_id conv_id sample_id instance_id user_id persona_id "
    "conversation_idx conv_idx conversation_index",
    "category": "category question_type question_category case_type type",
    "question": "question query question_text input prompt",
    "gold": "gold golds gold_answer gold_answers golden_answer ground_truth ground_truth_answer "
    "reference reference_answer expected expected_answer correct_answer true_answer target",
    "answer": "hypothesis prediction generated_answer predicted_answer model_answer actual_output "
    "pred response output answer",
    "correct": "llm_judgments correct is_correct passed verdict autoeval_label.label "
    "autoeval_label llm_score grade judge_label judgment label",
    "score": "score",
    "error": "error",
    "judge": "judge judge_model autoeval_label.model",
    "rubric": "rubric_version",
    "judge_reply": "judge_reply judge_reason judge_reasoning judge_response",
    "judge_error": "judge_error scoring_error",
    "context": "context retrieved_evidence retrieval_context retrieved_context search_context "
    "memories retrieved_memories speaker_*_memories",
    "context_tokens": "context_tokens",
    "recalled": "recalled num_retrieved n_retrieved retrieved_count num_memories "
    "search_result_count num_speaker_*_memories num_mem_*",
    "retrieved_ids": "retrieved_ids retrieved_session_ids retrieved_sessions retrieved_turn_ids",
    "recall": "recall",
    "repeat": "repeat",
    "latency_ms": "latency_ms",
    "recall_ms": "recall_ms",
    "read_ms": "read_ms",
    "tokens_in": "tokens_in prompt_tokens input_tokens token_count",
    "tokens_out": "tokens_out completion_tokens output_tokens",
    "usd": "usd cost_usd answer_usd cost",
    "ingest_usd": "ingest_usd",
    "judge_usd": "judge_usd",
}
FIELDS = {name: headings.split() for name, headings in _USUAL.items()}
OUTCOME_FIELDS = ("answer", "correct", "score", "recall", "retrieved_ids")
# Those that only a case's row would have.
TELLING = [e for e in FIELDS["case_id"] + FIELDS["question"] if e not in ("id", "input", "prompt")]

# For headings that are not usual: words that suggest a field, and words that rule it out.
JUDGING = re.compile(r"judg|(?<!retri)eval|grad(e|ing)|verdict|score metadata|assess")
SUGGESTS = {
    "correct": re.compile(rf"{JUDGING.pattern}|\b(correct|pass|label|acc|llm|success|ok\b|right)"),
    "score": re.compile(r"\bscore|rubric|nugget"),
    "answer": re.compile(r"answer|respon|predict|\bpred\b|output|hypo|generat|reply|complet"),
    "judge_reply": re.compile(r"reason|explan|rational|respon|reply|raw|comment|feedback"),
    "retrieved_ids": re.compile(r"retriev|recalled|ranked|returned|top ?k|hits"),
    "recall": re.compile(r"recall(?! (ms|time))"),
}
_OVERLAP = r"\b(f1|em|exact|bleu\d?|rouge\w*|meteor|bert\w*|s?bert|similarity|substring)\b"
_RETRIEVAL = r"retriev|recall|context|evidence|\bhit|ndcg|mrr|memor(y|ies)"
RULES_OUT = {
    "correct": re.compile(
        rf"{_OVERLAP}|{_RETRIEVAL}|abstain|abstent|refus|error|fail|incorrect|wrong|cache|trunc"
        r"|advers|answerable|skip|token|count|total|index|idx|\bid\b|halluc|\bms\b|time|calls"
        r"|\b(not|no|non|false|miss\w*|mismatch\w*|invalid|reject\w*|disagree\w*)\b"
    ),
    "score": re.compile(rf"{_OVERLAP}|{_RETRIEVAL}|confiden"),
    "answer": re.compile(
        rf"{JUDGING.pattern}|gold|truth|expect|referen|advers|context|evidence|retriev|memories"
        r"|reason|thought|prompt|answerable|\b(id|ids|time|date|timestamp|error|type|rubric|file|key)\b"
    ),
}
_DEPTH = re.compile(r"\b(top ?k?|k|at|cutoff|depth) ?\d")
_VERDICT = re.compile(r"correct|verdict|judge?ment|label|passed|grade|score|recall")
_TIME = re.compile(r"\b(latency|duration|time|elapsed)\b|\b(ms|secs?|seconds)$")
_NOT_OF_THE_ANSWER = re.compile(
    rf"{JUDGING.pattern}|ingest|index|\b(avg|mean|start|end|created|first|add|write|stor|embed|rerank)"
)
_STAGES = {
    "recall_ms": re.compile(r"search|retriev|recall|memory"),
    "read_ms": re.compile(r"answer|respon|generat|\bread|\bllm|inference"),
    "latency_ms": re.compile(r"^(\w+ )?latency( \w+)?$"),
}
_UNITS = dict.fromkeys(("ms", "millis", "milliseconds"), 1) | {"min": 60_000, "minutes": 60_000}
_UNITS |= dict.fromkeys(("s", "sec", "secs", "seconds"), 1000)
# Only at a heading's end, since `us` is also a region.
_SMALL_UNITS = {"us": 1e-3, "microseconds": 1e-3, "ns": 1e-6, "nanoseconds": 1e-6}


@lru_cache(maxsize=4096)
def spaced(heading: str) -> str:
    """`scoreMetadata.judge_model` as `score metadata judge model`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)).lower().strip()


def usual(*fields: str) -> set[str]:
    return {folded(heading) for field in fields for heading in FIELDS[field]}


def is_time(heading: str) -> bool:
    """Whether it times a part of answering, or the whole of a case."""
    return bool(_TIME.search(spaced(heading)) and not _NOT_OF_THE_ANSWER.search(spaced(heading)))


def timed_stage(heading: str, time_unit: str | None) -> str | None:
    """None if its unit is unknown. A total is no stage: some hold ingest or judging."""
    usable = is_time(heading) and "total" not in spaced(heading) and unit_ms(heading, time_unit)
    stages = (name for name, words in _STAGES.items() if words.search(spaced(heading)))
    return next(stages, None) if usable else None


def unit_ms(heading: str, otherwise: str | None = None) -> float | None:
    """The milliseconds in the unit that the heading names."""
    words = [*reversed(spaced(heading).split()), otherwise or ""]
    return _SMALL_UNITS.get(words[0]) or next(filter(None, map(_UNITS.get, words)), None)


def is_depth(heading: str) -> bool:
    """As in `top_20` and `correct@5`."""
    return bool(_DEPTH.search(spaced(heading)) or re.search(r"@\d", heading))


def siblings(heading: str, others: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Headings that differ from it in one word, as those of depths do, each with both words."""
    ours, found = spaced(heading).split(), {}
    for other in others:
        theirs = spaced(other).split()
        differing = [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]
        if len(differing) == 1 and len(ours) == len(theirs):
            shared = " ".join(set(ours) & set(theirs))
            numbered = re.search(r"\d", differing[0][1]) and (shared or _VERDICT.search(other))
            if numbered or _VERDICT.search(shared):
                found[other] = differing[0]
    return found
