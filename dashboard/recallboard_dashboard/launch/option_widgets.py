"""A widget for each option of a component, generated from its pydantic model."""

from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st
from pydantic import BaseModel

from recallboard_dashboard.glossary import setting_text
from recallboard_dashboard.launch.draft import Draft
from recallboard_dashboard.launch.offered import Option, component, options_of
from recallboard_dashboard.ui.forms import number_text, parse_number
from recallboard_dashboard.ui.markup import muted, show, tag
from recallboard_dashboard.ui.widget_state import showing
from recallboard_store.errors import InputError
from recallboard_store.export.markup import markdown_text


def decimal_field(
    draft: Draft,
    key: str,
    label: str,
    value: float | None,
    write: Callable[[float | None], None],
    **looks: Any,
) -> None:
    """What is not a number stays on show, and keeps the run from starting."""

    def read(text: str) -> None:
        try:
            write(parse_number(text, label))
            draft.unreadable.pop(key, None)
        except InputError as error:
            draft.unreadable[key] = text, str(error)

    text, _ = draft.unreadable.get(key, (number_text(value), ""))
    st.text_input(label, **looks, **showing(key, text, read))


def show_options(draft: Draft, role: str) -> None:
    name = draft.components()[role]
    model = getattr(component(role, name), "Options", None)
    if not (model and model.model_fields):
        return
    show(tag("div", f"{role.capitalize()}: {name}", css="caption"))
    try:
        values = draft.options(role)
    except InputError:
        # The estimate names the mistake. Here the fields must stay, so that it can be mended.
        values = draft.effective[f"{role}_options"]
    _show_fields(draft, role, (), model, values)
    if others := [key for key in model.model_fields if key not in options_of(model)]:
        show(tag("div", muted(f"Only on the command line: {', '.join(others)}"), css="below"))


def _show_fields(
    draft: Draft,
    role: str,
    parents: tuple[str, ...],
    model: type[BaseModel],
    values: Mapping[str, Any],
) -> None:
    for key, option in options_of(model).items():
        field = model.model_fields[key]
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        value = values.get(key, default)
        _show_field(draft, role, (*parents, key), option, value)
        if option.group and value is not None:
            _show_fields(draft, role, (*parents, key), option.group, _as_table(value))


def _as_table(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return value if isinstance(value, dict) else {"model": value} if isinstance(value, str) else {}


def _show_field(draft: Draft, role: str, path: tuple[str, ...], option: Option, value: Any) -> None:
    label = ".".join(path)
    name = f"form_{role}.{draft.components()[role]}.{label}"
    about: dict[str, Any] = {"help": option.description and markdown_text(option.description)}

    def write(chosen: Any) -> None:
        draft.choose_option(role, path, None if chosen == "" else chosen)

    match option.kind:
        case "group" if option.optional:
            st.toggle(
                label,
                **about,
                **showing(name, value is not None, lambda on: write({} if on else None)),
            )
        case "switch":
            st.toggle(label, **about, **showing(name, bool(value), write))
        case "choice":
            choices = [*[""] * option.optional, *option.choices]
            shown = showing(name, value if value in choices else choices[0], write)
            st.selectbox(label, choices, format_func=setting_text, **about, **shown)
        case "whole":
            st.number_input(
                label,
                value=None,
                step=1,
                placeholder="not set",
                **about,
                **showing(name, value, write),
            )
        case "number":
            decimal_field(draft, name, label, value, write, placeholder="not set", **about)
        case "name":
            st.text_input(
                label, placeholder="not set", **about, **showing(name, value or "", write)
            )
