"""`run` and `resume`."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recallboard_runner import trust as trusting
from recallboard_runner.benchmarks.inventory import load_inventory, read_histories
from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.benchmarks.selection import select
from recallboard_runner.estimate import cap_advice
from recallboard_runner.files.text import working_in
from recallboard_runner.llm.client import LoopThread, ModelClient, open_client
from recallboard_runner.llm.failures import RunStopped
from recallboard_runner.llm.ledger import Ledger
from recallboard_runner.llm.session import (
    INTERRUPTED,
    describe_models,
    preflight,
    wait_for_batches,
    wait_for_calls,
)
from recallboard_runner.notices import say
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.run import resume as resuming
from recallboard_runner.run.manifest import new_manifest, planned_rows
from recallboard_runner.run.pool import Owner, Pool, ThreadPool
from recallboard_runner.run.scheduler import Scheduler
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import RunSpec, nest_settings
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import CACHE_FOLDER, store_path
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.writer import RunWriter

if TYPE_CHECKING:
    from recallboard_store.results import Summary

StoreLike = str | os.PathLike[str] | None

_RUN_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,119}", re.ASCII)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the run is safely stored."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is stored, and can be resumed.")
        self.run_id = run_id


def run(spec: RunSpec, store: StoreLike = None, *, progress: bool = False) -> "Summary":
    """Run a benchmark and return its summary. Check `status`: a stopped run is `incomplete`."""
    return _summary(store, lambda path: start_run(spec, path, progress=progress))


def resume(
    run: str,
    store: StoreLike = None,
    *,
    progress: bool = False,
    trust: bool = False,
    data: StoreLike = None,
    max_usd: float | None = None,
    concurrency: int | None = None,
    prices: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    batch: bool | None = None,
    rpm: float | None = None,
    tpm: float | None = None,
    base_url: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    settings: Mapping[str, Any] | None = None,
    benchmark: Any = None,
    memory: Any = None,
    reader: Any = None,
    judge: Any = None,
) -> "Summary":
    """Finish a run's pending and retryable cases.

    `max_usd` counts what the run has already spent, and `math.inf` removes the cap. `settings`
    gives the new place of a file, as in `{"benchmark.questions": "q.csv"}`. Pass a plug-in
    again if the run was given it as a Python object that cannot be imported.
    """
    changes = {name: value for name, value in locals().items() if name in RunSpec.model_fields}
    changes |= nest_settings((settings or {}).items())
    return _summary(
        store, lambda path: resume_run(run, path, changes, progress=progress, trust=trust)
    )


def _summary(store: StoreLike, work: Callable[[Path], str]) -> "Summary":
    load_environment()
    run_id = work(path := store_path(store))
    from recallboard_store.store import Store

    return Store(path).summary(run_id)


def start_run(spec: RunSpec, store: Path, *, progress: bool, run_id: str = "") -> str:
    if run_id and not _RUN_ID.fullmatch(run_id):
        raise InputError("A run id has only letters, digits, '.', '_' and '-'.")
    store, here = store.absolute(), Path.cwd()
    # A plug-in may change the working folder. It keeps its choice, but only for the run.
    with working_in(here):
        setup = resolve(spec)
        _check(setup)
        with working_in(here):
            data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
            plan = load_inventory(spec.benchmark, setup.benchmark, data)
            selection = select(plan, setup.benchmark, setup.spec)
            manifest = new_manifest(spec, setup, data, plan, selection)
        manifest.run_id = run_id
        with RunWriter.create(
            store, manifest, planned_rows(selection, setup.spec.repeat)
        ) as writer:
            trusting.trust(store, manifest)
            return _execute(setup, data, writer, progress, is_new=True)


def resume_run(
    run: str, store: Path, changes: Mapping[str, Any], *, progress: bool, trust: bool = False
) -> str:
    """`changes` are spec fields. Those that are None stay as they were."""
    from recallboard_store.store import Store

    load_environment()
    folder = store.absolute() / Store(store).resolve(run)
    if Manifest.load(folder).status == "complete":
        return folder.name
    with RunWriter.reopen(folder) as writer:
        manifest = writer.manifest
        if manifest.status == "complete":  # Another process has just finished it.
            return folder.name
        trusting.require_trust(store, manifest, trust)
        spec, changed = resuming.spec_to_resume(writer, changes)
        # Plug-ins and prompt files may have been named relative to where the run began.
        with working_in(manifest.working_folder):
            setup = resolve(spec, apply_preset=False)
            _check(setup)
            data = resuming.check_unchanged(setup, writer)
            manifest.spec |= setup.spec.model_dump(mode="json", include=changed)
            trusting.trust(store, manifest)
            return _execute(setup, data, writer, progress, is_new=False)


def _check(setup: Setup) -> None:
    setup.check()
    if (setup.spec.workers or setup.spec.scheduler) and not find_spec("distributed"):
        raise InputError("Workers need the dask extra: pip install '.[dask]' in the checkout.")
    if setup.spec.scheduler:
        from recallboard_runner.run.cluster import connect

        connect(setup.spec).close()


def _make_pool(owner: Owner) -> Pool:
    if not (owner.spec.workers or owner.spec.scheduler):
        return ThreadPool(owner)
    from recallboard_runner.run.cluster import ClusterPool

    return ClusterPool(owner)


def _execute(setup: Setup, data: Path, writer: RunWriter, progress: bool, *, is_new: bool) -> str:
    manifest = writer.manifest
    folder = writer.folder.parent / CACHE_FOLDER if setup.spec.cache else None
    ledger = Ledger(writer.journal)
    with open_client(setup.spec, ledger, folder, manifest.warnings.append) as (client, loop):
        try:
            _try_models(setup, client, loop, manifest)
        except InputError:
            if is_new:
                writer.discard()
            raise
        try:
            writer.mark_running()
            if progress:
                say(f"Run {manifest.run_id}")
            # With --batch, each pass queues the calls whose replies the next pass will find.
            while True:
                wait_for_batches(client, loop)
                scheduler = Scheduler(setup, writer, client, loop, folder, show_progress=progress)
                scheduler.run(read_histories(manifest.benchmark, setup.benchmark, data), _make_pool)
                if scheduler.stopped or not client.batches.queued:
                    break
            manifest.models |= describe_models(client)
            writer.finish(_explained_stop(scheduler, setup, client))
        except KeyboardInterrupt:
            raise Interrupted(manifest.run_id) from None
        except StoreError as error:
            remedy = f"Continue with: recallboard resume {manifest.run_id}"
            raise StoreError(f"{error} {remedy}") from error
    if scheduler.stop_reason == INTERRUPTED and manifest.status != "complete":
        raise Interrupted(manifest.run_id)
    return manifest.run_id


def _try_models(setup: Setup, client: ModelClient, loop: LoopThread, manifest: Manifest) -> None:
    """A run that stops here is still stored, with the reason, ready to be resumed."""
    try:
        # Serving imports the SDK, which must not race with the imports below.
        for model in setup.models():
            client.serve(model)
        trials = loop.submit(preflight(client, setup.models(), manifest.models))
        # What the summary needs is imported now, because no latency is being measured yet.
        for module in ("recallboard_store.store", "scipy.special"):
            import_module(module)
        with suppress(RunStopped):
            trials.result()
    except KeyboardInterrupt:
        if not wait_for_calls(client, loop):
            loop.cancel_all()
    manifest.models |= describe_models(client)


def _explained_stop(scheduler: Scheduler, setup: Setup, client: ModelClient) -> str | None:
    """A stop at the cap also says what cap is enough."""
    reason, progress = scheduler.stop_reason, scheduler.progress
    if not client.budget.refused or reason == INTERRUPTED:
        return reason
    return f"{reason} {cap_advice(setup.spec, client, progress.done, progress.total)}".strip()
