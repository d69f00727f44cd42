"""`run` and `resume`."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.benchmarks.plan import load_plan, read_histories
from recallboard_runner.benchmarks.selection import select
from recallboard_runner.engine.execution import INTERRUPTED, Execution
from recallboard_runner.engine.provenance import (
    changes_since,
    new_manifest,
    planned_rows,
    prompt_hashes,
)
from recallboard_runner.models.cache import ReplyCache
from recallboard_runner.models.client import ModelClient
from recallboard_runner.models.failures import RunStopped
from recallboard_runner.models.ledger import Ledger
from recallboard_runner.models.loop_thread import LoopThread
from recallboard_runner.models.preflight import describe_models, preflight
from recallboard_runner.notices import say
from recallboard_runner.secrets import load_environment
from recallboard_runner.setup import Setup, resolve
from recallboard_runner.spec import RunSpec, parse_spec
from recallboard_store.atomic import writing_to
from recallboard_store.errors import InputError, StoreError
from recallboard_store.location import CACHE_FOLDER, store_path
from recallboard_store.manifest import Manifest
from recallboard_store.writer import RunWriter

StoreLike = str | os.PathLike[str] | None

_RUN_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,119}", re.ASCII)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the run is safely stored."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is stored, and can be resumed.")
        self.run_id = run_id


def run(spec: RunSpec, store: StoreLike = None, *, progress: bool = False) -> dict[str, Any]:
    """Run a benchmark and return its summary. Check `status`: a stopped run is `incomplete`."""
    path = store_path(store)
    return _summary(path, start_run(spec, path, progress=progress))


def resume(
    run: str,
    store: StoreLike = None,
    *,
    progress: bool = False,
    data: StoreLike = None,
    max_usd: float | None = None,
    concurrency: int | None = None,
) -> dict[str, Any]:
    """Finish a run's pending and retryable cases. `max_usd` counts what it has already spent."""
    path = store_path(store)
    changes = {"data": data, "max_usd": max_usd, "concurrency": concurrency}
    return _summary(path, resume_run(run, path, changes, progress=progress))


def _summary(store: Path, run_id: str) -> dict[str, Any]:
    from recallboard_store.store import Store

    return Store(store).summary(run_id)


def start_run(spec: RunSpec, store: Path, *, progress: bool, run_id: str = "") -> str:
    if run_id and not _RUN_ID.fullmatch(run_id):
        raise InputError("A run id has only letters, digits, '.', '_' and '-'.")
    if run_id and (store / run_id).exists():
        raise InputError(f"Run {run_id} already exists in {store}.")
    setup = resolve(spec)
    _check(setup)
    data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
    plan = load_plan(spec.benchmark, setup.benchmark, data)
    selection = select(plan, setup.benchmark, setup.spec)
    manifest = new_manifest(spec, setup, data, plan, selection)
    manifest.run_id = run_id
    with writing_to(store):
        store.mkdir(parents=True, exist_ok=True)
    with _connected(setup, store, manifest, Ledger()) as connection:
        manifest.models = describe_models(connection.client)
        with RunWriter.create(
            store, manifest, planned_rows(selection, setup.spec.repeat)
        ) as writer:
            return _carry_out(setup, data, writer, connection, progress)


def resume_run(run: str, store: Path, changes: dict[str, Any], *, progress: bool) -> str:
    from recallboard_store.store import Store

    load_environment()  # Before any change of folder.
    run_id = Store(store).resolve(run)
    if Manifest.load(store / run_id).status == "complete":
        return run_id
    changes = {key: value for key, value in changes.items() if value is not None}
    if "data" in changes:
        changes["data"] = Path(changes["data"]).expanduser().absolute()
    with RunWriter.reopen(store / run_id) as writer, _working_folder(writer.manifest):
        manifest = writer.manifest
        if manifest.status == "complete":
            return run_id
        _check_resumable(writer)
        if changes.keys() & {"workers", "scheduler"}:
            changes = {"workers": None, "scheduler": None} | changes
        if "prices" in changes:
            changes["prices"] = manifest.spec["prices"] | changes["prices"]
        setup = resolve(parse_spec(manifest.spec | changes), apply_preset=False)
        _check(setup)
        data = _same_inputs(setup, manifest)
        manifest.warnings += [
            each for each in changes_since(manifest, setup) if each not in manifest.warnings
        ]
        manifest.spec |= setup.spec.model_dump(mode="json", include=set(changes))
        ledger = Ledger(writer.journal)
        with _connected(setup, store, manifest, ledger) as connection:
            writer.mark_running()
            return _carry_out(setup, data, writer, connection, progress)


def _check(setup: Setup) -> None:
    setup.check()
    if setup.spec.workers or setup.spec.scheduler:
        from importlib.util import find_spec

        if not find_spec("distributed"):
            raise InputError("Workers need the dask extra: pip install '.[dask]' in the checkout.")
    if setup.spec.scheduler:
        from recallboard_runner.engine.cluster import connect

        connect(setup.spec).close()


def _check_resumable(writer: RunWriter) -> None:
    manifest = writer.manifest
    if manifest.origin != "measured" or manifest.parent_run:
        raise InputError(
            f"Run {manifest.run_id} was imported or rejudged, so there is nothing to resume. "
            "Run that command again."
        )
    if not writer.journal.path("plan").exists():
        raise StoreError(
            f"Run {manifest.run_id} has lost its journal folder, so it cannot be resumed. "
            "Restore the folder from a copy, or start the run again."
        )


def _working_folder(manifest: Manifest) -> Any:
    """Plug-ins and prompt files may have been named relative to where the run began."""
    folder = manifest.working_folder
    return chdir(folder) if folder and Path(folder).is_dir() else nullcontext()


def _same_inputs(setup: Setup, manifest: Manifest) -> Path:
    data = find_data(manifest.benchmark, setup.benchmark, setup.spec.data)
    if load_plan(manifest.benchmark, setup.benchmark, data).checksum != manifest.dataset_checksum:
        raise InputError(
            f"{data} is not the data that this run began on. Give the original with --data."
        )
    judge_id = setup.judge.id if setup.judge else None
    if (judge_id, prompt_hashes(setup)) != (manifest.judge_id, manifest.prompt_hashes):
        raise InputError(
            "The judge or a prompt has changed since this run began, and one run cannot mix two. "
            "Restore it, or start a new run: the cache keeps the replies that still apply."
        )
    return data


@dataclass(frozen=True)
class _Connection:
    client: ModelClient
    loop: LoopThread
    cache_folder: Path | None


@contextmanager
def _connected(
    setup: Setup, store: Path, manifest: Manifest, ledger: Ledger
) -> Iterator[_Connection]:
    folder = store / CACHE_FOLDER if setup.spec.cache else None
    cache = ReplyCache(folder, manifest.warnings.append) if folder else None
    with ExitStack() as stack:
        loop, client = LoopThread(), ModelClient(setup.spec, ledger, cache)
        stack.callback(loop.close)
        stack.callback(lambda: loop.run(client.close()))
        models = setup.models()
        # Serving imports the SDK, which must not race with the imports below.
        for model in models:
            client.serve(model)
        trials = loop.submit(preflight(client, models, manifest.models))
        _import_what_finishing_needs()
        # A run that stops here is still stored, with the reason, ready to be resumed.
        with suppress(RunStopped):
            trials.result()
        yield _Connection(client, loop, folder)


def _import_what_finishing_needs() -> None:
    """While the trial calls are out: the one wait in a run when no latency is being measured."""
    for module in ("recallboard_store.store", "scipy.special"):
        import_module(module)


def _carry_out(
    setup: Setup, data: Path, writer: RunWriter, connection: _Connection, progress: bool
) -> str:
    client, manifest = connection.client, writer.manifest
    if progress:
        say(f"Run {manifest.run_id}")
    client.ledger.write_to(writer.journal)
    execution = Execution(setup, writer, client, connection.loop, connection.cache_folder)
    try:
        histories = read_histories(manifest.benchmark, setup.benchmark, data)
        execution.carry_out(histories, show_progress=progress)
        manifest.models = describe_models(client)
        writer.finish(execution.stop_reason)
    except KeyboardInterrupt:
        raise Interrupted(manifest.run_id) from None
    except StoreError as error:
        raise StoreError(f"{error} Continue with: recallboard resume {manifest.run_id}") from error
    if execution.stop_reason == INTERRUPTED and manifest.status != "complete":
        raise Interrupted(manifest.run_id)
    return manifest.run_id
