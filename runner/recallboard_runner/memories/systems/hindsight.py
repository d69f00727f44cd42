"""Hindsight: a bank for each history, on the user's server or on one that the run starts."""

import os
import secrets
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from recallboard_runner.contracts import (
    Capabilities,
    MemoryContext,
    Query,
    Recalled,
    Session,
    TransientError,
)
from recallboard_runner.contracts.requests import Workload
from recallboard_runner.embeddings import cores, model_file
from recallboard_runner.embeddings.minilm import CrossEncoder
from recallboard_runner.memories import systems
from recallboard_runner.memories.systems import metering
from recallboard_runner.memories.systems.daemon import Daemon, bare_environment
from recallboard_runner.memories.systems.metering import LOCAL_EMBEDDER, ModelChoice, System
from recallboard_runner.memories.systems.metering.proxy import MeteringProxy
from recallboard_runner.memories.systems.service import Service, service_capabilities, wait_for
from recallboard_runner.options import Options, Url
from recallboard_runner.secrets import read_key
from recallboard_store.errors import InputError, RecallboardError, Remedy, Setting

_API = "venv/bin/hindsight-api"
_DATABASE = "postgres/bin/postgres"
_OWN_RERANKER = "hindsight-ai/hs-rerank-1"
_TOKENIZER_FILES = ("config.json", "tokenizer_config.json", "tokenizer.json")
_RERANKER_FILES = (*_TOKENIZER_FILES, "onnx/model.onnx")
_NO_RERANKER = {"no reranker": "Its makers run it with one, or neighbours outrank its best hits."}
# It takes a token limit and no k. A chunk has at most about this many tokens.
_TOKENS_PER_RESULT = 800
_EXTRACTION_PROMPT_TOKENS = 2_500


class ServerOptions(Options):
    home: Path = Field(Path(".tools/hindsight"), description="Where `make hindsight` put it")
    llm: ModelChoice | None = None
    embedder: ModelChoice = LOCAL_EMBEDDER
    reranker: Literal["own", "ms-marco", "none"] = Field("own", description="Its cross-encoder")
    candidates: int = Field(300, ge=1, description="How many hits it reranks; 300 is its default")


class HindsightServer:
    """Starts in `serve`: it embeds as it starts, which blocks while a shared object is made."""

    def __init__(self, options: ServerOptions) -> None:
        self._options, self._url = options, ""
        self._missing: dict[str, str] = {}
        self._opened = ExitStack()
        self.close = self._opened.close

    def serve(self, context: MemoryContext) -> str:
        """Its address. From each call on, `context` pays."""
        with context.waiting():
            self._url = self._url or self._start(context)
        self._proxy.context = context
        return self._url

    def missing_parts(self) -> dict[str, str]:
        return self._missing | self._proxy.missing_parts()

    def _start(self, context: MemoryContext) -> str:
        options, home = self._options, self._options.home.absolute()
        metering.embed(context, options.embedder.served, ["trial"])  # It fails more clearly here.
        self._proxy = proxy = MeteringProxy(context, System.models(options))
        database, api = Daemon("PostgreSQL"), Daemon("Hindsight")
        for part in (proxy, database, api):
            self._opened.callback(part.close)
        settings = {
            "DATABASE_URL": _start_database(home, database),
            "HOST": "127.0.0.1",
            "PORT": str(api.port),
            "MCP_ENABLED": "false",
            "LOG_LEVEL": "warning",
            "SKIP_LLM_VERIFICATION": "true",
            "LLM_PROVIDER": "openai",
            "LLM_MODEL": options.llm.model if options.llm else "none",
            "LLM_BASE_URL": proxy.url,
            "LLM_API_KEY": proxy.key,
            "EMBEDDINGS_PROVIDER": "openai",
            "EMBEDDINGS_OPENAI_MODEL": options.embedder.model,
            "EMBEDDINGS_OPENAI_BASE_URL": proxy.url,
            "EMBEDDINGS_OPENAI_API_KEY": proxy.key,
            "RERANKER_MAX_CANDIDATES": str(options.candidates),
            **self._reranker_settings(api.folder),
        }
        environment = {f"HINDSIGHT_API_{name}": value for name, value in settings.items()}
        environment["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        (api.folder / ".env").touch()  # Else one in a folder above would override all this.
        api.start([home / _API], environment, lambda: api.answers("/health"))
        return api.url

    def _reranker_settings(self, folder: Path) -> dict[str, str]:
        if self._options.reranker == "none":
            self._missing = _NO_RERANKER
            return {"RERANKER_PROVIDER": "rrf"}
        model, settings = None, {"TIMEOUT": "0"}  # Past a time limit it stops reranking.
        try:
            if self._options.reranker == "own":
                *_, model = (model_file(_OWN_RERANKER, "main", name) for name in _RERANKER_FILES)
                tokenizer = model.parent.parent
        except RecallboardError as error:
            self._missing = {"stand-in reranker": f"{error} {CrossEncoder.name} stands in."}
        if model is None:
            *_, last = map(CrossEncoder.file, _TOKENIZER_FILES)
            model, tokenizer = folder / "reranker.onnx", last.parent
            model.write_bytes(CrossEncoder.graph())
            settings |= {"BATCH_SIZE": "1", "THREADS": str(cores())}
        settings |= {"MODEL_PATH": str(model), "TOKENIZER_NAME_OR_PATH": str(tokenizer)}
        named = {f"RERANKER_ONNX_{name}": value for name, value in settings.items()}
        return named | {"RERANKER_PROVIDER": "onnx"}


def _start_database(home: Path, daemon: Daemon) -> str:
    programs, password = (home / _DATABASE).parent, secrets.token_hex(16)
    (daemon.folder / "password").write_text(password)
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    if user:
        for path in (daemon.folder, daemon.folder / "password"):
            shutil.chown(path, user)
    flags = "-D data -U hindsight -E UTF8 --no-sync --auth=scram-sha-256 --pwfile=password"
    made = subprocess.run(
        [programs / "initdb", *flags.split()],
        cwd=daemon.folder,
        env=bare_environment(daemon.folder),
        user=user,
        capture_output=True,
        text=True,
    )
    if made.returncode:
        raise RecallboardError(f"PostgreSQL could not be set up: {made.stderr.strip()[-400:]}")
    address = ["-h", "127.0.0.1", "-p", str(daemon.port)]
    daemon.start(
        [programs / "postgres", "-D", "data", *address, "-k", ""],
        {},
        lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0,
        stop_signal=signal.SIGINT,
        user=user,
    )
    return f"postgresql://hindsight:{password}@127.0.0.1:{daemon.port}/postgres"


class Hindsight(Service, System):
    class Options(ServerOptions):
        mode: Literal["chunks", "facts"] = Field("chunks", description="facts needs a model")
        budget: Literal["low", "mid", "high"] = Field("mid", description="Effort of each recall")
        url: Url | None = Field(None, description="A running server; else one is started")

    @classmethod
    def check(cls, options: Options) -> None:
        given = options.model_dump(exclude_defaults=True).keys() & ServerOptions.model_fields
        if options.url and (unused := " and ".join(sorted(given - {"home"}))):
            raise InputError(f"A Hindsight at a url has its own models. Drop {unused}.")
        if not options.url and not all((options.home / at).exists() for at in (_API, _DATABASE)):
            install = Remedy("Run `make hindsight` in your Recallboard checkout.")
            point = Remedy("Or give a running server with {}.", Setting("set", "url=ADDRESS"))
            raise InputError(f"Hindsight is not in {options.home}.", remedy=[install, point])
        if not options.url and (options.mode == "facts") != bool(options.llm):
            raise InputError("Hindsight needs mode=facts and llm=MODEL together, or neither.")

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        label: list[str] = [options.mode]
        if options.reranker == "ms-marco":
            label.append("ms-marco reranker")
        if "candidates" in options.model_dump(exclude_defaults=True):
            label.append(f"{options.candidates} candidates")
        return service_capabilities(options.url, label=", ".join(label))

    @classmethod
    def extractions(cls, options: Options, workload: Workload) -> tuple[int, int]:
        chunks = workload.sessions + workload.history_tokens // _TOKENS_PER_RESULT
        return chunks, _EXTRACTION_PROMPT_TOKENS

    def __init__(self, options: Options, context: MemoryContext) -> None:
        self._options = options
        self._missing: dict[str, str] = {}
        self._server: HindsightServer | None = None
        self._sample: str | None = None
        self._backlogs: set[tuple[str, ...]] = set()
        self._checked = not options.url
        url, key = options.url, read_key("HINDSIGHT_API_KEY")
        if url is None:
            self._server = context.shared(f"hindsight {options}", lambda: HindsightServer(options))
            url, key = self._server.serve(context), None
        super().__init__(
            "Hindsight", url, context, {"Authorization": f"Bearer {key}"} if key else {}
        )
        self.version = f"Hindsight {self.call('GET', '/version')['api_version']}"
        self._bank = f"/v1/default/banks/{systems.new_namespace()}"
        self.call("PUT", self._bank, {})
        self._made.append(self._bank)
        if options.mode == "chunks":
            without_llm = {"retain_extraction_mode": "chunks", "enable_observations": False}
            try:
                self.call("PATCH", f"{self._bank}/config", {"updates": without_llm})
            except BaseException:
                self.close()
                raise

    @property
    def missing_parts(self) -> dict[str, str]:
        return self._server.missing_parts() if self._server else self._missing

    def add(self, session: Session) -> None:
        turns = systems.spoken(session)
        if not turns:
            return
        self._sample = turns[0].line
        parts = {turn.id: turn.line for turn in turns}
        if self._options.mode == "facts":
            parts = {session.id: systems.transcript(session)}
        timestamp = systems.iso(session.date) or "unset"
        items = [
            {"content": content, "document_id": source, "timestamp": timestamp}
            for source, content in parts.items()
        ]
        self.call("POST", f"{self._bank}/memories", {"items": items, "async": False})

    def wait_until_indexed(self, timeout: float) -> None:
        """Writes are synchronous, but it consolidates them afterwards."""
        wait_for(self._is_idle, timeout, "Hindsight's background work", self._backlogs)
        if failed := self._operations("failed"):
            raise TransientError(f"Hindsight failed afterwards: {failed[0]['error_message']}")
        if self._sample and not self._checked:
            with self._context.waiting():
                self._check_reranker(self._sample)

    def _check_reranker(self, sample: str) -> None:
        """A server does not list its reranker, but without one its hits have no such score."""
        body = {"query": sample[:200], "budget": "low"}
        hits = self.call("POST", f"{self._bank}/memories/recall", body)["results"]
        scores = [hit["scores"] for hit in hits if hit.get("scores")]
        if scores and all(each.get("reranker") is None for each in scores):
            self._missing = _NO_RERANKER
        self._checked = bool(hits)

    def _is_idle(self) -> bool:
        # Pending twice, since work that is being processed can queue more as it ends.
        found = map(self._operations, ("pending", "processing", "pending"))
        self._backlogs.add(backlog := tuple(str(each.get("id")) for some in found for each in some))
        return not backlog

    def _operations(self, status: str) -> Any:
        return self.call("GET", f"{self._bank}/operations", query={"status": status})["operations"]

    def recall(self, query: Query, k: int) -> list[Recalled]:
        body = systems.present(
            query=query.text,
            budget=self._options.budget,
            max_tokens=k * _TOKENS_PER_RESULT,
            query_timestamp=systems.iso(query.date),
        )
        hits = self.call("POST", f"{self._bank}/memories/recall", body)["results"]
        return [
            Recalled(
                hit["text"],
                [hit["document_id"]] if hit.get("document_id") else [],
                date=systems.from_iso(hit.get("mentioned_at")),
            )
            for hit in hits[:k]
        ]
