"""Runs that kill their own process at a chosen write, so that the moment follows from a seed."""

import itertools
import multiprocessing
import os
import signal
import sys

from recallboard import RunSpec
from recallboard_runner.run import resume_run, start_run
from recallboard_store.format.journal import Journal, encode
from recallboard_store.format.writer import RunWriter

MOMENTS = {"row": 60, "torn row": 60, "starting": 8, "finishing": 22}
_FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"}
_PRELOADED = [
    "recallboard_runner.run",
    "recallboard_store.store",
    "openai",
    "httpcore2",
    "anyio._backends._asyncio",
    "pyarrow.parquet",
    "pytest",
]


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _die_at_row(count, torn):
    append, rows = Journal.append, itertools.count()

    def counted(journal, table, *values):
        if next(rows) == count:
            if torn and values and journal.folder.exists():
                with journal.path(table).open("ab") as file:
                    file.write(encode(values[0])[:-7])
            _die()
        append(journal, table, *values)

    Journal.append = counted


def _die_at_file_event(count):
    events = itertools.count()

    def hook(event, arguments):
        if event in _FILE_EVENTS and ".py" not in str(arguments[0]) and next(events) == count:
            _die()

    sys.addaudithook(hook)


def _arm_on_entering(method, count):
    original = getattr(RunWriter, method)

    def armed(*arguments):
        _die_at_file_event(count)
        return original(*arguments)

    setattr(RunWriter, method, armed)


def _work(environment, fields, store, run_id, moment, count):
    os.environ.update(environment)
    if moment.endswith("row"):
        _die_at_row(count, torn=moment == "torn row")
    else:
        _arm_on_entering("finish" if moment == "finishing" else "__init__", count)
    if (store / run_id / "manifest.json").exists():
        resume_run(run_id, store, {}, progress=False)
    else:
        start_run(RunSpec(**fields), store, progress=False, run_id=run_id)


def run_until_killed(fields, store, run_id, moment, count):
    """Starts the run or resumes it. False if it finished before the moment came."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    arguments = dict(os.environ), fields, store, run_id, moment, count
    process = context.Process(target=_work, args=arguments)
    process.start()
    process.join(120)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0
