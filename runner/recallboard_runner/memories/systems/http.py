"""Any HTTP service, as a TOML file or the Agent Memory Leaderboard's contract describes it."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import BeforeValidator, Field, model_validator

from recallboard_runner.contracts import (
    Capabilities,
    MemoryContext,
    Query,
    Recalled,
    Session,
    StillIndexing,
)
from recallboard_runner.files import load_toml
from recallboard_runner.memories import systems
from recallboard_runner.memories.systems.metering import Cost
from recallboard_runner.memories.systems.metering.proxy import borrow_proxy, fixed_key
from recallboard_runner.memories.systems.service import (
    Rejected,
    Service,
    as_recalled,
    unexpected,
    wait_for,
)
from recallboard_runner.options import Options, Url, VariableName, validated
from recallboard_runner.secrets import read_key, require_key
from recallboard_runner.words import batches
from recallboard_store.errors import InputError

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PATIENCE_SECONDS = 30.0
# A shorter turn may not be the best match even for its own words.
_TELLING_CHARACTERS = 40
# The Agent Memory Leaderboard ends a request at whichever comes first.
_MOST_MESSAGES = 20
_MOST_WORDS = 2_000
_AML_WRITE = {
    "request_id": "{namespace}-{id}",
    "user_id": "{namespace}",
    "session_id": "{session_id}",
    "messages": "{messages}",
}
_AML_SEARCH = {"query": "{query}", "user_id": "{namespace}", "top_k": "{k}"}
_AML_RESULTS = {"results": "data", "text": "content", "score": "score", "date": "created_at"}


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its type, and takes its key away if it has no value."""
    if isinstance(template, dict):
        filled = {key: fill(value, values) for key, value in template.items()}
        return {key: value for key, value in filled.items() if value is not None}
    if isinstance(template, list):
        return [fill(each, values) for each in template]
    if not isinstance(template, str):
        return template
    if alone := _PLACEHOLDER.fullmatch(template):
        return values[alone[1]]
    return _PLACEHOLDER.sub(lambda found: _text(values[found[1]]), template)


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    quoted = {key: quote(_text(each), safe="", errors="replace") for key, each in values.items()}
    return str(fill(template, quoted))


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def pick(value: Any, path: str | None) -> Any:
    """The value at a path such as `data.hits.0.text`, or None. The empty path is the value."""
    if path is None:
        return None
    for step in filter(None, path.split(".")):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda given: str(given).upper()),
]

_WRITTEN = {"id", "session_id", "text", "dated_text", "date"}
_OFFERED = {
    "add turn": _WRITTEN | {"speaker", "role", "content"},
    "add session": _WRITTEN | {"messages"},
    "recall": {"query", "k", "date"},
}


class Route(Options):
    method: Method = "POST"
    path: str = Field(pattern=r"^/([^/]|$)")
    query: dict[str, Any] = Field({})
    headers: dict[str, str] = Field({})
    body: dict[str, Any] | list[Any] | None = None

    @property
    def placeholders(self) -> set[str]:
        return set(_PLACEHOLDER.findall(str([self.path, self.query, self.headers, self.body])))


class Add(Route):
    per: Literal["turn", "session"] = "turn"


class Wait(Route):
    method: Method = "GET"
    field: str
    equals: bool | int | str


class Recall(Route):
    results: str = ""
    text: str = ""
    source_ids: str | None = None
    score: str | None = None
    date: str | None = None


class Auth(Options):
    env: VariableName
    header: str = Field("Authorization", pattern=r"^[\w-]+$")
    prefix: str = Field("", pattern=r"^[ -~]*$")


class Description(Options):
    name: str | None = None
    version: str = "not stated"
    url: Url
    timeout: float = Field(600.0, gt=0, le=86_400)
    cost: Cost = "unknown"
    proxy_port: int = Field(8765, ge=1, le=65_535)
    auth: Auth | None = None
    open: Route | None = None
    add: Add
    # False says that a write is searchable once it is answered. Without either, that is tried.
    wait: Wait | Literal[False] | None = None
    recall: Recall
    close: Route | None = None

    @property
    def has_namespaces(self) -> bool:
        return "namespace" in self.add.placeholders & self.recall.placeholders

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for name, route in self:
            kind = f"add {self.add.per}" if name == "add" else name
            offered = _OFFERED.get(kind, set()) | {"namespace"}
            if isinstance(route, Route) and (unknown := route.placeholders - offered):
                choices = ", ".join(sorted(offered))
                raise ValueError(f"[{name}] has no {{{min(unknown)}}}. Choose from: {choices}")
        if "query" not in self.recall.placeholders:
            raise ValueError("[recall] never sends the question. Put {query} in it")
        if not self.add.placeholders & {"text", "dated_text", "content", "messages"}:
            raise ValueError("[add] never sends the text. Put {text} in it")
        if not (self.has_namespaces or self.open):
            raise ValueError(
                "histories would mix. Put {namespace} in [add] and [recall], or give an [open] "
                "route that empties the service"
            )
        return self


class HttpOptions(Options):
    file: Path = Field(description="The TOML file that describes the service")
    url: Url | None = Field(None, description="Instead of the file's")


class HttpMemory(Service):
    Options: ClassVar[Any] = HttpOptions

    @classmethod
    def describe(cls, options: Any) -> Description:
        return validated(Description, load_toml(options.file), f"{options.file} setting")

    @classmethod
    def headers(cls, description: Description) -> dict[str, str]:
        auth = description.auth
        return {auth.header: auth.prefix + require_key("the service", auth.env)} if auth else {}

    @classmethod
    def check(cls, options: Any) -> None:
        cls.headers(description := cls.describe(options))
        if description.cost == "metered":
            fixed_key()

    @classmethod
    def capabilities(cls, options: Any) -> Capabilities:
        description = cls.describe(options)
        digest = hashlib.sha256(description.model_dump_json().encode()).hexdigest()[:12]
        return Capabilities(
            label=description.name or options.file.stem,
            version=f"{description.version} (description {digest})",
            cost_visible=description.cost != "unknown",
            # The proxy cannot tell one history's calls from another's.
            max_parallel=4 if description.has_namespaces and description.cost != "metered" else 1,
        )

    def __init__(self, options: Any, context: MemoryContext) -> None:
        self._routes = routes = self.describe(options)
        self._namespace, self._written = systems.new_namespace(), False
        # The id and text of each turn written since the last wait, and what the waits have seen.
        self._unconfirmed: list[tuple[str, str]] = []
        self._seen: set[str] = set()
        metered = routes.cost == "metered"
        self._proxy = borrow_proxy(context, routes.proxy_port) if metered else None
        name, url = routes.name or options.file.stem, options.url or routes.url
        super().__init__(name, url, context, self.headers(routes), routes.timeout)
        if routes.open:
            self._follow(routes.open)

    def _follow(self, route: Route, **values: Any) -> Any:
        values["namespace"] = self._namespace
        return self.call(
            route.method,
            fill_path(route.path, values),
            fill(route.body, values),
            query=fill(route.query, values),
            headers={name: str(value) for name, value in fill(route.headers, values).items()},
        )

    def add(self, session: Session) -> None:
        turns = systems.spoken(session)
        by_turn = self._routes.add.per == "turn"
        self._unconfirmed += [(turn.id if by_turn else session.id, turn.text) for turn in turns]
        if by_turn:
            for t in turns:
                self._add(session, t.id, t.line, speaker=t.speaker, role=t.role, content=t.text)
        elif turns:
            messages = [{"role": turn.role, "content": turn.line} for turn in turns]
            self._add(session, session.id, systems.transcript(session), messages=messages)

    def _add(self, session: Session, source: str, written: str, **values: Any) -> Any:
        values |= {"id": source, "session_id": session.id, "date": systems.iso(session.date)}
        values |= {"text": written, "dated_text": systems.dated(written, session.date)}
        self._written = True  # Even a write that fails may leave something to delete.
        return self._follow(self._routes.add, **values)

    def wait_until_indexed(self, timeout: float) -> None:
        if not self._unconfirmed:
            return
        if route := self._routes.wait:
            wait_for(
                lambda: self._says_indexed(route), timeout, f"{self.name} to index", self._seen
            )
        elif route is None:
            self._wait_for_last_write(min(timeout, _PATIENCE_SECONDS))
        self._unconfirmed.clear()

    def _says_indexed(self, route: Wait) -> bool:
        reply = self._follow(route)
        if (state := pick(reply, route.field)) is None:
            wanted = f"JSON with '{route.field}'"
            raise unexpected(self.name, "the reply to [wait]", wanted, reply)
        self._seen.add(str(state))
        return bool(state == route.equals)

    def _wait_for_last_write(self, patience: float) -> None:
        telling = [each for each in self._unconfirmed if len(each[1]) >= _TELLING_CHARACTERS]
        last = (telling or self._unconfirmed)[-1]
        if self._returns(*last):
            return
        try:
            wait_for(lambda: self._returns(*last), patience, "indexing", self._seen)
        except StillIndexing:
            raise
        except TimeoutError:
            raise InputError(
                f"{self.name} did not return its last write within {patience:g} s, when "
                "searched for in the same words, so it may still be indexing. Give its file a "
                "[wait] route. If a write is searchable once it is answered, put `wait = false` "
                "at the top."
            ) from None
        # It is late, so the short turns after that one may be too.
        with suppress(TimeoutError):
            wait_for(lambda: self._returns(*self._unconfirmed[-1]), patience, "indexing")

    def _returns(self, source: str, said: str) -> bool:
        try:
            found = self.recall(Query(said[:400]), 10)
        except Rejected as error:
            if error.status != 404:  # Its namespace may not exist until something is indexed.
                raise
            return False
        self._seen.update(item.text for item in found)
        return any(source in item.source_ids or said.strip()[:80] in item.text for item in found)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        route, name = self._routes.recall, self.name
        try:
            reply = self._follow(route, query=query.text, k=k, date=systems.iso(query.date))
        except Rejected as error:
            if error.status == 404 and not self._written:
                return []  # Many services make a namespace at its first write.
            raise
        hits = pick(reply, route.results)
        if not isinstance(hits, list):
            where = f"JSON with a list at results = '{route.results}'"
            raise unexpected(name, "the reply to [recall]", where, reply)
        if hits and pick(hits[0], route.text) is None:
            raise unexpected(name, "a result", f"JSON with text = '{route.text}'", hits[0])
        if self._proxy and hits:
            self._proxy.require_use(name)
        paths = (route.text, route.source_ids, route.score, route.date)
        return [as_recalled(name, *(pick(hit, path) for path in paths)) for hit in hits]

    def close(self) -> None:
        try:
            if self._routes.close and (self._written or self._routes.open):
                self._follow(self._routes.close)
        finally:
            super().close()


class AmlOptions(Options):
    url: Url = Field(description="Where /add and /search are; its key is in AML_API_KEY")
    cost: Cost = "unknown"
    proxy_port: int = Field(8765, ge=1, le=65_535, description="For cost=metered")


class Aml(HttpMemory):
    """The ids in its results are its own, so a result cites the turns that it quotes."""

    Options = AmlOptions

    @classmethod
    def describe(cls, options: AmlOptions) -> Description:
        return Description(
            **options.model_dump(),
            name=urlsplit(options.url).netloc,
            version="AML contract",
            add=Add(path="/add", per="session", body=_AML_WRITE),
            wait=False,  # By the contract, a write is searchable once it is answered.
            recall=Recall(path="/search", body=_AML_SEARCH, **_AML_RESULTS),
        )

    @classmethod
    def headers(cls, description: Description) -> dict[str, str]:
        """An entrant may choose either."""
        key = read_key("AML_API_KEY")
        return {"Authorization": f"Bearer {key}", "X-Api-Key": key} if key else {}

    def __init__(self, options: AmlOptions, context: MemoryContext) -> None:
        super().__init__(options, context)
        self._quotations = systems.Quotations()

    def add(self, session: Session) -> None:
        moment = session.date and int(systems.in_utc(session.date).timestamp() * 1000)
        timed = systems.present(timestamp=moment)
        turns = systems.spoken(session)
        for part in batches((len(t.text.split()) for t in turns), _MOST_WORDS, _MOST_MESSAGES):
            messages = [
                systems.chat_message(t, t.text if t.speaker == t.role else t.line) | timed
                for t in turns[part]
            ]
            reply = self._add(session, f"{session.id}-{part.start}", "", messages=messages)
            if not (isinstance(reply, dict) and reply.get("success") is True):
                raise Rejected(f'The reply to /add lacks "success": true. It was {reply!r:.200}')
        self._quotations.add(session)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        return list(map(self._quotations.cited, super().recall(query, k)))
