"""Finds a log's fields under their many names, or where `--column` says that they are."""

from collections.abc import Collection, Mapping
from typing import Any

from recallboard_runner.chatlogs.messages import decoded
from recallboard_runner.files.values import folded, is_blank, listed, match, matching
from recallboard_store.errors import InputError, unknown_name

# By field, the accepted headings, best first.
_USUAL = {
    "user": "user_id user history_id history customer_id customer_email end_user_id end_user_email "
    "client_id client_email requester_id requester_email contact_id contact_email account_id "
    "account_email user_email uid customer requester langfuse_user_id",
    "conversation": "conversation_id conversation thread_id chat_id ticket_id ticket "
    "gen_ai.conversation.id",
    "session": "session_id session langfuse_session_id",
    "text": "content text message body value parts",
    "role": "role author_type sender_type author_role",
    "speaker": "name speaker author sender from",
    "id": "message_id turn_id id",
    "date": "date day",
    "stamp": "timestamp created_at datetime date_time sent_at created create_time start_time",
    "time": "time time_of_day",
    # A record may hold a whole exchange instead of one message.
    "input": "user_message user_input user_query user_text customer_message input inputs request "
    "request_body prompt human question query",
    "output": "response output outputs response_body completion choices",
    "reply": "reply answer assistant bot",
    "trace": "trace_id",
    "parent": "parent_run_id parent_observation_id parent_span_id parent_id",
    "run_type": "run_type",
    "type": "type",
}
_HEADINGS = {name: headings.split() for name, headings in _USUAL.items()}
USER, CONVERSATION, STAMP = (_USUAL[name].split() for name in ("user", "conversation", "stamp"))
OWNERS, QUESTION = ("user", "conversation", "session"), ("question", "query")
# Objects that may name the owners, and what tracers put before such a name.
_METADATA = ("metadata", "meta", "extra", "custom_metadata", "attributes", "request")
_PREFIXES = (*_METADATA, "extra.metadata", "langsmith.metadata", "traceloop.association.properties")
for _name in OWNERS:
    _HEADINGS[_name] += [f"{at}.{each}" for at in _PREFIXES for each in _USUAL[_name].split()]
_BOTS = ("assistant", "bot", "ai", "agent", "model", "chatbot")
_REPLIES = ("response", "reply", "message", "answer", "output", "text")
_HEADINGS["reply"][:0] = [f"{who}_{what}" for who in _BOTS for what in _REPLIES]
# What `--column` can name.
_COLUMNS = (*OWNERS, "text", "role", "speaker", "id", "date", "time", "input", "output", "messages")
_SYNONYMS = {"content": "text", "message_id": "id", "question": "input", "reply": "output"}
_SYNONYMS |= {f"{name}_id": name for name in OWNERS} | {"timestamp": "date", "name": "speaker"}
# A mapped field replaces this one too.
_ALSO_REPLACES = {"date": "stamp", "output": "reply", "input": "text", "text": "input"}


class Fields:
    def __init__(self, columns: Mapping[str, str], unread: Collection[str] = ()) -> None:
        self.paths = {_SYNONYMS.get(name, name): path for name, path in columns.items()}
        for name in self.paths.keys() - set(_COLUMNS):
            raise unknown_name("--column field", name, _COLUMNS)
        self._unmatched = {name: path for name, path in self.paths.items() if path}
        taken = set(map(folded, [*self.paths.values(), *unread]))
        replaced = {*self.paths, *map(_ALSO_REPLACES.get, self.paths)}
        self.usual = {
            name: free
            for name, usual in _HEADINGS.items()
            if name not in replaced and (free := [e for e in usual if folded(e) not in taken])
        }
        self._by_shape: dict[tuple[str, ...], tuple[list[tuple[str, str]], list[str]]] = {}

    def of(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that are not blank."""
        shape = tuple(record)
        if shape not in self._by_shape:
            self._by_shape[shape] = self._keys(shape), matching(shape, _METADATA)
        named, metadata = self._by_shape[shape]
        found = {name: record[key] for name, key in named if not is_blank(record[key])}
        for name, path in self.paths.items():
            if path and not is_blank(value := _at_path(record, path)):
                found[name] = value
                self._unmatched.pop(name, None)
        for name in OWNERS:
            # `history` or `conversation` may as well hold the messages themselves.
            if name in found and isinstance(value := decoded(found[name]), dict | list):
                del found[name]
                if isinstance(value, dict) and (own := value.get("id") or value.get("email")):
                    found[name] = own
        if "run_type" in found and "session" not in self.paths:
            found.pop("session", None)  # LangSmith's `session_id` is its project.
        for key in metadata:
            if isinstance(inner := decoded(record[key]), dict):
                within = self.of(inner)
                found = {name: within[name] for name in OWNERS if name in within} | found
        return found

    def _keys(self, shape: tuple[str, ...]) -> list[tuple[str, str]]:
        """Each field's keys in records of this shape, best last."""
        found = match(shape, self.usual)
        if matching(shape, ("assistant", "bot")) and "user" in found:
            # Beside a column `assistant`, `user` is what the user said.
            said = matching(found["user"], ["user"])
            found["user"] = [each for each in found["user"] if each not in said]
            found["input"] = [*found.get("input", ()), *said]
        return [(name, key) for name, keys in found.items() for key in reversed(keys)]

    def check_matched(self, source: object) -> None:
        for name, path in self._unmatched.items():
            raise InputError(
                f"--column {name}={path}: no record of {source} has a value there. "
                f"Its fields are: {self.listing()}."
            )

    def listing(self) -> str:
        return listed(dict.fromkeys(key for shape in self._by_shape for key in shape))


def _at_path(value: Any, path: str) -> Any:
    """Follows `a.b.0.c`. A key may itself hold dots."""
    value = decoded(value)
    if isinstance(value, list):
        value = {str(at): value[at] for at in range(-len(value), len(value))}
    if not isinstance(value, Mapping):
        return None
    steps = path.split(".")
    for length in range(len(steps), 0, -1):
        head, rest = ".".join(steps[:length]), ".".join(steps[length:])
        for key in [head] if head in value else matching(value, [head]):
            return _at_path(value[key], rest) if rest else value[key]
    return None
