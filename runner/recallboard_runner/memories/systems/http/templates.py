"""`{placeholders}` in requests, and dotted paths into replies."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def placeholders(template: Any) -> set[str]:
    if isinstance(template, str):
        return set(_PLACEHOLDER.findall(template))
    if isinstance(template, dict):
        template = list(template.values())
    return set().union(*map(placeholders, template)) if isinstance(template, list) else set()


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its type, and takes its key away if it has no value."""
    if isinstance(template, dict):
        filled = {key: fill(value, values) for key, value in template.items()}
        return {key: value for key, value in filled.items() if value is not None}
    if isinstance(template, list):
        return [fill(each, values) for each in template]
    if not isinstance(template, str):
        return template
    if alone := _PLACEHOLDER.fullmatch(template):
        return values[alone[1]]
    return _PLACEHOLDER.sub(lambda found: _text(values[found[1]]), template)


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    return _PLACEHOLDER.sub(
        lambda found: quote(_text(values[found[1]]), safe="", errors="replace"), template
    )


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def pick(value: Any, path: str | None) -> Any:
    """The value at a path such as `data.hits.0.text`, or None. The empty path is the value."""
    if path is None:
        return None
    for step in filter(None, path.split(".")):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value
