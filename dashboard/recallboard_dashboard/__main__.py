"""Serves the app. `recallboard dashboard` starts this with a store, host, port and mode."""

import gc
import os
import sys
from pathlib import Path

from recallboard_dashboard import MODE_VARIABLE, is_loopback

_SETTINGS = {
    "browser.gatherUsageStats": "false",
    "client.showErrorDetails": "type",
    "client.showErrorLinks": "false",
    "client.toolbarMode": "viewer",
    "global.developmentMode": "false",
    # The welcome message would ask an outside service for this machine's address.
    "logger.hideWelcomeMessage": "true",
    "logger.level": "warning",
    "runner.magicEnabled": "false",
    # A full collection after each redraw would walk every run's summary.
    "runner.postScriptGC": "false",
    "server.baseUrlPath": "",
    "server.enableAgentApi": "false",
    "server.enableCORS": "true",
    "server.enableXsrfProtection": "true",
    "server.fileWatcherType": "none",
    "server.headless": "true",
    "server.maxUploadSize": "1000",
    "theme.baseFontSize": "15",
    "theme.baseRadius": "6px",
    "theme.showSidebarBorder": "true",
    "theme.light.primaryColor": "#2457c5",
    "theme.light.textColor": "#1d2433",
    "theme.light.secondaryBackgroundColor": "#f3f5f9",
    "theme.dark.primaryColor": "#4577e0",
    "theme.dark.backgroundColor": "#10141c",
    "theme.dark.secondaryBackgroundColor": "#1b212d",
    "theme.dark.textColor": "#e6e9f0",
}


def streamlit_arguments(host: str, port: int) -> list[str]:
    settings = _SETTINGS | {"server.address": host, "server.port": str(port)}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    if is_loopback(host):
        # Otherwise a web page could reach the server by pointing its own name at loopback.
        flags += [f"--server.allowedHosts={name}" for name in sorted({host, "localhost"})]
    return ["run", str(Path(__file__).parent / "pages" / "app.py"), *flags]


if __name__ == "__main__":
    from streamlit.web import cli

    store, host, port, mode = sys.argv[1:]
    os.environ.update({"RECALLBOARD_STORE": store, MODE_VARIABLE: mode})
    # By default, every few redraws would stall on a walk over every run's summary.
    gc.set_threshold(50_000)
    cli.main(streamlit_arguments(host, int(port)), prog_name="streamlit")
