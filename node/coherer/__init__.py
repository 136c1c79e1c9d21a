"""Decode frames from a software radio.

These names, and those of `coherer.plugin` and `coherer.parts`, are the whole public Python API.
"""

import importlib
from typing import TYPE_CHECKING, Any

from coherer_core.errors import InputError

if TYPE_CHECKING:
    from coherer_node.api import (
        Decoding,
        Frame,
        Framing,
        Message,
        Outcome,
        decode,
        frames,
        simulate,
    )

    __version__: str

__all__ = [
    "Decoding",
    "Frame",
    "Framing",
    "InputError",
    "Message",
    "Outcome",
    "decode",
    "frames",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """On first use, since every command imports each plug-in, and that imports this package."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("coherer")
    if name not in __all__:
        raise AttributeError(f"module 'coherer' has no attribute {name!r}")
    return getattr(importlib.import_module("coherer_node.api"), name)


def __dir__() -> list[str]:
    return __all__
