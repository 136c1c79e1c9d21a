"""Find the protocols that are installed, through the entry-point group `coherer.protocols`."""

import importlib.metadata
import logging
import re
from dataclasses import replace

from coherer_core.errors import InputError
from coherer_node.protocols.declaration import BEAST_IN, HTTP, MLAT, Protocol

log = logging.getLogger(__name__)

GROUP = "coherer.protocols"
DEFAULT = "modes"
# A protocol's name is also that of its table of settings.
TAKEN_NAMES = (
    "version", "input", "radio", "record", "link", "decoder", "queue", "classes", "spill", "output",
    "node", "central", "mqtt", "outbox", "streams",
)  # fmt: skip
TAKEN_FORMATS = ("jsonl", "none", MLAT, HTTP, BEAST_IN, "metrics", "arrivals")


def _declared(entry: importlib.metadata.EntryPoint, found: dict[str, Protocol]) -> Protocol:
    if not re.fullmatch("[a-z][a-z0-9]{0,31}", entry.name):
        raise ValueError("its name must be up to 32 small letters and digits")
    if entry.name in (*TAKEN_NAMES, *found):
        raise ValueError("its name is taken")
    protocol = entry.load()
    if not isinstance(protocol, Protocol):
        raise TypeError(f"{entry.value} is not a coherer.plugin.Protocol")
    for name in protocol.formats:
        if name in TAKEN_FORMATS or not re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
            raise ValueError(f"a format cannot be called {name!r}")
    for pattern in (protocol.routine, *(form.ending for form in protocol.formats.values())):
        re.compile(pattern)
    for section in filter(None, (protocol.settings, protocol.scene_flags)):
        section()  # every field needs a default
    return replace(protocol, name=entry.name)


def _package(entry: importlib.metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else "?"


def _find() -> tuple[dict[str, Protocol], dict[str, str]]:
    """A package that is broken costs only its own protocol."""
    found: dict[str, Protocol] = {}
    packages = {}
    for entry in sorted(
        importlib.metadata.entry_points(group=GROUP),
        key=lambda entry: (_package(entry) != "coherer", entry.name != DEFAULT, entry.name),
    ):
        try:
            found[entry.name], packages[entry.name] = _declared(entry, found), _package(entry)
        except Exception as error:
            log.warning(
                "leaving out the protocol %s of %s: %s: %s",
                entry.name, _package(entry), type(error).__name__, error,
            )  # fmt: skip
    if DEFAULT not in found:
        raise InputError("the built-in protocols are not registered; install coherer again")
    return found, packages


PROTOCOLS, PACKAGES = _find()
# Formats share one set of names. Where two protocols use a name, this has the first one's.
FORMATS_BY_NAME = {
    name: form for found in reversed(PROTOCOLS.values()) for name, form in found.formats.items()
}
