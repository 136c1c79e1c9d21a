"""Each built-in protocol's output formats, and the fields of its messages."""

import importlib
from collections.abc import Iterator, Mapping

from coherer_decoder.columns import COMMON_KINDS, COMMON_MEANINGS, Kinds
from coherer_node.outputs.formats import LINE_MEANINGS
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PACKAGES, PROTOCOLS
from tests.reference import listed, table

TYPE_NAMES = {int: "integer", float: "number", bool: "flag", str: "text", list: "list"}


def _fields(kinds: Kinds, meanings: Mapping[str, str]) -> str:
    """Return a table of fields. Each key of `meanings` names one or more, with spaces between."""
    named = {key for keys in meanings for key in keys.split()}
    assert named == set(kinds), f"these lack a meaning or a field: {named ^ set(kinds)}"
    rows = []
    for keys, meaning in meanings.items():
        types = dict.fromkeys(TYPE_NAMES[kinds[key]] for key in keys.split())
        rows.append((listed(keys.split()), ", ".join(types), meaning))
    return table(("field", "type", "meaning"), rows)


def _protocol(protocol: Protocol) -> Iterator[str]:
    formats = [
        (f"`{name}`", form.usual_port or "", form.description)
        for name, form in protocol.formats.items()
    ]
    declared = importlib.import_module(f"coherer_decoder.{protocol.name}.meanings")
    yield f"## {protocol.title[0].upper()}{protocol.title[1:]}"
    yield table(("`--output`", "port of `run`", "content"), formats)
    yield declared.NOTES.strip()
    yield _fields(protocol.load("columns"), declared.MEANINGS)


def page() -> str:
    built_in = [protocol for name, protocol in PROTOCOLS.items() if PACKAGES[name] == "coherer"]
    parts = [
        "# Messages",
        "`--output jsonl`, the default, writes a JSON object for each message. `coherer decode` "
        "also writes the same fields as the columns of `csv` and `parquet`.",
        "## Every protocol",
        _fields(COMMON_KINDS, COMMON_MEANINGS),
        "A JSON line can also have these keys.",
        table(("key", "meaning"), [(f"`{key}`", text) for key, text in LINE_MEANINGS.items()]),
    ]
    return "\n\n".join([*parts, *(part for each in built_in for part in _protocol(each))])
