"""Serves a throwaway Hindsight with the local embedder and no language model, until Ctrl-C."""

import signal
import threading
from contextlib import closing, suppress

from recallboard_runner.memories.systems.hindsight import Hindsight
from recallboard_runner.memories.systems.hindsight.server import HindsightServer
from recallboard_runner.models.standalone import open_context

signal.signal(signal.SIGTERM, signal.default_int_handler)
options = Hindsight.Options()
with (
    suppress(KeyboardInterrupt),
    open_context() as context,
    closing(HindsightServer(options.home, None, options.embedder)) as server,
):
    print(f"recallboard check-memory hindsight --set url={server.serve(context)}", flush=True)
    threading.Event().wait()
