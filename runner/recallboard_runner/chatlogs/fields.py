"""Finds a log's fields under their many names, or where `--column` says that they are."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from recallboard_runner.files.columns import folded
from recallboard_runner.files.values import is_blank
from recallboard_store.errors import InputError, unknown_name

# Accepted headings, best first.
_OWNERS = ("customer", "end_user", "client", "requester", "contact", "account")
USER = (
    *("user_id", "user", "history_id", "history"),
    *(f"{owner}_{key}" for owner in _OWNERS for key in ("id", "email")),
    *("user_email", "uid", "customer", "requester", "langfuse_user_id"),
)
CONVERSATION = (
    *("conversation_id", "conversation", "thread_id", "chat_id", "ticket_id", "ticket"),
    "gen_ai.conversation.id",
)
STAMP = (
    *("timestamp", "created_at", "datetime", "date_time", "sent_at", "created", "create_time"),
    "start_time",
)
QUESTION = ("question", "query")
_METADATA = ("metadata", "meta", "extra", "extra.metadata", "attributes", "request")
_IDENTITY = {"user": USER, "conversation": CONVERSATION, "session": ("session_id", "session")}
HEADINGS: dict[str, tuple[str, ...]] = {
    "text": ("content", "text", "message", "body", "value", "parts"),
    "role": ("role", "author_type", "sender_type", "author_role"),
    "speaker": ("name", "speaker", "author", "sender", "from"),
    "id": ("message_id", "turn_id", "id"),
    **{
        name: (*headings, *(f"{outer}.{each}" for outer in _METADATA for each in headings))
        for name, headings in _IDENTITY.items()
    },
    "date": ("date", "day"),
    "stamp": STAMP,
    "time": ("time", "time_of_day"),
    # A record may hold a whole exchange instead of one message.
    "input": (
        *("user_message", "user_input", "user_query", "user_text", "customer_message"),
        *("input", "inputs", "request", "request_body", "prompt", "human", *QUESTION),
    ),
    "output": ("response", "output", "outputs", "response_body", "completion", "choices"),
    "reply": (
        *(
            f"{who}_{what}"
            for who in ("assistant", "bot", "ai", "agent", "model", "chatbot")
            for what in ("response", "reply", "message", "answer", "output", "text")
        ),
        *("reply", "answer", "assistant", "bot"),
    ),
    "trace": ("trace_id",),
    "parent": ("parent_run_id", "parent_observation_id", "parent_span_id", "parent_id"),
    "run_type": ("run_type",),
    "type": ("type",),
    "messages": (),
}
# What `--column` can name.
COLUMNS = (
    *("text", "role", "speaker", "id", "user", "conversation", "session", "date", "time"),
    *("input", "output", "messages"),
)
_SYNONYMS = {"content": "text", "message_id": "id", "question": "input", "reply": "output"}
_SYNONYMS |= {f"{name}_id": name for name in _IDENTITY} | {"timestamp": "date", "name": "speaker"}
# A mapped field replaces these too.
_ALSO_REPLACES = {"date": ["stamp"], "output": ["reply"], "input": ["text"], "text": ["input"]}


class Fields:
    def __init__(self, columns: Mapping[str, str], unread: Collection[str] = ()) -> None:
        self._paths = {_SYNONYMS.get(name, name): path for name, path in columns.items()}
        for name in self._paths.keys() - set(COLUMNS):
            raise unknown_name("--column field", name, COLUMNS)
        self._unmatched = dict(self._paths)
        taken = set(map(folded, [*self._paths.values(), *unread]))
        replaced = {other for name in self._paths for other in _ALSO_REPLACES.get(name, ())}
        self.headings = {
            name: [] if name in replaced else [each for each in usual if folded(each) not in taken]
            for name, usual in HEADINGS.items()
        } | {name: [path] for name, path in self._paths.items()}
        self._plans: dict[tuple[str, ...], tuple[list[tuple[str, str]], list[str]]] = {}
        self.seen: dict[str, None] = {}

    def of(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that are not blank."""
        shape = tuple(record)
        if shape not in self._plans:
            self._plans[shape] = self._plan(shape)
        named, metadata = self._plans[shape]
        found = {name: record[key] for name, key in named if not is_blank(record[key])}
        for name, path in self._paths.items():
            if not is_blank(value := _dig(record, path)):
                found[name] = value
                self._unmatched.pop(name, None)
        for name in _IDENTITY:
            if isinstance(value := found.get(name), dict | list):
                del found[name]
                if isinstance(value, dict) and (own := value.get("id") or value.get("email")):
                    found[name] = own
        if "run_type" in found and "session" not in self._paths:
            found.pop("session", None)  # LangSmith's `session_id` is its project.
        for key in metadata:
            if isinstance(inner := decoded(record[key]), dict):
                within = self.of(inner)
                found = {name: within[name] for name in _IDENTITY if name in within} | found
        return found

    def _plan(self, shape: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[str]]:
        """Each field's keys in records of this shape, best last, and the keys of metadata."""
        self.seen |= dict.fromkeys(shape)
        keys = {folded(key): key for key in shape}
        headings = self.headings
        if "user" in keys and keys.keys() & {"assistant", "bot"} and "user" not in self._paths:
            users = [each for each in headings["user"] if each != "user"]
            headings = headings | {"user": users, "input": [*headings["input"], "user"]}
        named = [
            (name, keys[heading])
            for name, accepted in headings.items()
            for heading in map(folded, reversed(accepted))
            if heading in keys and name not in self._paths
        ]
        return named, [keys[each] for each in map(folded, _METADATA) if each in keys]

    def check_matched(self, source: object) -> None:
        for name, path in self._unmatched.items():
            raise InputError(
                f"--column {name}={path}: no record of {source} has a value there. "
                f"Its fields are: {self.listing()}."
            )

    def listing(self) -> str:
        return ", ".join(key[:40] for key in list(self.seen)[:30]) or "none"


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        name, _, path = map(str.strip, pair.partition("="))
        if not path:
            raise InputError(
                f"Cannot read --column {pair}. Give FIELD=PATH, as in user=account.id."
            )
        columns[name] = path
    return columns


def decoded(value: Any) -> Any:
    """Tables and traces hold structures as JSON text."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _dig(value: Any, path: str) -> Any:
    """Follows `a.b.0.c`. A key may itself hold dots."""
    value = decoded(value)
    if isinstance(value, list):
        value = {str(at): value[at] for at in range(-len(value), len(value))}
    if not isinstance(value, Mapping):
        return None
    keys = {folded(key) if key[:1] != "-" else key: key for key in value}
    steps = path.split(".")
    for length in range(len(steps), 0, -1):
        head, rest = ".".join(steps[:length]), ".".join(steps[length:])
        if (key := head if head in value else keys.get(folded(head))) is not None:
            return _dig(value[key], rest) if rest else value[key]
    return None
