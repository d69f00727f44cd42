"""`dashboard`. It starts the app as a process of its own, since the runner may not import it."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from recallboard_runner.cli.options import StoreOption
from recallboard_store.errors import InputError, RecallboardError

LOOPBACK = "127.0.0.1"
Mode = Literal["auto", "read-only", "allow-launch"]

_USUAL_PORTS = range(8501, 8601)
# Addresses that mean every interface, and where a browser on this machine finds them.
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}
_STOP_SECONDS = 5


def dashboard(
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="Default: the first free one from 8501."),
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any address but loopback makes it read-only.")
    ] = LOOPBACK,
    read_only: Annotated[
        bool, Option("--read-only", help="Start, label and change nothing.")
    ] = False,
    allow_launch: Annotated[
        bool, Option("--allow-launch", help="Let anyone who reaches --host spend your keys.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Open the dashboard."""
    from recallboard_store.format.disk import store_path

    if read_only and allow_launch:
        raise InputError("Give --read-only or --allow-launch, not both.")
    mode: Mode = "read-only" if read_only else "allow-launch" if allow_launch else "auto"
    launch(store_path(store), port, not no_browser, host=host, mode=mode)


def launch(
    store: Path,
    port: int | None = None,
    browser: bool = True,
    *,
    host: str = LOOPBACK,
    mode: Mode = "auto",
) -> None:
    """Serve until Ctrl-C. Runs started from the dashboard carry on afterwards."""
    port = _free_port(host, port)
    settings = {"store": store.absolute(), "host": host, "port": port, "mode": mode}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "recallboard_dashboard", *flags],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
    )
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            reachable = _WILDCARDS.get(host, host)
            if _comes_up(server, reachable, port):
                url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}"
                print(f"Dashboard: {url}  (Ctrl-C stops it)", flush=True)
                if browser:
                    _open_browser(url)
            if status := server.wait():
                raise RecallboardError(f"The dashboard stopped with status {status}; see above.")
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
        _stop(server)


def _free_port(host: str, wanted: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    cause = None
    for port in [wanted] if wanted else _USUAL_PORTS:
        try:
            socket.create_server((host, port), family=family).close()
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
        else:
            return port
    raise InputError(
        f"Cannot listen on {host}, port {wanted or _USUAL_PORTS[0]}: {cause}. "
        "Give another --port or --host."
    )


def _comes_up(server: subprocess.Popen[bytes], host: str, port: int) -> bool:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return True
        time.sleep(0.1)
    return False


def _open_browser(url: str) -> None:
    import webbrowser

    # Without a desktop, Python would start a text browser, which takes over the terminal.
    has_desktop = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    if has_desktop or sys.platform != "linux":
        with suppress(webbrowser.Error):
            webbrowser.open(url)


def _stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(_STOP_SECONDS)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        server.kill()
        server.wait()


def register(app: Typer) -> None:
    app.command()(dashboard)
