"""Runs a benchmark. To follow a case, read `api`, `scheduler`, `history` and `case`."""

import math
import os
import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recallboard_runner import say
from recallboard_runner import trust as trusting
from recallboard_runner.benchmarks.selection import histories_of, narrowed, prepare
from recallboard_runner.estimate import cap_advice, estimate, forecast
from recallboard_runner.files import working_in
from recallboard_runner.llm.forecast import approve
from recallboard_runner.llm.session import open_session
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.run import resuming
from recallboard_runner.run.manifest import new_manifest, planned_rows, watch_opened_files
from recallboard_runner.run.pool import Assignment, Owner, Pool, ThreadPool
from recallboard_runner.run.scheduler import Scheduler, preload_writing
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import RunSpec, nest_settings
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import CACHE_FOLDER, store_path
from recallboard_store.format.journal import Journal
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.writer import RunWriter

if TYPE_CHECKING:
    from recallboard_store.results import Summary


StoreLike = str | os.PathLike[str] | None

_COUNTS = ("n", "calls", "tokens_in", "tokens_out")
_RUN_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,119}", re.ASCII)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the run is safely stored."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is stored. Resume it if it is incomplete.")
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


def start_run(
    spec: RunSpec, store: Path, *, progress: bool, run_id: str = "", approved: bool = False
) -> str:
    """`approved` if the user has already seen what it will cost."""
    if run_id and not _RUN_ID.fullmatch(run_id):
        raise InputError("A run id has only letters, digits, '.', '_' and '-'.")
    store, here = store.absolute(), Path.cwd()
    watch_opened_files()
    # A plug-in may change the working folder. It keeps its choice, but only for the run.
    with working_in(here):
        prepared = prepare(spec, check=_check)
        setup, selection = prepared.setup, prepared.selection
        if not approved:
            approve(forecast(setup, prepared.inventory, selection), setup.spec)
        with working_in(here):
            manifest = new_manifest(prepared)
        manifest.run_id = run_id
        rows = planned_rows(selection, setup.spec.repeat)
        with RunWriter.create(store, manifest, rows) as writer:
            trusting.trust(store, manifest)
            return _execute(setup, prepared.data, here, writer, progress=progress, is_new=True)


def resume_run(
    run: str,
    store: Path,
    changes: Mapping[str, Any],
    *,
    progress: bool,
    trust: bool = False,
    approved: bool = False,
) -> str:
    """`changes` are spec fields. Those that are None stay as they were."""
    from recallboard_store.store import Store

    load_environment()
    watch_opened_files()
    store = store.absolute()
    folder = store / Store(store).resolve(run)
    if Manifest.load(folder).status == "complete":
        return folder.name
    with RunWriter.reopen(folder) as writer:
        manifest = writer.manifest
        if manifest.status == "complete":  # Another process has just finished it.
            return folder.name
        spec, changed = resuming.spec_to_resume(manifest, writer.journal, changes)
        trusting.require_trust(store, manifest, trust)
        # Plug-ins and prompt files may have been named relative to where the run began.
        with working_in(manifest.working_folder):
            here = Path.cwd()
            setup = resolve(spec, apply_preset=False)
            _check(setup)
            with working_in(here):
                data, inventory = resuming.check_unchanged(setup, writer)
            if not approved and setup.models():
                stages = forecast(setup, *narrowed(setup, data, inventory))
                approve(stages, setup.spec, resuming.share_left(writer.journal))
            manifest.spec |= setup.spec.model_dump(mode="json", include=changed)
            manifest.no_cap = setup.spec.max_usd == math.inf
            trusting.trust(store, manifest)
            return _execute(setup, data, here, writer, progress=progress, is_new=False)


def estimate_resume(
    run: str, store: Path, changes: Mapping[str, Any], *, trust: bool
) -> dict[str, Any]:
    """As `estimate` gives for a new run, of the cases that are left."""
    from recallboard_store.store import Store

    folder = store / Store(store).resolve(run)
    manifest, journal = Manifest.load(folder), Journal(folder)
    if manifest.status == "complete":
        raise InputError(f"Run {manifest.run_id} is complete, so nothing is left to pay for.")
    spec, _ = resuming.spec_to_resume(manifest, journal, changes)
    trusting.require_trust(store, manifest, trust)
    with working_in(manifest.working_folder):
        whole = estimate(spec.model_copy(update={"preset": None}))
    share = resuming.share_left(journal)
    for part in (whole, *whole["stages"]):
        part["usd"] = part["usd"] and part["usd"] * share
        part |= {key: round(part[key] * share) for key in _COUNTS if key in part}
    return whole


def _check(setup: Setup) -> None:
    setup.check()
    if (setup.spec.workers or setup.spec.scheduler) and not find_spec("distributed"):
        raise InputError("Workers need the dask extra: pip install '.[dask]' in the checkout.")
    if setup.spec.scheduler:
        from recallboard_runner.run.cluster import connect

        connect(setup.spec).close()


def _make_pool(owner: Owner) -> Pool:
    if not (owner.assignment.spec.workers or owner.assignment.spec.scheduler):
        return ThreadPool(owner)
    from recallboard_runner.run.cluster import ClusterPool

    return ClusterPool(owner)


def _execute(
    setup: Setup, data: Path, here: Path, writer: RunWriter, *, progress: bool, is_new: bool
) -> str:
    spec, manifest = setup.spec, writer.manifest
    run_id, cache = manifest.run_id, writer.folder.parent / CACHE_FOLDER if spec.cache else None
    assignment = Assignment(setup.memory, spec, cache, manifest.dataset_checksum or "")
    warn = manifest.warnings.append
    with open_session(spec, writer.journal, cache, user=run_id, warn=warn) as session:
        try:
            session.try_models(setup.models(), manifest.models, meanwhile=preload_writing)
        except InputError:
            if is_new:
                writer.discard()
            raise
        try:
            manifest.models |= session.describe_models()
            writer.mark_running()
            if progress:
                say(f"Run {run_id}")
            # With --batch, each round queues the calls whose replies the next round will find.
            for _ in session.rounds():
                scheduler = Scheduler(setup, writer, session, assignment, here, shown=progress)
                scheduler.run(histories_of(setup, data, scheduler.case_ids), _make_pool)
            manifest.models |= session.describe_models()
            reason, manifest.stop_kind = session.stop_reason, session.stop_kind
            if session.stop_kind == "cap":
                done, total = scheduler.progress.done, scheduler.progress.total
                reason = f"{reason} {cap_advice(spec, session.client, done, total)}".strip()
            writer.finish(reason)
        except KeyboardInterrupt:
            raise Interrupted(run_id) from None
        except StoreError as error:
            raise StoreError(f"{error} Continue with: recallboard resume {run_id}") from error
    # Even if the last calls came in and completed it: whoever started the run must stop too.
    if session.stop_kind == "interrupted":
        raise Interrupted(run_id)
    return run_id
