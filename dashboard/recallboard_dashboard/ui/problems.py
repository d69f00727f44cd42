"""Messages in a page's terms. They name only controls that are there, and no path of the server."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from recallboard_store.credentials import hide_credentials
from recallboard_store.errors import RecallboardError
from recallboard_store.format.disk import store_path

# By flag or command, the field or button that stands for it beside the message.
Controls = Mapping[str, str]
NO_CONTROLS: Controls = MappingProxyType({})

_ELSEWHERE = "On the command line: "
# A flag with its placeholder, or a command in backticks.
_TERM = re.compile(
    r"(?<![\w-])--([a-z][a-z-]+)(?: \S*[A-Z]{3,}\b| \([a-z_]+\))?|`recallboard ([a-z-]+)[^`]*`"
)
_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z`-])")
_FOLDERS = re.compile(r"(?<![\w.:/~])((?:[A-Za-z]:)?[/\\][^\s/\\]+)(?:[/\\][^\s/\\]+)*[/\\](?=\S)")


def problem_text(error: RecallboardError, controls: Controls = NO_CONTROLS) -> str:
    parts = (error.cause, *map(str, error.remedies))
    return " ".join(in_page_terms(part, controls) for part in parts)


def in_page_terms(text: str, controls: Controls = NO_CONTROLS) -> str:
    def control(term: re.Match[str]) -> str | None:
        return controls.get(term[1] or term[2])

    def sentence(words: str) -> str:
        if all(map(control, _TERM.finditer(words))):
            return _TERM.sub(lambda term: f"“{control(term)}”", words)
        return _ELSEWHERE + words

    return " ".join(map(sentence, _SENTENCE_END.split(discreet(text))))


def discreet(text: str) -> str:
    """Without credentials, and with each of the server's files called by its name alone."""
    store = re.escape(str(store_path(None)))
    text = re.sub(store + r"[/\\](\.jobs[/\\][\w-]+[/\\]upload[/\\])?", "", text)
    text = re.sub(rf"(the store )?{store}(?![\w-])", "the store", text)
    # The path of a request, such as /v1/chat/completions, begins with no folder of this machine.
    text = _FOLDERS.sub(lambda path: "" if _is_folder(path[1]) else path[0], text)
    return str(hide_credentials(text))


def _is_folder(name: str) -> bool:
    return Path(name[:200]).is_dir()
