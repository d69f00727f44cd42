"""Options of benchmarks, memories, readers and judges, and building a component from them."""

import inspect
import re
from collections.abc import Collection, Mapping
from functools import partial
from string import Formatter
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from recallboard_store.errors import InputError, Remedy, Setting, unknown_name

M = TypeVar("M", bound=BaseModel)

# Constructor arguments that the run supplies. Only a name or seed can be set in its place.
_SUPPLIED = frozenset({"options", "context", "benchmark"})
_DEFAULTED = _SUPPLIED | {"name", "seed"}


def _plain_url(url: str) -> str:
    url = url.strip()
    parts = urlsplit(url)
    is_web = parts.scheme in ("http", "https") and url.isprintable() and " " not in url
    if not is_web or not parts.hostname or parts.port == 0:
        raise ValueError("give a full address, such as http://127.0.0.1:11434/v1")
    # Azure's addresses carry their API's version.
    if parts.username or parts.password or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise ValueError("addresses are stored with the run, so keep keys in the environment")
    return url.rstrip("/")


Url = Annotated[str, AfterValidator(_plain_url)]
VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class DelegatingOptions(Options):
    """Of a memory or reader that hands its work to others."""

    def delegates(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and options of each."""
        raise NotImplementedError


def explain(
    error: ValidationError, what: str, model: type[BaseModel], flags: Collection[str] = ()
) -> InputError:
    """Never repeats the value, which may be a key in the wrong place. `flags` are fields."""
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            return unknown_name(what, place, model.model_fields)
        cause = problem["msg"].removeprefix("Value error, ")
        named = f"{what} {place!r}" if place else what
        if place in flags:
            named = f"--{place.replace('_', '-')}" + f" ({place})" * ("_" in place)
        problems.append(f"Bad {named}: {cause}.")
    return InputError(" ".join(problems[:3]))


def validated(
    model: type[M], fields: Mapping[str, Any], what: str, flags: Collection[str] = ()
) -> M:
    try:
        return model.model_validate(dict(fields))
    except ValidationError as error:
        raise explain(error, what, model, flags) from None


def parameters_of(component: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(component).parameters
    except ValueError:  # Its constructor is written in C, as that of a subclass of dict is.
        return {}


def parse_options(component: Any, given: Mapping[str, Any], name: str) -> Any:
    """The component's `Options`, or a dict of its constructor's arguments if it has none."""
    what = f"{name} option"
    model = getattr(
        component.func if isinstance(component, partial) else component, "Options", None
    )
    if inspect.isclass(model) and issubclass(model, BaseModel):
        return validated(model, given, what)
    parameters = parameters_of(component)
    supplied = {key for key in _SUPPLIED if key in parameters and not _is_own(parameters[key])}
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in given:
            if key not in parameters or key in supplied:
                raise unknown_name(what, key, parameters.keys() - supplied)
    for key, each in parameters.items():
        named = each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if named and each.default is each.empty and key not in given and key not in _DEFAULTED:
            raise InputError(
                f"{name} needs the option '{key}'.",
                remedy=[Remedy("Give it with {}.", Setting("set", f"{key}=VALUE"))],
            )
    return dict(given)


def _is_own(parameter: inspect.Parameter) -> bool:
    """`context=3` is a plug-in's own setting, not a request for the run's context."""
    return parameter.name in _SUPPLIED and isinstance(parameter.default, int | float | str)


def dump_options(options: Any) -> dict[str, Any]:
    return options if isinstance(options, dict) else options.model_dump(mode="json")


def build(component: Any, options: Any, **supplied: Any) -> Any:
    """Call the constructor with whichever of `options` and `supplied` it names."""
    parameters = parameters_of(component)
    bound = component.keywords if isinstance(component, partial) else {}
    arguments = {
        key: value
        for key, value in {"options": options, **supplied}.items()
        if key in parameters and key not in bound and not _is_own(parameters[key])
    }
    return component(**(arguments | (options if isinstance(options, dict) else {})))


def placeholders(template: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(template) if name is not None}


def check_template(
    template: str, place: str, *, allowed: Collection[str], required: Collection[str]
) -> None:
    def listed(names: Collection[str]) -> str:
        return ", ".join(f"{{{name}}}" for name in sorted(names))

    try:
        used = placeholders(template)
    except ValueError as error:
        raise InputError(f"{place}: {error}. Write a literal brace twice.") from None
    if unknown := used - set(allowed):
        raise InputError(
            f"{place} has the placeholder {listed(unknown)}. Use {listed(allowed)}, and write a "
            "literal brace twice."
        )
    if missing := set(required) - used:
        raise InputError(f"{place} lacks the placeholder {listed(missing)}. Add it.")
