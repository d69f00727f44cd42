"""Finds a plug-in's capabilities and optional methods.

A name alone does not make a hook: the value or signature must fit too. So `self.stored = []`, or a
reader's own `check(a, b)`, is left alone.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from recallboard_runner.contracts import Capabilities
from recallboard_runner.options import explain
from recallboard_store.errors import InputError

_PARAMETERS = {
    "add": ("session",),
    "recall": ("query", "k"),
    "wait_until_indexed": ("timeout",),
    "recall_as_of": ("query", "k", "moment"),
    "decide": ("query",),
    "stored": (),
    "close": (),
    "read": ("query", "recalled", "models"),
    "grade": ("case", "response", "models"),
}
OPTIONAL_METHODS = ("wait_until_indexed", "recall_as_of", "decide", "stored", "close")
# Nobody uses these names for anything else, so a value that does not fit is a mistake.
_UNMISTAKABLE = {"max_parallel", "cost_visible", "may_be_empty"}
# What a memory may learn only once it is built, and so may set on itself.
_SET_LATER: dict[str, type] = {
    **dict.fromkeys(("ranked", "cost_visible", "may_be_empty"), bool),
    "version": str,
    "missing_parts": dict,
}
_OPTIONS_PARAMETER = re.compile(r"_*(opt|conf|cfg|setting|o?$)")


def method(holder: Any, name: str, *extra: str) -> Callable[..., Any] | None:
    """The contract's method of that name, on an object or its class."""
    found = _attribute(holder, name)
    static = inspect.getattr_static(holder, name, None)
    unbound = inspect.isclass(holder) and inspect.isfunction(static)
    return found if _accepts(found, unbound + len(_PARAMETERS[name]) + len(extra)) else None


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def has_async_methods(holder: Any) -> bool:
    return any(is_async(_attribute(holder, name)) for name in ("add", "recall", *OPTIONAL_METHODS))


def require_method(holder: Any, name: str, what: str, *extra: str) -> None:
    if method(holder, name, *extra) is None:
        lack = "no" if _attribute(holder, name) is None else "the wrong parameters in its"
        wanted = ", ".join(("self", *_PARAMETERS[name], *extra))
        raise InputError(f"{what} has {lack} {name} method. Write `def {name}({wanted})`.")


def require_memory(holder: Any, what: str, capabilities: Capabilities) -> None:
    gold = ["evidence"] if capabilities.sees_gold else []
    require_method(holder, "add", what)
    require_method(holder, "recall", what, *gold)
    for name in ("wait_until_indexed", "recall_as_of"):
        if callable(_attribute(holder, name)):
            require_method(holder, name, what)


def options_hook(holder: Any, name: str, arguments: int = 1) -> Callable[..., Any] | None:
    """A classmethod that takes the options first, or an object's method that says it does."""
    found = _attribute(holder, name)
    is_static = isinstance(inspect.getattr_static(holder, name, None), staticmethod)
    if not ((inspect.ismethod(found) or is_static) and _accepts(found, arguments)):
        return None
    on_class = not is_static and inspect.isclass(found.__self__)
    first = next(iter(inspect.signature(found).parameters))
    return found if on_class or arguments > 1 or _OPTIONS_PARAMETER.match(first) else None


def read_capabilities(holder: Any, options: Any, what: str) -> Capabilities:
    """`capabilities`, then any of its fields given as an attribute or a classmethod of its own."""
    try:
        declared = _stated(holder, "capabilities", options)
    except ValidationError as error:
        raise InputError(f"{what}: {explain(error, 'capability', Capabilities)}") from None
    if isinstance(declared, dict) and declared.keys() & Capabilities.model_fields:
        raise InputError(f"{what} gives its capabilities as a dict. Use Capabilities(...).")
    found = declared if isinstance(declared, Capabilities) else Capabilities()
    for name in Capabilities.model_fields.keys() - {"sees_gold"}:
        if (value := _stated(holder, name, options)) is None:
            continue
        try:
            own = {name: str(value) if name == "version" else value}
            found = merged(found, Capabilities(**own))
        except ValidationError as error:
            if name in _UNMISTAKABLE or (name == "ranked" and isinstance(value, str)):
                raise InputError(f"{what}: {explain(error, 'capability', Capabilities)}") from None
    return found


def set_on_itself(memory: Any) -> dict[str, Any]:
    """The capabilities that a built memory has set on itself."""
    own = _attribute(memory, "capabilities")
    is_new = isinstance(own, Capabilities) and own is not getattr(type(memory), "capabilities", 0)
    found = {key: getattr(own, key) for key in own.model_fields_set} if is_new else {}
    for name, kind in _SET_LATER.items():
        value = _attribute(memory, name)
        if name == "cost_visible" and callable(value) and _accepts(value, 0):
            value = value()
        if isinstance(value, kind) and value is not getattr(type(memory), name, None):
            found[name] = (
                {str(k): str(v) for k, v in value.items()} if isinstance(value, dict) else value
            )
    return found


def merged(base: Capabilities, changes: Capabilities) -> Capabilities:
    return base.model_copy(update={key: getattr(changes, key) for key in changes.model_fields_set})


def _stated(holder: Any, name: str, options: Any) -> Any:
    if hook := options_hook(holder, name):
        return hook(options)
    value = _attribute(holder, name)
    if inspect.ismethod(value) and name in {*_UNMISTAKABLE, "capabilities"} and _accepts(value, 0):
        return value()
    return None if callable(value) or hasattr(type(value), "__get__") else value


def _attribute(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except Exception:  # An unrelated property that is not ready yet.
        return None


def _accepts(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * arguments)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # Written in C, with no signature to read.
    return True
