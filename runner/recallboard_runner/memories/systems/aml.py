"""A server that keeps the Agent Memory Leaderboard's contract: `POST /add` and `POST /search`."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import MemoryContext, Query, Recalled, Session, Turn
from recallboard_runner.memories.systems import transcript as text
from recallboard_runner.memories.systems.http import Description, HttpMemory
from recallboard_runner.memories.systems.metering import Cost
from recallboard_runner.memories.systems.service import Rejected
from recallboard_runner.secrets import read_key

# The leaderboard ends a request at whichever comes first.
_MOST_MESSAGES = 20
_MOST_WORDS = 2_000
_ROUTES = {
    "wait": False,  # By the contract, a write is searchable once it is answered.
    "add": {
        "path": "/add",
        "per": "session",
        "body": {
            "request_id": "{namespace}-{id}",
            "user_id": "{namespace}",
            "session_id": "{session_id}",
            "messages": "{messages}",
        },
    },
    "recall": {
        "path": "/search",
        "body": {"query": "{query}", "user_id": "{namespace}", "top_k": "{k}"},
        "results": "data",
        "text": "content",
        "score": "score",
        "date": "created_at",
    },
}


class AmlOptions(base.Options):
    url: base.Url = Field(description="Where /add and /search are; its key is in AML_API_KEY")
    cost: Cost = "unknown"
    proxy_port: int = Field(8765, ge=1, le=65_535, description="For cost=metered")


class Aml(HttpMemory):
    """The ids in its results are its own, so a result cites the turns that it quotes."""

    Options = AmlOptions

    @classmethod
    def describe(cls, options: AmlOptions) -> Description:
        named = {"name": urlsplit(options.url).netloc, "version": "AML contract"}
        return Description.model_validate(_ROUTES | named | options.model_dump())

    @classmethod
    def headers(cls, description: Description) -> dict[str, str]:
        """An entrant may choose either."""
        key = read_key("AML_API_KEY")
        return {"Authorization": f"Bearer {key}", "X-Api-Key": key} if key else {}

    def __init__(self, options: AmlOptions, context: MemoryContext) -> None:
        super().__init__(options, context)
        self._quotations = text.Quotations()

    def add(self, session: Session) -> None:
        moment = int(text.in_utc(session.date).timestamp() * 1000) if session.date else None
        for number, turns in enumerate(_requests(text.spoken(session))):
            messages = [
                text.present(
                    role="assistant" if turn.role == "assistant" else "user",
                    content=turn.text if turn.speaker == turn.role else turn.line,
                    timestamp=moment,
                )
                for turn in turns
            ]
            reply = self._add(session, f"{session.id}-{number}", "", messages=messages)
            if not (isinstance(reply, dict) and reply.get("success") is True):
                raise Rejected(f'The reply to /add lacks "success": true. It was {reply!r:.200}')
        self._quotations.add(session)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        return list(map(self._quotations.cited, super().recall(query, k)))


def _requests(turns: list[Turn]) -> Iterator[list[Turn]]:
    start = words = 0
    for at, turn in enumerate(turns):
        words += (size := len(turn.text.split()))
        if at > start and (at - start == _MOST_MESSAGES or words > _MOST_WORDS):
            yield turns[start:at]
            start, words = at, size
    if turns:
        yield turns[start:]
