"""Read the TOML file in which a user describes simple framings, each in a table of its own."""

import difflib
import re
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_word
from coherer_dsp.satellite.framings import taken_names
from coherer_dsp.satellite.layouts import CRCS, MAX_LAYOUTS, Crc, Layout
from coherer_node.config.loading import read_toml
from coherer_node.config.schema import settings_of

KEYS = Layout.__struct_fields__[1:]  # A table's own name gives the first field.
# What each key must be, where its type does not say so.
ALLOWED = {
    "name": "up to 32 letters, digits and hyphens, starting with a letter",
    "sync": '2 to 8 bytes in hex, in quotes, such as "930b51de"',
    "length": 'a number of bytes from 1 to 1024, or "byte" for a length byte',
    "crc": f"one of {', '.join(CRCS)}, or a table of {', '.join(Crc.__struct_fields__)}",
}


def _normalised(key: str, value: Any) -> Any:
    """Return a value as `Layout` takes it, however it was spelt."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if key == "sync":
        return re.sub(r"0x|[\s_:,]", "", text)
    if key == "crc":
        return None if text == "none" else CRCS.get(text, text)
    return int(text) if text.isdecimal() and len(text) < 10 else text


def _explain(error: msgspec.ValidationError) -> str:
    cause, _, place = str(error).partition(" - at `$.")
    key = place.rstrip("`")
    if missing := re.fullmatch("Object missing required field (.*)", cause):
        return f"{missing[1]} is missing" + f" from `{key}`" * bool(key)
    if not key:
        return cause
    if key not in ("name", *KEYS) or not cause.startswith(("Expected", "Invalid")):
        return f"in `{key}`, {cause[:1].lower()}{cause[1:]}"
    allowed = {s.name: s.allowed for s in settings_of(msgspec.inspect.type_info(Layout))} | ALLOWED
    return f"`{key}` must be {allowed[key]}"


def _layout(name: str, table: Any) -> Layout:
    if not isinstance(table, dict):
        raise ValueError("it is outside any table; start each framing with a line such as [mysat]")
    if name.lower() in taken_names():
        raise ValueError("that name is taken; choose another")
    for key in table.keys() - KEYS:
        nearest = difflib.get_close_matches(key[:100].lower(), KEYS, n=1)
        hint = f", but there is `{nearest[0]}`" if nearest else f", only {', '.join(KEYS)}"
        raise ValueError(f"there is no key `{to_word(key)}`{hint}")
    fields = {key: _normalised(key, value) for key, value in table.items()}
    try:
        return msgspec.convert(fields | {"name": name.lower()}, Layout)
    except msgspec.ValidationError as error:
        raise ValueError(_explain(error)) from None


def read_layouts(path: str | None) -> tuple[Layout, ...]:
    """Return the framings that a file describes, or none if no file is given."""
    if path is None:
        return ()
    tables, layouts = read_toml(Path(path)), dict[str, Layout]()
    if not 0 < len(tables) <= MAX_LAYOUTS:
        raise InputError(f"{path} must describe 1 to {MAX_LAYOUTS} framings")
    for name, table in tables.items():
        try:
            if name.lower() in layouts:
                raise ValueError("another framing has that name")
            layouts[name.lower()] = _layout(name, table)
        except ValueError as error:
            raise InputError(
                f"wrong framing {to_word(name)!r} in {path}: {error}; "
                "see docs/reference/framings.md"
            ) from None
    return tuple(layouts.values())
