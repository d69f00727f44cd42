"""Two Dask workers against one, on a memory whose ingest keeps one thread busy."""

import tempfile

from tests.perf.measuring import RECALLBOARD, report, run_process
from tests.support.planted_memories import planted
from tests.support.small_runs import small

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        command = [*RECALLBOARD, *small(40, 10), "--memory", planted("Busy"), "--store", store]
        one, two = (run_process([*command, "--workers", count]).seconds for count in (1, 2))
    report("one worker ÷ two", one / two, f"{one:.1f} s, {two:.1f} s", at_least=1.6)
