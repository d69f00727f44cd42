"""The Streamlit app. Start it with `recallboard dashboard`; nothing here is a public interface.

There are no accounts, so the address that it is served on decides what a visitor may do.
"""

import ipaddress
from typing import NamedTuple

MODE_VARIABLE = "RECALLBOARD_DASHBOARD_MODE"


class Access(NamedTuple):
    # Starting and stopping work, labelling, archiving and importing.
    may_change: bool
    # Naming a dataset by its path on the server.
    may_name_files: bool
    # What visitors are told if they may change nothing.
    refusal: str


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def access_for(host: str | None, mode: str | None) -> Access:
    """No host means every interface, which is Streamlit's default."""
    local = is_loopback(host)
    may_change = mode == "allow-launch" or (local and mode != "read-only")
    why = "It was started that way." if mode == "read-only" else "It is open to other machines."
    return Access(may_change, may_change and local, f"This dashboard is read-only. {why}")
