"""What a stream's samples are. It loads no NumPy, so that the supervisor stays small."""

from enum import IntEnum
from typing import Annotated

import msgspec


class SampleFormat(IntEnum):
    """Interleaved I and Q, little-endian. The numbers are part of the batch format."""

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
        return 128 if self is SampleFormat.CU8 else 0


class Signal(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a stream's samples are: those of a source, or those that its frames carry."""

    protocol: Annotated[str, msgspec.Meta(max_length=32)]
    sample_format: SampleFormat
    rate_hz: Annotated[float, msgspec.Meta(gt=0, le=1e9)]
    offset_hz: float = 0.0  # of the protocol's frequency, above the samples' centre
    mirrored: bool = False  # Q comes before I
    audio: bool = False  # a demodulator's output: I and Q are its left and right
