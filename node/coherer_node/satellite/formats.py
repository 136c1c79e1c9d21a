"""Format packets as lines of hex, and as KISS."""

from coherer_core.kernels import Array
from coherer_core.records.kiss import timed_packet
from coherer_decoder.messages import payloads


def hex_lines(messages: Array) -> bytes:
    return "".join(f"{data.hex()}\n" for data in payloads(messages)).encode()


def kiss(messages: Array) -> bytes:
    return b"".join(map(timed_packet, payloads(messages), messages["captured_ns"].tolist()))
