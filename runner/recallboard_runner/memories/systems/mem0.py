"""Mem0's open-source library, with a Qdrant store of its own for each history."""

import logging
import os
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter, model_validator

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import Workload
from recallboard_runner.embeddings import model_file
from recallboard_runner.llm import DEFAULT_MODEL
from recallboard_runner.memories import systems
from recallboard_runner.memories.systems import metering
from recallboard_runner.memories.systems.daemon import (
    NO_TELEMETRY,
    installed_version,
    temporary_folder,
)
from recallboard_runner.memories.systems.metering import LOCAL_EMBEDDER, ModelChoice, System
from recallboard_runner.memories.systems.metering.proxy import MeteringProxy, loopback_exemption
from recallboard_runner.secrets import describe
from recallboard_runner.words import COMMON_WORDS, batches
from recallboard_store.errors import InputError, RecallboardError, Remedy, Setting

_KEYWORD_MODEL = "Qdrant/bm25"
_SPACY_MODEL = "en_core_web_sm"
# Its instructions, with the ten earlier messages and ten stored facts that go with them.
_EXTRACTION_PROMPT_TOKENS = 9_500
# Of one extraction's new messages. The facts in more would not fit its reply of 2,000 tokens.
_GROUP_CHARACTERS = 8_000
_EVERYTHING = 1_000_000


def _keyword_encoder() -> tuple[Any, str]:
    """The encoder and its name. Its model is only a stop list, so another can stand in."""
    from fastembed import SparseTextEmbedding

    with temporary_folder() as spare:
        try:
            folder, name = model_file(_KEYWORD_MODEL, "main", "english.txt").parent, "keywords"
        except RecallboardError:
            folder, name = Path(spare), "keywords (NLTK's stop list)"
            (folder / "english.txt").write_text("\n".join(sorted(COMMON_WORDS)), encoding="utf-8")
        encoder = SparseTextEmbedding(_KEYWORD_MODEL, spare, specific_model_path=str(folder))
    list(encoder.embed(["Mem0 hides a failure of this call."]))
    return encoder, name


class _Parts:
    """Those that Mem0 would go on without, unasked."""

    def __init__(self) -> None:
        from mem0.utils import spacy_models

        self.missing: dict[str, str] = {}
        try:
            self.keywords, *self.working = _keyword_encoder()
        except Exception as error:
            # False is how Mem0 marks an encoder that it should not try to load.
            self.keywords, self.working = False, []
            self.missing["no keyword search"] = (
                f"fastembed's encoder did not load ({describe(error)}). In your Recallboard "
                "checkout, run: pip install '.[mem0]'"
            )
        if not (find_spec("spacy") and find_spec(_SPACY_MODEL)):
            # Otherwise Mem0 runs pip in the middle of a history.
            spacy_models._load_failed_full = spacy_models._load_failed_lemma = True
        if spacy_models.get_nlp_full() and spacy_models.get_nlp_lemma():
            self.working.append("spaCy")
        else:
            self.missing["no spaCy"] = (
                f"Without spaCy and {_SPACY_MODEL}, keywords are not lemmatised and entities give "
                "no boost. In your Recallboard checkout, run: make mem0-spacy"
            )


class Mem0(System):
    class Options(base.Options):
        infer: bool = Field(False, description="Extract facts with a model; on if llm is given")
        llm: ModelChoice | None = Field(None, description="The extracting model")
        embedder: ModelChoice = LOCAL_EMBEDDER
        messages: int = Field(2, ge=1, description="In one extraction; 2 in its makers' benchmark")

        @model_validator(mode="before")
        @classmethod
        def _llm_implies_inference(cls, given: Any) -> Any:
            given = {"infer": bool(given.get("llm")), **given}
            infers = TypeAdapter(bool).validate_python(given["infer"])  # It may be "no".
            return given if infers else given | {"llm": None}

    @classmethod
    def check(cls, options: Options) -> None:
        installed_version("mem0ai", "mem0")
        if options.infer and not options.llm:
            remedy = Remedy("Add {}.", Setting("set", f"llm={DEFAULT_MODEL}"))
            raise InputError("Mem0's inference needs a model.", remedy=remedy)
        if os.environ.get("OPENROUTER_API_KEY") and options.infer:
            raise InputError(
                "With OPENROUTER_API_KEY set, Mem0 sends its calls past the metering proxy. "
                "Keep that key under another name, and give it as llm.api_key_env."
            )

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        label = "inference" if options.infer else "no inference"
        return Capabilities(label=label, max_parallel=4 if cls.models(options) else 1)

    @classmethod
    def extractions(cls, options: Options, workload: Workload) -> tuple[int, int]:
        by_count = (workload.turns + workload.sessions * (options.messages - 1)) // options.messages
        by_size = 4 * workload.history_tokens // _GROUP_CHARACTERS
        return max(by_count, by_size), _EXTRACTION_PROMPT_TOKENS

    def __init__(self, options: Options, context: MemoryContext) -> None:
        self._infer, self._group_size = options.infer, options.messages
        self._user = systems.new_namespace()
        with context.waiting(), ExitStack() as stack:
            self._memory = self._open(options, context, stack)
            self._opened = stack.pop_all()

    def _open(self, options: Options, context: MemoryContext, stack: ExitStack) -> Any:
        home = context.shared("mem0 home", temporary_folder).name  # Written on import.
        os.environ.update(
            NO_TELEMETRY | loopback_exemption(), MEM0_TELEMETRY="False", MEM0_DIR=home
        )
        from mem0 import Memory

        logging.getLogger("mem0").setLevel(logging.ERROR)  # `missing_parts` has its warnings.
        self._parts = context.shared("mem0 parts", _Parts)
        version = installed_version("mem0ai", "mem0")
        self.version = " +".join([f"mem0ai {version}", *self._parts.working])
        folder = stack.enter_context(temporary_folder())
        self._proxy = proxy = MeteringProxy(context, self.models(options))
        stack.callback(proxy.close)
        size = metering.dimensions(context, options.embedder)

        def through_proxy(choice: ModelChoice | None) -> dict[str, Any]:
            endpoint = {"api_key": proxy.key, "openai_base_url": proxy.url}
            return {"provider": "openai", "config": {"model": choice and choice.model, **endpoint}}

        store = {"path": f"{folder}/qdrant", "embedding_model_dims": size, "on_disk": True}
        memory = Memory.from_config(
            {
                "llm": through_proxy(options.llm),
                "embedder": through_proxy(options.embedder),
                "vector_store": {"provider": "qdrant", "config": store},
                "history_db_path": f"{folder}/history.db",
            }
        )
        for part in (memory, memory.vector_store.client, memory.embedding_model.client):
            stack.callback(part.close)
        memory.vector_store._bm25_encoder = self._parts.keywords
        if "spaCy" in self._parts.working:
            memory.entity_store._bm25_encoder = self._parts.keywords
        return memory

    @property
    def missing_parts(self) -> dict[str, str]:
        return self._parts.missing | self._proxy.missing_parts()

    def add(self, session: Session) -> None:
        if not self._infer:
            for turn in systems.spoken(session):
                self._add([{"role": "user", "content": turn.line}], turn.id, session)
            return
        for group in _groups(session, self._group_size):
            self._proxy.note_extraction(bool(self._add(group, session.id, session)))

    def _add(self, messages: list[dict[str, str]], source: str, session: Session) -> Any:
        date = systems.iso(session.date)
        metadata = systems.present(source=source, created_at=date, dated=bool(date))
        reply = self._memory.add(messages, user_id=self._user, metadata=metadata, infer=self._infer)
        return reply["results"]

    def recall(self, query: Query, k: int) -> list[Recalled]:
        return _items(self._memory.search(query.text, top_k=k, filters={"user_id": self._user}))

    def stored(self) -> list[Recalled]:
        return _items(self._memory.get_all(top_k=_EVERYTHING, filters={"user_id": self._user}))

    def close(self) -> None:
        self._opened.close()


def _groups(session: Session, most: int) -> Iterator[list[dict[str, str]]]:
    parts = [
        replace(turn, text=part)
        for turn in systems.spoken(session)
        for part in textwrap.wrap(turn.text, _GROUP_CHARACTERS, replace_whitespace=False)
    ]
    for group in batches((len(part.text) for part in parts), _GROUP_CHARACTERS, most):
        # Its prompt gives today as the date of every conversation.
        yield [
            systems.chat_message(turn, systems.dated(turn.line, session.date))
            for turn in parts[group]
        ]


def _items(reply: dict[str, Any]) -> list[Recalled]:
    return [
        Recalled(
            hit["memory"],
            [hit["metadata"]["source"]],
            hit.get("score"),
            systems.from_iso(hit["created_at"]) if hit["metadata"]["dated"] else None,
        )
        for hit in reply["results"]
    ]
