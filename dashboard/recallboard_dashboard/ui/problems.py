"""Errors in a page's terms: its fields and buttons, where the terminal would name flags."""

import re

from recallboard_store.errors import Command, RecallboardError, Remedy, Setting
from recallboard_store.format.disk import store_path

_FIELDS = {
    "benchmark": "Benchmark",
    "categories": "Categories",
    "column": "How the file was read",
    "context-tokens": "Context tokens",
    "data": "Dataset",
    "judge": "Judge",
    "judge-id": "Its judge",
    "max-usd": "Budget",
    "memory": "Memory",
    "name": "Name",
    "price": "Price",
    "reader": "Reader",
    "repeat": "Repeat",
    "sample": "Sample",
    "set": "Options",
    "top-k": "Top k",
}
_BUTTONS = {
    "download": "Download the dataset",
    "probe-judge": "Probe the judge",
    "rejudge": "Rejudge",
    "resume": "Resume",
    "runs": "Runs",
}
_ELSEWHERE = "On the command line: "
# A flag with its placeholder, or a command in backticks.
_TERM = re.compile(
    r"(?<![\w-])--(?P<flag>[a-z][a-z-]+)(?: \S*(?:PATH|HEADING|IN,OUT|DOLLARS|URL)\b)?"
    r"|`recallboard (?P<command>[a-z-]+)[^`]*`"
)
_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z`-])")


def problem_text(error: RecallboardError) -> str:
    return " ".join([in_page_terms(error.cause), *map(_remedy_text, error.remedies)])


def _remedy_text(remedy: Remedy) -> str:
    terms = [each for each in remedy.terms if isinstance(each, Setting | Command)]
    if all(map(_page_name, terms)):
        return _without_server_paths(remedy.worded(lambda term: _page_name(term) or ""))
    return _ELSEWHERE + _without_server_paths(str(remedy))


def _page_name(term: Setting | Command) -> str | None:
    name = (_FIELDS if isinstance(term, Setting) else _BUTTONS).get(term.name)
    return name and f"“{name}”"


def in_page_terms(text: str) -> str:
    """For plain text, such as the warnings and stop reasons that runs have stored."""

    def name(match: re.Match[str]) -> str | None:
        return _page_name(Setting(match["flag"]) if match["flag"] else Command(match["command"]))

    def sentence(words: str) -> str:
        if all(map(name, _TERM.finditer(words))):
            return _TERM.sub(lambda match: name(match) or "", words)
        return _ELSEWHERE + words

    return " ".join(map(sentence, _SENTENCE_END.split(_without_server_paths(text))))


def _without_server_paths(text: str) -> str:
    store = str(store_path(None))
    text = re.sub(re.escape(store) + r"[/\\]\.jobs[/\\][\w-]+[/\\]upload[/\\]", "", text)
    text = re.sub(re.escape(store) + r"[/\\]", "", text)
    return text.replace(f"the store {store}", "the store").replace(store, "the store")
