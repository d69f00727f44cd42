"""Model requests and replies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

CHAT = "/chat/completions"
EMBEDDINGS = "/embeddings"
RERANK = "/rerank"
# The same yardstick for every memory and model.
CHARACTERS_PER_TOKEN = 4

_TAG = "(?:[a-z]+:)?(?:think|thinking|thoughts?|reason|reasoning|reflection|analysis|scratchpad)"
# Each way in which models set their thinking apart: how it opens, and how it closes.
_THINKING_MARKS = (
    (rf"<\|?{_TAG}(?: [^<>]*)?\|?>", rf"<\|?/{_TAG} *\|?>"),
    (r"\[THINK(?:ING)?\]", r"\[/THINK(?:ING)?\]"),
    ("<unused94>", "<unused95>"),
    ("◁think▷", "◁/think▷"),
    (r"<\|(?:begin_of_thought|START_THINKING)\|>", r"<\|(?:end_of_thought|END_THINKING)\|>"),
    (r"<\|channel\|> ?(?:analysis|commentary)", r"<\|channel\|> ?final[^<]*<\|message\|>"),
    (r"\A(?-i:analysis(?=[A-Z]))", "assistantfinal"),  # The same, without its special tokens.
    (r"<\|channel>thought", r"<channel\|>"),
    (r"\AHere(?: is|'s) my thought process:", "Here(?: is|'s) my response:"),
    (r"\AThinking\.\.\.\n", r"\.\.\.done thinking\."),
)
_OPENS, _CLOSES = ("|".join(marks) for marks in zip(*_THINKING_MARKS, strict=True))
_THINKING_MARK = re.compile(f"(?P<opens>{_OPENS})|{_CLOSES}", re.IGNORECASE)
_THINKING_FENCE = re.compile(r"\A\s*```(?:think|thinking)\n(.*?)(```|\Z)", re.DOTALL)
_ANSWER_MARK = re.compile(
    r"</?answer>|<\|(?:return|end|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>"
)


@dataclass(frozen=True)
class Model:
    """A model's name, and its own endpoint if it is not at the run's."""

    name: str
    base_url: str | None = None
    api_key_env: str | None = None
    path: str = CHAT


@dataclass(frozen=True)
class Request:
    model: Model
    # Names the work in the ledger, such as "read" or "hyde".
    stage: str
    body: Mapping[str, Any]
    # Another program's request: its reply is neither cached nor vetted.
    verbatim: bool = False


@dataclass(frozen=True)
class Reply:
    body: dict[str, Any]
    call_id: str
    ms: float
    usd: float | None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cached: bool = False
    # The server seems to have dropped part of the prompt.
    prompt_cut: bool = False
    # False for a reply from a batch, whose `ms` is 0 because its time is not known.
    timed: bool = True

    @property
    def text(self) -> str:
        return chat_text(self.body)

    @property
    def truncated(self) -> bool:
        """The reply ran into its token limit."""
        return finish_reason(self.body) == "length"


@dataclass(frozen=True)
class Workload:
    """The size of a run, for a component's `expected_calls`. Tokens are rough."""

    cases: int
    histories: int = 1
    sessions: int = 0
    turns: int = 0
    history_tokens: int = 0
    top_k: int = 0
    # Per case.
    question_tokens: int = 0
    context_tokens: int = 0
    # In all, when the judge is a model.
    judge_calls: int = 0


@dataclass(frozen=True)
class ExpectedCalls:
    stage: str
    model: Model
    calls: int
    # Per call.
    tokens_in: int
    tokens_out: int = 0
    # The limit that each call sets on its reply.
    max_tokens: int = 512


def chat(
    model: Model,
    prompt: str,
    *,
    stage: str,
    max_tokens: int,
    system: str | None = None,
    temperature: float | None = 0.0,
    **parameters: Any,
) -> Request:
    """`max_tokens` is for the visible reply: a reasoning model gets room to think on top."""
    messages = [{"role": "system", "content": system}] if system else []
    body = {
        "messages": [*messages, {"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "temperature": temperature,
        **parameters,
    }
    return Request(model, stage, {key: value for key, value in body.items() if value is not None})


def trial(model: Model) -> Request:
    """The smallest request that shows whether a model can be used."""
    if model.path == CHAT:
        return chat(model, "Reply with the word yes.", stage="preflight", max_tokens=16)
    if model.path == RERANK:
        return rerank(model, "yes", ["yes"], stage="preflight")
    return embeddings(model, ["yes"], stage="preflight")


def embeddings(model: Model, texts: Sequence[str], *, stage: str = "embed") -> Request:
    return Request(_at(model, EMBEDDINGS), stage, {"input": list(texts)})


def rerank(model: Model, query: str, documents: Sequence[str], *, stage: str = "rerank") -> Request:
    return Request(_at(model, RERANK), stage, {"query": query, "documents": list(documents)})


def _at(model: Model, path: str) -> Model:
    return Model(model.name, model.base_url, model.api_key_env, path)


def first_choice(body: Mapping[str, Any]) -> dict[str, Any]:
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    return choice if isinstance(choice, dict) else {}


def message(body: Mapping[str, Any]) -> dict[str, Any]:
    found = first_choice(body).get("message")
    return found if isinstance(found, dict) else {}


def finish_reason(body: Mapping[str, Any]) -> str | None:
    reason = first_choice(body).get("finish_reason")
    return reason if isinstance(reason, str) else None


def chat_text(body: Mapping[str, Any]) -> str:
    """The final answer: what is left of the reply without its thinking, finished or not."""
    content = _content(body)
    answer, start, is_thinking = "", 0, False
    for mark in _THINKING_MARK.finditer(content):
        if not is_thinking:
            # A chat template may write the opening mark itself, which leaves only the closing one.
            answer = answer + content[start : mark.start()] if mark["opens"] else ""
        start, is_thinking = mark.end(), bool(mark["opens"])
    return _ANSWER_MARK.sub("", answer if is_thinking else answer + content[start:]).strip()


def shows_thinking(body: Mapping[str, Any]) -> bool:
    return bool(_THINKING_MARK.search(_content(body)))


def starts_in_thought(body: Mapping[str, Any]) -> bool:
    first = _THINKING_MARK.search(_content(body))
    return bool(first and not first["opens"])


def _content(body: Mapping[str, Any]) -> str:
    reply = message(body)
    content = reply.get("content")
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and not part.get("thought"))
        said = (part for part in parts if str(part.get("type", "text")) in ("text", "output_text"))
        content = "".join(str(part.get("text", "")) for part in said)
    # A server that finds no end to the thinking may give it as the content too.
    is_copy = content in (reply.get("reasoning_content"), reply.get("reasoning"))
    is_unfinished = is_copy and finish_reason(body) == "length"
    if is_unfinished or not isinstance(content, str):
        return ""
    return _THINKING_FENCE.sub(r"<think>\1</think>", content).strip()


def prompt_text(body: Mapping[str, Any]) -> str:
    return "\n".join(str(each.get("content") or "") for each in body.get("messages", ()))


def rough_tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
