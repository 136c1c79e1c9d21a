"""Decode messages from a software radio's samples.

    import coherer

    with coherer.decode("recording.cu8", rate_hz=2.4e6) as messages:
        for message in messages:
            print(message.captured_ns, message.data.hex())

`decode` gives the messages in a recording or in NumPy arrays. `frames` gives every burst that was
detected, with its samples and soft bits. `simulate` compares the queue's policies under overload.
Each raises `InputError` if an argument cannot be used.

The names in this module, with those in `coherer.plugin` and `coherer.parts` for writing a protocol,
are the whole public Python API.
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
    """Import the API on first use.

    Every command imports each plug-in, and so this package, and must not wait for Numba to load.
    """
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("coherer")
    if name not in __all__:
        raise AttributeError(f"module 'coherer' has no attribute {name!r}")
    return getattr(importlib.import_module("coherer_node.api"), name)


def __dir__() -> list[str]:
    return __all__
