"""One cause for each miss, as SQL over what the run stored about it."""

CAUSES = {
    "infrastructure_error": "Infrastructure error",
    "bad_key": "Bad answer key",
    "not_retrieved": "Evidence not retrieved",
    "partly_retrieved": "Evidence partly retrieved",
    "cut_from_prompt": "Evidence cut from the prompt",
    "reader_wrong": "Reader wrong with the evidence in hand",
    "wrongly_abstained": "Wrongly abstained",
    "should_have_abstained": "Should have abstained",
    "unknown": "Unknown",
}

# Shares of a case's gold evidence. Each is null where the stored row cannot tell.
EVIDENCE = """
    gold_turns_recalled / nullif(gold_turns, 0) AS turns_recalled,
    gold_turns_in_prompt / nullif(gold_turns, 0) AS turns_shown,
    -- Sessions can show that evidence is missing, but not that the right turn was in hand.
    if(turns_recalled IS NULL OR session_only > 0,
       len(session_ranks) / nullif(gold_sessions, 0), turns_recalled) AS cited
"""
# Text that reached the prompt was retrieved, whatever ids came with it.
_FOUND = "if(turns_shown > cited AND session_only >= 0, turns_shown, cited)"
_NOT_IN_HAND = "coalesce(turns_shown < 1, true)"
# Older runs counted turns in the prompt by their ids, so there a shortfall is a cut.
_CUT = "coalesce(gold_turns_cut > 0, turns_shown < turns_recalled)"
_TEXT_WAS_CHECKED = "(session_only > 0 OR (session_only = 0 AND gold_turns > 0))"
# The first rule that fits a miss names its cause.
ANSWER_CAUSES = f"""
    WHEN bad_key THEN 'bad_key'
    WHEN unanswerable THEN if(abstained, 'unknown', 'should_have_abstained')
    WHEN {_FOUND} = 0 OR recalled = 0 THEN 'not_retrieved'
    WHEN {_FOUND} < 1 THEN 'partly_retrieved'
    WHEN {_NOT_IN_HAND} AND {_CUT} THEN 'cut_from_prompt'
    WHEN {_NOT_IN_HAND} AND {_TEXT_WAS_CHECKED} THEN 'unknown'
    WHEN prompt_cut THEN 'cut_from_prompt'
    WHEN abstained THEN 'wrongly_abstained'
    WHEN turns_shown = 1 THEN 'reader_wrong'
    ELSE 'unknown'
"""
RETRIEVAL_CAUSES = "WHEN value = 0 THEN 'not_retrieved' ELSE 'partly_retrieved'"
