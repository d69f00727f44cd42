"""Serves a throwaway Hindsight with the local embedder and no language model, until Ctrl-C."""

import signal
import threading
from contextlib import closing, suppress

from recallboard_runner.llm.context import open_context
from recallboard_runner.memories.systems.hindsight import Hindsight, HindsightServer

signal.signal(signal.SIGTERM, signal.default_int_handler)
Hindsight.check(options := Hindsight.Options())
with (
    suppress(KeyboardInterrupt),
    open_context() as context,
    closing(HindsightServer(options)) as server,
):
    command = f"recallboard check-memory hindsight --set url={server.serve(context)}"
    print(*server.missing_parts().values(), command, sep="\n", flush=True)
    threading.Event().wait()
