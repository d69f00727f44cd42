"""Runs `recallboard` commands in processes forked from one that has done all the importing."""

import gc
import json
import os
import pkgutil
import select
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module

_LIBRARIES = (
    "openai",
    "httpcore2",
    "anyio._backends._asyncio",
    "pyarrow.parquet",
    "aiohttp",
    "genai_prices.data",
    "duckdb",
    "pandas",
    "pyarrow.dataset",
    "scipy.special",
    "rich.table",
)
_NOT_NEEDED = ("__main__", "cluster", ".systems", ".hybrid", ".embedding")


class WarmProcess:
    """One command at a time. Their output is appended to `log`."""

    def __init__(self, store, log):
        environment = os.environ | {"RECALLBOARD_STORE": str(store)}
        self._server = subprocess.Popen(
            [sys.executable, "-P", __file__, log],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment,
        )
        self._pid = None

    def start(self, arguments):
        self._server.stdin.write(json.dumps(list(map(str, arguments))).encode() + b"\n")
        self._pid = int(self._server.stdout.readline())

    def has_ended(self, wait):
        if self._pid and select.select([self._server.stdout], [], [], wait)[0]:
            self._server.stdout.readline()
            self._pid = None
        return self._pid is None

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._pid:
            self.send_signal(9)
        self._server.communicate()


def _import_everything():
    for name in _LIBRARIES:
        import_module(name)
    for package in map(import_module, ("recallboard_runner", "recallboard_store")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not any(part in module.name for part in _NOT_NEEDED):
                import_module(module.name)
    gc.freeze()


def _command(arguments, log):
    from recallboard_runner.cli import main

    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(file, 1)
    os.dup2(file, 2)
    sys.argv = ["recallboard", *arguments]
    try:
        main()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    _import_everything()
    for line in sys.stdin:
        if not (pid := os.fork()):
            _command(json.loads(line), sys.argv[1])
        print(pid, flush=True)
        os.waitpid(pid, 0)
        print("ended", flush=True)
