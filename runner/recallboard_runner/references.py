"""Plug-ins given as Python objects, such as a notebook's classes: their names and source."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from textwrap import dedent
from types import CodeType, FunctionType
from typing import Annotated, Any, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from recallboard_store.format.manifest import content_hash

# Modules loaded from `file.py:Class` have names that begin so.
FILE_MODULE_PREFIX = "recallboard_plugin_"
# Stands where the module would, for an object that another process could not import.
IN_PROCESS = "<python>"


class Given(str):
    """The name of a Python object, which carries the object. Only the name is stored."""

    target: Any

    def __new__(cls, target: Any, name: str | None = None) -> Self:
        given = super().__new__(cls, name or _name(target))
        given.target = target
        return given

    def __reduce__(self) -> tuple[Any, ...]:
        return Given, (self.target, str(self))

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def definition(target: Any) -> Any:
    """The class or function whose code an object runs."""
    while isinstance(target, partial):
        target = target.func
    return target if inspect.isclass(target) or inspect.isroutine(target) else type(target)


def as_name(value: Any) -> str:
    return value if isinstance(value, str) else Given(value)


def _name(target: Any) -> str:
    defined = definition(target)
    place, module = defined.__module__, sys.modules.get(defined.__module__)
    parts = defined.__qualname__.split(".")
    found = reduce(lambda at, part: getattr(at, part, None), parts, module)
    file = getattr(module, "__file__", None)
    if found is not target or place == "__main__" or not file:
        return f"{IN_PROCESS}:{defined.__name__}"
    return f"{file if FILE_MODULE_PREFIX in place else place}:{defined.__qualname__}"


def _name_or_object(value: Any, as_text: ValidatorFunctionWrapHandler) -> Any:
    is_code = callable(value) or any(hasattr(value, each) for each in ("recall", "read", "grade"))
    return as_name(value) if is_code or isinstance(value, Given) else as_text(value)


PlugIn = Annotated[str, WrapValidator(_name_or_object)]


@dataclass
class Definition:
    # The object's own text, then that of the functions and classes around it that it uses.
    texts: list[str] = field(default_factory=list)
    # The constants, arguments and enclosed values that it uses. They are hashed, never stored.
    values: list[str] = field(default_factory=list)
    # The other modules that it uses.
    modules: set[str] = field(default_factory=set)

    @property
    def hash(self) -> str:
        return content_hash([self.texts, self.values])[:12]


def describe_definition(target: Any) -> Definition:
    home, found, seen = definition(target).__module__, Definition(), set()
    waiting: list[tuple[str, Any]] = [("", target)]
    while waiting:
        name, value = waiting.pop(0)
        if _is_plain(value):
            found.values.append(f"{name}={value!r}")
        elif id(value) in seen:
            continue
        elif inspect.ismodule(value):
            found.modules.add(value.__name__)
        elif isinstance(value, partial):
            waiting += [("", value.func), ("", value.args), *sorted(value.keywords.items())]
        elif (defined := definition(value)).__module__ != home:
            found.modules.add(defined.__module__ or "builtins")
        elif defined is not value:
            # Only of a ready-made reader or judge: other objects hold changing state.
            state = getattr(value, "__dict__", {}) if value is target else {}
            waiting += [("", defined), *sorted(state.items())]
        elif inspect.isclass(value) or inspect.isfunction(value):
            found.texts.append(_text(value))
            waiting += _used_by(value)
        seen.add(id(value))
    return found


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (str, bytes, int, float, bool)


def _functions(defined: Any) -> list[FunctionType]:
    members = vars(defined).values() if inspect.isclass(defined) else [defined]
    inner = (getattr(each, "__func__", getattr(each, "fget", each)) for each in members)
    return [inspect.unwrap(each) for each in inner if inspect.isfunction(each)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _used_by(defined: Any) -> Iterator[tuple[str, Any]]:
    yield from (("", base) for base in getattr(defined, "__bases__", ()))
    for function in _functions(defined):
        yield from (("default", each) for each in function.__defaults__ or ())
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):
                yield name, cell.cell_contents
        for name in (name for code in _nested(function.__code__) for name in code.co_names):
            value = function.__globals__.get(name)
            # A variable in lower case is likely a counter, which changes while the code runs.
            if value is not None and (name.isupper() or not _is_plain(value)):
                yield name, value


def _text(defined: Any) -> str:
    with suppress(OSError, TypeError, SyntaxError):
        return dedent(inspect.getsource(defined))
    # `inspect` cannot find a notebook's class, but its methods know their cell.
    codes = [function.__code__ for function in _functions(defined)]
    for code in codes:
        cell = "".join(linecache.getlines(code.co_filename))
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(cell)):
                is_it = isinstance(node, ast.ClassDef) and node.name == defined.__name__
                if is_it and node.lineno <= code.co_firstlineno <= node.end_lineno:  # type: ignore[attr-defined]
                    return dedent(ast.get_source_segment(cell, node, padded=True) or "") + "\n"
    compiled = [
        (each.co_code, each.co_names, list(filter(_is_plain, each.co_consts)))
        for code in codes
        for each in _nested(code)
    ]
    return f"# The source of {defined.__name__} is not available ({content_hash(compiled)}).\n"
