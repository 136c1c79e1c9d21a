"""Packets as hex lines and as KISS.

KISS puts each frame between two FEND bytes, after a byte for its kind. As in gr-satellites, a
frame of kind 9 goes before each packet, with the Unix time in milliseconds, big-endian.
"""

from coherer_decoder.messages import payloads
from coherer_queues.kernels import Array

FEND, FESC, TFEND, TFESC = b"\xc0", b"\xdb", b"\xdc", b"\xdd"
DATA, TIMESTAMP = b"\x00", b"\x09"


def hex_lines(messages: Array) -> bytes:
    return "".join(f"{data.hex()}\n" for data in payloads(messages)).encode()


def _kiss_frame(kind: bytes, data: bytes) -> bytes:
    return FEND + kind + data.replace(FESC, FESC + TFESC).replace(FEND, FESC + TFEND) + FEND


def kiss(messages: Array) -> bytes:
    times_ms = (messages["captured_ns"].clip(0) // 1_000_000).tolist()
    return b"".join(
        _kiss_frame(TIMESTAMP, time_ms.to_bytes(8)) + _kiss_frame(DATA, data)
        for time_ms, data in zip(times_ms, payloads(messages), strict=True)
    )
