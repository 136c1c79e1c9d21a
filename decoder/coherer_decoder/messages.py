"""What every protocol's decoder gives back."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from coherer_queues.batch import Batch
from coherer_queues.kernels import Array

CLOCK_HZ = 12e6


def message_type(payload_bytes: int, *own_fields: tuple[str, str]) -> np.dtype[Any]:
    return np.dtype(
        [
            ("frame", "i8"),  # index in the batch
            ("clock", "i8"),  # ticks of 12 MHz since the stream's first sample
            ("captured_ns", "i8"),
            ("snr_db", "f4"),
            ("level", "f4"),
            ("target", "u4"),
            ("corrected", "u1"),  # bits
            ("channel", "u1"),
            ("length", "u1"),  # bytes
            ("payload", "u1", payload_bytes),
            *own_fields,
        ],
        align=True,
    )


class Decoded(NamedTuple):
    messages: Array  # in capture order
    promising: int  # frames that gave a message, or would have if their target were known


class Sighting(NamedTuple):
    """What a message says that central wants to know."""

    target: str
    captured_ns: int
    position: tuple[float, float, int | None] | None  # latitude, longitude, altitude in feet
    name: str
    event: str


class Decodes(Protocol):
    effort: str  # may change between batches

    def decode(self, batch: Batch) -> Decoded: ...


class Describes(Protocol):
    """Gives messages their fields. It may remember earlier ones, so give them in capture order."""

    def describe(self, messages: Array) -> list[dict[str, Any]]: ...

    def sightings(self, messages: Array) -> list[Sighting]: ...


def common_fields(messages: Array) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each message's bytes, and the fields that it has in any protocol."""
    names = "captured_ns", "clock", "snr_db", "level", "corrected", "length"
    rows = zip(messages["payload"], *(messages[name].tolist() for name in names), strict=True)
    for payload, captured_ns, clock, snr_db, level, corrected, length in rows:
        data = payload[:length].tobytes()
        yield (
            data,
            {
                "captured_ns": captured_ns,
                "clock": clock,
                "hex": data.hex(),
                "snr_db": round(snr_db, 1),
                "level_dbfs": round(20 * math.log10(level + 1e-12), 1),
                "corrected_bits": corrected,
            },
        )
