"""`dashboard`. It starts the app as a process of its own, since the runner may not import it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Annotated

from typer import Option, Typer

from recallboard_runner.cli.options import StoreOption
from recallboard_store.errors import InputError, RecallboardError

LOOPBACK = "127.0.0.1"

_USUAL_PORTS = range(8501, 8601)
# Addresses that mean every interface, and where a browser on this machine finds them.
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}
_STOP_SECONDS = 5


def dashboard(
    port: Annotated[
        int | None, Option(metavar="N", min=1, max=65535, help="Default: the first free from 8501.")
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
    mode = "read-only" if read_only else "allow-launch" if allow_launch else "auto"
    port, reachable = _free_port(host, port), _WILDCARDS.get(host, host)
    arguments = [str(store_path(store)), host, str(port), mode]
    command = [sys.executable, "-P", "-m", "recallboard_dashboard", *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as server:
        try:
            if _comes_up(server, reachable, port):
                url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}"
                print(f"Dashboard: {url}  (Ctrl-C stops it)", flush=True)
                if not no_browser:
                    _open_browser(url)
            if status := server.wait():
                raise RecallboardError(f"The dashboard stopped with status {status}; see above.")
        except KeyboardInterrupt:
            server.terminate()
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                server.wait(_STOP_SECONDS)
        finally:
            server.kill()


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


def register(app: Typer) -> None:
    app.command()(dashboard)
