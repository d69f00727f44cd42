"""Options and output that commands share. Nothing heavy is imported here."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallboard_runner.notices import say

if TYPE_CHECKING:
    from recallboard_store.store import Store

__all__ = ["JsonOption", "RunArgument", "StoreOption", "open_store", "print_json", "say"]

StoreOption = Annotated[
    Path | None,
    typer.Option(
        "--store", metavar="DIR", help="The store. Default: $RECALLBOARD_STORE or ./runs."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, a unique prefix of it, or its name.")
]


def open_store(path: Path | None) -> "Store":
    from recallboard_store.store import Store

    return Store(path)


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if type(value).__name__ == "Decimal":
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, default=str))
