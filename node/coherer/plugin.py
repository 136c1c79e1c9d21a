"""What declares a protocol. It is quick to import, as a declaration must be."""

from coherer_core.sections import Section, about
from coherer_node.protocols.declaration import (
    Coverage,
    Format,
    Numbers,
    Protocol,
    Resolution,
    Resolver,
)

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
