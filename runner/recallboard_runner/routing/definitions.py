"""What the classifier is told about the categories of the built-in benchmarks."""

_ACROSS_SESSIONS = "Needs facts from several conversations to be counted, added up or compared."
_ABOUT_TIME = "Asks when something happened, how long it took, or which event came first."

DEFINITIONS = {
    # LongMemEval
    "single-session-user": "Asks for one fact that the user once told about themselves.",
    "single-session-assistant": "Asks for something that the assistant said or wrote earlier.",
    "single-session-preference": "Asks for advice or ideas that should suit the user's tastes.",
    "knowledge-update": "Asks for the present state of something that may have changed.",
    "multi-session": _ACROSS_SESSIONS,
    "temporal-reasoning": _ABOUT_TIME,
    # LoCoMo
    "single-hop": "Asks for one fact that was stated in one place.",
    "multi-hop": _ACROSS_SESSIONS,
    "temporal": _ABOUT_TIME,
    "open-domain": "Asks what is likely, and needs general knowledge as well as what was said.",
}
