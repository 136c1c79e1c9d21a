"""What declares a protocol. It is quick to import, as a declaration must be."""

from coherer_node.protocols.declaration import (
    Coverage,
    Format,
    Numbers,
    Protocol,
    Resolution,
    Resolver,
)
from coherer_queues.sections import Section, about

__all__ = [
    "Coverage",
    "Format",
    "Numbers",
    "Protocol",
    "Resolution",
    "Resolver",
    "Section",
    "about",
]
