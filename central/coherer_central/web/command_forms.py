"""Fill the fields of a command's form, and read the change that an operator made in them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from coherer_central.fleet.desired_state import PENDING
from coherer_core.uplink.exchange import MAX_WATCHED, SETTINGS, Change

# The fields that take a number or a word, and the unit that an operator may type after the number.
UNITS = {"gain_db": "db", "max_cpu": "cores"}
TITLES = {
    "policy": "Policy", "effort": "Effort", "max_cpu": "CPU limit", "max_frames": "Queue capacity",
    "watch": "Watch list", "mission": "Mission", "gain_db": "Gain",
}  # fmt: skip
# What each field takes. This is said beside a field that has a wrong value.
HINTS = {
    "policy": "Choose a policy from the list.",
    "effort": "Choose an effort from the list.",
    "max_cpu": "Give a number of cores from 0.01 to 1024, such as 0.5, or the word none.",
    "max_frames": "Give a whole number of frames from 1 to 10,000,000.",
    "watch": f"Give at most {MAX_WATCHED:,} entries, each of at most 64 printable characters.",
    "mission": "Give a label of at most 64 printable characters.",
    "gain_db": "Give a gain from 0 to 102 dB, or the word auto.",
}
# The settings that can be empty, each with its empty value.
EMPTIABLE: dict[str, Any] = {"watch": [], "mission": ""}
# Commas and spaces part the entries of a watch list. Quotes keep a name with either in it together.
WATCH_ENTRY = re.compile(r'"([^"]*)"|([^\s,]+)')


class FormError(Exception):
    """Some fields have wrong values. `by_field` says what each of them takes."""

    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = by_field


def as_text(value: Any) -> str:
    """Return a setting's value as an operator would type it."""
    if isinstance(value, list | tuple):
        return " ".join(f'"{entry}"' if re.search(r"[\s,]", entry) else entry for entry in value)
    return f"{value:g}" if isinstance(value, float) else "" if value is None else str(value)


def is_blank(text: str) -> bool:
    """Return whether a text has nothing that can be seen."""
    return not any(letter.isprintable() and not letter.isspace() for letter in text)


def field_texts(settings: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Return the text of each field of a node's form, from `command_log.settings`.

    A field has the desired value, or else the node's own. It is blank if the node's streams differ,
    or if the node has yet to report the value of its own that it goes back to.
    """
    texts: dict[str, set[str]] = {name: set() for name in SETTINGS}
    for row in settings:
        own = None if row["state"] == PENDING else row["reported"]
        texts[row["setting"]].add(as_text(own if row["desired"] is None else row["desired"]))
    return {name: found.pop() if len(found) == 1 else "" for name, found in texts.items()}


def _value(name: str, text: str) -> Any:
    """Return the value that a field's text gives, or None if the field is blank."""
    if name == "watch":
        entries = (quoted or plain for quoted, plain in WATCH_ENTRY.findall(text))
        return [entry.strip() for entry in entries if not is_blank(entry)] or None
    if is_blank(text):
        return None
    if name not in UNITS:
        return text.strip()
    try:
        return float(text.strip().lower().removesuffix(UNITS[name]).replace(",", "."))
    except ValueError:
        return text.strip().lower()


def change_in(form: Mapping[str, str], present: Mapping[str, str]) -> Change:
    """Return the change that a form asks for. Raise FormError if a value is not valid.

    The change has only the fields that were edited, so a node keeps its other settings. A field is
    compared with `was_NAME`, its text when the page was made. The page's script removes that from
    a field that the operator touches. Such a field is compared with the text that it would have at
    `present`, as is every field of a form that comes back untouched. So a correction is not lost
    if the page is out of date.
    """
    values = {name: _value(name, form.get(name, "")) for name in SETTINGS}

    def differing(texts: Mapping[str, str]) -> dict[str, Any]:
        return {
            name: value
            for name, value in values.items()
            if value is not None and value != _value(name, texts.get(name, ""))
        }

    earlier = {name: form[f"was_{name}"] for name in SETTINGS if f"was_{name}" in form}
    emptied = [name for name in EMPTIABLE if f"empty_{name}" in form]
    is_untouched = all(form[name] == earlier.get(name) for name in SETTINGS if name in form)
    given = differing(present if is_untouched and not emptied else {**present, **earlier})
    errors = {}
    for name, value in given.items():
        try:
            msgspec.convert({name: value}, Change, strict=False)
        except msgspec.ValidationError:
            errors[name] = HINTS[name]
    for name in emptied:
        if name in given:
            errors[name] = f"Either give a new {TITLES[name].lower()} or empty it, but not both."
        given[name] = EMPTIABLE[name]
    if errors:
        raise FormError(errors)
    return msgspec.convert(given, Change, strict=False)
