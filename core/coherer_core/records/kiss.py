"""Write packets in the KISS format, with timestamps.

KISS puts each frame between two FEND bytes, after a byte that gives its type. As in gr-satellites,
a frame of type 9 precedes each packet, and holds the Unix time in milliseconds, big-endian.
"""

FEND, FESC, TFEND, TFESC = b"\xc0", b"\xdb", b"\xdc", b"\xdd"
DATA, TIMESTAMP = b"\x00", b"\x09"


def _frame(kind: bytes, data: bytes) -> bytes:
    return FEND + kind + data.replace(FESC, FESC + TFESC).replace(FEND, FESC + TFEND) + FEND


def timed_packet(data: bytes, at_ns: int) -> bytes:
    """Return the KISS frames for a packet's capture time and for the packet itself."""
    return _frame(TIMESTAMP, (max(at_ns, 0) // 1_000_000).to_bytes(8)) + _frame(DATA, data)
