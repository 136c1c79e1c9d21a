"""The names that declare a protocol. Every command imports them, so they load quickly."""

from coherer_core.sections import Section, about
from coherer_node.protocols.declaration import (
    Callsigns,
    Coverage,
    Format,
    Map,
    MapInput,
    MergerInput,
    Numbers,
    Protocol,
    Resolution,
    Resolver,
)
from coherer_node.protocols.tracker import Tracker

__all__ = [
    "Callsigns",
    "Coverage",
    "Format",
    "Map",
    "MapInput",
    "MergerInput",
    "Numbers",
    "Protocol",
    "Resolution",
    "Resolver",
    "Section",
    "Tracker",
    "about",
]
