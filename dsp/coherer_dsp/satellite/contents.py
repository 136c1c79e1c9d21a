"""Describe what a listed satellite's frames contain. This module loads no NumPy."""

from typing import Literal

import msgspec


class CspLayout(msgspec.Struct, frozen=True):
    """The form and the place of a packet's CSP header."""

    version: Literal[1, 2] = 1
    byte_order: Literal["big", "little"] = "big"
    start: int = 0  # the number of bytes before the header


class Transport(msgspec.Struct, frozen=True):
    """A KISS stream that runs through a transmitter's frames, and carries its packets."""

    header_bytes: int = 0  # Each frame has this many bytes before its part of the stream.
    has_control_byte: bool = False
    # In CCSDS TM frames, each of these channels has a stream. Other frames have None.
    virtual_channels: tuple[int, ...] | None = None
    csp: CspLayout | None = None  # None unless the packets are known to be CSP


class Contents(msgspec.Struct, frozen=True):
    """The contents of one transmitter's frames."""

    transports: tuple[Transport, ...] = ()
    is_packet: bool = True  # whether each whole frame is a packet, besides any in its transports
    csp: CspLayout | None = None  # None unless the whole frames are known to be CSP
