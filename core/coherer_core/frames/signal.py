"""The description of a stream's samples.

This module does not import NumPy, so that the supervisor's process stays small.
"""

from enum import IntEnum
from typing import Annotated

import msgspec


class SampleFormat(IntEnum):
    """Formats of interleaved, little-endian I and Q. The numbers are part of the batch format."""

    CU8 = 0
    CS8 = 1
    CS16 = 2
    CF32 = 3

    @property
    def dtype(self) -> str:
        """The NumPy type of I, and of Q."""
        return ("u1", "i1", "<i2", "<f4")[self]

    @property
    def sample_bytes(self) -> int:
        return (2, 2, 4, 8)[self]

    @property
    def silent_byte(self) -> int:
        """The byte that, repeated, gives samples of silence."""
        return 128 if self is SampleFormat.CU8 else 0


class Signal(msgspec.Struct, frozen=True, omit_defaults=True):
    """Describes a source's samples, or the samples that frames carry."""

    protocol: Annotated[str, msgspec.Meta(max_length=32)]
    sample_format: SampleFormat
    rate_hz: Annotated[float, msgspec.Meta(gt=0, le=1e9)]
    offset_hz: float = 0.0  # the protocol's frequency, above the centre of the samples
    mirrored: bool = False  # Q comes before I.
    audio: bool = False  # The samples are a receiver's audio, with left and right as I and Q.
