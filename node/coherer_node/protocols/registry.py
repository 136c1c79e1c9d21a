"""Find the protocols that are installed, through the entry-point group `coherer.protocols`."""

import importlib.metadata
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from coherer_core.errors import InputError
from coherer_node.protocols.declaration import HTTP, Protocol

log = logging.getLogger(__name__)

GROUP = "coherer.protocols"
# A protocol's name also names its table of settings, so it cannot be one of the node's tables.
RESERVED_NAMES = (
    "version", "input", "radio", "record", "link", "decoder", "queue", "classes", "spill", "output",
    "node", "central", "mqtt", "outbox", "streams", "clips", "submit",
)  # fmt: skip
# The node uses these names for its own formats and ports.
RESERVED_PORT_NAMES = ("jsonl", "none", HTTP, "metrics", "arrivals")


def _port_kinds(protocol: Protocol) -> Iterator[tuple[str, str]]:
    """Yield the name and the kind of each port that the protocol declares."""
    yield from ((name, "format") for name in protocol.formats)
    if protocol.map_input:
        yield protocol.map_input.name, "map input"
    if protocol.merger_input:
        yield protocol.merger_input.name, "merger input"


def _check_port_names(protocol: Protocol, others: Iterable[Protocol]) -> None:
    """Refuse a name whose settings would clash. Protocols may share a name for one kind of port."""
    kinds = dict(pair for other in others for pair in _port_kinds(other))
    for name, kind in _port_kinds(protocol):
        pattern = "[a-z][a-z0-9]*(-[a-z0-9]+)*" + ("-in" if kind == "merger input" else "")
        taken = name in RESERVED_PORT_NAMES or kinds.setdefault(name, kind) != kind
        if taken or not re.fullmatch(pattern, name):
            raise ValueError(f"a {kind} cannot be called {name!r}")


def _load_declaration(entry: importlib.metadata.EntryPoint, found: dict[str, Protocol]) -> Protocol:
    """Load and check an entry point's declaration. `found` has the protocols loaded so far."""
    if not re.fullmatch("[a-z][a-z0-9]{0,31}", entry.name):
        raise ValueError("its name must be up to 32 small letters and digits")
    if entry.name in (*RESERVED_NAMES, *found):
        raise ValueError("its name is taken")
    protocol = entry.load()
    if not isinstance(protocol, Protocol):
        raise TypeError(f"{entry.value} is not a coherer.plugin.Protocol")
    if protocol.merger_input and not protocol.merger:
        raise ValueError("its merger_input needs a merger")
    if protocol.merger and not protocol.merger_input:
        usual = next((other.merger_input for other in found.values() if other.is_default), None)
        protocol = replace(protocol, merger_input=usual)
    _check_port_names(protocol, found.values())
    for pattern in (protocol.routine, *(form.ending for form in protocol.formats.values())):
        re.compile(pattern)
    for section in filter(None, (protocol.settings, protocol.scene_flags)):
        section()  # This fails unless every field has a default.
    return replace(protocol, name=entry.name)


def _package(entry: importlib.metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else "?"


def _find_protocols() -> tuple[dict[str, Protocol], dict[str, str]]:
    """Return the protocols, with the default first, and the package of each.

    A protocol that cannot be loaded is left out with a warning, and the others still work.
    """
    found: dict[str, Protocol] = {}
    packages = {}
    for entry in sorted(
        importlib.metadata.entry_points(group=GROUP),
        key=lambda entry: (_package(entry) != "coherer", entry.name),
    ):
        try:
            found[entry.name], packages[entry.name] = (
                _load_declaration(entry, found),
                _package(entry),
            )
        except Exception as error:
            log.warning(
                "leaving out the protocol %s of %s: %s: %s",
                entry.name, _package(entry), type(error).__name__, error,
            )  # fmt: skip
    default = next((protocol for protocol in found.values() if protocol.is_default), None)
    if default is None:
        raise InputError("the built-in protocols are not registered; install coherer again")
    return {default.name: default} | found, packages


PROTOCOLS, PACKAGES = _find_protocols()
DEFAULT = next(iter(PROTOCOLS))
# If two protocols use one name for a format or an input, these tables hold the first protocol's.
FORMATS_BY_NAME = {
    name: form for found in reversed(PROTOCOLS.values()) for name, form in found.formats.items()
}
MAP_INPUTS = {p.map_input.name: p.map_input for p in reversed(PROTOCOLS.values()) if p.map_input}
MERGER_INPUTS = {
    p.merger_input.name: p.merger_input for p in reversed(PROTOCOLS.values()) if p.merger_input
}
