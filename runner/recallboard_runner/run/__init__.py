"""Starts and resumes runs. To follow a case from here, read `scheduler`, `history` and `case`."""

import math
import os
import re
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recallboard_runner import say
from recallboard_runner import trust as trusting
from recallboard_runner.benchmarks.selection import Prepared, prepare
from recallboard_runner.estimate import cap_advice, estimate, forecast
from recallboard_runner.files import working_in
from recallboard_runner.llm.forecast import approve
from recallboard_runner.llm.session import open_session
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.run import resuming
from recallboard_runner.run.manifest import new_manifest, planned_rows
from recallboard_runner.run.plug_in_data import watch_opened_files
from recallboard_runner.run.scheduler import Scheduler, preload
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import RunSpec, nest_settings
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import CACHE_FOLDER, store_path
from recallboard_store.format.journal import Journal
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.writer import RunWriter

if TYPE_CHECKING:
    from recallboard_store.results import Summary
    from recallboard_store.store import Store

StoreLike = str | os.PathLike[str] | None

_RUN_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,119}", re.ASCII)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the run is safely stored."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is stored. Resume it if it is incomplete.")
        self.run_id = run_id


def run(spec: RunSpec, store: StoreLike = None, *, progress: bool = False) -> "Summary":
    """Run a benchmark and return its summary. Check `status`: a stopped run is `incomplete`."""
    load_environment()
    run_id = start_run(spec, path := store_path(store), progress=progress)
    return _open(path).summary(run_id)


def resume(
    run: str,
    store: StoreLike = None,
    *,
    progress: bool = False,
    trust: bool = False,
    settings: Mapping[str, Any] | None = None,
    **changes: Any,
) -> "Summary":
    """Finish a run's pending and retryable cases.

    `changes` are the command's flags, named as in `RunSpec`. `max_usd` counts what the run has
    already spent, and `math.inf` removes the cap. `settings` gives the new place of a file, as in
    `{"benchmark.questions": "q.csv"}`. Pass a plug-in again, as in `memory=MyMemory`, if the run
    was given it as a Python object that cannot be imported.
    """
    load_environment()
    changes |= nest_settings((settings or {}).items())
    run_id = resume_run(run, path := store_path(store), changes, progress=progress, trust=trust)
    return _open(path).summary(run_id)


def start_run(
    spec: RunSpec, store: Path, *, progress: bool, run_id: str = "", approved: bool = False
) -> str:
    """`approved` if the user has already seen what it will cost."""
    if run_id and not _RUN_ID.fullmatch(run_id):
        raise InputError("A run id has only letters, digits, '.', '_' and '-'.")
    store = store.absolute()
    watch_opened_files()
    # A plug-in may change the working folder. It keeps its choice, but only for the run.
    with working_in(Path.cwd()):
        run = prepare(spec, check=_check)
        if not approved:
            approve(forecast(run), run.setup.spec)
        manifest = new_manifest(run)
        manifest.run_id = run_id
        with RunWriter.create(store, manifest, planned_rows(run)) as writer:
            return _execute(run, writer, progress=progress, is_new=True)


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
    watch_opened_files()
    folder = store.absolute() / _open(store).resolve(run)
    if Manifest.load(folder).status == "complete":
        return folder.name
    with RunWriter.reopen(folder) as writer:
        manifest = writer.manifest
        if manifest.status == "complete":  # Another process has just finished it.
            return folder.name
        spec, changed = resuming.spec_to_resume(manifest, writer.journal, changes)
        trusting.require_trust(folder.parent, manifest, trust)
        # Plug-ins and prompt files may have been named relative to where the run began.
        with working_in(manifest.working_folder):
            resuming.require_questions(spec)
            prepared = prepare(spec, apply_preset=False, check=_check)
            resuming.check_unchanged(prepared, writer)
            if not approved:
                approve(forecast(prepared, resuming.share_left(writer.journal)), spec)
            manifest.spec |= prepared.setup.spec.model_dump(mode="json", include=changed)
            return _execute(prepared, writer, progress=progress, is_new=False)


def estimate_resume(
    run: str, store: Path, changes: Mapping[str, Any], *, trust: bool
) -> dict[str, Any]:
    """As `estimate` gives for a new run, of the cases that are left."""
    folder = store / _open(store).resolve(run)
    manifest, journal = Manifest.load(folder), Journal(folder)
    if manifest.status == "complete":
        raise InputError(f"Run {manifest.run_id} is complete, so nothing is left to pay for.")
    spec, _ = resuming.spec_to_resume(manifest, journal, changes)
    trusting.require_trust(store, manifest, trust)
    with working_in(manifest.working_folder):
        return estimate(spec.model_copy(update={"preset": None}), resuming.share_left(journal))


def _open(store: Path) -> "Store":
    from recallboard_store.store import Store

    return Store(store)


def _check(setup: Setup) -> None:
    setup.check()
    if (setup.spec.workers or setup.spec.scheduler) and not find_spec("distributed"):
        raise InputError("Workers need the dask extra: pip install '.[dask]' in the checkout.")
    if setup.spec.scheduler:
        from recallboard_runner.run.cluster import connect

        connect(setup.spec).close()


def _execute(run: Prepared, writer: RunWriter, *, progress: bool, is_new: bool) -> str:
    spec, manifest, store = run.setup.spec, writer.manifest, writer.folder.parent
    run_id, cache = manifest.run_id, store / CACHE_FOLDER if spec.cache else None
    manifest.no_cap = spec.max_usd == math.inf
    trusting.trust(store, manifest)
    warn = manifest.warnings.append
    with open_session(spec, writer.journal, cache, user=run_id, warn=warn) as session:
        try:
            writing = partial(preload, "pyarrow.parquet", "recallboard_store.store")
            session.try_models(run.setup.models(), manifest.models, meanwhile=writing)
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
                scheduler = Scheduler(run, writer, session, cache, shown=progress)
                scheduler.run()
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
