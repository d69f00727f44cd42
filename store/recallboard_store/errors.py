"""Errors that users see as a short message: the cause, then the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class RecallboardError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(RecallboardError):
    """A name, option, key or file is wrong."""

    exit_status = 2


class StoreError(RecallboardError):
    """The store, or one run in it, cannot be read or written."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    if not choices:
        return InputError(f"Unknown {kind} '{name}'. There are none to choose from.")
    close = get_close_matches(name, choices, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    listed = ", ".join(choices[:30]) + (", …" if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} '{name}'.{guess} Choose from: {listed}.")
